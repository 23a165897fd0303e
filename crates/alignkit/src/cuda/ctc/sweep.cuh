// Alpha and beta in one lattice's room: a block per item and direction, and a thread per column.
//
// In a first launch the two sweeps run from the ends to the middle frame, storing their states. There the total is
// known. In a second launch each runs on through the other's half, and replaces what it finds there by posteriors.
// The backward sweep is the forward one with frames and labels reversed. Values pass between columns as relay.cuh
// describes, and an item wider than the block is swept in strips of columns.
#pragma once
#include "ctc/frames.cuh"
#include "predicated.cuh"
#include "relay.cuh"

template <class Real> constexpr int CTC_CHUNK = sizeof(Real) == 4 ? 8 : 4;

template <class Real> struct States {
    Scaled<Real> blank, label;

    // The topology: the probability of arriving in this column's states, given the label in the column before.
    DEVICE States arriving(Scaled<Real> left_label, bool may_skip) const {
        const Scaled<Real> to_blank = blank + left_label;
        return {to_blank, label + Scaled<Real>::select(may_skip, to_blank, blank)};
    }
};

template <class Real, bool IS_SECOND> struct CtcStrip {
    typedef Scaled<Real> Number;
    static constexpr int CHUNK = CTC_CHUNK<Real>;

    const Frames& frames;
    Relay<Real, CHUNK> relay;
    int b;
    bool is_forward;
    int first;  // The columns that earlier strips have swept.

    struct Step {
        States<Real> emitted, stored;
    };

    DEVICE void run(Number inverse_total) const {
        const Item& item = frames.items[b];
        const int width = item.width(), labels = item.labels, middle = frames.middle_frame(item);
        const int column = first + threadIdx.x, direction = is_forward ? 1 : -1;
        const int count = is_forward == IS_SECOND ? item.frames - middle : middle;
        const int first_frame = IS_SECOND ? middle - !is_forward : is_forward ? 0 : item.frames - 1;
        const unsigned own_count = column < width ? count : 0, label_count = column < labels ? count : 0;
        const int blank = is_forward ? column : labels - column, label = blank - !is_forward;
        const bool may_skip =
            column > 0 && column < labels && frames.targets(b)[label] != frames.targets(b)[label - direction];

        // Each of these is at the frame of this thread's next load or store.
        int loading = -relay.lag(), storing = loading;
        const int own_frame = first_frame + direction * loading;
        const i64 table_step = direction * frames.slot_count(b), lattice_step = 2 * i64(direction) * width;
        const Number* blank_slot = opaque(frames.table<Number>(b, own_frame) + frames.blank_slot(b));
        const Number* label_slot =
            opaque(frames.table<Number>(b, own_frame) + (column < labels ? frames.label_slot(b, label) : 0));
        Number* blank_entry = opaque(frames.lattice<Real>(b, own_frame) + blank);
        const Number* stored_entry = blank_entry;
        const int to_label_entry = width + label - blank;
        const bool has_lattice = frames.lattice_data;

        auto load = [&](Step(&chunk)[CHUNK]) {
#pragma unroll
            for (Step& step : chunk) {
                load_if(unsigned(loading) < own_count, blank_slot, step.emitted.blank);
                load_if(unsigned(loading) < label_count, label_slot, step.emitted.label);
                if (IS_SECOND) {
                    load_if(unsigned(loading) < own_count, stored_entry, step.stored.blank);
                    load_if(unsigned(loading) < label_count, stored_entry + to_label_entry, step.stored.label);
                }
                ++loading, blank_slot += table_step, label_slot += table_step, stored_entry += lattice_step;
            }
        };

        Number* const paused = frames.middle<Real>(b, is_forward) + column;
        States<Real> states = {column == 0 ? Number::one() : Number::zero(), Number::zero()};
        if (IS_SECOND && column < width) states = {paused[0], paused[width]};
        // The last label of a strip, before each frame. A thread only reads back what it wrote itself.
        Number* const carry = static_cast<Number*>(frames.carry_data) + item.first_node + first_frame;
        auto inflow = [&](int step) { return first > 0 && step < count ? carry[direction * step] : Number::zero(); };

        auto step_through = [&](const Step(&chunk)[CHUNK], int parity, int step) {
#pragma unroll
            for (int i = 0; i < CHUNK; ++i) {
                const bool is_active = unsigned(storing) < own_count;
                const States<Real> arriving = states.arriving(relay.pass(states.label, parity, i), may_skip);
                const States<Real> after = {arriving.blank * chunk[i].emitted.blank,
                                            arriving.label * chunk[i].emitted.label};
                if (IS_SECOND) {
                    const ColumnPosteriors<Real> posteriors = {
                        (after.blank * chunk[i].stored.blank * inverse_total).value(),
                        (after.label * chunk[i].stored.label * inverse_total).value()};
                    store_if(is_active, reinterpret_cast<ColumnPosteriors<Real>*>(blank_entry), posteriors);
                } else {
                    store_if(is_active && has_lattice, blank_entry, arriving.blank);
                    store_if(unsigned(storing) < label_count && has_lattice, blank_entry + to_label_entry,
                             arriving.label);
                }
                states = {Number::select(is_active, after.blank, states.blank),
                          Number::select(is_active, after.label, states.label)};
                ++storing, blank_entry += lattice_step;
            }
            // Mantissas grow at most 6-fold in a step, so once a chunk is enough.
            states = {states.blank.normalised(), states.label.normalised()};
            relay.end_chunk(parity, [&](int i) { return inflow(step + CHUNK + i); });
            const int passed = step + threadIdx.x - relay.longest_lag();
            if (first + relay.threads < width && threadIdx.x < CHUNK && unsigned(passed) < count) {
                carry[direction * passed] = relay.outflow(parity, threadIdx.x);
            }
        };

        // The last column has no label, and keeps these zeros.
        Step even[CHUNK], odd[CHUNK];
#pragma unroll
        for (int i = 0; i < CHUNK; ++i)
            even[i] = odd[i] = {{Number::zero(), Number::zero()}, {Number::zero(), Number::zero()}};
        load(even);
        relay.start(inflow);
        for (int step = 0, end = count + relay.longest_lag(); step < end; step += 2 * CHUNK) {
            load(odd);
            step_through(even, 0, step);
            if (step + CHUNK >= end) break;
            load(even);
            step_through(odd, 1, step + CHUNK);
        }
        if (!IS_SECOND && column < width) paused[0] = states.blank, paused[width] = states.label;
    }
};

// The total, from where the two sweeps meet. Every warp computes it, to the same bits.
template <class Real> DEVICE Scaled<Real> total_at_middle(const Frames& frames, int b) {
    typedef Scaled<Real> Number;
    const int labels = frames.items[b].labels, width = labels + 1;
    const Number *forward = frames.middle<Real>(b, true), *backward = frames.middle<Real>(b, false);
    const int* targets = frames.targets(b);
    Number total = Number::zero();
#pragma unroll 4
    for (int u = threadIdx.x % WARP; u < width; u += WARP) {
        const bool may_skip = u > 0 && u < labels && targets[u] != targets[u - 1];
        const States<Real> states = {forward[u], forward[width + u]};
        const States<Real> arriving = states.arriving(u > 0 ? forward[width + u - 1] : Number::zero(), may_skip);
        const Number onward_label = u < labels ? backward[width + labels - 1 - u] : Number::zero();
        total = (total + (arriving.blank * backward[labels - u] + arriving.label * onward_label)).normalised();
    }
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        total = total + Number::of(__shfl_down_sync(ALL_LANES, total.mantissa, distance),
                                   __shfl_down_sync(ALL_LANES, total.exponent, distance));
    }
    return Number::of(__shfl_sync(ALL_LANES, total.mantissa, 0), __shfl_sync(ALL_LANES, total.exponent, 0))
        .normalised();
}

// Builds the lists of the labels that share a class, so that their posteriors are added in a fixed order.
DEVICE void link_labels(const Frames& frames, int b) {
    const int labels = frames.items[b].labels;
    const int* targets = frames.targets(b);
    auto find = [&](int wanted, int u) {
        while (u < labels && targets[u] != wanted) ++u;
        return u < labels ? u : -1;
    };
    for (int u = threadIdx.x; u < labels; u += blockDim.x) frames.next_labels(b)[u] = find(targets[u], u + 1);
    for (int slot = threadIdx.x; slot < frames.slot_count(b); slot += blockDim.x) {
        const int first = find(frames.class_of(b, slot), 0);
        frames.first_labels(b)[slot] = frames.has_class_slots || first == slot ? first : -1;
    }
}

// Blocks come in runs of one per item: forward, backward, and in the first launch those that link the labels.
template <class Real, bool IS_SECOND> DEVICE void ctc_sweep(const Frames& frames) {
    typedef Relay<Real, CTC_CHUNK<Real>> Neighbours;
    __shared__ typename Neighbours::Buffer buffer;
    const int b = blockIdx.x % frames.item_count, role = blockIdx.x / frames.item_count;
    Item& item = frames.items[b];
    if (item.frames == 0 || item.flags) return;
    if (role == 2) return link_labels(frames, b);
    const int width = item.width(), threads = min(blockDim.x, (width + WARP - 1) / WARP * WARP);
    if (threadIdx.x >= threads) return;
    Scaled<Real> total = Scaled<Real>::one();
    if (IS_SECOND) {
        total = total_at_middle<Real>(frames, b);
        if (role == 0 && threadIdx.x == 0) item.total_mantissa = total.mantissa, item.total_exponent = total.exponent;
        if (!frames.lattice_data || total.exponent < MIN_EXPONENT) return;
    }
    for (int first = 0; first < width; first += threads) {
        CtcStrip<Real, IS_SECOND>{frames, {buffer, threads}, b, role == 0, first}.run(total.inverse());
    }
}
