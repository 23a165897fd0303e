// Runs a chunk's second and third products: its logits' gradients times the activations, and times the weight.
//
// A task is TILE_ROWS rows and PIECES atoms of columns of the result, and a line of `depth_tiles` tasks has all of
// those rows' columns. A block takes a group of TILES tasks at once, which are in adjacent lines and share their right
// operand. Both operands stream through shared memory.
//
// A product has `task_count`, `depth_tiles`, `operands(task)`, `left_step()` and `left_gap()` (the atoms from one step
// to the next, and between those of one step), MULTIPLIES_WEIGHT, `has_rows(task)`, `begin(task)`, `fragment(atom)`,
// `observe(fragment)` and `end(task, sums)`.
#pragma once
#include "joint/backward.cuh"
#include "joint/worker.cuh"

// A task's first atoms, how many of each there are in a step, and its steps.
template <class T> struct Operands {
    const Atom<T>* left;
    const Atom<T>* right;
    int left_count, right_count, steps;
};

// The i-th task of this block's group in a wave, which may not exist. Groups of several tiles are dealt out from the
// last block in every other wave, since the last groups are the lightest: they may have only the blank's class.
template <int TILES, class Product> DEVICE int task_of(const Product& product, int wave, int i) {
    const unsigned group = wave * gridDim.x + (TILES > 1 && wave % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    return group + (group / product.depth_tiles * (TILES - 1) + i) * product.depth_tiles;
}

template <class T, int TILES, int PIECES, class Product> struct TaskSource {
    static constexpr int PER_TILE = Atom<T>::PER_TILE;
    Product product;
    int wave;
    Operands<T> next[TILES];  // The first has the right operand and the steps of all.

    DEVICE void find_group() {
        for (; next[0].steps == 0 && task_of<TILES>(product, wave, 0) < product.task_count; ++wave) {
            each_index<TILES>([&](int i) {
                const int task = task_of<TILES>(product, wave, i);
                next[i] = product.operands(task);
                if (i > 0 && task >= product.task_count) next[i].left_count = 0;
            });
        }
    }

    DEVICE bool is_done() {
        find_group();
        return next[0].steps == 0;
    }

    template <class Copy> DEVICE void issue(Copy copy) {
        each_index<TILES>([&](int tile) {
            each_index<PER_TILE>([&](int i) {
                if (i < next[tile].left_count) copy(tile * PER_TILE + i, next[tile].left + i * product.left_gap());
            });
            next[tile].left += product.left_step();
        });
        if constexpr (USES_WARPGROUPS<T>) {
            copy(TILES * PER_TILE, next[0].right, next[0].right_count);
        } else {
            each_index<PIECES>([&](int i) {
                if (i < next[0].right_count) copy(TILES * PER_TILE + i, next[0].right + i);
            });
        }
        next[0].right += product.a.joiner.depth_atoms, --next[0].steps;
    }
};

template <class T, int TILES, int PIECES, class Worker, class Product>
DEVICE void run_tasks(Worker& worker, const Product& product) {
    typedef typename Worker::Products Products;
    constexpr int PER_TILE = Atom<T>::PER_TILE;
    const TaskSource<T, TILES, PIECES, Product> source = {product};
    worker.template stream<TILES * PER_TILE + PIECES>(source, [&](auto& feed) {
        Copies<Product, TILES> products = {product};
#pragma unroll 1
        for (int wave = 0; task_of<TILES>(product, wave, 0) < product.task_count; ++wave) {
            auto each_task = [&](auto visit) {
                each_index<TILES>([&](int i) {
                    if (const int task = task_of<TILES>(product, wave, i); i == 0 || task < product.task_count)
                        visit(i, task);
                });
            };
            const Operands<T> operands = product.operands(task_of<TILES>(product, wave, 0));
            const bool has_rows = USES_WARPGROUPS<T> || product.has_rows(task_of<TILES>(product, wave, 0));
            Piece<T> sums[TILES][PIECES] = {};
            each_task([&](int i, int task) { products.each[i].begin(task); });
#pragma unroll 1
            for (int step = 0; step < operands.steps; ++step) {
                const Atom<T>* stage = feed.acquire();
                if (!has_rows) {
                    feed.release();
                    continue;
                }
                Fragment<T> left[TILES];
                each_index<TILES>(
                    [&](int i) { left[i] = product.fragment(stage + i * PER_TILE + own_row(0) / Atom<T>::SIDE); });
                Products::begin(sums);
                Products::template add<ALONG_COLUMNS, Product::MULTIPLIES_WEIGHT>(sums, left, stage + TILES * PER_TILE,
                                                                                  operands.right_count);
                Products::finish(sums, [&] { each_index<TILES>([&](int i) { products.each[i].observe(left[i]); }); });
                feed.release();
            }
            each_task([&](int i, int task) { products.each[i].end(task, sums[i]); });
        }
    });
}
