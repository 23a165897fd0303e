// Lists the live nodes, in three launches: mark them, count them, and write them down.
#pragma once
#include "block_reduce.cuh"
#include "joint/backward.cuh"

// Marks the live nodes, a bit for each. A block takes a group of 32 words, and counts the nodes within it.
template <class Real> DEVICE void joint_mark(const Backward& a) {
    constexpr int WARPS = MARK_THREADS / WARP;
    __shared__ unsigned masks[WARP];
    const Lattice& lattice = a.joiner.lattice;
    const int lane = threadIdx.x % WARP;
#pragma unroll 1
    for (int index = threadIdx.x / WARP; index < WARP; index += WARPS) {
        const unsigned word = blockIdx.x * WARP + index, frame = word / a.words_per_frame;
        bool is_live = false;
        if (word < a.word_count) {
            const int b = frame / lattice.max_frames, t = frame - b * lattice.max_frames;
            const int u = (word - frame * a.words_per_frame) * WARP + lane;
            const Item& item = lattice.items[b];
            is_live = t < item.frames && u <= item.labels && lattice.reaches(item, t, u) &&
                      item.gradient_kind(true) == POSTERIOR_GRADIENT &&
                      (lattice.records_data || lattice.may_be_live<Real>(item, t, u, a.options.skip_below)) &&
                      lattice.flow<Real>(item, t, u).is_live(a.options.skip_below);
        }
        const unsigned mask = __ballot_sync(ALL_LANES, is_live);
        if (lane == 0) masks[index] = mask;
    }
    __syncthreads();  // Every warp has written its masks.
    if (threadIdx.x >= WARP) return;
    const int count = __popc(masks[lane]), through = running_sum(count), word = blockIdx.x * WARP + lane;
    if (word <= a.word_count) a.words[word] = {masks[lane], through - count};
    if (lane == WARP - 1) a.group_starts[blockIdx.x] = through;
}

// In f16 the logits' gradients are scaled so that the largest upstream gradient gives 2^14, and the sums' as for an
// upstream gradient of 2^5. Other types have the range for the upstream gradient itself.
template <class Real, bool IS_F16> DEVICE void set_gains(const Backward& a) {
    constexpr f64 LARGEST_LOGIT_GAIN = 1 << 14, SUM_GAIN = 1 << 5;
    const Lattice& lattice = a.joiner.lattice;
    const bool is_in_flows = !a.upstream.data;
    auto scale_of = [&](int b) {
        return is_in_flows ? lattice.items[b].weight : f64(upstream_scale<Real>(a.upstream, b, lattice.items[b]));
    };
    f64 peak = 0;
    bool has_diverged = false;
    for (int b = threadIdx.x; b < lattice.item_count; b += REDUCE_THREADS) {
        const GradientKind kind = lattice.items[b].gradient_kind(a.skip_nan);
        has_diverged |= kind == NAN_GRADIENT;
        if (kind == POSTERIOR_GRADIENT && abs(scale_of(b)) < infinity<f64>()) peak = max(peak, abs(scale_of(b)));
    }
    peak = block_reduce(peak, [](f64 x, f64 y) { return max(x, y); });
    const f64 unit = IS_F16 && peak > 0 ? LARGEST_LOGIT_GAIN / (peak * a.options.label_boost) : 1;
    for (int b = threadIdx.x; b < lattice.item_count; b += REDUCE_THREADS) {
        const f64 scale = scale_of(b), gain = scale * unit, of_logits = is_in_flows ? unit : gain;
        a.gains[b] =
            IS_F16 ? Gains{of_logits, abs(gain) < 1e-20 ? 0 : SUM_GAIN / gain, scale * a.joiner.keep_scale / SUM_GAIN}
                   : Gains{of_logits, 1, a.joiner.keep_scale};
    }
    has_diverged = __syncthreads_or(has_diverged);
    if (threadIdx.x == 0) a.summary->layer_gain = has_diverged ? not_a_number<f64>() : 1 / unit;
}

// One block turns the groups' counts into their starts, each thread a run of them.
template <class Real, bool IS_F16> DEVICE void joint_count(const Backward& a) {
    __shared__ int of_warp[REDUCE_THREADS / WARP];
    const int groups = a.word_count / WARP + 1, run = divide_up(groups, REDUCE_THREADS);
    const int first = threadIdx.x * run, end = min(first + run, groups);
    int own = 0;
#pragma unroll 8
    for (int group = first; group < end; ++group) own += a.group_starts[group];
    const int through = running_sum(own);
    if (threadIdx.x % WARP == WARP - 1) of_warp[threadIdx.x / WARP] = through;
    __syncthreads();  // Every warp has written.
    int start = through - own;
    for (int warp = 0; warp < threadIdx.x / WARP; ++warp) start += of_warp[warp];
#pragma unroll 8
    for (int group = first; group < end; ++group) {
        const int count = a.group_starts[group];
        a.group_starts[group] = start;
        start += count;
    }
    if (threadIdx.x == REDUCE_THREADS - 1) a.summary->live_count = start, a.summary->arrivals = 0;
    set_gains<Real, IS_F16>(a);
}

// A thread per word writes the numbers of its live nodes to the list.
DEVICE void joint_list(const Backward& a) {
    if (global_thread() > a.word_count) return;
    const int word = global_thread(), frame = word / a.words_per_frame;
    const int first = frame * a.joiner.lattice.padded_width + (word - frame * a.words_per_frame) * WARP;
    int row = a.words[word].before += a.group_starts[word / WARP];
    for (unsigned mask = a.words[word].mask; mask; mask &= mask - 1) a.live_nodes[row++] = first + __ffs(mask) - 1;
}
