// The inputs' gradients with few classes. The gradients of the sums are not stored, but formed again for each line
// that adds them up, since a node's logits' gradient is a small fraction of their size.
//
// The products are transposed, so that few lanes share a column: quad q has columns 8q to 8q + 7 of an atom, and each
// of its lanes has two of eight nodes. Lane i of a quad keeps the sums of a slab's i-th atom.
#pragma once
#include "joint/few/operands.cuh"
#include "joint/hidden.cuh"
#include "joint/lines.cuh"

template <class T, int GROUPS, class Activations> struct FewGatherer : Lines<T, FewGatherer<T, GROUPS, Activations>> {
    typedef Lines<T, FewGatherer> Base;
    using Base::a, Base::chunk, Base::row_count, Base::column, Base::lane;
    // A unit is the nodes of one product. Larger batches would spill registers.
    static constexpr int LOOKUPS = 4, SIDE = Atom<T>::SIDE, UNIT = 8, BATCH = 2 * UNIT;

    // What a lane gives: its node's row of the chunk, its row of the input that changes along the line, and its key.
    struct Given {
        int row;
        unsigned input_row;
        DropoutKey key;
    };

    // Adds the nodes of COUNT lanes from `first` on that are in `batch`. `fixed` is the line's row of the other input.
    template <int COUNT>
    DEVICE void add_batch(f32 (&sums)[OCTET], const Given& given, int first, unsigned batch, void* input,
                          const T* fixed, f32 gain) const {
        constexpr int UNITS = COUNT / UNIT, NODES = 2 * UNITS;
        const Joiner& joiner = a.joiner;
        const int quad = lane() / 4, first_column = column / SLAB * SLAB + quad * OCTET;
        Octet<T> gradients[UNITS][GROUPS] = {};
        each_index<UNITS>([&](int unit) {
            const int own = unit * UNIT + quad, row = __shfl_sync(ALL_LANES, given.row, first + own);
            each_index<GROUPS>([&](int group) {
                const T* from = few_logit_gradient<T>(a, row, own_column(group));
                load_if(batch >> own & 1, reinterpret_cast<const uint4*>(from), gradients[unit][group].vectors[0].bits);
            });
        });
        // A lane without a node has no gradient, and takes the first one's input, whose slope is finite.
        const T* inputs[NODES];
        DropoutKey keys[NODES];
        each_index<NODES>([&](int node) {
            const int own = node / 2 * UNIT + 2 * quad_lane() + node % 2, from = batch >> own & 1 ? first + own : first;
            inputs[node] = joiner.row_of<T>(input, __shfl_sync(ALL_LANES, given.input_row, from));
            if (Activations::has_dropout(joiner)) keys[node] = given.key.of_lane(from);
        });
        const int end = min(first_column + SLAB, joiner.padded_depth<T>());
#pragma unroll 1
        for (int at = first_column; uniform(at < end); at += SIDE) {
            Octet<T> octets[NODES];
            const Octet<T> other = Octet<T>::load(fixed + at);
            each_index<NODES>([&](int node) { octets[node] = Octet<T>::load(inputs[node] + at); });
            each_index<NODES>([&](int node) { add_octet(octets[node], other); });
            f32 totals[OCTET] = {};
            each_index<OCTET / 2>([&](int pair) {
                f32 products[UNITS][4] = {}, slopes[NODES][2];
                each_index<2 * GROUPS>([&](int step) {
                    const uint4 left = TransposedWeight<T, GROUPS>(a).operand(unsigned(at) / SIDE, pair, step);
                    each_index<UNITS>([&](int unit) {
                        const Octet<T>& right = gradients[unit][step / 2];
                        multiply_square<T>(products[unit], left, right.word(step % 2 * 2),
                                           right.word(step % 2 * 2 + 1));
                    });
                });
                auto each_slope = [&](auto visit) {
                    each_index<2 * NODES>([&](int i) { visit(slopes[i / 2][i % 2], i / 2, i % 2); });
                };
                each_index<NODES>([&](int node) { widen_pair(T(), octets[node].word(pair), slopes[node]); });
                Activations::template with_function<T>(
                    joiner, [&](auto function) { each_slope([&](f32& x, int, int) { x = function(x).slope; }); });
                if (Activations::has_dropout(joiner)) {
                    each_slope([&](f32& slope, int node, int i) {
                        if (!keys[node].from(at).keeps(2 * pair + i, joiner.drop_below)) slope = 0;
                    });
                }
                each_slope([&](f32 slope, int node, int i) {
                    totals[2 * pair + i] = fma(products[node / 2][2 * i + node % 2], slope, totals[2 * pair + i]);
                });
            });
            each_index<OCTET>([&](int i) {
                const f32 total = group_sum<4>(totals[i]);
                if (at == column) sums[i] = fma(total, gain, sums[i]);
            });
        }
    }

    // Fetches the ends of this slab's atoms of an input's row into L1, since `add_batch` takes them one after another.
    DEVICE void prefetch_slab(const T* row) const {
        each_index<SLAB / SIDE>([&](int atom) {
            const int end = column / SLAB * SLAB + (atom + 1) * SIDE;
            if (end <= a.joiner.template padded_depth<T>()) prefetch_near(row + end - OCTET);
        });
    }

    template <Line LINE> DEVICE void add(f32 (&sums)[OCTET], int row, Place node) const {
        const Joiner& joiner = a.joiner;
        const Lattice& lattice = joiner.lattice;
        const bool has_node = unsigned(row) < row_count;
        unsigned left = __ballot_sync(ALL_LANES, has_node);
        if (!left) return;
        const unsigned frame = node.b * lattice.max_frames + node.t;
        if (LINE == FRAME) node.u = chunk.listed(has_node ? row : 0) - frame * lattice.padded_width;
        const Given given = {row, LINE == FRAME ? node.b * lattice.padded_width + node.u : frame,
                             Activations::has_dropout(joiner) ? DropoutKey::of(joiner, node) : DropoutKey{}};
        void* const input = LINE == FRAME ? joiner.predictor_data : joiner.encoder_data;
        const T* fixed = LINE == FRAME ? joiner.encoder<T>(node.b, node.t) : joiner.predictor<T>(node.b, node.u);
        if (has_node) prefetch_slab(joiner.row_of<T>(input, given.input_row));
        const f32 gain = a.gains[node.b].sums;
#pragma unroll 1
        while (left) {
            const int first = __ffs(left) - 1;
            const unsigned batch = left >> first & ~0u >> (WARP - BATCH);
            if (batch >> UNIT) add_batch<BATCH>(sums, given, first, batch, input, fixed, gain);
            else add_batch<UNIT>(sums, given, first, batch, input, fixed, gain);
            left ^= batch << first;
        }
    }
};

// A job is a slab of as many adjacent lines as a block has warps. Those read the same rows of the inputs, which then
// come from L1. Their lengths differ widely, so blocks draw them from a counter, and the short last slabs come last.
template <class T, int GROUPS, class Activations> DEVICE void run_few_gather(const Chunk& chunk) {
    constexpr int WARPS = TILE_THREADS / WARP;
    __shared__ unsigned drawn[2];
    const Backward& a = chunk.a;
    const Lattice& lattice = a.joiner.lattice;
    const ChunkSpan span(chunk);
    const unsigned columns = a.predictor_gradient.tensor.data ? divide_up(lattice.padded_width, WARPS) : 0;
    const unsigned frames = a.encoder_gradient.tensor.data ? divide_up(span.most_frames(), WARPS) : 0;
    const unsigned bundles = span.items() * (columns + frames), warp = uniform(threadIdx.x / WARP);
    // The inputs' copies have 256 bytes or more for each job, so 32 bits count them.
    const unsigned jobs = bundles * divide_up(a.joiner.padded_depth<T>(), SLAB);
#pragma unroll 1
    for (unsigned job = blockIdx.x, turn = 0; job < uniform(jobs); turn ^= 1) {
        unsigned next;
        if (threadIdx.x == 0) next = atomicAdd(&a.summary->drawn_jobs, 1);
        const unsigned slab = job / bundles, bundle = job - slab * bundles, own = bundle % (columns + frames);
        const int b = span.last_item - bundle / (columns + frames), from = span.first_of(b), to = span.end_of(b);
        const int column = slab * SLAB + quad_lane() * Atom<T>::SIDE + threadIdx.x % WARP / 4 * OCTET;
        const FewGatherer<T, GROUPS, Activations> gatherer = {{a, chunk, span.rows, column}};
        const int frame = from + (own - columns) * WARPS + warp;
        if (own < columns) gatherer.of_column(b, own * WARPS + warp, from, to);
        else gatherer.of_frames(frame, min(frame + 1, to));
        if (threadIdx.x == 0) drawn[turn] = next;
        __syncthreads();  // The next job is there, and every warp has read the one before this.
        job = gridDim.x + uniform(drawn[turn]);
    }
}
