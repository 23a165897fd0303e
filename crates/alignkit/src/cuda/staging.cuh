// Copies from device memory to shared memory, which from Ampere on need no registers and are waited for later.
#pragma once
#include "numeric.cuh"

DEVICE unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

DEVICE void start_copy(uint4* to, const uint4* from) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
#else
    *to = *from;
#endif
}

// Makes a group of the copies that this thread has started since the last one.
DEVICE void group_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until all but this thread's latest PENDING groups have arrived.
template <int PENDING> DEVICE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}
