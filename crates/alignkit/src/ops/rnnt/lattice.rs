use std::str::FromStr;

use crate::ops::batch::{BatchPlan, Packing, Vocabulary};
use crate::ops::check;
use crate::ops::item::Item;
use crate::ops::workspace::WorkspacePlan;
use crate::{DType, Error, Layout, Result, View, ViewMut};

/// Which arcs leave node (t, u). The blank arc always leads to (t + 1, u), and paths run from (0, 0) to (T, U).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topology {
    /// A label leads to (t, u + 1), so a path ends in a blank.
    #[default]
    Regular,
    /// A label leads to (t + 1, u + 1).
    Modified,
    /// As `Modified`, and the label also pays the blank score of (t, u + 1).
    Constrained,
}

impl FromStr for Topology {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "regular" => Ok(Self::Regular),
            "modified" => Ok(Self::Modified),
            "constrained" => Ok(Self::Constrained),
            _ => Err(Error::option(
                "topology",
                format!(r#"is {name:?}, but must be "regular", "modified" or "constrained""#),
            )),
        }
    }
}

/// One thing for a node's label arc and one for its blank arc. As tensors, each is `[B, T, U + 1]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arcs<T> {
    /// For the arc that emits the next label.
    pub label: T,
    /// For the blank arc.
    pub blank: T,
}

impl Arcs<View<'_>> {
    pub(crate) fn check(&self, arguments: [&'static str; 2], expected: &Layout) -> Result<()> {
        check::like(arguments[0], self.label.layout(), expected)?;
        check::like(arguments[1], self.blank.layout(), expected)
    }
}

impl<'a> Arcs<ViewMut<'a>> {
    /// Checks two outputs and lends them as the stages take them.
    pub(crate) fn checked(&mut self, arguments: [&'static str; 2], expected: &Layout) -> Result<[&mut ViewMut<'a>; 2]> {
        check::like(arguments[0], self.label.layout(), expected)?;
        check::like(arguments[1], self.blank.layout(), expected)?;
        Ok([&mut self.label, &mut self.blank])
    }
}

/// What a forward call keeps for each node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kept {
    /// The arcs and the forward sweep.
    pub lattice: bool,
    /// The backward sweep.
    pub beta: bool,
    /// The maximum and the sum of the node's row of logits.
    pub row_sums: bool,
}

impl Kept {
    /// The workspace regions' bytes per node: arcs, alpha, beta, row sums.
    fn region_bytes(self, dtype: DType) -> [usize; 4] {
        let pair = 2 * dtype.accumulator().size();
        let bytes = |kept: bool| usize::from(kept) * pair;
        [2 * bytes(self.lattice), bytes(self.lattice), bytes(self.beta), bytes(self.row_sums)]
    }

    /// A workspace's bytes per node, for scores of `dtype`.
    pub fn bytes_per_node(self, dtype: DType) -> usize {
        self.region_bytes(dtype).iter().sum()
    }
}

/// The validated description that all RNN-T stages share.
#[derive(Clone, Debug)]
pub(crate) struct Lattice {
    pub workspace: WorkspacePlan,
    /// The storage type of the source.
    pub dtype: DType,
    pub topology: Topology,
    pub delay_penalty: f64,
    pub fused_log_softmax: bool,
    pub kept: Kept,
}

impl Lattice {
    pub const SCORES: [&str; 2] = ["label_scores", "blank_scores"];

    pub fn new(batch: BatchPlan, dtype: DType, topology: Topology, kept: Kept) -> Result<Self> {
        let workspace = WorkspacePlan::new(batch, &kept.region_bytes(dtype).map(|bytes| (batch.nodes(), bytes)))?;
        Ok(Self { workspace, dtype, topology, delay_penalty: 0.0, fused_log_softmax: false, kept })
    }

    pub fn with_delay_penalty(self, delay_penalty: f64) -> Result<Self> {
        if !delay_penalty.is_finite() {
            return Err(Error::option("delay_penalty", format!("is {delay_penalty}, but must be finite")));
        }
        Ok(Self { delay_penalty, ..self })
    }

    /// The lattice of arc scores that are given directly.
    pub fn of_scores(scores: &Layout, topology: Topology, with_beta: bool) -> Result<Self> {
        let argument = Self::SCORES[0];
        check::floating(argument, scores)?;
        let &[items, max_frames, width @ 1..=usize::MAX] = scores.shape() else {
            return Err(check::wrong_shape(argument, scores, "[B, T, U + 1]"));
        };
        check::axis(argument, items.max(max_frames).max(width))?;
        let (device, packing) = (scores.device(), Packing::Padded { width });
        let batch = BatchPlan {
            device,
            items,
            max_frames,
            max_labels: width - 1,
            packing,
            vocabulary: None,
            source_labels: None,
        };
        Self::new(batch, scores.dtype(), topology, Kept { lattice: true, beta: with_beta, row_sums: false })
    }

    pub fn batch(&self) -> &BatchPlan {
        &self.workspace.batch
    }

    /// The classes of a lattice whose source is logits.
    #[inline(always)]
    pub fn vocabulary(&self) -> &Vocabulary {
        self.batch().vocabulary()
    }

    /// What the delay penalty adds to the label arcs of frame `t`.
    #[inline(always)]
    pub fn delay(&self, item: &Item, t: usize) -> f64 {
        self.delay_penalty * ((f64::from(item.frames) - 1.0) / 2.0 - t as f64)
    }
}

impl Item {
    /// The offset of node (t, u)'s row in the padded or packed `logits`, this being item `b`.
    #[inline(always)]
    pub(crate) fn row_offset(&self, logits: &Layout, b: usize, t: usize, u: usize) -> isize {
        if logits.shape().len() == 2 { logits.offset(&[self.node(t, u)]) } else { logits.offset(&[b, t, u]) }
    }
}
