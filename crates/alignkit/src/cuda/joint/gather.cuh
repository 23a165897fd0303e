// Adds a chunk's gradients of the sums up by frame and by lattice column, each in a fixed order.
//
// A warp takes a slab of the depth, an octet to a lane, and keeps a batch of rows in flight.
#pragma once
#include "joint/backward.cuh"
#include "predicated.cuh"

template <class T> struct Gatherer {
    typedef RealOf<T> Real;
    static constexpr int SLAB = WARP * OCTET, BATCH = 64 / sizeof(T), SIDE = Atom<T>::SIDE, WIDTH = Octet<T>::WIDTH;

    const Backward& a;
    Chunk chunk;
    int row_count, column;  // The first of this lane's octet.

    DEVICE static int lane() { return threadIdx.x % WARP; }
    DEVICE bool has_octet() const { return column < a.joiner.padded_depth<T>(); }

    // Adds the rows of COUNT lanes from `first` on that are in `batch`. `start` is where each lane's row is, in
    // vectors.
    template <int COUNT> DEVICE void add_batch(Real (&sums)[OCTET], unsigned start, int first, unsigned batch) const {
        const Atom<T>* atom = a.hidden<T>().at(0, min(column / SIDE, a.joiner.depth_atoms - 1));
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
    DEVICE void add(Real (&sums)[OCTET], int row) const {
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

    DEVICE static void add_stored(Real (&sums)[OCTET], const Real* stored) {
        Real values[OCTET];
        Octet<Real>::load(stored).unpack(values);
#pragma unroll
        for (int i = 0; i < OCTET; ++i) sums[i] += values[i];
    }

    // Writes the encoder's gradient for frame t, from the chunk's rows `first` to `end`. The sum of a frame that
    // straddles chunks is carried from each to the next.
    DEVICE void of_frame(int b, int t, int first, int end, Real gain) const {
        Real sums[OCTET] = {};
#pragma unroll 1
        for (int row = max(first, 0); row < min(end, row_count); row += WARP)
            add(sums, row + lane() < end ? row + lane() : -1);
        if (!has_octet()) return;
        auto carry = [&](int index) {
            return static_cast<Real*>(a.carry_data) + index % 2 * a.joiner.padded_depth<T>() + column;
        };
        if (first < 0) add_stored(sums, carry(chunk.index - 1));
        if (end > row_count) return Octet<Real>::of(sums).store(carry(chunk.index));
        a.encoder_gradient.store_octet(sums, gain, b, t, column, a.joiner.depth);
    }

    // Calls `of_frame` for frames `first` to `end` of the batch. Each lane looks up the rows of one.
    DEVICE void of_frames(int first, int end) const {
#pragma unroll 1
        for (; first < end; first += WARP) {
            const int frame = min(first + lane(), end - 1), b = frame / a.joiner.lattice.max_frames;
            const int t = frame - b * a.joiner.lattice.max_frames;
            const int start = a.words[frame * a.words_per_frame].before - chunk.first_row();
            const int stop = a.words[(frame + 1) * a.words_per_frame].before - chunk.first_row();
            const Real gain = a.gains[b].inputs;
#pragma unroll 1
            for (unsigned left = __ballot_sync(ALL_LANES, first + lane() < end && start < stop); left;
                 left &= left - 1) {
                auto own = [&](auto value) { return __shfl_sync(ALL_LANES, value, __ffs(left) - 1); };
                of_frame(own(b), own(t), own(start), own(stop), own(gain));
            }
        }
    }

    // Adds to the predictor's gradient for column u of item b, over frames `first` to `end` of the batch. Each lane
    // looks up several frames at once.
    DEVICE void of_column(int b, int u, int first, int end) const {
        constexpr int RUNS = 8;
        const Lattice& lattice = a.joiner.lattice;
        if (u > lattice.items[b].labels || lattice.items[b].frames == 0) return;
        const Windows windows = lattice.windows_of(lattice.items[b]);
        first = max(first, b * lattice.max_frames + (lattice.windows ? windows[u - 1].start : 0));
        end = min(end, b * lattice.max_frames + (lattice.windows ? windows[u].end : windows.frames));
        Real* total = static_cast<Real*>(a.predictor_sums_data) +
                      i64(b * lattice.padded_width + u) * a.joiner.padded_depth<T>() + column;
        Real sums[OCTET] = {};
        if (first < end && has_octet()) add_stored(sums, total);
#pragma unroll 1
        for (int frame = first; frame < end; frame += RUNS * WARP) {
            LiveWord words[RUNS] = {};
#pragma unroll
            for (int i = 0; i < RUNS; ++i) {
                const int own = frame + i * WARP + lane();
                load_if(own < end, a.words + i64(own) * a.words_per_frame + u / WARP, words[i]);
            }
#pragma unroll 1
            for (int run = 0; run < RUNS && frame + run * WARP < end; ++run) {
                const unsigned bit = 1u << u % WARP;
                const int row =
                    words[0].mask & bit ? words[0].before + __popc(words[0].mask & (bit - 1)) - chunk.first_row() : -1;
#pragma unroll
                for (int i = 1; i < RUNS; ++i) words[i - 1] = words[i];
                add(sums, row);
            }
        }
        if (first < end && has_octet()) Octet<Real>::of(sums).store(total);
    }
};

// The work is cut into jobs, each a slab of a column or of a run of frames. Their lengths differ widely, so warps draw
// them from a counter. The last item comes first, since its rows are still in the cache, and an item's frames follow
// its columns, which read the same rows.
template <class T> DEVICE void gather(const Chunk& chunk) {
    constexpr int RUNS_A_WARP = 4;
    const Backward& a = chunk.a;
    const Lattice& lattice = a.joiner.lattice;
    const int rows = chunk.rows(), warps = gridDim.x * (TILE_THREADS / WARP);
    const Place first = chunk.node(0), last = chunk.node(rows - 1);
    const int first_frame = first.b * lattice.max_frames + first.t,
              end_frame = last.b * lattice.max_frames + last.t + 1, frames = end_frame - first_frame;
    const unsigned slabs = divide_up(a.joiner.padded_depth<T>(), Gatherer<T>::SLAB);
    const int run = min(divide_up(frames, divide_up(RUNS_A_WARP * warps, slabs)), WARP);
    const unsigned columns = a.predictor_gradient.tensor.data ? lattice.padded_width : 0;
    const unsigned runs = a.encoder_gradient.tensor.data ? divide_up(min(lattice.max_frames, frames), run) : 0;
    const unsigned long long jobs = i64(last.b - first.b + 1) * (columns + runs) * slabs;
    // Neighbours are in different blocks, which evens out the load.
#pragma unroll 1
    for (unsigned long long job = uniform(threadIdx.x / WARP) * gridDim.x + blockIdx.x; job < jobs;) {
        const unsigned line = job / slabs, slab = job - i64(line) * slabs, own = line % (columns + runs);
        const int b = last.b - line / (columns + runs);
        const Gatherer<T> gatherer = {a, chunk, rows, int(slab * Gatherer<T>::SLAB + threadIdx.x % WARP * OCTET)};
        const int from = max(b * lattice.max_frames, first_frame), to = min((b + 1) * lattice.max_frames, end_frame);
        const int start = from + (own - columns) * run;
        if (own < columns) gatherer.of_column(b, own, from, to);
        else gatherer.of_frames(start, min(start + run, to));
        if (jobs <= warps) return;
        if (threadIdx.x % WARP == 0) job = atomicAdd(&a.summary->drawn_jobs, 1);
        job = warps + __shfl_sync(ALL_LANES, job, 0);
    }
}
