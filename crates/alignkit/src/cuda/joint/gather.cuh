// Adds a chunk's gradients of the sums up by frame and by column, each in a fixed order.
//
// A warp takes 64 of the depth's columns for one frame or one lattice column: 8 lanes read a row, so 4 rows at once.
#pragma once
#include "joint/backward.cuh"

template <class T> struct Gatherer {
    typedef RealOf<T> Real;
    static constexpr int SLAB = 64, WAYS = WARP * OCTET / SLAB, IN_FLIGHT = sizeof(T) == 8 ? 2 : 16 / sizeof(T);

    const Backward& a;
    int row_count, column;  // The first of this lane's octet.
    Real sums[OCTET];

    DEVICE static int way() { return threadIdx.x % WARP / (WARP / WAYS); }

    // Adds the chunk's rows `row(i)`, for those `i` below IN_FLIGHT * WAYS that give one.
    template <class Row> DEVICE void add(Row row) {
        Octet<T> octets[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) {
            const int own = row(i * WAYS + way());
            octets[i] = {};
            if (unsigned(own) < row_count)
                octets[i] =
                    Octet<T>::load(a.hidden<T>().holding(own, column / Atom<T>::SIDE), own, column % Atom<T>::SIDE);
        }
#pragma unroll
        for (const Octet<T>& octet : octets) {
            Real values[OCTET];
            octet.unpack(values);
#pragma unroll
            for (int i = 0; i < OCTET; ++i) sums[i] += values[i];
        }
    }

    // Adds up the ways, which leaves each lane two columns to call `finish(column, sum)` on.
    template <class Finish> DEVICE void combine(Finish finish) {
#pragma unroll
        for (int count = 4, distance = 16; count >= 2; count /= 2, distance /= 2) {
            const bool is_upper = threadIdx.x & distance;
#pragma unroll
            for (int i = 0; i < count; ++i) {
                const Real lower = sums[i], upper = sums[i + count];
                sums[i] = (is_upper ? upper : lower) + __shfl_xor_sync(ALL_LANES, is_upper ? lower : upper, distance);
            }
        }
        finish(column + 2 * way(), sums[0]);
        finish(column + 2 * way() + 1, sums[1]);
    }

    // A frame's rows are adjacent. One that straddles chunks is carried from each to the next.
    DEVICE void of_frame(int frame) {
        const int first = a.words[frame * a.words_per_frame].before - a.first_row();
        const int end = a.words[(frame + 1) * a.words_per_frame].before - a.first_row();
        if (first == end) return;
        for (int row = max(first, 0); row < min(end, row_count); row += IN_FLIGHT * WAYS)
            add([&](int i) { return row + i < end ? row + i : -1; });
        const int b = frame / a.joiner.lattice.max_frames, t = frame - b * a.joiner.lattice.max_frames;
        auto carry = [&](int chunk) {
            return static_cast<Real*>(a.carry_data) + chunk % 2 * a.joiner.padded_depth<T>();
        };
        const Real gain = a.gains[b].inputs;
        combine([&](int d, Real sum) {
            if (first < 0) sum += carry(a.chunk - 1)[d];
            if (end > row_count) carry(a.chunk)[d] = sum;
            else if (d < a.joiner.depth) a.encoder_gradient.store(sum * gain, b, t, d);
        });
    }

    // Column u of item b, in the frames from `first_frame` to `last_frame` of the batch.
    DEVICE void of_column(int b, int u, int first_frame, int last_frame) {
        const Lattice& lattice = a.joiner.lattice;
        if (u > lattice.items[b].labels) return;
        const int end = min(last_frame + 1, b * lattice.max_frames + lattice.items[b].frames);
        const int lane = threadIdx.x % WARP;
        auto row_in = [&](int frame) {
            const LiveWord word = frame < end ? a.words[frame * a.words_per_frame + u / WARP] : LiveWord{};
            const unsigned bit = 1u << u % WARP;
            return word.mask & bit ? word.before + __popc(word.mask & (bit - 1)) - a.first_row() : -1;
        };
        bool has_rows = false;
        int frame = max(first_frame, b * lattice.max_frames);
        for (int next = row_in(frame + lane); frame < end; frame += WARP) {
            const int row = next;
            next = row_in(frame + WARP + lane);
            if (!__any_sync(ALL_LANES, unsigned(row) < row_count)) continue;
            has_rows = true;
            for (int first = 0; first < WARP; first += IN_FLIGHT * WAYS)
                add([&](int i) { return __shfl_sync(ALL_LANES, row, first + i); });
        }
        if (!has_rows) return;
        Real* total =
            static_cast<Real*>(a.predictor_sums_data) + i64(b * lattice.padded_width + u) * a.joiner.padded_depth<T>();
        combine([&](int d, Real sum) { total[d] += sum; });
    }
};

// The columns come first, since they take longer.
template <class T> DEVICE void joint_gather(const Backward& a) {
    const Lattice& lattice = a.joiner.lattice;
    const int rows = a.rows();
    if (rows == 0) return;
    const Place first = a.node(0), last = a.node(rows - 1);
    const int first_frame = first.b * lattice.max_frames + first.t, last_frame = last.b * lattice.max_frames + last.t;
    const unsigned columns = a.predictor_gradient.tensor.data ? (last.b - first.b + 1) * lattice.padded_width : 0;
    const unsigned frames = a.encoder_gradient.tensor.data ? last_frame - first_frame + 1 : 0;
    const unsigned slabs = a.joiner.padded_depth<T>() / Gatherer<T>::SLAB, warps = gridDim.x * blockDim.x / WARP;
    const unsigned warp = global_thread() / WARP;
    for (unsigned line = warp / slabs, slab = warp % slabs; line < columns + frames;) {
        Gatherer<T> gatherer = {a, rows, int(slab * Gatherer<T>::SLAB + threadIdx.x % OCTET * OCTET)};
        if (line >= columns) gatherer.of_frame(first_frame + line - columns);
        else
            gatherer.of_column(first.b + line / lattice.padded_width, line % lattice.padded_width, first_frame,
                               last_frame);
        line += warps / slabs, slab += warps % slabs;
        if (slab >= slabs) slab -= slabs, ++line;
    }
}
