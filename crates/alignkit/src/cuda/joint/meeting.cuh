// A barrier for all the blocks of a cooperative launch, which keeps them resident.
#pragma once
#include "numeric.cuh"

// Waits until all blocks have come here and their writes can be read. TILE_THREADS threads of each call it, and a
// producer's warp if HAS_PRODUCER. `arrivals` starts at 0, and each meeting flips its top bit.
template <bool HAS_PRODUCER, bool IS_PRODUCER = false> DEVICE void meet_all_blocks(unsigned* arrivals) {
    auto meet_block = [] {
        // The copy engine sees memory through another proxy than the threads do.
        if constexpr (HAS_PRODUCER) asm volatile("fence.proxy.async.global;" ::: "memory");
        __syncwarp();
        asm volatile("bar.sync 3, %0;" ::"n"(TILE_THREADS + (HAS_PRODUCER ? WARP : 0)) : "memory");
    };
    meet_block();
    if (!IS_PRODUCER && threadIdx.x == 0) {
        __threadfence();
        const unsigned before = atomicAdd(arrivals, blockIdx.x == 0 ? (1u << 31) - (gridDim.x - 1) : 1);
        for (unsigned now = before; int(now ^ before) >= 0;)
            asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(now) : "l"(arrivals) : "memory");
    }
    meet_block();
}
