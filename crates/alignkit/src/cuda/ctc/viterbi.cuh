// CTC's Viterbi recurrence through one block of frames, with a thread per column. With frame t's log-probabilities s[t]
// and the labels y, each of the U + 1 columns holds two f64 scores:
//
//     blank[t][u] = s[t][blank] + max(blank[t - 1][u], label[t - 1][u - 1])
//     label[t][u] = s[t][y[u]] + max(label[t - 1][u], blank[t - 1][u], label[t - 1][u - 1] if y[u] != y[u - 1])
//
// Among equal scores, the earlier term wins.
#pragma once
#include "item.cuh"
#include "path_score.cuh"

struct alignas(16) Column {
    f64 blank, label;

    DEVICE static Column unreachable() { return {-infinity<f64>(), -infinity<f64>()}; }
};

// See `FrameRule`.
template <class Real> struct alignas(2 * sizeof(Real)) Frame {
    Real top, shared;

    DEVICE FrameRule rule() const { return FrameRule::of(top, shared); }
};

// One of a level's rows. `ops/ctc/schedule.rs` describes the levels.
struct RowAddress {
    i64 offset;
    int level, width;
};

// A row of one item. It is unreachable outside its window.
struct Window {
    Column* row;
    int origin, width;

    DEVICE Column get(int u) const { return unsigned(u - origin) < width ? row[u - origin] : Column::unreachable(); }
    DEVICE f64& shared_sum() const { return row[width].blank; }
};

// An alignment's workspace. `ops/ctc/spec.rs` describes the regions.
struct Aligner {
    Item* items;
    const int* labels;
    Column* columns;
    void* frames_data;
    int *cursors, *path;
    Strided scores;
    i64 item_columns;
    int item_count, max_frames, classes, blank;

    template <class Real> DEVICE Frame<Real>& frame(int b, int t) const {
        return static_cast<Frame<Real>*>(frames_data)[i64(b) * max_frames + t];
    }
    DEVICE const int* targets(int b) const { return labels + items[b].first_label; }
    DEVICE int* path_of(int b) const { return path + i64(b) * max_frames; }
    // The item's state on the path, or -1 without one.
    DEVICE int& state(int b) const { return cursors[i64(b) * CURSOR_SLOTS]; }
    DEVICE int& origin(int b, int level) const { return cursors[i64(b) * CURSOR_SLOTS + 1 + level]; }
    DEVICE Window window(int b, RowAddress row) const {
        return {columns + b * item_columns + row.offset, origin(b, row.level), row.width};
    }
};

struct StagedFrame {
    FrameRule rule;
    f64 blank, shared;
};

template <int THREADS> struct ViterbiMemory {
    StagedFrame frames[BLOCK_FRAMES];
    // Thread i's label score is at place i + 1, in the half for the frame's parity.
    f64 labels[2][THREADS + 1];
};

// Takes column u, which is thread 0's plus this thread's number, through `count` frames from `start`. The whole block
// calls this together. `visit(i, column, blank_move, label_move)` gets the scores after each frame, and how many
// states earlier their paths were. Columns to the left of thread 0 count as unreachable.
template <class T, int THREADS, class Visit>
DEVICE Column run_viterbi(const Aligner& a, ViterbiMemory<THREADS>& memory, int b, int u, Column column, int start,
                          int count, Visit visit) {
    constexpr int CHUNK = 8;
    const bool has_label = u < a.items[b].labels;
    const int label = has_label ? a.targets(b)[u] : a.blank;
    const bool may_skip = has_label && u > 0 && label != a.targets(b)[u - 1];
    const T* logit = a.scores.at<T>(b, start) + label;
    int left_to_load = has_label ? count : 0;
    auto load = [&](T(&chunk)[CHUNK]) {
#pragma unroll
        for (T& each : chunk) {
            if (left_to_load-- > 0) each = *logit;
            logit += a.scores.strides[1];
        }
    };
    auto step_through = [&](const T(&chunk)[CHUNK], int first) {
#pragma unroll
        for (int i = 0; i < CHUNK; ++i) {
            if (first + i >= count) break;
            memory.labels[i % 2][threadIdx.x + 1] = column.label;
            const StagedFrame frame = memory.frames[first + i];
            const f64 label_score = frame.rule.score(widen(chunk[i]));
            const bool label_moves = exceeds(column.blank, column.label);
            const f64 unskipped = label_moves ? column.blank : column.label;
            __syncthreads();  // The neighbour has written. The other parity keeps it from overwriting too early.
            const f64 left = memory.labels[i % 2][threadIdx.x];
            const bool blank_moves = exceeds(left, column.blank), skips = may_skip && exceeds(left, unskipped);
            column = {(blank_moves ? left : column.blank) + frame.blank, (skips ? left : unskipped) + label_score};
            visit(first + i, column, int(blank_moves), skips ? 2 : int(label_moves));
        }
    };

    T even[CHUNK], odd[CHUNK];
#pragma unroll
    for (int i = 0; i < CHUNK; ++i) even[i] = odd[i] = narrow<T>(-infinity<RealOf<T>>());
    load(even);
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        const Frame<RealOf<T>> frame = a.frame<RealOf<T>>(b, start + i);
        const FrameRule rule = frame.rule();
        memory.frames[i] = {rule, rule.score(widen(a.scores.at<T>(b, start + i)[a.blank])), frame.shared};
    }
    if (threadIdx.x < 2) memory.labels[threadIdx.x][0] = -infinity<f64>();
    __syncthreads();  // The frames are staged.
    for (int first = 0; first < count; first += 2 * CHUNK) {
        load(odd);
        step_through(even, first);
        load(even);
        step_through(odd, first + CHUNK);
    }
    return column;
}
