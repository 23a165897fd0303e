// Lists the live nodes, in three launches: mark them, count them, and write them down.
#pragma once
#include "block_reduce.cuh"
#include "joint/backward.cuh"

// Marks the live nodes, a bit for each. A block takes a group of MARK_FRAMES frames, and counts the nodes within it.
//
// A warp's lanes test adjacent columns, each in the frame that puts their nodes side by side in a lattice without
// windows. The bits then change hands, so that each warp has one frame's.
template <class Real> DEVICE void joint_mark(const Backward& a) {
    __shared__ unsigned found[MARK_FRAMES][WARP];
    __shared__ int counts[MARK_FRAMES];
    const Lattice& lattice = a.joiner.lattice;
    const unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, first_frame = blockIdx.x * MARK_FRAMES;
    const unsigned tested = (warp - lattice.skew() * lane) % MARK_FRAMES;
    const int b = (first_frame + tested) / max(lattice.max_frames, 1),
              t = first_frame + tested - b * lattice.max_frames;
    const Item& item = lattice.items[b];
    const bool has_frame = b < lattice.item_count && t < item.frames && item.gradient_kind(true) == POSTERIOR_GRADIENT;
    const int width = has_frame ? item.width() : 0;
    const i64 first_word = i64(first_frame + warp) * a.words_per_frame;
    auto has_word = [&](int index) { return index < a.words_per_frame && first_word + index <= a.word_count; };
    int count = 0;
#pragma unroll 1
    for (int first = 0; first < a.words_per_frame; first += WARP) {
        unsigned bits = 0, mask = 0;
#pragma unroll 1
        for (int i = 0, u = first * WARP + lane; i < WARP && u < width; ++i, u += WARP) {
            const bool is_live =
                lattice.reaches(item, t, u) &&
                (lattice.records_data || lattice.may_be_live<Real>(item, t, u, a.options.skip_below)) &&
                lattice.flow<Real>(item, t, u).is_live(a.options.skip_below);
            bits |= unsigned(is_live) << i;
        }
        found[tested][lane] = bits;
        __syncthreads();  // Every warp has written its bits.
        bits = found[warp][lane];
#pragma unroll 1
        for (int i = 0; i < min(WARP, a.words_per_frame - first); ++i) {
            const unsigned word = __ballot_sync(ALL_LANES, bits >> i & 1);
            if (i == lane) mask = word;
        }
        const int through = count + running_sum(__popc(mask));
        if (has_word(first + lane)) a.words[first_word + first + lane] = {mask, through - __popc(mask)};
        count = __shfl_sync(ALL_LANES, through, WARP - 1);
        if (lane == 0) counts[warp] = count;
        __syncthreads();  // Every warp has read its bits, and written its count.
    }
    const int before = group_sum<WARP>(lane < warp ? counts[lane] : 0);
    for (int index = lane; has_word(index); index += WARP) a.words[first_word + index].before += before;
    if (threadIdx.x == MARK_FRAMES * WARP - 1) a.group_starts[blockIdx.x] = before + count;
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
    const int groups = a.word_count / a.words_per_frame / MARK_FRAMES + 1, run = divide_up(groups, REDUCE_THREADS);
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

// A thread per word finds its first row in the list, and the warp writes the numbers of its live nodes there.
DEVICE void joint_list(const Backward& a) {
    const int word = min(global_thread(), i64(a.word_count)), frame = word / a.words_per_frame,
              lane = threadIdx.x % WARP;
    const int first = frame * a.joiner.lattice.padded_width + (word - frame * a.words_per_frame) * WARP;
    LiveWord own = {};
    if (global_thread() <= a.word_count) {
        own = a.words[word];
        a.words[word].before = own.before += a.group_starts[frame / MARK_FRAMES];
    }
    for (unsigned left = __ballot_sync(ALL_LANES, own.mask); left; left &= left - 1) {
        auto of_word = [&](auto value) { return __shfl_sync(ALL_LANES, value, __ffs(left) - 1); };
        const unsigned mask = of_word(own.mask);
        const int row = of_word(own.before) + __popc(mask & ~(~0u << lane)), node = of_word(first) + lane;
        if (mask >> lane & 1) a.live_nodes[row] = node;
    }
}
