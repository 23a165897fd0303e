//! How a workspace is divided: the items, the operation's own regions, staged lengths, and the labels.

use std::ops::Range;

use super::batch::BatchPlan;
use super::item::Item;
use crate::{DType, Error, Layout, Result, ViewMut};

const ALIGNMENT: usize = 16;
/// Room for an item's two lengths, where they come from the host and a GPU needs them.
const STAGED_LENGTH_BYTES: usize = 2 * size_of::<i32>();

/// A workspace's bytes for each item, whatever the operation.
pub const BYTES_PER_ITEM: usize = size_of::<Item>() + STAGED_LENGTH_BYTES;
/// A workspace's bytes for each element of the targets, whatever the operation.
pub const BYTES_PER_LABEL: usize = size_of::<i32>();

/// The most regions that an operation has.
pub(crate) const REGIONS: usize = 6;

/// The parts of a workspace, as byte ranges. They follow each other with no gaps, so that the size is linear in
/// the problem's sizes and a tracing compiler can state it symbolically.
#[derive(Clone, Debug)]
pub(crate) struct WorkspacePlan {
    pub batch: BatchPlan,
    pub layout: Layout,
    pub items: Range<usize>,
    pub regions: [Range<usize>; REGIONS],
    pub staged_lengths: Range<usize>,
    pub labels: Range<usize>,
}

impl WorkspacePlan {
    /// Each region is a count and the bytes of one element, in order of falling alignment.
    pub fn new(batch: BatchPlan, regions: &[(usize, usize)]) -> Result<Self> {
        let mut end = 0u128;
        let mut next = |(count, bytes): (usize, usize)| {
            let start = end;
            end += count as u128 * bytes as u128;
            start as usize..end as usize
        };
        let items = next((batch.items, size_of::<Item>()));
        let regions = std::array::from_fn(|index| next(regions.get(index).copied().unwrap_or_default()));
        let staged_lengths = next((batch.items, STAGED_LENGTH_BYTES));
        let labels = next((batch.label_count(), BYTES_PER_LABEL));
        let bytes = usize::try_from(end).map_err(|_| Error::OutOfMemory { bytes: end, device: batch.device })?;
        let layout = Layout::contiguous(DType::U8, batch.device, &[bytes])?;
        Ok(Self { batch, layout, items, regions, staged_lengths, labels })
    }

    /// Checks the caller's memory against this plan.
    pub fn bind<'a>(&'a self, memory: &'a mut ViewMut) -> Result<Workspace<'a>> {
        Ok(Workspace { plan: self, memory: bind_bytes("workspace", memory, &self.layout)? })
    }
}

/// The start of the caller's `memory`, if it can hold the bytes of `layout`.
pub(crate) fn bind_bytes<'a>(argument: &'static str, memory: &'a mut ViewMut, layout: &Layout) -> Result<ViewMut<'a>> {
    let first = memory.as_mut_ptr();
    let (found, needed) = (memory.layout(), layout.count());
    if found.dtype() != DType::U8 {
        return Err(Error::dtype(argument, format!("is {}, but must be uint8", found.dtype())));
    }
    if found.device() != layout.device() {
        return Err(Error::Device { argument, found: found.device(), expected: layout.device() });
    }
    if found.count() < needed || !found.is_contiguous() {
        let problem = format!("has {} bytes, but must have {needed} contiguous ones", found.count());
        return Err(Error::shape(argument, problem));
    }
    if needed > 0 && !first.addr().is_multiple_of(ALIGNMENT) {
        return Err(Error::shape(argument, format!("is at {first:p}, but must be at a multiple of {ALIGNMENT}")));
    }
    // SAFETY: these are the first `needed` bytes of `memory`, which stays borrowed exclusively.
    unsafe { ViewMut::from_raw(first, layout.clone()) }
}

/// Memory that fits its plan.
pub(crate) struct Workspace<'a> {
    pub plan: &'a WorkspacePlan,
    pub memory: ViewMut<'a>,
}
