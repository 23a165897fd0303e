// The steps of an alignment's schedule (`ops/ctc/schedule.rs`), and the kernels before and after them.
#pragma once
#include "ctc/viterbi.cuh"
#include "row_sum.cuh"

struct ReadFramesArguments {
    Aligner aligner;
    i64 is_fused;
};

// A group of lanes sums each frame (see row_sum.cuh). Log-probabilities are summed too, to find NaN and +inf.
template <class T, int GROUP, bool IS_VECTOR, int DEPTH>
DEVICE void align_read_frames(const ReadFramesArguments& arguments) {
    typedef RealOf<T> Real;
    const Aligner& a = arguments.aligner;
    const RowTile<T, GROUP, IS_VECTOR, DEPTH> tile = {1, a.classes};
    const unsigned long long row = global_thread() / GROUP;
    const i64 b = row / unsigned(a.max_frames);
    const int t = row - b * a.max_frames;
    const bool is_frame = b < a.item_count && t < a.items[b].frames;
    const RowSum<Real> sum = tile.sum_of_group(is_frame ? a.scores.at<T>(b, t) : nullptr);
    if (!is_frame || tile.member() != 0) return;
    a.frame<Real>(b, t) = arguments.is_fused ? Frame<Real>{sum.top, sum.log_inverse()} : Frame<Real>{0, 0};
    if (sum.has_diverged()) atomicOr(&a.items[b].flags, DIVERGED);
}

struct OpenArguments {
    Aligner aligner;
    RowAddress row, parent;
    int has_parent, blocks_per_item;
};

// Fills a level's first row, with a thread per column and one more for the row's shared sum.
DEVICE void align_open(const OpenArguments& arguments) {
    const Aligner& a = arguments.aligner;
    const int b = blockIdx.x / arguments.blocks_per_item, width = arguments.row.width;
    const int i = blockIdx.x % arguments.blocks_per_item * blockDim.x + threadIdx.x;
    const int state = arguments.has_parent ? a.state(b) : a.items[b].flags ? -1 : 2 * a.items[b].labels;
    const int origin = max(max(state, 0) / 2 + 1 - width, 0);
    if (i == 0) a.origin(b, arguments.row.level) = origin;
    if (i == 0 && !arguments.has_parent) a.state(b) = state;
    if (i > width || state < 0) return;
    Column column = Column::unreachable();
    if (arguments.has_parent) column = a.window(b, arguments.parent).get(origin + i);
    else if (i == 0 || i == width) column.blank = 0;
    a.columns[b * a.item_columns + arguments.row.offset + i] = column;
}

struct AdvanceArguments {
    Aligner aligner;
    RowAddress from, to;
    Strided trellis, backpointers;
    int start, end, goal, tiles;
};

// A block takes a tile of columns through the frames. Every tile but the first recomputes BLOCK_FRAMES columns of its
// left neighbour.
template <class T, bool HAS_TRELLIS> DEVICE void align_advance(const AdvanceArguments& arguments) {
    __shared__ ViterbiMemory<ALIGN_THREADS> memory;
    const Aligner& a = arguments.aligner;
    const int b = blockIdx.x / arguments.tiles, tile = blockIdx.x % arguments.tiles;
    if (a.state(b) < 0) return;
    const Item& item = a.items[b];
    const Window before = a.window(b, arguments.from), after = a.window(b, arguments.to);
    const int first = before.origin + tile * (blockDim.x - BLOCK_FRAMES), u = first + threadIdx.x;
    const bool is_own = (tile == 0 || threadIdx.x >= BLOCK_FRAMES) && u - after.origin < after.width;
    const int start = min(arguments.start, item.frames), end = min(arguments.end, item.frames), last = a.state(b) / 2;

    // A tile is idle if no path reaches it yet, or if it can no longer reach the path. The last label is one column
    // from the end. The first tile also keeps the shared sum.
    const int least = last - 1 - (min(arguments.goal, item.frames) - end);
    const bool is_idle = first > last || (!HAS_TRELLIS && (first > end || first + int(blockDim.x) <= least));
    Column column = Column::unreachable();
    const f64 shared_before = before.shared_sum();
    f64 so_far = shared_before, shared = 0;
    if (!is_idle || (tile == 0 && arguments.from.level == 0)) {
        column = run_viterbi<T>(a, memory, b, u, before.get(u), start, end - start,
                                [&](int i, Column now, int blank_move, int label_move) {
                                    if (!HAS_TRELLIS) return;
                                    so_far += memory.frames[i].shared;
                                    if (!is_own) return;
                                    const int t = start + i;
                                    auto write = [&](int state, f64 score, int move) {
                                        *arguments.trellis.at<RealOf<T>>(b, t, state) = score + so_far;
                                        *arguments.backpointers.at<signed char>(b, t, state) = t == 0 ? 0 : move;
                                    };
                                    if (u <= item.labels) write(2 * u, now.blank, blank_move);
                                    if (u < item.labels) write(2 * u + 1, now.label, label_move);
                                });
        if (tile == 0 && threadIdx.x < WARP) {
            for (int i = threadIdx.x; i < end - start; i += WARP) shared += memory.frames[i].shared;
            shared = group_sum<WARP>(shared);
        }
    }
    if (is_own) after.row[u - after.origin] = column;
    if (tile == 0 && threadIdx.x == 0) after.shared_sum() = shared_before + shared;
}

struct ConcludeArguments {
    Aligner aligner;
    RowAddress row;
    Strided score;
};

// A thread per item chooses the path's last state, and writes its score.
template <class Real> DEVICE void align_conclude(const ConcludeArguments& arguments) {
    const Aligner& a = arguments.aligner;
    const i64 b = global_thread();
    if (b >= a.item_count) return;
    f64 score = not_a_number<f64>();
    if (a.state(b) >= 0) {
        const Window end = a.window(b, arguments.row);
        const int labels = a.items[b].labels;
        const f64 label = end.get(labels - 1).label, best = max(end.get(labels).blank, label);
        a.state(b) = best == -infinity<f64>() ? -1 : 2 * labels - (label == best);
        score = best + end.shared_sum();
    }
    *arguments.score.at<Real>(b) = score;
}

struct TraceArguments {
    Aligner aligner;
    RowAddress first_row;
    int start, end;
};

// A block per item goes back a block of frames at a time: it recomputes the cone behind the path's state with
// back-pointers in shared memory, and one thread follows them.
template <class T> DEVICE void align_trace(const TraceArguments& arguments) {
    __shared__ ViterbiMemory<TRACE_THREADS> memory;
    __shared__ uchar2 moves[BLOCK_FRAMES][TRACE_THREADS];
    __shared__ int path[BLOCK_FRAMES + 1];
    const Aligner& a = arguments.aligner;
    const int b = blockIdx.x, end = min(arguments.end, a.items[b].frames);
    int state = a.state(b);
    if (state < 0 || end <= arguments.start) return;
    for (int row = (end - arguments.start - 1) / BLOCK_FRAMES; row >= 0; --row) {
        const int start = arguments.start + row * BLOCK_FRAMES, count = min(end - start, BLOCK_FRAMES);
        const int first = max(state / 2 - count, 0), u = first + threadIdx.x;
        Window before = a.window(b, arguments.first_row);
        before.row += i64(row) * (before.width + 1);
        run_viterbi<T>(a, memory, b, u, before.get(u), start, count,
                       [&](int i, Column, int blank_move, int label_move) {
                           moves[i][threadIdx.x] = make_uchar2(blank_move, label_move);
                       });
        __syncthreads();  // All moves are written.
        if (threadIdx.x == 0) {
            int local = state - 2 * first;
#pragma unroll 8
            for (int i = count - 1; i >= 0; --i) {
                path[i + 1] = local;
                local -= reinterpret_cast<const unsigned char*>(moves[i])[local];
            }
            path[0] = local;
        }
        __syncthreads();  // The path is written. The next one will only be after further barriers.
        if (threadIdx.x < count) a.path_of(b)[start + threadIdx.x] = path[threadIdx.x + 1] + 2 * first;
        state = path[0] + 2 * first;
    }
    if (threadIdx.x == 0) a.state(b) = state;
}

struct DescribeArguments {
    Aligner aligner;
    Strided labels, frame_scores, starts, ends;
    int max_labels, length;
};

// A thread per item and index up to the larger of T and U turns the path into the outputs.
template <class T> DEVICE void align_describe(const DescribeArguments& arguments) {
    typedef RealOf<T> Real;
    const Aligner& a = arguments.aligner;
    const i64 b = global_thread() / arguments.length;
    const int t = global_thread() - b * arguments.length;
    if (b >= a.item_count) return;
    const bool has_path = a.state(b) >= 0;
    const int frames = has_path ? a.items[b].frames : 0, labels = has_path ? a.items[b].labels : 0;
    if (t >= labels && t < arguments.max_labels) *arguments.starts.at<i64>(b, t) = *arguments.ends.at<i64>(b, t) = -1;
    if (t >= a.max_frames) return;
    int label = -1;
    f64 score = 0;
    if (t < frames) {
        const int* path = a.path_of(b);
        const int state = path[t], u = state / 2;
        label = state % 2 ? a.targets(b)[u] : a.blank;
        const Frame<Real> frame = a.frame<Real>(b, t);
        score = frame.rule().score(widen(a.scores.at<T>(b, t)[label])) + frame.shared;
        if (state % 2 && (t == 0 || path[t - 1] != state)) *arguments.starts.at<i64>(b, u) = t;
        if (state % 2 && (t + 1 == frames || path[t + 1] != state)) *arguments.ends.at<i64>(b, u) = t + 1;
    }
    *arguments.labels.at<i64>(b, t) = label;
    *arguments.frame_scores.at<Real>(b, t) = score;
}

struct ClearTrellisArguments {
    Strided trellis, backpointers;
    i64 count, frames, states;
};

// A thread per element sets it to padding.
template <class Real> DEVICE void align_clear_trellis(const ClearTrellisArguments& a) {
    if (global_thread() >= a.count) return;
    const i64 row = global_thread() / a.states, state = global_thread() % a.states;
    *a.trellis.at<Real>(row / a.frames, row % a.frames, state) = -infinity<Real>();
    *a.backpointers.at<signed char>(row / a.frames, row % a.frames, state) = -1;
}
