// Alpha and beta: a block per item and direction, a thread per column, one barrier per step.
//
// The time is the length of the dependent chain, so the chain holds only multiplies, one add and the exchange with
// the neighbouring column through shared memory. Arcs are loaded a chunk of steps ahead. An item wider than the block
// is swept in strips of columns, each taking its inflow from what the strip before it stored.
#pragma once
#include "predicated.cuh"
#include "rnnt/lattice.cuh"

template <class Real> constexpr int SWEEP_CHUNK = sizeof(Real) == 4 ? (EXPERIMENT & 4 ? 10 : 8) : 4;

// Threads are numbered in the direction of the sweep, so that values always pass from thread i to thread i + 1.
template <class Real, Topology TOPOLOGY, bool IS_FORWARD> struct Strip {
    typedef Scaled<Real> Number;
    static constexpr int SKEW = TOPOLOGY == REGULAR, CHUNK = SWEEP_CHUNK<Real>;
    typedef Number Exchange[CHUNK][SWEEP_THREADS + 1];

    const Lattice& lattice;
    Item& item;
    int threads;  // Those that take part in the barriers: whole warps.
    int first;    // The columns that earlier strips have swept.

    DEVICE void barrier() const { asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory"); }

    // What the column before this strip passes to thread 0 in the strip's step k.
    DEVICE Number inflow(int k) const {
        const int u = IS_FORWARD ? first - 1 : item.labels - first + 1;
        const int t = IS_FORWARD ? k + SKEW : item.frames - 1 - k;
        if (t < 0 || t >= item.frames) return Number::zero();
        const i64 slot = lattice.slot(item, t, u);
        if (IS_FORWARD) return lattice.alpha<Real>()[slot] * lattice.arcs<Real>()[slot].label;
        if (SKEW) return lattice.beta<Real>()[slot];
        const Number end = u == item.labels ? Number::one() : Number::zero();
        const Number beta = t + 1 < item.frames ? lattice.beta<Real>()[slot + item.width()] : end;
        return TOPOLOGY == CONSTRAINED ? beta * lattice.arcs<Real>()[slot].blank : beta;
    }

    DEVICE static Number sent(Number state, const Arcs<Real>& arcs) {
        if (IS_FORWARD) return state * arcs.label;
        return TOPOLOGY == CONSTRAINED ? state * arcs.blank : state;
    }

    DEVICE static Number advanced(Number state, Number received, const Arcs<Real>& arcs) {
        if (!IS_FORWARD) return (state * arcs.blank + received * arcs.label).normalised();
        return (TOPOLOGY == CONSTRAINED ? (state + received) * arcs.blank : state * arcs.blank + received).normalised();
    }

    // Follows a column through the steps, and through the rows in which they are stored.
    struct Cursor {
        int frame;  // Counted in the direction of the sweep; outside [0, frames) the column is idle.
        unsigned row, frames;

        DEVICE bool is_active() const { return unsigned(frame) < frames; }
        template <class T> DEVICE T* in(T* column, unsigned width) const { return column + (unsigned long long)row * width; }
        DEVICE void advance(unsigned all_frames) {
            ++frame;
            if (IS_FORWARD) row = row + 1 == all_frames ? 0 : row + 1;
            else row = (row == 0 ? all_frames : row) - 1;
        }
    };

    DEVICE void run(Exchange& exchange) const {
        const int frames = item.frames, width = item.width(), lane = threadIdx.x;
        const int columns = min(threads, width - first);
        const int u = IS_FORWARD ? first + lane : item.labels - first - lane;
        // A later strip's first node gets its alpha in the step before that node is visited.
        const int first_step = IS_FORWARD && first > 0 ? -SKEW : 0, end_step = frames + SKEW * (columns - 1);
        const int first_row = IS_FORWARD ? SKEW * first + first_step : frames - 1 + SKEW * (item.labels - first);
        Cursor loading = {first_step - SKEW * lane, unsigned(first_row % frames), lane < columns ? unsigned(frames) : 0};
        Cursor storing = loading;
        if (IS_FORWARD && !lattice.beta_data && width <= threads) storing.frames = 0;
        const Arcs<Real>* arcs = opaque(lattice.arcs<Real>() + item.first_node + u);
        Number* stored = opaque((IS_FORWARD ? lattice.alpha<Real>() : lattice.beta<Real>()) + item.first_node + u);

        auto load = [&](Arcs<Real>(&chunk)[CHUNK]) {
#pragma unroll
            for (Arcs<Real>& each : chunk) {
                // An idle column keeps its state and passes nothing on, so steps past the end do no harm.
                each = {Number::zero(), Number::one()};
                load_if(loading.is_active(), loading.in(arcs, width), each);
                loading.advance(frames);
            }
        };
        Number state = first + lane == 0 ? Number::one() : Number::zero();
        auto step_through = [&](const Arcs<Real>(&chunk)[CHUNK], int step) {
            if (first > 0) {
                barrier();  // Thread 0 may still be reading the last chunk's inflow.
                if (lane < CHUNK) exchange[lane][0] = inflow(step + lane);
            }
#pragma unroll
            for (int i = 0; i < CHUNK; ++i) {
                exchange[i][lane + 1] = sent(state, chunk[i]);
                if (IS_FORWARD) store_if(storing.is_active(), storing.in(stored, width), state);
                barrier();  // The neighbour has written. Each step of a chunk has its own row, so none is overwritten early.
                state = advanced(state, exchange[i][lane], chunk[i]);
                if (!IS_FORWARD) store_if(storing.is_active(), storing.in(stored, width), state);
                storing.advance(frames);
            }
        };

        if (first == 0 && lane < CHUNK) exchange[lane][0] = Number::zero();
        Arcs<Real> even[CHUNK], odd[CHUNK];
        load(even);
        for (int step = first_step; step < end_step; step += 2 * CHUNK) {
            load(odd);
            step_through(even, step);
            if (step + CHUNK >= end_step) break;
            load(even);
            step_through(odd, step + CHUNK);
        }
        if (IS_FORWARD && u == item.labels) {
            item.total_mantissa = state.mantissa;
            item.total_exponent = state.exponent;
        }
    }
};

template <class Real, Topology TOPOLOGY> DEVICE void sweep(const Lattice& lattice) {
    __shared__ typename Strip<Real, TOPOLOGY, true>::Exchange exchange;
    const int directions = lattice.beta_data ? 2 : 1;
    Item& item = lattice.items[blockIdx.x / directions];
    const int width = item.width(), threads = min(blockDim.x, (width + WARP - 1) / WARP * WARP);
    if (item.frames == 0 || item.flags || threadIdx.x >= threads) return;
    for (int first = 0; first < width; first += threads) {
        const Strip<Real, TOPOLOGY, true> forward = {lattice, item, threads, first};
        if (blockIdx.x % directions == 0) forward.run(exchange);
        else Strip<Real, TOPOLOGY, false>{lattice, item, threads, first}.run(exchange);
        forward.barrier();  // The next strip reads what this one stored.
    }
}
