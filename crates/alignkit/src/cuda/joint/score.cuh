// The forward pass: each valid node's logits are reduced to its row sum and its arcs as they leave the tensor cores.
#pragma once
#include "joint/logits.cuh"
#include "predicated.cuh"

struct JointScoreArguments {
    Joiner joiner;
    const int* first_nodes;
    Strided label_scores, blank_scores;  // Absent unless the caller wants the scores themselves.
};

// A plain pass has no windows, and writes no tensors. Asking for those at run time would cost it a twentieth.
template <class T, class Normaliser, bool IS_PLAIN> struct ScorePass {
    typedef RealOf<T> Real;
    static constexpr bool CAN_SPLIT_TILES = false, KEEPS = false;
    // Nodes are taken column by column in strips of this many frames, so that a tile reads few distinct input rows.
    // Windows have that order as they are stored.
    static constexpr int STRIP = 8;

    const JointScoreArguments& a;
    int node_count;
    Place node;
    int label;
    // An online softmax over this lane's classes of each of its rows. The top and the sum leave out the label and the
    // blank, whose logits are 0 in the lanes that lack them, so that a NaN survives the sum over the quad.
    struct Row {
        Real top, sum, label_logit, blank_logit;
        int label;
    } rows[2];

    DEVICE const Lattice& own_lattice() const {
        if constexpr (IS_PLAIN) __builtin_assume(!a.joiner.lattice.windows);
        return a.joiner.lattice;
    }

    // Returns this lane's node of the tile, and prefetches its predictor row, which unlike the encoder's is new each
    // time.
    DEVICE Place locate(int tile) const {
        const Lattice& lattice = own_lattice();
        const int wanted = tile * TILE_ROWS + own_row(quad_lane() % 2), index = min(wanted, node_count - 1);
        int b = node.b;
        if (a.first_nodes[b + 1] <= index) {
            for (int count = lattice.item_count - b; count > 1; count -= count / 2) {
                if (a.first_nodes[b + count / 2] <= index) b += count / 2;
            }
        }
        const Item& item = lattice.items[b];
        const unsigned position = index - a.first_nodes[b];
        Place place = {b, 0, 0, wanted == index};
        if (!IS_PLAIN && lattice.windows) {
            lattice.windows_of(item).find(position, place.t, place.u);
        } else {
            const unsigned first_frame = position / item.width() / STRIP * STRIP;
            const unsigned in_strip = position - first_frame * item.width();
            const unsigned frames = min(STRIP, item.frames - first_frame);
            place.u = in_strip / frames, place.t = first_frame + in_strip - place.u * frames;
        }
        const int line = min(int(threadIdx.x % WARP / 2), a.joiner.depth_atoms - 1);
        prefetch_near(a.joiner.predictor<T>(b, place.u) + line * Atom<T>::SIDE);
        return place;
    }

    DEVICE void begin(int, Place own) {
        node = own;
        label = a.joiner.lattice.label_of(a.joiner.lattice.items[node.b], node.u);
    }

    // The label is first needed here, so it loads while the activations are formed.
    DEVICE void after_loads() {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int own = of_row(half, label);
            rows[half] = {lowest<Real>(), 0, own >= 0 ? 0 : -infinity<Real>(), 0, own};
        }
    }

    DEVICE void keep(const Octet<T>&, int, int, int) const {}

    // Leaves the durations' logits for `score_jumps`.
    template <int GROUPS> DEVICE void set_durations_aside(Piece<T, GROUPS>& logits, int atom) const {
        const Lattice& lattice = own_lattice();
        const i64 own =
            node.is_node ? reinterpret_cast<i64>(lattice.duration_logits<Real>(lattice.items[node.b], node.t, node.u))
                         : 0;
        Real* const records[2] = {reinterpret_cast<Real*>(of_row(0, own)), reinterpret_cast<Real*>(of_row(1, own))};
#pragma unroll
        for (int group = 0; group < GROUPS; ++group) {
            // The classes after the durations are -inf already.
            const int start = atom * Atom<T>::SIDE - a.joiner.tokens(), first = start + own_column(group);
            if (start + group * 32 >= lattice.jump_count()) break;
#pragma unroll
            for (int i = 0; i < 2 * OCTET; ++i) {
                Real& logit = logits.at(i % 2, group, i / 2);
                if (records[i % 2] && unsigned(first + i / 2) < lattice.jump_count())
                    records[i % 2][first + i / 2] = logit * Real(LN_2);
                if (first + i / 2 >= 0) logit = -infinity<Real>();
            }
        }
    }

    template <int GROUPS> DEVICE void take(Piece<T, GROUPS>& logits, int atom) {
        const int first = atom * Atom<T>::SIDE;
        const unsigned labels[2] = {unsigned(rows[0].label - first), unsigned(rows[1].label - first)},
                       blank = a.joiner.blank - first;
        if (min(min(labels[0], labels[1]), blank) < Atom<T>::SIDE) {
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                if (labels[half] < Atom<T>::SIDE)
                    logits.mask(half, logits.pick(half, labels[half], rows[half].label_logit));
            }
            if (blank < Atom<T>::SIDE) logits.take_column(blank, rows[0].blank_logit, rows[1].blank_logit);
        }
        if (first + Atom<T>::SIDE > a.joiner.tokens()) {
            if (a.joiner.lattice.jump_count()) set_durations_aside(logits, atom);
            // A small vocabulary, or one of 2^n + 1 classes, leaves the upper half of its last atom empty.
            if (GROUPS > 1 && first + 32 >= a.joiner.tokens()) return add_up<1>(logits);
        }
        add_up<GROUPS>(logits);
    }

    template <int GROUPS, class Logits> DEVICE void add_up(Logits& logits) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            Row& row = rows[half];
            Real top = row.top, sum = 0;
#pragma unroll
            for (int i = 0; i < GROUPS * OCTET; ++i) top = max(top, logits.at(half, i / OCTET, i % OCTET));
#pragma unroll
            for (int i = 0; i < GROUPS * OCTET; ++i) sum += fast_exp2(logits.at(half, i / OCTET, i % OCTET) - top);
            row.sum = fma(row.sum, fast_exp2(row.top - top), sum);
            row.top = top;
        }
    }

    DEVICE void end(int, int) {
        const Lattice& lattice = own_lattice();
#pragma unroll
        for (Row& row : rows) {
            const Real top = group_max<4>(row.top);
            row = {top, group_sum<4>(row.sum * fast_exp2(row.top - top)), group_sum<4>(row.label_logit),
                   group_sum<4>(row.blank_logit)};
        }
        if (quad_lane() >= 2 || !node.is_node) return;
        auto own = [&](Real Row::* field) { return quad_lane() ? rows[1].*field : rows[0].*field; };
        const Real label = own(&Row::label_logit), blank = own(&Row::blank_logit);
        const RowSum<Real> sum = with_arcs<Normaliser, true>(own(&Row::top), own(&Row::sum), label, blank);
        if (lattice.row_sums_data) lattice.row_sum<Real>(lattice.items[node.b], node.t, node.u) = sum;
        // Bits become nats only as differences from the top, which keeps the digits of large logits.
        const Real label_nats = (label - sum.top) * Real(LN_2),
                   blank_nats = (blank - (Normaliser::SUMS_BLANK ? sum.top : 0)) * Real(LN_2);
        const RowSum<Real> in_nats = {0, sum.rest};
        if (IS_PLAIN || lattice.arcs_data)
            lattice.store_arcs(node, Normaliser::scores(in_nats, label_nats, blank_nats));
        if (IS_PLAIN || !a.blank_scores.data) return;
        if (node.u < lattice.items[node.b].labels)
            *a.label_scores.at<Real>(node.b, node.t, node.u) = in_nats.log_probability(label_nats);
        *a.blank_scores.at<Real>(node.b, node.t, node.u) = in_nats.log_probability(blank_nats);
    }
};

template <class T, bool IS_TF32, int RESIDENT, int TILES, class Normaliser, class Activations, bool IS_PLAIN>
DEVICE void joint_score(const JointScoreArguments& a) {
    take_roles<T, IS_TF32>([&](auto worker) {
        const ScorePass<T, Normaliser, IS_PLAIN> pass = {a, a.first_nodes[a.joiner.lattice.item_count]};
        Logits<T, RESIDENT, TILES, Activations>{a.joiner}.run(worker, pass, divide_up(pass.node_count, TILE_ROWS));
    });
}
