// The gradients of the sums of encoder and predictor: a chunk's logits' gradients times the weight, and then times the
// activation's derivative. They replace the activations.
#pragma once
#include "joint/hidden.cuh"
#include "joint/products.cuh"
#include "predicated.cuh"

template <class T, int PIECES> struct SumProduct {
    typedef RealOf<T> Real;

    static constexpr bool MULTIPLIES_WEIGHT = true;

    const Backward& a;
    int depth_tiles, task_count;
    Real gains[2];

    DEVICE SumProduct(const Chunk& chunk)
        : a(chunk.a), depth_tiles(divide_up(a.joiner.depth_atoms, PIECES)),
          task_count(divide_up(chunk.rows(), TILE_ROWS) * depth_tiles) {}

    DEVICE int first_row(unsigned task) const { return task / depth_tiles * TILE_ROWS; }
    DEVICE int depth_atom(unsigned task) const { return task % depth_tiles * PIECES; }
    DEVICE int piece_count(int task) const { return min(PIECES, a.joiner.depth_atoms - depth_atom(task)); }

    DEVICE Operands<T> operands(int task) const {
        return {a.logit_gradient<T>().holding(first_row(task), 0), a.joiner.weight<T>().at(0, depth_atom(task)),
                Atom<T>::PER_TILE, piece_count(task), a.joiner.class_atoms};
    }
    DEVICE int left_step() const { return 1; }
    DEVICE int left_gap() const { return a.joiner.class_atoms; }

    DEVICE Atom<T>* own_atoms(int task) const {
        return a.hidden<T>().holding(first_row(task) + own_row(0), depth_atom(task));
    }

    DEVICE void load_gains(int task) {
#pragma unroll
        for (int half = 0; half < 2; ++half)
            gains[half] = IS_F16<T> ? static_cast<Real*>(a.sum_gains_data)[first_row(task) + own_row(half)] : 1;
    }

    DEVICE Fragment<T> fragment(const Atom<T>* atom) const {
        if constexpr (IS_HALF<T> && !USES_WARPGROUPS<T>) return moved(Fragment<T>::load(atom));
        else return Fragment<T>::load(atom);
    }
    DEVICE bool has_rows(int) const { return true; }
    DEVICE void observe(const Fragment<T>&) const {}
};

// Takes the derivative from the stored activations.
template <class T, int TILES, int PIECES, class Activations> struct UngatedSumProduct : SumProduct<T, PIECES> {
    typedef SumProduct<T, PIECES> Base;
    typedef RealOf<T> Real;
    using Base::a, Base::gains, Base::first_row, Base::own_atoms, Base::piece_count;

    Fragment<T> ahead[2];  // Activations.

    DEVICE UngatedSumProduct(const Chunk& chunk) : Base(chunk) {}

    // Fetches a task's activations into L2, since `end` has nothing to do while it waits for them.
    DEVICE void prefetch(int task) const {
        const int row = threadIdx.x % TILE_ROWS, count = task < this->task_count ? piece_count(task) : 0;
        const Atom<T>* atoms = a.template hidden<T>().holding(first_row(task) + row, this->depth_atom(task));
#pragma unroll
        for (int piece = threadIdx.x / TILE_ROWS; piece < PIECES; piece += TILE_THREADS / TILE_ROWS)
            prefetch_if(piece < count, atoms[piece].at(row, 0));
    }

    DEVICE void load_ahead(int task) {
        each_index<2>([&](int i) { ahead[i] = Fragment<T>::load(own_atoms(task) + min(i, piece_count(task) - 1)); });
    }

    DEVICE void begin(int task) {
        // A task of few steps is too short to cover the latency.
        prefetch(TILES == 1 && a.joiner.class_atoms < 4 ? task + gridDim.x : task);
        this->load_gains(task);
        // Two tiles' sums leave no registers to hold these during the products.
        if (TILES == 1) load_ahead(task);
    }

    DEVICE void end(int task, Piece<T> (&sums)[PIECES]) {
        if (TILES > 1) load_ahead(task);
        Atom<T>* atoms = own_atoms(task);
        const int activation = Activations::activation(a.joiner);
        const Slope<Real, Activations> slopes[2] = {{activation, gains[0]}, {activation, gains[1]}};
        const int count = piece_count(task);
#pragma unroll
        for (int piece = 0; piece < PIECES; ++piece) {
            if (piece >= count) break;
            Fragment<T> own = ahead[piece % 2];
            if (piece + 2 < PIECES) ahead[piece % 2] = Fragment<T>::load(atoms + min(piece + 2, count - 1));
            each_octet<T>([&](int half, int group) {
                map_octet(own.octets[half][group],
                          [&](Real hidden, int i) { return sums[piece].at(half, group, i) * slopes[half].at(hidden); });
            });
            own.store(atoms + piece);
        }
    }
};

// Forms the sums and dropout's mask again. Their inputs are few rows, and so come from a cache.
template <class T, int PIECES> struct GatedSumProduct : SumProduct<T, PIECES> {
    typedef SumProduct<T, PIECES> Base;
    typedef RealOf<T> Real;
    using Base::a, Base::gains, Base::depth_atom;

    int chunk_index;
    Place node;

    DEVICE GatedSumProduct(const Chunk& chunk) : Base(chunk), chunk_index(chunk.index) {}

    DEVICE void begin(int task) {
        const Chunk chunk = {a, chunk_index};
        node = chunk.node(min(this->first_row(task) + own_row(quad_lane() % 2), chunk.rows() - 1));
        this->load_gains(task);
    }

    DEVICE void end(int task, Piece<T> (&sums)[PIECES]) {
        const Hidden<T, Gated> hidden(a.joiner, node);
        const int first = depth_atom(task), count = this->piece_count(task);
        auto inputs = hidden.load(first);
#pragma unroll
        for (int piece = 0; piece < PIECES; ++piece) {
            if (piece >= count) break;
            Fragment<T> own = inputs.sum();
            if (piece + 1 < PIECES) inputs = hidden.load(first + min(piece + 1, count - 1));
            Gated::with_function<T>(a.joiner, [&](auto function) {
                each_octet<T>([&](int half, int group) {
                    map_octet(own.octets[half][group], [&](Real x, int i) {
                        return sums[piece].at(half, group, i) * gains[half] * function(x).slope;
                    });
                });
            });
            hidden.drop(a.joiner, own, first + piece);
            own.store(this->own_atoms(task) + piece);
        }
    }
};
