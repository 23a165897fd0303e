//! The pruned RNN-T recipe: a loss on an additive joiner, a band of columns for each frame from its posteriors, the
//! predictor's states in those bands, and the loss on the full joiner's logits there.

mod allocating;
pub(super) mod calls;
mod gather;
mod loss;
mod ranges;
mod simple;
pub(crate) mod spec;

pub use allocating::{SimpleLossOutput, prune, prune_ranges, pruned_rnnt_loss, simple_rnnt_loss};
pub use gather::PrunePlan;
pub use loss::{PrunedOptions, PrunedRnntLossPlan};
pub use ranges::PruneRangesPlan;
pub(crate) use simple::Additive;
pub use simple::{Addends, SimpleOptions, SimpleRnntLossPlan};

use super::check;
use super::workspace::Workspace;
use crate::ops::BatchStages;
use crate::{Arcs, Error, Layout, Result, View, ViewMut};

/// The additive joiner as a source. Arguments have been checked against the plan, and `prepare` has run.
#[allow(unused_variables, reason = "the names document the stages")]
pub(crate) trait AdditiveStages: BatchStages {
    fn score_addends(&self, additive: &Additive, addends: &Addends<View>, workspace: &mut Workspace) -> Result<()> {
        self.lack("score_addends")
    }

    /// Writes every element of both gradients.
    fn addend_gradients(
        &self,
        additive: &Additive,
        addends: &Addends<View>,
        upstream: &View,
        gradients: &mut Addends<ViewMut>,
        workspace: &mut Workspace,
    ) -> Result<()> {
        self.lack("addend_gradients")
    }
}

/// Choosing bands and gathering them. Each writes every element of its last tensor.
#[allow(unused_variables, reason = "the names document the stages")]
pub(crate) trait BandStages: BatchStages {
    fn choose_starts(
        &self,
        plan: &PruneRangesPlan,
        posteriors: &Arcs<View>,
        starts: &mut ViewMut,
        workspace: &mut Workspace,
    ) -> Result<()> {
        self.lack("choose_starts")
    }

    fn gather_bands(&self, predictor: &View, starts: &View, bands: &mut ViewMut) -> Result<()> {
        self.lack("gather_bands")
    }

    fn scatter_bands(&self, upstream: &View, starts: &View, gradient: &mut ViewMut) -> Result<()> {
        self.lack("scatter_bands")
    }
}

fn check_band(band: usize) -> Result<usize> {
    if band == 0 {
        return Err(Error::option("band", "is 0, but must be at least 1"));
    }
    check::axis("band", band)
}

/// Starts are integers beside the tensor `beside`, for its items and these frames.
fn check_starts(starts: &Layout, beside: &Layout, frames: usize) -> Result<()> {
    check::indices("starts", starts, beside.device())?;
    if starts.device() != beside.device() {
        return Err(Error::Device { argument: "starts", found: starts.device(), expected: beside.device() });
    }
    if starts.shape() != [beside.shape()[0], frames] {
        return Err(check::wrong_shape(
            "starts",
            starts,
            format_args!("[{}, {frames}]: one for each frame", beside.shape()[0]),
        ));
    }
    Ok(())
}
