// How a sweep's columns pass values to their neighbours.
//
// Each step, thread i needs a value from thread i - 1, and a sweep's time is the length of that dependent chain.
// Inside a warp a shuffle does it. Between warps it would take a barrier every step, so instead each warp runs one
// chunk of steps behind the one before it, and finds that warp's last lane's values waiting in shared memory.
#pragma once
#include "scaled.cuh"

template <class Real, int CHUNK> struct Relay {
    typedef Scaled<Real> Number;
    // By the chunk's parity, the receiving warp and the step.
    typedef Number Buffer[2][SWEEP_THREADS / WARP + 1][CHUNK];

    Buffer& buffer;
    int threads;  // Those that take part: whole warps.

    // How many steps this warp, and the last one, run behind the first.
    DEVICE static int lag() { return threadIdx.x / WARP * CHUNK; }
    DEVICE int longest_lag() const { return (threads / WARP - 1) * CHUNK; }

    DEVICE void barrier() const { asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory"); }

    // Before the first chunk, whose parity is 0. `inflow(i)` is what thread 0 receives in its step i.
    template <class Inflow> DEVICE void start(Inflow inflow) const {
        if (threadIdx.x % WARP < CHUNK)
            buffer[0][threadIdx.x / WARP][threadIdx.x % WARP] =
                threadIdx.x < WARP ? inflow(threadIdx.x) : Number::zero();
        barrier();
    }

    // Hands `sent` to the next thread, and returns what the one before sent in this step.
    DEVICE Number pass(Number sent, int parity, int step) const {
        const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
        const Number waiting = buffer[parity][warp][step];
        if (lane == WARP - 1) buffer[!parity][warp + 1][step] = sent;
        const Real mantissa = __shfl_up_sync(ALL_LANES, sent.mantissa, 1);
        const int exponent = __shfl_up_sync(ALL_LANES, sent.exponent, 1);
        return Number::of(lane ? mantissa : waiting.mantissa, lane ? exponent : waiting.exponent);
    }

    // What the last thread sent in a step of the chunk that has just ended.
    DEVICE Number outflow(int parity, int step) const { return buffer[!parity][threads / WARP][step]; }

    // After each chunk. `inflow(i)` is what thread 0 receives in step i of the next.
    template <class Inflow> DEVICE void end_chunk(int parity, Inflow inflow) const {
        if (threadIdx.x < CHUNK) buffer[!parity][0][threadIdx.x] = inflow(threadIdx.x);
        barrier();  // This chunk's values are written, and the ones that the next will overwrite have been read.
    }
};
