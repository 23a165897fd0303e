// A chunk's other two products: its logits' gradients times the activations, and times the weight.
//
// A task is TILE_ROWS rows and PIECES atoms of columns of the result. Both operands stream through shared memory.
// A product has `task_count`, `operands(task)`, `left_step()` and `left_gap()` (the atoms from one step to the next,
// and between those of one step), `begin(task)`, `fragment(atom)`, `observe(fragment)` and `end(task, sums)`.
#pragma once
#include "joint/backward.cuh"
#include "joint/hidden.cuh"
#include "joint/worker.cuh"
#include "predicated.cuh"

// A task's first atoms, how many of each there are in a step, and its steps.
template <class T> struct Operands {
    const Atom<T>* left;
    const Atom<T>* right;
    int left_count, right_count, steps;
};

template <class T, class Product> struct TaskSource {
    Product product;
    int task;
    Operands<T> next;

    DEVICE void find_task() {
        for (; next.steps == 0 && task < product.task_count; task += gridDim.x) next = product.operands(task);
    }

    DEVICE bool is_done() {
        find_task();
        return next.steps == 0;
    }

    template <class Copy> DEVICE void issue(Copy copy) {
#pragma unroll
        for (int i = 0; i < Atom<T>::PER_TILE; ++i) {
            if (i < next.left_count) copy(i, next.left + i * product.left_gap(), 1);
        }
        copy(Atom<T>::PER_TILE, next.right, next.right_count);
        next.left += product.left_step(), next.right += product.a.joiner.depth_atoms, --next.steps;
    }
};

template <class T, int PIECES, class Worker, class Product> DEVICE void run_tasks(Worker& worker, Product product) {
    typedef typename Worker::Products Products;
    worker.template stream<Atom<T>::PER_TILE + PIECES>(
        TaskSource<T, Product>{product, int(blockIdx.x)}, [&](auto& feed) {
#pragma unroll 1
            for (int task = blockIdx.x; task < product.task_count; task += gridDim.x) {
                const Operands<T> operands = product.operands(task);
                Piece<T> sums[PIECES] = {};
                product.begin(task);
#pragma unroll 1
                for (int step = 0; step < operands.steps; ++step) {
                    const Atom<T>* stage = feed.acquire();
                    const Fragment<T> left = product.fragment(stage + own_row(0) / Atom<T>::SIDE);
                    Products::begin(sums);
                    Products::template add<ALONG_COLUMNS>(sums, left, stage + Atom<T>::PER_TILE, operands.right_count);
                    Products::finish(sums, [&] { product.observe(left); });
                    feed.release();
                }
                product.end(task, sums);
            }
        });
}

// The layer's gradients. A chunk's rows are split among several accumulators, so that there are tasks for all blocks.
template <class T, int PIECES> struct LayerProduct {
    typedef RealOf<T> Real;
    static constexpr int SIDE = Atom<T>::SIDE, PER_TILE = Atom<T>::PER_TILE;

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
          class_tiles(divide_up(a.joiner.class_atoms, PER_TILE)),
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

    DEVICE void begin(int index) {
        sums_bias = a.bias_gradient.tensor.data && locate(index).depth_atom == 0;
        bias_sums[0] = bias_sums[1] = 0;
    }

    DEVICE Fragment<T> fragment(const Atom<T>* atom) const {
        return load_transposed(atom, threadIdx.x / WARP * 16 % SIDE);
    }

    DEVICE void observe(const Fragment<T>& fragment) {
        if (!sums_bias) return;
        each_octet<T>([&](int half, int group) {
            Real x[OCTET];
            fragment.octets[half][group].unpack(x);
            bias_sums[half] += ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
        });
    }

    // The activations' columns are not interleaved, so here a lane has the pairs that the tensor cores give it.
    DEVICE void end(int index, Piece<T> (&sums)[PIECES]) const {
        const Task task = locate(index);
        const int padded_classes = a.joiner.class_atoms * SIDE, padded_depth = a.joiner.padded_depth<T>();
        const int first_class = task.class_atom * SIDE + threadIdx.x / WARP * 16 + threadIdx.x % WARP / 4;
        if ((task.steps == 0 && !is_first) || uniform(first_class) >= padded_classes) return;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const i64 row = i64(task.split) * padded_classes + first_class + half * 8;
            const Real bias_sum = group_sum<4>(bias_sums[half]);
            Real* bias = static_cast<Real*>(a.bias_sums_data) + row;
            if (sums_bias && quad_lane() == 0) *bias = is_first ? bias_sum : *bias + bias_sum;
            if (!a.weight_gradient.tensor.data) continue;
            Real* first = static_cast<Real*>(a.weight_sums_data) + row * padded_depth + task.depth_atom * SIDE;
            Pair<Real>* pairs = reinterpret_cast<Pair<Real>*>(first) + quad_lane();
#pragma unroll
            for (int piece = 0; piece < PIECES; ++piece, pairs += SIDE / 2) {
                if (task.depth_atom + piece >= a.joiner.depth_atoms) break;
                Pair<Real> before[SIDE / 8];
#pragma unroll
                for (int i = 0; i < SIDE / 8; ++i) before[i] = is_first ? Pair<Real>{} : pairs[4 * i];
#pragma unroll
                for (int i = 0; i < SIDE / 8; ++i) {
                    const Real* own = sums[piece].values + 4 * i + 2 * half;
                    pairs[4 * i] = {before[i].elements[0] + own[0], before[i].elements[1] + own[1]};
                }
            }
        }
    }
};

// The gradients of the sums of encoder and predictor, which replace the activations.
template <class T, int PIECES> struct SumProduct {
    typedef RealOf<T> Real;

    const Backward& a;
    int depth_tiles, task_count;
    Real gains[2];
    Fragment<T> ahead[2];  // Activations.

    DEVICE SumProduct(const Chunk& chunk)
        : a(chunk.a), depth_tiles(divide_up(a.joiner.depth_atoms, PIECES)),
          task_count(divide_up(chunk.rows(), TILE_ROWS) * depth_tiles) {}

    DEVICE int first_row(unsigned task) const { return task / depth_tiles * TILE_ROWS; }
    DEVICE int depth_atom(unsigned task) const { return task % depth_tiles * PIECES; }
    DEVICE int piece_count(int task) const { return min(PIECES, a.joiner.depth_atoms - depth_atom(task)); }

    DEVICE Operands<T> operands(int task) const {
        return {a.logit_gradient<T>().holding(first_row(task), 0), a.joiner.weight<T>().at(0, depth_atom(task)),
                Atom<T>::PER_TILE, piece_count(task), a.joiner.class_atoms};
    }
    DEVICE int left_step() const { return 1; }
    DEVICE int left_gap() const { return a.joiner.class_atoms; }

    // Fetches a task's activations into L2, since `end` has nothing to do while it waits for them.
    DEVICE void prefetch(int task) const {
        const int row = threadIdx.x % TILE_ROWS, count = task < task_count ? piece_count(task) : 0;
        const Atom<T>* atoms = a.hidden<T>().holding(first_row(task) + row, depth_atom(task));
#pragma unroll
        for (int piece = threadIdx.x / TILE_ROWS; piece < PIECES; piece += TILE_THREADS / TILE_ROWS)
            prefetch_if(piece < count, atoms[piece].at(row, 0));
    }

    DEVICE Atom<T>* own_atoms(int task) const {
        return a.hidden<T>().holding(first_row(task) + own_row(0), depth_atom(task));
    }

    DEVICE void begin(int task) {
        // A task of few steps is too short to cover the latency.
        prefetch(a.joiner.class_atoms < 4 ? task + gridDim.x : task);
#pragma unroll
        for (int half = 0; half < 2; ++half)
            gains[half] = IS_F16<T> ? static_cast<Real*>(a.sum_gains_data)[first_row(task) + own_row(half)] : 1;
#pragma unroll
        for (int piece = 0; piece < 2; ++piece)
            ahead[piece] = Fragment<T>::load(own_atoms(task) + min(piece, piece_count(task) - 1));
    }

    DEVICE Fragment<T> fragment(const Atom<T>* atom) const { return Fragment<T>::load(atom); }
    DEVICE void observe(const Fragment<T>&) const {}

    DEVICE void end(int task, Piece<T> (&sums)[PIECES]) {
        Atom<T>* atoms = own_atoms(task);
        const Slope<Real> slopes[2] = {{a.joiner.activation, gains[0]}, {a.joiner.activation, gains[1]}};
        const int count = piece_count(task);
#pragma unroll
        for (int piece = 0; piece < PIECES; ++piece) {
            if (piece >= count) break;
            Fragment<T> own = ahead[piece % 2];
            if (piece + 2 < PIECES) ahead[piece % 2] = Fragment<T>::load(atoms + min(piece + 2, count - 1));
            each_octet<T>([&](int half, int group) {
                map_octet(own.octets[half][group],
                          [&](Real hidden, int i) { return sums[piece].at(half, group, i) * slopes[half].at(hidden); });
            });
            own.store(atoms + piece);
        }
    }
};
