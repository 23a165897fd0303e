// What the backward kernels share.
//
// The live nodes, those that carry a gradient, are listed in row-major order and taken a chunk at a time.
#pragma once
#include "joint/joiner.cuh"
#include "rnnt/row_rule.cuh"

// Which of 32 columns of a frame are live, and how many live nodes come before them.
struct alignas(8) LiveWord {
    unsigned mask;
    int before;
};

// The factors of an item's gradients. `logits` and `sums` apply before those gradients are stored, and `inputs` at the
// end. Together they apply the upstream gradient while they keep f16 in its range.
struct Gains {
    f64 logits, sums, inputs;
};

struct Summary {
    f64 layer_gain;  // NaN if an item has diverged.
    int live_count;
    unsigned arrivals;              // For `meet_all_blocks`.
    unsigned long long drawn_jobs;  // For the blocks that add up lines.
};

struct Backward {
    Joiner joiner;
    Strided upstream;  // Of the loss. It is absent where the flows hold upstream gradients: see upstream.cuh.
    AnyTensor encoder_gradient, predictor_gradient, weight_gradient, bias_gradient;
    LiveWord* words;  // One more follows the last, and holds the count of all live nodes.
    int *group_starts, *live_nodes;
    Gains* gains;
    Summary* summary;
    // A chunk's activations, which the gradients of their sums replace, and the gradients of its logits. With few
    // classes the first is the `TransposedWeight` instead.
    void *hidden_data, *logit_gradient_data;
    void* sum_gains_data;  // `Gains::sums` for each of the chunk's rows.
    // The accumulators for the frames that straddle chunks, for the predictor, and for each split of the layer.
    void *carry_data, *predictor_sums_data, *weight_sums_data, *bias_sums_data;
    GradientOptions options;
    int has_bound, skip_nan, words_per_frame, word_count, splits, chunk_rows;

    template <class T> DEVICE Matrix<T> hidden() const {
        return {static_cast<Atom<T>*>(hidden_data), joiner.depth_atoms};
    }
    template <class T> DEVICE Matrix<T> logit_gradient() const {
        return {static_cast<Atom<T>*>(logit_gradient_data), joiner.class_atoms};
    }
};

struct Chunk {
    const Backward& a;
    int index;

    DEVICE int first_row() const { return index * a.chunk_rows; }
    DEVICE int rows() const { return min(uniform(a.summary->live_count) - first_row(), a.chunk_rows); }

    // The node in a row of the chunk, as its number in the padded batch.
    DEVICE unsigned listed(int row) const { return a.live_nodes[first_row() + row]; }

    DEVICE Place place(unsigned node) const {
        const unsigned frame = node / a.joiner.lattice.padded_width, b = frame / a.joiner.lattice.max_frames;
        return {int(b), int(frame - b * a.joiner.lattice.max_frames), int(node - frame * a.joiner.lattice.padded_width),
                true};
    }

    DEVICE Place node(int row) const { return place(listed(row)); }
};
