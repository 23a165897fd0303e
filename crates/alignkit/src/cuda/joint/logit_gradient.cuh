// A chunk's first product: the logits again, stored as their gradients, and the activations beside them.
#pragma once
#include "joint/backward.cuh"
#include "joint/logits.cuh"

template <class T> struct GradientPass {
    typedef RealOf<T> Real;
    static constexpr bool CAN_SPLIT_TILES = true;

    Chunk chunk;
    int row_count, first_row;
    // A gradient is clamp(exp(logit - top) * factor - each arc's weight at its class, bound) * gain.
    struct Row {
        Real top, factor, label_weight, blank_weight, gain;
        int label;
    } rows[2];

    // The rows that fill up the last tile repeat its last node, with no gain.
    DEVICE Place begin(int tile) {
        const Lattice& lattice = chunk.a.joiner.lattice;
        first_row = tile * TILE_ROWS + own_row(0);
        const int row = first_row + quad_lane() % 2 * 8;
        const Place node = chunk.node(min(row, row_count - 1));
        const Item& item = lattice.items[node.b];
        const RowSum<Real> sum = lattice.row_sum<Real>(item, node.t, node.u);
        const int label = lattice.label_of(item, node.u);
        const Real gain = row < row_count ? chunk.a.gains[node.b].logits : 0;
        const Flow<Real> flow = lattice.flow<Real>(item, node.t, node.u);
        const Real label_weight = flow.label_weight(chunk.a.label_boost),
                   blank_weight = flow.blank_weight(chunk.a.label_boost);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            rows[half] = {of_row(half, sum.top),      of_row(half, sum.inverse_sum * (label_weight + blank_weight)),
                          of_row(half, label_weight), of_row(half, blank_weight),
                          of_row(half, gain),         of_row(half, label)};
        }
        return node;
    }

    DEVICE void keep(const Fragment<T>& hidden, int atom) const {
        hidden.store(chunk.a.hidden<T>().holding(first_row, atom));
    }

    DEVICE void take(Piece<T>& logits, int atom) const {
        const Real bound = chunk.a.bound;
#pragma unroll
        for (int half = 0; half < 2; ++half)
            logits.each(half, [&](Real& value) { value = fast_exp(value - rows[half].top) * rows[half].factor; });
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const Row& row = rows[half];
            const int first = atom * Atom<T>::SIDE;
            logits.visit_column(half, row.label - first, [&](Real& value) { value -= row.label_weight; });
            logits.visit_column(half, chunk.a.joiner.blank - first, [&](Real& value) { value -= row.blank_weight; });
        }
        if (bound < infinity<Real>()) {
#pragma unroll
            for (Real& value : logits.values) value = max(min(value, bound), -bound);
        }
        Fragment<T> gradient;
        each_octet<T>([&](int half, int group) {
            Real values[OCTET];
#pragma unroll
            for (int i = 0; i < OCTET; ++i) values[i] = logits.at(half, group, i) * rows[half].gain;
            gradient.octets[half][group] = Octet<T>::of(values);
        });
        gradient.store(chunk.a.logit_gradient<T>().holding(first_row, atom));
    }

    DEVICE void end() const {}
};
