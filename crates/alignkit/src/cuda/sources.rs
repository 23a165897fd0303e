//! The device code that is built into the library.

use super::batch::{REDUCE_THREADS, UPLOAD_VALUES};
use super::ctc::{ALIGN_THREADS, TRACE_THREADS};
use super::joint::{BULK_RING_BYTES, MARK_THREADS, THREAD_RING_BYTES, TILE_ROWS, TILE_THREADS};
use super::pruned::{ADDITIVE_DEPTH, ADDITIVE_SQUARE, ADDITIVE_THREADS, SCATTER_RUN};
use super::rnnt::SWEEP_THREADS;
use super::row_gradient::{LINE_BYTES, SPAN_THREADS, TAKEN_SPAN_BYTES};
use super::short_rows::SHORT_THREADS;
use crate::ops::ctc::{BLOCK_FRAMES, CURSOR_SLOTS};
use crate::ops::item::Item;
use crate::ops::rnnt::{FLOW_FIELDS, MAX_EXTRAS};
use crate::ops::{ABSENT_BELOW, MAX_PATH_GAIN, MIN_EXPONENT, ZERO_EXPONENT};

macro_rules! headers {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!($name))),*] };
}

/// Each header's name and contents.
pub(super) const HEADERS: &[(&str, &str)] = headers![
    "numeric.cuh",
    "overlap.cuh",
    "pack.cuh",
    "predicated.cuh",
    "scaled.cuh",
    "item.cuh",
    "block_reduce.cuh",
    "batch.cuh",
    "relay.cuh",
    "row_sum.cuh",
    "row_gradient.cuh",
    "staging.cuh",
    "short_rows.cuh",
    "ctc/frames.cuh",
    "ctc/score.cuh",
    "ctc/sweep.cuh",
    "ctc/gradient.cuh",
    "ctc/viterbi.cuh",
    "ctc/align.cuh",
    "rnnt/lattice.cuh",
    "rnnt/score.cuh",
    "rnnt/sweep.cuh",
    "rnnt/moves.cuh",
    "rnnt/gradient.cuh",
    "pruned/additive.cuh",
    "pruned/bands.cuh",
    "joint/atom.cuh",
    "joint/multiply.cuh",
    "joint/feed.cuh",
    "joint/worker.cuh",
    "joint/joiner.cuh",
    "joint/copy.cuh",
    "joint/hidden.cuh",
    "joint/logits.cuh",
    "joint/score.cuh",
    "joint/backward.cuh",
    "joint/live.cuh",
    "joint/logit_gradient.cuh",
    "joint/products.cuh",
    "joint/gather.cuh",
    "joint/chunks.cuh",
    "joint/results.cuh",
];

/// The constants that the host and the device must agree on, as the start of every kernel's source.
pub(super) fn constants() -> String {
    macro_rules! declare {
        ($($type:literal $name:ident),* $(,)?) => {
            [$(format!("constexpr {} {} = {:?};\n", $type, stringify!($name), $name)),*].concat()
        };
    }
    const ITEM_BYTES: usize = size_of::<Item>();
    declare![
        "double" ABSENT_BELOW,
        "double" MAX_PATH_GAIN,
        "int" MIN_EXPONENT,
        "int" ZERO_EXPONENT,
        "int" ITEM_BYTES,
        "int" UPLOAD_VALUES,
        "int" REDUCE_THREADS,
        "int" SWEEP_THREADS,
        "int" SPAN_THREADS,
        "int" TAKEN_SPAN_BYTES,
        "int" LINE_BYTES,
        "int" SHORT_THREADS,
        "int" ALIGN_THREADS,
        "int" TRACE_THREADS,
        "int" BLOCK_FRAMES,
        "int" CURSOR_SLOTS,
        "int" MAX_EXTRAS,
        "int" FLOW_FIELDS,
        "int" ADDITIVE_DEPTH,
        "int" ADDITIVE_SQUARE,
        "int" ADDITIVE_THREADS,
        "int" SCATTER_RUN,
        "int" TILE_ROWS,
        "int" TILE_THREADS,
        "int" MARK_THREADS,
        "int" BULK_RING_BYTES,
        "int" THREAD_RING_BYTES,
    ]
}
