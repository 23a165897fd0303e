// The feed of Hopper's wgmma, in which one more thread drives the copy engine (the tensor memory accelerator).
#pragma once
#include "joint/feed.cuh"

// The barriers that say that a stage is full, and that every thread is done with it. One feed after another uses
// them.
struct StageBarriers {
    unsigned parities = 0;  // A bit per stage.

    DEVICE static unsigned full(int stage) { return shared_address(stage_memory) + BULK_RING_BYTES + stage * 16; }
    DEVICE static unsigned empty(int stage) { return full(stage) + 8; }

    // Initialises the barriers. The whole block calls this.
    DEVICE static void create() {
        if (threadIdx.x < MAX_STAGES) {
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; mbarrier.init.shared::cta.b64 [%1], %2;"
                         "fence.proxy.async.shared::cta;"
                         :
                         : "r"(full(threadIdx.x)), "r"(empty(threadIdx.x)), "n"(TILE_THREADS)
                         : "memory");
        }
        __syncthreads();  // The barriers exist.
    }

    DEVICE static void arrive(unsigned barrier) {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
    }

    // Waits until the stage has been filled if IS_FULL, and otherwise until its last use has ended.
    template <bool IS_FULL> DEVICE void wait(int stage) {
        asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }"
                     :
                     : "r"(IS_FULL ? full(stage) : empty(stage)), "r"((IS_FULL ? parities : ~parities) >> stage & 1)
                     : "memory");
        parities ^= 1 << stage;
    }
};

template <class T, int STAGE_ATOMS> struct BulkFeed {
    StageBarriers& barriers;
    Cursor<T, STAGE_ATOMS, BULK_RING_BYTES> next, held;

    template <class Source> DEVICE void produce(Source source) {
        for (; !source.is_done(); next.advance()) {
            barriers.wait<false>(next.stage);
            source.issue([&](int place, const Atom<T>* from, int count = 1) {
                asm volatile("mbarrier.expect_tx.shared::cta.b64 [%3], %2;"
                             "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                             :
                             : "r"(shared_address(next.atoms() + place)), "l"(from), "r"(count * int(sizeof(Atom<T>))),
                               "r"(barriers.full(next.stage))
                             : "memory");
            });
            barriers.arrive(barriers.full(next.stage));
        }
    }

    // Waits for the next stage. Several stages may be held at once.
    DEVICE const Atom<T>* acquire() {
        barriers.wait<true>(next.stage);
        const Atom<T>* atoms = next.atoms();
        next.advance();
        return atoms;
    }

    // One lane could arrive for its warp, but that is no faster, and racecheck cannot follow it.
    DEVICE void release() {
        barriers.arrive(barriers.empty(held.stage));
        held.advance();
    }
};
