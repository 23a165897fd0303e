// Which arcs leave node (t, u). The blank leads to (t + 1, u), and the label to (t + 1 - SKEW, u + 1).
//
//     alpha(t, u) = alpha(t - 1, u) blank(t - 1, u) + paid(alpha(t - 1 + SKEW, u - 1) label(t - 1 + SKEW, u - 1))
//
// Topologies with longer arcs are tables of moves instead: see moves.cuh.
#pragma once
#include "scaled.cuh"

template <class Real> struct alignas(16) Arcs {
    Scaled<Real> label, blank;
};

// Graves, "Sequence Transduction with Recurrent Neural Networks", 2012.
struct Regular {
    // The sweep step that visits (t, u) is t + SKEW * u: every arc leads from one step to the next.
    static constexpr int SKEW = 1;

    // `paths` after what a label arc pays in the column that it enters, which has these arcs.
    template <class Number, class Pair> DEVICE static Number paid(Number paths, const Pair&) { return paths; }
};

// Kang et al., "Fast and Parallel Decoding for Transducer", 2022, has these two.
struct Modified : Regular {
    static constexpr int SKEW = 0;
};

struct Constrained : Modified {
    template <class Number, class Pair> DEVICE static Number paid(Number paths, const Pair& arcs) {
        return paths * arcs.blank;
    }
};

// The same facts as values, for the stages in which they take too little time to be worth a kernel of their own.
struct Topology {
    int skew, pays_blank;
    int jump_count;  // A node's scores beside its label's and its blank's.
    int are_durations;
};

// The posteriors of the arcs that read one node's scores. Under the constrained topology, `paying` is the label arc
// of (t, u - 1), which pays this node's blank score. `others` is that of any big blanks.
template <class Real> struct Flow {
    Real label, blank, paying, others;

    // Upstream gradients can stand in for the first two, with any sign.
    DEVICE bool is_live(Real skip_below) const {
        const Real occupancy = abs(label) + abs(blank) + paying + others;
        return occupancy != 0 && occupancy >= skip_below;
    }
};
