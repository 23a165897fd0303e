// The operands of the backward products with few classes.
#pragma once
#include "joint/backward.cuh"

// An element of the chunk's logits' gradients, whose rows are one atom wide.
template <class T> DEVICE const T* few_logit_gradient(const Backward& a, unsigned row, int column) {
    return static_cast<Atom<T>*>(a.logit_gradient_data)[row / Atom<T>::SIDE].at(row, column);
}

// Element `i` of each of two half-precision pairs, as a pair.
DEVICE unsigned paired(unsigned first, unsigned second, int i) {
    return __byte_perm(first, second, i ? 0x7632 : 0x5410);
}

// The left operand whose two rows are the first and the second elements of four pairs.
DEVICE uint4 transposed(unsigned a, unsigned b, unsigned c, unsigned d) {
    return {paired(a, b, 0), paired(a, b, 1), paired(c, d, 0), paired(c, d, 1)};
}

// The weight as the left operand of the products in `gather.cuh`, in the room of the activations.
template <class T, int GROUPS> struct TransposedWeight {
    static constexpr int STEPS = 2 * GROUPS, VECTORS_AN_ATOM = OCTET / 2 * STEPS * WARP;
    uint4* vectors;

    DEVICE TransposedWeight(const Backward& a) : vectors(static_cast<uint4*>(a.hidden_data)) {}

    // This lane's operand for a pair of its columns, and for 16 classes.
    DEVICE uint4 operand(int atom, int pair, int step) const {
        return (vectors + threadIdx.x % WARP + i64(atom) * VECTORS_AN_ATOM)[(pair * STEPS + step) * WARP];
    }

    // The whole grid calls this.
    DEVICE void write(const Joiner& joiner) const {
#pragma unroll 1
        for (i64 index = global_thread(); index < i64(joiner.depth_atoms) * VECTORS_AN_ATOM;
             index += gridDim.x * TILE_THREADS) {
            const int atom = index / VECTORS_AN_ATOM, square = index % VECTORS_AN_ATOM / WARP, step = square % STEPS;
            const int column = atom * Atom<T>::SIDE + threadIdx.x % WARP / 4 * OCTET + square / STEPS * 2;
            unsigned pairs[4];
            each_index<4>([&](int i) {
                const int row = interleaved(own_column(step / 2) + step % 2 * 4 + i);
                pairs[i] = *reinterpret_cast<const unsigned*>(joiner.sliced_weight<T>(row, column));
            });
            vectors[index] = transposed(pairs[0], pairs[1], pairs[2], pairs[3]);
        }
    }
};
