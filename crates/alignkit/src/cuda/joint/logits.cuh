// The product that both passes share: a tile's activations, formed on chip, times the weight.
//
// The weight streams through shared memory, and a pass takes the logits an atom of classes at a time. Where
// RESIDENT, the depth in atoms, is not 0, the activations are formed once and stay in registers. Otherwise they are
// formed again for each few atoms of classes, which works for any depth, and for a group of TILES tiles at once.
//
// Logits are in bits, times log2(e), which saves each exponential a multiplication. A pass has `locate(tile)`, which
// returns the node that this lane looks after (see `Hidden`) and may be given the tile after the last; `begin(tile,
// node)`; `after_loads()`, for the part of that which waits for memory; `keep(octet, half, group, atom)`, which stores
// an activation if KEEPS; `take(logits, atom)`; and `end(first, end)`, which is told the classes that it has taken. The
// last tile may be taken twice, so a pass must not add to memory.
#pragma once
#include "joint/bias.cuh"
#include "joint/hidden.cuh"
#include "joint/worker.cuh"

template <class T, int RESIDENT, int TILES, class Activations> struct Logits {
    typedef HiddenTiles<T, TILES, Activations> Tiles;
    // A step is TILES tiles times PIECES atoms of classes. Resident activations meet those in two stages.
    static constexpr int STREAMING_PIECES = sizeof(T) == 8 ? 2 : IS_HALF<T> ? 4 / TILES : 4;
    static constexpr int PIECES = RESIDENT ? 1 : STREAMING_PIECES, STAGE_ATOMS = RESIDENT ? (RESIDENT + 1) / 2 : PIECES;

    const Joiner& joiner;

    DEVICE int steps_per_group() const { return divide_up(joiner.class_atoms, PIECES); }

    struct Source {
        const Joiner& joiner;
        i64 steps;
        int class_atom, depth_atom;
        const Atom<T>* next = joiner.weight<T>().at(class_atom, 0);

        DEVICE bool is_done() const { return steps == 0; }

        template <class Copy> DEVICE void issue(Copy copy) {
            const int count = RESIDENT ? min(STAGE_ATOMS, RESIDENT - depth_atom) : 1;
            each_index<PIECES>([&](int i) {
                if constexpr (RESIDENT > 0) copy(i, next, count);
                else if (i == 0 || class_atom + i < joiner.class_atoms) copy(i, next + i * joiner.depth_atoms);
            });
            next += count;
            if ((depth_atom += count) < joiner.depth_atoms) return;
            --steps, depth_atom = 0, class_atom += PIECES;
            if (class_atom >= joiner.class_atoms) class_atom = 0;
            next = joiner.weight<T>().at(class_atom, 0);
        }
    };

    template <class Pass> DEVICE static void keep(const Pass& pass, const Fragment<T>& fragment, int atom) {
        each_octet<T>([&](int half, int group) { pass.keep(fragment.octets[half][group], half, group, atom); });
    }

    // Runs steps `first` to `end` of one tile. `node` moves on to the next tile's while the tensor cores are busy.
    template <class Products, class Feed, class Pass>
    DEVICE void run_resident(Feed& feed, Pass& pass, Place& node, int tile, int first, int end) const {
        Fragment<T> fragments[RESIDENT];
        Hidden<T, Activations>(joiner, node).form(joiner, fragments);
        pass.after_loads();
        if (first == 0) each_index<RESIDENT>([&](int atom) { keep(pass, fragments[atom], atom); });
#pragma unroll 1
        for (int step = first; step < end; ++step) {
            const Atom<T>* stages[2] = {feed.acquire(), feed.acquire()};
            Piece<T> sums[1][1] = {};
            Bias<T> bias;
            Products::begin(sums);
#pragma unroll
            for (int atom = 0; atom < RESIDENT; ++atom) {
                multiply_in_warpgroup<ALONG_ROWS>(sums[0][0], fragments[atom],
                                                  stages[atom / STAGE_ATOMS] + atom % STAGE_ATOMS, atom > 0);
            }
            Products::finish(sums, [&] {
                if (step == end - 1) {
                    node = pass.locate(tile + 1);
                    bias = Bias<T>::load(joiner, step);
                } else {
                    bias = Bias<T>::load(joiner, step);
                    // Where registers are scarce, the compiler would join both branches' loads and move them behind
                    // the wait for the products.
                    if (RESIDENT > 8) asm volatile("" ::: "memory");
                }
            });
            feed.release();
            feed.release();
            pass.take(bias.logits(joiner, sums[0][0]), step);
        }
    }

    // Makes one step's products, forming the activations an atom at a time.
    template <class Products, class Feed, class Pass>
    DEVICE void multiply_by_atoms(Feed& feed, const Pass (&passes)[TILES], const Tiles& hidden, int step,
                                  Piece<T> (&sums)[TILES][PIECES]) const {
        // Two tiles leave no registers to load ahead.
        constexpr bool LOADS_AHEAD = TILES == 1;
        Addends<T> inputs;
        if (LOADS_AHEAD) inputs = hidden.tiles[0].load(0);
#pragma unroll 1
        for (int atom = 0; atom < joiner.depth_atoms; ++atom) {
            Fragment<T> fragments[TILES];
            each_index<TILES>([&](int i) { fragments[i] = (LOADS_AHEAD ? inputs : hidden.tiles[i].load(atom)).sum(); });
            if (LOADS_AHEAD) inputs = hidden.tiles[0].load(min(atom + 1, joiner.depth_atoms - 1));
            each_index<TILES>([&](int i) {
                hidden.tiles[i].template activate<Products::IS_ROUGH>(joiner, fragments[i], atom);
                if (step == 0) keep(passes[i], fragments[i], atom);
                if constexpr (IS_HALF<T> && !USES_WARPGROUPS<T>) fragments[i] = moved(fragments[i]);
            });
            const Atom<T>* stage = feed.acquire();
            Products::begin(sums);
            Products::template add<ALONG_ROWS, true>(sums, fragments, stage, joiner.class_atoms - step * PIECES);
            Products::finish(sums, [] {});
            feed.release();
        }
    }

    // The same for mma.sync in half precision, where a warp must hide its own latencies. It loads each slice's inputs
    // among the products of the one before, and `next` is the first slice's sum, both before and after. The compiler
    // spreads the activations among the products only if those need them, and if no branch comes between.
    template <class Feed, class Pass, class Multiply>
    DEVICE void multiply_by_slices(Feed& feed, const Pass (&passes)[TILES], Tiles& hidden, bool keeps,
                                   Slice<T, TILES>& next, Multiply multiply) const {
        constexpr int SIDE = Atom<T>::SIDE;
#pragma unroll 1
        for (int atom = 0; atom < joiner.depth_atoms; ++atom) {
            const Atom<T>* stage;
            each_index<2>([&](int group) {
                if (group == 1) hidden.advance(atom + 1 < joiner.depth_atoms ? SIDE : -atom * SIDE);
                const Addends<T, TILES> inputs = hidden.load(group == 0 ? 32 : 0);
                if (group == 0) stage = feed.acquire();
                Slice<T, TILES> slice = next;
                hidden.activate(joiner, slice, atom * SIDE + group * 32);
                multiply(slice, group, stage);
                if (Pass::KEEPS && keeps) {
                    slice = moved(slice);
                    each_octet<T, TILES>(
                        [&](int half, int i) { passes[i].keep(slice.octets[half][i], half, group, atom); });
                }
                next = inputs.sum();
            });
            feed.release();
        }
    }

    // A last step may have one atom of classes, or half of one, as with 2^n + 1 classes.
    template <class Feed, class Pass>
    DEVICE void multiply_step(Feed& feed, const Pass (&passes)[TILES], Tiles& hidden, int step, Slice<T, TILES>& next,
                              Piece<T> (&sums)[TILES][PIECES]) const {
        static_assert(PIECES == 2);
        const int classes = joiner.classes - step * PIECES * Atom<T>::SIDE;
        auto whole = [&](const Slice<T, TILES>& slice, int group, const Atom<T>* stage) {
            each_index<4>([&](int i) { multiply_squares<ALONG_ROWS>(sums, i % 2, slice, group, i / 2, stage); });
        };
        auto part = [&](const Slice<T, TILES>& slice, int group, const Atom<T>* stage) {
            each_index<2>([&](int i) { multiply_squares<ALONG_ROWS, 0, 2>(sums, 0, slice, group, i, stage); });
            if (classes > 32)
                each_index<2>([&](int i) { multiply_squares<ALONG_ROWS, 2, 4>(sums, 0, slice, group, i, stage); });
        };
        if (classes > Atom<T>::SIDE) multiply_by_slices(feed, passes, hidden, step == 0, next, whole);
        else multiply_by_slices(feed, passes, hidden, step == 0, next, part);
    }

    template <class Products, class Feed, class Pass>
    DEVICE void run_streaming(Feed& feed, Pass (&passes)[TILES], const Place (&nodes)[TILES], int first,
                              int end) const {
        constexpr bool HAS_SLICES = IS_HALF<T> && TILES > 1;
        Tiles hidden(joiner, nodes);
        Slice<T, TILES> slice;
        if constexpr (HAS_SLICES) slice = hidden.load(0).sum();
        each_index<TILES>([&](int i) { passes[i].after_loads(); });
#pragma unroll 1
        for (int step = first; step < end; ++step) {
            Piece<T> sums[TILES][PIECES] = {};
            if constexpr (HAS_SLICES) multiply_step(feed, passes, hidden, step, slice, sums);
            else multiply_by_atoms<Products>(feed, passes, hidden, step, sums);
            each_index<PIECES>([&](int piece) {
                const int atom = step * PIECES + piece;
                if (piece > 0 && atom >= joiner.class_atoms) return;
                const Bias<T> bias = Bias<T>::load(joiner, atom);
                each_index<TILES>([&](int i) { passes[i].take(bias.logits(joiner, sums[i][piece]), atom); });
            });
        }
    }

    // The blocks share out the work in equal runs: of whole groups of TILES tiles, or of steps if the pass can split a
    // tile. A last group that is short takes its last tile twice.
    template <class Worker, class Pass> DEVICE void run(Worker& worker, const Pass& pass, int tiles) const {
        const int per_group = steps_per_group(), grain = Pass::CAN_SPLIT_TILES ? 1 : per_group;
        const unsigned long long grains = i64(divide_up(tiles, TILES)) * (per_group / grain);
        const i64 first = grains * blockIdx.x / gridDim.x * grain, end = grains * (blockIdx.x + 1) / gridDim.x * grain;
        if (first == end) return;
        const int first_group = first / per_group, last_group = (end - 1) / per_group;
        const int first_step = first - i64(first_group) * per_group, end_step = end - i64(last_group) * per_group;
        worker.template stream<STAGE_ATOMS>(Source{joiner, end - first, first_step * PIECES, 0}, [&](auto& feed) {
            typedef typename Worker::Products Products;
            Copies<Pass, TILES> passes = {pass};
            Place nodes[TILES];
            if (RESIDENT) nodes[0] = passes.each[0].locate(first_group);
#pragma unroll 1
            for (int group = first_group; group <= last_group; ++group) {
                const int from = group == first_group ? first_step : 0, to = group == last_group ? end_step : per_group;
                auto tile = [&](int i) { return i == 0 ? group * TILES : min(group * TILES + i, tiles - 1); };
                if (!RESIDENT) each_index<TILES>([&](int i) { nodes[i] = passes.each[i].locate(tile(i)); });
                each_index<TILES>([&](int i) { passes.each[i].begin(tile(i), nodes[i]); });
                if constexpr (RESIDENT > 0) run_resident<Products>(feed, passes.each[0], nodes[0], group, from, to);
                else run_streaming<Products>(feed, passes.each, nodes, from, to);
                constexpr int CLASSES = PIECES * Atom<T>::SIDE;
                each_index<TILES>([&](int i) { passes.each[i].end(from * CLASSES, to * CLASSES); });
            }
        });
    }
};
