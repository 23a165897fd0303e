// Readies a lattice for label windows. `bookkeeping/windows.rs` has the same checks.
#pragma once
#include "batch.cuh"
#include "rnnt/addressing.cuh"

struct PrepareWindowsArguments {
    Addressing addressing;
    Indices starts, ends;
    i64 item_room;
    i64 given_windows;  // Of each item.
};

// Returns the frames of all of an item's tightened windows, or -1 if one has none.
DEVICE i64 tighten(const PrepareWindowsArguments& a, int b, const Item& item, Window* kept) {
    const int lane = threadIdx.x % WARP, frames = item.frames, labels = item.labels;
    auto bound = [&](const Indices& bounds, int u) { return int(min(max(bounds.get(b, u), 0ll), i64(frames))); };
    auto of_last_lane = [](auto value) { return __shfl_sync(ALL_LANES, value, WARP - 1); };
    for (int u = labels - 1 - lane, end = frames; u + lane >= 0; u -= WARP) {
        end = running(min(u >= 0 ? bound(a.ends, u) : frames, end), [](int x, int y) { return min(x, y); });
        if (u >= 0) kept[u].end = end;
        end = of_last_lane(end);
    }
    __syncwarp();  // Other lanes read those ends.
    i64 origin = 0;
    for (int u = lane, start = 0; u - lane < labels; u += WARP) {
        const bool is_label = u < labels;
        const int end = is_label ? kept[u].end : 0;
        start = running(max(is_label ? bound(a.starts, u) : 0, start), [](int x, int y) { return max(x, y); });
        if (__any_sync(ALL_LANES, is_label && start >= end)) return -1;
        origin += running_sum<i64>(is_label ? end - start : 0);
        if (is_label) kept[u] = {start, end, origin};
        start = of_last_lane(start), origin = of_last_lane(origin);
    }
    return origin;
}

// A warp per item. One that is bad or has no path gets windows that leave it no nodes.
DEVICE void prepare_windows(const PrepareWindowsArguments& a) {
    admit_next_kernel();
    const int b = blockIdx.x;
    Item& item = a.addressing.items[b];
    if (item.flags & BAD) return;
    const int frames = item.frames, labels = item.labels;
    Window* const kept = a.addressing.windows + item.first_label;
    FaultRecord fault = {};
    if (labels > a.given_windows) {
        fault = {FEW_WINDOWS, b, 0, int(a.given_windows), labels};
    } else if (const i64 covered = tighten(a, b, item, kept); covered >= 0) {
        if (covered + frames <= a.item_room) return;
        fault = {WIDE_WINDOWS, b, 0, int(a.item_room), covered + frames};
    }
    __syncwarp();  // Every lane has read the item and the windows.
    for (int u = threadIdx.x; u < labels; u += WARP) kept[u] = {frames, 0, -frames};
    if (threadIdx.x != 0) return;
    if (fault.kind) item.fault = fault, item.flags = BAD, item.frames = 0;
    else item.flags = OUT_OF_RANGE;
}
