// How the GPU stores an RNN-T lattice, and the posteriors that follow from it.
#pragma once
#include "rnnt/addressing.cuh"
#include "rnnt/modifiers.cuh"
#include "rnnt/normaliser.cuh"
#include "rnnt/topology.cuh"

struct Lattice : Addressing {
    const int* labels;
    // Row sums are stored by `node` and the rest is stored by `slot`. What is not kept is null.
    // Short rows leave the room for their sums unwritten.
    void *arcs_data, *alpha_data, *beta_data, *row_sums_data;
    // Each duration or big blank has a plane of scores. A lattice with a table of moves also has a record for each
    // node, with the posteriors that alpha and beta alone do not give.
    void *jump_scores_data, *records_data;
    Topology topology;
    ArcModifiers modifiers;

    template <class Real> DEVICE Arcs<Real>* arcs() const { return static_cast<Arcs<Real>*>(arcs_data); }
    template <class Real> DEVICE Scaled<Real>* alpha() const { return static_cast<Scaled<Real>*>(alpha_data); }
    template <class Real> DEVICE Scaled<Real>* beta() const { return static_cast<Scaled<Real>*>(beta_data); }
    template <class Real> DEVICE RowSum<Real>& row_sum(const Item& item, int t, int u) const {
        return static_cast<RowSum<Real>*>(row_sums_data)[node(item, t, u)];
    }

    DEVICE int jump_count() const { return topology.jump_count; }
    template <class Real> DEVICE Scaled<Real>* jump_scores(int index) const {
        return static_cast<Scaled<Real>*>(jump_scores_data) + index * nodes;
    }
    template <class Real> DEVICE Real* record(const Item& item, int t, int u) const {
        return static_cast<Real*>(records_data) + slot(item, t, u) * (FLOW_FIELDS + jump_count());
    }

    // A joiner leaves its durations' logits in the room of the records, until `score_jumps` has read them.
    template <class Real> DEVICE Real* duration_logits(const Item& item, int t, int u) const {
        return static_cast<Real*>(records_data) + slot(item, t, u) * jump_count();
    }

    DEVICE int skew() const { return topology.skew; }

    // Where node (t, u) is stored. Without windows a step's nodes are adjacent, and wrapping steps around T wastes no
    // room.
    DEVICE i64 slot(const Item& item, int t, int u) const {
        return position(item, t, u, unsigned(t + skew() * u) % unsigned(item.frames));
    }

    // Lists the nodes as `nth_node` does, but so that neighbouring indices have neighbouring slots.
    DEVICE Place nth_slot(i64 index) const {
        Place place = nth_node(index);
        if (windows || !place.is_node) return place;
        const int frames = items[place.b].frames;
        place.t -= skew() * place.u % frames;
        if (place.t < 0) place.t += frames;
        return place;
    }

    // The label that leaves a node, or -1.
    DEVICE int label_of(const Item& item, int u) const { return u < item.labels ? labels[item.first_label + u] : -1; }

    // The probability that the normaliser gave a node's label or blank, from its stored arc.
    template <class Real> DEVICE Real probability(const Item& item, int t, int u, bool is_label) const {
        const Arcs<Real> own = arcs<Real>()[slot(item, t, u)];
        if (!is_label || modifiers.are_off()) return Scaled<Real>::select(is_label, own.label, own.blank).value();
        const f64 undone = -modifiers.label_bonus(item, t);
        return own.label.exponent < MIN_EXPONENT
                   ? 0
                   : (own.label * Scaled<Real>::from_log(undone, undone - Real(undone), 1)).value();
    }

    // Stores a node's arcs, and flags its item for scores that no lattice can hold.
    template <class Real> DEVICE void store_arcs(Place place, ArcScores<Real> scores) const {
        Item& item = items[place.b];
        const Admission<Real> admission(item, scores.top, scores.factor);
        unsigned flags = 0;
        Arcs<Real> arcs = {Scaled<Real>::zero(), admission.probability(scores.blank, flags)};
        if (modifiers.are_off()) {
            arcs.label = admission.probability(scores.label, flags);
        } else {
            const f64 bonus = modifiers.label_bonus(item, place.t);
            const f64 score = (f64(scores.label) - scores.top) + bonus;
            if (admission.admits(scores.label, bonus, flags))
                arcs.label = Scaled<Real>::from_log(score, score - Real(score), scores.factor);
        }
        this->arcs<Real>()[slot(item, place.t, place.u)] = arcs;
        if (flags) atomicOr(&item.flags, flags);
    }

    // A cheap bound on `Flow::is_live`: it rules out most nodes without a gradient, with half the loads of `flow`.
    template <class Real> DEVICE bool may_be_live(const Item& item, int t, int u, Real skip_below) const {
        if (topology.pays_blank) return true;
        const i64 here = slot(item, t, u);
        const Scaled<Real> through = alpha<Real>()[here].normalised() * beta<Real>()[here].normalised();
        // Leaving out the total's mantissa, which is at least 1, can only raise the occupancy.
        return 2 * Scaled<Real>::of(through.mantissa, through.exponent - item.total_exponent).value() >= skip_below;
    }

    // Returns the posteriors of a node's arcs: alpha before the arc, times the arc, times beta after it, over the
    // total. All loads come first and depend on nothing but the item, so they cost one latency together.
    template <class Real> DEVICE Flow<Real> flow(const Item& item, int t, int u) const {
        typedef Scaled<Real> Number;
        if (records_data) {
            const Real* own = record<Real>(item, t, u);
            return {own[0], own[1], topology.pays_blank ? own[2] : 0, topology.pays_blank ? 0 : own[2]};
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
        if (topology.pays_blank) {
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
