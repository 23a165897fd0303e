// A chunk's first product: the logits again, stored as their gradients, and the activations beside them.
#pragma once
#include "joint/backward.cuh"
#include "joint/logits.cuh"

template <class T> struct GradientPass {
    typedef RealOf<T> Real;
    static constexpr bool CAN_SPLIT_TILES = true;

    Chunk chunk;
    int row_count;
    int first_row;
    // The gradient of a class that no arc reads is 2^(logit - top) * factor, within the bound. The gain is in both.
    struct Row {
        Real top, factor, bound;
    } rows[2];
    // A lane of the quad corrects one arc's class of one row.
    int arc_class;
    T arc_gradient;

    // The rows that fill up the last tile repeat its last node, with no gain.
    DEVICE Place locate(int tile) const {
        return chunk.node(min(tile * TILE_ROWS + own_row(quad_lane() % 2), row_count - 1));
    }

    DEVICE void begin(int tile, Place node) {
        const Backward& a = chunk.a;
        const Lattice& lattice = a.joiner.lattice;
        first_row = tile * TILE_ROWS + own_row(0);
        const int row = first_row + quad_lane() % 2 * 8;
        const bool is_label = quad_lane() < 2;
        const Item& item = lattice.items[node.b];
        const RowSum<Real> sum = lattice.row_sum<Real>(item, node.t, node.u);
        arc_class = is_label ? lattice.label_of(item, node.u) : a.joiner.blank;
        const Real gain = row < row_count ? a.gains[node.b].logits : 0, sum_gain = a.gains[node.b].sums,
                   bound = a.bound;
        const Real probability = lattice.probability<Real>(item, node.t, node.u, is_label);
        const Flow<Real> flow = lattice.flow<Real>(item, node.t, node.u);
        const Real label_weight = flow.label_weight(a.label_boost), blank_weight = flow.blank_weight(a.label_boost);
        const Real total = label_weight + blank_weight;
        arc_gradient =
            narrow<T>(max(min(probability * total - (is_label ? label_weight : blank_weight), bound), -bound) * gain);
        if (IS_F16<T> && is_label) static_cast<Real*>(a.sum_gains_data)[row] = sum_gain;
#pragma unroll
        for (int half = 0; half < 2; ++half)
            rows[half] = {of_row(half, sum.top), of_row(half, sum.inverse_sum * total * gain),
                          of_row(half, bound * abs(gain))};
    }

    DEVICE void keep(const Fragment<T>& hidden, int atom) const {
        hidden.store(chunk.a.hidden<T>().holding(first_row, atom));
    }

    DEVICE void take(Piece<T>& logits, int atom) const {
#pragma unroll
        for (int half = 0; half < 2; ++half)
            logits.each(half, [&](Real& value) { value = fast_exp2(value - rows[half].top) * rows[half].factor; });
        if (chunk.a.has_bound) {
#pragma unroll
            for (int half = 0; half < 2; ++half)
                logits.each(half, [&](Real& value) { value = max(min(value, rows[half].bound), -rows[half].bound); });
        }
        Fragment<T> gradient;
        each_octet<T>([&](int half, int group) {
            Real values[OCTET];
#pragma unroll
            for (int i = 0; i < OCTET; ++i) values[i] = logits.at(half, group, i);
            gradient.octets[half][group] = Octet<T>::of(values);
        });
        gradient.store(chunk.a.logit_gradient<T>().holding(first_row, atom));
    }

    DEVICE void end(int first_class, int end_class) const {
        constexpr int SIDE = Atom<T>::SIDE;
        const int row = first_row + quad_lane() % 2 * 8;
        auto correct = [&](int column, T value) {
            if (column >= first_class && column < end_class)
                *chunk.a.logit_gradient<T>().holding(row, column / SIDE)->at(row, column % SIDE) = value;
        };
        __syncwarp();  // The corrections must follow the other lanes' stores.
        correct(arc_class, arc_gradient);
        const Joiner& joiner = chunk.a.joiner;
        if (!joiner.lattice.extras || end_class <= joiner.tokens()) return;
        const Place node = chunk.node(min(row, row_count - 1));
        const Real* gradients = joiner.lattice.record<Real>(joiner.lattice.items[node.b], node.t, node.u) + FLOW_FIELDS;
        const Real gain = row < row_count ? chunk.a.gains[node.b].logits : 0;
        for (int i = quad_lane() / 2; i < joiner.lattice.extras; i += 2)
            correct(joiner.tokens() + i, narrow<T>(gradients[i] * gain));
    }
};
