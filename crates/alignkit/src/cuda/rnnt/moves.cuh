// Sweeps, posteriors and the best path of any table of moves, which `ops/rnnt/moves.rs` describes.
//
// A block takes an item and a direction, and one step of the lattice between barriers. A group of lanes shares out
// a node's moves, each of which pulls a value that an earlier step has stored.
#pragma once
#include "predicated.cuh"
#include "rnnt/lattice.cuh"

enum Score { NEXT_BLANK = -2, NO_SCORE, LABEL, BLANK, FIRST_JUMP };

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
    Move moves[2 * MAX_JUMPS];
};

// The summed probability of all paths.
template <class Real> struct AllPaths {
    typedef Scaled<Real> Weight;

    DEVICE static Weight none() { return Weight::zero(); }
    DEVICE static Weight certain() { return Weight::one(); }
    DEVICE static Weight from_log(f64 score) { return Weight::from_log(score, score - Real(score), 1); }
    DEVICE static Weight then(Weight a, Weight b) { return a * b; }
    DEVICE static Weight either(Weight a, Weight b) { return a + b; }
    DEVICE static Weight settled(Weight a) { return a.normalised(); }
    DEVICE static Weight exchanged(Weight a, int distance) {
        return Weight::of(__shfl_xor_sync(ALL_LANES, a.mantissa, distance),
                          __shfl_xor_sync(ALL_LANES, a.exponent, distance));
    }
};

// The score of the best one, from scores that are logarithms.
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

template <class Real, class Semiring> struct Graph {
    typedef typename Semiring::Weight Weight;
    // A node's lanes, and the moves that each keeps in registers.
    static constexpr int GROUP = 4, KEPT = 3, PREFETCH_STEPS = 4;

    const MovesArguments& a;
    i64 first_node;
    int frames, labels;
    Weight penalty;

    // Node (t, u), which is stored in this row of the item.
    struct Node {
        int t, u, row;
    };

    // One score of each of the item's nodes.
    struct Plane {
        const char* first;
        unsigned stride;

        DEVICE const Weight* at(unsigned slot) const {
            return reinterpret_cast<const Weight*>(first + i64(slot) * stride);
        }
    };

    // A move, ready to be taken from any node. One that does not exist is longer than the item.
    struct Arc {
        Plane token, also;
        int frames, labels, steps;
        bool has_also, may_end;
    };

    DEVICE Graph(const MovesArguments& a, const Item& item)
        : a(a), first_node(item.first_node), frames(item.frames), labels(item.labels),
          penalty(Semiring::from_log(-a.sigma)) {}

    DEVICE Node node(int t, int u) const { return {t, u, int(unsigned(t + a.lattice.skew() * u) % frames)}; }
    DEVICE unsigned slot(int row, int u) const { return unsigned(row) * (labels + 1) + u; }

    DEVICE Plane plane(int score) const {
        const Scaled<Real>* first =
            score >= FIRST_JUMP ? a.lattice.jump_scores<Real>(score - FIRST_JUMP) + first_node
                                : &a.lattice.arcs<Real>()[first_node + (score == NEXT_BLANK)].label + (score != LABEL);
        return {reinterpret_cast<const char*>(first), unsigned(sizeof(Scaled<Real>)) * (score >= FIRST_JUMP ? 1 : 2)};
    }

    DEVICE Arc arc(int index) const {
        const Move move = a.moves[min(index, a.move_count - 1)];
        const int length = index < a.move_count ? move.frames : frames + 1;
        return {plane(move.token),
                plane(move.also == NO_SCORE ? move.token : move.also),
                length,
                move.labels(),
                length + a.lattice.skew() * move.labels(),
                move.also != NO_SCORE,
                move.token != LABEL || a.label_may_end};
    }

    DEVICE Weight weight(unsigned slot, const Arc& arc, bool exists) const {
        Weight token = Semiring::none(), also = Semiring::certain();
        load_if(exists, arc.token.at(slot), token);
        load_if(exists && arc.has_also, arc.also.at(slot), also);
        return Semiring::then(Semiring::then(token, penalty), also);
    }

    // Of the paths that reach `to` by an arc; (T, U) is the end. `alpha` is the item's own part.
    DEVICE Weight arriving(const Weight* alpha, Node to, const Arc& arc) const {
        const bool exists = to.t >= arc.frames && to.u >= arc.labels && (to.t < frames || arc.may_end);
        const int row = to.row - arc.steps;
        const unsigned from = slot(row < 0 ? row + frames : row, to.u - arc.labels);
        Weight before = Semiring::none();
        load_if(exists, alpha + from, before);
        return Semiring::then(before, weight(from, arc, exists));
    }

    // Of the paths that leave `from` by an arc.
    DEVICE Weight leaving(const Weight* beta, Node from, const Arc& arc) const {
        const int t = from.t + arc.frames, u = from.u + arc.labels, row = from.row + arc.steps;
        const bool is_inside = t < frames && u <= labels, is_end = t == frames && u == labels && arc.may_end;
        Weight onward = Semiring::certain();
        load_if(is_inside, beta + slot(row >= frames ? row - frames : row, u), onward);
        return Semiring::then(weight(slot(from.row, from.u), arc, is_inside || is_end), onward);
    }

    struct OwnArcs {
        Arc arcs[KEPT];
    };

    DEVICE OwnArcs own_arcs() const {
        OwnArcs own;
#pragma unroll
        for (int i = 0; i < KEPT; ++i) own.arcs[i] = arc(threadIdx.x % GROUP + i * GROUP);
        return own;
    }

    // Over all arcs, in every lane of the group. The whole warp calls this.
    template <class OfArc> DEVICE Weight sum(const OwnArcs& own, OfArc of_arc) const {
        Weight terms[KEPT];
#pragma unroll
        for (int i = 0; i < KEPT; ++i) terms[i] = of_arc(own.arcs[i]);
        Weight sum = Semiring::either(Semiring::either(terms[0], terms[1]), terms[2]);
#pragma unroll 1
        for (int first = KEPT * GROUP; first < a.move_count; first += GROUP)
            sum = Semiring::either(sum, of_arc(arc(first + threadIdx.x % GROUP)));
#pragma unroll
        for (int distance = 1; distance < GROUP; distance *= 2)
            sum = Semiring::either(sum, Semiring::exchanged(sum, distance));
        return Semiring::settled(sum);
    }

    // Fills alpha, whose first node is set, or beta. Lanes past a step's last node repeat that one.
    template <bool IS_FORWARD> DEVICE void sweep(const OwnArcs& own, Weight* values) const {
        const int skew = a.lattice.skew(), steps = frames + skew * labels, ahead = PREFETCH_STEPS % frames;
        int row = IS_FORWARD ? 0 : (steps - 1) % frames;
        auto moved = [&](int by) {
            const int to = IS_FORWARD ? row + by - frames : row - by;
            return to < 0 ? to + frames : to;
        };
        for (int done = 0; done < steps; ++done, row = moved(1)) {
            const int step = IS_FORWARD ? done : steps - 1 - done;
            const int first = skew ? max(step - frames + 1, 0) : 0, last = skew ? min(step, labels) : labels;
#pragma unroll 1
            for (int lead = first + threadIdx.x / WARP * (WARP / GROUP); lead <= last; lead += blockDim.x / GROUP) {
                const int column = lead + threadIdx.x % WARP / GROUP, u = min(column, last);
                const Node node = {step - skew * u, u, row};
                const Weight paths = sum(own, [&](const Arc& arc) {
                    return IS_FORWARD ? arriving(values, node, arc) : leaving(values, node, arc);
                });
                store_if(column == u && threadIdx.x % GROUP == 0 && (!IS_FORWARD || step || u), values + slot(row, u),
                         paths);
#pragma unroll
                for (const Arc& arc : own.arcs) prefetch_if(u < labels, arc.also.at(slot(moved(ahead), u)));
                prefetch_if(true, own.arcs[0].token.at(slot(moved(ahead), u)));
            }
            __syncthreads();  // The next step reads this one's values.
        }
    }

    // Fills the item's part of alpha, and returns the total.
    DEVICE Weight forward(Weight* alpha) const {
        const OwnArcs own = own_arcs();
        if (threadIdx.x == 0) alpha[0] = Semiring::certain();
        __syncthreads();  // The first node is set.
        sweep<true>(own, alpha);
        return sum(own, [&](const Arc& arc) { return arriving(alpha, node(frames, labels), arc); });
    }
};

template <class Real> DEVICE void sweep_moves(const MovesArguments& a) {
    const int directions = a.lattice.beta_data ? 2 : 1;
    Item& item = a.lattice.items[blockIdx.x / directions];
    if (item.frames == 0 || item.flags) return;
    const Graph<Real, AllPaths<Real>> graph(a, item);
    if (blockIdx.x % directions)
        return graph.template sweep<false>(graph.own_arcs(), a.lattice.beta<Real>() + item.first_node);
    const Scaled<Real> total = graph.forward(a.lattice.alpha<Real>() + item.first_node);
    if (threadIdx.x == 0) item.total_mantissa = total.mantissa, item.total_exponent = total.exponent;
}

// A thread per slot writes a node's flow, and the gradients of the logits that its jumps' scores come from.
template <class Real> DEVICE void share_out(const MovesArguments& a) {
    const Lattice& lattice = a.lattice;
    if (global_thread() >= lattice.rows) return;
    const Place place = lattice.locate(global_thread());
    if (!place.is_node || lattice.items[place.b].gradient_kind(true) != POSTERIOR_GRADIENT) return;
    const Item& item = lattice.items[place.b];
    const Graph<Real, AllPaths<Real>> graph(a, item);
    const int back = place.t - place.u % item.frames, t = back < 0 ? back + item.frames : back;
    const i64 slot = item.first_node + graph.slot(place.t, place.u);
    const Scaled<Real> before = (lattice.alpha<Real>()[slot] * item.total<Real>().inverse()).normalised();
    Real shares[FIRST_JUMP + MAX_JUMPS];
    for (int i = 0; i < FIRST_JUMP + lattice.jump_count(); ++i) shares[i] = 0;
    Flow<Real> flow = {};
    for (int i = 0; i < a.move_count; ++i) {
        const Move move = a.moves[i];
        const Real share =
            (before *
             graph.leaving(lattice.beta<Real>() + item.first_node, {t, place.u, place.t}, graph.arc(i)).normalised())
                .value();
        (move.token == LABEL ? flow.label : move.token == BLANK ? flow.blank : flow.others) += share;
        shares[max(move.token, move.also)] += share;
    }
    Real* record = lattice.record<Real>(item, t, place.u);
    record[0] = flow.label, record[1] = flow.blank, record[2] = flow.others;

    // Durations have a softmax of their own, and big blanks are in the row's. At most one of either has more than half
    // of its softmax, and there the rivals are summed and not found by subtraction (see softmax.cuh).
    const Real of_tokens = a.are_durations ? 0 : Real(a.label_boost) * flow.label + flow.blank;
    const Real total = a.are_durations ? flow.label + flow.blank : of_tokens + flow.others;
    int leader = -1;
    Share<Real> of_leader = {};
    Real rival_weight = of_tokens;
    for (int i = 0; i < lattice.jump_count(); ++i) {
        const Real probability = lattice.jump_scores<Real>(i)[slot].value(), weight = shares[FIRST_JUMP + i];
        record[FLOW_FIELDS + i] = probability * total - weight;
        if (leader < 0 && probability > Real(0.5)) leader = i, of_leader.own = probability;
        else of_leader.rivals += probability, rival_weight += weight;
    }
    if (leader < 0) return;
    if (!a.are_durations) of_leader = lattice.row_sum<Real>(item, t, place.u).share_at(of_leader.own);
    record[FLOW_FIELDS + leader] = of_leader.gradient(shares[FIRST_JUMP + leader], rival_weight);
}

// A thread per slot replaces its scores by their logarithms, for `best_path`.
template <class Real> DEVICE void take_logarithms(const MovesArguments& a) {
    const Lattice& lattice = a.lattice;
    if (global_thread() >= lattice.rows) return;
    const Place place = lattice.locate(global_thread());
    if (!place.is_node) return;
    const i64 slot = lattice.items[place.b].node(place.t, place.u);
    for (int score = 0; score < FIRST_JUMP + lattice.jump_count(); ++score) {
        Scaled<Real>* own = score < FIRST_JUMP ? &lattice.arcs<Real>()[slot].label + score
                                               : lattice.jump_scores<Real>(score - FIRST_JUMP) + slot;
        store_if(true, reinterpret_cast<f64*>(own), Scaled<f64>::of(own->mantissa, own->exponent).ln());
    }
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
    const bool is_swept = item.frames > 0 && !item.flags;
    if (!is_swept) {
        if (threadIdx.x == 0) *a.score.at<Real>(b) = 0 - item.loss(false);
        return;
    }
    const Graph<Real, BestPath> graph(a, item);
    f64* const alpha = static_cast<f64*>(a.lattice.alpha_data) + item.first_node;
    const f64 score = graph.forward(alpha);
    if (threadIdx.x == 0) *a.score.at<Real>(b) = score;
    if (threadIdx.x >= WARP || score == -infinity<f64>()) return;
    const auto own = graph.arc(threadIdx.x), other = graph.arc(threadIdx.x + WARP);
    for (int t = item.frames, u = item.labels; u > 0;) {
        const auto node = graph.node(t, u);
        const f64 first = graph.arriving(alpha, node, own), second = graph.arriving(alpha, node, other);
        const f64 best = group_max<WARP>(max(first, second));
        const unsigned firsts = __ballot_sync(ALL_LANES, first == best),
                       seconds = __ballot_sync(ALL_LANES, second == best);
        const Move move = a.moves[firsts ? __ffs(firsts) - 1 : WARP + __ffs(seconds) - 1];
        t -= move.frames, u -= move.labels();
        if (move.labels() && threadIdx.x == 0) write(u, t, move.frames);
    }
}
