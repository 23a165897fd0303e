use super::jumps::durations_of;
use super::spec::{DELAY_PENALTY, HAT, LOSS_REGIONS, TOPOLOGY};
use super::{
    ArcModifiers, Band, BigBlanks, Durations, Jumps, Lattice, Normaliser, RowWeights, ScoreSink, Topology, WindowPlan,
    logits,
};
use crate::ops::batch::{BatchPlan, Vocabulary};
use crate::ops::check;
use crate::ops::spec::{ALLOWS_BLANK_LABEL, FUSED_LOG_SOFTMAX};
use crate::schema::{Axis, Given};
use crate::{
    Backend, Batch, DType, Error, GradientOptions, Layout, LossOptions, Plan, Result, TargetShape, View, ViewMut,
};

/// The options of the RNN-T loss.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct RnntOptions {
    /// The blank class. A negative value counts from the end.
    pub blank: i64,
    /// Whether the input is logits. Otherwise it is taken as arc scores, normalised or not. Default: true.
    pub fused_log_softmax: bool,
    /// Normalises as a hybrid autoregressive transducer does: the blank's probability is the sigmoid of its logit,
    /// and the other classes share the rest by their softmax. Big blanks refuse it. Default: false.
    pub hat: bool,
    /// Default: [`Topology::Regular`].
    pub topology: Topology,
    /// Adds `delay_penalty * ((T - 1) / 2 - t)` to each label arc. Default: 0.
    pub delay_penalty: f64,
    /// Whether a plan's batches have [`label_windows`](Batch::label_windows). The functions that allocate see for
    /// themselves. Default: false.
    pub with_windows: bool,
    /// Clamp, FastEmit and the skipping of idle rows.
    pub gradient: GradientOptions,
    /// The reduction, and what impossible and diverged items give.
    pub loss: LossOptions,
    /// Takes the blank as a label like any other. Not part of the stable interface.
    #[doc(hidden)]
    pub allows_blank_label: bool,
}

impl RnntOptions {
    /// The defaults. There is none for `blank`, because libraries disagree on it.
    pub fn new(blank: i64) -> Self {
        Given::defaults(|given| Self::read(blank, given))
    }

    pub(crate) fn read(blank: i64, given: &Given) -> Result<Self> {
        Ok(Self {
            blank,
            fused_log_softmax: given.get(&FUSED_LOG_SOFTMAX)?,
            hat: given.get(&HAT)?,
            topology: given.choice(&TOPOLOGY)?,
            delay_penalty: given.get(&DELAY_PENALTY)?,
            with_windows: false,
            gradient: GradientOptions::read(given)?,
            loss: LossOptions::read(given)?,
            allows_blank_label: given.get(&ALLOWS_BLANK_LABEL)?,
        })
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
    pub(crate) logits: Layout,
    loss: Layout,
}

impl RnntLossPlan {
    /// Validates the problem.
    pub fn new(logits: &Layout, targets: TargetShape, options: &RnntOptions) -> Result<Self> {
        Self::of_batch(logits, logits::plan_batch(logits, 0, targets, options.blank)?, options, None, None)
    }

    /// Likewise for a token-and-duration transducer, whose rows have V + `durations.frames.len()` logits. A negative
    /// blank counts from V, and clamp and FastEmit affect the tokens' gradients only.
    pub fn tdt(logits: &Layout, targets: TargetShape, options: &RnntOptions, durations: &Durations) -> Result<Self> {
        let jumps = durations_of(logits, durations)?;
        Self::of_batch(
            logits,
            logits::plan_batch(logits, jumps.frames.len(), targets, options.blank)?,
            options,
            Some(jumps),
            None,
        )
    }

    /// Likewise for a multi-blank transducer.
    pub fn multiblank(
        logits: &Layout,
        targets: TargetShape,
        options: &RnntOptions,
        big_blanks: &BigBlanks,
    ) -> Result<Self> {
        if options.hat {
            return Err(Error::option("hat", "is true, but a HAT has one blank, and so no big blanks"));
        }
        let mut batch = logits::plan_batch(logits, 0, targets, options.blank)?;
        let vocabulary = *batch.vocabulary();
        let jumps = Jumps::of_big_blanks(big_blanks, vocabulary.classes, vocabulary.blank)?;
        batch.vocabulary = Some(Vocabulary { big_blanks: jumps.classes, ..vocabulary });
        Self::of_batch(logits, batch, options, Some(jumps), None)
    }

    pub(crate) fn of_batch(
        logits: &Layout,
        mut batch: BatchPlan,
        options: &RnntOptions,
        jumps: Option<Jumps>,
        band: Option<Band>,
    ) -> Result<Self> {
        if jumps.is_some() && !options.fused_log_softmax {
            return Err(Error::option("fused_log_softmax", "is false, but must be true with durations or big blanks"));
        }
        if band.is_some() && options.with_windows {
            return Err(Error::option("with_windows", "is true, but banded logits take no windows"));
        }
        batch.windows = options.with_windows.then_some(WindowPlan { max_window: None });
        let options = RnntOptions { gradient: options.gradient.resolve(logits.dtype())?, ..*options };
        let RnntOptions { fused_log_softmax, hat, loss, .. } = options;
        let (normaliser, modifiers) =
            (Normaliser::new(fused_log_softmax, hat)?, ArcModifiers::new(options.delay_penalty)?);
        // A HAT gives the blank no share of the labels' softmax.
        batch.allow_blank_label(options.allows_blank_label && !hat);
        let facts = batch
            .facts(logits.dtype())
            .with_gradient(loss.with_gradient)
            .with_flag(FUSED_LOG_SOFTMAX.name, fused_log_softmax)
            .with_axis(Axis::Band, band.map(|band| band.columns));
        let lattice =
            Lattice::new(batch, LOSS_REGIONS, facts, options.topology, jumps)?.scored_by(normaliser, modifiers);
        Ok(Self {
            lattice: Lattice { band, ..lattice },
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
        self.run_forward(backend, logits, None, batch, loss, workspace)
    }

    /// `starts` are those of a band.
    pub(crate) fn run_forward(
        &self,
        backend: &Backend,
        logits: &View,
        starts: Option<&View>,
        batch: &Batch,
        loss: &mut ViewMut,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        let stages = backend.stages(self.logits.device())?;
        check::rows_like("logits", logits.layout(), &self.logits)?;
        check::like("loss", loss.layout(), &self.loss)?;
        self.lattice.batch().check(batch)?;
        let workspace = &mut self.lattice.workspace.bind(workspace)?;
        self.lattice.prepare(stages, batch, workspace)?;
        starts.map_or(Ok(()), |starts| stages.prepare_band(&self.lattice, starts, workspace))?;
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
