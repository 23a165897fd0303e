// Storage types and arithmetic. NVRTC has no toolkit headers, so half precision is inline PTX.
#pragma once

typedef long long i64;

struct f16 {
    unsigned short bits;
};
struct bf16 {
    unsigned short bits;
};
typedef float f32;
typedef double f64;

#define DEVICE __device__ __forceinline__

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr double LN_2 = 0.6931471805599453;
constexpr double LOG2_E = 1.4426950408889634;

template <class T> struct Accumulator {
    typedef f32 Type;
    typedef int Integer;
};
template <> struct Accumulator<f64> {
    typedef f64 Type;
    typedef i64 Integer;
};
// The type in which values stored as T are computed.
template <class T> using RealOf = typename Accumulator<T>::Type;
// The integer of the same size.
template <class T> using RealInteger = typename Accumulator<T>::Integer;

template <class Real> DEVICE Real infinity() { return __int_as_float(0x7f800000); }
template <class Real> DEVICE Real not_a_number() { return __int_as_float(0x7fc00000); }
template <class Real> DEVICE Real lowest() {
    return sizeof(Real) == 4 ? -3.4028234663852886e38 : -1.7976931348623157e308;
}

// These raise 2 or e to a power of at most 0. In f32, the error is small next to 1, not next to a tiny result.
DEVICE f32 fast_exp2(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
DEVICE f64 fast_exp2(f64 x) { return exp2(x); }
DEVICE f32 fast_exp(f32 x) { return fast_exp2(x * f32(LOG2_E)); }
DEVICE f64 fast_exp(f64 x) { return exp(x); }

DEVICE f32 widen(f32 x) { return x; }
DEVICE f64 widen(f64 x) { return x; }
DEVICE f32 widen(bf16 x) { return __uint_as_float(unsigned(x.bits) << 16); }
DEVICE f32 widen(f16 x) {
    f32 result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
    return result;
}

// Rounds to nearest even. Nothing saturates.
template <class T> DEVICE T narrow(RealOf<T> x) { return x; }
template <> DEVICE f16 narrow<f16>(f32 x) {
    f16 result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
    return result;
}
template <> DEVICE bf16 narrow<bf16>(f32 x) {
    bf16 result;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
#else
    const unsigned bits = __float_as_uint(x);
    result.bits = x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    return result;
}

// Two half-precision values in one word, the first in its low half.
DEVICE void widen_pair(f16, unsigned word, f32* pair) {
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
        : "=f"(pair[0]), "=f"(pair[1])
        : "r"(word));
}
DEVICE void widen_pair(bf16, unsigned word, f32* pair) {
    pair[0] = __uint_as_float(word << 16);
    pair[1] = __uint_as_float(word & 0xffff0000u);
}

template <class T> DEVICE unsigned narrow_pair(T, const f32* pair) {
    return narrow<T>(pair[0]).bits | unsigned(narrow<T>(pair[1]).bits) << 16;
}
#if __CUDA_ARCH__ >= 800
DEVICE unsigned narrow_pair(f16, const f32* pair) {
    unsigned word;
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(pair[0]), "f"(pair[1]));
    return word;
}
DEVICE unsigned narrow_pair(bf16, const f32* pair) {
    unsigned word;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(pair[0]), "f"(pair[1]));
    return word;
}

// The maximum ignores NaN, and the minimum keeps it.
DEVICE unsigned max_pair(f16, unsigned a, unsigned b) {
    asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}
DEVICE unsigned max_pair(bf16, unsigned a, unsigned b) {
    asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}
DEVICE unsigned min_pair(f16, unsigned a, unsigned b) {
    asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}
DEVICE unsigned min_pair(bf16, unsigned a, unsigned b) {
    asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}
#endif

// The sum or maximum over each aligned group of GROUP lanes, in all of them and in a fixed order.
template <int GROUP, class T> DEVICE T group_sum(T value) {
#pragma unroll
    for (int distance = GROUP / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}
template <int GROUP, class T> DEVICE T group_max(T value) {
#pragma unroll
    for (int distance = GROUP / 2; distance > 0; distance /= 2)
        value = max(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

// A value that the whole warp has, in a form that shows the compiler so: it then knows that branches on it do not
// diverge, and can keep what follows from it in the warp's own registers.
DEVICE int uniform(int value) { return __shfl_sync(ALL_LANES, value, 0); }

// An inclusive scan: it combines the values of this lane and of those before it in the warp.
template <class T, class Combine> DEVICE T running(T value, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        const T before = __shfl_up_sync(ALL_LANES, value, distance);
        if (threadIdx.x % WARP >= distance) value = combine(value, before);
    }
    return value;
}
template <class T> DEVICE T running_sum(T value) {
    return running(value, [](T a, T b) { return a + b; });
}

// Reads through a pointer that came by a shuffle or from memory, whose address space the compiler has lost track of.
template <class T> DEVICE T load_global(const T* from) {
    __builtin_assume(__isGlobal(from));
    return *from;
}

DEVICE i64 global_thread() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// Reverses the order of the blocks, for a first pass over logits. Whatever touched those last went in address order,
// and left their end in the cache.
DEVICE unsigned block_from_the_end() { return gridDim.x - 1 - blockIdx.x; }
