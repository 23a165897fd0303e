// The backward pass over the live nodes, a chunk at a time. The host does not know how many chunks there are, so one
// launch loops over them, and its blocks meet between the steps.
#pragma once
#include "joint/gather.cuh"
#include "joint/layer_product.cuh"
#include "joint/logit_gradient.cuh"
#include "joint/sum_product.cuh"

template <class T, bool IS_TF32, int RESIDENT, int TILES, int PIECES, class Normaliser, class Activations>
DEVICE void joint_chunks(const Backward& a) {
    take_roles<T, IS_TF32>([&](auto worker) {
        unsigned* const arrivals = &a.summary->arrivals;
#pragma unroll 1
        for (int index = 0; index * a.chunk_rows < uniform(a.summary->live_count); ++index) {
            const Chunk chunk = {a, index};
            if (global_thread() == 0) a.summary->drawn_jobs = 0;
            const GradientPass<T, Normaliser> pass = {chunk, chunk.rows()};
            Logits<T, RESIDENT, TILES, Activations>{a.joiner}.run(worker, pass, divide_up(pass.row_count, TILE_ROWS));
            worker.meet_all(arrivals);
            if (a.weight_gradient.tensor.data || a.bias_gradient.tensor.data) {
                run_tasks<T, TILES, PIECES>(worker, LayerProduct<T, IS_TF32, TILES, PIECES>(chunk));
                worker.meet_all(arrivals);
            }
            if (a.encoder_gradient.tensor.data || a.predictor_gradient.tensor.data) {
                if constexpr (Activations::IS_GATED)
                    run_tasks<T, TILES, PIECES>(worker, GatedSumProduct<T, PIECES>(chunk));
                else run_tasks<T, TILES, PIECES>(worker, UngatedSumProduct<T, TILES, PIECES, Activations>(chunk));
                worker.meet_all(arrivals);
                if constexpr (!decltype(worker)::IS_PRODUCER) gather<T>(chunk);
                worker.meet_all(arrivals);
            }
        }
    });
}
