//! Chooses how `row_gradient.cuh` cuts a gradient into spans.

use super::VECTOR_BYTES;
use crate::{DType, Layout, View};

pub(super) const SPAN_THREADS: u32 = 128;
/// Larger spans share the owners' latency among more bytes; smaller ones keep the writes in flight closer together.
const SPAN_BYTES: usize = 16 << 10;
/// The most for a span that keeps an accumulator for each element in shared memory.
pub(super) const TAKEN_SPAN_BYTES: usize = 8 << 10;
/// A small gradient gets smaller spans, down to a vector for each thread, until it keeps the whole GPU busy.
const MIN_SPAN_BYTES: usize = SPAN_THREADS as usize * VECTOR_BYTES;
const MIN_SPANS_PER_MULTIPROCESSOR: usize = 8;
/// Spans start on a line of the cache.
pub(super) const LINE_BYTES: usize = 128;

/// `SpanShape` in `row_gradient.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct SpanShape {
    elements: i64,
    classes: i32,
    length: i32,
}

impl SpanShape {
    pub fn of(gradient: &Layout, multiprocessors: usize) -> Self {
        let (classes, size) = (classes(gradient), gradient.dtype().size());
        let shared_out = (gradient.count() * size / (multiprocessors * MIN_SPANS_PER_MULTIPROCESSOR))
            .clamp(MIN_SPAN_BYTES, SPAN_BYTES);
        // A span that starts inside a row touches one row more than it is long.
        let bytes = shared_out.min((SPAN_THREADS as usize - 1) * classes * size) / LINE_BYTES * LINE_BYTES;
        Self { elements: gradient.count() as i64, classes: classes as i32, length: (bytes / size) as i32 }
    }

    /// For `write_less`.
    pub fn with_taken(self, dtype: DType) -> Self {
        Self { length: self.length.min((TAKEN_SPAN_BYTES / dtype.size()) as i32), ..self }
    }

    pub fn blocks(self) -> usize {
        (self.elements as usize).div_ceil(self.length as usize)
    }
}

fn classes(layout: &Layout) -> usize {
    *layout.shape().last().expect("logits have a class axis")
}

/// Whether the tensor is one run of vectors, none of which touches more than two rows. `layout` is its own, with
/// the axes in the order in which the kernel counts rows.
pub(super) fn is_flat(tensor: &View, layout: &Layout) -> bool {
    layout.is_contiguous()
        && tensor.as_ptr().addr().is_multiple_of(VECTOR_BYTES)
        && classes(layout) * layout.dtype().size() >= VECTOR_BYTES
}
