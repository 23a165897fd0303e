// A warp's product of fragments with atoms in shared memory, by the best instructions that the GPU has for the type.
#pragma once
#include "joint/tf32.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <class T> constexpr bool USES_WARPGROUPS = IS_HALF<T>;
#else
template <class T> constexpr bool USES_WARPGROUPS = false;
#endif

// Hopper's wgmma, which four warps start together and which runs on after the call.
template <Axis AXIS, class T>
DEVICE void multiply_in_warpgroup(Piece<T>& c, const Fragment<T>& a, const Atom<T>* b, bool adds) {
    // The 128-byte swizzle, and 1024 bytes from one group of 8 rows to the next.
    constexpr unsigned HIGH = 1u << 30 | 64, LOW = 64 << 16;
    const unsigned first = LOW | shared_address(b) >> 4;
#define WGMMA(TYPE)                                                                                                    \
    asm volatile("{ .reg .b64 b; .reg .pred p; mov.b64 b, {%36, %37}; setp.ne.b32 p, %39, 0;"                          \
                 "wgmma.mma_async.sync.aligned.m64n64k16.f32." TYPE "." TYPE                                           \
                 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "    \
                 "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, {%32, %33, %34, %35}, b, p, 1, 1, %38; }"    \
                 : SIXTEEN_SUMS(c.values, 0), SIXTEEN_SUMS(c.values, 16)                                               \
                 : FRAGMENT_WORDS(a, step), "r"(first + step * (AXIS == ALONG_ROWS ? 2 : 128)), "n"(HIGH),             \
                   "n"(int(AXIS == ALONG_COLUMNS)), "r"(int(adds || step > 0)))
#pragma unroll
    for (int step = 0; step < 4; ++step) {
        if constexpr (IS_F16<T>) WGMMA("f16");
        else WGMMA("bf16");
    }
}

// Multiplies without tensor cores. A quad's lanes take turns to share their columns.
template <Axis AXIS, class T, int PIECES>
DEVICE void multiply_scalars(Piece<T> (&c)[PIECES], const Fragment<T>& a, const Atom<T>* b, int count) {
    constexpr int SIDE = Atom<T>::SIDE;
    RealOf<T> own[2][SIDE / 4];
    each_octet<T>([&](int half, int group) { a.octets[half][group].unpack(own[half] + group * OCTET); });
#pragma unroll 1
    for (int sharer = 0; sharer < 4; ++sharer) {
        RealOf<T> left[2][SIDE / 4];
#pragma unroll
        for (int i = 0; i < SIDE / 2; ++i) left[i % 2][i / 2] = __shfl_sync(ALL_LANES, own[i % 2][i / 2], sharer, 4);
#pragma unroll
        for (int piece = 0; piece < PIECES; ++piece) {
            if (piece >= count) break;
#pragma unroll
            for (int square = 0; square < SIDE / 8 * (SIDE / 8); ++square) {
                const int step = square / (SIDE / 8), block = square % (SIDE / 8);
                const int k = step * 8 + sharer * 2, n = block * 8 + quad_lane() * 2;
                const int row = AXIS == ALONG_ROWS ? n : k, column = AXIS == ALONG_ROWS ? k : n;
                const Pair<T> right[2] = {Pair<T>::at(b + piece, row, column), Pair<T>::at(b + piece, row + 1, column)};
#pragma unroll
                for (int i = 0; i < 8; ++i) {
                    const int dk = i / 4, half = i / 2 % 2, dn = i % 2;
                    const T factor = AXIS == ALONG_ROWS ? right[dn].elements[dk] : right[dk].elements[dn];
                    RealOf<T>& sum = c[piece].values[block * 4 + half * 2 + dn];
                    sum = fma(left[half][step * 2 + dk], widen(factor), sum);
                }
            }
        }
    }
}

// Products are made in batches: `begin`, any `add`s, and `finish`, after which the sums may be read
// and the fragments and atoms changed.
template <class T, bool IS_TF32> struct Multiplier {
    static constexpr bool IS_ROUGH = IS_HALF<T> || IS_TF32;

    // Hopper's two warpgroups take turns at the tensor cores, so that each does its other work during the other's.
    DEVICE static int warpgroup() { return threadIdx.x / (TILE_THREADS / 2); }
    DEVICE static void pass_turn() {
        if (USES_WARPGROUPS<T>) asm volatile("bar.arrive %0, %1;" ::"r"(2 - warpgroup()), "n"(TILE_THREADS));
    }

    // A kernel calls this once, before any batch.
    DEVICE static void set_up() {
        if (warpgroup() == 1) pass_turn();
    }

    // Keeps the compiler from moving uses of the sums past this point.
    template <int PIECES> DEVICE static void pin(Piece<T> (&c)[PIECES]) {
#pragma unroll
        for (int i = 0; i < PIECES * Piece<T>::COUNT; ++i)
            asm volatile("" : "+f"(c[i / Piece<T>::COUNT].values[i % Piece<T>::COUNT])::"memory");
    }

    template <int TILES, int PIECES> DEVICE static void begin(Piece<T> (&c)[TILES][PIECES]) {
        if constexpr (USES_WARPGROUPS<T>) {
            pin(c[0]);
            asm volatile("bar.sync %0, %1;" ::"r"(1 + warpgroup()), "n"(TILE_THREADS));
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        }
    }

    // Adds the products of each tile's `a` with the first `count` of the atoms from `b` on. The other sums become
    // unspecified. mma.sync reads `b` through registers, and two tiles that share it halve that traffic.
    template <Axis AXIS, bool IS_WEIGHT, int TILES, int PIECES>
    DEVICE static void add(Piece<T> (&c)[TILES][PIECES], const Fragment<T> (&a)[TILES], const Atom<T>* b, int count) {
        if constexpr (USES_WARPGROUPS<T>) {
            static_assert(TILES == 1);
            each_index<PIECES>([&](int i) { multiply_in_warpgroup<AXIS>(c[0][i], a[0], b + i, true); });
        } else if constexpr (__CUDA_ARCH__ >= 800 ? IS_HALF<T> : IS_F16<T>) {
            multiply_half<AXIS>(c, a, b, count);
        } else if constexpr (IS_TF32) {
            multiply_tf32<AXIS, IS_WEIGHT>(c, a, b, count);
        } else {
            static_assert(TILES == 1);
            multiply_scalars<AXIS>(c[0], a[0], b, count);
        }
    }

    // `meanwhile` is work to do while the products are made.
    template <int TILES, int PIECES, class Work>
    DEVICE static void finish(Piece<T> (&c)[TILES][PIECES], Work meanwhile) {
        if constexpr (USES_WARPGROUPS<T>) {
            asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
            pass_turn();
            meanwhile();
            asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
            pin(c[0]);
        } else {
            meanwhile();
        }
    }
};
