use super::spec::{ADDENDS, AM_ONLY_SCALE, LM_ONLY_SCALE, PRIOR_COUNTS_PADDING, RETURN_POSTERIORS, SIMPLE_RNNT_LOSS};
use crate::ops::batch::{BatchPlan, Packing, Vocabulary};
use crate::ops::check;
use crate::ops::rnnt::spec::{DELAY_PENALTY, HAT, LABEL_POSTERIORS, TOPOLOGY};
use crate::ops::rnnt::{ArcModifiers, Lattice, NodeValues, Normaliser};
use crate::ops::spec::{ALLOWS_BLANK_LABEL, SKIP_BELOW};
use crate::schema::Given;
use crate::{
    Arcs, Backend, Batch, DType, Error, GradientOptions, Layout, LossOptions, Plan, Result, TargetShape, Topology,
    View, ViewMut,
};

const NAMES: [&str; 2] = [ADDENDS[0].name, ADDENDS[1].name];

/// One thing for each side of an additive joiner, whose logits at node (t, u) are `encoder[t] + predictor[u]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Addends<T> {
    /// As a tensor, `[B, T, V]`.
    pub encoder: T,
    /// As a tensor, `[B, U + 1, V]`.
    pub predictor: T,
}

/// The options of [`SimpleRnntLossPlan`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct SimpleOptions {
    /// The blank class. A negative value counts from the end.
    pub blank: i64,
    /// The share of each score that is the predictor's own log-probability. Default: 0.
    pub lm_only_scale: f64,
    /// The share that is the log-probability of the encoder plus a prior: the log of the predictor's mean softmax
    /// over the whole batch. Default: 0.
    pub am_only_scale: f64,
    /// Whether a forward call also writes the arcs' posteriors. Default: false.
    pub with_posteriors: bool,
    /// Normalises as a hybrid autoregressive transducer does: see [`RnntOptions::hat`](crate::RnntOptions::hat).
    /// It needs both scales to be 0.
    pub hat: bool,
    /// Default: [`Topology::Regular`].
    pub topology: Topology,
    /// Adds `delay_penalty * ((T - 1) / 2 - t)` to each label arc. Default: 0.
    pub delay_penalty: f64,
    /// A node with a lower occupancy gets no gradient. f64 keeps every node. Default: 1e-8.
    pub skip_below: f64,
    /// The reduction, and what impossible and diverged items give.
    pub loss: LossOptions,
    /// Takes the prior over the predictor's finite padding too, as k2 does. Not part of the stable interface.
    #[doc(hidden)]
    pub prior_counts_padding: bool,
    /// Takes the blank as a label like any other. Not part of the stable interface.
    #[doc(hidden)]
    pub allows_blank_label: bool,
}

impl SimpleOptions {
    /// The defaults.
    pub fn new(blank: i64) -> Self {
        Given::defaults(|given| Self::read(blank, given))
    }

    pub(super) fn read(blank: i64, given: &Given) -> Result<Self> {
        Ok(Self {
            blank,
            lm_only_scale: given.get(&LM_ONLY_SCALE)?,
            am_only_scale: given.get(&AM_ONLY_SCALE)?,
            with_posteriors: given.get(&RETURN_POSTERIORS)?,
            hat: given.get(&HAT)?,
            topology: given.choice(&TOPOLOGY)?,
            delay_penalty: given.get(&DELAY_PENALTY)?,
            skip_below: given.get(&SKIP_BELOW)?,
            loss: LossOptions::read(given)?,
            prior_counts_padding: given.get(&PRIOR_COUNTS_PADDING)?,
            allows_blank_label: given.get(&ALLOWS_BLANK_LABEL)?,
        })
    }
}

/// The validated description that the additive joiner's stages share.
#[derive(Clone, Debug)]
pub(crate) struct Additive {
    pub lattice: Lattice,
    /// U + 1, with any padding.
    pub width: usize,
    /// The shares of a score: the sum's, and those that have the encoder or the predictor alone.
    pub joint_scale: f64,
    pub own_scales: Addends<f64>,
    pub gradient: GradientOptions,
    pub skip_nan: bool,
    pub prior_counts_padding: bool,
}

/// The RNN-T loss of an additive joiner, whose logits are never held. Both inputs need contiguous rows.
#[derive(Clone, Debug)]
pub struct SimpleRnntLossPlan {
    additive: Additive,
    addends: Addends<Layout>,
    pub(super) options: SimpleOptions,
    loss: Layout,
    posteriors: Layout,
}

impl SimpleRnntLossPlan {
    /// Validates the problem.
    pub fn new(addends: &Addends<Layout>, targets: TargetShape, options: &SimpleOptions) -> Result<Self> {
        let (mut batch, dtype) = (addends.plan_batch(targets, options.blank)?, addends.encoder.dtype());
        let (encoder, predictor) = (options.am_only_scale, options.lm_only_scale);
        if !(encoder >= 0.0 && predictor >= 0.0 && encoder + predictor <= 1.0) {
            let problem = format!(
                "is {predictor} and am_only_scale {encoder}, but both must be at least 0, and their sum at most 1"
            );
            return Err(Error::option("lm_only_scale", problem));
        }
        if options.hat && encoder + predictor > 0.0 {
            return Err(Error::option("hat", "is true, but needs lm_only_scale and am_only_scale to be 0"));
        }
        batch.allow_blank_label(options.allows_blank_label && !options.hat);
        let SimpleOptions { loss, skip_below, .. } = *options;
        let facts = batch
            .facts(dtype)
            .with_gradient(loss.with_gradient)
            .with_flag(RETURN_POSTERIORS.name, options.with_posteriors)
            .with_flag(AM_ONLY_SCALE.name, encoder > 0.0);
        let posteriors = LABEL_POSTERIORS.layout(&facts, batch.device);
        let additive = Additive {
            lattice: Lattice::new(batch, SIMPLE_RNNT_LOSS.regions, facts, options.topology, None)?
                .scored_by(Normaliser::new(true, options.hat)?, ArcModifiers::new(options.delay_penalty)?),
            width: addends.predictor.shape()[1],
            joint_scale: (1.0 - (encoder + predictor)).max(0.0),
            own_scales: Addends { encoder, predictor },
            gradient: GradientOptions { skip_below, ..GradientOptions::default() }.resolve(dtype)?,
            skip_nan: loss.skip_nan,
            prior_counts_padding: options.prior_counts_padding && encoder > 0.0,
        };
        Ok(Self {
            additive,
            addends: addends.clone(),
            options: *options,
            loss: loss.layout(dtype, batch.device, batch.items)?,
            posteriors: posteriors?,
        })
    }

    /// The loss and its upstream gradient: `[B]` without a reduction, a scalar with one.
    pub fn loss_layout(&self) -> &Layout {
        &self.loss
    }

    /// Each of the two posteriors: `[B, T, U + 1]`.
    pub fn posteriors_layout(&self) -> &Layout {
        &self.posteriors
    }

    /// Writes the loss and any posteriors, and keeps in `workspace` what the backward call needs.
    pub fn forward(
        &self,
        backend: &Backend,
        addends: &Addends<View>,
        batch: &Batch,
        loss: &mut ViewMut,
        posteriors: Option<&mut Arcs<ViewMut>>,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        let (stages, lattice) = (backend.stages(self.loss.device())?, &self.additive.lattice);
        self.addends.check(NAMES, [addends.encoder.layout(), addends.predictor.layout()])?;
        check::like("loss", loss.layout(), &self.loss)?;
        if posteriors.is_some() && !self.options.with_posteriors {
            return Err(Error::option("with_posteriors", "is false, so this plan writes none"));
        }
        let posteriors = posteriors
            .map(|arcs| arcs.checked(["posteriors.label", "posteriors.blank"], &self.posteriors))
            .transpose()?;
        lattice.batch().check(batch)?;
        let workspace = &mut lattice.workspace.bind(workspace)?;
        stages.prepare(batch, workspace)?;
        stages.score_addends(&self.additive, addends, workspace)?;
        stages.sweep(lattice, workspace)?;
        stages.finish(Some((&self.options.loss, loss)), workspace)?;
        posteriors.map_or(Ok(()), |outputs| stages.node_values(lattice, NodeValues::Posteriors, outputs, workspace))
    }

    /// Writes every element of both gradients, from the inputs and the workspace of a forward call. It can be repeated.
    pub fn backward(
        &self,
        backend: &Backend,
        addends: &Addends<View>,
        upstream: &View,
        gradients: &mut Addends<ViewMut>,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        let stages = backend.stages(self.loss.device())?;
        check::gradient_was_planned(self.options.loss.with_gradient)?;
        self.addends.check(NAMES, [addends.encoder.layout(), addends.predictor.layout()])?;
        self.addends.check(
            ["gradients.encoder", "gradients.predictor"],
            [gradients.encoder.layout(), gradients.predictor.layout()],
        )?;
        check::like("upstream", upstream.layout(), &self.loss)?;
        let workspace = &mut self.additive.lattice.workspace.bind(workspace)?;
        stages.addend_gradients(&self.additive, addends, upstream, gradients, workspace)
    }
}

impl Addends<Layout> {
    fn plan_batch(&self, targets: TargetShape, blank: i64) -> Result<BatchPlan> {
        let Self { encoder, predictor } = self;
        check::floating(NAMES[0], encoder)?;
        let &[items, max_frames, classes] = encoder.shape() else {
            return Err(check::wrong_shape(NAMES[0], encoder, "[B, T, V]"));
        };
        check::batch_first(NAMES[0], encoder, targets.items(), "[B, T, V]")?;
        let &[_, width @ 1..=usize::MAX, _] = predictor.shape() else {
            return Err(check::wrong_shape(NAMES[1], predictor, "[B, U + 1, V]"));
        };
        check::like(
            NAMES[1],
            predictor,
            &Layout::contiguous(encoder.dtype(), encoder.device(), &[items, width, classes])?,
        )?;
        Ok(BatchPlan {
            device: encoder.device(),
            items,
            max_frames: check::axis(NAMES[0], max_frames)?,
            max_labels: targets.longest().min(check::axis(NAMES[1], width)? - 1),
            packing: Packing::Padded { width },
            vocabulary: Some(Vocabulary::new(NAMES[0], [items, classes], targets, blank)?),
            source_labels: Some(width - 1),
            windows: None,
        })
    }

    fn check(&self, arguments: [&'static str; 2], given: [&Layout; 2]) -> Result<()> {
        check::rows_like(arguments[0], given[0], &self.encoder)?;
        check::rows_like(arguments[1], given[1], &self.predictor)
    }
}

impl Plan for SimpleRnntLossPlan {
    fn workspace_layout(&self) -> &Layout {
        &self.additive.lattice.workspace.layout
    }

    fn accumulator(&self) -> DType {
        self.loss.dtype()
    }
}
