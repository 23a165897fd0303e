//! Chooses how `rows.cuh` maps lanes onto rows of logits.

use super::WARP;
use super::runtime::kernel::{Kernel, Parameter, tune};
use crate::{DType, View};

pub(super) const THREADS: u32 = 128;
const VECTOR_BYTES: usize = 16;
/// Shorter rows are mostly edges, and are read an element at a time.
const MIN_VECTOR_CLASSES: usize = 65;
/// A warp's tile. Larger ones share the owners' work among more rows, and leave a longer tail at the kernel's end.
const TILE_BYTES: usize = 16 << 10;
/// Tiles shrink until there are this many per multiprocessor.
const MIN_TILES_PER_MULTIPROCESSOR: usize = 64;

/// The template arguments of `RowTile`. They depend on V and the element type, never on the batch.
#[derive(Clone, Copy)]
pub(super) struct Mapping {
    group: u32,
    is_vector: bool,
    depth: u32,
}

impl Mapping {
    const SHORT: Self = Self { group: 4, is_vector: false, depth: 8 };
    const MISALIGNED: Self = Self { group: 32, is_vector: false, depth: 8 };
    const VECTORS: [Self; 3] = [Self::vectors(8), Self::vectors(16), Self::vectors(32)];
    pub const ALL: [Self; 5] = [Self::SHORT, Self::MISALIGNED, Self::VECTORS[0], Self::VECTORS[1], Self::VECTORS[2]];

    const fn vectors(group: u32) -> Self {
        Self { group, is_vector: true, depth: 4 }
    }

    /// For a pass that reads `logits` and may write `gradient`.
    pub fn choose(logits: &View, gradient: Option<&View>, classes: usize) -> Self {
        if let Some(v) = tune("AK_MAPPING") {
            return Self { group: v[0], is_vector: v[1] == 1, depth: v[2] };
        }
        if classes < MIN_VECTOR_CLASSES {
            return Self::SHORT;
        }
        if gradient.is_some_and(|gradient| !are_aligned_alike(logits, gradient)) {
            return Self::MISALIGNED;
        }
        let vectors = classes * logits.layout().dtype().size() / VECTOR_BYTES;
        let fits = |mapping: &Self| vectors <= (mapping.group * mapping.depth) as usize;
        Self::VECTORS.into_iter().find(fits).unwrap_or(Self::VECTORS[2])
    }

    pub fn kernel<A>(self, header: &'static str, function: &'static str, dtype: DType) -> Kernel<A> {
        let [group, is_vector, depth] = [self.group, self.is_vector.into(), self.depth].map(Parameter::Number);
        Kernel::new(header, function, &[Parameter::Type(dtype), group, is_vector, depth], THREADS)
    }

    /// The passes of each warp, and the blocks, for `rows` rows of which each moves `row_bytes`.
    pub fn grid(self, rows: usize, row_bytes: usize, multiprocessors: usize) -> (i32, usize) {
        let rows_per_pass = WARP / self.group as usize;
        let tile_bytes = tune("AK_TILE").map_or(TILE_BYTES, |v| v[0] as usize);
        let tile_rows = (tile_bytes / row_bytes).min(rows / (multiprocessors * MIN_TILES_PER_MULTIPROCESSOR));
        let passes = (tile_rows / rows_per_pass).clamp(1, self.group as usize);
        (passes as i32, rows.div_ceil(passes * rows_per_pass * THREADS as usize / WARP))
    }
}

/// Whether each row starts at the same address modulo 16 in both tensors.
fn are_aligned_alike(first: &View, second: &View) -> bool {
    let (layout, size) = (first.layout(), first.layout().dtype().size());
    let mut axes = layout.shape().iter().zip(layout.strides()).zip(second.layout().strides());
    first.as_ptr().addr().abs_diff(second.as_ptr().addr()).is_multiple_of(VECTOR_BYTES)
        && axes.all(|((&length, a), &b)| length == 1 || a.abs_diff(b).is_multiple_of(VECTOR_BYTES / size))
}
