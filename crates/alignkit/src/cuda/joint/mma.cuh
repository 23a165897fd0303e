// The products of mma.sync, the tensor cores' instruction on every GPU, and the loads of its operands.
#pragma once
#include "joint/atom.cuh"
#include "staging.cuh"

template <class T> constexpr bool IS_F16 = false;
template <> constexpr bool IS_F16<f16> = true;

// Which of an atom's axes is summed over.
enum Axis { ALONG_ROWS, ALONG_COLUMNS };

// Loads four 8 x 8 matrices with ldmatrix. Lanes 8i to 8i + 7 give the addresses of the rows of the i-th.
template <bool IS_TRANSPOSED> DEVICE void load_matrices(const void* row, unsigned (&words)[4]) {
#define LOAD_MATRICES(OPTION)                                                                                          \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" OPTION ".shared.b16 {%0, %1, %2, %3}, [%4];"                          \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                                      \
                 : "r"(shared_address(row))                                                                            \
                 : "memory")
    if constexpr (IS_TRANSPOSED) LOAD_MATRICES(".trans");
    else LOAD_MATRICES("");
}

// Loads the fragment whose rows are the atom's 16 columns from `first` on. Quad q gets rows q and q + 8.
template <class T> DEVICE Fragment<T> load_transposed(const Atom<T>* atom, int first) {
    const int lane = threadIdx.x % WARP;
    Fragment<T> fragment;
    if constexpr (IS_HALF<T>) {
        const int own = atom->position(lane / 16 * 8 + lane % 8, first + (lane & 8));
#pragma unroll
        for (int step = 0; step < 4; ++step) {
            unsigned words[4];
            load_matrices<true>(atom->elements + atom->beside(own, step * 16, 0), words);
#pragma unroll
            for (int i = 0; i < 4; ++i) fragment.octets[i % 2][step / 2].word(step % 2 * 2 + i / 2) = words[i];
        }
    } else {
        each_octet<T>([&](int half, int group) {
            T values[OCTET];
#pragma unroll
            for (int i = 0; i < OCTET; ++i) {
                // This is row `interleaved(own_column(group) + i)`.
                const int own = atom->position(quad_lane() * 2 + i % 2, first + lane / 4);
                values[i] = atom->elements[atom->beside(own, i / 2 * 8, half * 8)];
            }
            fragment.octets[half][group] = Octet<T>::of(values);
        });
    }
    return fragment;
}

// The operands of the 16 columns of step `STEP`.
#define FRAGMENT_WORDS(a, STEP)                                                                                        \
    "r"(a.octets[0][STEP / 2].word(STEP % 2 * 2)), "r"(a.octets[1][STEP / 2].word(STEP % 2 * 2)),                      \
        "r"(a.octets[0][STEP / 2].word(STEP % 2 * 2 + 1)), "r"(a.octets[1][STEP / 2].word(STEP % 2 * 2 + 1))
#define FOUR_SUMS(c, AT) "+f"(c[AT]), "+f"(c[AT + 1]), "+f"(c[AT + 2]), "+f"(c[AT + 3])
#define SIXTEEN_SUMS(c, AT) FOUR_SUMS(c, AT), FOUR_SUMS(c, AT + 4), FOUR_SUMS(c, AT + 8), FOUR_SUMS(c, AT + 12)

// One mma.sync of half-precision operands. `left` has the upper and the lower row's first pair, then their second.
template <class T> DEVICE void multiply_square(f32* sums, uint4 left, unsigned upper, unsigned lower) {
#if __CUDA_ARCH__ >= 800
#define MMA(TYPE)                                                                                                      \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32"                                                  \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                              \
        : FOUR_SUMS(sums, 0)                                                                                           \
        : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(upper), "r"(lower))
#else
#define MMA(TYPE)                                                                                                      \
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"         \
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"         \
        : FOUR_SUMS(sums, 0)                                                                                           \
        : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(upper), "r"(lower))
#endif
    if constexpr (IS_F16<T>) MMA("f16");
    else MMA("bf16");
}

// The same with the 16 columns of `step`.
template <class T, int GROUPS>
DEVICE void multiply_square(f32* sums, const Fragment<T, GROUPS>& a, int step, unsigned upper, unsigned lower) {
    auto word = [&](int i) { return a.octets[i % 2][step / 2].word(step % 2 * 2 + i / 2); };
    multiply_square<T>(sums, make_uint4(word(0), word(1), word(2), word(3)), upper, lower);
}

template <class T> constexpr unsigned TWO_ONES = IS_F16<T> ? 0x3c003c00 : 0x3f803f80;

// Adds the sums of a half-precision fragment's two whole rows, as a product with ones.
template <class T> DEVICE void add_row_sums(f32 (&totals)[2], const Fragment<T>& a) {
    f32 sums[4] = {};
    each_index<4>([&](int step) { multiply_square(sums, a, step, TWO_ONES<T>, TWO_ONES<T>); });
    totals[0] += sums[0], totals[1] += sums[2];
}

// Vector accesses and mma.sync want a fragment's words in different registers. Adding a 0 that the compiler does not
// know makes it move them once, and not before each instruction.
template <class T, int GROUPS> DEVICE Fragment<T, GROUPS> moved(Fragment<T, GROUPS> fragment) {
    each_octet<T, GROUPS>([&](int half, int group) {
        each_index<4>([&](int i) { fragment.octets[half][group].word(i) += blockIdx.z; });
    });
    return fragment;
}

// Adds to piece `piece` of each tile a product with atom `piece` of `b`, in the piece's blocks of 16 columns from FIRST
// to END. It sums over half `step` of the tile's half-precision slice, which is group `group` of the summed axis.
template <Axis AXIS, int FIRST = 0, int END = 4, class T, int TILES, int PIECES>
DEVICE void multiply_squares(Piece<T> (&c)[TILES][PIECES], int piece, const Slice<T, TILES>& a, int group, int step,
                             const Atom<T>* b) {
    const int lane = threadIdx.x % WARP, k = lane & 8, n = lane / 16 * 8, summed = group * 32 + step * 16;
    const int own = AXIS == ALONG_ROWS ? b->position(n + lane % 8, k) : b->position(k + lane % 8, n);
#pragma unroll
    for (int block = FIRST; block < END; ++block) {
        const int row = AXIS == ALONG_ROWS ? b->beside(own, block * 16, summed) : b->beside(own, summed, block * 16);
        unsigned words[4];
        load_matrices<AXIS == ALONG_COLUMNS>(b[piece].elements + row, words);
#pragma unroll
        for (int each = 0; each < 2 * TILES; ++each) {
            const int tile = each / 2, i = each % 2;
            multiply_square(c[tile][piece].values + block * 8 + i * 4, a, 2 * tile + step, words[2 * i],
                            words[2 * i + 1]);
        }
    }
}

template <Axis AXIS, class T, int TILES, int PIECES>
DEVICE void multiply_half(Piece<T> (&c)[TILES][PIECES], const Fragment<T> (&a)[TILES], const Atom<T>* b, int count) {
    Slice<T, TILES> slices[2];
    each_index<TILES>([&](int tile) {
        each_octet<T>([&](int half, int group) { slices[group].octets[half][tile] = a[tile].octets[half][group]; });
    });
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece) {
        if (piece > 0 && piece >= count) break;
        each_index<4>([&](int i) { multiply_squares<AXIS>(c, piece, slices[i / 2], i / 2, i % 2, b); });
    }
}

// Two elements that are adjacent in an atom's row.
template <class T> struct alignas(2 * sizeof(T)) Pair {
    T elements[2];

    DEVICE static Pair at(const Atom<T>* atom, int row, int column) {
        return *reinterpret_cast<const Pair*>(atom->at(row, column));
    }
};
