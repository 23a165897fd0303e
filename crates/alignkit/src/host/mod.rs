//! What the back ends that run on the host share: reading a batch, the reduction, and the workspace as slices.

pub(crate) mod alignment;
pub(crate) mod bands;
pub(crate) mod batch;
pub(crate) mod graph;
mod reduce;
mod workspace;

pub(crate) use reduce::upstream_scale;
pub(crate) use workspace::{Parts, typed};

use crate::ops::BatchStages;
use crate::ops::workspace::Workspace;
use crate::{Batch, LossOptions, Result, ViewMut};

/// A back end whose memory is the host's.
pub(crate) trait Host {}

impl<T: Host> BatchStages for T {
    fn prepare(&self, batch: &Batch, workspace: &mut Workspace) -> Result<()> {
        let plan = workspace.plan;
        let Parts { items, labels, .. } = Parts::unfilled(workspace);
        batch::read(&plan.batch, batch, items, labels)
    }

    fn finish(&self, loss: Option<(&LossOptions, &mut ViewMut)>, workspace: &mut Workspace) -> Result<()> {
        if let Some((options, loss)) = loss {
            reduce::reduce(Parts::of(workspace)?.items, options, loss);
        }
        Ok(())
    }
}
