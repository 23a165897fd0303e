// The additive joiner's first stage: it turns its two sides into arcs. Each node's logits are formed and exponentiated
// on their own, not through a matrix product of the two sides' exponentials, which underflows wherever the sides
// disagree strongly.
#pragma once
#include "pruned/additive.cuh"

// A warp takes a square of nodes, with its lanes along the classes. One lane for each node then makes its arcs.
template <class T, class Normaliser> DEVICE void additive_score(const AdditiveArguments& a) {
    typedef RealOf<T> Real;
    constexpr int SIDE = ADDITIVE_SQUARE, NODES = SIDE * SIDE;
    const Lattice& lattice = a.lattice;
    const unsigned across = (lattice.padded_width + SIDE - 1) / SIDE, down = (lattice.max_frames + SIDE - 1) / SIDE;
    // Knowing that the rows are the whole warp's saves a third of the registers.
    const unsigned long long square = i64(blockIdx.x) * (ADDITIVE_THREADS / WARP) + uniform(threadIdx.x / WARP);
    const unsigned long long line = square / across, b = line / down;
    if (b >= lattice.item_count) return;
    const Item& item = lattice.items[b];
    const int first_frame = (line - b * down) * SIDE, first_column = (square - line * across) * SIDE,
              lane = threadIdx.x % WARP;
    if (first_frame >= item.frames || first_column > item.labels) return;

    const T* rows[2][SIDE];
    int labels[SIDE];
#pragma unroll
    for (int i = 0; i < SIDE; ++i) {
        rows[ENCODER][i] = a.row<T>(ENCODER, b, min(first_frame + i, item.frames - 1));
        rows[PREDICTOR][i] = a.row<T>(PREDICTOR, b, min(first_column + i, item.labels));
        labels[i] = lattice.label_of(item, first_column + i);
    }
    // Calls `visit(node, logit)` for each of this lane's classes. The label or the blank is -inf if it is left out.
    auto each_logit = [&](bool has_labels, bool has_blank, auto visit) {
        auto take = [&](int first, int offset) {
            const int v = first + offset;
            Real values[2][SIDE];
#pragma unroll
            for (int i = 0; i < 2 * SIDE; ++i)
                values[i / SIDE][i % SIDE] = widen((rows[i / SIDE][i % SIDE] + first)[offset]);
#pragma unroll
            for (int i = 0; i < SIDE; ++i) {
                if ((!has_blank && v == a.blank) || (!has_labels && v == labels[i]))
                    values[PREDICTOR][i] = -infinity<Real>();
            }
#pragma unroll
            for (int i = 0; i < NODES; ++i) visit(i, values[ENCODER][i / SIDE] + values[PREDICTOR][i % SIDE]);
        };
        // Classes at fixed offsets share their address arithmetic, which would otherwise be a fifth of the work.
        constexpr int RUN = 4;
        int first = lane;
#pragma unroll 1
        for (; first - lane + RUN * WARP <= a.classes; first += RUN * WARP) {
#pragma unroll
            for (int i = 0; i < RUN; ++i) take(first, i * WARP);
        }
#pragma unroll 1
        for (; first < a.classes; first += WARP) take(first, 0);
    };
    Real tops[NODES], sums[NODES] = {}, top = 0, total = 0;
#pragma unroll
    for (Real& each : tops) each = lowest<Real>();
    each_logit(true, Normaliser::SUMS_BLANK, [&](int i, Real logit) { tops[i] = max(tops[i], logit); });
#pragma unroll
    for (Real& each : tops) each = group_max<WARP>(each);
    // The classes that arcs read join the sum afterwards, which keeps the rest exact.
    each_logit(false, false, [&](int i, Real logit) { sums[i] += fast_exp(logit - tops[i]); });
#pragma unroll
    for (int i = 0; i < NODES; ++i) {
        const Real sum = group_sum<WARP>(sums[i]);
        if (lane == i) top = tops[i], total = sum;
    }

    const Place node = {int(b), first_frame + lane / SIDE, first_column + lane % SIDE, true};
    if (lane >= NODES || node.t >= item.frames || node.u > item.labels) return;
    const int label = lattice.label_of(item, node.u);
    const Real label_logit = a.joint_logit<T>(b, node.t, node.u, label),
               blank_logit = a.joint_logit<T>(b, node.t, node.u, a.blank);
    const RowSum<Real> sum =
        with_arcs<Normaliser>(top, total, label == a.blank ? -infinity<Real>() : label_logit, blank_logit);
    if (lattice.row_sums_data) lattice.row_sum<Real>(item, node.t, node.u) = sum;
    const ArcScores<Real> joint = Normaliser::scores(sum, label_logit, blank_logit);
    auto score = [&](int v, Real of_joint) {
        Real score = a.joint_scale > 0 ? Real(a.joint_scale) * ((of_joint - joint.top) + log(joint.factor)) : 0;
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            if (!(a.own_scales[side] > 0)) continue;
            const int index = side ? node.u : node.t;
            const Real logit = a.own_logit(side, a.row<T>(side, b, index), v);
            score += Real(a.own_scales[side]) * a.own_sum<Real>(side, b, index).log_probability(logit);
        }
        return score;
    };
    lattice.store_arcs<Real>(node,
                             {label >= 0 ? score(label, joint.label) : joint.label, score(a.blank, joint.blank), 0, 1});
}
