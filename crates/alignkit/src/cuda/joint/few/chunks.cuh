// The backward pass of a joiner with few classes. As in `joint/chunks.cuh` one launch loops over the chunks, but it
// stores only their logits' gradients. Forming the activations again for each use costs less than storing them.
#pragma once
#include "joint/few/gather.cuh"
#include "joint/few/layer.cuh"
#include "joint/few/logits.cuh"
#include "joint/logit_gradient.cuh"
#include "joint/meeting.cuh"

template <class T, int GROUPS, class Normaliser, class Activations> DEVICE void joint_few_chunks(const Backward& a) {
    TransposedWeight<T, GROUPS>(a).write(a.joiner);
#pragma unroll 1
    for (int index = 0; i64(index) * a.chunk_rows < uniform(a.summary->live_count); ++index) {
        if (index > 0) meet_all_blocks<false>(&a.summary->arrivals);
        const Chunk chunk = {a, index};
        if (global_thread() == 0) a.summary->drawn_jobs = 0;
        const GradientPass<T, Normaliser, false> pass = {chunk, chunk.rows()};
        run_few_logits<T, GROUPS, Activations>(a.joiner, pass, divide_up(pass.row_count, TILE_ROWS));
        meet_all_blocks<false>(&a.summary->arrivals);
        if (a.weight_gradient.tensor.data || a.bias_gradient.tensor.data) run_few_layer<T, GROUPS, Activations>(chunk);
        run_few_gather<T, GROUPS, Activations>(chunk);
    }
}
