// Adds a chunk's gradients of the sums up along lines of the lattice, frames and columns, each in a fixed order.
//
// A warp takes a slab of the depth, an octet to a lane. `Rows` derives from `Lines`, and says where those gradients
// come from: its `add<LINE>(sums, row, node)` adds those of the chunk's rows that the lanes give. A lane whose row is
// not in the chunk gives none, and along a frame `node` lacks its column.
#pragma once
#include "joint/backward.cuh"
#include "predicated.cuh"

enum Line { FRAME, COLUMN };
constexpr int SLAB = WARP * OCTET;

// The items and the frames that a chunk has rows of. Frames are counted through the padded batch.
struct ChunkSpan {
    int rows, max_frames, first_item, last_item, first_frame, end_frame;

    DEVICE ChunkSpan(const Chunk& chunk) : rows(chunk.rows()), max_frames(chunk.a.joiner.lattice.max_frames) {
        const Place first = chunk.node(0), last = chunk.node(rows - 1);
        first_item = uniform(first.b), last_item = uniform(last.b);
        first_frame = uniform(first.b * max_frames + first.t), end_frame = uniform(last.b * max_frames + last.t + 1);
    }

    DEVICE int items() const { return last_item - first_item + 1; }
    DEVICE int frames() const { return end_frame - first_frame; }
    DEVICE int most_frames() const { return min(max_frames, frames()); }
    DEVICE int first_of(int b) const { return max(b * max_frames, first_frame); }
    DEVICE int end_of(int b) const { return min((b + 1) * max_frames, end_frame); }
};

template <class T, class Rows> struct Lines {
    typedef RealOf<T> Real;

    const Backward& a;
    Chunk chunk;
    int row_count, column;  // The first of this lane's octet.

    DEVICE static int lane() { return threadIdx.x % WARP; }
    DEVICE bool has_octet() const { return column < a.joiner.padded_depth<T>(); }
    DEVICE const Rows& rows() const { return static_cast<const Rows&>(*this); }

    DEVICE static void add_stored(Real (&sums)[OCTET], const Real* stored) {
        Real values[OCTET];
        Octet<Real>::load(stored).unpack(values);
#pragma unroll
        for (int i = 0; i < OCTET; ++i) sums[i] += values[i];
    }

    // Writes the encoder's gradient for frame t, from the chunk's rows `first` to `end`. The sum of a frame that
    // straddles chunks is carried from each to the next.
    DEVICE void of_frame(int b, int t, int first, int end, Real gain) const {
        Real sums[OCTET] = {};
#pragma unroll 1
        for (int row = max(first, 0); row < min(end, row_count); row += WARP)
            rows().template add<FRAME>(sums, row + lane() < end ? row + lane() : -1, {b, t});
        if (!has_octet()) return;
        auto carry = [&](int index) {
            return static_cast<Real*>(a.carry_data) + index % 2 * a.joiner.padded_depth<T>() + column;
        };
        if (first < 0) add_stored(sums, carry(chunk.index - 1));
        if (end > row_count) return Octet<Real>::of(sums).store(carry(chunk.index));
        a.encoder_gradient.store_octet(sums, gain, b, t, column, a.joiner.depth);
    }

    // Calls `of_frame` for frames `first` to `end` of the batch. Each lane looks up the rows of one.
    DEVICE void of_frames(int first, int end) const {
#pragma unroll 1
        for (; first < end; first += WARP) {
            const int frame = min(first + lane(), end - 1), b = frame / a.joiner.lattice.max_frames;
            const int t = frame - b * a.joiner.lattice.max_frames;
            const int start = a.words[frame * a.words_per_frame].before - chunk.first_row();
            const int stop = a.words[(frame + 1) * a.words_per_frame].before - chunk.first_row();
            const Real gain = a.gains[b].inputs;
#pragma unroll 1
            for (unsigned left = __ballot_sync(ALL_LANES, first + lane() < end && start < stop); left;
                 left &= left - 1) {
                auto own = [&](auto value) { return __shfl_sync(ALL_LANES, value, __ffs(left) - 1); };
                of_frame(own(b), own(t), own(start), own(stop), own(gain));
            }
        }
    }

    // Adds to the predictor's gradient for column u of item b, over frames `first` to `end` of the batch. Each lane
    // looks up LOOKUPS frames at once.
    DEVICE void of_column(int b, int u, int first, int end) const {
        constexpr int RUNS = Rows::LOOKUPS;
        const Lattice& lattice = a.joiner.lattice;
        if (u > lattice.items[b].labels || lattice.items[b].frames == 0) return;
        const Windows windows = lattice.windows_of(lattice.items[b]);
        first = max(first, b * lattice.max_frames + (lattice.windows ? windows[u - 1].start : 0));
        end = min(end, b * lattice.max_frames + (lattice.windows ? windows[u].end : windows.frames));
        Real* total = static_cast<Real*>(a.predictor_sums_data) +
                      i64(b * lattice.padded_width + u) * a.joiner.padded_depth<T>() + column;
        Real sums[OCTET] = {};
        if (first < end && has_octet()) add_stored(sums, total);
#pragma unroll 1
        for (int frame = first; frame < end; frame += RUNS * WARP) {
            LiveWord words[RUNS] = {};
#pragma unroll
            for (int i = 0; i < RUNS; ++i) {
                const int own = frame + i * WARP + lane();
                load_if(own < end, a.words + i64(own) * a.words_per_frame + u / WARP, words[i]);
            }
#pragma unroll 1
            for (int run = 0; run < RUNS && frame + run * WARP < end; ++run) {
                const unsigned bit = 1u << u % WARP;
                const int row =
                    words[0].mask & bit ? words[0].before + __popc(words[0].mask & (bit - 1)) - chunk.first_row() : -1;
#pragma unroll
                for (int i = 1; i < RUNS; ++i) words[i - 1] = words[i];
                rows().template add<COLUMN>(sums, row, {b, frame + run * WARP + lane() - b * lattice.max_frames, u});
            }
        }
        if (first < end && has_octet()) Octet<Real>::of(sums).store(total);
    }
};
