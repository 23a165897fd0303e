// The joiner's dropout.
//
// Its scale is left to the sums, where it costs no rounding. A dropped activation is -0 and a kept ungated one never
// is, so that one's derivative needs no second draw.
#pragma once
#include "joint/activation.cuh"

// `Dropout` in `ops/joint/options.rs` defines these numbers.
struct DropoutKey {
    unsigned low, high;

    DEVICE static DropoutKey of(unsigned long long seed, Place node) {
        auto mix = [](unsigned long long x) {
            x += 0x9e3779b97f4a7c15;
            x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
            x = (x ^ x >> 27) * 0x94d049bb133111eb;
            return x ^ x >> 31;
        };
        const unsigned long long of_item = node.b * 0x9e3779b9u;
        const unsigned long long key = mix(mix(seed + (of_item << 32)) ^ (i64(node.t) << 32 | node.u));
        return {unsigned(key), unsigned(key >> 32)};
    }

    DEVICE static DropoutKey of(const Joiner& joiner, Place node) {
        return of(joiner.device_seed ? *joiner.device_seed : joiner.host_seed, node);
    }

    DEVICE DropoutKey of_lane(int lane, int width = WARP) const {
        return {__shfl_sync(ALL_LANES, low, lane, width), __shfl_sync(ALL_LANES, high, lane, width)};
    }

    // Two draws, in the low 15 bits of each half: those of the columns from 2 * `pair` on.
    DEVICE unsigned draws(unsigned pair) const {
        auto fold = [](unsigned x, unsigned multiplier) {
            const unsigned long long product = (unsigned long long)x * multiplier;
            return unsigned(product >> 32) ^ unsigned(product);
        };
        return fold(fold(low + pair / 2 * 0x9e3779b9, 0xd2511f53) ^ high, pair % 2 ? 0x85ebca6b : 0xcd9e8d57);
    }

    // The key whose column 0 is this one's `column`, a multiple of 4.
    DEVICE DropoutKey from(unsigned column) const { return {low + column / 4 * 0x9e3779b9, high}; }

    // The top bit of each half says whether its column of `pair` is kept.
    DEVICE unsigned kept(int pair, int drop_below) const {
        return (draws(pair) & 0x7fff7fff) + (0x8000 - drop_below) * 0x10001u;
    }
    DEVICE bool keeps(int column, int drop_below) const {
        return kept(column / 2, drop_below) & 0x8000 << column % 2 * 16;
    }

    template <class T> DEVICE void drop(Octet<T>& octet, int drop_below) const {
        if constexpr (IS_HALF<T>) {
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                unsigned mask;
                asm("prmt.b32 %0, %1, 0, 0xbb99;" : "=r"(mask) : "r"(kept(i, drop_below)));
                octet.word(i) = (octet.word(i) & mask) | (0x80008000 & ~mask);
            }
        } else {
            map_octet(octet, [&](T x, int i) { return keeps(i, drop_below) ? x : T(-0.0); });
        }
    }
};
