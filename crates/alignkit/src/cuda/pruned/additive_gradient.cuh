// The additive joiner's last stage: it turns the arcs' posteriors into the gradients of its two sides.
#pragma once
#include "pruned/additive.cuh"

// A block takes some classes of one row of a side. Its threads first look up the nodes that the row is part of, one
// each, and then all go through the live ones in order.
template <class T, class Normaliser> DEVICE void additive_gradient(const AdditiveArguments& a) {
    typedef RealOf<T> Real;
    constexpr int THREADS = ADDITIVE_THREADS, DEPTH = ADDITIVE_DEPTH;
    struct alignas(16) Node {
        Real top, factor, label_weight, label_gradient;
        const T* partner;  // The other side's row.
        int label;
    };
    __shared__ Node nodes[THREADS];
    __shared__ int counts[THREADS / WARP];
    __shared__ Real warp_totals[4][THREADS / WARP];
    const Lattice& lattice = a.lattice;
    const int side = a.side, other = 1 - side, runs = (a.classes + THREADS * DEPTH - 1) / (THREADS * DEPTH);
    const int line = blockIdx.x / runs, b = line / a.per_item(side), index = line - b * a.per_item(side);
    const int block_class = blockIdx.x % runs * THREADS * DEPTH, first_class = block_class + threadIdx.x;
    auto class_of = [&](int i) { return min(first_class + i * THREADS, a.classes - 1); };
    const Item& item = lattice.items[b];
    const bool is_inside = index < a.length(side, item);
    const GradientKind kind = is_inside ? item.gradient_kind(a.skip_nan) : ZERO_GRADIENT;
    const int partners = kind == POSTERIOR_GRADIENT ? a.length(other, item) : 0;

    // `joint` is the gradient through the joint softmax. This side's own softmax also needs each class's weight
    // (`taken`), and the labels' weight without its leader (`rival_labels`). The leader is the class that has more than
    // half of that softmax, if it is one of this thread's.
    Real own[DEPTH], joint[DEPTH] = {}, taken[DEPTH] = {}, of_label = 0, of_blank = 0, labels = 0, blanks = 0,
                     rival_labels = 0;
    int leader = -1;
    const Real joint_scale = a.joint_scale, own_scale = a.own_scales[side];
    const RowSum<Real> own_sum = partners && own_scale > 0 ? a.own_sum<Real>(side, b, index) : RowSum<Real>{0, 1};
    const bool has_leader = own_sum.rest < 1;
#pragma unroll
    for (int i = 0; i < DEPTH; ++i) {
        own[i] = is_inside ? widen(a.row<T>(side, b, index)[class_of(i)]) : 0;
        if (has_leader && a.own_logit(side, a.row<T>(side, b, index), class_of(i)) == own_sum.top) leader = class_of(i);
    }
    for (int first = 0; first < partners; first += THREADS) {
        const int partner = first + threadIdx.x, t = side ? partner : index, u = side ? index : partner;
        const int label = lattice.label_of(item, u);
        const Flow<Real> flow = partner < partners ? lattice.flow<Real>(item, t, u) : Flow<Real>{};
        // These loads do not wait to learn whether the node is live. Only the block that has an arc's class needs its
        // logit.
        auto logit = [&](int v) {
            return a.joint_logit<T>(b, t, u,
                                    partner < partners && unsigned(v - block_class) < THREADS * DEPTH ? v : -1);
        };
        const RowSum<Real> sum = partner < partners ? lattice.row_sum<Real>(item, t, u) : RowSum<Real>{};
        const Real label_logit = logit(label), blank_logit = logit(a.blank);
        const bool is_live = flow.is_live(a.options.skip_below);
        const unsigned mask = __ballot_sync(ALL_LANES, is_live);
        __syncthreads();  // The last round's nodes have been read.
        if (threadIdx.x % WARP == 0) counts[threadIdx.x / WARP] = __popc(mask);
        if (is_live) {
            auto rule = RowRule<Real, Normaliser>::of(flow, a.options, 1);
            if (label == a.blank) rule.merge_arcs();
            const int place = threadIdx.x / WARP * WARP + __popc(mask & ((1u << threadIdx.x % WARP) - 1));
            const Real label_gradient = rule.of_label(sum, label_logit);
            nodes[place] = {sum.top,        sum.inverse() * rule.summed(), rule.label,
                            label_gradient, a.row<T>(other, b, partner),   label};
            labels += rule.label, blanks += rule.blank;
            of_label += label_gradient, of_blank += rule.of_blank(sum, blank_logit);
        }
        __syncthreads();  // This round's are written.
        auto add_nodes = [&](bool labels_differ) {
            for (int warp = 0; warp < THREADS / WARP; ++warp) {
#pragma unroll 4
                for (int place = warp * WARP; place < warp * WARP + counts[warp]; ++place) {
                    const Node node = nodes[place];
                    const T* row = node.partner + first_class;
                    if (labels_differ && node.label != leader) rival_labels += node.label_weight;
#pragma unroll
                    for (int i = 0; i < DEPTH; ++i) {
                        const T logit = first_class + i * THREADS < a.classes ? load_global(row + i * THREADS) : T{};
                        const Real power = fast_exp((own[i] + widen(logit)) - node.top);
                        const bool is_label = labels_differ && node.label == class_of(i);
                        joint[i] = is_label ? joint[i] + node.label_gradient : fma(power, node.factor, joint[i]);
                        if (is_label) taken[i] += node.label_weight;
                    }
                }
            }
        };
        const bool has_classes = first_class - threadIdx.x % WARP < a.classes;
        // The nodes of a predictor's row share their label, so it is set at the end, as the blank is.
        if (has_classes && side == ENCODER) add_nodes(true);
        else if (has_classes) add_nodes(false);
    }

    // Each thread has added up these over the nodes that it looked up.
    Real* const totals[4] = {&labels, &blanks, &of_label, &of_blank};
#pragma unroll
    for (int i = 0; i < 4; ++i) warp_totals[i][threadIdx.x / WARP] = group_sum<WARP>(*totals[i]), *totals[i] = 0;
    __syncthreads();  // Every warp has written.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        for (Real total : warp_totals[i]) *totals[i] += total;
    }

    if (side == PREDICTOR) {
        const int label = lattice.label_of(item, index);
        rival_labels = label == leader ? 0 : labels;
#pragma unroll
        for (int i = 0; i < DEPTH; ++i) {
            if (class_of(i) == label) joint[i] = of_label, taken[i] = labels;
        }
    }

    const bool has_prior = a.own_scales[ENCODER] > 0;
    const bool feeds_prior = side == PREDICTOR && has_prior && index < a.summed_rows(side, item) &&
                             item.gradient_kind(true) == POSTERIOR_GRADIENT &&
                             a.own_sum<Real>(PREDICTOR, b, index).rest >= 0;
    Real mean = 0;
    if (feeds_prior) {
        for (int v = threadIdx.x % WARP; v < a.classes; v += WARP)
            mean += a.own_probability<T>(side, b, index, v) * a.prior<Real>(SOFTMAX_GRADIENT)[v];
        mean = group_sum<WARP>(mean);
    }
    const Real scale = upstream_scale<Real>(a.upstream, b, item);
#pragma unroll
    for (int i = 0; i < DEPTH; ++i) {
        const int v = first_class + i * THREADS;
        if (v >= a.classes) break;
        Real gradient = kind == NAN_GRADIENT ? not_a_number<Real>() : 0, alone = 0;
        if (labels + blanks > 0) {
            const Real weight = v == a.blank ? blanks : taken[i];
            if (own_scale > 0) {
                const Real rival_weight =
                    v == leader ? rival_labels + (v == a.blank ? 0 : blanks) : labels + blanks - weight;
                alone = own_scale * a.own_sum<Real>(side, b, index)
                                        .share_at(a.own_probability<T>(side, b, index, v))
                                        .gradient(weight, rival_weight);
            }
            gradient = scale * (alone + (joint_scale > 0 ? joint_scale * (v == a.blank ? of_blank : joint[i]) : 0));
            alone *= scale;
        }
        if (feeds_prior)
            gradient += a.own_probability<T>(side, b, index, v) * (a.prior<Real>(SOFTMAX_GRADIENT)[v] - mean);
        if (side == ENCODER && has_prior) a.prior_part<Real>(b, index)[v] = alone;
        a.gradients[side].at<T>(b, index)[v] = narrow<T>(gradient);
    }
}
