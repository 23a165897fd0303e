// The feed of the products that lack wgmma, in which the second warpgroup copies as well as multiplies.
//
// From Ampere on the copies are asynchronous. The first warpgroup has less to do, and so runs up to LEAD stages ahead.
// That keeps the two out of step, so that one multiplies while the other copies or takes its exponentials. Each stage
// has two of the block's named barriers: the copiers arrive at one when it is full, and the first warpgroup at the
// other when it has read it. On Turing the whole block meets before each stage instead.
#pragma once
#include "joint/feed.cuh"
#include "predicated.cuh"

template <class T, int STAGE_ATOMS, class Source> struct ThreadFeed {
    static constexpr bool IS_ASYNCHRONOUS = __CUDA_ARCH__ >= 800;
    static constexpr bool IS_WIDE = IS_ASYNCHRONOUS && 2 * STAGE_ATOMS * sizeof(Atom<T>) > THREAD_RING_BYTES;
    typedef Cursor<T, STAGE_ATOMS, IS_WIDE ? WIDE_RING_BYTES : THREAD_RING_BYTES> Ring;
    // Of the other two stages, the copiers read one and fill one.
    static constexpr int STAGES = Ring::STAGES, LEAD = IS_ASYNCHRONOUS ? STAGES - 2 : 0, COPIERS = TILE_THREADS / 2;
    // The lower barriers have other uses.
    static constexpr int FIRST_FULL = 4, FIRST_EMPTY = FIRST_FULL + STAGES;
    static_assert(LEAD >= 0 && FIRST_EMPTY + STAGES <= 16);

    Source source;
    Ring held, free, announced;
    int unannounced = 0;
    bool copies = uniform(threadIdx.x) >= COPIERS;
    // The compiler would otherwise read these from special registers at every stage, which is slow.
    int copier = opaque(int(threadIdx.x - COPIERS)), start = opaque(int(shared_address(stage_memory)));

    DEVICE ThreadFeed(Source source) : source(source) {
        if (!copies) {
            if (IS_ASYNCHRONOUS) arrive(FIRST_EMPTY + STAGES - 1);
            return;
        }
#pragma unroll 1
        for (int stage = 1; stage < STAGES; ++stage) fill();
        wait_for_copies<1>();
        each_index<LEAD>([&](int) { announce(); });
    }

    DEVICE const Atom<T>* acquire() {
        if constexpr (!IS_ASYNCHRONOUS) {
            __syncthreads();  // Every warp has read the stage before this one.
            if (copies) fill();
            if (STAGES == 1) __syncthreads();  // That was this stage, since f64 has room for no other.
        } else if (copies) {
            wait_for_copies<0>();
            announce();
            // Both warpgroups have read the stage before this one, and every copier's part of this one has arrived.
            wait(FIRST_EMPTY + free.stage);
            fill();
        } else {
            wait(FIRST_FULL + held.stage);
        }
        return atoms(held);
    }

    DEVICE void release() {
        if (IS_ASYNCHRONOUS && !copies) arrive(FIRST_EMPTY + held.stage);
        held.advance();
    }

    // Completes the last stage's barrier, so that the next feed finds all of them unused.
    DEVICE void close() const {
        if (IS_ASYNCHRONOUS && copies) wait(FIRST_EMPTY + free.stage);
    }

  private:
    DEVICE static void arrive(int barrier) {
        asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(TILE_THREADS) : "memory");
    }
    DEVICE static void wait(int barrier) {
        asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(TILE_THREADS) : "memory");
    }

    DEVICE Atom<T>* atoms(Ring at) const {
        return static_cast<Atom<T>*>(__cvta_shared_to_generic(unsigned(start))) + at.stage * STAGE_ATOMS;
    }

    DEVICE void fill() {
        auto copy = [&](int place, const Atom<T>* atom) {
            const uint4* from = reinterpret_cast<const uint4*>(atom) + unsigned(copier);
            uint4* to = reinterpret_cast<uint4*>(atoms(free) + place) + copier;
            constexpr int VECTORS = sizeof(Atom<T>) / sizeof(uint4);
            each_index<VECTORS / COPIERS>([&](int i) { start_copy(to + i * COPIERS, from + i * COPIERS); });
        };
        if (!source.is_done()) source.issue(copy), ++unannounced;
        group_copies();
        free.advance();
    }

    DEVICE void announce() {
        if (unannounced == 0) return;
        arrive(FIRST_FULL + announced.stage);
        announced.advance(), --unannounced;
    }
};
