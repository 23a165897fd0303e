// The logits of a joiner with few classes: one atom's, of which the first GROUPS groups are computed.
//
// Its products are so small that the activations and the latencies set the pace. So there is no feed: the weight comes
// from L1, warps never wait for each other, and several blocks share a multiprocessor. It runs the passes of
// `joint/logits.cuh`.
#pragma once
#include "joint/bias.cuh"
#include "joint/hidden.cuh"

template <class T, int GROUPS, class Activations, class Pass>
DEVICE void run_few_logits(const Joiner& joiner, Pass pass, unsigned long long tiles) {
    const int first = tiles * blockIdx.x / gridDim.x, end = tiles * (blockIdx.x + 1) / gridDim.x;
#pragma unroll 1
    for (int tile = first; tile < end; ++tile) {
        const Place nodes[1] = {pass.locate(tile)};
        pass.begin(tile, nodes[0]);
        const HiddenTiles<T, 1, Activations> hidden(joiner, nodes);
        const T* weight = joiner.sliced_weight<T>(threadIdx.x % WARP / 4, own_column(0));
        Addends<T, 1> inputs = hidden.load(0);
        Piece<T, GROUPS> sums = {};
        __builtin_assume(joiner.depth_atoms > 0);
#pragma unroll 1
        for (int column = 0; column < joiner.padded_depth<T>(); column += 32, weight += 32 * Atom<T>::SIDE) {
            Slice<T, 1> slice = inputs.sum();
            hidden.activate(joiner, slice, column);
            if (column + 32 < joiner.padded_depth<T>()) inputs = hidden.load(column + 32);
            each_index<4 * GROUPS>([&](int block) {
                const Octet<T> right = Octet<T>::load(weight + block * 8 * 32);
                each_index<2>([&](int step) {
                    multiply_square(sums.values + 4 * block, slice, step, right.word(2 * step),
                                    right.word(2 * step + 1));
                });
            });
        }
        pass.after_loads();
        pass.take(Bias<T, GROUPS>::load(joiner, 0).logits(joiner, sums), 0);
        pass.end(0, Atom<T>::SIDE);
    }
}
