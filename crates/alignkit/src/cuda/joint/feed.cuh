// Brings a block's atoms into a ring of stages in shared memory, ahead of their use.
//
// A source says what goes into each stage: unless `is_done()`, `issue(copy)` calls `copy(place in the stage, first
// atom, count)` and moves on. The block's TILE_THREADS threads `acquire` and `release` every stage in that order.
#pragma once
#include "joint/multiply.cuh"

extern __shared__ __align__(1024) char stage_memory[];

template <class T, int STAGE_ATOMS, int BYTES> struct Ring {
    static constexpr int FITTING = BYTES / (STAGE_ATOMS * sizeof(Atom<T>)), STAGES = FITTING < 8 ? FITTING : 8;
    int stage = 0, parity = 0;

    DEVICE Atom<T>* atoms() const { return reinterpret_cast<Atom<T>*>(stage_memory) + stage * STAGE_ATOMS; }
    DEVICE void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }
};

// On Hopper one thread of a third warpgroup drives the copy engine, and gives its registers to the other two.
template <class T, int STAGE_ATOMS, class Source> struct BulkFeed {
    typedef Ring<T, STAGE_ATOMS, BULK_RING_BYTES> Cursor;
    Source source;
    Cursor acquiring, releasing;

    // The barriers that say that a stage is full, and that every warp is done with it.
    DEVICE static unsigned full(int stage) { return shared_address(stage_memory) + BULK_RING_BYTES + stage * 16; }
    DEVICE static unsigned empty(int stage) { return full(stage) + 8; }

    DEVICE static void arrive(unsigned barrier) {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
    }
    DEVICE static void wait(unsigned barrier, int parity) {
        asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }"
                     :
                     : "r"(barrier), "r"(parity)
                     : "memory");
    }

    DEVICE void produce() {
        for (Cursor filling; !source.is_done(); filling.advance()) {
            wait(empty(filling.stage), filling.parity ^ 1);
            source.issue([&](int place, const Atom<T>* from, int count) {
                asm volatile("mbarrier.expect_tx.shared::cta.b64 [%3], %2;"
                             "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                             :
                             : "r"(shared_address(filling.atoms() + place)), "l"(from),
                               "r"(count * int(sizeof(Atom<T>))), "r"(full(filling.stage))
                             : "memory");
            });
            arrive(full(filling.stage));
        }
    }

    // The whole block calls this, and the threads that multiply go on to `consume`.
    template <class Consume> DEVICE void run(Consume consume) {
        if (threadIdx.x < Cursor::STAGES) {
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; mbarrier.init.shared::cta.b64 [%1], %2;"
                         "fence.proxy.async.shared::cta;"
                         :
                         : "r"(full(threadIdx.x)), "r"(empty(threadIdx.x)), "n"(TILE_THREADS / WARP)
                         : "memory");
        }
        __syncthreads();  // The barriers exist.
        // The shuffle shows the compiler that a warp does not diverge here.
        if (__shfl_sync(ALL_LANES, threadIdx.x, 0) >= TILE_THREADS) {
            asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
            if (threadIdx.x == TILE_THREADS) produce();
        } else {
            asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
            consume();
        }
    }

    // Several stages may be held at once.
    DEVICE const Atom<T>* acquire() {
        wait(full(acquiring.stage), acquiring.parity);
        const Atom<T>* atoms = acquiring.atoms();
        acquiring.advance();
        return atoms;
    }

    DEVICE void release() {
        __syncwarp();  // Every lane has read the stage.
        if (threadIdx.x % WARP == 0) arrive(empty(releasing.stage));
        releasing.advance();
    }
};

// Elsewhere all threads copy, without waiting where the GPU can.
template <class T, int STAGE_ATOMS, class Source> struct ThreadFeed {
    typedef Ring<T, STAGE_ATOMS, THREAD_RING_BYTES> Cursor;
    Source source;
    Cursor cursor;

    DEVICE void fill() {
        auto copy = [&](int place, const Atom<T>* atoms, int count) {
            const uint4* from = reinterpret_cast<const uint4*>(atoms) + threadIdx.x;
            uint4* to = reinterpret_cast<uint4*>(cursor.atoms() + place) + threadIdx.x;
            constexpr int VECTORS = sizeof(Atom<T>) / sizeof(uint4);
            for (int first = 0; first < count * VECTORS; first += VECTORS) {
#pragma unroll
                for (int i = first; i < first + VECTORS; i += TILE_THREADS) {
#if __CUDA_ARCH__ >= 800
                    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to + i)),
                                 "l"(from + i)
                                 : "memory");
#else
                    to[i] = from[i];
#endif
                }
            }
        };
        if (!source.is_done()) source.issue(copy);
#if __CUDA_ARCH__ >= 800
        asm volatile("cp.async.commit_group;" ::: "memory");
#endif
        cursor.advance();
    }

    template <class Consume> DEVICE void run(Consume consume) {
#pragma unroll 1
        for (int stage = 0; stage < Cursor::STAGES; ++stage) fill();
        consume();
    }

    DEVICE const Atom<T>* acquire() {
#if __CUDA_ARCH__ >= 800
        asm volatile("cp.async.wait_group %0;" ::"n"(Cursor::STAGES - 1) : "memory");
#endif
        __syncthreads();  // Every thread's part of the stage has arrived.
        return cursor.atoms();
    }

    DEVICE void release() {
        __syncthreads();  // Every warp has read the stage.
        fill();
    }
};

template <class T, int STAGE_ATOMS, class Source> DEVICE auto feed_from(Source source) {
    if constexpr (USES_WARPGROUPS<T>) return BulkFeed<T, STAGE_ATOMS, Source>{source};
    else return ThreadFeed<T, STAGE_ATOMS, Source>{source};
}
