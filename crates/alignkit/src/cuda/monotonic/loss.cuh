// The forward-sum loss. On [T, U] scores, from total[-1][-1] = 1 and 0 elsewhere outside the matrix,
//
//     total[t][u]     = exp(score[t][u]) (total[t - 1][u] + total[t - 1][u - 1])
//     stay[t][u]      = total[t - 1][u] / (total[t - 1][u] + total[t - 1][u - 1])
//     posterior[t][u] = posterior[t + 1][u] stay[t + 1][u] + posterior[t + 1][u + 1] (1 - stay[t + 1][u + 1])
//
// The loss is minus the log of the last cell's total, and that cell's posterior is 1. A cell's *share* is what it
// stores: the lesser of stay and 1 - stay, with the sign bit set if that is stay.
#pragma once
#include "monotonic/grid.cuh"

constexpr int TOTAL_CHUNK = 8;

// A total is factor * exp(logarithm), with a factor in [1, 2), so that a sum takes no logarithm.
template <class Real> struct alignas(16) Total {
    f64 logarithm;
    Real factor;

    DEVICE static Total select(bool is_first, Total a, Total b) {
        return {is_first ? a.logarithm : b.logarithm, is_first ? a.factor : b.factor};
    }
    DEVICE Total of_lane_before() const {
        return {__shfl_up_sync(ALL_LANES, logarithm, 1), __shfl_up_sync(ALL_LANES, factor, 1)};
    }
};

// Computes the totals, and stores the shares frame by frame, in rows of the item's own length.
template <class T> DEVICE void monotonic_sweep(const Grid& grid) {
    typedef RealOf<T> Real;
    typedef Total<Real> Number;
    __shared__ typename Relay<Number, TOTAL_CHUNK>::Buffer buffer;
    const int b = blockIdx.x;
    Item& item = grid.items[b];
    const int frames = item.frames, columns = item.labels;
    const Relay<Number, TOTAL_CHUNK> relay = {buffer, strip_threads(columns)};
    f64 log_total = frames == 0 && columns == 0 ? 0 : -infinity<f64>();
    bool has_diverged = false;
    for (int first = 0; first < columns && threadIdx.x < relay.threads; first += relay.threads) {
        const int u = first + threadIdx.x, stores = grid.cells && u < columns ? frames : 0;
        Real* shares = grid.cells_of<Real>(b) + u;
        auto step = [&](Number own, Number left, Real score, int t, int) -> Number {
            has_diverged |= !(score < infinity<Real>());
            const bool is_left = left.logarithm > own.logarithm;
            const Number high = Number::select(is_left, left, own), low = Number::select(is_left, own, left);
            // Between two impossible cells the gap is NaN, which `max` replaces.
            const Real gap = max(Real(low.logarithm - high.logarithm), -infinity<Real>());
            const Real lesser = low.factor * fast_exp(gap), factor = high.factor + lesser;
            const Real share = sizeof(Real) == 4 ? __fdividef(lesser, factor) : lesser / factor;
            if (t < stores) *shares = is_left ? -share : share;
            shares += columns;
            const bool is_large = factor >= 2;
            return {high.logarithm + (score + (is_large ? LN_2 : 0)), is_large ? factor * Real(0.5) : factor};
        };
        Number* carry = static_cast<Number*>(grid.carry) + i64(b) * grid.max_frames;
        const T* scores = u < columns ? grid.scores.at<T>(b, 0, u) : nullptr;
        const Number last = sweep_frames(relay, item, first, carry, Number{-infinity<f64>(), 1}, Number{0, 1}, scores,
                                         grid.scores.strides[1], step, [](int) {});
        if (u == columns - 1) log_total = last.logarithm + log(f64(last.factor));
    }
    has_diverged = __syncthreads_or(has_diverged);
    if (takes_last(columns)) item.set_unbounded_total(has_diverged ? not_a_number<f64>() : log_total);
}

struct MonotonicGradientArguments {
    Grid grid;
    Strided gradient, upstream;
};

// A warp per row writes the elements that have no posterior: zeros, or NaN for an item that has diverged.
template <class T> DEVICE void fill_gradient(const MonotonicGradientArguments& a, i64 row) {
    const Grid& grid = a.grid;
    if (row >= i64(grid.item_count) * grid.max_frames) return;
    const int b = row / grid.max_frames, t = row % grid.max_frames;
    const Item& item = grid.items[b];
    const GradientKind kind = t < item.frames ? item.gradient_kind(grid.skip_nan) : ZERO_GRADIENT;
    const int first = kind == POSTERIOR_GRADIENT ? item.labels : 0, nans = kind == NAN_GRADIENT ? item.labels : 0;
    for (int u = first + threadIdx.x % WARP; u < grid.max_columns; u += WARP)
        *a.gradient.at<T>(b, t, u) = narrow<T>(u < nans ? not_a_number<RealOf<T>>() : 0);
}

// The first B blocks each sweep an item, with its frames and columns reversed. The others run `fill_gradient`.
template <class T> DEVICE void monotonic_gradient(const MonotonicGradientArguments& a) {
    typedef RealOf<T> Real;
    typedef Passed<f64> Number;
    __shared__ typename Relay<Number, GRID_CHUNK>::Buffer buffer;
    const Grid& grid = a.grid;
    const int b = blockIdx.x;
    if (b >= grid.item_count) return fill_gradient<T>(a, (global_thread() - i64(grid.item_count) * blockDim.x) / WARP);
    const Item& item = grid.items[b];
    const int frames = item.frames, columns = item.labels;
    const Relay<Number, GRID_CHUNK> relay = {buffer, strip_threads(columns)};
    if (item.gradient_kind(true) != POSTERIOR_GRADIENT || threadIdx.x >= relay.threads) return;
    const Real scale = upstream_scale<Real>(a.upstream, b, item);
    for (int first = 0; first < columns; first += relay.threads) {
        const int u = columns - 1 - first - int(threadIdx.x), stores = u >= 0 ? frames : 0;
        T* gradient = a.gradient.at<T>(b, frames - 1, u);
        f64 stayed = 0;
        auto step = [&](Number, Number moved, Real share, int s, int) -> Number {
            const f64 posterior = stayed + moved.value, lesser = posterior * abs(share), greater = posterior - lesser;
            if (s < stores) *gradient = narrow<T>(Real(0 - posterior) * scale);
            gradient -= a.gradient.strides[1];
            const bool is_left = copysign(Real(1), share) < 0;
            stayed = is_left ? lesser : greater;
            return {is_left ? greater : lesser};
        };
        Number* carry = static_cast<Number*>(grid.carry) + i64(b) * grid.max_frames;
        const Real* shares = u >= 0 ? grid.cells_of<Real>(b) + i64(frames - 1) * columns + u : nullptr;
        sweep_frames(relay, item, first, carry, Number{0}, Number{1}, shares, -i64(columns), step, [](int) {});
    }
}
