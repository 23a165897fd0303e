use bytemuck::Pod;

use crate::ops::batch::{BatchPlan, Packing};
use crate::ops::item::Item;
use crate::ops::workspace::{MAX_REGIONS, Workspace, WorkspacePlan};
use crate::schema::Region;
use crate::{Error, Result};

/// A host workspace, divided.
pub(crate) struct Parts<'a> {
    pub items: &'a mut [Item],
    pub regions: Regions<'a>,
    pub labels: &'a mut [i32],
}

/// An operation's own regions.
pub(crate) struct Regions<'a> {
    plan: &'a WorkspacePlan,
    bytes: [&'a mut [u8]; MAX_REGIONS],
}

impl<'a> Regions<'a> {
    /// The bytes of each of `regions`: none for one that this call lacks, or that has been taken before.
    pub fn take<const COUNT: usize>(&mut self, regions: [&Region; COUNT]) -> [&'a mut [u8]; COUNT] {
        regions.map(|region| {
            self.plan.index(region).map(|index| std::mem::take(&mut self.bytes[index])).unwrap_or_default()
        })
    }
}

/// A region as its elements. An empty one need not be aligned.
pub(crate) fn typed<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}

impl<'a> Parts<'a> {
    pub(super) fn unfilled(workspace: &'a mut Workspace) -> Self {
        let plan = workspace.plan;
        let mut rest = workspace.memory.as_mut_slice::<u8>();
        let mut take = |length: usize| rest.split_off_mut(..length).expect("the parts add up to the workspace");
        let items = typed(take(plan.items.len()));
        let regions = Regions { plan, bytes: plan.region_bytes.map(|bytes| take(bytes.unwrap_or(0))) };
        take(plan.staged_lengths.len());
        Self { items, regions, labels: typed(take(plan.labels.len())) }
    }

    /// The parts of a prepared workspace. Safe code can hand a backward call any bytes, and threads rely on the
    /// items to keep their writes apart, so the items are checked.
    pub fn of(workspace: &'a mut Workspace) -> Result<Self> {
        let plan = workspace.plan;
        let parts = Self::unfilled(workspace);
        if !parts.fit(&plan.batch) {
            return Err(Error::shape("workspace", "was not filled by a forward call of this plan"));
        }
        Ok(parts)
    }

    fn fit(&self, plan: &BatchPlan) -> bool {
        let mut next_node = 0usize;
        let item_fits = |item: &Item| {
            // A bad item may stand for all the packed rows, and no stage looks for its frames in a padded tensor.
            let holds_all_rows =
                item.is_bad() && matches!(plan.packing, Packing::Packed { rows } if rows == item.frames());
            if (item.frames() > plan.max_frames && !holds_all_rows) || item.labels() > plan.max_labels {
                return false;
            }
            let first_node = next_node;
            next_node = first_node.saturating_add(plan.item_room().unwrap_or(item.frames() * item.width()));
            let labels = self.labels.get(item.first_label as usize..).and_then(|rest| rest.get(..item.labels()));
            let labels_fit = plan.vocabulary.is_none_or(|vocabulary| {
                labels.is_some_and(|labels| labels.iter().all(|&label| (label as usize) < vocabulary.classes))
            });
            item.first_node as usize == first_node && (1.0..=2.0).contains(&item.total_mantissa) && labels_fit
        };
        self.items.iter().all(item_fits) && next_node == plan.nodes()
    }
}
