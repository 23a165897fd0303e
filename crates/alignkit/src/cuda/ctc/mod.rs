mod align;
mod loss;

use super::Cuda;
use super::runtime::kernel::Variant;
use crate::ops::ctc::CtcStages;
use crate::ops::workspace::Workspace;
use crate::{AlignmentViews, CtcAlignPlan, CtcLossPlan, Result, View, ViewMut};

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    loss::variants().chain(align::variants())
}

impl CtcStages for Cuda {
    fn ctc_score(&self, plan: &CtcLossPlan, logits: &View, workspace: &mut Workspace) -> Result<()> {
        loss::score(self, plan, logits, workspace)
    }

    fn ctc_sweep(&self, plan: &CtcLossPlan, workspace: &mut Workspace) -> Result<()> {
        loss::sweep(self, plan, workspace)
    }

    fn ctc_finish(&self, plan: &CtcLossPlan, loss: &mut ViewMut, workspace: &mut Workspace) -> Result<()> {
        loss::finish(self, plan, loss, workspace)
    }

    fn ctc_gradient(
        &self,
        plan: &CtcLossPlan,
        logits: &View,
        upstream: &View,
        gradient: &mut ViewMut,
        workspace: &mut Workspace,
    ) -> Result<()> {
        loss::gradient(self, plan, logits, upstream, gradient.as_view(), workspace)
    }

    fn ctc_align(
        &self,
        plan: &CtcAlignPlan,
        scores: &View,
        outputs: &mut AlignmentViews,
        workspace: &mut Workspace,
    ) -> Result<()> {
        align::align(self, plan, scores, outputs, workspace)
    }
}
