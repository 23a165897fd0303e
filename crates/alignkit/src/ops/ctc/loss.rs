use super::spec::{CLASS_SLOTS, COLUMNS, CTC_LOSS, HAS_PYTORCH_GRADIENT, IGNORE_INDEX};
use crate::ops::batch::{BatchPlan, Vocabulary};
use crate::ops::check;
use crate::ops::item::Item;
use crate::ops::spec::{ALLOWS_BLANK_LABEL, FUSED_LOG_SOFTMAX};
use crate::ops::workspace::WorkspacePlan;
use crate::schema::Given;
use crate::{Backend, Batch, DType, Error, Layout, LossOptions, Plan, Result, TargetShape, View, ViewMut};

/// The options of the CTC loss.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct CtcOptions {
    /// The blank class. A negative value counts from the end.
    pub blank: i64,
    /// Whether the input is logits. Otherwise it is taken as scores, normalised or not, and the gradient is their
    /// true derivative. Default: true.
    pub fused_log_softmax: bool,
    /// The reduction, and what impossible and diverged items give.
    pub loss: LossOptions,
    /// Gives raw scores the gradient `exp(score) - posterior`, as PyTorch does. Not part of the stable interface.
    #[doc(hidden)]
    pub has_pytorch_gradient: bool,
    /// Drops this value and `blank` from padded targets, as `transformers` does. Not part of the stable interface.
    #[doc(hidden)]
    pub ignore_index: Option<i64>,
    /// Takes the blank as a label like any other. Not part of the stable interface.
    #[doc(hidden)]
    pub allows_blank_label: bool,
}

impl CtcOptions {
    /// The defaults. There is none for `blank`, because libraries disagree on it.
    pub fn new(blank: i64) -> Self {
        Given::defaults(|given| Self::read(blank, given))
    }

    pub(super) fn read(blank: i64, given: &Given) -> Result<Self> {
        Ok(Self {
            blank,
            fused_log_softmax: given.get(&FUSED_LOG_SOFTMAX)?,
            loss: LossOptions::read(given)?,
            has_pytorch_gradient: given.get(&HAS_PYTORCH_GRADIENT)?,
            ignore_index: given.get(&IGNORE_INDEX)?,
            allows_blank_label: given.get(&ALLOWS_BLANK_LABEL)?,
        })
    }

    /// Whether each class's gradient includes its probability.
    pub(crate) fn adds_probabilities(&self) -> bool {
        self.fused_log_softmax || self.has_pytorch_gradient
    }
}

/// The CTC loss of `[B, T, V]` logits, in memory that the caller owns.
///
/// A plan fixes the element type, the device and the shapes. Lengths and strides may change from call to call, so
/// time-major logits are read in place; the class axis must be contiguous.
#[derive(Clone, Debug)]
pub struct CtcLossPlan {
    pub(crate) workspace: WorkspacePlan,
    pub(crate) options: CtcOptions,
    /// The table has a slot for each class where that is smaller, and otherwise one for each label and then blank.
    pub(crate) has_class_slots: bool,
    pub(crate) logits: Layout,
    loss: Layout,
}

impl CtcLossPlan {
    /// Validates the problem.
    pub fn new(logits: &Layout, targets: TargetShape, options: &CtcOptions) -> Result<Self> {
        let mut batch = super::plan_batch("logits", logits, targets, options.blank)?;
        let CtcOptions { ignore_index: ignored, allows_blank_label, fused_log_softmax: is_normalised, .. } = *options;
        if ignored.is_some() && !matches!(targets, TargetShape::Padded { .. }) {
            return Err(Error::shape("targets", "is concatenated, but must be [B, U] with ignore_index"));
        }
        batch.vocabulary = Some(Vocabulary { ignored, allows_blank_label, is_normalised, ..*batch.vocabulary() });
        let facts = batch.facts(logits.dtype()).with_gradient(options.loss.with_gradient);
        Ok(Self {
            workspace: WorkspacePlan::new(batch, CTC_LOSS.regions, &facts)?,
            options: *options,
            has_class_slots: facts.size(&CLASS_SLOTS) <= facts.size(&COLUMNS),
            logits: logits.clone(),
            loss: options.loss.layout(logits.dtype(), batch.device, batch.items)?,
        })
    }

    /// The loss and its upstream gradient: `[B]` without a reduction, a scalar with one.
    pub fn loss_layout(&self) -> &Layout {
        &self.loss
    }

    /// Writes the loss, and keeps in `workspace` what the backward call needs.
    pub fn forward(
        &self,
        backend: &Backend,
        logits: &View,
        batch: &Batch,
        loss: &mut ViewMut,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        let stages = backend.stages(self.logits.device())?;
        check::rows_like("logits", logits.layout(), &self.logits)?;
        check::like("loss", loss.layout(), &self.loss)?;
        self.batch().check(batch)?;
        let workspace = &mut self.workspace.bind(workspace)?;
        stages.prepare(batch, workspace)?;
        stages.ctc_score(self, logits, workspace)?;
        stages.ctc_sweep(self, workspace)?;
        stages.ctc_finish(self, loss, workspace)
    }

    /// Writes every element of `gradient`, from the logits and the workspace of a forward call. It can be repeated.
    pub fn backward(
        &self,
        backend: &Backend,
        logits: &View,
        upstream: &View,
        gradient: &mut ViewMut,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        let stages = backend.stages(self.logits.device())?;
        check::gradient_was_planned(self.options.loss.with_gradient)?;
        check::rows_like("logits", logits.layout(), &self.logits)?;
        check::rows_like("gradient", gradient.layout(), &self.logits)?;
        check::like("upstream", upstream.layout(), &self.loss)?;
        stages.ctc_gradient(self, logits, upstream, gradient, &mut self.workspace.bind(workspace)?)
    }

    pub(crate) fn batch(&self) -> &BatchPlan {
        &self.workspace.batch
    }

    #[inline(always)]
    pub(crate) fn vocabulary(&self) -> &Vocabulary {
        self.batch().vocabulary()
    }

    /// The slots of frame `t` of item `b` in the table.
    #[inline(always)]
    pub(crate) fn slots(&self, b: usize, item: &Item, t: usize) -> std::ops::Range<usize> {
        let classes = self.vocabulary().classes;
        let (before, count) =
            if self.has_class_slots { (b * classes, classes) } else { (item.first_label as usize + b, item.width()) };
        let first = before * self.batch().max_frames + t * count;
        first..first + count
    }
}

impl Plan for CtcLossPlan {
    fn workspace_layout(&self) -> &Layout {
        &self.workspace.layout
    }

    fn accumulator(&self) -> DType {
        self.loss.dtype()
    }
}
