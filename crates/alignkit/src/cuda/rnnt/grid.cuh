// Where a sweep of moves finds an item's nodes. A kernel takes one of these structs, which have:
//
//   Node, node(t, u), slot(node)   a node, and its place among the item's;
//   source(node, stride)           the node from which a move leads here, and `target` the one to which it leads;
//   Front<IS_FORWARD>              the columns of a sweep's step.
#pragma once
#include "rnnt/lattice.cuh"

// How far a move goes. One that does not exist is longer than the item.
struct Stride {
    int frames, labels, steps;
};

// The other end of a move.
struct Neighbour {
    bool is_allowed;  // Whether any windows let a path take the move.
    bool is_inside;   // False at (T, U), where every path ends.
    unsigned slot;
    unsigned to_next_column;  // The slots from (t, u), where the move starts, to (t, u + 1), less COLUMN_STEP.
};

// Every node, in the order of `Lattice::slot`.
struct WholeGrid {
    static constexpr int COLUMN_STEP = 1, PREFETCH_STEPS = 4;

    int frames, labels, skew;

    // Node (t, u), which is stored in this row of the item.
    struct Node {
        int t, u, row;
    };

    DEVICE WholeGrid(const Lattice& lattice, const Item& item)
        : frames(item.frames), labels(item.labels), skew(lattice.skew()) {}

    DEVICE Node node(int t, int u) const { return {t, u, int(unsigned(t + skew * u) % frames)}; }
    DEVICE unsigned slot(int row, int u) const { return unsigned(row) * (labels + 1) + u; }
    DEVICE unsigned slot(Node node) const { return slot(node.row, node.u); }

    DEVICE Neighbour source(Node to, Stride stride) const {
        const int row = to.row - stride.steps;
        return {true, to.t >= stride.frames && to.u >= stride.labels,
                slot(row < 0 ? row + frames : row, to.u - stride.labels), 0};
    }

    DEVICE Neighbour target(Node from, Stride stride) const {
        const int u = from.u + stride.labels, row = from.row + stride.steps;
        return {true, from.t + stride.frames < frames && u <= labels, slot(row >= frames ? row - frames : row, u), 0};
    }

    template <bool IS_FORWARD> struct Front {
        const WholeGrid& grid;
        int row, ahead, step, first, last;

        DEVICE Front(const WholeGrid& grid, int first_step)
            : grid(grid), row(first_step % grid.frames), ahead(PREFETCH_STEPS % grid.frames) {}

        DEVICE int moved(int by) const {
            const int to = IS_FORWARD ? row + by - grid.frames : row - by;
            return to < 0 ? to + grid.frames : to;
        }

        DEVICE void enter(int next) {
            step = next;
            first = grid.skew ? max(step - grid.frames + 1, 0) : 0;
            last = grid.skew ? min(step, grid.labels) : grid.labels;
        }
        DEVICE void leave() { row = moved(1); }

        DEVICE Node node(int u) const { return {step - grid.skew * u, u, row}; }
        // The slot whose scores are worth prefetching while `node` is swept.
        DEVICE unsigned later_slot(Node node) const { return grid.slot(moved(ahead), node.u); }
    };
};

// The nodes that windows leave, column after column.
struct WindowedGrid : Windows {
    static constexpr int COLUMN_STEP = 0, PREFETCH_FRAMES = 8;

    int skew;

    struct Node {
        int t, u;
        Window before, own;  // Of the label that enters its column, and of the one that leaves it.
        int next_end;
    };

    DEVICE WindowedGrid(const Lattice& lattice, const Item& item)
        : Windows(lattice.windows_of(item)), skew(lattice.skew()) {}

    DEVICE Node node(int t, int u) const { return {t, u, (*this)[u - 1], (*this)[u], (*this)[u + 1].end}; }
    DEVICE unsigned slot(const Node& node) const { return node.before.origin + node.t; }

    DEVICE Neighbour source(const Node& to, Stride stride) const {
        const int t = to.t - stride.frames, width = stride.labels ? to.before.width() : 0;
        return {!stride.labels || t < to.before.end, t >= to.before.start, unsigned(to.before.origin + t - width),
                unsigned(width)};
    }

    DEVICE Neighbour target(const Node& from, Stride stride) const {
        const int t = from.t + stride.frames, width = stride.labels ? from.own.width() : 0;
        return {!stride.labels || from.t >= from.own.start, t < (stride.labels ? from.next_end : from.own.end),
                unsigned(from.before.origin + t + width), unsigned(width)};
    }

    template <bool IS_FORWARD> struct Front {
        const WindowedGrid& grid;
        int step, first, last;
        // The steps at which `first` and `last` next move. They are loaded ahead, off the sweep's dependent chain.
        int first_turn, last_turn;

        // These return a column's first step, and the step after its last.
        DEVICE int opening(int u) const { return grid[u - 1].start + grid.skew * u; }
        DEVICE int closing(int u) const { return grid[u].end + grid.skew * u; }

        DEVICE Front(const WindowedGrid& grid, int)
            : grid(grid), first(IS_FORWARD ? 0 : grid.labels), last(first),
              first_turn(closing(IS_FORWARD ? first : first - 1)), last_turn(opening(IS_FORWARD ? last + 1 : last)) {}

        // With a skew, either end moves by one column at most.
        DEVICE void enter(int next) {
            step = next;
            while (IS_FORWARD ? step >= first_turn : step < first_turn) {
                first_turn = IS_FORWARD ? closing(++first) : closing(--first - 1);
                if (grid.skew) break;
            }
            while (IS_FORWARD ? step >= last_turn : step < last_turn) {
                last_turn = IS_FORWARD ? opening(++last + 1) : opening(--last);
                if (grid.skew) break;
            }
        }
        DEVICE void leave() const {}

        DEVICE Node node(int u) const { return grid.node(step - grid.skew * u, u); }
        DEVICE unsigned later_slot(const Node& node) const {
            return node.before.origin + (IS_FORWARD ? min(node.t + PREFETCH_FRAMES, node.own.end - 1)
                                                    : max(node.t - PREFETCH_FRAMES, node.before.start));
        }
    };
};
