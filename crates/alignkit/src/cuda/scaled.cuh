// Probabilities as a mantissa and an exponent: no underflow, and no exp or log in a sweep.
// The limits (ZERO_EXPONENT and the like) are defined by the Rust side.
#pragma once
#include "numeric.cuh"

// 2 to a power that is not above the normal range; 0 below it.
template <class Real> DEVICE Real power_of_two(int exponent) {
    if constexpr (sizeof(Real) == 4) return __int_as_float(max(exponent + 127, 0) << 23);
    else return __hiloint2double(max(exponent + 1023, 0) << 20, 0);
}

template <class Real> struct ScaledFields;
template <> struct alignas(8) ScaledFields<f32> {
    f32 mantissa;
    int exponent;
};
template <> struct alignas(16) ScaledFields<f64> {
    f64 mantissa;
    int exponent;
    int padding = 0;
};

// mantissa * 2^exponent. Zero is a tiny number like any other, which keeps the
// arithmetic free of branches. The operators do not normalise.
template <class Real> struct Scaled : ScaledFields<Real> {
    using ScaledFields<Real>::mantissa;
    using ScaledFields<Real>::exponent;

    DEVICE static Scaled of(Real mantissa, int exponent) { return {{mantissa, exponent}}; }
    DEVICE static Scaled zero() { return of(1, ZERO_EXPONENT); }
    DEVICE static Scaled one() { return of(1, 0); }
    DEVICE static Scaled select(bool is_first, Scaled a, Scaled b) {
        return of(is_first ? a.mantissa : b.mantissa, is_first ? a.exponent : b.exponent);
    }

    // This number, or 0 if `is_zero`, in one instruction.
    DEVICE Scaled unless(bool is_zero) const { return of(mantissa, is_zero ? ZERO_EXPONENT : exponent); }

    // exp(high + low) * factor, for a score of at most MAX_PATH_GAIN, a small `low` and a positive normal factor.
    DEVICE static Scaled from_log(Real high, Real low, Real factor) {
        if (!(high > Real(ZERO_EXPONENT * LN_2))) return zero();
        const Real ln_2_low = sizeof(Real) == 4 ? LN_2 - f32(LN_2) : 2.3190468138462996e-17;
        const Real power = rint(high * Real(LOG2_E));
        const Real rest = fma(power, -ln_2_low, fma(power, -Real(LN_2), high)) + low;
        return of(exp(rest) * factor, int(power)).normalised();
    }

    // exp(logit - top) * factor, with the rounding error of the difference carried along.
    DEVICE static Scaled from_difference(Real logit, Real top, Real factor) {
        const Real high = logit - top;
        const Real minus_top = high - logit;
        return from_log(high, (logit - (high - minus_top)) - (top + minus_top), factor);
    }

    // The same number with a mantissa in [1, 2), and an exponent no lower than zero's.
    DEVICE Scaled normalised() const {
        if constexpr (sizeof(Real) == 4) {
            const int bits = __float_as_int(mantissa);
            return of(__int_as_float((bits & 0x007fffff) | 0x3f800000),
                      max(exponent - 127 + (bits >> 23), ZERO_EXPONENT));
        } else {
            const int bits = __double2hiint(mantissa);
            const f64 fraction = __hiloint2double((bits & 0x000fffff) | 0x3ff00000, __double2loint(mantissa));
            return of(fraction, max(exponent - 1023 + (bits >> 20), ZERO_EXPONENT));
        }
    }

    // Converts to a plain number. The value must not be far above 1.
    DEVICE Real value() const { return mantissa * power_of_two<Real>(exponent); }

    DEVICE f64 ln() const { return exponent < MIN_EXPONENT ? -infinity<f64>() : log(mantissa) + exponent * LN_2; }

    DEVICE Scaled of_lane_before() const {
        return of(__shfl_up_sync(ALL_LANES, mantissa, 1), __shfl_up_sync(ALL_LANES, exponent, 1));
    }

    DEVICE Scaled inverse() const { return of(1 / mantissa, -exponent); }

    DEVICE Scaled operator*(Scaled other) const { return of(mantissa * other.mantissa, exponent + other.exponent); }

    // The exponent stays at or above zero's. Two terms far below that leave a mantissa of 0, which is a zero too.
    DEVICE Scaled operator+(Scaled other) const {
        const int top = max(max(exponent, ZERO_EXPONENT), other.exponent);
        const Real aligned = mantissa * power_of_two<Real>(exponent - top);
        return of(fma(other.mantissa, power_of_two<Real>(other.exponent - top), aligned), top);
    }
};
