use std::str::FromStr;

use super::spec::{ARC_SCORES, ARCS, BETA, ROW_SUMS, TOPOLOGY};
use super::{ArcModifiers, Jumps, Normaliser, RnntStages};
use crate::ops::batch::{BatchPlan, Packing, Vocabulary};
use crate::ops::check;
use crate::ops::item::Item;
use crate::ops::workspace::{Workspace, WorkspacePlan};
use crate::schema::{Facts, Given, Region};
use crate::{Batch, DType, Error, Layout, Result, View, ViewMut};

/// Which arcs leave node (t, u). The blank arc always leads to (t + 1, u), and paths run from (0, 0) to (T, U).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topology {
    /// A label leads to (t, u + 1), so a path ends in a blank.
    Regular,
    /// A label leads to (t + 1, u + 1).
    Modified,
    /// As `Modified`, and the label also pays the blank score of (t, u + 1).
    Constrained,
}

impl Default for Topology {
    fn default() -> Self {
        Given::defaults(|given| given.choice(&TOPOLOGY))
    }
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
pub(crate) struct Kept {
    /// The arcs and the forward sweep.
    pub lattice: bool,
    /// The backward sweep.
    pub beta: bool,
    /// The maximum and the sum of the node's row of logits.
    pub row_sums: bool,
}

/// Logits for a few columns of each frame, from a start that the workspace keeps.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Band {
    pub columns: usize,
}

/// The validated description that all RNN-T stages share.
#[derive(Clone, Debug)]
pub(crate) struct Lattice {
    pub workspace: WorkspacePlan,
    /// The storage type of the source.
    pub dtype: DType,
    /// The addressing: with the batch's packing, it says which node a row of the source belongs to.
    pub band: Option<Band>,
    pub normaliser: Normaliser,
    pub topology: Topology,
    /// The part of the topology whose arcs can cover several frames.
    pub jumps: Option<Jumps>,
    pub modifiers: ArcModifiers,
    pub kept: Kept,
}

impl Lattice {
    pub const SCORES: [&str; 2] = [ARC_SCORES[0].name, ARC_SCORES[1].name];

    /// `facts` begin as [`BatchPlan::facts`], and settle whatever else `regions` depend on, but for the jumps.
    pub fn new(
        batch: BatchPlan,
        regions: &'static [Region],
        facts: Facts,
        topology: Topology,
        jumps: Option<Jumps>,
    ) -> Result<Self> {
        if jumps.is_some() && topology != Topology::Regular {
            return Err(Error::option(
                "topology",
                format!("is {topology:?}, but must be Regular with durations or big blanks"),
            ));
        }
        let (dtype, facts) = (facts.dtype, jumps.iter().fold(facts, |facts, jumps| jumps.added_to(facts)));
        let workspace = WorkspacePlan::new(batch, regions, &facts)?;
        let kept =
            Kept { lattice: workspace.has(&ARCS), beta: workspace.has(&BETA), row_sums: workspace.has(&ROW_SUMS) };
        let (normaliser, modifiers) = (Normaliser::Raw, ArcModifiers::default());
        Ok(Self { workspace, dtype, band: None, normaliser, topology, jumps, modifiers, kept })
    }

    /// The rows of the source, with their padding.
    pub fn rows(&self) -> usize {
        self.band.map_or(self.batch().all_nodes(), |band| self.batch().items * self.batch().max_frames * band.columns)
    }

    /// Whether its sweeps and posteriors go by [`Self::moves`]. Those of the plain topologies know no windows.
    #[inline(always)]
    pub fn goes_by_moves(&self) -> bool {
        self.jumps.is_some() || self.batch().windows.is_some()
    }

    /// Writes the items, the labels and any windows of a checked batch.
    pub fn prepare(&self, stages: &(impl RnntStages + ?Sized), batch: &Batch, workspace: &mut Workspace) -> Result<()> {
        stages.prepare(batch, workspace)?;
        batch.label_windows.as_ref().map_or(Ok(()), |windows| stages.prepare_windows(self, windows, workspace))
    }

    pub fn scored_by(mut self, normaliser: Normaliser, modifiers: ArcModifiers) -> Self {
        if let Some(vocabulary) = &mut self.workspace.batch.vocabulary {
            vocabulary.is_normalised = normaliser.reads_row() && modifiers.are_off();
        }
        Self { normaliser, modifiers, ..self }
    }

    /// Validates a tensor that has a value for each node.
    pub fn plan_batch(argument: &'static str, scores: &Layout) -> Result<BatchPlan> {
        check::floating(argument, scores)?;
        let &[items, max_frames, width @ 1..=usize::MAX] = scores.shape() else {
            return Err(check::wrong_shape(argument, scores, "[B, T, U + 1]"));
        };
        check::axis(argument, items.max(max_frames).max(width))?;
        let (device, packing) = (scores.device(), Packing::Padded { width });
        Ok(BatchPlan {
            device,
            items,
            max_frames,
            max_labels: width - 1,
            packing,
            vocabulary: None,
            source_labels: None,
            windows: None,
        })
    }

    pub fn batch(&self) -> &BatchPlan {
        &self.workspace.batch
    }

    /// The classes of a lattice whose source is logits.
    #[inline(always)]
    pub fn vocabulary(&self) -> &Vocabulary {
        self.batch().vocabulary()
    }

    /// The scores that a node has beside its label's and its blank's.
    #[inline(always)]
    pub fn jump_count(&self) -> usize {
        self.jumps.as_ref().map_or(0, |jumps| jumps.frames.len())
    }

    #[inline(always)]
    pub fn has_durations(&self) -> bool {
        self.jumps.as_ref().is_some_and(|jumps| jumps.are_durations)
    }

    /// The length of a row of logits: the tokens, and any durations.
    #[inline(always)]
    pub fn row_length(&self) -> usize {
        self.vocabulary().classes + Jumps::trailing(self.jumps.as_ref())
    }
}

impl Item {
    /// The offset of node (t, u)'s row in the padded or packed `logits`, this being item `b`. In banded ones, `u`
    /// counts from the band's start.
    #[inline(always)]
    pub(crate) fn row_offset(&self, logits: &Layout, b: usize, t: usize, u: usize) -> isize {
        if logits.shape().len() == 2 { logits.offset(&[self.node(t, u)]) } else { logits.offset(&[b, t, u]) }
    }
}
