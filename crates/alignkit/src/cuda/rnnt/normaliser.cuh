// How a row of logits becomes the scores of a node's two arcs. A kernel takes one of these structs, which have:
//
//   READS_ROW     whether any class matters beside the label and the blank;
//   SUMS_BLANK    whether the row's sum includes the blank;
//   scores        the arcs' scores, from that sum and their logits;
//   label_share, blank_share
//                 the probabilities by which the gradient goes back through each (see softmax.cuh).
#pragma once
#include "softmax.cuh"

// Each arc's probability is exp(score - top) * factor. The last column's label score is -inf.
template <class Real> struct ArcScores {
    Real label, blank, top, factor;
};

struct RawScores {
    static constexpr bool READS_ROW = false, SUMS_BLANK = true;

    template <class Real> DEVICE static ArcScores<Real> scores(RowSum<Real>, Real label, Real blank) {
        return {label, blank, 0, 1};
    }
    template <class Real> DEVICE static Share<Real> label_share(RowSum<Real>, Real) { return {0, 1}; }
    template <class Real> DEVICE static Share<Real> blank_share(RowSum<Real>, Real) { return {0, 1}; }
};

struct LogSoftmax {
    static constexpr bool READS_ROW = true, SUMS_BLANK = true;

    template <class Real> DEVICE static ArcScores<Real> scores(RowSum<Real> sum, Real label, Real blank) {
        return {label, blank, sum.top, sum.inverse()};
    }
    template <class Real> DEVICE static Share<Real> label_share(RowSum<Real> sum, Real logit) {
        return sum.share(logit);
    }
    template <class Real> DEVICE static Share<Real> blank_share(RowSum<Real> sum, Real logit) {
        return sum.share(logit);
    }
};

// The blank's probability is the sigmoid of its logit, and the softmax of the other classes shares out the rest.
// Variani et al., "Hybrid Autoregressive Transducer", 2020.
struct Hat : LogSoftmax {
    static constexpr bool SUMS_BLANK = false;

    template <class Real> DEVICE static ArcScores<Real> scores(RowSum<Real> sum, Real label, Real blank) {
        const Real shared = blank == infinity<Real>() ? not_a_number<Real>() : log1p(exp(-abs(blank)));
        return {sum.log_probability(label) + (min(-blank, Real(0)) - shared), min(blank, Real(0)) - shared, 0, 1};
    }
    template <class Real> DEVICE static Share<Real> blank_share(RowSum<Real>, Real logit) {
        return {1 / (1 + exp(-logit)), 1 / (1 + exp(logit))};
    }
};

// A row's sum, for the kernels that set the arcs' logits aside: `unread` is the sum of the other classes' exponentials
// as taken from `origin`, which is finite and no higher than the row's top. That keeps the rest exact wherever the top
// class has a weight. A label that is the blank itself is given as -inf.
template <class Normaliser, bool IS_IN_BITS = false, class Real>
DEVICE RowSum<Real> with_arcs(Real origin, Real unread, Real label, Real blank) {
    const Real top = max(max(origin, label), Normaliser::SUMS_BLANK ? blank : label);
    auto term = [&](Real logit) { return IS_IN_BITS ? fast_exp2(logit - top) : fast_exp(logit - top); };
    const Real of_label = term(label), of_blank = Normaliser::SUMS_BLANK ? term(blank) : 0;
    return {top,
            fma(unread, term(origin), of_label < of_blank ? of_label + (of_blank - 1) : of_blank + (of_label - 1))};
}
