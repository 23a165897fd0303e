// Copies the joiner's inputs into the form that the products read, whatever their strides and types.
#pragma once
#include "joint/activation.cuh"

struct JointCopyArguments {
    Joiner joiner;
    AnyTensor encoder, predictor, weight, bias;
    int* first_nodes;      // Forward: each item's first among the valid nodes, and then their count.
    void* predictor_sums;  // Backward: to be cleared.
    i64 is_tf32;
};

// The elements of `row` in the columns `column(i)`, or zeros past `depth`.
template <class T, class Source, class Column>
DEVICE Octet<T> read_octet(const Source* row, i64 stride, int depth, bool is_adjacent, Column column) {
    RealOf<Source> read[OCTET];
    if (is_adjacent && stride == 1 && column(OCTET - 1) < depth && reinterpret_cast<i64>(row) % 16 == 0) {
        Octet<Source>::load(row + column(0)).unpack(read);
    } else {
#pragma unroll
        for (int i = 0; i < OCTET; ++i) read[i] = column(i) < depth ? widen(row[column(i) * stride]) : 0;
    }
    // No -0 may remain, since it stands for a dropped activation.
    RealOf<T> values[OCTET];
#pragma unroll
    for (int i = 0; i < OCTET; ++i) {
        values[i] = widen(narrow<T>(read[i]));
        if (values[i] == 0) values[i] = 0;
    }
    return Octet<T>::of(values);
}

DEVICE void count_nodes(const Lattice& lattice, int* first_nodes) {
    const int lane = threadIdx.x % WARP;
    for (int b = lane, before = 0; b - lane <= lattice.item_count; b += WARP) {
        const int own = b < lattice.item_count ? lattice.node_count(lattice.items[b]) : 0;
        const int through = before + running_sum(own);
        if (b <= lattice.item_count) first_nodes[b] = through - own;
        before = __shfl_sync(ALL_LANES, through, WARP - 1);
    }
}

// A warp per row: the weight's, then the predictor's and the encoder's, whose padding is left out.
template <class T> DEVICE void joint_copy(const JointCopyArguments& a) {
    typedef RealOf<T> Real;
    constexpr int SIDE = Atom<T>::SIDE;
    const Joiner& joiner = a.joiner;
    const Lattice& lattice = joiner.lattice;
    const int lane = threadIdx.x % WARP, padded_depth = joiner.padded_depth<T>();
    i64 row = global_thread() / WARP;
    if (row == 0 && a.first_nodes) count_nodes(lattice, a.first_nodes);

    if (row < joiner.class_atoms * SIDE) {
        const int source = interleaved(row), depth = source < joiner.classes ? joiner.depth : 0;
        const bool is_sliced = IS_HALF<T> && joiner.has_few_classes, is_tf32 = sizeof(T) == 4 && a.is_tf32;
        a.weight.with_row(source, 0, [&](auto* from) {
            for (int first = lane * OCTET; first < padded_depth; first += WARP * OCTET) {
                auto column = [=](int i) {
                    return is_sliced ? first + i : is_tf32 ? first + tf32_column(i) : interleaved(first + i);
                };
                Octet<T> octet = read_octet<T>(from, a.weight.tensor.strides[1], depth, false, column);
                if (is_tf32) map_octet(octet, [](Real x, int) { return Real(for_tf32(x)); });
                if (is_sliced) octet.store(joiner.sliced_weight<T>(row, first));
                else octet.store(joiner.weight<T>().holding(row, first / SIDE), row, first % SIDE);
            }
        });
        Real bias = row < joiner.classes ? 0 : -infinity<Real>();
        if (row < joiner.classes && a.bias.tensor.data)
            a.bias.with_row(row, 0, [&](auto* from) { bias = widen(narrow<T>(widen(*from))); });
        if (lane == 0) joiner.bias<T>()[row] = bias * Real(LOG2_E);
        return;
    }

    row -= joiner.class_atoms * SIDE;
    const bool is_predictor = row < lattice.item_count * lattice.padded_width;
    if (!is_predictor) row -= lattice.item_count * lattice.padded_width;
    if (!is_predictor && row >= lattice.item_count * lattice.max_frames) return;
    const int per_item = is_predictor ? lattice.padded_width : lattice.max_frames;
    const int b = int(row) / per_item, index = row - b * per_item;
    const Item& item = lattice.items[b];
    if (item.frames == 0 || index >= (is_predictor ? item.width() : item.frames)) return;
    const AnyTensor& source = is_predictor ? a.predictor : a.encoder;
    T* to = is_predictor ? joiner.predictor<T>(b, index) : joiner.encoder<T>(b, index);
    source.with_row(b, index, [&](auto* from) {
        for (int first = lane * OCTET; first < padded_depth; first += WARP * OCTET) {
            read_octet<T>(from, source.tensor.strides[2], joiner.depth, true, [=](int i) {
                return first + i;
            }).store(to + first);
        }
    });
    if (is_predictor && a.predictor_sums) {
        for (int d = lane; d < padded_depth; d += WARP)
            static_cast<Real*>(a.predictor_sums)[row * padded_depth + d] = 0;
    }
}
