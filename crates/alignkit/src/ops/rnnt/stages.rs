use super::{Arcs, Lattice, RnntAlignment};
use crate::ops::BatchStages;
use crate::ops::item::{GradientKind, Item};
use crate::ops::workspace::Workspace;
use crate::{GradientOptions, Result, View, ViewMut};

/// Where the two scores of a row of logits go.
pub(crate) enum ScoreSink<'a, 'v> {
    /// Into the workspace, as arcs.
    Lattice,
    /// Into these `[B, T, U + 1]` tensors, label then blank, where such an arc exists.
    Tensors([&'a mut ViewMut<'v>; 2]),
}

/// What flows back into the two scores of a row of logits.
#[derive(Clone, Copy)]
pub(crate) enum RowWeights<'a> {
    /// The arcs' posteriors, times the upstream gradient of the loss.
    Posteriors { upstream: &'a View<'a>, options: GradientOptions, skip_nan: bool },
    /// Upstream gradients of the scores themselves.
    Given(&'a Arcs<View<'a>>),
}

impl RowWeights<'_> {
    /// The options of the gradient, and whether a diverged item's is skipped.
    pub fn options(&self) -> (GradientOptions, bool) {
        match *self {
            Self::Posteriors { options, skip_nan, .. } => (options, skip_nan),
            Self::Given(_) => (GradientOptions { skip_below: 0.0, ..GradientOptions::default() }, false),
        }
    }
}

/// A pair of values for every element of `[B, T, U + 1]`.
#[derive(Clone, Copy)]
pub(crate) enum NodeValues<'a> {
    /// Zeros, or NaN throughout a bad item: the background of [`ScoreSink::Tensors`].
    Background,
    /// The gradients of the label and blank scores.
    Gradient { upstream: &'a View<'a>, skip_nan: bool },
    /// The posteriors of the label and blank arcs.
    Posteriors,
    /// Log alpha and log beta.
    Sweeps,
}

impl NodeValues<'_> {
    /// The value outside an item's lengths.
    pub fn padding(self, is_bad: bool) -> f64 {
        match self {
            Self::Sweeps => f64::NEG_INFINITY,
            Self::Background if is_bad => f64::NAN,
            _ => 0.0,
        }
    }

    /// The values in column `u` of an item, calling `from_sweeps` only if the item's state does not settle them.
    #[inline(always)]
    pub fn of_node(self, item: &Item, u: usize, from_sweeps: impl FnOnce(Self) -> [f64; 2]) -> [f64; 2] {
        let [label, blank] = match self {
            Self::Background => return [self.padding(item.is_bad()); 2],
            Self::Sweeps if item.flags & Item::DIVERGED != 0 => return [f64::NAN; 2],
            Self::Sweeps if item.flags != 0 => return [f64::NEG_INFINITY; 2],
            Self::Sweeps => return from_sweeps(self),
            _ => match item.gradient_kind(matches!(self, Self::Gradient { skip_nan: true, .. })) {
                GradientKind::Zero => [0.0; 2],
                GradientKind::Nan => [f64::NAN; 2],
                GradientKind::Posteriors => from_sweeps(self),
            },
        };
        [if u < item.labels() { label } else { 0.0 }, blank]
    }
}

/// The RNN-T stages. Their arguments have been checked against the lattice, and `prepare` has run.
#[allow(unused_variables, reason = "the names document the stages")]
pub(crate) trait RnntStages: BatchStages {
    /// Checks and keeps a band's starts, and leaves every node without arcs.
    fn prepare_band(&self, lattice: &Lattice, starts: &View, workspace: &mut Workspace) -> Result<()> {
        self.lack("prepare_band")
    }

    /// Checks, tightens and keeps the labels' windows.
    fn prepare_windows(&self, lattice: &Lattice, windows: &View, workspace: &mut Workspace) -> Result<()> {
        self.lack("prepare_windows")
    }

    fn score_logits(&self, lattice: &Lattice, logits: &View, sink: ScoreSink, workspace: &mut Workspace) -> Result<()> {
        self.lack("score_logits")
    }

    fn score_arcs(&self, lattice: &Lattice, scores: &Arcs<View>, workspace: &mut Workspace) -> Result<()> {
        self.lack("score_arcs")
    }

    /// Computes alpha, each item's total, and beta where it is kept.
    fn sweep(&self, lattice: &Lattice, workspace: &mut Workspace) -> Result<()> {
        self.lack("sweep")
    }

    /// Writes every element of `outputs`, from the arcs.
    fn best_path(
        &self,
        lattice: &Lattice,
        outputs: &mut RnntAlignment<ViewMut>,
        workspace: &mut Workspace,
    ) -> Result<()> {
        self.lack("best_path")
    }

    /// Writes every element of `gradient`. Without `logits`, it holds the logits on entry.
    fn logit_gradient(
        &self,
        lattice: &Lattice,
        logits: Option<&View>,
        weights: RowWeights,
        gradient: &mut ViewMut,
        workspace: &mut Workspace,
    ) -> Result<()> {
        self.lack("logit_gradient")
    }

    fn node_values<'v>(
        &self,
        lattice: &Lattice,
        values: NodeValues,
        outputs: [&mut ViewMut<'v>; 2],
        workspace: &mut Workspace,
    ) -> Result<()> {
        self.lack("node_values")
    }
}
