// The largest value that a lane has seen, held back from the lane's sum of exponentials (see `RowSum`).
//
// Each new value meets the leader: the greater leads, and the lesser goes on to the sum. That takes one more
// instruction a value than a running maximum does, and half of one in half precision.
#pragma once
#include "pack.cuh"
#include "softmax.cuh"

// The lesser of a leader and a value, or NaN if the value is.
template <class Real> DEVICE Real lesser(Real leader, Real value) {
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(Real) == 4) {
        asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(leader));
        return value;
    } else
#endif
        return value > leader ? leader : value;
}

template <class Real> struct Leader {
    Real value = -infinity<Real>();

    DEVICE Real meet(Real other) {
        const Real beaten = lesser(value, other);
        value = max(value, other);
        return beaten;
    }
    // What is subtracted from a logit before its exponential. It is finite, which keeps -inf minus it from being NaN.
    DEVICE Real origin() const { return max(value, lowest<Real>()); }
};

// The leader of a lane that reads packs.
template <class T, bool IS_VECTOR, bool IS_PAIRED = (IS_VECTOR && sizeof(T) == 2 && __CUDA_ARCH__ >= 800)>
struct PackLeader {
    typedef RealOf<T> Real;
    static constexpr bool HAS_SECOND = false;
    Leader<Real> held;

    // Lets each of the pack's values meet the leader, and writes the loser of each meeting to `beaten`.
    DEVICE void meet(Pack<T, IS_VECTOR> pack, Real* beaten) {
        pack.unpack(beaten);
#pragma unroll
        for (int i = 0; i < pack.WIDTH; ++i) beaten[i] = held.meet(beaten[i]);
    }
    DEVICE Leader<Real> leader() const { return held; }
    DEVICE Real second() const { return -infinity<Real>(); }
};

#if __CUDA_ARCH__ >= 800
// Half precision is compared two at a time, unconverted, so a second value is held back beside the leader.
template <class T> struct PackLeader<T, true, true> {
    static constexpr bool HAS_SECOND = true;
    unsigned held = splat<Pack<T, true>>(-infinity<f32>()).bits.x;

    DEVICE void meet(Pack<T, true> pack, f32* beaten) {
        const unsigned words[4] = {pack.bits.x, pack.bits.y, pack.bits.z, pack.bits.w};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            widen_beaten(T(), min_pair(T(), held, words[i]), beaten + 2 * i);
            held = max_pair(T(), held, words[i]);
        }
    }
    DEVICE Leader<f32> leader() const { return {max(half(0), half(1))}; }
    DEVICE f32 second() const { return min(half(0), half(1)); }

  private:
    // As `widen_pair`. With its shift and mask for bf16, a row's loop would spill registers.
    DEVICE static void widen_beaten(f16, unsigned word, f32* pair) { widen_pair(f16(), word, pair); }
    DEVICE static void widen_beaten(bf16, unsigned word, f32* pair) {
        asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; mov.b32 %0, {0, low}; mov.b32 %1, {0, high}; }"
            : "=f"(pair[0]), "=f"(pair[1])
            : "r"(word));
    }

    DEVICE f32 half(int which) const {
        f32 pair[2];
        widen_pair(T(), held, pair);
        return pair[which];
    }
};
#endif

// Returns, in every lane of a group, the sum of the row that they have shared out. Each lane brings its leader, and the
// sum of its other exponentials relative to that leader's origin. The whole warp calls this together.
template <int GROUP, class Real> DEVICE RowSum<Real> sum_over_group(Leader<Real> leader, Real beaten) {
    const Leader<Real> best = {group_max<GROUP>(leader.value)};
    const int lane = threadIdx.x % WARP;
    const unsigned equals = __ballot_sync(ALL_LANES, leader.value == best.value) >> (lane & -GROUP);
    // The first lane that has the top leaves out its 1, which makes -1 of a row of -inf and NaN of +inf.
    const Real own = fast_exp(leader.value - best.origin()) - (__ffs(equals) - 1 == lane % GROUP);
    return {best.origin(), group_sum<GROUP>(fma(beaten, fast_exp(leader.origin() - best.origin()), own))};
}
