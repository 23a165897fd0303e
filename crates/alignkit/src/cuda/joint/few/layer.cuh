// The layer's gradients with few classes: a chunk's logits' gradients times its activations, which are formed again.
//
// A block's task is a split of the chunk's rows, a group of classes and an atom of the depth. The products sum over
// nodes, so a lane has four of each 16 nodes, and quad q has classes 4q to 4q + 3 and columns 8q to 8q + 7.
#pragma once
#include "joint/few/operands.cuh"
#include "joint/hidden.cuh"
#include "predicated.cuh"

template <class T, class Activations> struct FewLayerTask {
    static constexpr int WARPS = TILE_THREADS / WARP, SIDE = Atom<T>::SIDE, WEIGHT_SQUARES = 2 * OCTET;

    const Backward& a;
    Chunk chunk;
    int split, group, atom;
    // A square for each pair of a quad's classes and each of its columns, and then one for the bias.
    f32 sums[WEIGHT_SQUARES + 1][4];

    DEVICE static int quad() { return threadIdx.x % WARP / 4; }

    // Adds 16 rows from `row` on. The lanes from `lane` on give their nodes' rows of the inputs, and their keys.
    DEVICE void add_square(int row, int lane, unsigned encoder_row, unsigned predictor_row, DropoutKey key) {
        const Joiner& joiner = a.joiner;
        const int column = atom * SIDE + quad() * OCTET;
        auto own = [](int i, int pair) { return 2 * quad_lane() + i + 8 * pair; };
        Addends<T, 2> inputs;
        uint2 gradients[2][2];
        each_octet<T, 2>([&](int i, int pair) {
            auto load = [&](void* copy, unsigned rows) {
                return Octet<T>::load(joiner.row_of<T>(copy, __shfl_sync(ALL_LANES, rows, lane + own(i, pair))) +
                                      unsigned(column));
            };
            inputs.encoder.octets[i][pair] = load(joiner.encoder_data, encoder_row);
            inputs.predictor.octets[i][pair] = load(joiner.predictor_data, predictor_row);
            const T* gradient = few_logit_gradient<T>(a, row + own(i, 0), group * 32 + quad() * 4);
            gradients[i][pair] = *reinterpret_cast<const uint2*>(gradient + 8 * pair * SIDE);
        });
        Fragment<T, 2> hidden = inputs.sum();
        Activations::template apply<true>(joiner, hidden);
        if (Activations::has_dropout(joiner)) {
            each_octet<T, 2>([&](int i, int pair) {
                key.of_lane(lane + own(i, pair)).from(column).drop(hidden.octets[i][pair], joiner.drop_below);
            });
        }
        each_index<2>([&](int classes) {
            auto word = [&](int i, int pair) { return classes ? gradients[i][pair].y : gradients[i][pair].x; };
            const uint4 left = transposed(word(0, 0), word(1, 0), word(0, 1), word(1, 1));
            each_index<OCTET>([&](int j) {
                auto right = [&](int pair) {
                    return paired(hidden.octets[0][pair].word(j / 2), hidden.octets[1][pair].word(j / 2), j % 2);
                };
                multiply_square<T>(sums[classes * OCTET + j], left, right(0), right(1));
            });
            // The even columns of the bias's square take the first pair of classes, and the odd ones the second.
            const unsigned ones = quad() % 2 == classes ? TWO_ONES<T> : 0;
            multiply_square<T>(sums[WEIGHT_SQUARES], left, ones, ones);
        });
    }

    // The warps take the split's rows in turns. The rows that fill up the last tile have no gradient.
    DEVICE void add_rows() {
        const Lattice& lattice = a.joiner.lattice;
        const int rows = chunk.rows(), share = divide_up(divide_up(rows, WARP), a.splits) * WARP;
        const int end = min((split + 1) * share, rows);
        int row = split * share + uniform(threadIdx.x / WARP) * WARP;
        auto listed = [&](int first) { return chunk.listed(min(first + int(threadIdx.x % WARP), rows - 1)); };
#pragma unroll 1
        for (unsigned next = listed(row); row < end; row += TILE_THREADS) {
            const Place node = chunk.place(next);
            next = listed(row + TILE_THREADS);
            prefetch_if(row + TILE_THREADS < end,
                        few_logit_gradient<T>(a, row + TILE_THREADS + threadIdx.x % WARP, group * 32));
            const DropoutKey key = Activations::has_dropout(a.joiner) ? DropoutKey::of(a.joiner, node) : DropoutKey{};
#pragma unroll 1
            for (int lane = 0; lane < WARP; lane += 16) {
                add_square(row + lane, lane, node.b * lattice.max_frames + node.t,
                           node.b * lattice.padded_width + node.u, key);
            }
        }
    }

    // Each warp adds its sums to those of the warps before it. Returns whether this one has the total.
    DEVICE bool add_up_warps() {
        __shared__ float4 passed[WEIGHT_SQUARES + 1][WARP];
        const int warp = uniform(threadIdx.x / WARP);
#pragma unroll 1
        for (int turn = 0; turn < WARPS; ++turn) {
            __syncthreads();  // The last turn, which may be of another task, has ended.
            if (turn != warp) continue;
            each_index<WEIGHT_SQUARES + 1>([&](int square) {
                f32(&own)[4] = sums[square];
                float4& total = passed[square][threadIdx.x % WARP];
                if (warp > 0) own[0] += total.x, own[1] += total.y, own[2] += total.z, own[3] += total.w;
                total = {own[0], own[1], own[2], own[3]};
            });
        }
        return warp == WARPS - 1;
    }

    // The first chunk sets the accumulators.
    DEVICE void store() const {
        each_index<4>([&](int i) {
            const i64 row = split * SIDE + group * 32 + quad() * 4 + i;
            f32* bias = static_cast<f32*>(a.bias_sums_data) + row;
            if (atom == 0 && quad_lane() == 0)
                *bias = (chunk.index > 0 ? *bias : 0) + sums[WEIGHT_SQUARES][i % 2 * 2 + i / 2];
            each_index<2>([&](int octet) {
                f32* to = static_cast<f32*>(a.weight_sums_data) + row * a.joiner.padded_depth<T>() + atom * SIDE +
                          (2 * quad_lane() + octet) * OCTET;
                f32 values[OCTET] = {};
                if (chunk.index > 0) Octet<f32>::load(to).unpack(values);
                each_index<OCTET>([&](int j) { values[j] += sums[i / 2 * OCTET + j][i % 2 * 2 + octet]; });
                Octet<f32>::of(values).store(to);
            });
        });
    }
};

template <class T, int GROUPS, class Activations> DEVICE void run_few_layer(const Chunk& chunk) {
    const Backward& a = chunk.a;
    const unsigned atoms = a.weight_gradient.tensor.data ? a.joiner.depth_atoms : 1;
#pragma unroll 1
    for (unsigned index = blockIdx.x; index < a.splits * GROUPS * atoms; index += gridDim.x) {
        const int line = index / atoms;
        FewLayerTask<T, Activations> task = {a, chunk, line / GROUPS, line % GROUPS, int(index % atoms)};
        task.add_rows();
        if (task.add_up_warps()) task.store();
    }
}
