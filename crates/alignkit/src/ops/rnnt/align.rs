use super::jumps::durations_of;
use super::spec::{HAT, LABEL_FRAMES, PATH_SCORE, RNNT_ALIGN, TOPOLOGY};
use super::{Durations, Jumps, Lattice, Normaliser, ScoreSink, Topology, WindowPlan, logits};
use crate::ops::check;
use crate::ops::spec::MAX_TARGET_LENGTH;
use crate::schema::{Facts, Given};
use crate::{Backend, Batch, DType, Device, Layout, Plan, Result, TargetShape, View, ViewMut};

/// The options of [`RnntAlignPlan`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RnntAlignOptions {
    /// The blank class. A negative value counts from the end of the tokens.
    pub blank: i64,
    /// Default, and with durations the only choice: [`Topology::Regular`].
    pub topology: Topology,
    /// U of the result for packed logits. Default: that of padded targets.
    pub max_target_length: Option<usize>,
    /// See [`RnntOptions::hat`](crate::RnntOptions::hat).
    pub hat: bool,
    /// See [`RnntOptions::with_windows`](crate::RnntOptions::with_windows).
    pub with_windows: bool,
}

impl RnntAlignOptions {
    /// The defaults.
    pub fn new(blank: i64) -> Self {
        Given::defaults(|given| Self::read(blank, given))
    }

    pub(super) fn read(blank: i64, given: &Given) -> Result<Self> {
        Ok(Self {
            blank,
            topology: given.choice(&TOPOLOGY)?,
            max_target_length: given.get(&MAX_TARGET_LENGTH)?,
            hat: given.get(&HAT)?,
            with_windows: false,
        })
    }
}

/// A transducer's best path. An item without one has -1 throughout, as padding does.
#[derive(Debug)]
#[non_exhaustive]
pub struct RnntAlignment<T> {
    /// `[B, U]`, int64: the frame at which each label is emitted.
    pub frames: T,
    /// `[B]`: the path's log-probability; -inf if there is no path, NaN if the item has diverged.
    pub score: T,
    /// `[B, U]`, int64, if wanted: the frames that each label's arc covers.
    pub durations: Option<T>,
}

impl<T> RnntAlignment<T> {
    /// Without durations.
    pub fn new(frames: T, score: T) -> Self {
        Self { frames, score, durations: None }
    }
}

/// The outputs of an alignment's plan.
#[derive(Clone, Debug)]
pub(crate) struct AlignmentLayouts {
    pub frames: Layout,
    pub score: Layout,
}

impl AlignmentLayouts {
    pub fn new(facts: &Facts, device: Device) -> Result<Self> {
        Ok(Self { frames: LABEL_FRAMES.layout(facts, device)?, score: PATH_SCORE.layout(facts, device)? })
    }

    pub fn check(&self, outputs: &RnntAlignment<ViewMut>) -> Result<()> {
        check::like("frames", outputs.frames.layout(), &self.frames)?;
        check::like("score", outputs.score.layout(), &self.score)?;
        outputs.durations.iter().try_for_each(|durations| check::like("durations", durations.layout(), &self.frames))
    }

    /// In the order of the spec.
    pub fn each(&self) -> Vec<&Layout> {
        vec![&self.frames, &self.score, &self.frames]
    }
}

/// The best path through padded or packed logits. Among equal paths, tracing back prefers a blank to a label, and a
/// shorter duration to a longer one.
#[derive(Clone, Debug)]
pub struct RnntAlignPlan {
    lattice: Lattice,
    logits: Layout,
    pub(super) outputs: AlignmentLayouts,
}

impl RnntAlignPlan {
    /// Validates the problem.
    pub fn new(logits: &Layout, targets: TargetShape, options: &RnntAlignOptions) -> Result<Self> {
        Self::with_jumps(logits, targets, options, None)
    }

    /// Likewise for a token-and-duration transducer, whose rows have V + `durations.frames.len()` logits.
    pub fn tdt(
        logits: &Layout,
        targets: TargetShape,
        options: &RnntAlignOptions,
        durations: &Durations,
    ) -> Result<Self> {
        Self::with_jumps(logits, targets, options, Some(durations_of(logits, durations)?))
    }

    fn with_jumps(
        logits: &Layout,
        targets: TargetShape,
        options: &RnntAlignOptions,
        jumps: Option<Jumps>,
    ) -> Result<Self> {
        let mut batch = logits::plan_batch(logits, Jumps::trailing(jumps.as_ref()), targets, options.blank)?;
        batch.windows = options.with_windows.then_some(WindowPlan { max_window: None });
        let facts = batch.facts(logits.dtype()).with_size(MAX_TARGET_LENGTH.name, options.max_target_length);
        batch.max_labels = batch.max_labels.min(logits::result_labels(&facts)?);
        let lattice = Lattice::new(batch, RNNT_ALIGN.regions, facts.clone(), options.topology, jumps)?;
        Ok(Self {
            lattice: Lattice { normaliser: Normaliser::new(true, options.hat)?, ..lattice },
            logits: logits.clone(),
            outputs: AlignmentLayouts::new(&facts, batch.device)?,
        })
    }

    /// The labels' frames, and their durations: `[B, U]`.
    pub fn frames_layout(&self) -> &Layout {
        &self.outputs.frames
    }

    /// The scores: `[B]`.
    pub fn score_layout(&self) -> &Layout {
        &self.outputs.score
    }

    /// Writes every element of `outputs`.
    pub fn forward(
        &self,
        backend: &Backend,
        logits: &View,
        batch: &Batch,
        outputs: &mut RnntAlignment<ViewMut>,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        let stages = backend.stages(self.logits.device())?;
        check::rows_like("logits", logits.layout(), &self.logits)?;
        self.outputs.check(outputs)?;
        self.lattice.batch().check(batch)?;
        let workspace = &mut self.lattice.workspace.bind(workspace)?;
        self.lattice.prepare(stages, batch, workspace)?;
        stages.score_logits(&self.lattice, logits, ScoreSink::Lattice, workspace)?;
        stages.best_path(&self.lattice, outputs, workspace)?;
        stages.finish(None, workspace)
    }
}

impl Plan for RnntAlignPlan {
    fn workspace_layout(&self) -> &Layout {
        &self.lattice.workspace.layout
    }

    fn accumulator(&self) -> DType {
        self.outputs.score.dtype()
    }
}
