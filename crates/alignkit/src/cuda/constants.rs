//! The numbers that the launchers and the device code must agree on.

use crate::graph::table::{GRAPH_BLOCK_FRAMES, HEADER_WORDS, NO_SLOT, TILE_NODES};
use crate::ngram::lookup::{MAX_BUCKET, MAX_ORDER};
use crate::ops::ctc::{BLOCK_FRAMES, CURSOR_SLOTS};
use crate::ops::decode::EMPTY_HASH;
use crate::ops::decode::spec::SPARE_LABELS;
use crate::ops::graph::FINAL_ROW;
use crate::ops::rnnt::{FLOW_FIELDS, MAX_JUMPS};
use crate::ops::transducer::stream::SPREAD;
use crate::ops::transducer::{MAX_DEPTH, PANEL};
use crate::ops::{ABSENT_BELOW, MAX_PATH_GAIN, MIN_EXPONENT, ZERO_EXPONENT};
use crate::scorer::MAX_TEXT_BYTES;

pub(super) const WARP: usize = 32;
pub(super) const VECTOR_BYTES: usize = 16;

/// Declares integers for both sides, and `declarations`, which also passes on the plans' own constants.
macro_rules! shared {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $value:expr;)* + $($device_type:literal $of_plans:ident),*) => {
        $($(#[$doc])* pub(super) const $name: $type = $value;)*

        /// The start of every kernel's source.
        pub(super) fn declarations() -> String {
            [
                $(format!("constexpr int {} = {};\n", stringify!($name), $name),)*
                $(format!("constexpr {} {} = {:?};\n", $device_type, stringify!($of_plans), $of_plans),)*
            ]
            .concat()
        }
    };
}

shared! {
    /// The values of one upload: as many as fit the 4 KiB that a kernel's arguments may have.
    UPLOAD_VALUES: usize = 1000;
    REDUCE_THREADS: u32 = 256;

    /// The widest strip of a sweep. It leaves each thread the registers for two chunks of arcs.
    SWEEP_THREADS: u32 = 512;
    /// The longest duration that `durations.cuh` has registers for, and its widest strip.
    MAX_REACH: usize = 4;
    DURATION_THREADS: u32 = 256;

    SPAN_THREADS: u32 = 128;
    /// The most bytes of a span that keeps an accumulator for each element in shared memory.
    TAKEN_SPAN_BYTES: usize = 8 << 10;
    /// A line of the cache.
    LINE_BYTES: usize = 128;
    SHORT_THREADS: u32 = 128;

    /// The widest tile of a CTC alignment.
    ALIGN_THREADS: u32 = 512;
    /// A block's cone of columns.
    TRACE_THREADS: u32 = (BLOCK_FRAMES + 1).next_multiple_of(WARP) as u32;

    /// The most threads of a graph's sweep, and the fewest nodes of its own that make a tile of an alignment worthwhile.
    GRAPH_THREADS: u32 = TILE_NODES as u32;
    LEAST_TILE_NODES: usize = 128;

    ADDITIVE_THREADS: usize = 128;
    /// The side of the square of nodes that a warp scores.
    ADDITIVE_SQUARE: usize = 4;
    /// The classes of one thread's gradients.
    ADDITIVE_DEPTH: usize = 4;
    /// The elements of a column's gradient that one warp adds up.
    SCATTER_RUN: usize = 128;

    /// The nodes of one of the joiner's tiles.
    TILE_ROWS: usize = 128;
    TILE_THREADS: u32 = 256;
    /// The elements for each row of the joiner's half-precision inputs that `joiner.cuh` leaves between rows.
    ROW_GAP: usize = 8;
    /// The frames of a block of `joint_mark`, which has as many warps.
    MARK_FRAMES: usize = 8;
    /// The shared memory of `bulk_feed.cuh`, on Hopper: nearly all that it has.
    BULK_RING_BYTES: u32 = 224 << 10;
    /// The shared memory of `thread_feed.cuh`: what every supported GPU has.
    THREAD_RING_BYTES: u32 = 64 << 10;
    /// That for the large stages of `products.cuh`: what every GPU from Ampere on has.
    WIDE_RING_BYTES: u32 = 96 << 10;

    /// The threads of a transducer's search, and the rows that it multiplies at a time.
    SEARCH_THREADS: u32 = 256;
    ROUND_ROWS: usize = 32;
    /// The most frames that a greedy search scores at once: a warp each.
    MAX_WINDOW: usize = SEARCH_THREADS as usize / WARP;

    + "double" ABSENT_BELOW, "double" MAX_PATH_GAIN, "int" MIN_EXPONENT, "int" ZERO_EXPONENT, "int" BLOCK_FRAMES,
    "int" GRAPH_BLOCK_FRAMES, "int" FINAL_ROW, "int" HEADER_WORDS, "int" NO_SLOT, "int" TILE_NODES,
    "int" CURSOR_SLOTS, "int" MAX_JUMPS, "int" FLOW_FIELDS, "int" SPARE_LABELS, "int" EMPTY_HASH, "int" MAX_TEXT_BYTES,
    "int" MAX_ORDER, "int" MAX_BUCKET, "int" PANEL, "int" SPREAD, "int" MAX_DEPTH
}
