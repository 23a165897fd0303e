// The steps of a sweep with a thread per column, and the rows in which a column finds its nodes.
//
// An item wider than the block is swept in strips of columns, one after another. Threads are numbered in the direction
// of the sweep, so that values always pass from thread i to thread i + 1 (relay.cuh).
#pragma once
#include "relay.cuh"
#include "rnnt/lattice.cuh"

// The threads of a block that sweep this item.
DEVICE int strip_threads(const Item& item) { return min(blockDim.x, (item.width() + WARP - 1) / WARP * WARP); }

// Follows a column through the steps, and through the rows in which they are stored.
template <bool IS_FORWARD> struct StepCursor {
    int frame;  // Counted in the direction of the sweep; outside [0, frames) the column is idle.
    unsigned row_start, frames;

    DEVICE bool is_active() const { return unsigned(frame) < frames; }
    // Of the two candidates, the one outside the item is the larger as an unsigned number.
    DEVICE void advance(unsigned stride, unsigned nodes, int steps = 1) {
        frame += steps;
        row_start = IS_FORWARD ? min(row_start + stride, row_start + (stride - nodes))
                               : min(row_start - stride, row_start + (nodes - stride));
    }
};

// This thread's column of the strip that follows `first` others.
template <class Neighbours, int SKEW, bool IS_FORWARD> struct StripColumn {
    static constexpr int CHUNK = Neighbours::CHUNK, PREFETCH_CHUNKS = 2;
    static_assert(WARP % (2 * CHUNK) == 0);

    int width, u, first_step;
    unsigned nodes, chunk_stride;
    typename Neighbours::Steps steps;
    StepCursor<IS_FORWARD> loading, storing, fetching;

    DEVICE StripColumn(const Item& item, const Neighbours& relay, int first) {
        const int frames = item.frames, lane = threadIdx.x;
        width = item.width(), nodes = unsigned(frames) * width;
        const int columns = min(relay.threads, width - first);
        u = IS_FORWARD ? first + lane : item.labels - first - lane;
        // A later strip's first node gets its alpha in the step before that node is visited.
        first_step = IS_FORWARD && first > 0 ? -SKEW : 0;
        // The skew makes a warp's columns start late and end early. A step on either side passes values on.
        steps.all = frames + SKEW * (columns - 1) - first_step;
        const int skewed = SKEW * WARP * relay.own_warp();
        steps.end = min(frames + skewed + WARP - first_step, steps.all);
        steps.first = min(max(skewed - 2 * CHUNK, 0), steps.end / (2 * CHUNK) * (2 * CHUNK));
        auto cursor_at = [&](int step) {
            const int row = IS_FORWARD ? SKEW * first + step : frames - 1 + SKEW * (item.labels - first) - step;
            return StepCursor<IS_FORWARD>{step - SKEW * lane, unsigned((row % frames + frames) % frames) * width,
                                          lane < columns ? unsigned(frames) : 0};
        };
        storing = loading = cursor_at(first_step + steps.first);
        // A chunk is too short to cover device memory's latency, so scores are first fetched into L2. The lanes that
        // share a line of the cache each take it for another step.
        fetching = cursor_at(first_step + steps.first + PREFETCH_CHUNKS * CHUNK + lane % CHUNK);
        chunk_stride = CHUNK % frames * unsigned(width);
    }

    DEVICE void advance(StepCursor<IS_FORWARD>& cursor) const { cursor.advance(width, nodes); }
    DEVICE void advance_fetching() { fetching.advance(chunk_stride, nodes, CHUNK); }
};
