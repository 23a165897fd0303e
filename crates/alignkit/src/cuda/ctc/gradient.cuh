// From the states' posteriors to the table, and from the table back to the logits.
#pragma once
#include "batch.cuh"
#include "ctc/frames.cuh"
#include "predicated.cuh"
#include "row_gradient.cuh"
#include "row_sum.cuh"

struct CtcCollectArguments {
    Frames frames;
    FinishArguments finish;
};

// A warp per frame adds up the posteriors of each class, and puts the sums where the table was, as plain numbers.
// Of the slots that share a class, all but the first get 0.
// The first block writes the loss instead, since a launch of its own would cost the host more than that work.
template <class Real> DEVICE void ctc_collect(const CtcCollectArguments& a) {
    if (blockIdx.x == 0) return finish(a.finish);
    const Frames& frames = a.frames;
    const i64 row = (global_thread() - REDUCE_THREADS) / WARP;
    if (row >= frames.rows) return;
    const int b = (unsigned long long)row / unsigned(frames.max_frames), t = row - i64(b) * frames.max_frames,
              lane = threadIdx.x % WARP;
    const Item& item = frames.items[b];
    if (t >= item.frames || item.gradient_kind(true) != POSTERIOR_GRADIENT) return;

    constexpr int BATCH = 4;
    const auto* columns = reinterpret_cast<const ColumnPosteriors<Real>*>(frames.lattice<Real>(b, t));
    Real of_blanks = 0, of_labels = 0;
    for (int first = lane; first <= item.labels; first += BATCH * WARP) {
        ColumnPosteriors<Real> own[BATCH] = {};
#pragma unroll
        for (int i = 0; i < BATCH; ++i) load_if(first + i * WARP <= item.labels, columns + first + i * WARP, own[i]);
#pragma unroll
        for (const ColumnPosteriors<Real>& column : own) of_blanks += column.blank, of_labels += column.label;
    }
    of_blanks = group_sum<WARP>(of_blanks);
    // A frame's posteriors sum to 1. Dividing by their computed sum removes the sweeps' shared rounding drift.
    const Real factor = 1 / (of_blanks + group_sum<WARP>(of_labels));
    // The backward sweep pairs a label with the blank after it.
    columns += t < frames.middle_frame(item);

    const int *next_labels = frames.next_labels(b), *first_labels = frames.first_labels(b);
    const int slots = frames.slot_count(b), blank_slot = frames.blank_slot(b);
    Real* table = frames.table<Real>(b, t);
    for (int slot = lane; slot < slots; slot += WARP) {
        Real posterior = slot == blank_slot ? of_blanks : 0;
        for (int u = first_labels[slot]; u >= 0; u = next_labels[u]) posterior += columns[u].label;
        table[slot] = posterior * factor;
    }
}

struct CtcGradientArguments {
    Frames frames;
    Strided logits, gradient, upstream;
    SpanShape shape;
    int is_time_major, skip_nan;
};

// See row_gradient.cuh for the thread mapping. A row has many slots, so all threads share in placing them.
template <class T, bool IS_FLAT> DEVICE void ctc_gradient(const CtcGradientArguments& a) {
    typedef RealOf<T> Real;
    struct Row {
        const Real* posteriors;
        const int* targets;
        Real scale;
        int slots;
    };
    __shared__ Row rows[SPAN_THREADS];
    const Frames& frames = a.frames;
    const Span<T, IS_FLAT> span(a.shape);
    Softmax<Real> softmax = Softmax<Real>::constant(0);
    Row own = {};
    const T* logits = nullptr;
    T* gradient = nullptr;

    if (const i64 row = span.own_row(); row >= 0) {
        const unsigned minor_size = a.is_time_major ? frames.item_count : frames.max_frames;
        const int major = (unsigned long long)row / minor_size, minor = row - i64(major) * minor_size;
        const int b = a.is_time_major ? minor : major, t = a.is_time_major ? major : minor;
        const Item& item = frames.items[b];
        logits = a.logits.at<T>(b, t);
        gradient = a.gradient.at<T>(b, t);
        const GradientKind kind = t < item.frames ? item.gradient_kind(a.skip_nan) : ZERO_GRADIENT;
        if (kind == NAN_GRADIENT) softmax.scale = not_a_number<Real>();
        if (kind == POSTERIOR_GRADIENT) {
            own = {frames.table<Real>(b, t), frames.targets(b), upstream_scale<Real>(a.upstream, b, item),
                   frames.slot_count(b)};
            const RowSum<Real> sum = static_cast<const RowSum<Real>*>(frames.row_sums_data)[item.first_node + t];
            if (frames.adds_probabilities) softmax = {sum.top, sum.inverse_sum, infinity<Real>(), own.scale};
        }
    }
    rows[threadIdx.x] = own;
    auto take = [&](Real* taken) {
        // Each row gets an equal team of threads.
        const int team = SPAN_THREADS / span.row_count(), index = threadIdx.x / team;
        const Row row = rows[index];
        constexpr int BATCH = 4;
        for (int first = threadIdx.x - index * team; first < row.slots; first += BATCH * team) {
            Real posteriors[BATCH];
            int classes[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const int slot = first + i * team;
                posteriors[i] = slot < row.slots ? row.posteriors[slot] : 0;
                classes[i] = frames.has_class_slots ? slot : slot + 1 < row.slots ? row.targets[slot] : frames.blank;
            }
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                if (posteriors[i] != 0 && span.has(index, classes[i]))
                    taken[span.position(index, classes[i])] = posteriors[i] * row.scale;
            }
        }
        return row.slots > 0;
    };
    span.write_less(softmax, IS_FLAT ? a.logits.at<T>(0) : logits, IS_FLAT ? a.gradient.at<T>(0) : gradient, take);
}
