// From posteriors back to a source.
#pragma once
#include "rnnt/lattice.cuh"
#include "rows.cuh"

struct LogitGradientArguments {
    Lattice lattice;
    Strided logits, gradient;
    Strided upstream;                        // Of the loss, where the lattice keeps arcs.
    Strided label_upstream, blank_upstream;  // Of the two scores, where it does not.
    f64 bound, label_boost, skip_below;
    int classes, blank, passes, is_fused, is_contiguous, skip_nan;
};

// A weighted row's gradient is clamp(softmax * (label + blank) - each weight at its class, bound) * scale.
// Any other row is `fill` throughout.
template <class Real> struct RowWeights {
    bool is_weighted;
    Real fill, label, blank, scale;
};

template <class Real> DEVICE RowWeights<Real> weigh(const LogitGradientArguments& a, Place place, RowSum<Real> sum) {
    const Item& item = a.lattice.items[place.b];
    const RowWeights<Real> diverged = {false, not_a_number<Real>()};
    if (!a.lattice.arcs_data) {
        auto read = [&](const Strided& upstream) { return -*upstream.at<Real>(place.b, place.t, place.u); };
        const Real label = place.u < item.labels ? read(a.label_upstream) : 0, blank = read(a.blank_upstream);
        if ((label == 0 && blank == 0) || sum.inverse_sum == 0) return {};
        return sum.inverse_sum > 0 ? RowWeights<Real>{true, 0, label, blank, 1} : diverged;
    }
    const GradientKind kind = item.gradient_kind(a.skip_nan);
    if (kind != POSTERIOR_GRADIENT) return kind == NAN_GRADIENT ? diverged : RowWeights<Real>{};
    const Real scale = upstream_scale<Real>(a.upstream, place.b, item), boost = a.label_boost;
    const Flow<Real> flow = a.lattice.flow<Real>(item, place.t, place.u);
    const Real occupancy = flow.label + flow.blank + flow.paying;
    if (occupancy == 0 || occupancy < Real(a.skip_below)) return {};
    return {true, 0, boost * flow.label, flow.blank + boost * flow.paying, scale};
}

// One write of the whole gradient, and one read of the weighted rows. See rows.cuh for the thread mapping.
template <class T, int GROUP, bool IS_VECTOR, int DEPTH> DEVICE void logit_gradient(const LogitGradientArguments& a) {
    typedef RealOf<T> Real;
    const Lattice& lattice = a.lattice;
    const RowTile<T, GROUP, IS_VECTOR, DEPTH> tile = {a.passes, a.classes};
    const i64 row = tile.own_row(lattice.rows);
    const Place place = row >= 0 ? lattice.locate(row) : Place{};
    T* gradient = row >= 0 ? lattice.row_of<T>(a.gradient, row, place) : nullptr;

    RowSum<Real> sum = {0, 1};
    RowWeights<Real> weights = {};
    int label = -1;
    if (place.is_node) {
        const Item& item = lattice.items[place.b];
        if (a.is_fused) sum = static_cast<const RowSum<Real>*>(lattice.row_sums_data)[item.node(place.t, place.u)];
        label = lattice.label_of(item, place.u);
        weights = weigh(a, place, sum);
    }
    if (a.is_contiguous && __all_sync(ALL_LANES, !weights.is_weighted && weights.fill == 0)) return tile.zero_all(gradient);

    const T* logits = weights.is_weighted && a.is_fused ? lattice.row_of<T>(a.logits, row, place) : nullptr;
    const Real total = weights.label + weights.blank, bound = a.bound;
    // Without a bound the weights may have any sign or be NaN, which `min` must not see.
    const bool is_bounded = bound < infinity<Real>();
    const Real factor = is_bounded ? sum.inverse_sum * total : sum.inverse_sum;
    const Real scale = !logits ? weights.fill : is_bounded ? weights.scale : weights.scale * total;

    // The owner reads the two classes that arcs use before its row is written, and corrects them afterwards.
    T label_logit = narrow<T>(-infinity<Real>()), blank_logit = label_logit;
    auto read_arcs = [&] {
        if (logits) blank_logit = logits[a.blank];
        if (logits && label >= 0) label_logit = logits[label];
    };
    auto correct = [&](int column, T logit, Real weight) {
        const Real value = fast_exp(widen(logit) - sum.top) * sum.inverse_sum * total - weight;
        if (weights.is_weighted && column >= 0) gradient[column] = narrow<T>((value > bound ? bound : value < -bound ? -bound : value) * weights.scale);
    };
    auto correct_arcs = [&] {
        correct(a.blank, blank_logit, weights.blank);
        correct(label, label_logit, weights.label);
    };

    // A long row is only in the cache during its own pass; short ones are corrected all at once.
    if (!IS_VECTOR) read_arcs();
#pragma unroll 1
    for (int pass = 0; pass < a.passes; ++pass) {
        if (IS_VECTOR && tile.owns(pass)) read_arcs();
        __syncwarp();  // In place, the group overwrites what the owner reads.
        const T* from = tile.share(logits, pass);
        T* to = tile.share(gradient, pass);
        const Softmax<Real> softmax = {tile.share(sum.top, pass), tile.share(factor, pass), bound, tile.share(scale, pass)};
        if (from) tile.write(from, to, softmax);
        else tile.fill(to, softmax.scale);
        __syncwarp();  // The owner's stores must follow the group's.
        if (IS_VECTOR && tile.owns(pass) && weights.is_weighted) correct_arcs();
    }
    if (!IS_VECTOR) correct_arcs();
}

enum NodeValues { BACKGROUND, GRADIENT, POSTERIORS, SWEEPS };

struct NodeValuesArguments {
    Lattice lattice;
    Strided outputs[2], upstream;
    i64 count;
    int frames, width, values, skip_nan;
};

// A thread per element of [B, frames, width]. `ops/rnnt/stages.rs` defines the values.
template <class T> DEVICE void node_values(const NodeValuesArguments& a) {
    typedef RealOf<T> Real;
    const Lattice& lattice = a.lattice;
    if (global_thread() >= a.count) return;
    const Place place = lattice.locate_padded(global_thread(), a.frames, a.width);
    const Item& item = lattice.items[place.b];
    Real first = 0, second = 0;
    if (a.values == BACKGROUND) {
        if (item.flags & BAD) first = second = not_a_number<Real>();
    } else if (a.values == SWEEPS) {
        first = second = place.is_node && item.flags & DIVERGED ? not_a_number<Real>() : -infinity<Real>();
        if (place.is_node && !item.flags) {
            const i64 slot = lattice.slot(item, place.t, place.u);
            first = lattice.alpha<Real>()[slot].ln();
            second = lattice.beta<Real>()[slot].ln();
        }
    } else if (place.is_node) {
        const GradientKind kind = item.gradient_kind(a.skip_nan);
        if (kind == NAN_GRADIENT) first = second = not_a_number<Real>();
        if (kind == POSTERIOR_GRADIENT) {
            const Flow<Real> flow = lattice.flow<Real>(item, place.t, place.u);
            const Real scale = a.values == GRADIENT ? -upstream_scale<Real>(a.upstream, place.b, item) : 1;
            first = scale * flow.label;
            second = scale * (a.values == GRADIENT ? flow.blank + flow.paying : flow.blank);
        }
        if (place.u == item.labels) first = 0;
    }
    *a.outputs[0].at<T>(place.b, place.t, place.u) = narrow<T>(first);
    *a.outputs[1].at<T>(place.b, place.t, place.u) = narrow<T>(second);
}
