// A transducer's best path, by the Viterbi algorithm. It is the forward sweep of moves.cuh on f64 log-probabilities,
// with a maximum in place of the sum. On [T, U + 1] nodes,
//
//     best[t][u] = max over moves m of best[t - f][u - l] + log w[m][t - f][u - l],    best[0][0] = 0
//
// No back-pointers are stored: one warp traces back from (T, U), and finds each node's best move again.
#pragma once
#include "path_score.cuh"
#include "rnnt/durations.cuh"
#include "rnnt/sweep.cuh"

// The semiring of an alignment, in which a weight is the log-probability of the best of a set of paths.
struct BestPath {
    typedef f64 Weight;

    DEVICE static Weight none() { return -infinity<f64>(); }
    DEVICE static Weight certain() { return 0; }
    DEVICE static Weight from_log(f64 score) { return score; }
    DEVICE static Weight then(Weight a, Weight b) { return __dadd_rn(a, b); }
    DEVICE static Weight either(Weight a, Weight b) { return max(a, b); }
    DEVICE static Weight settled(Weight a) { return a; }
    DEVICE static Weight exchanged(Weight a, int distance) { return __shfl_xor_sync(ALL_LANES, a, distance); }
};

// `BestPath` with the operators that the strips of sweep.cuh and durations.cuh need.
struct alignas(8) BestScore {
    f64 value;

    DEVICE static BestScore zero() { return {BestPath::none()}; }
    DEVICE static BestScore one() { return {BestPath::certain()}; }
    DEVICE static BestScore select(bool is_first, BestScore a, BestScore b) { return {is_first ? a.value : b.value}; }
    DEVICE BestScore unless(bool is_zero) const { return select(is_zero, zero(), *this); }
    DEVICE BestScore normalised() const { return *this; }
    DEVICE BestScore of_lane_before() const { return {__shfl_up_sync(ALL_LANES, value, 1)}; }
    DEVICE BestScore operator*(BestScore other) const { return {BestPath::then(value, other.value)}; }
    // No score is NaN, and a comparison is quicker than `max`, which must look for one.
    DEVICE BestScore operator+(BestScore other) const { return select(exceeds(other.value, value), other, *this); }
};

// A node's `Arcs`, as `take_logarithms` leaves them.
template <class Real> struct alignas(16) BestArcs {
    alignas(Scaled<Real>) BestScore label;
    alignas(Scaled<Real>) BestScore blank;
};

// A thread per slot replaces its scores by their logarithms.
template <class Real> DEVICE void take_logarithms(const MovesArguments& a) {
    const Lattice& lattice = a.lattice;
    if (global_thread() >= lattice.nodes) return;
    const Place place = lattice.nth_node(global_thread());
    if (!place.is_node) return;
    const i64 slot = lattice.node(lattice.items[place.b], place.t, place.u);
    for (int score = 0; score < FIRST_JUMP + lattice.jump_count(); ++score) {
        Scaled<Real>* own = score < FIRST_JUMP ? &lattice.arcs<Real>()[slot].label + score
                                               : lattice.jump_scores<Real>(score - FIRST_JUMP) + slot;
        store_if(true, reinterpret_cast<f64*>(own), Scaled<f64>::of(own->mantissa, own->exponent).ln());
    }
}

// Writes the outputs of this block's item.
template <class Real> struct PathWriter {
    const MovesArguments& a;

    DEVICE void label(int u, i64 frame, i64 duration) const {
        *a.frames.at<i64>(blockIdx.x, u) = frame;
        if (a.durations.data) *a.durations.at<i64>(blockIdx.x, u) = duration;
    }
    DEVICE void score(f64 value) const {
        if (threadIdx.x == 0) *a.score.at<Real>(blockIdx.x) = value;
    }

    // The whole block writes the outputs of an item without a path. Returns whether this one may have any.
    DEVICE bool begin(const Item& item) const {
        for (int u = threadIdx.x; u < a.result_labels; u += blockDim.x) label(u, -1, -1);
        score(0 - item.loss(false));
        __syncthreads();  // The path is written over those.
        return item.frames > 0 && !item.flags;
    }
};

// The first warp calls this once the item's part of `alpha` is complete. Each lane tries two of the moves.
template <class Real, class Grid> DEVICE void trace_back(const Graph<Real, BestPath, Grid>& graph, const f64* alpha) {
    const PathWriter<Real> writer = {graph.a};
    const f64 score = graph.total(alpha);
    writer.score(score);
    if (score == BestPath::none()) return;
    const auto own = graph.arc(threadIdx.x), other = graph.arc(threadIdx.x + WARP);
    for (int t = graph.grid.frames, u = graph.grid.labels; u > 0;) {
        const auto node = graph.grid.node(t, u);
        const f64 first = graph.arriving(alpha, node, own), second = graph.arriving(alpha, node, other);
        const f64 best = group_max<WARP>(max(first, second));
        const unsigned firsts = __ballot_sync(ALL_LANES, first == best),
                       seconds = __ballot_sync(ALL_LANES, second == best);
        const Move move = graph.a.moves[firsts ? __ffs(firsts) - 1 : WARP + __ffs(seconds) - 1];
        t -= move.frames, u -= move.labels();
        if (move.labels() && threadIdx.x == 0) writer.label(u, t, move.frames);
    }
}

// Finds the best path under any table of moves.
template <class Real, class Grid> DEVICE void best_path(const MovesArguments& a) {
    const Item& item = a.lattice.items[blockIdx.x];
    if (!PathWriter<Real>{a}.begin(item)) return;
    const Graph<Real, BestPath, Grid> graph(a, item);
    f64* const alpha = static_cast<f64*>(a.lattice.alpha_data) + item.first_node;
    graph.forward(alpha);
    if (threadIdx.x < WARP) trace_back(graph, alpha);
}

// Finds a TDT's best path with the sweep of durations.cuh.
template <class Real> DEVICE void best_duration_path(const MovesArguments& a) {
    const Item& item = a.lattice.items[blockIdx.x];
    if (!PathWriter<Real>{a}.begin(item) || threadIdx.x >= strip_threads(item)) return;
    const Graph<Real, BestPath, WholeGrid> graph(a, item);
    sweep_duration_strips<Real, BestScore, BestArcs<Real>, true>(a, item, {graph.penalty});
    if (threadIdx.x < WARP) trace_back(graph, static_cast<f64*>(a.lattice.alpha_data) + item.first_node);
}

// Finds the best path under the regular or the modified topology without windows, with the loss's own sweep. Tracing
// back, the lanes look at a column's frames from the last down, for the first that the best path enters by its label.
template <class Real, class Rules> DEVICE void best_plain_path(const MovesArguments& a) {
    typedef Strip<BestScore, BestArcs<Real>, Rules, true> Columns;
    __shared__ typename Columns::Neighbours::Buffer buffer;
    const Lattice& lattice = a.lattice;
    __builtin_assume(!lattice.windows);
    const Item& item = lattice.items[blockIdx.x];
    const PathWriter<Real> writer = {a};
    const int threads = strip_threads(item);
    if (!writer.begin(item) || threadIdx.x >= threads) return;
    for (int first = 0; first < item.width(); first += threads)
        Columns{lattice, item, {buffer, threads}, first}.run(true);
    if (threadIdx.x >= WARP) return;

    const Graph<Real, BestPath, WholeGrid> graph(a, item);
    const f64* const alpha = static_cast<f64*>(lattice.alpha_data) + item.first_node;
    const auto blank = graph.arc(0), label = graph.arc(1);
    const auto end = graph.grid.node(item.frames, item.labels);
    const f64 score = max(graph.arriving(alpha, end, blank), graph.arriving(alpha, end, label));
    writer.score(score);
    if (score == BestPath::none()) return;
    for (int t = item.frames, u = item.labels; u > 0;) {
        const auto node = graph.grid.node(max(t - int(threadIdx.x), 0), u);
        const f64 by_blank = graph.arriving(alpha, node, blank), by_label = graph.arriving(alpha, node, label);
        const unsigned entries = __ballot_sync(ALL_LANES, by_label > by_blank);
        t -= entries ? __ffs(entries) - 1 + label.stride.frames : WARP;
        u -= entries != 0;
        if (entries && threadIdx.x == 0) writer.label(u, t, label.stride.frames);
    }
}
