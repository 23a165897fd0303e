// The step from a product's sums to logits in bits.
#pragma once
#include "joint/joiner.cuh"

// The bias of a lane's classes in one atom.
template <class T, int GROUPS = Atom<T>::GROUPS> struct Bias {
    typedef RealOf<T> Real;
    Octet<Real> octets[GROUPS];

    DEVICE static Bias load(const Joiner& joiner, int atom) {
        Bias bias;
#pragma unroll
        for (int group = 0; group < GROUPS; ++group)
            bias.octets[group] = Octet<Real>::load(joiner.bias<T>() + atom * Atom<T>::SIDE + own_column(group));
        return bias;
    }

    // Turns the sums into logits, in place.
    DEVICE Piece<T, GROUPS>& logits(const Joiner& joiner, Piece<T, GROUPS>& sums) const {
        const Real scale = sizeof(Real) == 4 ? Real(joiner.logit_scale) : Real(joiner.keep_scale * LOG2_E);
        each_octet<T, GROUPS>([&](int half, int group) {
            Real values[OCTET];
            octets[group].unpack(values);
#pragma unroll
            for (int i = 0; i < OCTET; ++i) sums.at(half, group, i) = fma(sums.at(half, group, i), scale, values[i]);
        });
        return sums;
    }
};
