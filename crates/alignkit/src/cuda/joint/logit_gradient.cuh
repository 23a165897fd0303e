// A chunk's first product: the logits again, stored as their gradients, and the activations beside them.
#pragma once
#include "joint/backward.cuh"
#include "joint/logits.cuh"

// Unless KEEPS_HIDDEN, it stores neither the activations nor the gains that their gradients need.
template <class T, class Normaliser, bool KEEPS_HIDDEN = true> struct GradientPass {
    typedef RealOf<T> Real;
    typedef RowRule<Real, Normaliser> Rule;
    static constexpr bool CAN_SPLIT_TILES = true, KEEPS = KEEPS_HIDDEN;
    // The stored arcs hold the shares of a plain softmax. Any other needs the arcs' logits, which costs time.
    static constexpr bool PICKS_ARCS = !Normaliser::SUMS_BLANK;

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
    // With PICKS_ARCS these hold each row's label, and its arcs' logits, which are 0 in the lanes that lack them.
    struct Picked {
        int label;
        Real label_logit, blank_logit;
    } picked[2];

    // The rows that fill up the last tile repeat its last node, with no gain.
    DEVICE Place locate(int tile) const {
        return chunk.node(min(tile * TILE_ROWS + own_row(quad_lane() % 2), row_count - 1));
    }

    DEVICE int arc_row() const { return first_row + quad_lane() % 2 * 8; }
    DEVICE static bool has_label_arc() { return quad_lane() < 2; }
    DEVICE Real gain(Place node) const { return arc_row() < row_count ? chunk.a.gains[node.b].logits : 0; }

    DEVICE Rule rule(Place node) const {
        const Lattice& lattice = chunk.a.joiner.lattice;
        return Rule::of(lattice.flow<Real>(lattice.items[node.b], node.t, node.u), chunk.a.options, gain(node));
    }

    DEVICE void begin(int tile, Place node) {
        const Backward& a = chunk.a;
        const Lattice& lattice = a.joiner.lattice;
        first_row = tile * TILE_ROWS + own_row(0);
        const Item& item = lattice.items[node.b];
        const RowSum<Real> sum = lattice.row_sum<Real>(item, node.t, node.u);
        const int label = lattice.label_of(item, node.u);
        arc_class = has_label_arc() ? label : a.joiner.blank;
        const Real sum_gain = a.gains[node.b].sums;
        const Real probability = PICKS_ARCS ? 0 : lattice.probability<Real>(item, node.t, node.u, has_label_arc());
        const Rule own = rule(node);
        if (!PICKS_ARCS) arc_gradient = narrow<T>(own.of_arc(has_label_arc(), sum.share_at(probability)));
        if (KEEPS && IS_F16<T> && has_label_arc()) static_cast<Real*>(a.sum_gains_data)[arc_row()] = sum_gain;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            rows[half] = {of_row(half, sum.top), of_row(half, sum.inverse() * own.summed() * own.scale),
                          of_row(half, own.bound * abs(own.scale))};
            if (PICKS_ARCS) picked[half] = {of_row(half, label), 0, 0};
        }
    }

    // The gradient of this lane's arc, from the logits that were picked.
    DEVICE T of_picked_arc() const {
        Real logit = 0;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const Real label = group_sum<4>(picked[half].label_logit), blank = group_sum<4>(picked[half].blank_logit);
            if (half == quad_lane() % 2) logit = (has_label_arc() ? label - rows[half].top : blank) * Real(LN_2);
        }
        const Lattice& lattice = chunk.a.joiner.lattice;
        const Place node = chunk.node(min(arc_row(), row_count - 1));
        const RowSum<Real> sum = {0, lattice.row_sum<Real>(lattice.items[node.b], node.t, node.u).rest};
        const Rule own = rule(node);
        return narrow<T>(has_label_arc() ? own.of_label(sum, logit) : own.of_blank(sum, logit));
    }

    DEVICE void after_loads() const {}

    DEVICE void keep(const Octet<T>& hidden, int half, int group, int atom) const {
        hidden.store(chunk.a.hidden<T>().holding(first_row, atom), own_row(half), own_column(group));
    }

    template <int GROUPS> DEVICE void take(Piece<T, GROUPS>& logits, int atom) {
#pragma unroll
        for (int half = 0; half < 2 * PICKS_ARCS; ++half) {
            logits.pick(half, picked[half].label - atom * Atom<T>::SIDE, picked[half].label_logit);
            logits.pick(half, chunk.a.joiner.blank - atom * Atom<T>::SIDE, picked[half].blank_logit);
        }
#pragma unroll
        for (int half = 0; half < 2; ++half)
            logits.each(half, [&](Real& value) { value = fast_exp2(value - rows[half].top) * rows[half].factor; });
        if (chunk.a.has_bound) {
#pragma unroll
            for (int half = 0; half < 2; ++half)
                logits.each(half, [&](Real& value) { value = max(min(value, rows[half].bound), -rows[half].bound); });
        }
        Fragment<T, GROUPS> gradient;
        each_octet<T, GROUPS>([&](int half, int group) {
            Real values[OCTET];
#pragma unroll
            for (int i = 0; i < OCTET; ++i) values[i] = logits.at(half, group, i);
            gradient.octets[half][group] = Octet<T>::of(values);
        });
        gradient.store(chunk.a.logit_gradient<T>().holding(first_row, atom));
    }

    DEVICE void end(int first_class, int end_class) const {
        constexpr int SIDE = Atom<T>::SIDE;
        const int row = arc_row();
        auto correct = [&](int column, T value) {
            if (column >= first_class && column < end_class)
                *chunk.a.logit_gradient<T>().holding(row, column / SIDE)->at(row, column % SIDE) = value;
        };
        __syncwarp();  // The corrections must follow the other lanes' stores.
        correct(arc_class, PICKS_ARCS ? of_picked_arc() : arc_gradient);
        const Joiner& joiner = chunk.a.joiner;
        if (!joiner.lattice.jump_count() || end_class <= joiner.tokens()) return;
        const Place node = chunk.node(min(row, row_count - 1));
        const Real* gradients = joiner.lattice.record<Real>(joiner.lattice.items[node.b], node.t, node.u) + FLOW_FIELDS;
        for (int i = quad_lane() / 2; i < joiner.lattice.jump_count(); i += 2)
            correct(joiner.tokens() + i, narrow<T>(gradients[i] * gain(node)));
    }
};
