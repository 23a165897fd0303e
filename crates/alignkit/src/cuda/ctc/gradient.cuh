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

// A warp per frame adds up the posteriors of each class, and replaces the frame's slots by their gradients.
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

    const auto* columns = reinterpret_cast<const ColumnPosteriors<Real>*>(frames.lattice<Real>(b, t));
    Real of_blanks = 0, of_labels = 0;
#pragma unroll 4
    for (int u = lane; u <= item.labels; u += WARP) {
        const ColumnPosteriors<Real> column = columns[u];
        of_blanks += column.blank;
        of_labels += column.label;
    }
    of_blanks = group_sum<WARP>(of_blanks);
    // A frame's posteriors sum to 1. Dividing by their computed sum removes the sweeps' shared rounding drift.
    const Real factor = 1 / (of_blanks + group_sum<WARP>(of_labels));
    // The backward sweep pairs a label with the blank after it.
    columns += t < frames.middle_frame(item);

    const int *next_labels = frames.next_labels(b), *first_labels = frames.first_labels(b);
    const int slots = frames.slot_count(b), blank_slot = frames.blank_slot(b);
    Scaled<Real>* table = frames.table<Scaled<Real>>(b, t);
    for (int slot = lane; slot < slots; slot += WARP) {
        const Real probability = frames.adds_probabilities ? table[slot].value() : 0;
        const int first = first_labels[slot],
                  class_index = first >= 0 || slot == blank_slot ? frames.class_of(b, slot) : -1;
        Real posterior = slot == blank_slot ? of_blanks : 0;
        for (int u = first; u >= 0; u = next_labels[u]) posterior += columns[u].label;
        const SlotGradient<Real> gradient = {probability - posterior * factor, class_index};
        store_if(true, reinterpret_cast<SlotGradient<Real>*>(table + slot), gradient);
    }
}

struct CtcGradientArguments {
    Frames frames;
    Strided logits, gradient, upstream;
    SpanShape shape;
    int is_time_major, skip_nan;
};

// See row_gradient.cuh for the thread mapping. A row has many slots, so all threads share the corrections.
template <class T, bool IS_FLAT> DEVICE void ctc_gradient(const CtcGradientArguments& a) {
    typedef RealOf<T> Real;
    struct Row {
        const SlotGradient<Real>* slots;
        T* gradient;
        Real scale;
        int count;
    };
    __shared__ Row rows[SPAN_THREADS];
    const Frames& frames = a.frames;
    const Span<T, IS_FLAT> span(a.shape);
    Softmax<Real> softmax = Softmax<Real>::constant(0);
    Row own = {};
    const T* logits = nullptr;

    if (const i64 row = span.own_row(); row >= 0) {
        const unsigned minor_size = a.is_time_major ? frames.item_count : frames.max_frames;
        const int major = (unsigned long long)row / minor_size, minor = row - i64(major) * minor_size;
        const int b = a.is_time_major ? minor : major, t = a.is_time_major ? major : minor;
        const Item& item = frames.items[b];
        logits = a.logits.at<T>(b, t);
        own.gradient = a.gradient.at<T>(b, t);
        const GradientKind kind = t < item.frames ? item.gradient_kind(a.skip_nan) : ZERO_GRADIENT;
        if (kind == NAN_GRADIENT) softmax.scale = not_a_number<Real>();
        if (kind == POSTERIOR_GRADIENT) {
            own = {frames.table<SlotGradient<Real>>(b, t), own.gradient, upstream_scale<Real>(a.upstream, b, item),
                   frames.slot_count(b)};
            const RowSum<Real> sum = static_cast<const RowSum<Real>*>(frames.row_sums_data)[item.first_node + t];
            if (frames.adds_probabilities) softmax = {sum.top, sum.inverse_sum, infinity<Real>(), own.scale};
        }
    }
    rows[threadIdx.x] = own;
    span.write(softmax, IS_FLAT ? a.logits.at<T>(0) : logits, IS_FLAT ? a.gradient.at<T>(0) : own.gradient);

    // Each row gets an equal team of threads.
    const int team = SPAN_THREADS / span.row_count(), index = threadIdx.x / team;
    const Row row = rows[index];
    constexpr int BATCH = 4;
    for (int first = threadIdx.x - index * team; first < row.count; first += BATCH * team) {
        SlotGradient<Real> slots[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; ++i)
            slots[i] = first + i * team < row.count ? row.slots[first + i * team] : SlotGradient<Real>{0, -1};
#pragma unroll
        for (const SlotGradient<Real>& slot : slots) {
            if (span.has(index, slot.class_index)) row.gradient[slot.class_index] = narrow<T>(slot.value * row.scale);
        }
    }
}
