// Takes upstream gradients of the arcs' scores themselves, in place of posteriors: two launches leave the items and
// the records as a loss's sweeps would. An item's weight becomes its largest gradient, by which f16 is scaled.
#pragma once
#include "rnnt/lattice.cuh"

struct UpstreamArguments {
    Lattice lattice;
    Strided label_upstream, blank_upstream;
};

// A thread per item clears its flags but BAD, since a row that has diverged matters only if it has a gradient.
DEVICE void open_items(const UpstreamArguments& a) {
    if (global_thread() >= a.lattice.item_count) return;
    Item& item = a.lattice.items[global_thread()];
    item.flags &= BAD, item.weight = 0, item.total_exponent = 0;
}

// A thread per slot writes minus its node's two upstream gradients to its record.
template <class Real> DEVICE void take_upstream(const UpstreamArguments& a) {
    const Lattice& lattice = a.lattice;
    if (global_thread() >= lattice.nodes) return;
    const Place place = lattice.nth_slot(global_thread());
    if (!place.is_node) return;
    Item& item = lattice.items[place.b];
    const RowSum<Real> sum = lattice.row_sum<Real>(item, place.t, place.u);
    auto read = [&](const Strided& upstream) {
        return sum.is_empty() ? 0 : -*upstream.at<Real>(place.b, place.t, place.u);
    };
    const Real label = place.u < item.labels ? read(a.label_upstream) : 0, blank = read(a.blank_upstream);
    Real* record = lattice.record<Real>(item, place.t, place.u);
    record[0] = label, record[1] = blank, record[2] = 0;
    const f64 size = abs(label) + abs(blank);
    if (size == 0) return;
    if (sum.has_diverged() || !(size < infinity<f64>())) atomicOr(&item.flags, DIVERGED);
    // Positive numbers have the order of their bits, and a maximum is the same in any order.
    else if (size > item.weight) atomicMax(reinterpret_cast<i64*>(&item.weight), __double_as_longlong(size));
}
