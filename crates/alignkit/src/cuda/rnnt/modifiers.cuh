// What options add to an arc's score after the normaliser, for every source and topology.
#pragma once
#include "item.cuh"

struct ArcModifiers {
    f64 delay_penalty;

    // An integer comparison, since most GPUs are slow in f64.
    DEVICE bool are_off() const { return __double_as_longlong(delay_penalty) == 0; }

    // Kang et al., "Delay-penalized Transducer for Low-latency Streaming ASR", 2022.
    DEVICE f64 label_bonus(const Item& item, int t) const { return delay_penalty * (0.5 * (item.frames - 1) - t); }
};
