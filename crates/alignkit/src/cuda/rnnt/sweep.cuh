// The RNN-T's forward-backward, with a block per item and direction, and a thread per column. For an item of T frames
// and U labels, `blank`, `label`, `alpha` and `beta` are [T, U + 1] scaled numbers, and
//
//     alpha[t][u] = alpha[t - 1][u] blank[t - 1][u] + alpha[t - d][u - 1] label[t - d][u - 1] paid[t - d][u]
//     beta[t][u]  = blank[t][u] beta[t + 1][u]      + label[t][u] paid[t][u + 1] beta[t + d][u + 1]
//
// from alpha[0][0] = 1 and beta[T][U] = 1, where a node outside the lattice counts as 0. The total is alpha[T][U]. A
// label takes d = 1 - SKEW frames, and `paid` is 1, or `blank` under the constrained topology (topology.cuh). A step is
// therefore an anti-diagonal under the regular topology, and a frame under the others.
//
// A sweep takes as long as its chain of dependent instructions, so that chain holds only multiplies, one add and the
// exchange with the neighbouring column (relay.cuh). Arcs are loaded a chunk of steps ahead. A strip (strip.cuh) takes
// its inflow from what the strip before it stored.
#pragma once
#include "overlap.cuh"
#include "predicated.cuh"
#include "rnnt/strip.cuh"

// `Pair` is a node's two arcs, each a `Number`.
template <class Number, class Pair, class Rules, bool IS_FORWARD> struct Strip {
    static constexpr int SKEW = Rules::SKEW, CHUNK = 128 / sizeof(Pair);
    typedef Relay<Number, CHUNK> Neighbours;

    const Lattice& lattice;
    const Item& item;
    Neighbours relay;
    int first;  // The columns that earlier strips have swept.

    DEVICE const Pair* all_arcs() const { return static_cast<const Pair*>(lattice.arcs_data); }
    DEVICE Number* values() const { return static_cast<Number*>(IS_FORWARD ? lattice.alpha_data : lattice.beta_data); }

    // What the column before this strip passes to thread 0 in the strip's step k.
    DEVICE Number inflow(int k) const {
        if (first == 0) return Number::zero();
        const int u = IS_FORWARD ? first - 1 : item.labels - first + 1;
        const int t = IS_FORWARD ? k + SKEW : item.frames - 1 - k;
        if (t < 0 || t >= item.frames) return Number::zero();
        const i64 slot = lattice.slot(item, t, u);
        if (IS_FORWARD) return values()[slot] * all_arcs()[slot].label;
        if (SKEW) return values()[slot];
        const Number end = u == item.labels ? Number::one() : Number::zero();
        const Number beta = t + 1 < item.frames ? values()[slot + item.width()] : end;
        return Rules::paid(beta, all_arcs()[slot]);
    }

    DEVICE static Number sent(Number state, const Pair& arcs) {
        return IS_FORWARD ? state * arcs.label : Rules::paid(state, arcs);
    }

    // Mantissas grow at most 8-fold in a step, so they are normalised once a chunk and stored as they are.
    DEVICE static Number advanced(Number state, Number received, const Pair& arcs) {
        return state * arcs.blank + (IS_FORWARD ? Rules::paid(received, arcs) : received * arcs.label);
    }

    // Returns the column's last value. The others are stored if `keeps_values`, or if another strip needs them.
    DEVICE Number run(bool keeps_values) const {
        StripColumn<Neighbours, SKEW, IS_FORWARD> column(item, relay, first);
        if (!keeps_values && column.width <= relay.threads) column.storing.frames = 0;
        const Pair* arcs = opaque(all_arcs() + item.first_node + column.u);
        Number* stored = opaque(values() + item.first_node + column.u);

        auto load = [&](Pair(&chunk)[CHUNK], int) {
            prefetch_if(column.fetching.is_active(), arcs + column.fetching.row_start);
            column.advance_fetching();
#pragma unroll
            for (Pair& each : chunk) {
                // An idle column keeps its state and passes nothing on, so steps past the end do no harm.
                each = {Number::zero(), Number::one()};
                load_if(column.loading.is_active(), arcs + column.loading.row_start, each);
                column.advance(column.loading);
            }
        };
        Number state = first + threadIdx.x == 0 ? Number::one() : Number::zero();
        auto advance = [&](const Pair(&chunk)[CHUNK], int parity, int) {
#pragma unroll
            for (int i = 0; i < CHUNK; ++i) {
                if (IS_FORWARD) store_if(column.storing.is_active(), stored + column.storing.row_start, state);
                state = advanced(state, relay.pass(sent(state, chunk[i]), parity, i), chunk[i]);
                if (!IS_FORWARD) store_if(column.storing.is_active(), stored + column.storing.row_start, state);
                column.advance(column.storing);
            }
            state = state.normalised();
        };

        relay.run(column.steps, Pair{}, [&](int step) { return inflow(column.first_step + step); }, load, advance);
        return state;
    }
};

// `Rules` is one of the structs in topology.cuh.
template <class Real, class Rules> DEVICE void sweep(const Lattice& lattice) {
    typedef Strip<Scaled<Real>, Arcs<Real>, Rules, true> Forward;
    typedef Strip<Scaled<Real>, Arcs<Real>, Rules, false> Backward;
    __shared__ typename Forward::Neighbours::Buffer buffer;
    __builtin_assume(!lattice.windows);
    admit_next_kernel();
    const int directions = lattice.beta_data ? 2 : 1;
    Item& item = lattice.items[blockIdx.x / directions];
    const int width = item.width(), threads = strip_threads(item);
    if (item.frames == 0 || item.flags || threadIdx.x >= threads) return;
    for (int first = 0; first < width; first += threads) {
        if (blockIdx.x % directions) {
            Backward{lattice, item, {buffer, threads}, first}.run(true);
            continue;
        }
        const Scaled<Real> last = Forward{lattice, item, {buffer, threads}, first}.run(lattice.beta_data);
        if (first + threadIdx.x == width - 1) item.total_mantissa = last.mantissa, item.total_exponent = last.exponent;
    }
}
