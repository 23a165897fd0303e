// From posteriors back to a source.
#pragma once
#include "rnnt/lattice.cuh"
#include "row_gradient.cuh"
#include "row_sum.cuh"
#include "short_rows.cuh"

struct LogitGradientArguments {
    Lattice lattice;
    Strided logits, gradient;
    Strided upstream;                        // Of the loss, where the lattice keeps arcs.
    Strided label_upstream, blank_upstream;  // Of the two scores, where it does not.
    f64 bound, label_boost, skip_below;
    SpanShape spans;
    ShortShape tiles;
    int blank, is_fused, skip_nan, is_hat, are_durations;
    Columns extra_columns;
};

// A weighted row's gradient is clamp(softmax * all the weights - each weight at its class, bound) * scale.
// Any other row is `fill` throughout.
template <class Real> struct RowWeights {
    bool is_weighted;
    Real fill, label, blank, scale, others;

    // `total` is the sum of the weights whose classes are in the softmax.
    DEVICE Softmax<Real> softmax(RowSum<Real> sum, Real total, Real bound) const {
        // Without a bound the weights may have any sign or be NaN, which `min` must not see.
        if (bound < infinity<Real>()) return {sum.top, sum.inverse_sum * total, bound, scale};
        return {sum.top, sum.inverse_sum, bound, scale * total};
    }

    // The gradient of the label's or the blank's class, from what the softmax gives it.
    DEVICE Real of_arc(bool is_blank, Real given, Real bound) const {
        const Real value = given - (is_blank ? blank : label);
        return (value > bound ? bound : value < -bound ? -bound : value) * scale;
    }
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
    const Flow<Real> flow = a.lattice.flow<Real>(item, place.t, place.u);
    const Real scale = upstream_scale<Real>(a.upstream, place.b, item), boost = a.label_boost;
    if (!flow.is_live(a.skip_below)) return {};
    return {true, 0, flow.label_weight(boost), flow.blank_weight(boost), scale, flow.others};
}

// See row_gradient.cuh for the thread mapping.
template <class T, bool IS_FLAT> DEVICE void logit_gradient(const LogitGradientArguments& a) {
    typedef RealOf<T> Real;
    const Lattice& lattice = a.lattice;
    const Span<T, IS_FLAT> span(a.spans);
    Softmax<Real> softmax = Softmax<Real>::constant(0);
    const T* logits = nullptr;
    T* gradient = nullptr;
    RowSum<Real> sum = {0, 1};
    RowWeights<Real> weights = {};
    const Real bound = a.bound;
    const Real* extra_gradients = nullptr;
    // The classes that the row's label and blank arcs read, where they are in this span, and their logits.
    int columns[2] = {-1, -1};
    T arc_logits[2] = {narrow<T>(-infinity<Real>()), narrow<T>(-infinity<Real>())};

    if (const i64 row = span.own_row(); row >= 0) {
        const Place place = lattice.locate(row);
        logits = lattice.row_of<T>(a.logits, row, place);
        gradient = lattice.row_of<T>(a.gradient, row, place);
        if (place.is_node) {
            const Item& item = lattice.items[place.b];
            if (a.is_fused) sum = lattice.row_sum<Real>(item, place.t, place.u);
            const int label = lattice.label_of(item, place.u);
            weights = weigh(a, place, sum);
            softmax.scale = weights.fill;
            if (weights.is_weighted && lattice.extras)
                extra_gradients = lattice.record<Real>(item, place.t, place.u) + FLOW_FIELDS;
            if (weights.is_weighted && span.has(threadIdx.x, label)) columns[0] = label;
            if (weights.is_weighted && span.has(threadIdx.x, a.blank)) columns[1] = a.blank;
        }
    }
    // A HAT's softmax leaves out the blank.
    const Real total = a.is_hat ? weights.label : weights.label + weights.blank + weights.others;
    if (weights.is_weighted && a.is_fused) {
        softmax = weights.softmax(sum, total, bound);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            if (columns[i] >= 0) arc_logits[i] = logits[columns[i]];
        }
    }
    span.write(softmax, IS_FLAT ? a.logits.at<T>(0) : logits, IS_FLAT ? a.gradient.at<T>(0) : gradient);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
        if (columns[i] < 0) continue;
        Real value = fast_exp(widen(arc_logits[i]) - sum.top) * sum.inverse_sum * total;
        if (i == 1 && a.is_hat) value = (weights.label + weights.blank) / (1 + exp(-widen(arc_logits[i])));
        gradient[columns[i]] = narrow<T>(weights.of_arc(i, value, bound));
    }
    if (!extra_gradients) return;
    for (int i = 0; i < lattice.extras; ++i) {
        if (!span.has(threadIdx.x, a.extra_columns.values[i])) continue;
        const Real value = a.are_durations ? extra_gradients[i] : max(min(extra_gradients[i], bound), -bound);
        gradient[a.extra_columns.values[i]] = narrow<T>(value * weights.scale);
    }
}

// See short_rows.cuh for the thread mapping. The lattice is as many bytes as such rows, so little of it is read: a
// row's sum is found again, and its flow only where the sweeps alone do not rule it out.
template <class T, int MAX_CLASSES> DEVICE void short_logit_gradient(const LogitGradientArguments& a) {
    const Lattice& lattice = a.lattice;
    const ShortRows<T, MAX_CLASSES> tile(a.tiles, blockIdx.x);
    const i64 row = tile.own_row();
    const Place place = row >= 0 ? lattice.locate(row) : Place{};
    const Item& item = lattice.items[place.b];
    const GradientKind kind = place.is_node ? item.gradient_kind(a.skip_nan) : ZERO_GRADIENT;
    const bool is_read = kind == POSTERIOR_GRADIENT && lattice.may_be_live<f32>(item, place.t, place.u, a.skip_below);
    const bool is_weighed = is_read || kind == NAN_GRADIENT;
    if (tile.is_result_flat && !__any_sync(ALL_LANES, is_weighed)) return tile.clear(a.gradient.at<T>(0));

    tile.fetch(a.logits.at<T>(0), is_read, [&] { return lattice.row_of<T>(a.logits, row, place); });
    const RowWeights<f32> weights = is_weighed ? weigh<f32>(a, place, {}) : RowWeights<f32>{};
    const int label = is_read ? lattice.label_of(item, place.u) : -1;
    const RowSum<f32> sum = tile.sum();
    const f32 total = weights.label + weights.blank, bound = a.bound;
    const int columns[2] = {weights.is_weighted ? label : -1, weights.is_weighted ? a.blank : -1};
    f32 of_arcs[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
        const f32 power = fast_exp(widen(tile.own(max(columns[i], 0))) - sum.top);
        of_arcs[i] = weights.of_arc(i, power * sum.inverse_sum * total, bound);
    }
    const Softmax<f32> softmax = Softmax<f32>::select(weights.is_weighted, weights.softmax(sum, total, bound),
                                                      Softmax<f32>::constant(weights.fill));
    tile.replace([&](f32 logit) { return softmax.of(logit); });
#pragma unroll
    for (int i = 0; i < 2; ++i) {
        if (columns[i] >= 0) tile.own(columns[i]) = narrow<T>(of_arcs[i]);
    }
    tile.flush(a.gradient.at<T>(0), [&] { return lattice.row_of<T>(a.gradient, row, place); });
}

enum NodeValues { BACKGROUND, GRADIENT, POSTERIORS, SWEEPS };

struct NodeValuesArguments {
    Lattice lattice;
    Strided outputs[2], upstream;
    i64 count;
    Divisor frames, width;
    int values, skip_nan;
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
