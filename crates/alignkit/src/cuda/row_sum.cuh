// The forward pass over logits: each row's maximum and sum, in one read.
//
// A warp takes a tile of consecutive rows, and each row has one owning lane, which does all of the row's scalar work
// (finding it, making its arcs), so that this work runs up to 32 rows at a time. The elements are streamed in passes:
// in each, a group of GROUP lanes takes one row, with DEPTH accesses per lane in flight. With vector accesses, the
// elements before and after a row's aligned middle are its edges, and go one to a lane.
#pragma once
#include "pack.cuh"

// A row's softmax is exp(logit - top) * inverse_sum. The two stay apart, since their rounded combination loses
// digits on large logits. inverse_sum is NaN for a row with NaN or +inf, and 0 for a row of -inf.
template <class Real> struct alignas(2 * sizeof(Real)) RowSum {
    Real top, inverse_sum;

    DEVICE static RowSum of(Real top, Real sum) { return {top, sum == 0 ? 0 : 1 / sum}; }

    // Of a row that has the logits of both.
    DEVICE RowSum joined(RowSum other) const {
        const Real both = max(top, other.top);
        auto part = [&](RowSum own) { return own.inverse_sum == 0 ? 0 : exp(own.top - both) / own.inverse_sum; };
        return of(both, part(*this) + part(other));
    }
};

template <class T, int GROUP, bool IS_VECTOR, int DEPTH> struct RowTile {
    typedef RealOf<T> Real;
    typedef Pack<T, IS_VECTOR> Body;
    static constexpr int WIDTH = Body::WIDTH;
    static constexpr int EDGE_SLOTS = (2 * (WIDTH - 1) + GROUP - 1) / GROUP;

    int passes, classes;

    DEVICE static int member() { return threadIdx.x % GROUP; }

    // The row that this lane owns, or -1. The rows of one pass are adjacent.
    DEVICE i64 own_row(i64 rows) const {
        const i64 row = (global_thread() / WARP * passes + member()) * (WARP / GROUP) + threadIdx.x % WARP / GROUP;
        return member() < passes && row < rows ? row : -1;
    }

    // The sum of this lane's own row, which may be null. The whole warp calls this together.
    // Each lane's `while_cached` is called once, when its row is about to pass through the cache.
    template <class Read> DEVICE RowSum<Real> sum(const T* own, Read while_cached) const {
        Real top = 0, sum = 0;
        if (!IS_VECTOR) while_cached();
#pragma unroll 1
        for (int pass = 0; pass < passes; ++pass) {
            if (IS_VECTOR && member() == pass) while_cached();
            Real group_top, group_sum;
            sum_in_group(reinterpret_cast<const T*>(__shfl_sync(ALL_LANES, reinterpret_cast<i64>(own), pass, GROUP)),
                         group_top, group_sum);
            if (member() == pass) top = group_top, sum = group_sum;
        }
        return RowSum<Real>::of(top, sum);
    }

    // The sum of the one row, which may be null, that all of this lane's group are given.
    DEVICE RowSum<Real> sum_of_group(const T* row) const {
        Real top, sum;
        sum_in_group(row, top, sum);
        return RowSum<Real>::of(top, sum);
    }

    DEVICE void sum_in_group(const T* row, Real& row_top, Real& row_sum) const {
        const int length = row ? classes : 0;
        const int head = min(length, int(-reinterpret_cast<i64>(row) / i64(sizeof(T)) & (WIDTH - 1)));
        const int body = (length - head) & -WIDTH;
        T edges[EDGE_SLOTS + 1];
#pragma unroll
        for (int slot = 0; slot < EDGE_SLOTS; ++slot) {
            const int edge = member() + slot * GROUP, column = edge < head ? edge : edge + body;
            edges[slot] = column < length ? row[column] : narrow<T>(-infinity<Real>());
        }

        // Each lane keeps its own running top. A finite start keeps -inf minus the top from being NaN.
        Real top = lowest<Real>(), sum = 0;
        const Body absent = splat<Body>(-infinity<Real>());
        constexpr int STRIDE = GROUP * WIDTH;
        const T* next = row + head + member() * WIDTH;
#pragma unroll 1
        for (int left = body - member() * WIDTH; left > 0; left -= DEPTH * STRIDE, next += DEPTH * STRIDE) {
            Body packs[DEPTH];
#pragma unroll
            for (int i = 0; i < DEPTH; ++i) packs[i] = i * STRIDE < left ? Body::load(next + i * STRIDE) : absent;
            const Real old_top = top;
            top = max(top, Body::largest(packs));
            Real added = 0;
#pragma unroll
            for (const Body& pack : packs) {
                Real logits[WIDTH];
                pack.unpack(logits);
#pragma unroll
                for (Real logit : logits) added += fast_exp(logit - top);
            }
            sum = fma(sum, fast_exp(old_top - top), added);
        }

        row_top = top;
#pragma unroll
        for (int slot = 0; slot < EDGE_SLOTS; ++slot) row_top = max(row_top, widen(edges[slot]));
        row_top = group_max<GROUP>(row_top);
        sum *= fast_exp(top - row_top);
#pragma unroll
        for (int slot = 0; slot < EDGE_SLOTS; ++slot) sum += fast_exp(widen(edges[slot]) - row_top);
        row_sum = group_sum<GROUP>(sum);
    }
};
