// The layer's gradients: a chunk's logits' gradients times its activations.
#pragma once
#include "joint/products.cuh"

// A chunk's rows are split among several accumulators, so that there are tasks for all blocks.
template <class T, bool IS_TF32, int TILES, int PIECES> struct LayerProduct {
    typedef RealOf<T> Real;
    static constexpr int SIDE = Atom<T>::SIDE, PER_TILE = Atom<T>::PER_TILE;
    static constexpr bool MULTIPLIES_WEIGHT = false;
    // With two tiles the tensor cores add up the bias's gradient too, since their warps have no time to.
    static constexpr bool MULTIPLIES_BIAS = IS_HALF<T> && TILES > 1;

    const Backward& a;
    bool is_first;  // The first chunk sets the accumulators.
    int row_atoms, class_tiles, depth_tiles, task_count;
    bool sums_bias;
    Real bias_sums[2];

    struct Task {
        int split, class_atom, depth_atom, first_step, steps;
    };

    DEVICE LayerProduct(const Chunk& chunk)
        : a(chunk.a), is_first(chunk.index == 0), row_atoms(divide_up(chunk.rows(), SIDE)),
          class_tiles(divide_up(a.joiner.class_atoms, PER_TILE * TILES) * TILES),
          depth_tiles(a.weight_gradient.tensor.data ? divide_up(a.joiner.depth_atoms, PIECES) : 1),
          task_count(a.splits * class_tiles * depth_tiles) {}

    DEVICE Task locate(unsigned task) const {
        const unsigned line = task / depth_tiles, split = line / class_tiles, share = divide_up(row_atoms, a.splits);
        return {int(split), int(line - split * class_tiles) * PER_TILE, int(task - line * depth_tiles) * PIECES,
                int(split * share), max(min(int(share), row_atoms - int(split * share)), 0)};
    }

    DEVICE Operands<T> operands(int index) const {
        const Task task = locate(index);
        return {a.logit_gradient<T>().at(task.first_step, task.class_atom),
                a.hidden<T>().at(task.first_step, task.depth_atom), a.joiner.class_atoms - task.class_atom,
                min(PIECES, a.joiner.depth_atoms - task.depth_atom), task.steps};
    }
    DEVICE int left_step() const { return a.joiner.class_atoms; }
    DEVICE int left_gap() const { return 1; }

    // Whether this warp has any classes of the task.
    DEVICE bool has_rows(int index) const {
        return uniform(locate(index).class_atom * SIDE + threadIdx.x / WARP * 16) < a.joiner.classes;
    }

    DEVICE void begin(int index) {
        sums_bias = a.bias_gradient.tensor.data && locate(index).depth_atom == 0;
        bias_sums[0] = bias_sums[1] = 0;
    }

    DEVICE Fragment<T> fragment(const Atom<T>* atom) const {
        return load_transposed(atom, threadIdx.x / WARP * 16 % SIDE);
    }

    DEVICE void observe(const Fragment<T>& fragment) {
        if (!sums_bias) return;
        if constexpr (MULTIPLIES_BIAS) return add_row_sums(bias_sums, fragment);
        each_octet<T>([&](int half, int group) {
            Real x[OCTET];
            fragment.octets[half][group].unpack(x);
            bias_sums[half] += ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
        });
    }

    // The activations' columns are not in the weight's order, so a lane has the pairs that the tensor cores give it,
    // or in TF32 an octet in another order.
    DEVICE void accumulate(Real* row, Piece<T>& sums, int half) const {
        if constexpr (IS_TF32) {
            Real values[OCTET] = {};
            if (!is_first) Octet<Real>::load(row + own_column(0)).unpack(values);
            each_index<OCTET>([&](int i) { values[i] += sums.at(half, 0, tf32_column(i)); });
            Octet<Real>::of(values).store(row + own_column(0));
        } else {
            Pair<Real>*pairs = reinterpret_cast<Pair<Real>*>(row) + quad_lane(), before[SIDE / 8];
            each_index<SIDE / 8>([&](int i) { before[i] = is_first ? Pair<Real>{} : pairs[4 * i]; });
            each_index<SIDE / 8>([&](int i) {
                const Real* own = sums.values + 4 * i + 2 * half;
                pairs[4 * i] = {before[i].elements[0] + own[0], before[i].elements[1] + own[1]};
            });
        }
    }

    DEVICE void end(int index, Piece<T> (&sums)[PIECES]) const {
        const Task task = locate(index);
        const int padded_classes = a.joiner.class_atoms * SIDE, padded_depth = a.joiner.padded_depth<T>();
        const int first_class = task.class_atom * SIDE + threadIdx.x / WARP * 16 + threadIdx.x % WARP / 4;
        if ((task.steps == 0 && !is_first) || uniform(first_class) >= padded_classes) return;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const i64 row = i64(task.split) * padded_classes + first_class + half * 8;
            const Real bias_sum = MULTIPLIES_BIAS ? bias_sums[half] : group_sum<4>(bias_sums[half]);
            Real* bias = static_cast<Real*>(a.bias_sums_data) + row;
            if (sums_bias && quad_lane() == 0) *bias = is_first ? bias_sum : *bias + bias_sum;
            if (!a.weight_gradient.tensor.data) continue;
            Real* first = static_cast<Real*>(a.weight_sums_data) + row * padded_depth + task.depth_atom * SIDE;
#pragma unroll
            for (int piece = 0; piece < PIECES; ++piece) {
                if (task.depth_atom + piece >= a.joiner.depth_atoms) break;
                accumulate(first + piece * SIDE, sums[piece], half);
            }
        }
    }
};
