// What the sweeps of monotonic alignment and of warping share. A block takes an item, in strips of a thread per column
// (per row, for warping), and values pass between threads as relay.cuh describes.
#pragma once
#include "item.cuh"
#include "relay.cuh"

constexpr int GRID_CHUNK = 16;

struct Grid {
    Item* items;
    Strided scores;
    void *carry, *cells;
    i64 item_cells;
    int item_count, max_frames, max_columns, skip_nan;

    template <class Cell> DEVICE Cell* cells_of(int b) const { return static_cast<Cell*>(cells) + b * item_cells; }
};

// A bare number, as a relay takes it.
template <class Value> struct Passed {
    Value value;

    DEVICE static Passed select(bool is_first, Passed a, Passed b) { return {is_first ? a.value : b.value}; }
    DEVICE Passed of_lane_before() const { return {__shfl_up_sync(ALL_LANES, value, 1)}; }
};

// An input as it was loaded. It is at least 32 bits wide, since a relay waits for a whole word.
template <class T> struct Loaded {
    T bits;

    DEVICE T get() const { return bits; }
    DEVICE void load(const T* from) { bits = *from; }
};
template <class T> struct LoadedHalf {
    unsigned bits;

    DEVICE f32 get() const { return widen(T{static_cast<unsigned short>(bits)}); }
    DEVICE void load(const T* from) { bits = from->bits; }
};
template <> struct Loaded<f16> : LoadedHalf<f16> {};
template <> struct Loaded<bf16> : LoadedHalf<bf16> {};

// The threads that sweep so many columns: whole warps, and at least one.
DEVICE int strip_threads(int columns) { return min(int(blockDim.x), max((columns + WARP - 1) / WARP, 1) * WARP); }

// Whether this thread sweeps the last of so many columns, and so learns the result. Without any it is thread 0.
DEVICE bool takes_last(int columns) { return threadIdx.x == max(columns - 1, 0) % strip_threads(columns); }

// Takes this thread's column of a strip through all frames. `inputs` is its input in the first step, or null past the
// last column. `step(sent, received, input, s, bit)` returns what to send after step s, where `bit` is s % 32 as a
// constant if a chunk is half of that. `after_chunk(s)` follows the chunk that began at step s.
template <class Number, int CHUNK, class Input, class Step, class AfterChunk>
DEVICE Number sweep_frames(Relay<Number, CHUNK> relay, const Item& item, int first, Number* carry, Number zero,
                           Number one, const Input* inputs, i64 stride, Step step, AfterChunk after_chunk) {
    const int frames = item.frames, loads = inputs ? frames : 0;
    const bool is_last = first + relay.threads >= item.labels;
    Number sent = zero;
    auto inflow = [&](int s) { return first > 0 && s < frames ? carry[s] : first == 0 && s == 0 ? one : zero; };
    auto load = [&](Loaded<Input>(&chunk)[CHUNK], int s) {
#pragma unroll
        for (int i = 0; i < CHUNK; ++i, inputs += stride) {
            if (s + i < loads) chunk[i].load(inputs);
        }
    };
    auto advance = [&](const Loaded<Input>(&chunk)[CHUNK], int parity, int s) {
#pragma unroll
        for (int i = 0; i < CHUNK; ++i) {
            const Number received = relay.pass(sent, parity, i);
            sent =
                Number::select(s + i < frames, step(sent, received, chunk[i].get(), s + i, parity * CHUNK + i), sent);
        }
        after_chunk(s);
        if (is_last) return;
        relay.let_out(parity, [&](int i, Number value) {
            if (s + i < frames) carry[s + i] = value;
        });
    };
    relay.run({frames, 0, frames}, Loaded<Input>{}, inflow, load, advance);
    return sent;
}
