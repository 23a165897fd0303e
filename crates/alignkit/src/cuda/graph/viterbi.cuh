// The Viterbi recurrence on a window of a graph's nodes, through one block of frames. With frame t's log-probabilities
// s[t], and maxima over a node's edges, each row holds an f64 for each node:
//
//     best[t + 1][node] = s[t][class of node] + max of (log weight + best[t][source])
//     best[t + 1][hub]  =                       max of (log weight + best[t + 1][source])
//
// In a window that fits the block, each thread keeps its node's first edges in registers and the rows are in shared
// memory. A wider one is read from the table, with its rows in device memory. Nodes outside count as unreachable.
#pragma once
#include "graph/table.cuh"
#include "path_score.cuh"
#include "predicated.cuh"

// With a fused softmax the top of a `FrameRule` is the best logit, and otherwise it and the shared part are 0.
template <class Real> struct alignas(2 * sizeof(Real)) BestFrame {
    Real best, shared;
};

// An alignment's workspace. `ops/graph/spec.rs` describes the regions.
struct GraphAligner {
    Graphs graphs;
    f64 *kept_rows, *cones, *latest;
    int* cursors;
    i64 cone_nodes;
    i64 row_count;

    template <class Real> DEVICE BestFrame<Real>& frame(int b, int t) const {
        return static_cast<BestFrame<Real>*>(graphs.row_sums)[i64(b) * graphs.max_frames + t];
    }
    template <class Real> DEVICE FrameRule rule(BestFrame<Real> frame) const {
        return FrameRule::of(graphs.is_fused ? frame.best : 0, frame.shared);
    }
    DEVICE f64* row(int b, int index) const { return kept_rows + (b * row_count + index) * graphs.max_nodes; }
    DEVICE int blocks(int b) const { return (graphs.items[b].frames + GRAPH_BLOCK_FRAMES - 1) / GRAPH_BLOCK_FRAMES; }
    DEVICE Range frames_of(int b, int block) const {
        return {block * GRAPH_BLOCK_FRAMES, min((block + 1) * GRAPH_BLOCK_FRAMES, graphs.items[b].frames)};
    }
};

// The best score that a node is offered, and the first edge that offers it.
struct Offer {
    f64 score;
    int edge;

    DEVICE static Offer none() { return {-infinity<f64>(), 0}; }
    DEVICE void take(f64 other, int other_edge) {
        if (exceeds(other, score)) score = other, edge = other_edge;
    }

    // Returns the best of this offer and of the edges in `range`. `row` has the scores of the nodes of `window`.
    DEVICE Offer with(const Edges& edges, Range range, const f64* row, Range window) const {
        Offer best = *this;
#pragma unroll 2
        for (int edge = range.start; edge < range.end; ++edge) {
            if (const int source = edges.source(edge); window.has(source))
                best.take(row[source - window.start] + edges.log_weight(edge), edge);
        }
        return best;
    }
};

// Sets the hubs of `window` in `row`, whose other nodes this block has written, and calls `visit(hub, edge)` for each.
template <class Visit> DEVICE void fill_best_hubs(const Table& table, f64* row, Range window, Visit visit) {
    const Edges edges = table.edges(FORWARD);
    __syncthreads();
    for (int level = 1; level <= table.header().levels; ++level) {
        const Range hubs = table.of_level(level);
        for (int place = hubs.start + threadIdx.x; place < hubs.end; place += blockDim.x) {
            const int hub = table.words[place];
            if (!window.has(hub)) continue;
            const Offer best = Offer::none().with(edges, edges.of(hub), row, window);
            row[hub - window.start] = best.score;
            visit(hub, best.edge);
        }
        __syncthreads();
    }
}

// A node whose first edges are in registers. A missing edge, or one from outside the window, is a self-loop of -inf.
struct BestNode {
    static constexpr int HELD = 7;

    int sources[HELD];
    f64 weights[HELD];
    Range own;
    int warp_degree;

    // The whole warp calls this together.
    DEVICE void load(const Edges& edges, Range window, bool has_edges) {
        own = has_edges ? edges.of(window.start + threadIdx.x) : Range{0, 0};
#pragma unroll
        for (int i = 0; i < HELD; ++i) {
            const int source = i < own.count() ? edges.source(own.start + i) : -1;
            sources[i] = window.has(source) ? source - window.start : threadIdx.x;
            weights[i] = window.has(source) ? edges.log_weight(own.start + i) : -infinity<f64>();
        }
        warp_degree = uniform(group_max<WARP>(own.count()));
    }

    template <int COUNT> DEVICE Offer best_of_first(const f64* row) const {
        Offer best = Offer::none();
#pragma unroll
        for (int i = 0; i < COUNT; ++i) best.take(row[sources[i]] + weights[i], i);
        return {best.score, own.start + best.edge};
    }

    DEVICE Offer best(const Edges& edges, const f64* row, Range window) const {
        if (warp_degree <= 3) return best_of_first<3>(row);
        if (warp_degree <= 5) return best_of_first<5>(row);
        return best_of_first<HELD>(row).with(edges, {own.start + HELD, own.end}, row, window);
    }
};

template <class Real> struct ViterbiRows {
    FrameRule rules[GRAPH_BLOCK_FRAMES];
    Real best_logits[GRAPH_BLOCK_FRAMES];
    f64 rows[2][GRAPH_THREADS];
};

// One run of the recurrence, which the whole block calls together. `visit(i, node, edge)` gets each node's best edge
// after frame i of the block of frames.
template <class T> struct Viterbi {
    const GraphAligner& a;
    ViterbiRows<RealOf<T>>& memory;
    int b;
    Table table;
    Range window, frames;

    // Starts from the graph's row `before`. Returns the window's last row, which is visible to the block; or null if
    // no path has reached the window.
    template <class Visit> DEVICE const f64* run(const f64* before, Visit visit) const {
        for (int i = threadIdx.x; i < frames.count(); i += blockDim.x) {
            const BestFrame<RealOf<T>> frame = a.frame<RealOf<T>>(b, frames.start + i);
            memory.rules[i] = a.rule(frame), memory.best_logits[i] = frame.best;
        }
        return window.count() <= blockDim.x ? run_held(before, visit) : run_wide(before, visit);
    }

  private:
    template <class Visit> DEVICE const f64* run_held(const f64* before, Visit visit) const {
        constexpr int CHUNK = 4;
        const int node = window.start + threadIdx.x, count = frames.count(), levels = table.header().levels;
        const f64 first_score = node < window.end ? before[node] : -infinity<f64>();
        const int slot = node < window.end ? table.node_slots()[node] : NO_SLOT;
        memory.rows[0][threadIdx.x] = first_score;
        if (!__syncthreads_or(first_score > -infinity<f64>())) return nullptr;
        const int threads = (window.count() + WARP - 1) & -WARP;
        if (threadIdx.x < threads) {
            auto barrier = [&] { asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory"); };
            const int own_class = slot >= 0 ? table.slot_classes()[slot] : -1;
            const T* logit = a.graphs.scores.at<T>(b, frames.start) + max(own_class, 0);
            const bool is_any = slot >= 0 && own_class < 0;
            // A node that takes no frame keeps these, and so stays unreachable until it is set as a hub.
            T chunk[CHUNK], next[CHUNK];
#pragma unroll
            for (T& each : next) each = narrow<T>(-infinity<RealOf<T>>());
            auto load = [&](int first) {
#pragma unroll
                for (int s = 0; s < CHUNK; ++s, logit += a.graphs.scores.strides[1]) {
                    if (own_class >= 0 && first + s < count) next[s] = *logit;
                }
            };
            load(0);
            const Edges edges = table.edges(FORWARD);
            BestNode held;
            held.load(edges, window, slot != NO_SLOT);
#pragma unroll 1
            for (int first = 0; first < count; first += CHUNK) {
#pragma unroll
                for (int s = 0; s < CHUNK; ++s) chunk[s] = next[s];
                load(first + CHUNK);
#pragma unroll
                for (int s = 0; s < CHUNK; ++s) {
                    const int i = first + s;
                    if (i >= count) break;
                    f64* const after = memory.rows[1 - s % 2];
                    const f64 score = memory.rules[i].score(is_any ? memory.best_logits[i] : widen(chunk[s]));
                    const Offer best = held.best(edges, memory.rows[s % 2], window);
                    after[threadIdx.x] = best.score + score;
                    if (slot >= 0) visit(i, node, best.edge);
                    barrier();
#pragma unroll 1
                    for (int level = 1; level <= levels; ++level) {
                        if (slot == -level) {
                            const Offer of_hub = held.best(edges, after, window);
                            after[threadIdx.x] = of_hub.score;
                            visit(i, node, of_hub.edge);
                        }
                        barrier();
                    }
                }
            }
        }
        __syncthreads();
        return memory.rows[count % 2];
    }

    template <class Visit> DEVICE const f64* run_wide(const f64* before, Visit visit) const {
        const Edges edges = table.edges(FORWARD);
        const int *node_slots = table.node_slots(), *classes = table.slot_classes();
        const f64* row = before + window.start;
        __syncthreads();  // The frames are staged.
        for (int i = 0; i < frames.count(); ++i) {
            f64* const after = a.latest + (2 * i64(b) + i % 2) * a.graphs.max_nodes;
            const T* logits = a.graphs.scores.at<T>(b, frames.start + i);
            for (int node = window.start + threadIdx.x; node < window.end; node += blockDim.x) {
                f64 score = -infinity<f64>();
                if (const int slot = __ldg(node_slots + node); slot >= 0) {
                    const int own_class = __ldg(classes + slot);
                    const RealOf<T> logit = own_class < 0 ? memory.best_logits[i] : widen(logits[own_class]);
                    const Offer best = Offer::none().with(edges, edges.of(node), row, window);
                    score = best.score + memory.rules[i].score(logit);
                    visit(i, node, best.edge);
                }
                after[node - window.start] = score;
            }
            fill_best_hubs(table, after, window, [&](int hub, int edge) { visit(i, hub, edge); });
            row = after;
        }
        return row;
    }
};
