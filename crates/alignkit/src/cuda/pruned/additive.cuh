// The additive joiner as a source. Each node's logits are formed and exponentiated on their own, not through a matrix
// product of the two sides' exponentials, which underflows wherever the sides disagree strongly.
#pragma once
#include "leader.cuh"
#include "rnnt/lattice.cuh"
#include "rnnt/row_rule.cuh"

enum Side { ENCODER, PREDICTOR };

// The prior is log(mean), where the mean is of the softmax over the predictor's N finite rows.
enum PriorPlane {
    PRIOR,
    PRIOR_SLOPE,       // 1 / (N mean): the prior's derivative by one row's softmax.
    SOFTMAX_GRADIENT,  // The gradient that each row's softmax gets through the prior.
    FIRST_FRAME_PLANE  // Each frame has one, for its part in the prior's gradient.
};

struct AdditiveArguments {
    Lattice lattice;
    Strided addends[2], gradients[2], upstream;
    void* own_sums_data;  // Of the encoder's rows plus the prior, and then of the predictor's rows.
    // Planes of one value per class: see `PriorPlane`.
    void* prior_data;
    f64 joint_scale, own_scales[2];
    GradientOptions options;
    int classes, blank, skip_nan, side, prior_counts_padding;

    DEVICE int per_item(int side) const { return side == ENCODER ? lattice.max_frames : lattice.padded_width; }
    DEVICE int length(int side, const Item& item) const {
        return side == ENCODER || item.frames == 0 ? item.frames : item.width();
    }
    // The rows that have a sum of their own.
    DEVICE int summed_rows(int side, const Item& item) const {
        return side == PREDICTOR && prior_counts_padding && item.frames > 0 ? per_item(side) : length(side, item);
    }
    template <class T> DEVICE const T* row(int side, int b, int index) const { return addends[side].at<T>(b, index); }
    template <class Real> DEVICE RowSum<Real>& own_sum(int side, int b, int index) const {
        const i64 before = side == ENCODER ? 0 : i64(lattice.item_count) * lattice.max_frames;
        return static_cast<RowSum<Real>*>(own_sums_data)[before + i64(b) * per_item(side) + index];
    }
    template <class Real> DEVICE Real* prior(i64 plane = PRIOR) const {
        return static_cast<Real*>(prior_data) + plane * classes;
    }
    template <class Real> DEVICE Real* prior_part(int b, int t) const {
        return prior<Real>(FIRST_FRAME_PLANE + i64(b) * lattice.max_frames + t);
    }

    template <class T> DEVICE RealOf<T> joint_logit(int b, int t, int u, int v) const {
        return v < 0 ? -infinity<RealOf<T>>() : widen(row<T>(ENCODER, b, t)[v]) + widen(row<T>(PREDICTOR, b, u)[v]);
    }

    // A side's logit on its own.
    template <class T> DEVICE RealOf<T> own_logit(int side, const T* row, int v) const {
        return widen(row[v]) + (side == ENCODER ? prior<RealOf<T>>()[v] : 0);
    }
    template <class T> DEVICE RealOf<T> own_probability(int side, int b, int index, int v) const {
        const RowSum<RealOf<T>> sum = own_sum<RealOf<T>>(side, b, index);
        return exp(own_logit(side, row<T>(side, b, index), v) - sum.top) * sum.inverse();
    }
};

// A warp per row of one side.
template <class T> DEVICE void additive_own_sums(const AdditiveArguments& a) {
    typedef RealOf<T> Real;
    const i64 b = global_thread() / WARP / a.per_item(a.side);
    const int index = global_thread() / WARP - b * a.per_item(a.side), lane = threadIdx.x % WARP;
    if (b >= a.lattice.item_count || index >= a.summed_rows(a.side, a.lattice.items[b])) return;
    const T* row = a.row<T>(a.side, b, index);
    Leader<Real> top, leader;
    for (int v = lane; v < a.classes; v += WARP) top.meet(a.own_logit(a.side, row, v));
    Real beaten = 0;
    for (int v = lane; v < a.classes; v += WARP)
        beaten += fast_exp(leader.meet(a.own_logit(a.side, row, v)) - top.origin());
    const RowSum<Real> sum = sum_over_group<WARP>(leader, beaten);
    if (lane == 0) a.own_sum<Real>(a.side, b, index) = sum;
}

// Sums over the whole batch, for 32 classes to a block, whose warps share out the rows. For the predictor it makes
// the prior from the rows that are finite, and for the encoder it adds up the prior's gradient.
template <class T> DEVICE void additive_prior(const AdditiveArguments& a) {
    typedef RealOf<T> Real;
    __shared__ f64 sums[WARP][WARP], counts[WARP];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, v = min(blockIdx.x * WARP + lane, a.classes - 1);
    f64 sum = 0, count = 0;
    for (int b = 0; b < a.lattice.item_count; ++b) {
        const Item& item = a.lattice.items[b];
        Real own = 0;
#pragma unroll 4
        for (int index = warp; index < a.summed_rows(a.side, item); index += WARP) {
            if (a.side == ENCODER) own += a.prior_part<Real>(b, index)[v];
            else if (a.own_sum<Real>(PREDICTOR, b, index).rest >= 0)
                own += a.own_probability<T>(PREDICTOR, b, index, v), ++count;
        }
        sum += own;
    }
    sums[warp][lane] = sum;
    if (lane == 0) counts[warp] = count;
    __syncthreads();  // Every warp has written.
    if (warp > 0 || blockIdx.x * WARP + lane >= a.classes) return;
    for (int other = 1; other < WARP; ++other) sum += sums[other][lane], count += counts[other];
    if (a.side == ENCODER) {
        a.prior<Real>(SOFTMAX_GRADIENT)[v] = sum * a.prior<Real>(PRIOR_SLOPE)[v];
    } else {
        const f64 mean = max(sum / count, f64(0x1p-126f));
        a.prior<Real>()[v] = log(mean), a.prior<Real>(PRIOR_SLOPE)[v] = 1 / (mean * count);
    }
}

// A warp takes a square of nodes, with its lanes along the classes. One lane for each node then makes its arcs.
template <class T, class Normaliser> DEVICE void additive_score(const AdditiveArguments& a) {
    typedef RealOf<T> Real;
    constexpr int SIDE = ADDITIVE_SQUARE, NODES = SIDE * SIDE;
    const Lattice& lattice = a.lattice;
    const unsigned across = (lattice.padded_width + SIDE - 1) / SIDE, down = (lattice.max_frames + SIDE - 1) / SIDE;
    const unsigned long long square = global_thread() / WARP, line = square / across, b = line / down;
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
    // Any class that is left out counts as -inf.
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

// A block takes some classes of one row of a side. Its threads first look up the nodes that the row is part of, one
// each, and then all go through the live ones in order.
template <class T, class Normaliser> DEVICE void additive_gradient(const AdditiveArguments& a) {
    typedef RealOf<T> Real;
    constexpr int THREADS = ADDITIVE_THREADS, DEPTH = ADDITIVE_DEPTH;
    struct alignas(8) Node {
        Real top, factor, label_weight, label_gradient;
        int label, partner;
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

    // The gradient through the joint softmax, and the weights that this side's own softmax needs: of each class, and
    // of all but its leader, the one that has more than half of it, if that is this thread's.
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
        const bool is_live = flow.is_live(a.options.skip_below);
        const unsigned mask = __ballot_sync(ALL_LANES, is_live);
        __syncthreads();  // The last round's nodes have been read.
        if (threadIdx.x % WARP == 0) counts[threadIdx.x / WARP] = __popc(mask);
        if (is_live) {
            const RowSum<Real> sum = lattice.row_sum<Real>(item, t, u);
            // Only the block that has an arc's class needs its gradient.
            auto logit = [&](int v) {
                return a.joint_logit<T>(b, t, u, unsigned(v - block_class) < THREADS * DEPTH ? v : -1);
            };
            const Real label_logit = logit(label), blank_logit = logit(a.blank);
            auto rule = RowRule<Real, Normaliser>::of(flow, a.options, 1);
            if (label == a.blank) rule.merge_arcs();
            const int place = threadIdx.x / WARP * WARP + __popc(mask & ((1u << threadIdx.x % WARP) - 1));
            const Real label_gradient = rule.of_label(sum, label_logit);
            nodes[place] = {sum.top, sum.inverse() * rule.summed(), rule.label, label_gradient, label, partner};
            labels += rule.label, blanks += rule.blank;
            of_label += label_gradient, of_blank += rule.of_blank(sum, blank_logit);
        }
        __syncthreads();  // This round's are written.
        auto add_nodes = [&](bool labels_differ) {
            for (int warp = 0; warp < THREADS / WARP; ++warp) {
#pragma unroll 4
                for (int place = warp * WARP; place < warp * WARP + counts[warp]; ++place) {
                    const Node node = nodes[place];
                    const T* row = a.row<T>(other, b, node.partner);
                    if (labels_differ && node.label != leader) rival_labels += node.label_weight;
#pragma unroll
                    for (int i = 0; i < DEPTH; ++i) {
                        const Real power = fast_exp((own[i] + widen(row[class_of(i)])) - node.top);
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
