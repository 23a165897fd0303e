mod arcs;
mod gradient;
mod lattice;
mod normaliser;
mod score;
mod sweep;
mod topology;

pub(super) use lattice::{Nodes, nodes_of};
pub(super) use normaliser::{normalise, through_normaliser};

use super::Reference;
use crate::bookkeeping::starts::read_starts;
use crate::bookkeeping::windows::read_windows;
use crate::ops::rnnt::{Lattice, NodeValues, RnntStages, RowWeights, ScoreSink};
use crate::ops::workspace::Workspace;
use crate::{Arcs, Result, RnntAlignment, View, ViewMut};

impl RnntStages for Reference {
    fn prepare_band(&self, lattice: &Lattice, starts: &View, workspace: &mut Workspace) -> Result<()> {
        let nodes = Nodes::of(lattice, workspace)?;
        nodes.scores.fill([f64::NEG_INFINITY; 2]);
        read_starts(nodes.items, starts, nodes.starts, None)
    }

    fn prepare_windows(&self, _: &Lattice, windows: &View, workspace: &mut Workspace) -> Result<()> {
        read_windows(windows, workspace, None)
    }

    fn score_logits(&self, lattice: &Lattice, logits: &View, sink: ScoreSink, workspace: &mut Workspace) -> Result<()> {
        Nodes::of(lattice, workspace).map(|mut nodes| score::logits(&mut nodes, logits, sink))
    }

    fn score_arcs(&self, lattice: &Lattice, scores: &Arcs<View>, workspace: &mut Workspace) -> Result<()> {
        Nodes::of(lattice, workspace).map(|mut nodes| score::arcs(&mut nodes, scores))
    }

    fn sweep(&self, lattice: &Lattice, workspace: &mut Workspace) -> Result<()> {
        Nodes::of(lattice, workspace).map(|mut nodes| sweep::sweep(&mut nodes))
    }

    fn best_path(
        &self,
        lattice: &Lattice,
        outputs: &mut RnntAlignment<ViewMut>,
        workspace: &mut Workspace,
    ) -> Result<()> {
        Nodes::of(lattice, workspace).map(|mut nodes| sweep::best_path(&mut nodes, outputs))
    }

    fn logit_gradient(
        &self,
        lattice: &Lattice,
        logits: Option<&View>,
        weights: RowWeights,
        gradient: &mut ViewMut,
        workspace: &mut Workspace,
    ) -> Result<()> {
        Nodes::of(lattice, workspace).map(|nodes| gradient::logits(&nodes, logits, weights, gradient))
    }

    fn node_values<'v>(
        &self,
        lattice: &Lattice,
        values: NodeValues,
        outputs: [&mut ViewMut<'v>; 2],
        workspace: &mut Workspace,
    ) -> Result<()> {
        Nodes::of(lattice, workspace).map(|nodes| gradient::node_values(&nodes, values, outputs))
    }
}
