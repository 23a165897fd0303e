// The f64 scores of the sweeps that find a best path.
//
// Their additions are f64 on every GPU, since how those round decides between paths that nearly tie, and a path is the
// same on every back end. But most GPUs take 32 or 64 times as long for an f64 instruction as for an f32 one, so there
// the comparisons and conversions are made on the bits, with the same results.
#pragma once
#include "numeric.cuh"

// Those of the data centre: the A100, Hopper and the B200.
constexpr bool HAS_FAST_F64 = __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000;

// Whether a > b. Neither may be NaN. 0 may count as above -0, which no sum that starts from 0 is.
DEVICE bool exceeds(f64 a, f64 b) {
    if constexpr (HAS_FAST_F64) return a > b;
    const i64 first = __double_as_longlong(a), second = __double_as_longlong(b);
    // The bits have the order of the numbers, but the opposite one if both are negative.
    const i64 flip = (first & second) >> 63;
    return (first ^ flip) > (second ^ flip);
}

// Returns f64(x) + addend for a finite x. An infinite x may count as 2^128.
template <class Real> DEVICE f64 widened_sum(Real x, f64 addend) {
    if constexpr (HAS_FAST_F64 || sizeof(Real) == 8) {
        return x + addend;
    } else {
        // With its exponent's bits as they are, x is an f64 that is 2^896 times too small, even if it is subnormal.
        const int bits = __float_as_int(x);
        return fma(__hiloint2double(bits >> 3 & 0x8fffffff, bits << 29), 0x1p896, addend);
    }
}

// Turns one frame's logits into the part of their scores that decides the path, which is exact on every back end.
// A class's whole score is (logit - top) + shared.
struct alignas(16) FrameRule {
    f64 top, least;

    template <class Real> DEVICE static FrameRule of(Real top, Real shared) { return {top, ABSENT_BELOW - shared}; }

    template <class Real> DEVICE f64 score(Real logit) const {
        const f64 difference = widened_sum(logit, -top);
        return exceeds(least, difference) ? -infinity<f64>() : difference;
    }
};
