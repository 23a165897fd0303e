use super::spec::{LABEL_SCORES, MAX_LOGIT_LENGTH, RNNT_LOGPROBS};
use super::{Arcs, Lattice, NodeValues, Normaliser, RowWeights, ScoreSink, Topology, logits};
use crate::ops::batch::Packing;
use crate::ops::check;
use crate::ops::spec::{ALLOWS_BLANK_LABEL, MAX_TARGET_LENGTH};
use crate::schema::Given;
use crate::{Backend, Batch, DType, Layout, Plan, Result, TargetShape, View, ViewMut};

/// The options of [`RnntLogprobsPlan`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogprobsOptions {
    /// The blank class. A negative value counts from the end.
    pub blank: i64,
    /// T of the result, which packed logits need. Padded logits have their own.
    pub max_logit_length: Option<usize>,
    /// U of the result for packed logits. Default: that of padded targets.
    pub max_target_length: Option<usize>,
    /// Whether a backward call may follow. Default: true.
    pub with_gradient: bool,
    /// Takes the blank as a label like any other. Not part of the stable interface.
    #[doc(hidden)]
    pub allows_blank_label: bool,
}

impl LogprobsOptions {
    /// The defaults.
    pub fn new(blank: i64) -> Self {
        Given::defaults(|given| Self::read(blank, given))
    }

    pub(super) fn read(blank: i64, given: &Given) -> Result<Self> {
        Ok(Self {
            blank,
            max_logit_length: given.get(&MAX_LOGIT_LENGTH)?,
            max_target_length: given.get(&MAX_TARGET_LENGTH)?,
            with_gradient: given.with_gradient,
            allows_blank_label: given.get(&ALLOWS_BLANK_LABEL)?,
        })
    }
}

/// Each node's label and blank log-probabilities, from padded or packed logits, without a log-softmax copy.
#[derive(Clone, Debug)]
pub struct RnntLogprobsPlan {
    lattice: Lattice,
    logits: Layout,
    scores: Layout,
}

impl RnntLogprobsPlan {
    /// Validates the problem.
    pub fn new(logits: &Layout, targets: TargetShape, options: &LogprobsOptions) -> Result<Self> {
        let mut batch = logits::plan_batch(logits, 0, targets, options.blank)?;
        batch.allow_blank_label(options.allows_blank_label);
        let facts = batch
            .facts(logits.dtype())
            .with_gradient(options.with_gradient)
            .with_size(MAX_LOGIT_LENGTH.name, options.max_logit_length)
            .with_size(MAX_TARGET_LENGTH.name, options.max_target_length);
        let (frames, labels) = (logits::result_frames(&facts)?, logits::result_labels(&facts)?);
        if matches!(batch.packing, Packing::Packed { .. }) {
            batch.max_frames = frames;
            batch.max_labels = batch.max_labels.min(labels);
        }
        let scores = LABEL_SCORES.layout(&facts, batch.device)?;
        let lattice = Lattice::new(batch, RNNT_LOGPROBS.regions, facts, Topology::default(), None)?;
        Ok(Self { lattice: Lattice { normaliser: Normaliser::LogSoftmax, ..lattice }, logits: logits.clone(), scores })
    }

    /// Each of the two results, and their upstream gradients: `[B, T, U + 1]`.
    pub fn scores_layout(&self) -> &Layout {
        &self.scores
    }

    /// Writes the scores, with zeros where no such arc exists.
    pub fn forward(
        &self,
        backend: &Backend,
        logits: &View,
        batch: &Batch,
        scores: &mut Arcs<ViewMut>,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        let stages = backend.stages(self.logits.device())?;
        check::rows_like("logits", logits.layout(), &self.logits)?;
        let [label, blank] = scores.checked(Lattice::SCORES, &self.scores)?;
        self.lattice.batch().check(batch)?;
        let workspace = &mut self.lattice.workspace.bind(workspace)?;
        stages.prepare(batch, workspace)?;
        stages.node_values(&self.lattice, NodeValues::Background, [label, blank], workspace)?;
        stages.score_logits(&self.lattice, logits, ScoreSink::Tensors([label, blank]), workspace)?;
        stages.finish(None, workspace)
    }

    /// Writes every element of `gradient`, from the logits and the workspace of a forward call.
    pub fn backward(
        &self,
        backend: &Backend,
        logits: &View,
        upstream: &Arcs<View>,
        gradient: &mut ViewMut,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        let stages = backend.stages(self.logits.device())?;
        check::gradient_was_planned(self.lattice.kept.row_sums)?;
        check::rows_like("logits", logits.layout(), &self.logits)?;
        check::rows_like("gradient", gradient.layout(), &self.logits)?;
        upstream.check(["upstream.label", "upstream.blank"], &self.scores)?;
        let workspace = &mut self.lattice.workspace.bind(workspace)?;
        stages.logit_gradient(&self.lattice, Some(logits), RowWeights::Given(upstream), gradient, workspace)
    }
}

impl Plan for RnntLogprobsPlan {
    fn workspace_layout(&self) -> &Layout {
        &self.lattice.workspace.layout
    }

    fn accumulator(&self) -> DType {
        self.scores.dtype()
    }
}
