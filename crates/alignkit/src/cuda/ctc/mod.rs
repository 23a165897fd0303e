mod align;
mod loss;

pub(super) use align::{ALIGN_THREADS, TRACE_THREADS};

use super::Cuda;
use super::runtime::kernel::Variant;
use crate::ops::ctc::CtcStages;
use crate::ops::workspace::Workspace;
use crate::{AlignmentViews, CtcAlignPlan, CtcLossPlan, Result, View, ViewMut};

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    loss::variants().chain(align::variants())
}

impl CtcStages for Cuda {
    fn ctc_forward(
        &self,
        plan: &CtcLossPlan,
        logits: &View,
        loss: &mut ViewMut,
        workspace: &mut Workspace,
    ) -> Result<()> {
        loss::forward(self, plan, logits, loss, workspace)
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
