use super::spec::{CHOSEN_STARTS, POSTERIORS, PRUNE_RANGES};
use crate::ops::check;
use crate::ops::rnnt::Lattice;
use crate::ops::workspace::WorkspacePlan;
use crate::{Arcs, Backend, Batch, DType, Layout, Plan, Result, Topology, View, ViewMut};

/// Where each frame's band of columns starts, from arc posteriors that are each `[B, T, U + 1]`.
///
/// A frame prefers the band that most paths enter and leave inside of. The starts are then made to begin at 0, to end
/// where the band holds column U, and to rise no faster than a path can follow. If the band is too narrow for that,
/// they end lower, and the pruned loss finds the item impossible.
#[derive(Clone, Debug)]
pub struct PruneRangesPlan {
    workspace: WorkspacePlan,
    posteriors: Layout,
    starts: Layout,
    pub(crate) band: usize,
    /// The most that a start may rise from one frame to the next.
    pub(crate) rise: usize,
}

impl PruneRangesPlan {
    /// Validates the problem. `posteriors` describes each of the two tensors.
    pub fn new(posteriors: &Layout, band: usize, topology: Topology) -> Result<Self> {
        let (batch, band) = (Lattice::plan_batch(NAMES[0], posteriors)?, super::check_band(band)?);
        let facts = batch.facts(posteriors.dtype());
        Ok(Self {
            workspace: WorkspacePlan::new(batch, PRUNE_RANGES.regions, &facts)?,
            posteriors: posteriors.clone(),
            starts: CHOSEN_STARTS.layout(&facts, batch.device)?,
            band,
            rise: if topology == Topology::Regular { band - 1 } else { 1 },
        })
    }

    /// The starts: `[B, T]`, int64. Padding holds the last band's start.
    pub fn starts_layout(&self) -> &Layout {
        &self.starts
    }

    /// Writes every element of `starts`. Only the batch's lengths are read.
    pub fn forward(
        &self,
        backend: &Backend,
        posteriors: &Arcs<View>,
        batch: &Batch,
        starts: &mut ViewMut,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        let stages = backend.stages(self.starts.device())?;
        posteriors.check(NAMES, &self.posteriors)?;
        check::like("starts", starts.layout(), &self.starts)?;
        self.workspace.batch.check(batch)?;
        let workspace = &mut self.workspace.bind(workspace)?;
        stages.prepare(batch, workspace)?;
        stages.choose_starts(self, posteriors, starts, workspace)?;
        stages.finish(None, workspace)
    }
}

const NAMES: [&str; 2] = [POSTERIORS[0].name, POSTERIORS[1].name];

impl Plan for PruneRangesPlan {
    fn workspace_layout(&self) -> &Layout {
        &self.workspace.layout
    }

    fn accumulator(&self) -> DType {
        DType::F64
    }
}
