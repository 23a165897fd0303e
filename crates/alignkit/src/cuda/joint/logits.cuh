// The product that both passes share: a tile's activations, formed on chip, times the weight.
//
// The weight streams through shared memory, and a pass takes the logits an atom of classes at a time. Where
// RESIDENT, the depth in atoms, is not 0, the activations are formed once and stay in registers. Otherwise they are
// formed again for each few atoms of classes, which works for any depth.
//
// A pass has `begin(tile)`, which returns the node that this lane looks after (see `Hidden`), `keep(fragment, atom)`,
// which sees each activation once, `take(logits, atom)` and `end()`.
#pragma once
#include "joint/hidden.cuh"
#include "joint/worker.cuh"

template <class T, int RESIDENT> struct Logits {
    typedef RealOf<T> Real;
    // A step is a tile times PIECES atoms of classes. Resident activations meet those in two stages.
    static constexpr int PIECES = RESIDENT         ? 1
                                  : sizeof(T) == 8 ? 2
                                                   : 4,
                         STAGE_ATOMS = RESIDENT ? (RESIDENT + 1) / 2 : PIECES;

    const Joiner& joiner;

    DEVICE int steps_per_tile() const { return divide_up(joiner.class_atoms, PIECES); }

    struct Source {
        const Joiner& joiner;
        i64 steps;
        int class_atom, depth_atom;

        DEVICE bool is_done() const { return steps == 0; }

        template <class Copy> DEVICE void issue(Copy copy) {
            const int count = RESIDENT ? min(STAGE_ATOMS, RESIDENT - depth_atom) : 1;
#pragma unroll
            for (int i = 0; i < PIECES; ++i) {
                if (class_atom + i < joiner.class_atoms)
                    copy(i, joiner.weight<T>().at(class_atom + i, depth_atom), count);
            }
            if ((depth_atom += count) < joiner.depth_atoms) return;
            --steps, depth_atom = 0, class_atom += PIECES;
            if (class_atom >= joiner.class_atoms) class_atom = 0;
        }
    };

    template <class Pass> DEVICE void hand_over(Piece<T> (&sums)[PIECES], int first_atom, Pass& pass) const {
        const Real keep_scale = joiner.keep_scale;
#pragma unroll
        for (int piece = 0; piece < PIECES; ++piece) {
            const int atom = first_atom + piece;
            if (piece > 0 && atom >= joiner.class_atoms) break;
#pragma unroll
            for (int group = 0; group < Atom<T>::GROUPS; ++group) {
                Real bias[OCTET];
                Octet<Real>::load(joiner.bias<T>() + atom * Atom<T>::SIDE + own_column(group)).unpack(bias);
#pragma unroll
                for (int i = 0; i < 2 * OCTET; ++i) {
                    Real& sum = sums[piece].at(i % 2, group, i / 2);
                    sum = fma(sum, keep_scale, bias[i / 2]);
                }
            }
            pass.take(sums[piece], atom);
        }
    }

    // Steps `first` to `end` of one tile.
    template <class Products, class Feed, class Pass>
    DEVICE void run_tile(Feed& feed, Pass& pass, int tile, int first, int end) const {
        const Hidden<T> hidden(joiner, pass.begin(tile));
        Fragment<T> fragments[RESIDENT ? RESIDENT : 1];
        if constexpr (RESIDENT > 0) {
            hidden.form(joiner, fragments);
#pragma unroll
            for (int atom = 0; atom < RESIDENT; ++atom) {
                if (first == 0) pass.keep(fragments[atom], atom);
            }
        }
#pragma unroll 1
        for (int step = first; step < end; ++step) {
            Piece<T> sums[PIECES] = {};
            if constexpr (RESIDENT > 0) {
                const Atom<T>* stages[2] = {feed.acquire(), feed.acquire()};
                Products::begin(sums);
#pragma unroll
                for (int atom = 0; atom < RESIDENT; ++atom)
                    Products::template add<ALONG_ROWS>(sums, fragments[atom],
                                                       stages[atom / STAGE_ATOMS] + atom % STAGE_ATOMS);
                Products::finish(sums);
                feed.release();
                feed.release();
            } else {
                auto inputs = hidden.load(0);
#pragma unroll 1
                for (int atom = 0; atom < joiner.depth_atoms; ++atom) {
                    fragments[0] = inputs.sum();
                    inputs = hidden.load(min(atom + 1, joiner.depth_atoms - 1));
                    hidden.activate(joiner, fragments[0], atom);
                    if (step == 0) pass.keep(fragments[0], atom);
                    const Atom<T>* stage = feed.acquire();
                    Products::begin(sums);
                    Products::template add<ALONG_ROWS>(sums, fragments[0], stage, joiner.class_atoms - step * PIECES);
                    Products::finish(sums);
                    feed.release();
                }
            }
            hand_over(sums, step * PIECES, pass);
        }
        pass.end();
    }

    // The blocks share the tiles out in equal runs; of steps, if the pass can split a tile.
    template <class Worker, class Pass> DEVICE void run(Worker& worker, Pass& pass, int tiles) const {
        const int per_tile = steps_per_tile(), grain = Pass::CAN_SPLIT_TILES ? 1 : per_tile;
        const unsigned long long grains = i64(tiles) * (per_tile / grain);
        const i64 first = grains * blockIdx.x / gridDim.x * grain, end = grains * (blockIdx.x + 1) / gridDim.x * grain;
        if (first == end) return;
        const int first_tile = first / per_tile, last_tile = (end - 1) / per_tile;
        const int first_step = first - i64(first_tile) * per_tile, end_step = end - i64(last_tile) * per_tile;
        worker.template stream<STAGE_ATOMS>(Source{joiner, end - first, first_step * PIECES, 0}, [&](auto& feed) {
#pragma unroll 1
            for (int tile = first_tile; tile <= last_tile; ++tile)
                run_tile<typename Worker::Products>(feed, pass, tile, tile == first_tile ? first_step : 0,
                                                    tile == last_tile ? end_step : per_tile);
        });
    }
};
