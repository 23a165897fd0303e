//! Tensors and workspaces as kernels take them.

use std::ops::Range;

use crate::View;
use crate::ops::workspace::Workspace;

/// `Strided` in `item.cuh`. The default is an absent tensor.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(in crate::cuda) struct Strided {
    pub data: u64,
    pub strides: [i64; 3],
}

impl From<&View<'_>> for Strided {
    fn from(view: &View) -> Self {
        let stride = |axis: usize| view.layout().strides().get(axis).map_or(0, |&stride| stride as i64);
        Self { data: view.as_ptr().addr() as u64, strides: [0, 1, 2].map(stride) }
    }
}

impl Workspace<'_> {
    /// The addresses of the first regions.
    pub(super) fn regions<const COUNT: usize>(&self) -> [u64; COUNT] {
        std::array::from_fn(|region| self.address(&self.plan.regions[region]))
    }

    /// The device address of a part, or null if it is empty.
    pub(super) fn address(&self, part: &Range<usize>) -> u64 {
        if part.is_empty() { 0 } else { (self.memory.as_view().as_ptr().addr() + part.start) as u64 }
    }
}
