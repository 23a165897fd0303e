//! Chooses how `row_gradient.cuh` cuts a gradient into spans.

use super::VECTOR_BYTES;
use super::runtime::kernel::tune;
use crate::{Layout, View};

pub(super) const SPAN_THREADS: u32 = 128;
/// Larger spans share the owners' latency among more bytes; smaller ones keep the writes in flight closer together.
const SPAN_BYTES: usize = 16 << 10;
/// Spans start on a line of the cache.
const LINE_BYTES: usize = 128;

/// `SpanShape` in `row_gradient.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct SpanShape {
    elements: i64,
    classes: i32,
    length: i32,
}

impl SpanShape {
    pub fn of(gradient: &Layout) -> Self {
        let (classes, size) = (classes(gradient), gradient.dtype().size());
        let span_bytes = tune("AK_SPAN").map_or(SPAN_BYTES, |v| v[0] as usize);
        // A span that starts inside a row touches one row more than it is long.
        let bytes = span_bytes.min((SPAN_THREADS as usize - 1) * classes * size) / LINE_BYTES * LINE_BYTES;
        Self { elements: gradient.count() as i64, classes: classes as i32, length: (bytes / size) as i32 }
    }

    pub fn blocks(self) -> usize {
        (self.elements as usize).div_ceil(self.length as usize)
    }
}

fn classes(layout: &Layout) -> usize {
    *layout.shape().last().expect("logits have a class axis")
}

/// Whether the tensor can be accessed as one run of vectors, none of which touches more than two rows.
pub(super) fn is_flat(tensor: &View) -> bool {
    let layout = tensor.layout();
    layout.is_contiguous()
        && tensor.as_ptr().addr().is_multiple_of(VECTOR_BYTES)
        && classes(layout) * layout.dtype().size() >= VECTOR_BYTES
}
