// How the GPU stores an RNN-T lattice, and the posteriors that follow from it.
#pragma once
#include "item.cuh"
#include "row_sum.cuh"

enum Topology { REGULAR, MODIFIED, CONSTRAINED };

template <class Real> struct alignas(16) Arcs {
    Scaled<Real> label, blank;
};

// Node (t, u) of item b. It is padding unless `is_node`.
struct Place {
    int b, t, u;
    bool is_node;
};

// The posteriors of the arcs that read one node's scores. Under the constrained topology, `paying` is the label arc
// of (t, u - 1), which pays this node's blank score. `others` is that of any big blanks.
template <class Real> struct Flow {
    Real label, blank, paying, others;

    DEVICE bool is_live(Real skip_below) const {
        const Real occupancy = label + blank + paying + others;
        return occupancy != 0 && occupancy >= skip_below;
    }
    // What flows back into the two scores. `boost` is FastEmit's factor.
    DEVICE Real label_weight(Real boost) const { return boost * label; }
    DEVICE Real blank_weight(Real boost) const { return blank + boost * paying; }
};

struct Lattice {
    Item* items;
    const int* labels;
    // Row sums are row-major and the rest is stored by `slot`. What is not kept is null.
    // Short rows leave the room for their sums unwritten.
    void *arcs_data, *alpha_data, *beta_data, *row_sums_data;
    // With jumps: a plane for each of their scores, and row-major records that `share_out` writes.
    void *extras_data, *records_data;
    int* band_starts;
    i64 rows;                         // Of the source.
    Divisor row_frames, row_columns;  // The source's second and third axes, unless it is packed.
    int item_count, max_frames;
    int padded_width;  // 0 for packed rows
    int topology;
    f64 delay_penalty;
    int has_jumps, extras;
    int band;  // 0 unless the rows are banded

    template <class Real> DEVICE Arcs<Real>* arcs() const { return static_cast<Arcs<Real>*>(arcs_data); }
    template <class Real> DEVICE Scaled<Real>* alpha() const { return static_cast<Scaled<Real>*>(alpha_data); }
    template <class Real> DEVICE Scaled<Real>* beta() const { return static_cast<Scaled<Real>*>(beta_data); }
    template <class Real> DEVICE RowSum<Real>& row_sum(const Item& item, int t, int u) const {
        return static_cast<RowSum<Real>*>(row_sums_data)[item.node(t, u)];
    }

    template <class Real> DEVICE Scaled<Real>* extra(int index) const {
        return static_cast<Scaled<Real>*>(extras_data) + index * rows;
    }
    template <class Real> DEVICE Real* record(const Item& item, int t, int u) const {
        return static_cast<Real*>(records_data) + item.node(t, u) * (FLOW_FIELDS + extras);
    }

    // The sweep step that visits (t, u) is t + skew * u: every arc leads from one step to the next.
    DEVICE int skew() const { return topology == REGULAR; }

    // Where node (t, u) is stored. A step's nodes are adjacent, and wrapping steps around T wastes no room.
    DEVICE i64 slot(const Item& item, int t, int u) const {
        return item.node(unsigned(t + skew() * u) % unsigned(item.frames), u);
    }

    // Row `row` of a [B, frames, width] grid.
    DEVICE Place locate_padded(i64 row, const Divisor& frames, const Divisor& width) const {
        const int u = width.take_remainder(row), t = frames.take_remainder(row), b = row;
        return {b, t, u, t < items[b].frames && u <= items[b].labels};
    }

    DEVICE int* starts(int b) const { return band_starts + i64(b) * max_frames; }

    // Row `row` of the source.
    DEVICE Place locate(i64 row) const {
        if (padded_width) {
            Place place = locate_padded(row, row_frames, row_columns);
            if (band && place.is_node)
                place.u += starts(place.b)[place.t], place.is_node = place.u <= items[place.b].labels;
            return place;
        }
        // Empty items share their first node with the next one, so the last match is the right one.
        int b = 0;
        for (int count = item_count; count > 1; count -= count / 2) {
            if (items[b + count / 2].first_node <= row) b += count / 2;
        }
        if (item_count == 0 || items[b].frames == 0) return {};
        const unsigned long long position = row - items[b].first_node;
        const int t = position / unsigned(items[b].width());
        return {b, t, int(position - i64(t) * items[b].width()), true};
    }

    template <class T> DEVICE T* row_of(const Strided& logits, i64 row, Place place) const {
        const int column = band ? row - (i64(place.b) * max_frames + place.t) * band : place.u;
        return padded_width ? logits.at<T>(place.b, place.t, column) : logits.at<T>(row);
    }

    // The label that leaves a node, or -1.
    DEVICE int label_of(const Item& item, int u) const { return u < item.labels ? labels[item.first_label + u] : -1; }

    // What the delay penalty adds to the label arcs of frame t.
    DEVICE f64 delay(const Item& item, int t) const { return delay_penalty * (0.5 * (item.frames - 1) - t); }

    // The probability of a node's label or blank, from its stored arc.
    template <class Real> DEVICE Real probability(const Item& item, int t, int u, bool is_label) const {
        const Arcs<Real> own = arcs<Real>()[slot(item, t, u)];
        if (!is_label || __double_as_longlong(delay_penalty) == 0)
            return Scaled<Real>::select(is_label, own.label, own.blank).value();
        const f64 undone = -delay(item, t);
        return own.label.exponent < MIN_EXPONENT
                   ? 0
                   : (own.label * Scaled<Real>::from_log(undone, undone - Real(undone), 1)).value();
    }

    // Stores a node's arcs, each exp(score - top) * factor, and flags its item for scores that no lattice can hold.
    // The last column's label score is -inf.
    template <class Real> DEVICE void store_arcs(Place place, Real label, Real blank, Real top, Real factor) const {
        Item& item = items[place.b];
        const Admission<Real> admission(item, top, factor);
        unsigned flags = 0;
        Arcs<Real> arcs = {Scaled<Real>::zero(), admission.probability(blank, flags)};
        if (__double_as_longlong(delay_penalty) == 0) {
            arcs.label = admission.probability(label, flags);
        } else {
            const f64 bonus = delay(item, place.t);
            const f64 score = (f64(label) - top) + bonus;
            if (admission.admits(label, bonus, flags))
                arcs.label = Scaled<Real>::from_log(score, score - Real(score), factor);
        }
        this->arcs<Real>()[slot(item, place.t, place.u)] = arcs;
        if (flags) atomicOr(&item.flags, flags);
    }

    // False for most nodes whose flow is not live, from half the loads of the flow itself.
    template <class Real> DEVICE bool may_be_live(const Item& item, int t, int u, Real skip_below) const {
        if (topology == CONSTRAINED) return true;
        const i64 here = slot(item, t, u);
        const Scaled<Real> through = alpha<Real>()[here].normalised() * beta<Real>()[here].normalised();
        // Leaving out the total's mantissa, which is at least 1, can only raise the occupancy.
        return 2 * Scaled<Real>::of(through.mantissa, through.exponent - item.total_exponent).value() >= skip_below;
    }

    // All loads come first and depend on nothing but the item, so they cost one latency together.
    template <class Real> DEVICE Flow<Real> flow(const Item& item, int t, int u) const {
        typedef Scaled<Real> Number;
        if (has_jumps) {
            const Real* own = record<Real>(item, t, u);
            return {own[0], own[1], 0, own[2]};
        }
        const int step = unsigned(t + skew() * u) % unsigned(item.frames);
        const i64 here = item.node(step, u), next = item.node(step + 1 == item.frames ? 0 : step + 1, u);
        const bool has_label = u < item.labels, is_last_frame = t + 1 == item.frames;
        const Arcs<Real> own = arcs<Real>()[here];
        const Number before = alpha<Real>()[here];
        Number below = has_label ? Number::zero() : Number::one();
        Number across = u + 1 == item.labels ? Number::one() : Number::zero();
        if (!is_last_frame) below = beta<Real>()[next];
        if (has_label && (skew() || !is_last_frame)) across = beta<Real>()[next + 1];

        const Number inverse_total = item.total<Real>().inverse();
        const Number after_blank = (own.blank * below).normalised();
        Real paying = 0;
        if (topology == CONSTRAINED) {
            if (has_label) across = arcs<Real>()[here + 1].blank * across;
            if (u > 0)
                paying =
                    (alpha<Real>()[here - 1].normalised() * arcs<Real>()[here - 1].label * after_blank * inverse_total)
                        .value();
        }
        const Number share = before.normalised() * inverse_total;
        return {has_label ? (share * (own.label * across).normalised()).value() : 0, (share * after_blank).value(),
                paying};
    }
};
