// What one lane moves in one memory access: a single element, or 16 bytes of them.
#pragma once
#include "numeric.cuh"

template <class T, bool IS_VECTOR> struct Pack;

template <class T> struct Pack<T, false> {
    static constexpr int WIDTH = 1;
    T value;

    DEVICE static Pack load(const T* from) { return {*from}; }
    DEVICE void store(T* to) const { *to = value; }
    DEVICE static Pack of(const RealOf<T>* values) { return {narrow<T>(values[0])}; }
    DEVICE void unpack(RealOf<T>* values) const { values[0] = widen(value); }
};

template <class T> struct Pack<T, true> {
    static constexpr int WIDTH = 16 / sizeof(T);
    uint4 bits;

    DEVICE static Pack load(const T* from) { return {*reinterpret_cast<const uint4*>(from)}; }
    DEVICE void store(T* to) const { *reinterpret_cast<uint4*>(to) = bits; }

    DEVICE static Pack of(const RealOf<T>* values) {
        unsigned words[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            if constexpr (sizeof(T) == 2) words[i] = narrow_pair(T(), values + 2 * i);
            else if constexpr (sizeof(T) == 4) words[i] = __float_as_uint(values[i]);
            else words[i] = i % 2 ? __double2hiint(values[i / 2]) : __double2loint(values[i / 2]);
        }
        return {make_uint4(words[0], words[1], words[2], words[3])};
    }

    DEVICE void unpack(RealOf<T>* values) const {
        const unsigned words[4] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            if constexpr (sizeof(T) == 2) widen_pair(T(), words[i], values + 2 * i);
            else if constexpr (sizeof(T) == 4) values[i] = __uint_as_float(words[i]);
            else if (i % 2) values[i / 2] = __hiloint2double(words[i], words[i - 1]);
        }
    }
};

template <class P, class Real> DEVICE P splat(Real value) {
    Real values[P::WIDTH];
#pragma unroll
    for (Real& each : values) each = value;
    return P::of(values);
}
