// A feed brings a block's atoms into a ring of stages in shared memory, ahead of their use.
//
// A source says what goes into each stage: unless `is_done()`, `issue(copy)` calls `copy(place in the stage, atom)` and
// moves on. In a `BulkFeed` a third argument copies that many adjacent atoms. The block's TILE_THREADS threads
// `acquire` and `release` every stage in that order.
#pragma once
#include "joint/multiply.cuh"

extern __shared__ __align__(1024) char stage_memory[];

constexpr int MAX_STAGES = 8;

template <class T, int STAGE_ATOMS, int BYTES> struct Cursor {
    static constexpr int FITTING = BYTES / (STAGE_ATOMS * sizeof(Atom<T>));
    static constexpr int STAGES = FITTING < MAX_STAGES ? FITTING : MAX_STAGES;
    int stage = 0;

    DEVICE Atom<T>* atoms() const { return reinterpret_cast<Atom<T>*>(stage_memory) + stage * STAGE_ATOMS; }
    DEVICE void advance() { stage = stage + 1 == STAGES ? 0 : stage + 1; }
};
