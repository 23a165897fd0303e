// Monotonic alignment search. On [T, U] scores, from best[-1][-1] = 0 and -inf elsewhere outside the matrix,
//
//     best[t][u] = score[t][u] + max(best[t - 1][u], best[t - 1][u - 1])
//
// Each cell keeps one bit: whether its path came from the column before. A word of those holds 32 frames of one column,
// so that tracing back finds where a column begins in one step, and a warp's load has all the columns that 32 frames
// can cross.
#pragma once
#include "monotonic/grid.cuh"

struct MonotonicAlignArguments {
    Grid grid;
    Strided labels, durations, score;
};

// Follows the path back, 32 frames at a time, and writes its labels and durations. One warp calls this.
DEVICE void trace_columns(const MonotonicAlignArguments& a, int b, const Item& item) {
    const int lane = threadIdx.x;
    const unsigned* moves = a.grid.cells_of<unsigned>(b);
    int u = item.labels - 1, end = item.frames;
    for (int start = (item.frames - 1) & -WARP; start >= 0; start -= WARP) {
        const int top = u, count = min(item.frames - start, WARP);
        const unsigned own = lane <= top ? moves[i64(start / WARP) * item.labels + top - lane] : 0;
        unsigned ahead = ALL_LANES >> (WARP - count), taken = 0;
        while (const unsigned bits = __shfl_sync(ALL_LANES, own, top - u) & ahead) {
            const int bit = WARP - 1 - __clz(bits);
            if (lane == 0) *a.durations.at<i64>(b, u) = end - (start + bit);
            taken |= 1u << bit, ahead = (1u << bit) - 1, end = start + bit, --u;
        }
        if (lane < count) *a.labels.at<i64>(b, start + lane) = top - __popc(taken >> lane >> 1);
    }
}

template <class T, class Sum> DEVICE void monotonic_align(const MonotonicAlignArguments& a) {
    typedef Passed<Sum> Number;
    __shared__ typename Relay<Number, GRID_CHUNK>::Buffer buffer;
    const Grid& grid = a.grid;
    const int b = blockIdx.x;
    const Item& item = grid.items[b];
    const int frames = item.frames, columns = item.labels;
    const Relay<Number, GRID_CHUNK> relay = {buffer, strip_threads(columns)};
    Sum best = frames == 0 && columns == 0 ? 0 : -infinity<Sum>();
    bool has_diverged = false;
    for (int first = 0; first < columns && threadIdx.x < relay.threads; first += relay.threads) {
        const int u = first + threadIdx.x;
        unsigned bits = 0;
        auto step = [&](Number own, Number left, RealOf<T> score, int, int bit) -> Number {
            has_diverged |= !(score < infinity<RealOf<T>>());
            const bool is_move = left.value > own.value;
            bits = (bit == 0 ? 0 : bits) | unsigned(is_move) << bit;
            return {(is_move ? left.value : own.value) + score};
        };
        auto keep = [&](int t) {
            if (u < columns) grid.cells_of<unsigned>(b)[i64(t / WARP) * columns + u] = bits;
        };
        Number* carry = static_cast<Number*>(grid.carry) + i64(b) * grid.max_frames;
        const T* scores = u < columns ? grid.scores.at<T>(b, 0, u) : nullptr;
        const Number last = sweep_frames(relay, item, first, carry, Number{-infinity<Sum>()}, Number{0}, scores,
                                         grid.scores.strides[1], step, keep);
        if (u == columns - 1) best = last.value;
    }
    const bool is_lost = __syncthreads_or(has_diverged || !(best < infinity<Sum>())) || item.flags;
    const bool has_path = __syncthreads_or(best > -infinity<Sum>()) && !is_lost;
    if (takes_last(columns)) *a.score.at<RealOf<T>>(b) = is_lost ? not_a_number<Sum>() : best;
    for (int t = has_path * frames + threadIdx.x; t < grid.max_frames; t += blockDim.x) *a.labels.at<i64>(b, t) = -1;
    for (int u = has_path * columns + threadIdx.x; u < grid.max_columns; u += blockDim.x)
        *a.durations.at<i64>(b, u) = 0;
    if (has_path && threadIdx.x < WARP) trace_columns(a, b, item);
}
