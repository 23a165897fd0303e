// The additive joiner as a source. Each node's logits are formed and exponentiated on their own, not through a matrix
// product of the two sides' exponentials, which underflows wherever the sides disagree strongly.
#pragma once
#include "rnnt/lattice.cuh"

enum Side { ENCODER, PREDICTOR };

struct AdditiveArguments {
    Lattice lattice;
    Strided addends[2], gradients[2], upstream;
    void* own_sums_data;  // Of the encoder's rows plus the prior, and then of the predictor's rows.
    // Per class: the prior, what turns its gradient into that of a row's softmax, and the latter. Then each frame's
    // part in the prior's gradient.
    void* prior_data;
    f64 joint_scale, own_scales[2], skip_below;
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
    template <class Real> DEVICE Real* prior(i64 plane = 0) const {
        return static_cast<Real*>(prior_data) + plane * classes;
    }
    template <class Real> DEVICE Real* prior_part(int b, int t) const {
        return prior<Real>(3 + i64(b) * lattice.max_frames + t);
    }

    // A side's logit on its own.
    template <class T> DEVICE RealOf<T> own_logit(int side, const T* row, int v) const {
        return widen(row[v]) + (side == ENCODER ? prior<RealOf<T>>()[v] : 0);
    }
    template <class T> DEVICE RealOf<T> own_probability(int side, int b, int index, int v) const {
        const RowSum<RealOf<T>> sum = own_sum<RealOf<T>>(side, b, index);
        return exp(own_logit(side, row<T>(side, b, index), v) - sum.top) * sum.inverse_sum;
    }
};

// A warp per row of one side.
template <class T> DEVICE void additive_own_sums(const AdditiveArguments& a) {
    typedef RealOf<T> Real;
    const i64 b = global_thread() / WARP / a.per_item(a.side);
    const int index = global_thread() / WARP - b * a.per_item(a.side), lane = threadIdx.x % WARP;
    if (b >= a.lattice.item_count || index >= a.summed_rows(a.side, a.lattice.items[b])) return;
    const T* row = a.row<T>(a.side, b, index);
    Real top = lowest<Real>(), sum = 0;
    for (int v = lane; v < a.classes; v += WARP) top = max(top, a.own_logit(a.side, row, v));
    top = group_max<WARP>(top);
    for (int v = lane; v < a.classes; v += WARP) sum += fast_exp(a.own_logit(a.side, row, v) - top);
    sum = group_sum<WARP>(sum);
    if (lane == 0) a.own_sum<Real>(a.side, b, index) = RowSum<Real>::of(top, sum);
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
            else if (a.own_sum<Real>(PREDICTOR, b, index).inverse_sum > 0)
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
        a.prior<Real>(2)[v] = sum * a.prior<Real>(1)[v];
    } else {
        const f64 mean = max(sum / count, f64(0x1p-126f));
        a.prior<Real>()[v] = log(mean), a.prior<Real>(1)[v] = 1 / (mean * count);
    }
}

// A warp takes a square of nodes, with its lanes along the classes. One lane for each node then makes its arcs.
template <class T> DEVICE void additive_score(const AdditiveArguments& a) {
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
#pragma unroll
    for (int i = 0; i < SIDE; ++i) {
        rows[ENCODER][i] = a.row<T>(ENCODER, b, min(first_frame + i, item.frames - 1));
        rows[PREDICTOR][i] = a.row<T>(PREDICTOR, b, min(first_column + i, item.labels));
    }
    auto each_logit = [&](auto visit) {
#pragma unroll 2
        for (int v = lane; v < a.classes; v += WARP) {
            Real values[2][SIDE];
#pragma unroll
            for (int i = 0; i < 2 * SIDE; ++i) values[i / SIDE][i % SIDE] = widen(rows[i / SIDE][i % SIDE][v]);
#pragma unroll
            for (int i = 0; i < NODES; ++i) visit(i, values[ENCODER][i / SIDE] + values[PREDICTOR][i % SIDE]);
        }
    };
    Real tops[NODES], sums[NODES] = {}, top = 0, total = 0;
#pragma unroll
    for (Real& each : tops) each = lowest<Real>();
    each_logit([&](int i, Real logit) { tops[i] = max(tops[i], logit); });
#pragma unroll
    for (Real& each : tops) each = group_max<WARP>(each);
    each_logit([&](int i, Real logit) { sums[i] += fast_exp(logit - tops[i]); });
#pragma unroll
    for (int i = 0; i < NODES; ++i) {
        const Real sum = group_sum<WARP>(sums[i]);
        if (lane == i) top = tops[i], total = sum;
    }

    const Place node = {int(b), first_frame + lane / SIDE, first_column + lane % SIDE, true};
    if (lane >= NODES || node.t >= item.frames || node.u > item.labels) return;
    const RowSum<Real> sum = RowSum<Real>::of(top, total);
    if (lattice.row_sums_data) lattice.row_sum<Real>(item, node.t, node.u) = sum;
    const T* own[2] = {a.row<T>(ENCODER, b, node.t), a.row<T>(PREDICTOR, b, node.u)};
    auto score = [&](int v) {
        auto term = [](Real scale, Real logit, RowSum<Real> sum) {
            return scale * ((logit - sum.top) + log(sum.inverse_sum));
        };
        Real score = a.joint_scale > 0 ? term(a.joint_scale, widen(own[0][v]) + widen(own[1][v]), sum) : 0;
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            if (a.own_scales[side] > 0)
                score += term(a.own_scales[side], a.own_logit(side, own[side], v),
                              a.own_sum<Real>(side, b, side ? node.u : node.t));
        }
        return score;
    };
    const int label = lattice.label_of(item, node.u);
    lattice.store_arcs<Real>(node, label >= 0 ? score(label) : -infinity<Real>(), score(a.blank), 0, 1);
}

// A block takes some classes of one row of a side. Its threads first look up the nodes that the row is part of, one
// each, and then all go through the live ones in order.
template <class T> DEVICE void additive_gradient(const AdditiveArguments& a) {
    typedef RealOf<T> Real;
    constexpr int THREADS = ADDITIVE_THREADS, DEPTH = ADDITIVE_DEPTH;
    struct Node {
        Real top, factor, label_weight, blank_weight;
        int label, partner;
    };
    __shared__ Node nodes[THREADS];
    __shared__ int counts[THREADS / WARP];
    const Lattice& lattice = a.lattice;
    const int side = a.side, other = 1 - side, runs = (a.classes + THREADS * DEPTH - 1) / (THREADS * DEPTH);
    const int line = blockIdx.x / runs, b = line / a.per_item(side), index = line - b * a.per_item(side);
    const int first_class = blockIdx.x % runs * THREADS * DEPTH + threadIdx.x;
    auto class_of = [&](int i) { return min(first_class + i * THREADS, a.classes - 1); };
    const Item& item = lattice.items[b];
    const bool is_inside = index < a.length(side, item);
    const GradientKind kind = is_inside ? item.gradient_kind(a.skip_nan) : ZERO_GRADIENT;
    const int partners = kind == POSTERIOR_GRADIENT ? a.length(other, item) : 0;

    // What the arcs take from each class, and what the joint softmax gives back.
    Real own[DEPTH], taken[DEPTH] = {}, given[DEPTH] = {}, total = 0, blanks = 0;
#pragma unroll
    for (int i = 0; i < DEPTH; ++i) own[i] = is_inside ? widen(a.row<T>(side, b, index)[class_of(i)]) : 0;
    for (int first = 0; first < partners; first += THREADS) {
        const int partner = first + threadIdx.x, t = side ? partner : index, u = side ? index : partner;
        const Flow<Real> flow = partner < partners ? lattice.flow<Real>(item, t, u) : Flow<Real>{};
        const unsigned mask = __ballot_sync(ALL_LANES, flow.is_live(a.skip_below));
        __syncthreads();  // The last round's nodes have been read.
        if (threadIdx.x % WARP == 0) counts[threadIdx.x / WARP] = __popc(mask);
        if (flow.is_live(a.skip_below)) {
            const RowSum<Real> sum = lattice.row_sum<Real>(item, t, u);
            const Real label = flow.label_weight(1), blank = flow.blank_weight(1);
            const int place = threadIdx.x / WARP * WARP + __popc(mask & ((1u << threadIdx.x % WARP) - 1));
            nodes[place] = {sum.top, sum.inverse_sum * (label + blank), label,
                            blank,   lattice.label_of(item, u),         partner};
        }
        __syncthreads();  // This round's are written.
        for (int warp = 0; warp < THREADS / WARP; ++warp) {
#pragma unroll 4
            for (int place = warp * WARP; place < warp * WARP + counts[warp]; ++place) {
                const Node node = nodes[place];
                const T* row = a.row<T>(other, b, node.partner);
                total += node.label_weight + node.blank_weight, blanks += node.blank_weight;
#pragma unroll
                for (int i = 0; i < DEPTH; ++i) {
                    given[i] = fma(fast_exp((own[i] + widen(row[class_of(i)])) - node.top), node.factor, given[i]);
                    if (node.label == class_of(i)) taken[i] += node.label_weight;
                }
            }
        }
    }

    const bool has_prior = a.own_scales[ENCODER] > 0,
               feeds_prior = side == PREDICTOR && has_prior && index < a.summed_rows(side, item) &&
                             item.gradient_kind(true) == POSTERIOR_GRADIENT &&
                             a.own_sum<Real>(PREDICTOR, b, index).inverse_sum > 0;
    Real mean = 0;
    if (feeds_prior) {
        for (int v = threadIdx.x % WARP; v < a.classes; v += WARP)
            mean += a.own_probability<T>(side, b, index, v) * a.prior<Real>(2)[v];
        mean = group_sum<WARP>(mean);
    }
    const Real scale = upstream_scale<Real>(a.upstream, b, item), joint_scale = a.joint_scale,
               own_scale = a.own_scales[side];
#pragma unroll
    for (int i = 0; i < DEPTH; ++i) {
        const int v = first_class + i * THREADS;
        if (v >= a.classes) break;
        Real gradient = kind == NAN_GRADIENT ? not_a_number<Real>() : 0, alone = 0;
        if (total > 0) {
            const Real read = v == a.blank ? blanks : taken[i];
            if (own_scale > 0) alone = scale * own_scale * (total * a.own_probability<T>(side, b, index, v) - read);
            gradient = alone + (joint_scale > 0 ? scale * joint_scale * (given[i] - read) : 0);
        }
        if (feeds_prior) gradient += a.own_probability<T>(side, b, index, v) * (a.prior<Real>(2)[v] - mean);
        if (side == ENCODER && has_prior) a.prior_part<Real>(b, index)[v] = alone;
        a.gradients[side].at<T>(b, index)[v] = narrow<T>(gradient);
    }
}
