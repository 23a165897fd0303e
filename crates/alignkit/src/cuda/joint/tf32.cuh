// The products of f32 operands in TensorFloat-32, with mma.sync.
//
// ldmatrix has no form for them, so the right operand is read in plain vectors. The weight's copy is rounded already,
// and has the columns of each octet in `tf32_column` order, which makes those vectors fit along either axis.
#pragma once
#include "joint/mma.cuh"

// Adds half of TensorFloat-32's last place. The tensor cores drop the low 13 bits, and so round the result to nearest.
DEVICE f32 for_tf32(f32 x) { return fmaf(__uint_as_float(__float_as_uint(x) & 0xff800000u), 0x1p-11f, x); }

// The column of an octet that is stored i-th: the even ones come first.
DEVICE int tf32_column(int i) { return i % 4 * 2 + i / 4; }

// One mma.sync, whose summed axis has elements `first` and `second` of each lane's octets.
DEVICE void multiply_tf32_square(f32* sums, const unsigned (&left)[2][OCTET], int first, int second, unsigned upper,
                                 unsigned lower) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : FOUR_SUMS(sums, 0)
        : "r"(left[0][first]), "r"(left[1][first]), "r"(left[0][second]), "r"(left[1][second]), "r"(upper), "r"(lower));
}

// With another right operand than the weight, element `tf32_column(i)` of a lane's sums is that of column i. Such an
// operand must have no NaN, since it is rounded as an integer.
template <Axis AXIS, bool IS_WEIGHT, int TILES, int PIECES>
DEVICE void multiply_tf32(Piece<f32> (&c)[TILES][PIECES], const Fragment<f32> (&a)[TILES], const Atom<f32>* b,
                          int count) {
    unsigned left[TILES][2][OCTET];
    each_index<TILES>([&](int tile) {
        each_octet<f32>([&](int half, int group) {
            f32 values[OCTET];
            a[tile].octets[half][group].unpack(values);
            each_index<OCTET>([&](int i) { left[tile][half][i] = __float_as_uint(for_tf32(values[i])); });
        });
    });
    // A turn is two vectors: half of a lane's octet in two blocks of rows, or its columns of the two rows of a step.
    const int quad = threadIdx.x % WARP / 4;
    auto load = [&](int piece, int turn, unsigned (&right)[2][4]) {
        each_index<2>([&](int i) {
            const int own = AXIS == ALONG_ROWS
                                ? b->beside(b->position(quad, own_column(0)), 8 * (turn % 2 * 2 + i), turn / 2 * 4)
                                : b->beside(b->position(2 * quad_lane() + i, 4 * quad), 8 * turn, 0);
            asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(right[i][0]), "=r"(right[i][1]), "=r"(right[i][2]), "=r"(right[i][3])
                         : "r"(shared_address(b[piece].elements + own))
                         : "memory");
        });
    };
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece) {
        if (piece > 0 && piece >= count) break;
        each_index<4>([&](int turn) {
            unsigned right[2][4];
            load(piece, turn, right);
            each_index<4 * TILES>([&](int each) {
                const int tile = each % TILES, i = each / TILES;
                f32* const sums = c[tile][piece].values;
                if constexpr (AXIS == ALONG_ROWS) {
                    const int block = turn % 2 * 2 + i % 2, pair = i / 2 * 2, first = turn / 2 * 4 + pair;
                    multiply_tf32_square(sums + 4 * block, left[tile], tf32_column(first), tf32_column(first + 1),
                                         right[i % 2][pair], right[i % 2][pair + 1]);
                } else {
                    constexpr unsigned HALF_PLACE = IS_WEIGHT ? 0 : 0x1000;
                    multiply_tf32_square(sums + 4 * i, left[tile], 2 * turn, 2 * turn + 1, right[0][i] + HALF_PLACE,
                                         right[1][i] + HALF_PLACE);
                }
            });
        });
    }
}
