//! Chooses how `row_sum.cuh` maps lanes onto rows of logits.

use super::constants::{VECTOR_BYTES, WARP};
use super::runtime::kernel::{Kernel, Parameter};
use super::runtime::mirror::Mirror;
use crate::DType;

pub(super) const THREADS: u32 = 128;
/// Shorter rows are mostly edges, and are read an element at a time.
const MIN_VECTOR_CLASSES: usize = 65;
/// A warp's tile. Larger ones share the owners' work among more rows, and leave a longer tail at the kernel's end.
const TILE_BYTES: usize = 32 << 10;
/// Tiles shrink until there are this many per multiprocessor.
const MIN_TILES_PER_MULTIPROCESSOR: usize = 128;

/// The template arguments of `RowTile`. They depend on V and the element type, never on the batch.
#[derive(Clone, Copy)]
pub(super) struct Mapping {
    group: u32,
    is_vector: bool,
    depth: u32,
}

impl Mapping {
    pub const ALL: [Self; 4] =
        [Self { group: 4, is_vector: false, depth: 8 }, Self::vectors(8), Self::vectors(16), Self::vectors(32)];

    const fn vectors(group: u32) -> Self {
        Self { group, is_vector: true, depth: 4 }
    }

    /// The smallest group that reads a row in two rounds, since a larger one spends more on its reductions.
    pub fn choose(dtype: DType, classes: usize) -> Self {
        let [short, vectors @ .., widest] = Self::ALL;
        let fits =
            |mapping: &Self| classes * dtype.size() / VECTOR_BYTES <= 2 * (mapping.group * mapping.depth) as usize;
        if classes < MIN_VECTOR_CLASSES { short } else { vectors.into_iter().find(fits).unwrap_or(widest) }
    }

    pub fn kernel<A: Mirror>(self, header: &'static str, function: &'static str, dtype: DType) -> Kernel<A> {
        let [group, is_vector, depth] = [self.group, self.is_vector.into(), self.depth].map(Parameter::Number);
        Kernel::new(header, function, &[Parameter::Type(dtype), group, is_vector, depth], THREADS)
    }

    /// The blocks that give each group of lanes one row.
    pub fn blocks_of_one_pass(self, rows: usize) -> usize {
        rows.div_ceil((THREADS / self.group) as usize)
    }

    /// The passes of each warp, and the blocks, for `rows` rows of which each moves `row_bytes`.
    pub fn grid(self, rows: usize, row_bytes: usize, multiprocessors: usize) -> (i32, usize) {
        let rows_per_pass = WARP / self.group as usize;
        let tile_rows = (TILE_BYTES / row_bytes).min(rows / (multiprocessors * MIN_TILES_PER_MULTIPROCESSOR));
        let passes = (tile_rows / rows_per_pass).clamp(1, self.group as usize);
        (passes as i32, rows.div_ceil(passes * rows_per_pass * THREADS as usize / WARP))
    }
}
