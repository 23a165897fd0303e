// The joiner's activations and their derivatives.
//
// A kernel takes a family as a template argument, and chooses within it as it runs. A family has
// `apply<IS_ROUGH>(joiner, fragment)`, `activation(joiner)`, `has_dropout(joiner)` and IS_GATED. IS_ROUGH says that the
// products round their operands to 11 bits or fewer, which errs as much as the hardware's tanh. Its
// `with_function<T>(joiner, visit)` calls `visit` with the function from x to its `Tangent`.
#pragma once
#include "joint/joiner.cuh"
#include "joint/multiply.cuh"

template <class T, class Map> DEVICE void map_octet(Octet<T>& octet, Map map) {
    RealOf<T> values[OCTET];
    octet.unpack(values);
#pragma unroll
    for (int i = 0; i < OCTET; ++i) values[i] = map(values[i], i);
    octet = Octet<T>::of(values);
}

template <class T> constexpr bool HAS_PAIRED_ARITHMETIC = IS_HALF<T> && __CUDA_ARCH__ >= 800;

template <class T> DEVICE void add_octet(Octet<T>& sum, const Octet<T>& other) {
    if constexpr (HAS_PAIRED_ARITHMETIC<T>) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            if constexpr (IS_F16<T>) asm("add.rn.f16x2 %0, %0, %1;" : "+r"(sum.word(i)) : "r"(other.word(i)));
            else asm("fma.rn.bf16x2 %0, %0, %2, %1;" : "+r"(sum.word(i)) : "r"(other.word(i)), "r"(0x3f803f80));
        }
    } else {
        RealOf<T> values[OCTET];
        other.unpack(values);
        map_octet(sum, [&](RealOf<T> value, int i) { return value + values[i]; });
    }
}

// Applies ReLU. NaN stays NaN.
template <class T> DEVICE void rectify(Octet<T>& octet) {
    if constexpr (HAS_PAIRED_ARITHMETIC<T>) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            if constexpr (IS_F16<T>) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(octet.word(i)) : "r"(0));
            else asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(octet.word(i)) : "r"(0));
        }
    } else {
        map_octet(octet, [](RealOf<T> x, int) { return x < 0 ? 0 : x; });
    }
}

// The hardware's approximations err less than rounding to half precision does.
template <class T, bool IS_ROUGH = IS_HALF<T>> DEVICE RealOf<T> hyperbolic_tangent(RealOf<T> x) {
    if constexpr (IS_ROUGH) asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    else x = tanh(x);
    return x;
}
template <class T> DEVICE RealOf<T> exponential(RealOf<T> x) { return IS_HALF<T> ? fast_exp(x) : exp(x); }
template <class T> DEVICE RealOf<T> reciprocal(RealOf<T> x) {
    if constexpr (IS_HALF<T>) asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    else x = 1 / x;
    return x;
}
template <class T> DEVICE RealOf<T> logistic(RealOf<T> x) { return reciprocal<T>(1 + exponential<T>(-x)); }

template <class T, int GROUPS, class Function>
DEVICE void map_fragment(Fragment<T, GROUPS>& fragment, Function function) {
    each_octet<T, GROUPS>([&](int half, int group) {
        map_octet(fragment.octets[half][group], [&](RealOf<T> x, int) { return function(x); });
    });
}

template <bool IS_ROUGH, class T, int GROUPS> DEVICE void apply_tanh(Fragment<T, GROUPS>& sums) {
    map_fragment(sums, [](RealOf<T> x) { return hyperbolic_tangent<T, IS_ROUGH>(x); });
}
template <class T, int GROUPS> DEVICE void apply_relu(Fragment<T, GROUPS>& sums) {
    each_octet<T, GROUPS>([&](int half, int group) { rectify(sums.octets[half][group]); });
}

// An activation and its derivative at one point. The compiler drops the one that is not used.
template <class Real> struct Tangent {
    Real value, slope;
};

template <class T, class Real> DEVICE Tangent<Real> tanh_tangent(Real x) {
    const Real value = hyperbolic_tangent<T>(x);
    return {value, fma(-value, value, Real(1))};
}
template <class Real> DEVICE Tangent<Real> leaky_relu(Real x, Real below) {
    return {x > 0 ? x : x * below, x > 0 ? 1 : below};
}

// The activations whose derivative follows from their value, by `Slope`.
struct Ungated {
    static constexpr bool IS_GATED = false;
    DEVICE static int activation(const Joiner& joiner) { return joiner.activation; }
    DEVICE static bool has_dropout(const Joiner& joiner) { return joiner.has_dropout; }

    template <bool IS_ROUGH, class T, int GROUPS>
    DEVICE static void apply(const Joiner& joiner, Fragment<T, GROUPS>& sums) {
        if (joiner.activation == TANH) apply_tanh<IS_ROUGH>(sums);
        else if (joiner.activation == RELU) apply_relu(sums);
        else if (joiner.activation == SIGMOID) map_fragment(sums, [](RealOf<T> x) { return logistic<T>(x); });
    }

    template <class T, class Visit> DEVICE static void with_function(const Joiner& joiner, Visit visit) {
        typedef RealOf<T> Real;
        if (joiner.activation == TANH) return visit([](Real x) { return tanh_tangent<T>(x); });
        if (joiner.activation != SIGMOID)
            return visit([below = Real(joiner.activation == IDENTITY)](Real x) { return leaky_relu(x, below); });
        visit([](Real x) { return Tangent<Real>{logistic<T>(x), logistic<T>(x) * (1 - logistic<T>(x))}; });
    }
};

// The usual joiners are each a family alone. That compiles sooner, and without branches the compiler can interleave the
// activations with the products.
template <Activation ONLY, bool DROPS> struct Alone {
    static constexpr bool IS_GATED = false;
    DEVICE static int activation(const Joiner&) { return ONLY; }
    DEVICE static bool has_dropout(const Joiner&) { return DROPS; }

    template <bool IS_ROUGH, class Sums> DEVICE static void apply(const Joiner&, Sums& sums) {
        if constexpr (ONLY == TANH) apply_tanh<IS_ROUGH>(sums);
        else apply_relu(sums);
    }

    template <class T, class Visit> DEVICE static void with_function(const Joiner&, Visit visit) {
        visit([](RealOf<T> x) { return ONLY == TANH ? tanh_tangent<T>(x) : leaky_relu<RealOf<T>>(x, 0); });
    }
};
typedef Alone<TANH, false> Tanh;
typedef Alone<TANH, true> DroppedTanh;
typedef Alone<RELU, false> Relu;
typedef Alone<RELU, true> DroppedRelu;

// An ungated activation's derivative, times a factor, from its value. One formula serves all, so that there is no
// branch.
template <class Real, class Activations> struct Slope {
    Real constant, linear, square;
    RealInteger<Real> closed_bits;  // Values with at most these bits, as a signed integer, pass no gradient.

    DEVICE Slope(int activation, Real factor)
        : constant(activation == SIGMOID ? 0 : factor), linear(activation == SIGMOID ? factor : 0),
          square(activation == SIGMOID || activation == TANH ? -factor : 0),
          closed_bits(bits_of(Real(activation == RELU ? 0.0 : -0.0))) {}

    DEVICE static int bits_of(f32 x) { return __float_as_int(x); }
    DEVICE static i64 bits_of(f64 x) { return __double_as_longlong(x); }

    DEVICE Real at(Real value) const {
        return bits_of(value) <= closed_bits ? 0 : fma(fma(square, value, linear), value, constant);
    }
};

template <class Real> struct Slope<Real, Tanh> {
    Real factor;

    DEVICE Slope(int, Real factor) : factor(factor) {}
    DEVICE Real at(Real value) const { return fma(-factor * value, value, factor); }
};

// The value and slope of x (1 + tanh(p(x))) / 2, from p(x) and p'(x). The hardware's tanh is one special-function
// instruction, but its error would show in f16, where 1 + tanh cancels. So only bf16 uses it, and the other types take
// the logistic form.
template <class T, class Real> DEVICE Tangent<Real> tanh_gated(Real x, Real p, Real p_slope) {
    if constexpr (IS_HALF<T> && !IS_F16<T>) {
        const Real half = x / 2, gate = hyperbolic_tangent<T>(p);
        return {fma(half, gate, half), fma(half * p_slope, fma(-gate, gate, Real(1)), fma(gate, Real(0.5), Real(0.5)))};
    } else {
        const Real gate = logistic<T>(2 * p), value = x * gate;
        return {value, fma(value * (2 * p_slope), 1 - gate, gate)};
    }
}

template <class T, class Real> DEVICE Tangent<Real> gelu(Real x) {
    if constexpr (IS_HALF<T> && !IS_F16<T>) {
        // A minimax fit, within 2.8e-4 in value and 9e-4 in slope, which is about the error of the hardware's tanh.
        constexpr f32 A = 0.80015708f, B = 0.03470089f;
        return tanh_gated<T>(x, x * fma(x * x, B, A), fma(min(x * x, 49.0f), 3 * B, A));
    } else if constexpr (IS_HALF<T>) {
        // One more term brings that within 3e-5 and 1.2e-4.
        constexpr f32 A = 0.7976276f, B = 0.036925543f, C = -0.00034117435f;
        const f32 square = min(x * x, 49.0f);
        return tanh_gated<T>(x, x * fma(fma(square, C, B), square, A), fma(fma(square, 5 * C, 3 * B), square, A));
    } else {
        constexpr Real ROOT_HALF = 0.7071067811865476, PEAK_DENSITY = 0.3989422804014327;
        const Real gate = erfc(-ROOT_HALF * x) / 2;
        return {x * gate, fma(x * PEAK_DENSITY, exp(x * x / -2), gate)};
    }
}

template <class T, class Real> DEVICE Tangent<Real> silu(Real x) { return tanh_gated<T>(x, x / 2, Real(0.5)); }

// With e = exp(x), tanh(ln(1 + e)) is e (e + 2) / (e (e + 2) + 2). It is 1 in any type long before that overflows.
template <class T, class Real> DEVICE Tangent<Real> mish(Real x) {
    if constexpr (IS_HALF<T>) {
        // One minus the gate takes fewer instructions, and what cancels is below half precision's rounding.
        const Real e = exponential<T>(x), rest = reciprocal<T>(fma(fma(e, 0.5f, 1.0f), e, 1.0f));
        const Real share = min(e, 1e18f) * rest;
        return {fma(-x, rest, x), fma(x * share, share + rest, 1 - rest)};
    } else {
        const Real bounded = min(x, Real(30)), e = exp(bounded);
        const Real inverse = 1 / fma(e, e + 2, Real(2)), share = e * inverse, gate = (e + 2) * share;
        return {x * gate, fma(4 * bounded * share, share + inverse, gate)};
    }
}

// The activations x * gate(x). Their derivative needs x, so the backward pass forms the sums a second time.
struct Gated {
    static constexpr bool IS_GATED = true;
    DEVICE static bool has_dropout(const Joiner& joiner) { return joiner.has_dropout; }

    template <class T, class Visit> DEVICE static void with_function(const Joiner& joiner, Visit visit) {
        typedef RealOf<T> Real;
        if (joiner.activation == GELU) return visit([](Real x) { return gelu<T>(x); });
        if (joiner.activation == SILU) return visit([](Real x) { return silu<T>(x); });
        if (joiner.activation == MISH) return visit([](Real x) { return mish<T>(x); });
        const Real below = sizeof(Real) == 4 ? Real(joiner.narrow_negative_slope) : Real(joiner.negative_slope);
        visit([=](Real x) { return leaky_relu(x, below); });
    }

    template <bool, class T, int GROUPS> DEVICE static void apply(const Joiner& joiner, Fragment<T, GROUPS>& sums) {
        with_function<T>(joiner,
                         [&](auto function) { map_fragment(sums, [&](RealOf<T> x) { return function(x).value; }); });
    }
};
