//! A back end that only checks: it lacks every stage, and passes over each.

use crate::bookkeeping::batch;
use crate::ops::BatchStages;
use crate::ops::ctc::CtcStages;
use crate::ops::joint::JointStages;
use crate::ops::pruned::{AdditiveStages, BandStages};
use crate::ops::rnnt::RnntStages;
use crate::ops::workspace::Workspace;
use crate::{Batch, Device, LossOptions, Result, ViewMut};

#[derive(Clone, Copy, Debug)]
pub(crate) struct DryRun {
    pub device: Device,
    pub reads_batch: bool,
}

impl BatchStages for DryRun {
    fn prepare(&self, given: &Batch, workspace: &mut Workspace) -> Result<()> {
        if self.reads_batch { batch::check(&workspace.plan.batch, given, |_, _| {}).map(drop) } else { Ok(()) }
    }

    fn finish(&self, _: Option<(&LossOptions, &mut ViewMut)>, _: &mut Workspace) -> Result<()> {
        Ok(())
    }

    fn lack(&self, _: &'static str) -> Result<()> {
        Ok(())
    }
}

impl RnntStages for DryRun {}
impl JointStages for DryRun {}
impl AdditiveStages for DryRun {}
impl BandStages for DryRun {}
impl CtcStages for DryRun {}
