// The activations of a lane's two nodes, formed in registers.
#pragma once
#include "joint/activation.cuh"
#include "joint/dropout.cuh"

// Returns `value` from the lane of the quad that looks after row `half`.
template <class Value> DEVICE Value of_row(int half, Value value) { return __shfl_sync(ALL_LANES, value, half, 4); }

template <class T, int GROUPS = Atom<T>::GROUPS> struct Addends {
    Fragment<T, GROUPS> encoder, predictor;

    DEVICE Fragment<T, GROUPS> sum() const {
        Fragment<T, GROUPS> sum = encoder;
        each_octet<T, GROUPS>(
            [&](int half, int group) { add_octet(sum.octets[half][group], predictor.octets[half][group]); });
        return sum;
    }
};

template <class T, class Activations> struct Hidden {
    const T *encoder[2], *predictor[2];
    DropoutKey keys[2];

    Hidden() = default;

    // The even lanes of a quad give the node of its first row, and the odd ones that of its second.
    DEVICE Hidden(const Joiner& joiner, Place node) {
        const DropoutKey key = Activations::has_dropout(joiner) ? DropoutKey::of(joiner, node) : DropoutKey{};
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int b = of_row(half, node.b);
            encoder[half] = joiner.encoder<T>(b, of_row(half, node.t)) + own_column(0);
            predictor[half] = joiner.predictor<T>(b, of_row(half, node.u)) + own_column(0);
            keys[half] = key.of_lane(half, 4).from(own_column(0));
        }
    }

    DEVICE Addends<T> load(int atom) const {
        Addends<T> inputs;
        each_octet<T>([&](int half, int group) { load(inputs, half, group, atom * Atom<T>::SIDE + group * 32); });
        return inputs;
    }

    // Loads one octet of each side, in the 32 columns from `column` on.
    template <int GROUPS> DEVICE void load(Addends<T, GROUPS>& inputs, int half, int group, int column) const {
        inputs.encoder.octets[half][group] = Octet<T>::load(encoder[half] + column);
        inputs.predictor.octets[half][group] = Octet<T>::load(predictor[half] + column);
    }

    // Turns an atom's sums into activations.
    template <bool IS_ROUGH> DEVICE void activate(const Joiner& joiner, Fragment<T>& sums, int atom) const {
        Activations::template apply<IS_ROUGH>(joiner, sums);
        drop(joiner, sums, atom);
    }

    DEVICE void drop(const Joiner& joiner, Fragment<T>& values, int atom) const {
        if (!Activations::has_dropout(joiner)) return;
        each_octet<T>([&](int half, int group) {
            keys[half].from(atom * Atom<T>::SIDE + group * 32).drop(values.octets[half][group], joiner.drop_below);
        });
    }

    // Forms the activations of all COUNT atoms. Inputs take twice the registers of their sum, and are loaded as far
    // ahead as those allow.
    template <int COUNT> DEVICE void form(const Joiner& joiner, Fragment<T> (&fragments)[COUNT]) const {
        constexpr int ROOM = COUNT < 10 ? 10 : 11;  // In fragments.
        Addends<T> inputs[COUNT];
#pragma unroll
        for (int done = 0; done <= COUNT; ++done) {
            if (done > 0) fragments[done - 1] = inputs[done - 1].sum();
#pragma unroll
            for (int atom = 0; atom < COUNT; ++atom) {
                if (max(2 * (atom + 1) - ROOM, 0) == done) inputs[atom] = load(atom);
            }
            // This branch is always taken. Without one, the compiler starts all loads at once, and spills them.
            if (done > 0 && (COUNT <= ROOM / 2 || blockIdx.z <= done))
                activate<true>(joiner, fragments[done - 1], done - 1);
        }
    }
};

// The activations of a lane's nodes in each of TILES tiles, which can be formed a slice at a time.
template <class T, int TILES, class Activations> struct HiddenTiles {
    Hidden<T, Activations> tiles[TILES];

    DEVICE HiddenTiles(const Joiner& joiner, const Place (&nodes)[TILES]) {
        each_index<TILES>([&](int tile) { tiles[tile] = {joiner, nodes[tile]}; });
    }

    // Moves the column from which `load` counts.
    DEVICE void advance(int columns) {
        each_octet<T, TILES>(
            [&](int half, int tile) { tiles[tile].encoder[half] += columns, tiles[tile].predictor[half] += columns; });
    }

    DEVICE Addends<T, TILES> load(int column) const {
        Addends<T, TILES> inputs;
        each_octet<T, TILES>([&](int half, int tile) { tiles[tile].load(inputs, half, tile, column); });
        return inputs;
    }

    // Turns the sums of the slice from `column` on into activations.
    DEVICE void activate(const Joiner& joiner, Slice<T, TILES>& slice, int column) const {
        Activations::template apply<true>(joiner, slice);
        if (!Activations::has_dropout(joiner)) return;
        each_octet<T, TILES>([&](int half, int tile) {
            tiles[tile].keys[half].from(column).drop(slice.octets[half][tile], joiner.drop_below);
        });
    }
};
