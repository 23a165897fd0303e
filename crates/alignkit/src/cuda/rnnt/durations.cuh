// The TDT's forward-backward where no duration is above MAX_REACH, with a thread per column as in sweep.cuh. With
// `pays[d]` the score of duration d, and `blank` and `label` lowered by sigma,
//
//     alpha[t][u] = sum over d > 0 of (alpha blank pays[d])[t - d][u]
//                 + sum over d of (alpha label pays[d])[t - d][u - 1]
//     beta[t][u]  = blank[t][u] (sum over d > 0 of pays[d][t][u] beta[t + d][u])
//                 + label[t][u] (sum over d of pays[d][t][u] beta[t + d][u + 1])
//
// which is the recurrence of moves.cuh. A column keeps the frames within its reach in registers, so that one value a
// step passes to its neighbour, as for the RNN-T, and nothing comes back through memory.
#pragma once
#include "overlap.cuh"
#include "rnnt/moves.cuh"
#include "rnnt/strip.cuh"

// `Pair` is a node's two arcs, each a `Number`. Each score is stored in the room of a `Scaled<Real>`.
template <class Real, class Number, class Pair, bool IS_FORWARD> struct DurationStrip {
    struct Scores {
        Pair arcs;
        Number pays[MAX_REACH + 1];
    };
    static constexpr int CHUNK = 16 / sizeof(Real);
    typedef Relay<Number, CHUNK> Neighbours;

    // What a column carries from one step to the next. Entry i is for the frame i + 1 after the node's, in this column
    // (`down`) or in the next (`across`), but going forward `across` starts at the node's own frame.
    struct Reach {
        Number last, down[MAX_REACH], across[MAX_REACH];
    };

    const MovesArguments& a;
    const Item item;
    Number penalty;
    Neighbours relay;
    int first;  // The columns that earlier strips have swept.

    DEVICE bool has(int duration) const { return a.duration_mask >> duration & 1; }
    // A duration that the model lacks reads the first plane, in vain.
    DEVICE int plane(int duration) const { return has(duration) ? __popc(a.duration_mask & ((1 << duration) - 1)) : 0; }
    DEVICE Number paid(const Scores& scores, int duration) const {
        return scores.pays[duration].unless(!has(duration));
    }

    DEVICE Number* values() const {
        return static_cast<Number*>(IS_FORWARD ? a.lattice.alpha_data : a.lattice.beta_data);
    }

    // What the column before this strip passes to thread 0 in the strip's step k. Going forward, it has left that in
    // the place of the alpha that it adds to.
    DEVICE Number inflow(int k) const {
        const int t = IS_FORWARD ? k + 1 : item.frames - 1 - k;
        if (first == 0 || t < 0 || t >= item.frames) return Number::zero();
        const int u = IS_FORWARD ? first : item.labels - first + 1;
        // This is `Lattice::slot`, which would look for windows in every chunk.
        return values()[item.node(unsigned(t + u) % unsigned(item.frames), u)];
    }

    // `last` is the node's alpha, and the others are the sums of the paths that have jumped to later frames. Each
    // product is made in the order of `Graph::arriving`, which must find a best path's scores again.
    template <class Pass> DEVICE void push(Reach& reach, const Scores& scores, Pass pass) const {
        const Number blank = scores.arcs.blank * penalty, label = scores.arcs.label * penalty;
        auto by = [&](Number token, int duration) { return reach.last * (token * paid(scores, duration)); };
        const Number received = pass(reach.across[0] + by(label, 0)), below = reach.down[0] + by(blank, 1);
#pragma unroll
        for (int d = 1; d <= MAX_REACH; ++d) {
            reach.across[d - 1] = d < MAX_REACH ? reach.across[d] + by(label, d) : by(label, d);
            if (d > 1) reach.down[d - 2] = d < MAX_REACH ? reach.down[d - 1] + by(blank, d) : by(blank, d);
        }
        reach.last = (below + received).normalised();
    }

    // `last` becomes the node's beta, and the others are the betas of later frames.
    DEVICE void pull(Reach& reach, const Scores& scores, Number received) const {
        Number down = paid(scores, MAX_REACH) * reach.down[MAX_REACH - 1];
        Number across = paid(scores, MAX_REACH) * reach.across[MAX_REACH - 1];
#pragma unroll
        for (int d = MAX_REACH - 1; d > 0; --d) {
            down = down + paid(scores, d) * reach.down[d - 1], across = across + paid(scores, d) * reach.across[d - 1];
            reach.down[d] = reach.down[d - 1], reach.across[d] = reach.across[d - 1];
        }
        across = across + paid(scores, 0) * received;
        reach.last = (scores.arcs.blank * penalty * down + scores.arcs.label * penalty * across).normalised();
        reach.down[0] = reach.last, reach.across[0] = received;
    }

    DEVICE void run() const {
        StripColumn<Neighbours, 1, IS_FORWARD> column(item, relay, first);
        const i64 origin = item.first_node + min(max(column.u, 0), item.labels);
        const Pair* arcs = opaque(static_cast<const Pair*>(a.lattice.arcs_data) + origin);
        Number* stored = opaque(values() + origin);
        const Scaled<Real>* planes[MAX_REACH + 1];
#pragma unroll
        for (int d = 0; d <= MAX_REACH; ++d) planes[d] = opaque(a.lattice.jump_scores<Real>(plane(d)) + origin);

        Reach reach = {Number::zero()};
#pragma unroll
        for (int i = 0; i < MAX_REACH; ++i) reach.down[i] = reach.across[i] = Number::zero();
        // Only a blank may end a path, so the neighbour is never sent the end's beta.
        if (first + threadIdx.x == 0) (IS_FORWARD ? reach.last : reach.down[0]) = Number::one();

        // Each load would wait for a predicate of its own. So an idle column reads some other node's durations, and
        // only its arcs are 0.
        auto load = [&](Scores(&chunk)[CHUNK], int) {
            prefetch_if(true, arcs + column.fetching.row_start);
#pragma unroll
            for (int d = 0; d <= MAX_REACH; ++d) prefetch_if(true, planes[d] + column.fetching.row_start);
            column.advance_fetching();
#pragma unroll
            for (Scores& each : chunk) {
#pragma unroll
                for (int d = 0; d <= MAX_REACH; ++d)
                    load_if(true, reinterpret_cast<const Number*>(planes[d] + column.loading.row_start), each.pays[d]);
                each.arcs = {Number::zero(), Number::zero()};
                load_if(column.loading.is_active(), arcs + column.loading.row_start, each.arcs);
                column.advance(column.loading);
            }
            __syncwarp();  // Otherwise the compiler moves the loads to the end of the chunk.
        };
        const bool feeds_next_strip = threadIdx.x == relay.threads - 1 && column.u < item.labels;
        auto advance = [&](const Scores(&chunk)[CHUNK], int parity, int) {
#pragma unroll
            for (int i = 0; i < CHUNK; ++i) {
                const bool is_active = column.storing.is_active();
                if (!IS_FORWARD) pull(reach, chunk[i], relay.pass(reach.last, parity, i));
                store_if(is_active, stored + column.storing.row_start, reach.last);
                column.advance(column.storing);
                if (!IS_FORWARD) continue;
                push(reach, chunk[i], [&](Number sent) {
                    store_if(is_active && feeds_next_strip, stored + column.storing.row_start + 1, sent);
                    return relay.pass(sent, parity, i);
                });
            }
        };
        relay.run(column.steps, Scores{}, [&](int step) { return inflow(column.first_step + step); }, load, advance);
    }
};

// Fills an item's alpha or beta. The first `strip_threads` threads call this, and on return can read all of it.
template <class Real, class Number, class Pair, bool IS_FORWARD>
DEVICE void sweep_duration_strips(const MovesArguments& a, const Item& item, Number penalty) {
    typedef DurationStrip<Real, Number, Pair, IS_FORWARD> Strip;
    __shared__ typename Strip::Neighbours::Buffer buffer;
    const int threads = strip_threads(item);
    for (int first = 0; first < item.width(); first += threads) Strip{a, item, penalty, {buffer, threads}, first}.run();
}

template <class Real> DEVICE void sweep_durations(const MovesArguments& a) {
    admit_next_kernel();
    const int directions = a.lattice.beta_data ? 2 : 1;
    Item& item = a.lattice.items[blockIdx.x / directions];
    if (item.frames == 0 || item.flags || threadIdx.x >= strip_threads(item)) return;
    const Graph<Real, AllPaths<Real>, WholeGrid> graph(a, item);
    if (blockIdx.x % directions)
        return sweep_duration_strips<Real, Scaled<Real>, Arcs<Real>, false>(a, item, graph.penalty);
    sweep_duration_strips<Real, Scaled<Real>, Arcs<Real>, true>(a, item, graph.penalty);
    if (threadIdx.x < WARP) store_total(graph, item);
}
