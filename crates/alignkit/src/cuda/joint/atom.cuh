// The operands of the joiner's matrix products, in memory and in registers.
//
// A matrix is stored as square atoms, each laid out as Hopper's tensor cores read shared memory, so that fetching one
// is a plain copy and it can be read along either axis without bank conflicts. A block works on a tile of TILE_ROWS
// rows, a warp on 16 of them, and a quad of lanes on two.
//
// Of each 32 columns, tensor cores give a lane the pairs that start at 2q, 2q + 8, 2q + 16 and 2q + 24, q being its
// place in the quad. We have those stand for the 8 adjacent columns from 8q on, an octet, so that it moves as one
// vector. Only the weight's copy has to make up for that: its rows are stored in `interleaved` order, and so are its
// columns, except in `tf32.cuh` and `few/`.
#pragma once
#include "pack.cuh"

template <class T> constexpr bool IS_HALF = sizeof(T) == 2;
constexpr int OCTET = 8;

// Swaps bits 1 and 2 of an index with bits 3 and 4, and so is its own inverse.
DEVICE int interleaved(int index) { return (index & ~30) | (index & 6) << 2 | (index & 24) >> 2; }

DEVICE int quad_lane() { return threadIdx.x % 4; }

// This lane's two rows of a tile. Neighbouring quads are four rows apart, which keeps them in different banks.
DEVICE int own_row(int half) {
    const int quad = threadIdx.x % WARP / 4;
    return threadIdx.x / WARP * 16 + half * 8 + quad % 2 * 4 + quad / 2;
}

// The first column of this lane's octet in a group of 32.
DEVICE int own_column(int group) { return group * 32 + quad_lane() * OCTET; }

template <class T> struct alignas(16) Atom {
    static constexpr int SIDE = IS_HALF<T> ? 64 : 32, GROUPS = SIDE / 32, PER_TILE = TILE_ROWS / SIDE;
    T elements[SIDE * SIDE];

    // Where an element is stored, with the swizzle. `row` may be counted in a tile or in a whole matrix.
    DEVICE static int position(unsigned row, int column) {
        return row % SIDE * SIDE + (column ^ swizzle(row % 8) * Pack<T, true>::WIDTH);
    }
    // wgmma dictates half precision's. In f32 a quad reads every other vector, so rows that are 1 or 4 apart differ in
    // the lowest bit.
    DEVICE static unsigned swizzle(unsigned row) { return sizeof(T) == 4 ? row ^ row / 4 : row; }
    // The position `rows` down and `columns` across from `position`. `rows` is a multiple of 8, and the columns have no
    // bit in common. If `rows` is a constant it becomes an instruction's offset, which saves registers.
    DEVICE static int beside(int position, int rows, int columns) { return (position ^ columns) + rows * SIDE; }
    DEVICE T* at(int row, int column) { return elements + position(row, column); }
    DEVICE const T* at(int row, int column) const { return elements + position(row, column); }
};

template <class T> struct Matrix {
    Atom<T>* atoms;
    int column_atoms;

    DEVICE Atom<T>* at(int row_atom, int column_atom) const {
        return atoms + i64(row_atom) * column_atoms + column_atom;
    }
    DEVICE Atom<T>* holding(unsigned row, int column_atom) const { return at(row / Atom<T>::SIDE, column_atom); }
};

template <class T> struct Octet {
    typedef Pack<T, true> Vector;
    static constexpr int WIDTH = Vector::WIDTH, COUNT = OCTET / WIDTH;
    Vector vectors[COUNT];

    // `address(i)` is that of the octet's element i.
    template <class Address> DEVICE static Octet gather(Address address) {
        Octet octet;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) octet.vectors[i] = Vector::load(address(i * WIDTH));
        return octet;
    }
    template <class Address> DEVICE void scatter(Address address) const {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) vectors[i].store(address(i * WIDTH));
    }

    DEVICE static Octet load(const T* from) {
        return gather([=](int i) { return from + i; });
    }
    DEVICE static Octet load(const Atom<T>* atom, int row, int column) {
        return gather([=](int i) { return atom->at(row, column + i); });
    }
    DEVICE void store(T* to) const {
        scatter([=](int i) { return to + i; });
    }
    DEVICE void store(Atom<T>* atom, int row, int column) const {
        scatter([=](int i) { return atom->at(row, column + i); });
    }

    DEVICE static Octet of(const RealOf<T>* values) {
        Octet octet;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) octet.vectors[i] = Vector::of(values + i * WIDTH);
        return octet;
    }
    DEVICE void unpack(RealOf<T>* values) const {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) vectors[i].unpack(values + i * WIDTH);
    }

    // Pair i of a half-precision octet, as one word.
    DEVICE unsigned& word(int i) {
        uint4& bits = vectors[0].bits;
        return i == 0 ? bits.x : i == 1 ? bits.y : i == 2 ? bits.z : bits.w;
    }
    DEVICE unsigned word(int i) const { return const_cast<Octet*>(this)->word(i); }
};

template <int COUNT, class Visit> DEVICE void each_index(Visit visit) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) visit(i);
}

// Calls `visit(half, group)` for each of a lane's octets in one atom's columns.
template <class T, int GROUPS = Atom<T>::GROUPS, class Visit> DEVICE void each_octet(Visit visit) {
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) {
#pragma unroll
        for (int half = 0; half < 2; ++half) visit(half, group);
    }
}

// A lane's part of a left operand: its two rows, in one atom's columns unless GROUPS says otherwise.
template <class T, int GROUPS = Atom<T>::GROUPS> struct Fragment {
    Octet<T> octets[2][GROUPS];

    DEVICE static Fragment load(const Atom<T>* atom) {
        Fragment fragment;
        each_octet<T>([&](int half, int group) {
            fragment.octets[half][group] = Octet<T>::load(atom, own_row(half), own_column(group));
        });
        return fragment;
    }

    DEVICE void store(Atom<T>* atom) const {
        each_octet<T, GROUPS>(
            [&](int half, int group) { octets[half][group].store(atom, own_row(half), own_column(group)); });
    }
};

// One group of 32 columns of each of TILES tiles.
template <class T, int TILES> using Slice = Fragment<T, TILES>;

// A lane's part of a product: its two rows in the same columns, in the order in which tensor cores hold them.
template <class T, int GROUPS = Atom<T>::GROUPS> struct Piece {
    static constexpr int COUNT = 2 * GROUPS * OCTET;
    RealOf<T> values[COUNT];

    DEVICE RealOf<T>& at(int half, int group, int i) { return values[group * 16 + i / 2 * 4 + half * 2 + i % 2]; }

    template <class Visit> DEVICE void each(int half, Visit visit) {
#pragma unroll
        for (int i = 0; i < COUNT / 2; ++i) visit(at(half, i / OCTET, i % OCTET));
    }

    // If `column` is one of this lane's, sets `value` to the element there in row `half`. Returns its bit for `mask`.
    DEVICE unsigned pick(int half, int column, RealOf<T>& value) {
        const unsigned offset = column - own_column(0);
        const bool is_own = !(offset & ~((GROUPS - 1) * 32 + OCTET - 1));
        auto of_pair = [&](int i) {
            return select(offset & 1, at(half, i / OCTET, i % OCTET + 1), at(half, i / OCTET, i % OCTET));
        };
        auto of_four = [&](int i) { return select(offset & 2, of_pair(i + 2), of_pair(i)); };
        auto of_octet = [&](int i) { return select(offset & 4, of_four(i + 4), of_four(i)); };
        value = select(is_own, select(offset & 32, of_octet(COUNT / 2 - OCTET), of_octet(0)), value);
        return (offset & 32 ? is_own << OCTET : is_own) << offset % OCTET;
    }

    // Sets the element that `pick` chose to -inf.
    DEVICE void mask(int half, unsigned bits) {
#pragma unroll
        for (int i = 0; i < COUNT / 2; ++i) {
            RealOf<T>& own = at(half, i / OCTET, i % OCTET);
            own = select(bits >> i & 1, -infinity<RealOf<T>>(), own);
        }
    }

    // Picks and masks a `column` that all lanes ask for, in both rows. Branches then find its registers.
    template <int FIRST = 0, int SPAN = COUNT / 2>
    DEVICE void take_column(unsigned column, RealOf<T>& upper, RealOf<T>& lower) {
        if constexpr (SPAN > 1) {
            if (column & (SPAN > OCTET ? 32 : SPAN / 2)) take_column<FIRST + SPAN / 2, SPAN / 2>(column, upper, lower);
            else take_column<FIRST, SPAN / 2>(column, upper, lower);
        } else if (column / OCTET % 4 == quad_lane()) {
            auto own = [&](int half) -> RealOf<T>& { return at(half, FIRST / OCTET, FIRST % OCTET); };
            upper = own(0), lower = own(1), own(0) = own(1) = -infinity<RealOf<T>>();
            asm volatile("");  // Otherwise the compiler would turn the branches back into selects.
        }
    }

    DEVICE static RealOf<T> select(bool is_first, RealOf<T> a, RealOf<T> b) { return is_first ? a : b; }
};
