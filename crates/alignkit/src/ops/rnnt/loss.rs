use super::{Kept, Lattice, RowWeights, ScoreSink, Topology, logits};
use crate::ops::check;
use crate::{Backend, Batch, DType, GradientOptions, Layout, LossOptions, Plan, Result, TargetShape, View, ViewMut};

/// The options of the RNN-T loss.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct RnntOptions {
    /// The blank class. A negative value counts from the end.
    pub blank: i64,
    /// Whether the input is logits. Otherwise it is taken as arc scores, normalised or not. Default: true.
    pub fused_log_softmax: bool,
    /// Default: [`Topology::Regular`].
    pub topology: Topology,
    /// Adds `delay_penalty * ((T - 1) / 2 - t)` to each label arc. Default: 0.
    pub delay_penalty: f64,
    /// Clamp, FastEmit and the skipping of idle rows.
    pub gradient: GradientOptions,
    /// The reduction, and what impossible and diverged items give.
    pub loss: LossOptions,
}

impl RnntOptions {
    /// The defaults. There is none for `blank`, because libraries disagree on it.
    pub fn new(blank: i64) -> Self {
        Self {
            blank,
            fused_log_softmax: true,
            topology: Topology::default(),
            delay_penalty: 0.0,
            gradient: GradientOptions::default(),
            loss: LossOptions::default(),
        }
    }
}

/// The RNN-T loss of logits `[B, T, U + 1, V]`, or packed `[sum of T * (U + 1), V]`, in memory that the caller owns.
///
/// A plan fixes the element type, the device and the shapes. Lengths and strides may change from call to call,
/// but the class axis must be contiguous.
#[derive(Clone, Debug)]
pub struct RnntLossPlan {
    lattice: Lattice,
    options: RnntOptions,
    logits: Layout,
    loss: Layout,
}

impl RnntLossPlan {
    /// Validates the problem.
    pub fn new(logits: &Layout, targets: TargetShape, options: &RnntOptions) -> Result<Self> {
        let batch = logits::plan_batch(logits, targets, options.blank)?;
        let options = RnntOptions { gradient: options.gradient.resolve(logits.dtype())?, ..*options };
        let RnntOptions { fused_log_softmax, delay_penalty, loss, .. } = options;
        let kept = Kept { lattice: true, beta: loss.with_gradient, row_sums: loss.with_gradient && fused_log_softmax };
        let lattice = Lattice::new(batch, logits.dtype(), options.topology, kept)?.with_delay_penalty(delay_penalty)?;
        Ok(Self {
            lattice: Lattice { fused_log_softmax, ..lattice },
            options,
            logits: logits.clone(),
            loss: loss.layout(logits.dtype(), batch.device, batch.items)?,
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
        self.lattice.batch().check(batch)?;
        let workspace = &mut self.lattice.workspace.bind(workspace)?;
        stages.prepare(batch, workspace)?;
        stages.score_logits(&self.lattice, logits, ScoreSink::Lattice, workspace)?;
        stages.sweep(&self.lattice, workspace)?;
        stages.finish(Some((&self.options.loss, loss)), workspace)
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
        check::rows_like("logits", logits.layout(), &self.logits)?;
        check::rows_like("gradient", gradient.layout(), &self.logits)?;
        self.backpropagate(backend, Some(logits), upstream, gradient, workspace)
    }

    /// As [`Self::backward`], but the gradient replaces the logits.
    pub fn backward_in_place(
        &self,
        backend: &Backend,
        logits: &mut ViewMut,
        upstream: &View,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        check::rows_like("logits", logits.layout(), &self.logits)?;
        self.backpropagate(backend, None, upstream, logits, workspace)
    }

    fn backpropagate(
        &self,
        backend: &Backend,
        logits: Option<&View>,
        upstream: &View,
        gradient: &mut ViewMut,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        let stages = backend.stages(self.logits.device())?;
        check::gradient_was_planned(self.options.loss.with_gradient)?;
        check::like("upstream", upstream.layout(), &self.loss)?;
        let (options, skip_nan) = (self.options.gradient, self.options.loss.skip_nan);
        let weights = RowWeights::Posteriors { upstream, options, skip_nan };
        stages.logit_gradient(&self.lattice, logits, weights, gradient, &mut self.lattice.workspace.bind(workspace)?)
    }
}

impl Plan for RnntLossPlan {
    fn workspace_layout(&self) -> &Layout {
        &self.lattice.workspace.layout
    }

    fn accumulator(&self) -> DType {
        self.loss.dtype()
    }
}
