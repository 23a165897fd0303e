// The RNN-T's first stage: it turns logits or arc scores into the probabilities of each node's arcs.
#pragma once
#include "rnnt/lattice.cuh"
#include "rnnt/short_node.cuh"
#include "row_sum.cuh"

struct ScoreLogitsArguments {
    Lattice lattice;
    Strided logits;
    Strided label_scores, blank_scores;  // Written instead of the arcs where the lattice keeps none.
    int classes, blank, passes;
};

// Reads each valid row once, or only two of its elements if it holds raw scores. See row_sum.cuh for the mapping.
template <class T, int GROUP, bool IS_VECTOR, int DEPTH, class Normaliser>
DEVICE void score_logits(const ScoreLogitsArguments& a) {
    typedef RealOf<T> Real;
    const Lattice& lattice = a.lattice;
    const RowTile<T, GROUP, IS_VECTOR, DEPTH> tile = {a.passes, a.classes};
    const i64 row = tile.own_row(lattice.rows);
    const Place place = row >= 0 ? lattice.locate(row) : Place{};
    if (!__any_sync(ALL_LANES, place.is_node)) return;
    const T* logits = place.is_node ? lattice.row_of<T>(a.logits, row, place) : nullptr;
    const int label = place.is_node ? lattice.label_of(lattice.items[place.b], place.u) : -1;

    T label_logit = narrow<T>(-infinity<Real>()), blank_logit = label_logit;
    auto read_arcs = [&] {
        if (logits) blank_logit = logits[a.blank];
        if (label >= 0) label_logit = logits[label];
    };
    RowSum<Real> sum = RowSum<Real>::identity();
    if constexpr (!Normaliser::READS_ROW) read_arcs();
    else if constexpr (Normaliser::SUMS_BLANK) sum = tile.sum(logits, read_arcs);
    else sum = tile.sum_without(a.blank, logits, read_arcs);
    if (!place.is_node) return;

    if (lattice.row_sums_data) lattice.row_sum<Real>(lattice.items[place.b], place.t, place.u) = sum;
    if (lattice.arcs_data)
        return lattice.store_arcs(place, Normaliser::scores(sum, widen(label_logit), widen(blank_logit)));
    if (label >= 0) *a.label_scores.at<Real>(place.b, place.t, place.u) = sum.log_probability(widen(label_logit));
    *a.blank_scores.at<Real>(place.b, place.t, place.u) = sum.log_probability(widen(blank_logit));
}

struct ScoreShortLogitsArguments {
    Lattice lattice;
    Strided logits;
    ShortShape tiles;
    int blank;
};

// Scores logits with few classes. See short_rows.cuh for the thread mapping. The row sums are not kept, since computing
// them again moves fewer bytes.
template <class T, int MAX_CLASSES, class Normaliser>
DEVICE void score_short_logits(const ScoreShortLogitsArguments& a) {
    const Lattice& lattice = a.lattice;
    __builtin_assume(!lattice.windows);
    const ShortRows<T, MAX_CLASSES> tile(a.tiles, block_from_the_end());
    const i64 row = tile.own_row();
    const Place place = row >= 0 ? lattice.locate(row) : Place{};
    if (!__any_sync(ALL_LANES, place.is_node)) return;
    tile.fetch(a.logits.at<T>(0), place.is_node, [&] { return lattice.row_of<T>(a.logits, row, place); });
    const int label = place.is_node ? lattice.label_of(lattice.items[place.b], place.u) : -1;
    const ShortNode node = read_short_node<Normaliser>(tile, label, a.blank);
    if (place.is_node) lattice.store_arcs(place, Normaliser::scores(node.sum, node.label, node.blank));
}

struct ScoreArcsArguments {
    Lattice lattice;
    Strided label_scores, blank_scores;
};

// A thread per node turns the caller's two scores into arcs.
template <class T> DEVICE void score_arcs(const ScoreArcsArguments& a) {
    typedef RealOf<T> Real;
    if (global_thread() >= a.lattice.rows) return;
    const Place place = a.lattice.locate(global_thread());
    if (!place.is_node) return;
    auto read = [&](const Strided& scores) { return widen(*scores.at<T>(place.b, place.t, place.u)); };
    const Real label = place.u < a.lattice.items[place.b].labels ? read(a.label_scores) : -infinity<Real>();
    a.lattice.store_arcs<Real>(place, {label, read(a.blank_scores), 0, 1});
}

struct ScoreJumpsArguments {
    Lattice lattice;
    Strided logits;   // Absent for those that a joiner has left.
    Classes classes;  // Where the jumps' logits are in a row.
};

// A thread per slot scores its jumps. Durations have their own softmax, and big blanks share the row's.
template <class T> DEVICE void score_jumps(const ScoreJumpsArguments& a) {
    typedef RealOf<T> Real;
    const Lattice& lattice = a.lattice;
    if (global_thread() >= lattice.nodes) return;
    const Place place = lattice.nth_slot(global_thread());
    if (!place.is_node) return;
    Item& item = lattice.items[place.b];
    const T* logits = a.logits.data ? lattice.row_of<T>(a.logits, item.node(place.t, place.u), place)
                                    : lattice.duration_logits<T>(item, place.t, place.u);
    const bool are_durations = lattice.topology.are_durations;
    auto logit = [&](int index) { return widen(logits[a.classes.values[index]]); };
    Real top = lowest<Real>(), sum = 0;
    for (int i = 0; i < lattice.jump_count() && are_durations; ++i) top = max(top, logit(i));
    for (int i = 0; i < lattice.jump_count() && are_durations; ++i) sum += exp(logit(i) - top);
    const RowSum<Real> own = are_durations ? RowSum<Real>::of(top, sum) : lattice.row_sum<Real>(item, place.t, place.u);
    const Admission<Real> admission(item, own.top, own.inverse());
    const i64 slot = lattice.slot(item, place.t, place.u);
    unsigned flags = 0;
    for (int i = 0; i < lattice.jump_count(); ++i)
        lattice.jump_scores<Real>(i)[slot] = admission.probability(logit(i), flags);
    if (flags) atomicOr(&item.flags, flags);
}
