// How a sweep's columns pass values to their neighbours.
//
// Each step, thread i needs a value from thread i - 1, and a sweep's time is the length of that dependent chain.
// Inside a warp a shuffle does it. Between warps it would take a barrier every step, so instead each warp runs one
// chunk of steps behind the one before it, and finds that warp's last lane's values waiting in shared memory.
#pragma once
#include "predicated.cuh"
#include "scaled.cuh"

template <class Number, int CHUNK_STEPS> struct Relay {
    static constexpr int CHUNK = CHUNK_STEPS, MAX_WARPS = 32;
    // The values that wait between warps, indexed by the chunk's parity, the receiving warp and the step.
    typedef Number Buffer[2][MAX_WARPS + 1][CHUNK];

    Buffer& buffer;
    int threads;  // Those that take part: whole warps.

    DEVICE void barrier() const { asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory"); }

    // From a shuffle the compiler knows that the lanes agree, and need not check that they are together.
    DEVICE static int own_warp() { return __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0); }

    // A sweep's steps, and those from `first` to `end` in which this warp has work. The first warp starts at 0, and
    // the others at multiples of two chunks. What a warp receives once the one before it has ended is stale.
    struct Steps {
        int all, first, end;
    };

    // Takes the steps, a whole chunk at a time. On return every thread's stores are visible to the block.
    // `load(inputs, step)` is called a chunk ahead of `advance(inputs, parity, step)`, also past the end, and inputs
    // start as `unloaded`. `inflow(step)` is what thread 0 receives.
    template <class Input, class Inflow, class Load, class Advance>
    DEVICE void run(Steps steps, Input unloaded, Inflow inflow, Load load, Advance advance) const {
        auto let_in = [&](int parity, int step) {
            if (threadIdx.x < CHUNK) buffer[parity][0][threadIdx.x] = inflow(step + threadIdx.x);
        };
        auto take = [&](const Input(&chunk)[CHUNK], Input(&next)[CHUNK], int parity, int step) {
            load(next, step + CHUNK);
            advance(chunk, parity, step);
            let_in(!parity, step + CHUNK);
            wait_for(next[CHUNK - 1]);
            barrier();  // This chunk's values are written, and the ones that the next will overwrite have been read.
        };
        auto idle = [&](int chunks) {
#pragma unroll 1
            for (int i = 0; i < chunks; ++i) barrier();
        };
        auto chunks = [](int steps) { return (steps + CHUNK - 1) / CHUNK; };
        Input even[CHUNK], odd[CHUNK];
#pragma unroll
        for (int i = 0; i < CHUNK; ++i) even[i] = odd[i] = unloaded;
        load(even, steps.first);
        let_in(0, 0);
        wait_for(even[CHUNK - 1]);
        const int lag = own_warp();
        idle(1 + lag + chunks(steps.first));
        for (int step = steps.first; step < steps.end; step += 2 * CHUNK) {
            take(even, odd, 0, step);
            if (step + CHUNK >= steps.end) break;
            take(odd, even, 1, step + CHUNK);
        }
        idle(threads / WARP - 1 - lag + chunks(steps.all) - chunks(steps.end));
    }

    // Hands `sent` to the next thread, and returns what the one before sent in this step of the chunk.
    DEVICE Number pass(Number sent, int parity, int step) const {
        const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
        const Number waiting = buffer[parity][warp][step];
        if (lane == WARP - 1) buffer[parity][warp + 1][step] = sent;
        return Number::select(lane, sent.of_lane_before(), waiting);
    }

    // At the end of a chunk, gives `keep(step, value)` what the last thread sent in each of its steps.
    template <class Keep> DEVICE void let_out(int parity, Keep keep) const {
        __syncwarp();
        if (const int step = threads - 1 - threadIdx.x; step < CHUNK) keep(step, buffer[parity][threads / WARP][step]);
    }
};
