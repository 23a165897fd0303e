use super::{Column, Schedule};
use crate::ops::batch::BatchPlan;
use crate::ops::check;
use crate::ops::workspace::WorkspacePlan;
use crate::{Backend, Batch, DType, Error, Layout, Plan, Result, TargetShape, View, ViewMut};

const DEFAULT_BUDGET: usize = 256 << 20;
/// An item's state on the path, and the origin of each level's window. No schedule has more levels.
pub(crate) const CURSOR_SLOTS: usize = 32;

/// The options of a CTC forced alignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AlignOptions {
    /// The blank class. A negative value counts from the end.
    pub blank: i64,
    /// Whether the input is logits instead of log-probabilities. Default: false.
    pub fused_log_softmax: bool,
    /// The largest workspace to plan. A smaller one costs recomputation and gives the same result.
    /// Default: 256 MiB, or the least that the problem needs if that is more.
    pub max_workspace_bytes: Option<usize>,
    /// U of the result, which concatenated targets need.
    pub max_target_length: Option<usize>,
    /// Whether [`ctc_align`](crate::ctc_align) also returns the trellis. Default: false.
    pub return_trellis: bool,
}

impl AlignOptions {
    /// The defaults.
    pub fn new(blank: i64) -> Self {
        Self {
            blank,
            fused_log_softmax: false,
            max_workspace_bytes: None,
            max_target_length: None,
            return_trellis: false,
        }
    }
}

/// Every state at every frame: each is `[B, T, 2U + 1]`. State 2u is the blank before label u, and 2u + 1 that label.
#[derive(Debug)]
pub struct Trellis<T> {
    /// The best score of a path that is in the state after the frame; -inf where there is none, and in padding.
    pub scores: T,
    /// int8: how many states earlier that path was a frame before (0, 1 or 2); 0 at frame 0 and -1 in padding.
    pub backpointers: T,
}

/// Where [`CtcAlignPlan::forward`] writes. [`Alignment`](crate::Alignment) describes the fields.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct AlignmentViews<'a> {
    pub labels: ViewMut<'a>,
    pub frame_scores: ViewMut<'a>,
    pub score: ViewMut<'a>,
    pub starts: ViewMut<'a>,
    pub ends: ViewMut<'a>,
    pub trellis: Option<Trellis<ViewMut<'a>>>,
}

impl<'a> AlignmentViews<'a> {
    /// From the views in the order of [`CtcAlignPlan::output_layouts`]. Set `trellis` to ask for it as well.
    pub fn new([labels, frame_scores, score, starts, ends]: [ViewMut<'a>; 5]) -> Self {
        Self { labels, frame_scores, score, starts, ends, trellis: None }
    }
}

/// The best CTC path through `[B, T, V]` scores, in memory that the caller owns. The class axis must be contiguous.
///
/// Scores are added in f64 in frame order. Among equal paths, tracing back prefers the same state, then the one
/// before, then the skip, and ends on the last label rather than the last blank. Every back end gives the same path.
#[derive(Clone, Debug)]
pub struct CtcAlignPlan {
    /// Its regions are the rows, each frame's row sum, the cursors, and each frame's state on the path.
    pub(crate) workspace: WorkspacePlan,
    pub(crate) schedule: Schedule,
    pub(crate) fused_log_softmax: bool,
    pub(crate) scores: Layout,
    outputs: [Layout; 5],
}

impl CtcAlignPlan {
    /// Validates the problem, and fits it to the budget.
    pub fn new(log_probs: &Layout, targets: TargetShape, options: &AlignOptions) -> Result<Self> {
        let mut batch = super::plan_batch("log_probs", log_probs, targets, options.blank)?;
        let labels = match (options.max_target_length, targets) {
            (Some(labels), _) | (None, TargetShape::Padded { labels, .. }) => check::axis("max_target_length", labels)?,
            _ => return Err(Error::option("max_target_length", "is required with concatenated targets")),
        };
        batch.max_labels = batch.max_labels.min(labels);
        let (BatchPlan { items, max_frames: frames, device, .. }, real) = (batch, log_probs.dtype().accumulator());

        let with_columns = |columns: usize| {
            let regions = [
                (items.saturating_mul(columns), size_of::<Column>()),
                (batch.nodes(), 2 * real.size()),
                (items, size_of::<[i32; CURSOR_SLOTS]>()),
                (batch.nodes(), size_of::<i32>()),
            ];
            WorkspacePlan::new(batch, &regions)
        };
        let for_rows =
            options.max_workspace_bytes.unwrap_or(DEFAULT_BUDGET).saturating_sub(with_columns(0)?.layout.count());
        let schedule = Schedule::new(frames, batch.max_labels + 1, for_rows / size_of::<Column>() / items.max(1));
        let workspace = with_columns(schedule.columns())?;
        if let Some(budget) = options.max_workspace_bytes.filter(|&budget| budget < workspace.layout.count()) {
            let problem = format!("is {budget}, but this alignment needs at least {}", workspace.layout.count());
            return Err(Error::option("max_workspace_bytes", problem));
        }

        let spans = Layout::contiguous(DType::I64, device, &[items, labels])?;
        let outputs = [
            Layout::contiguous(DType::I64, device, &[items, frames])?,
            Layout::contiguous(real, device, &[items, frames])?,
            Layout::contiguous(real, device, &[items])?,
            spans.clone(),
            spans,
        ];
        Ok(Self {
            workspace,
            schedule,
            fused_log_softmax: options.fused_log_softmax,
            scores: log_probs.clone(),
            outputs,
        })
    }

    /// The labels, the frame scores, the score, the starts and the ends.
    pub fn output_layouts(&self) -> &[Layout; 5] {
        &self.outputs
    }

    /// The two tensors of the trellis.
    pub fn trellis_layouts(&self) -> Result<Trellis<Layout>> {
        let shape = [self.batch().items, self.batch().max_frames, 2 * self.outputs[3].shape()[1] + 1];
        let layout = |dtype| Layout::contiguous(dtype, self.scores.device(), &shape);
        Ok(Trellis { scores: layout(self.outputs[2].dtype())?, backpointers: layout(DType::I8)? })
    }

    /// Writes every element of `outputs`.
    pub fn forward(
        &self,
        backend: &Backend,
        log_probs: &View,
        batch: &Batch,
        outputs: &mut AlignmentViews,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        let stages = backend.stages(self.scores.device())?;
        check::rows_like("log_probs", log_probs.layout(), &self.scores)?;
        let AlignmentViews { labels, frame_scores, score, starts, ends, trellis } = &*outputs;
        let named =
            [("labels", labels), ("frame_scores", frame_scores), ("score", score), ("starts", starts), ("ends", ends)];
        named
            .into_iter()
            .zip(&self.outputs)
            .try_for_each(|((name, view), layout)| check::like(name, view.layout(), layout))?;
        if let Some(trellis) = trellis {
            let layouts = self.trellis_layouts()?;
            check::like("trellis.scores", trellis.scores.layout(), &layouts.scores)?;
            check::like("trellis.backpointers", trellis.backpointers.layout(), &layouts.backpointers)?;
        }
        self.batch().check(batch)?;
        let workspace = &mut self.workspace.bind(workspace)?;
        stages.prepare(batch, workspace)?;
        // Without items, the schedule would still step through all the frames.
        if self.batch().items > 0 {
            stages.ctc_align(self, log_probs, outputs, workspace)?;
        }
        stages.finish(None, workspace)
    }

    pub(crate) fn batch(&self) -> &BatchPlan {
        &self.workspace.batch
    }
}

impl Plan for CtcAlignPlan {
    fn workspace_layout(&self) -> &Layout {
        &self.workspace.layout
    }

    /// The type of the scores that are returned. They are always added in f64.
    fn accumulator(&self) -> DType {
        self.outputs[2].dtype()
    }
}
