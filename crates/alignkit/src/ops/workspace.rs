//! How a workspace is divided: the items, the operation's own regions, staged lengths, and the labels.

use std::ops::Range;

use super::batch::BatchPlan;
use super::item::Item;
use super::spec::{INDEX, ITEMS, LABEL_COUNT};
use crate::schema::{Facts, Number, Region, Size, Spec};
use crate::{DType, Error, Layout, Result, ViewMut};

const ALIGNMENT: usize = 16;

/// The most regions that an operation has.
pub(crate) const MAX_REGIONS: usize = 12;

const ITEM_RECORDS: Region = Region::new("items", &[ITEMS, Size::Constant(size_of::<Item>())]);
/// Room for each item's two lengths, where they come from the host and a GPU needs them.
const STAGED_LENGTHS: Region = Region::new("staged_lengths", &[ITEMS, Size::Constant(2), INDEX]);
const LABELS: Region = Region::new("labels", &[LABEL_COUNT, INDEX]);

/// The size that the plan of such a call will report.
pub fn workspace_bytes<N: Number>(spec: &Spec, facts: &Facts<N>) -> N {
    let common: &[Region] = if spec.batch.is_empty() { &[] } else { &[ITEM_RECORDS, STAGED_LENGTHS, LABELS] };
    common.iter().chain(spec.regions).filter_map(|region| region.bytes(facts)).fold(N::constant(0), N::plus)
}

/// The parts of a workspace, as byte ranges. They follow each other with no gaps, so that the size is a polynomial
/// of the problem's sizes and a tracing compiler can state it symbolically.
#[derive(Clone, Debug)]
pub(crate) struct WorkspacePlan {
    pub batch: BatchPlan,
    pub layout: Layout,
    pub items: Range<usize>,
    /// The operation's own regions, and the bytes of each that this call has.
    declared: &'static [Region],
    pub region_bytes: [Option<usize>; MAX_REGIONS],
    pub staged_lengths: Range<usize>,
    pub labels: Range<usize>,
}

impl WorkspacePlan {
    /// `facts` begin as [`BatchPlan::facts`].
    pub fn new(batch: BatchPlan, regions: &'static [Region], facts: &Facts) -> Result<Self> {
        let mut region_bytes = [None; MAX_REGIONS];
        for (index, region) in regions.iter().enumerate() {
            region_bytes[index] = region.bytes(facts);
        }
        let after = |start: usize, region: &Region| start..start.plus(region.bytes(facts).unwrap_or(0));
        let items = after(0, &ITEM_RECORDS);
        let staged_lengths = after(region_bytes.into_iter().flatten().fold(items.end, usize::plus), &STAGED_LENGTHS);
        let labels = after(staged_lengths.end, &LABELS);
        let layout = Layout::contiguous(DType::U8, batch.device, &[labels.end])?;
        Ok(Self { batch, layout, items, declared: regions, region_bytes, staged_lengths, labels })
    }

    /// The place of `region` among the operation's own, if this call has it.
    pub fn index(&self, region: &Region) -> Option<usize> {
        let index = self.declared.iter().position(|declared| declared.name == region.name);
        index.filter(|&index| self.region_bytes[index].is_some())
    }

    /// Whether this call has `region`, even if that is empty for lack of items.
    pub fn has(&self, region: &Region) -> bool {
        self.index(region).is_some()
    }

    /// The bytes of `region`: none if this call lacks it.
    pub fn region(&self, region: &Region) -> Range<usize> {
        let end = |count: usize| self.items.end + self.region_bytes[..count].iter().flatten().sum::<usize>();
        self.index(region).map_or(0..0, |index| end(index)..end(index + 1))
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
