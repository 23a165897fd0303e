// What the joiner's kernels share: its sizes, and the copies of its inputs.
#pragma once
#include "joint/atom.cuh"
#include "rnnt/lattice.cuh"

enum Activation { TANH, RELU, SIGMOID, IDENTITY, GELU, SILU, MISH, LEAKY_RELU };

// A caller's tensor, of any floating-point type. It is touched once an element, so the type need not be a template's.
struct AnyTensor {
    Strided tensor;
    i64 dtype;

    template <class Visit> DEVICE void with_row(i64 i, i64 j, Visit visit) const {
        if (dtype == 0) visit(tensor.at<f16>(i, j));
        else if (dtype == 1) visit(tensor.at<bf16>(i, j));
        else if (dtype == 2) visit(tensor.at<f32>(i, j));
        else visit(tensor.at<f64>(i, j));
    }

    template <class T, class Real> DEVICE static void put(T* to, Real value) { *to = narrow<T>(value); }
    template <class Real> DEVICE void store(Real value, i64 i, i64 j = 0, i64 k = 0) const {
        with_row(i, j, [&](auto* row) { put(row + k * tensor.strides[2], value); });
    }

    // Stores `values` times `gain` in row (i, j) from column `first` on, but nothing at or past column `length`.
    template <class Real>
    DEVICE void store_octet(const Real (&values)[OCTET], Real gain, i64 i, i64 j, int first, int length) const {
        with_row(i, j, [&](auto* row) { put_octet(row + first * tensor.strides[2], values, gain, length - first); });
    }
    template <class T, class Real>
    DEVICE void put_octet(T* to, const Real (&values)[OCTET], Real gain, int room) const {
        RealOf<T> scaled[OCTET];
#pragma unroll
        for (int i = 0; i < OCTET; ++i) scaled[i] = values[i] * gain;
        if (room >= OCTET && tensor.strides[2] == 1 && reinterpret_cast<i64>(to) % 16 == 0)
            return Octet<T>::of(scaled).store(to);
#pragma unroll
        for (int i = 0; i < OCTET; ++i) {
            if (i < room) put(to + i * tensor.strides[2], scaled[i]);
        }
    }
};

struct Joiner {
    Lattice lattice;
    // The copies of the inputs are in the products' type, and padded with zeros to whole atoms. The bias is in the
    // accumulator's type, is multiplied by log2(e), and is padded with -inf.
    void *encoder_data, *predictor_data, *weight_data, *bias_data;
    const unsigned long long* device_seed;  // Null if it is on the host.
    unsigned long long host_seed;
    f64 keep_scale, negative_slope;
    // Those two again in f32, with the scale multiplied by log2(e), since converting them would take a register.
    f32 logit_scale, narrow_negative_slope;
    int classes, blank, depth, class_atoms, depth_atoms, activation, drop_below, has_dropout;
    int has_few_classes;  // Whether the copies are for the kernels in `few/`.
    int gap_mask;         // Rounds a row down to the last gap: see `row_of`.

    // The classes before any durations.
    DEVICE int tokens() const { return classes - lattice.jump_count(); }
    template <class T> DEVICE int padded_depth() const { return depth_atoms * Atom<T>::SIDE; }
    // Neighbouring quads read rows that are four apart. In half precision each reads half of a cache line, and a gap
    // after every four rows puts those halves in different banks. With few classes a quad's lanes also read quarters
    // of lines from rows that are two apart, so there is a gap after every two.
    template <class T> DEVICE T* row_of(void* copy, unsigned row) const {
        const unsigned long long gaps = IS_HALF<T> ? row & gap_mask : 0,
                                 pitch = unsigned(padded_depth<T>() * sizeof(T));
        return reinterpret_cast<T*>(static_cast<char*>(copy) + row * pitch + gaps * (ROW_GAP * sizeof(T)));
    }
    template <class T> DEVICE T* encoder(int b, int t) const {
        return row_of<T>(encoder_data, b * lattice.max_frames + t);
    }
    template <class T> DEVICE T* predictor(int b, int u) const {
        return row_of<T>(predictor_data, b * lattice.padded_width + u);
    }
    template <class T> DEVICE Matrix<T> weight() const { return {static_cast<Atom<T>*>(weight_data), depth_atoms}; }
    // With few classes the weight's copy is a run of slices instead, each with 32 columns of every row.
    template <class T> DEVICE T* sliced_weight(int row, unsigned column) const {
        return static_cast<T*>(weight_data) + i64(column / 32) * (32 * Atom<T>::SIDE) + (row * 32 + column % 32);
    }
    template <class T> DEVICE RealOf<T>* bias() const { return static_cast<RealOf<T>*>(bias_data); }
};

DEVICE int divide_up(int count, int size) { return (unsigned(count) + size - 1) / size; }
