// Forward-backward over any table of moves, which `ops/rnnt/moves.rs` describes. A move m leads from (t, u) to (t + f,
// u + l), where f is its frames and l is 1 for a label and 0 otherwise. Its weight w[m][t][u] is its token's
// probability, times exp(-sigma), times any second score that it pays. On [T, U + 1] nodes,
//
//     alpha[t][u] = sum over m of alpha[t - f][u - l] w[m][t - f][u - l],    alpha[0][0] = 1
//     beta[t][u]  = sum over m of w[m][t][u] beta[t + f][u + l],             beta[T][U] = 1
//     posterior of m at (t, u) = alpha[t][u] w[m][t][u] beta[t + f][u + l] / alpha[T][U]
//
// The sum and the product are those of a semiring: `AllPaths` here, and `BestPath` in best_path.cuh.
//
// A block takes an item and a direction, and one step of the lattice between barriers. A group of lanes shares out a
// node's moves, each of which pulls a value that an earlier step has stored. The usual TDT has a faster sweep, in
// durations.cuh.
#pragma once
#include "predicated.cuh"
#include "rnnt/grid.cuh"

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
    int result_labels, label_may_end, move_count;
    int duration_mask;  // For durations.cuh: bit d is set if d is a duration.
    Move moves[2 * MAX_JUMPS];
};

// The semiring of the loss, in which a weight is the summed probability of a set of paths.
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

// One item's lattice under a table of moves. `Grid` is one of the structs in grid.cuh.
template <class Real, class Semiring, class Grid> struct Graph {
    typedef typename Semiring::Weight Weight;
    typedef typename Grid::Node Node;
    // A node's lanes, and the moves that each keeps in registers.
    static constexpr int GROUP = 4, KEPT = 3;

    const MovesArguments& a;
    Grid grid;
    i64 first_node;
    Weight penalty;

    // One score of each of the item's nodes.
    struct Plane {
        const char* first;
        unsigned stride;

        DEVICE const Weight* at(unsigned slot) const {
            return reinterpret_cast<const Weight*>(first + i64(slot) * stride);
        }
    };

    // A move, ready to be taken from any node.
    struct Arc {
        Plane token, also;
        Stride stride;
        bool has_also, pays_next, may_end;
    };

    DEVICE Graph(const MovesArguments& a, const Item& item)
        : a(a), grid(a.lattice, item), first_node(item.first_node), penalty(Semiring::from_log(-a.sigma)) {}

    DEVICE Plane plane(int score) const {
        const i64 shifted = first_node + (score == NEXT_BLANK) * Grid::COLUMN_STEP;
        const Scaled<Real>* first = score >= FIRST_JUMP ? a.lattice.jump_scores<Real>(score - FIRST_JUMP) + first_node
                                                        : &a.lattice.arcs<Real>()[shifted].label + (score != LABEL);
        return {reinterpret_cast<const char*>(first), unsigned(sizeof(Scaled<Real>)) * (score >= FIRST_JUMP ? 1 : 2)};
    }

    DEVICE Arc arc(int index) const {
        const Move move = a.moves[min(index, a.move_count - 1)];
        const int length = index < a.move_count ? move.frames : grid.frames + 1;
        return {plane(move.token),
                plane(move.also == NO_SCORE ? move.token : move.also),
                {length, move.labels(), length + grid.skew * move.labels()},
                move.also != NO_SCORE,
                move.also == NEXT_BLANK,
                move.token != LABEL || a.label_may_end};
    }

    DEVICE Weight weight(unsigned slot, unsigned to_next_column, const Arc& arc, bool exists) const {
        Weight token = Semiring::none(), also = Semiring::certain();
        load_if(exists, arc.token.at(slot), token);
        load_if(exists && arc.has_also, arc.also.at(slot + (arc.pays_next ? to_next_column : 0)), also);
        return Semiring::then(Semiring::then(token, penalty), also);
    }

    // The weight of the paths that reach `to` by this arc. (T, U) is the end, and `alpha` is the item's own part.
    DEVICE Weight arriving(const Weight* alpha, const Node& to, const Arc& arc) const {
        const Neighbour from = grid.source(to, arc.stride);
        const bool exists = from.is_allowed && from.is_inside && (to.t < grid.frames || arc.may_end);
        Weight before = Semiring::none();
        load_if(exists, alpha + from.slot, before);
        return Semiring::then(before, weight(from.slot, from.to_next_column, arc, exists));
    }

    // The weight of the paths that leave `from` by this arc and go on to the end.
    DEVICE Weight leaving(const Weight* beta, const Node& from, const Arc& arc) const {
        const Neighbour to = grid.target(from, arc.stride);
        const bool is_end =
            from.t + arc.stride.frames == grid.frames && from.u + arc.stride.labels == grid.labels && arc.may_end;
        Weight onward = Semiring::certain();
        load_if(to.is_allowed && to.is_inside, beta + to.slot, onward);
        const bool exists = to.is_allowed && (to.is_inside || is_end);
        return Semiring::then(weight(grid.slot(from), to.to_next_column, arc, exists), onward);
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

    // Returns the sum of `of_arc` over all of a node's arcs, in every lane of its group. The whole warp calls this.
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
    template <bool IS_FORWARD> DEVICE void sweep(Weight* values) const {
        const OwnArcs own = own_arcs();
        const int steps = grid.frames + grid.skew * grid.labels;
        typename Grid::template Front<IS_FORWARD> front(grid, IS_FORWARD ? 0 : steps - 1);
        for (int done = 0; done < steps; ++done, front.leave()) {
            front.enter(IS_FORWARD ? done : steps - 1 - done);
            const int first = front.first + threadIdx.x / WARP * (WARP / GROUP);
#pragma unroll 1
            for (int lead = first; lead <= front.last; lead += blockDim.x / GROUP) {
                const int column = lead + threadIdx.x % WARP / GROUP, u = min(column, front.last);
                const Node node = front.node(u);
                const Weight paths = sum(own, [&](const Arc& arc) {
                    return IS_FORWARD ? arriving(values, node, arc) : leaving(values, node, arc);
                });
                const bool is_stored = column == u && threadIdx.x % GROUP == 0 && (!IS_FORWARD || done || u);
                store_if(is_stored, values + grid.slot(node), paths);
                const unsigned later = front.later_slot(node);
#pragma unroll
                for (const Arc& arc : own.arcs) prefetch_if(u < grid.labels, arc.also.at(later));
                prefetch_if(true, own.arcs[0].token.at(later));
            }
            __syncthreads();  // The next step reads this one's values.
        }
    }

    // Fills the item's part of alpha.
    DEVICE void forward(Weight* alpha) const {
        if (threadIdx.x == 0) alpha[0] = Semiring::certain();
        __syncthreads();  // The first node is set.
        sweep<true>(alpha);
    }

    // The weight of all paths. The whole warp calls this.
    DEVICE Weight total(const Weight* alpha) const {
        const Node end = grid.node(grid.frames, grid.labels);
        return sum(own_arcs(), [&](const Arc& arc) { return arriving(alpha, end, arc); });
    }
};

// The first warp calls this once alpha is complete.
template <class Real, class Grid> DEVICE void store_total(const Graph<Real, AllPaths<Real>, Grid>& graph, Item& item) {
    const Scaled<Real> total = graph.total(graph.a.lattice.template alpha<Real>() + item.first_node);
    if (threadIdx.x == 0) item.total_mantissa = total.mantissa, item.total_exponent = total.exponent;
}

template <class Real, class Grid> DEVICE void sweep_moves(const MovesArguments& a) {
    const int directions = a.lattice.beta_data ? 2 : 1;
    Item& item = a.lattice.items[blockIdx.x / directions];
    if (item.frames == 0 || item.flags) return;
    const Graph<Real, AllPaths<Real>, Grid> graph(a, item);
    if (blockIdx.x % directions) return graph.template sweep<false>(a.lattice.beta<Real>() + item.first_node);
    graph.forward(a.lattice.alpha<Real>() + item.first_node);
    if (threadIdx.x < WARP) store_total(graph, item);
}

// A thread per slot writes a node's flow, and the gradients of the logits that its jumps' scores come from.
template <class Real, class Grid> DEVICE void share_out(const MovesArguments& a) {
    const Lattice& lattice = a.lattice;
    if (global_thread() >= lattice.nodes) return;
    const Place place = lattice.nth_slot(global_thread());
    if (!place.is_node || lattice.items[place.b].gradient_kind(true) != POSTERIOR_GRADIENT) return;
    const Item& item = lattice.items[place.b];
    Real* record = lattice.record<Real>(item, place.t, place.u);
    // In a trained model most nodes' shares are below the normal range, and so 0.
    if (!lattice.may_be_live(item, place.t, place.u, power_of_two<Real>(sizeof(Real) == 4 ? -126 : -1022))) {
        for (int i = 0; i < FLOW_FIELDS + lattice.jump_count(); ++i) record[i] = 0;
        return;
    }
    const Graph<Real, AllPaths<Real>, Grid> graph(a, item);
    const auto node = graph.grid.node(place.t, place.u);
    const i64 slot = item.first_node + graph.grid.slot(node);
    auto share_of = [&](const auto& from, int move) {
        const Scaled<Real> alpha = lattice.alpha<Real>()[item.first_node + graph.grid.slot(from)];
        const Scaled<Real> onward = graph.leaving(lattice.beta<Real>() + item.first_node, from, graph.arc(move));
        return ((alpha * item.total<Real>().inverse()).normalised() * onward.normalised()).value();
    };
    Real shares[FIRST_JUMP + MAX_JUMPS];
    for (int i = 0; i < FIRST_JUMP + lattice.jump_count(); ++i) shares[i] = 0;
    Flow<Real> flow = {};
    for (int i = 0; i < a.move_count; ++i) {
        const Move move = a.moves[i];
        const Real share = share_of(node, i);
        (move.token == LABEL ? flow.label : move.token == BLANK ? flow.blank : flow.others) += share;
        shares[max(move.token, move.also)] += share;
    }
    // Only the constrained topology pays a blank, and its one label move is the last of the table.
    if (lattice.topology.pays_blank && node.u > 0 && lattice.reaches(item, node.t, node.u - 1))
        flow.paying = share_of(graph.grid.node(node.t, node.u - 1), a.move_count - 1);
    record[0] = flow.label, record[1] = flow.blank, record[2] = flow.others + flow.paying;

    // Durations have a softmax of their own, and big blanks are in the row's. At most one of either has more than half
    // of its softmax, and there the rivals are summed and not found by subtraction (see softmax.cuh).
    const bool are_durations = lattice.topology.are_durations;
    const Real of_tokens = are_durations ? 0 : Real(a.label_boost) * flow.label + flow.blank;
    const Real total = are_durations ? flow.label + flow.blank : of_tokens + flow.others;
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
    if (!are_durations) of_leader = lattice.row_sum<Real>(item, node.t, node.u).share_at(of_leader.own);
    record[FLOW_FIELDS + leader] = of_leader.gradient(shares[FIRST_JUMP + leader], rival_weight);
}
