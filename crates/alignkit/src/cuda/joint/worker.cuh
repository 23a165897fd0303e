// The roles of a block's warps. TILE_THREADS threads multiply. On Hopper a third warpgroup gives them its registers,
// and its first warp runs the same program as their producer, with all but the feeding left out.
#pragma once
#include "joint/bulk_feed.cuh"
#include "joint/meeting.cuh"
#include "joint/thread_feed.cuh"

// A pass or a product keeps the state of one tile, so a warp has a copy of it for each of the tiles that it takes at
// once.
template <class State, int TILES> struct Copies {
    State each[1];
    DEVICE Copies(const State& state) : each{state} {}
};
template <class State> struct Copies<State, 2> {
    State each[2];
    DEVICE Copies(const State& state) : each{state, state} {}
};

template <class T, bool IS_TF32, bool PRODUCES> struct Worker {
    typedef Multiplier<T, IS_TF32> Products;
    static constexpr bool IS_PRODUCER = PRODUCES;
    StageBarriers barriers;

    // Calls `consume(feed)` with the stages of `source`. The last feed must have ended in the whole block.
    template <int STAGE_ATOMS, class Source, class Consume> DEVICE void stream(Source source, Consume consume) {
        if constexpr (USES_WARPGROUPS<T>) {
            BulkFeed<T, STAGE_ATOMS> feed = {barriers};
            if constexpr (!IS_PRODUCER) consume(feed);
            else if (threadIdx.x == TILE_THREADS) feed.produce(source);
        } else {
            ThreadFeed<T, STAGE_ATOMS, Source> feed(source);
            consume(feed);
            feed.close();
        }
    }

    DEVICE void meet_all(unsigned* arrivals) const { meet_all_blocks<USES_WARPGROUPS<T>, IS_PRODUCER>(arrivals); }
};

// The whole block calls this once, and each warp that has a role calls `work(worker)`.
template <class T, bool IS_TF32, class Work> DEVICE void take_roles(Work work) {
    if constexpr (USES_WARPGROUPS<T>) {
        StageBarriers::create();
        const int first_thread = uniform(threadIdx.x);
        if (first_thread >= TILE_THREADS) {
            asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
            if (first_thread == TILE_THREADS) work(Worker<T, IS_TF32, true>{});
            return;
        }
        asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    }
    Multiplier<T, IS_TF32>::set_up();
    work(Worker<T, IS_TF32, false>{});
}
