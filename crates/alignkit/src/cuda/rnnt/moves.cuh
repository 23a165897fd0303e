// Sweeps, posteriors and the best path of any table of moves, which `ops/rnnt/moves.rs` describes.
//
// A block takes an item and a direction, and one step of the lattice between barriers. A group of lanes shares out
// a node's moves, each of which pulls a value that an earlier step has stored.
#pragma once
#include "rnnt/lattice.cuh"

enum Score { NEXT_BLANK = -2, NO_SCORE, LABEL, BLANK, FIRST_EXTRA };

struct alignas(8) Move {
    int frames;
    short token, also;

    DEVICE int labels() const { return token == LABEL; }
};

struct MovesArguments {
    Lattice lattice;
    Strided frames, durations, score;  // Of an alignment.
    f64 sigma, label_boost;
    int result_labels, label_may_end, are_durations, move_count;
    Move moves[2 * MAX_EXTRAS];
};

// The summed probability of all paths.
template <class Real> struct AllPaths {
    typedef Scaled<Real> Weight;

    DEVICE static Weight none() { return Weight::zero(); }
    DEVICE static Weight certain() { return Weight::one(); }
    DEVICE static Weight of(Scaled<Real> probability) { return probability; }
    DEVICE static Weight from_log(f64 score) { return Weight::from_log(score, score - Real(score), 1); }
    DEVICE static Weight then(Weight a, Weight b) { return a * b; }
    DEVICE static Weight either(Weight a, Weight b) { return a + b; }
    DEVICE static Weight settled(Weight a) { return a.normalised(); }
    DEVICE static Weight exchanged(Weight a, int distance) {
        return Weight::of(__shfl_xor_sync(ALL_LANES, a.mantissa, distance),
                          __shfl_xor_sync(ALL_LANES, a.exponent, distance));
    }
};

// The score of the best one.
template <class Real> struct BestPath {
    typedef f64 Weight;

    DEVICE static Weight none() { return -infinity<f64>(); }
    DEVICE static Weight certain() { return 0; }
    DEVICE static Weight of(Scaled<Real> probability) {
        return Scaled<f64>::of(probability.mantissa, probability.exponent).ln();
    }
    DEVICE static Weight from_log(f64 score) { return score; }
    DEVICE static Weight then(Weight a, Weight b) { return __dadd_rn(a, b); }
    DEVICE static Weight either(Weight a, Weight b) { return max(a, b); }
    DEVICE static Weight settled(Weight a) { return a; }
    DEVICE static Weight exchanged(Weight a, int distance) { return __shfl_xor_sync(ALL_LANES, a, distance); }
};

template <class Real, class Semiring> struct Graph {
    typedef typename Semiring::Weight Weight;
    static constexpr int GROUP = 4;

    const MovesArguments& a;
    const Move* moves;
    i64 first_node;
    int frames, labels;
    Weight penalty;

    // Node (t, u), which is stored in this row of the item.
    struct Node {
        int t, u, row;
    };

    DEVICE Graph(const MovesArguments& a, const Move* moves, const Item& item)
        : a(a), moves(moves), first_node(item.first_node), frames(item.frames), labels(item.labels),
          penalty(Semiring::from_log(-a.sigma)) {}

    DEVICE Node node(int t, int u) const { return {t, u, int(unsigned(t + a.lattice.skew() * u) % frames)}; }
    DEVICE i64 slot(int row, int u) const { return first_node + i64(row) * (labels + 1) + u; }
    DEVICE int steps_of(Move move) const { return move.frames + a.lattice.skew() * move.labels(); }
    DEVICE bool may_end(Move move) const { return move.token != LABEL || a.label_may_end; }

    DEVICE Scaled<Real> score(i64 slot, int index) const {
        const Scaled<Real>* arcs = static_cast<const Scaled<Real>*>(a.lattice.arcs_data);
        return *(index >= FIRST_EXTRA ? a.lattice.extra<Real>(index - FIRST_EXTRA) + slot
                                      : arcs + 2 * slot + (index == NEXT_BLANK ? 2 + BLANK : max(index, 0)));
    }

    DEVICE Weight weight(i64 slot, Move move) const {
        const Weight token = Semiring::then(Semiring::of(score(slot, move.token)), penalty);
        const Scaled<Real> also = score(slot, move.also);
        return Semiring::then(token,
                              Semiring::of(Scaled<Real>::select(move.also == NO_SCORE, Scaled<Real>::one(), also)));
    }

    // Of the paths that reach `to` by a move; (T, U) is the end. A move that does not exist reads the first node
    // instead of branching, so that the loads of several moves overlap.
    DEVICE Weight arriving(const Weight* alpha, Node to, Move move, bool is_wanted) const {
        is_wanted &= to.t >= move.frames && to.u >= move.labels() && (to.t < frames || may_end(move));
        const int row = to.row - steps_of(move);
        const i64 from = is_wanted ? slot(row < 0 ? row + frames : row, to.u - move.labels()) : first_node;
        if (!is_wanted) move.also = NO_SCORE;
        const Weight paths = Semiring::then(alpha[from], weight(from, move));
        return is_wanted ? paths : Semiring::none();
    }

    // Of the paths that leave `from` by a move.
    DEVICE Weight leaving(const Weight* beta, Node from, Move move, bool is_wanted) const {
        const int t = from.t + move.frames, u = from.u + move.labels(), row = from.row + steps_of(move);
        const bool is_inside = is_wanted && t < frames && u <= labels;
        const bool is_end = is_wanted && t == frames && u == labels && may_end(move);
        Weight onward = Semiring::certain();
        if (is_inside) onward = beta[slot(row >= frames ? row - frames : row, u)];
        const Weight paths = Semiring::then(weight(is_wanted ? slot(from.row, from.u) : first_node, move), onward);
        return is_inside || is_end ? paths : Semiring::none();
    }

    // Over all moves, in every lane of the group. The whole warp calls this.
    template <class OfMove> DEVICE Weight sum(OfMove of_move) const {
        constexpr int DEPTH = 3;
        Weight sum = Semiring::none();
#pragma unroll 1
        for (int first = threadIdx.x % GROUP; first < a.move_count; first += DEPTH * GROUP) {
#pragma unroll
            for (int i = first; i < first + DEPTH * GROUP; i += GROUP)
                sum = Semiring::either(sum, of_move(moves[min(i, a.move_count - 1)], i < a.move_count));
        }
#pragma unroll
        for (int distance = 1; distance < GROUP; distance *= 2)
            sum = Semiring::either(sum, Semiring::exchanged(sum, distance));
        return Semiring::settled(sum);
    }

    // Calls `visit(node, is_real)` on every lane, with the nodes of each step in turn.
    template <class Visit> DEVICE void each_step(bool is_forward, Visit visit) const {
        const int skew = a.lattice.skew(), steps = frames + skew * labels;
        int row = is_forward ? 0 : (steps - 1) % frames;
        for (int done = 0; done < steps; ++done) {
            const int step = is_forward ? done : steps - 1 - done;
            const int first = skew ? max(step - frames + 1, 0) : 0, last = skew ? min(step, labels) : labels;
            for (int u = first + threadIdx.x / GROUP; u - threadIdx.x % WARP / GROUP <= last; u += blockDim.x / GROUP)
                visit(Node{step - skew * u, u, row}, u <= last);
            row = is_forward ? (row + 1 == frames ? 0 : row + 1) : (row == 0 ? frames : row) - 1;
            __syncthreads();  // The next step reads this one's values.
        }
    }

    // Fills `alpha`, and returns the total.
    DEVICE Weight forward(Weight* alpha) const {
        if (threadIdx.x == 0) alpha[first_node] = Semiring::certain();
        __syncthreads();  // Every step reads the first node.
        each_step(true, [&](Node node, bool is_real) {
            const Weight paths =
                sum([&](Move move, bool exists) { return arriving(alpha, node, move, exists && is_real); });
            if (is_real && threadIdx.x % GROUP == 0 && (node.t || node.u)) alpha[slot(node.row, node.u)] = paths;
        });
        return sum([&](Move move, bool exists) { return arriving(alpha, node(frames, labels), move, exists); });
    }

    DEVICE void backward(Weight* beta) const {
        each_step(false, [&](Node node, bool is_real) {
            const Weight paths =
                sum([&](Move move, bool exists) { return leaving(beta, node, move, exists && is_real); });
            if (is_real && threadIdx.x % GROUP == 0) beta[slot(node.row, node.u)] = paths;
        });
    }
};

// Lanes read different moves at once, which kernel arguments are slow at. The whole block calls this.
DEVICE const Move* shared_moves(const MovesArguments& a) {
    __shared__ Move moves[2 * MAX_EXTRAS];
    for (int i = threadIdx.x; i < a.move_count; i += blockDim.x) moves[i] = a.moves[i];
    __syncthreads();  // The moves are there.
    return moves;
}

template <class Real> DEVICE void sweep_moves(const MovesArguments& a) {
    const int directions = a.lattice.beta_data ? 2 : 1;
    Item& item = a.lattice.items[blockIdx.x / directions];
    if (item.frames == 0 || item.flags) return;
    const Graph<Real, AllPaths<Real>> graph(a, shared_moves(a), item);
    if (blockIdx.x % directions) return graph.backward(a.lattice.beta<Real>());
    const Scaled<Real> total = graph.forward(a.lattice.alpha<Real>());
    if (threadIdx.x == 0) item.total_mantissa = total.mantissa, item.total_exponent = total.exponent;
}

// A thread per slot writes a node's flow, and the gradients of the logits that its extra scores come from.
template <class Real> DEVICE void share_out(const MovesArguments& a) {
    const Lattice& lattice = a.lattice;
    if (global_thread() >= lattice.rows) return;
    const Place place = lattice.locate(global_thread());
    if (!place.is_node || lattice.items[place.b].gradient_kind(true) != POSTERIOR_GRADIENT) return;
    const Item& item = lattice.items[place.b];
    const Graph<Real, AllPaths<Real>> graph(a, a.moves, item);
    const int back = place.t - place.u % item.frames, t = back < 0 ? back + item.frames : back;
    const i64 slot = graph.slot(place.t, place.u);
    const Scaled<Real> before = (lattice.alpha<Real>()[slot] * item.total<Real>().inverse()).normalised();
    Real shares[FIRST_EXTRA + MAX_EXTRAS];
    for (int i = 0; i < FIRST_EXTRA + lattice.extras; ++i) shares[i] = 0;
    Flow<Real> flow = {};
    for (int i = 0; i < a.move_count; ++i) {
        const Move move = a.moves[i];
        const Real share =
            (before * graph.leaving(lattice.beta<Real>(), {t, place.u, place.t}, move, true).normalised()).value();
        (move.token == LABEL ? flow.label : move.token == BLANK ? flow.blank : flow.others) += share;
        shares[max(move.token, move.also)] += share;
    }
    Real* record = lattice.record<Real>(item, t, place.u);
    record[0] = flow.label, record[1] = flow.blank, record[2] = flow.others;
    const Real total =
        a.are_durations ? flow.label + flow.blank : flow.label_weight(a.label_boost) + flow.blank + flow.others;
    for (int i = 0; i < lattice.extras; ++i)
        record[FLOW_FIELDS + i] = lattice.extra<Real>(i)[slot].value() * total - shares[FIRST_EXTRA + i];
}

// After the sweep one warp traces back, each lane trying two of the moves.
template <class Real> DEVICE void best_path(const MovesArguments& a) {
    const int b = blockIdx.x;
    const Item& item = a.lattice.items[b];
    auto write = [&](int u, i64 frame, i64 duration) {
        *a.frames.at<i64>(b, u) = frame;
        if (a.durations.data) *a.durations.at<i64>(b, u) = duration;
    };
    for (int u = threadIdx.x; u < a.result_labels; u += blockDim.x) write(u, -1, -1);
    const Graph<Real, BestPath<Real>> graph(a, shared_moves(a), item);
    f64* const alpha = static_cast<f64*>(a.lattice.alpha_data);
    const bool is_swept = item.frames > 0 && !item.flags;
    const f64 score = is_swept ? graph.forward(alpha) : 0 - item.loss(false);
    if (threadIdx.x == 0) *a.score.at<Real>(b) = score;
    if (threadIdx.x >= WARP || !is_swept || score == -infinity<f64>()) return;
    for (int t = item.frames, u = item.labels; u > 0;) {
        auto by = [&](int i) {
            return graph.arriving(alpha, graph.node(t, u), graph.moves[min(i, a.move_count - 1)], i < a.move_count);
        };
        const f64 first = by(threadIdx.x), second = by(threadIdx.x + WARP), best = group_max<WARP>(max(first, second));
        const unsigned firsts = __ballot_sync(ALL_LANES, first == best),
                       seconds = __ballot_sync(ALL_LANES, second == best);
        const Move move = graph.moves[firsts ? __ffs(firsts) - 1 : WARP + __ffs(seconds) - 1];
        t -= move.frames, u -= move.labels();
        if (move.labels() && threadIdx.x == 0) write(u, t, move.frames);
    }
}
