// The steps of an alignment's schedule (`ops/graph/schedule.rs`), and the kernels before and after them.
#pragma once
#include "block_reduce.cuh"
#include "graph/viterbi.cuh"
#include "row_sum.cuh"

// A group of lanes sums each frame (see row_sum.cuh). Log-probabilities are summed too, to find NaN and +inf.
template <class T, int GROUP, bool IS_VECTOR, int DEPTH> DEVICE void graph_read_frames(const GraphAligner& a) {
    typedef RealOf<T> Real;
    const Graphs& graphs = a.graphs;
    const RowTile<T, GROUP, IS_VECTOR, DEPTH> tile = {1, graphs.classes};
    i64 b = global_thread() / GROUP;
    const int t = graphs.frame_axis.take_remainder(b);
    const bool is_frame = b < graphs.item_count && t < graphs.items[b].frames;
    const RowSum<Real> sum = tile.sum_of_group(is_frame ? graphs.scores.at<T>(b, t) : nullptr);
    if (!is_frame || tile.member() != 0) return;
    a.frame<Real>(b, t) = {sum.top, graphs.is_fused ? sum.log_inverse() : 0};
    if (sum.has_diverged()) atomicOr(&graphs.items[b].flags, DIVERGED);
}

// A block per item fills its row before the first frame.
DEVICE void graph_open(const GraphAligner& a) {
    const int b = blockIdx.x;
    const Table table = a.graphs.table(b);
    f64* row = a.row(b, 0);
    for (int node = threadIdx.x; node < table.nodes(); node += blockDim.x)
        row[node] = node == table.origin(FORWARD) ? 0 : -infinity<f64>();
    fill_best_hubs(table, row, {0, table.nodes()}, [](int, int) {});
    if (threadIdx.x == 0) a.cursors[b] = a.graphs.items[b].flags ? -1 : 0;
}

struct GraphAdvanceArguments {
    GraphAligner aligner;
    int from, to, block, tiles;
    int goal;  // -1 on the way to the end.
};

// A block takes a tile of the nodes that can still matter through a block of frames, and recomputes what it needs of
// its neighbours. A graph whose edges reach too far for that is one tile.
template <class T> DEVICE void graph_advance(const GraphAdvanceArguments& arguments) {
    __shared__ ViterbiRows<RealOf<T>> memory;
    const GraphAligner& a = arguments.aligner;
    const int b = blockIdx.x / arguments.tiles, tile = blockIdx.x % arguments.tiles;
    const int cursor = a.cursors[b], blocks = a.blocks(b), done = arguments.block + 1;
    const bool has_goal = arguments.goal >= 0;
    if (cursor < 0 || done + has_goal > blocks) return;
    const Table table = a.graphs.table(b);
    const Range wanted = has_goal ? table.cone({cursor, cursor + 1}, min(arguments.goal, blocks) - done)
                                  : table.cone({table.header().first_final, table.sink()}, blocks - done);
    const int room = int(blockDim.x) - table.header().behind - table.header().ahead;
    const int size = table.nodes() > TILE_NODES && room >= LEAST_TILE_NODES ? room : table.nodes();
    if (i64(tile) * size >= wanted.count()) return;
    const Range own = {wanted.start + tile * size, min(wanted.start + (tile + 1) * size, wanted.end)};
    const Viterbi<T> viterbi = {a, memory, b, table, table.cone(own, 1), a.frames_of(b, arguments.block)};
    const f64* last = viterbi.run(a.row(b, arguments.from), [](int, int, int) {});
    f64* after = a.row(b, done == blocks ? FINAL_ROW : arguments.to);
    for (int node = own.start + threadIdx.x; node < own.end; node += blockDim.x)
        after[node] = last ? last[node - viterbi.window.start] : -infinity<f64>();
}

struct GraphResultArguments {
    GraphAligner aligner;
    Strided labels, arcs, frame_scores, score;
    int from, block;  // Of a trace.
};

// A block per item chooses the path's last node, and writes its score.
template <class Real> DEVICE void graph_conclude(const GraphResultArguments& arguments) {
    const GraphAligner& a = arguments.aligner;
    const int b = blockIdx.x, frames = a.graphs.items[b].frames;
    f64 shared = 0;
    for (int t = threadIdx.x; t < frames && a.graphs.is_fused; t += REDUCE_THREADS)
        shared += a.frame<Real>(b, t).shared;
    shared = block_reduce(shared, [](f64 x, f64 y) { return x + y; });
    if (threadIdx.x != 0) return;
    f64 score = not_a_number<f64>();
    if (a.cursors[b] >= 0) {
        const Table table = a.graphs.table(b);
        const Edges edges = table.edges(FORWARD);
        const f64* row = a.row(b, frames == 0 ? 0 : FINAL_ROW);
        const Offer best = Offer::none().with(edges, edges.of(table.sink()), row, {0, table.nodes()});
        a.cursors[b] = best.score == -infinity<f64>() ? -1 : edges.source(best.edge);
        score = best.score + shared;
    }
    *arguments.score.at<Real>(b) = score;
}

// A block per item recomputes the cone behind the path's node with each node's best edge, and one thread follows those.
// It leaves each frame's node in the labels, and its edge in the arcs.
template <class T> DEVICE void graph_trace(const GraphResultArguments& arguments) {
    __shared__ ViterbiRows<RealOf<T>> memory;
    const GraphAligner& a = arguments.aligner;
    const int b = blockIdx.x;
    int node = a.cursors[b];
    if (node < 0 || arguments.block >= a.blocks(b)) return;
    const Table table = a.graphs.table(b);
    const Range window = table.cone({node, node + 1}, 1), frames = a.frames_of(b, arguments.block);
    int* const moves = reinterpret_cast<int*>(a.cones + b * a.cone_nodes) - window.start;
    Viterbi<T>{a, memory, b, table, window, frames}.run(
        a.row(b, arguments.from), [&](int i, int own, int edge) { moves[i64(i) * window.count() + own] = edge; });
    if (threadIdx.x != 0) return;
    const Edges edges = table.edges(FORWARD);
    const int* node_slots = table.node_slots();
    for (int i = frames.count() - 1; i >= 0;) {
        const int edge = moves[i64(i) * window.count() + node];
        if (__ldg(node_slots + node) >= 0) {
            *arguments.labels.at<i64>(b, frames.start + i) = node, *arguments.arcs.at<i64>(b, frames.start + i) = edge;
            --i;
        }
        node = edges.source(edge);
    }
    a.cursors[b] = node;
}

// A warp per frame turns its node and its edge into the outputs.
template <class T> DEVICE void graph_describe(const GraphResultArguments& arguments) {
    typedef RealOf<T> Real;
    const GraphAligner& a = arguments.aligner;
    i64 b = global_thread() / WARP;
    if (b >= a.graphs.rows) return;
    const int t = a.graphs.frame_axis.take_remainder(b), lane = threadIdx.x % WARP, classes = a.graphs.classes;
    int label = -1, arc = -1;
    f64 score = 0;
    if (a.cursors[b] >= 0 && t < a.graphs.items[b].frames) {
        const Table table = a.graphs.table(b);
        const BestFrame<Real> frame = a.frame<Real>(b, t);
        const T* logits = a.graphs.scores.at<T>(b, t);
        label = table.slot_classes()[table.node_slots()[*arguments.labels.at<i64>(b, t)]];
        arc = table.arc(*arguments.arcs.at<i64>(b, t));
        for (int first = 0; label < 0 && first < classes; first += WARP) {
            const unsigned best =
                __ballot_sync(ALL_LANES, first + lane < classes && widen(logits[first + lane]) == frame.best);
            if (best) label = first + __ffs(best) - 1;
        }
        score = a.rule(frame).score(widen(logits[max(label, 0)])) + frame.shared;
    }
    __syncwarp();  // All lanes have read what is replaced.
    if (lane != 0) return;
    *arguments.labels.at<i64>(b, t) = label, *arguments.arcs.at<i64>(b, t) = arc;
    *arguments.frame_scores.at<Real>(b, t) = score;
}
