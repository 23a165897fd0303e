mod align;
mod block;
mod gradient;
mod score;
mod sweep;
mod viterbi;

use super::pages::prefer_huge_pages;
use super::real::{Real, Storage};
use super::scaled::RunMut;
use super::softmax::RowSum;
use super::{Cpu, with_storage};
use crate::bookkeeping::{Parts, typed};
use crate::ops::ctc::CtcStages;
use crate::ops::ctc::spec::{ROW_SUMS, TABLE};
use crate::ops::item::Item;
use crate::ops::workspace::Workspace;
use crate::{AlignmentViews, CtcAlignPlan, CtcLossPlan, Result, View, ViewMut};

/// The workspace of the loss.
struct Frames<'a, R> {
    plan: &'a CtcLossPlan,
    items: &'a mut [Item],
    labels: &'a [i32],
    /// Each slot's probability. The sweep replaces a mantissa by the slot's gradient, and an exponent by its class,
    /// or by -1 if the slot has no gradient of its own.
    table: RunMut<'a, R>,
    row_sums: &'a mut [RowSum<R>],
}

impl<'a, R: Real> Frames<'a, R> {
    fn of(plan: &'a CtcLossPlan, workspace: &'a mut Workspace) -> Result<Self> {
        let Parts { items, mut regions, labels } = Parts::of(workspace)?;
        let [table, row_sums] = regions.take([&TABLE, &ROW_SUMS]);
        Ok(Self { plan, items, labels, table: RunMut::over(table), row_sums: typed(row_sums) })
    }
}

impl CtcStages for Cpu {
    fn ctc_score(&self, plan: &CtcLossPlan, logits: &View, workspace: &mut Workspace) -> Result<()> {
        prefer_huge_pages(&mut workspace.memory);
        with_storage!(plan.logits.dtype(), T => score::score::<T>(self, &mut Frames::of(plan, workspace)?, logits));
        Ok(())
    }

    fn ctc_sweep(&self, plan: &CtcLossPlan, workspace: &mut Workspace) -> Result<()> {
        with_storage!(plan.logits.dtype(), T => sweep::sweep(self, Frames::<<T as Storage>::Real>::of(plan, workspace)?))
    }

    fn ctc_gradient(
        &self,
        plan: &CtcLossPlan,
        logits: &View,
        upstream: &View,
        gradient: &mut ViewMut,
        workspace: &mut Workspace,
    ) -> Result<()> {
        prefer_huge_pages(gradient);
        with_storage!(plan.logits.dtype(), T => {
            gradient::gradient::<T>(self, &Frames::of(plan, workspace)?, logits, upstream, gradient);
        });
        Ok(())
    }

    fn ctc_align(
        &self,
        plan: &CtcAlignPlan,
        scores: &View,
        outputs: &mut AlignmentViews,
        workspace: &mut Workspace,
    ) -> Result<()> {
        prefer_huge_pages(&mut workspace.memory);
        with_storage!(plan.scores.dtype(), T => align::align::<T>(self, plan, scores, outputs, Parts::of(workspace)?))
    }
}
