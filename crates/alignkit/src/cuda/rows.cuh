// The two passes over rows of logits.
//
// A warp takes a tile of consecutive rows, and each row has one owning lane, which does all of the row's scalar work
// (finding it, its arcs, its weights), so that this work runs up to 32 rows at a time. The elements are then streamed
// in passes: in each, a group of GROUP lanes takes one row, with DEPTH accesses per lane in flight. With vector
// accesses, the elements before and after a row's aligned middle are its edges, and go one to a lane.
#pragma once
#include "pack.cuh"

// A row's softmax is exp(logit - top) * inverse_sum. The two stay apart, since their rounded combination loses
// digits on large logits. inverse_sum is NaN for a row with NaN or +inf, and 0 for a row of -inf.
template <class Real> struct alignas(2 * sizeof(Real)) RowSum {
    Real top, inverse_sum;
};

// min(exp(logit - top) * factor, bound) * scale: the gradient of every class that no arc reads.
template <class Real> struct Softmax {
    Real top, factor, bound, scale;

    DEVICE Real of(Real logit) const { return min(fast_exp(logit - top) * factor, bound) * scale; }
};

template <class T, int GROUP, bool IS_VECTOR, int DEPTH> struct RowTile {
    typedef RealOf<T> Real;
    typedef Pack<T, IS_VECTOR> Body;
    static constexpr int WIDTH = Body::WIDTH;
    static constexpr int EDGE_SLOTS = (2 * (WIDTH - 1) + GROUP - 1) / GROUP;

    int passes, classes;

    DEVICE static int member() { return threadIdx.x % GROUP; }

    // The row that this lane owns, or -1. The rows of one pass are adjacent, and lane 0 owns the first.
    DEVICE i64 own_row(i64 rows) const {
        const i64 row = (global_thread() / WARP * passes + member()) * (WARP / GROUP) + threadIdx.x % WARP / GROUP;
        return member() < passes && row < rows ? row : -1;
    }

    DEVICE static bool owns(int pass) { return member() == pass; }

    // The value held by the owner of the row that this lane's group takes in `pass`.
    DEVICE static Real share(Real value, int pass) { return __shfl_sync(ALL_LANES, value, pass, GROUP); }
    template <class E> DEVICE static E* share(E* row, int pass) {
        return reinterpret_cast<E*>(__shfl_sync(ALL_LANES, reinterpret_cast<i64>(row), pass, GROUP));
    }

    // A row as `head` elements, then `packs` aligned accesses, then the rest.
    struct Split {
        int head, packs, edges;

        DEVICE Split(const T* row, int classes) {
            const int length = row ? classes : 0;
            head = min(length, int(-reinterpret_cast<i64>(row) / i64(sizeof(T)) & (WIDTH - 1)));
            packs = unsigned(length - head) / WIDTH;
            edges = length - packs * WIDTH;
        }
        DEVICE bool has_edge(int slot) const { return member() + slot * GROUP < edges; }
        DEVICE int edge(int slot) const {
            const int index = member() + slot * GROUP;
            return index < head ? index : index + packs * WIDTH;
        }
    };

    // One read of the group's row, which may be null. The whole warp calls this together.
    DEVICE RowSum<Real> sum(const T* row) const {
        const Split split(row, classes);
        T edges[EDGE_SLOTS + 1];
#pragma unroll
        for (int slot = 0; slot < EDGE_SLOTS; ++slot) edges[slot] = split.has_edge(slot) ? row[split.edge(slot)] : narrow<T>(-infinity<Real>());

        // Each lane keeps its own running top. A finite start keeps -inf minus the top from being NaN.
        Real top = lowest<Real>(), sum = 0;
        const Body absent = splat<Body>(-infinity<Real>());
        const T* next = row + split.head + member() * WIDTH;
#pragma unroll 1
        for (int left = split.packs - member(); left > 0; left -= GROUP * DEPTH, next += GROUP * DEPTH * WIDTH) {
            Body packs[DEPTH];
#pragma unroll
            for (int i = 0; i < DEPTH; ++i) packs[i] = i * GROUP < left ? Body::load(next + i * GROUP * WIDTH) : absent;
            Real logits[DEPTH * WIDTH];
#pragma unroll
            for (int i = 0; i < DEPTH; ++i) packs[i].unpack(logits + i * WIDTH);
            const Real old_top = top;
#pragma unroll
            for (Real logit : logits) top = max(top, logit);
            Real added = 0;
#pragma unroll
            for (Real logit : logits) added += fast_exp(logit - top);
            sum = fma(sum, fast_exp(old_top - top), added);
        }

        Real row_top = top;
#pragma unroll
        for (int slot = 0; slot < EDGE_SLOTS; ++slot) row_top = max(row_top, widen(edges[slot]));
        row_top = group_max<GROUP>(row_top);
        sum *= fast_exp(top - row_top);
#pragma unroll
        for (int slot = 0; slot < EDGE_SLOTS; ++slot) sum += fast_exp(widen(edges[slot]) - row_top);
        // The owner inverts this once, after the last pass.
        return {row_top, group_sum<GROUP>(sum)};
    }

    DEVICE static RowSum<Real> inverted(RowSum<Real> sum) { return {sum.top, sum.inverse_sum == 0 ? 0 : 1 / sum.inverse_sum}; }

    // Writes the group's row of `gradient`, which may be `logits` itself. With vector accesses, both have the same
    // address modulo 16.
    DEVICE void write(const T* logits, T* gradient, Softmax<Real> softmax) const {
        const Split split(gradient, classes);
        T edges[EDGE_SLOTS + 1];
#pragma unroll
        for (int slot = 0; slot < EDGE_SLOTS; ++slot) {
            if (split.has_edge(slot)) edges[slot] = logits[split.edge(slot)];
        }
#pragma unroll 1
        for (int left = split.packs - member(), first = split.head + member() * WIDTH; left > 0; left -= GROUP * DEPTH, first += GROUP * DEPTH * WIDTH) {
            Body packs[DEPTH];
#pragma unroll
            for (int i = 0; i < DEPTH; ++i) {
                if (i * GROUP < left) packs[i] = Body::load(logits + first + i * GROUP * WIDTH);
            }
#pragma unroll
            for (int i = 0; i < DEPTH; ++i) {
                if (i * GROUP >= left) break;
                Real values[WIDTH];
                packs[i].unpack(values);
#pragma unroll
                for (Real& value : values) value = softmax.of(value);
                Body::of(values).store(gradient + first + i * GROUP * WIDTH);
            }
        }
#pragma unroll
        for (int slot = 0; slot < EDGE_SLOTS; ++slot) {
            if (split.has_edge(slot)) gradient[split.edge(slot)] = narrow<T>(softmax.of(widen(edges[slot])));
        }
    }

    // Sets the group's row, which may be null, to one value.
    DEVICE void fill(T* gradient, Real value) const {
        const Split split(gradient, classes);
        const Body pack = splat<Body>(value);
        for (int i = member(); i < split.packs; i += GROUP) pack.store(gradient + split.head + i * WIDTH);
#pragma unroll
        for (int slot = 0; slot < EDGE_SLOTS; ++slot) {
            if (split.has_edge(slot)) gradient[split.edge(slot)] = narrow<T>(value);
        }
    }

    // Zeroes a tile whose rows follow each other without gaps, as one long row. `gradient` is the lane's own row.
    DEVICE void zero_all(T* gradient) const {
        typedef RowTile<T, WARP, true, 1> WholeWarp;
        const int rows = __popc(__ballot_sync(ALL_LANES, gradient != nullptr));
        WholeWarp{1, rows * classes}.fill(WholeWarp::share(gradient, 0), 0);
    }
};
