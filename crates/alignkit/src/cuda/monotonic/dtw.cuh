// Dynamic time warping. On [N, M] costs, from total[-1][-1] = 0 and +inf elsewhere outside the matrix,
//
//     total[i][j] = cost[i][j] + min(total[i][j - 1], total[i - 1][j - 1], total[i - 1][j])
//
// The cells of an anti-diagonal do not depend on each other, so in step s, thread i of a strip is at column s - i of
// its row. Each cell keeps two bits that say which term won.
#pragma once
#include "monotonic/grid.cuh"

// Where a cell's best path came from. `ops/monotonic/dtw.rs` has the same values.
enum WarpingMove : unsigned { DIAGONAL, FROM_ABOVE, FROM_LEFT };
constexpr int MOVES_IN_WORD = 16;

struct DtwArguments {
    Grid grid;
    Strided rows, columns, lengths, cost;
    int row_words, is_like_whisper;
};

// Calls `visit(row, column)` for each cell of the path, from the last.
template <class Visit> DEVICE void trace_warping(const DtwArguments& a, int b, const Item& item, Visit visit) {
    const unsigned* moves = a.grid.cells_of<unsigned>(b);
    for (int i = item.frames - 1, j = item.labels - 1; i >= 0 || j >= 0;) {
        visit(i, j);
        // Only Whisper's paths leave the matrix, and then follow its edge.
        unsigned move = i < 0 ? FROM_LEFT : FROM_ABOVE;
        if (i >= 0 && j >= 0) move = moves[i64(i) * a.row_words + j / MOVES_IN_WORD] >> j % MOVES_IN_WORD * 2 & 3;
        i -= move != FROM_LEFT, j -= move != FROM_ABOVE;
    }
}

template <class T> DEVICE void dtw_align(const DtwArguments& a) {
    typedef Passed<f64> Number;
    constexpr int CHUNK = 8;
    __shared__ typename Relay<Number, CHUNK>::Buffer buffer;
    const Grid& grid = a.grid;
    const int b = blockIdx.x, lag = threadIdx.x;
    const Item& item = grid.items[b];
    const int rows = item.frames, columns = item.labels;
    const Relay<Number, CHUNK> relay = {buffer, strip_threads(rows)};
    f64 least = rows == 0 && columns == 0 ? 0 : infinity<f64>();
    bool has_diverged = false;
    for (int first = 0; first < rows && columns > 0 && threadIdx.x < relay.threads; first += relay.threads) {
        const int row = first + lag, own_columns = row < rows ? columns : 0;
        const T* costs = grid.scores.at<T>(b, row);
        unsigned* moves = grid.cells_of<unsigned>(b) + i64(row) * a.row_words;
        f64* carry = static_cast<f64*>(grid.carry) + i64(b) * grid.max_columns;
        f64 left = infinity<f64>(), diagonal = row == 0 ? 0 : infinity<f64>();
        unsigned word = 0;
        auto inflow = [&](int s) { return Number{first > 0 && s < columns ? carry[s] : infinity<f64>()}; };
        auto load = [&](Loaded<T>(&chunk)[CHUNK], int s) {
#pragma unroll
            for (int i = 0; i < CHUNK; ++i) {
                if (unsigned(s + i - lag) < own_columns) chunk[i].load(costs + (s + i - lag));
            }
        };
        auto advance = [&](const Loaded<T>(&chunk)[CHUNK], int parity, int s) {
#pragma unroll
            for (int i = 0; i < CHUNK; ++i) {
                const f64 above = relay.pass({left}, parity, i).value;
                const unsigned column = s + i - lag;
                if (column >= own_columns) continue;
                const f64 cost = chunk[i].get();
                has_diverged |= !(cost > -infinity<f64>());
                const f64 otherwise = diagonal < above || !a.is_like_whisper ? diagonal : infinity<f64>();
                const f64 offer = above < diagonal ? above : otherwise;
                const unsigned move = !(offer < left) ? FROM_LEFT : above < diagonal ? FROM_ABOVE : DIAGONAL;
                left = cost + (offer < left ? offer : left), diagonal = above;
                if (a.is_like_whisper) left = f32(left);
                word |= move << column % MOVES_IN_WORD * 2;
                if ((column + 1) % MOVES_IN_WORD == 0 || column + 1 == columns)
                    moves[column / MOVES_IN_WORD] = word, word = 0;
                // Thread 0 has long read this column of the strip before.
                if (lag == relay.threads - 1 && row + 1 < rows) carry[column] = left;
            }
        };
        const int steps = columns + min(rows - first, relay.threads) - 1;
        relay.run({steps, 0, steps}, Loaded<T>{}, inflow, load, advance);
        if (row == rows - 1) least = left;
    }
    const bool is_lost = __syncthreads_or(has_diverged) || item.flags || !(least > -infinity<f64>());
    if (takes_last(rows)) {
        int count = 0;
        if (a.is_like_whisper ? !item.flags : !is_lost && least < infinity<f64>())
            trace_warping(a, b, item, [&](int, int) { ++count; });
        *a.lengths.at<i64>(b) = count;
        *a.cost.at<RealOf<T>>(b) = is_lost ? not_a_number<f64>() : least;
        if (count > 0) {
            trace_warping(a, b, item, [&](int i, int j) {
                --count, *a.rows.at<i64>(b, count) = i, *a.columns.at<i64>(b, count) = j;
            });
        }
    }
    __syncthreads();  // The length is known.
    const i64 length = *a.lengths.at<i64>(b);
    for (i64 place = length + threadIdx.x; place < grid.max_frames + grid.max_columns; place += blockDim.x)
        *a.rows.at<i64>(b, place) = *a.columns.at<i64>(b, place) = -1;
}
