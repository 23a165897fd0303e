// The forward pass of a joiner with few classes.
#pragma once
#include "joint/few/logits.cuh"
#include "joint/score.cuh"

template <class T, int GROUPS, class Normaliser, class Activations, bool IS_PLAIN>
DEVICE void joint_few_score(const JointScoreArguments& a) {
    const ScorePass<T, Normaliser, IS_PLAIN> pass = {a, a.first_nodes[a.joiner.lattice.item_count]};
    run_few_logits<T, GROUPS, Activations>(a.joiner, pass, divide_up(pass.node_count, TILE_ROWS));
}
