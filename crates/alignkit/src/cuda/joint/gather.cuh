// Adds a chunk's stored gradients of the sums up by frame and by lattice column.
#pragma once
#include "joint/lines.cuh"

// Keeps a batch of rows in flight.
template <class T> struct Gatherer : Lines<T, Gatherer<T>> {
    typedef Lines<T, Gatherer> Base;
    typedef RealOf<T> Real;
    using Base::a, Base::row_count, Base::column;
    static constexpr int LOOKUPS = 8, BATCH = 64 / sizeof(T), SIDE = Atom<T>::SIDE, WIDTH = Octet<T>::WIDTH;

    // Adds the rows of COUNT lanes from `first` on that are in `batch`. `start` is where each lane's row is, in
    // vectors.
    template <int COUNT> DEVICE void add_batch(Real (&sums)[OCTET], unsigned start, int first, unsigned batch) const {
        const Atom<T>* atom = a.template hidden<T>().at(0, min(column / SIDE, a.joiner.depth_atoms - 1));
        Octet<T> octets[COUNT];
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            const unsigned at = __shfl_sync(ALL_LANES, start, first + i) ^ column % SIDE / WIDTH;
#pragma unroll
            for (int part = 0; part < Octet<T>::COUNT; ++part)
                octets[i].vectors[part].bits = reinterpret_cast<const uint4*>(atom)[at ^ part];
        }
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            Real values[OCTET];
            octets[i].unpack(values);
            each_index<OCTET>([&](int j) { sums[j] = batch >> i & 1 ? sums[j] + values[j] : sums[j]; });
        }
    }

    // Adds the chunk's rows that the lanes give, in their order. For a lane without one the first is read in vain.
    template <Line> DEVICE void add(Real (&sums)[OCTET], int row, Place) const {
        const unsigned own = unsigned(row) < row_count ? row : 0;
        const unsigned start =
            own / SIDE * a.joiner.depth_atoms * (SIDE * SIDE / WIDTH) + Atom<T>::position(own, 0) / WIDTH;
#pragma unroll 1
        for (unsigned left = __ballot_sync(ALL_LANES, unsigned(row) < row_count); left;) {
            const int first = __ffs(left) - 1;
            const unsigned batch = left >> first & ~0u >> (WARP - BATCH);
            if (batch >> BATCH / 4) add_batch<BATCH>(sums, start, first, batch);
            else add_batch<BATCH / 4>(sums, start, first, batch);
            left ^= batch << first;
        }
    }
};

// The work is cut into jobs, each a slab of a column or of a run of frames. Their lengths differ widely, so warps draw
// them from a counter. The last item comes first, since its rows are still in the cache, and an item's frames follow
// its columns, which read the same rows.
//
// As a function of its own it is compiled beside the kernel, which saves about a fifth of the compile time.
template <class T> __device__ __noinline__ void gather(const Chunk& chunk) {
    constexpr int RUNS_A_WARP = 4;
    const Backward& a = chunk.a;
    const Lattice& lattice = a.joiner.lattice;
    const ChunkSpan span(chunk);
    const int warps = gridDim.x * (TILE_THREADS / WARP);
    const unsigned slabs = divide_up(a.joiner.padded_depth<T>(), SLAB);
    const int run = min(divide_up(span.frames(), divide_up(RUNS_A_WARP * warps, slabs)), WARP);
    const unsigned columns = a.predictor_gradient.tensor.data ? lattice.padded_width : 0;
    const unsigned runs = a.encoder_gradient.tensor.data ? divide_up(span.most_frames(), run) : 0;
    const unsigned long long jobs = i64(span.items()) * (columns + runs) * slabs;
    // Neighbours are in different blocks, which evens out the load.
#pragma unroll 1
    for (unsigned long long job = uniform(threadIdx.x / WARP) * gridDim.x + blockIdx.x; job < jobs;) {
        const unsigned line = job / slabs, slab = job - i64(line) * slabs, own = line % (columns + runs);
        const int b = span.last_item - line / (columns + runs);
        const Gatherer<T> gatherer = {{a, chunk, span.rows, int(slab * SLAB + threadIdx.x % WARP * OCTET)}};
        const int from = span.first_of(b), to = span.end_of(b), start = from + (own - columns) * run;
        if (own < columns) gatherer.of_column(b, own, from, to);
        else gatherer.of_frames(start, min(start + run, to));
        if (jobs <= warps) return;
        if (threadIdx.x % WARP == 0) job = atomicAdd(&a.summary->drawn_jobs, 1);
        job = warps + __shfl_sync(ALL_LANES, job, 0);
    }
}
