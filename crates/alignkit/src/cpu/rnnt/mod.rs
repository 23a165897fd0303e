pub(super) mod arcs;
mod gradient;
pub(super) mod lattice;
pub(super) mod lines;
mod moves;
pub(super) mod normaliser;
pub(super) mod row_rule;
pub(super) mod score;
mod semiring;
pub(super) mod sink;
mod sweep;
pub(super) mod weights;

use super::pages::prefer_huge_pages;
use super::real::Storage;
use super::{Cpu, with_storage};
use crate::bookkeeping::windows::read_windows;
use crate::bookkeeping::{InCpuMemory, Parts, typed};
use crate::ops::rnnt::spec::ALPHA;
use crate::ops::rnnt::{Lattice, NodeValues, RnntStages, RowWeights, ScoreSink};
use crate::ops::workspace::Workspace;
use crate::{Arcs, DType, Result, RnntAlignment, View, ViewMut};
use lattice::Nodes;

/// Runs `$stage` on the workspace's nodes, in the lattice's arithmetic type.
macro_rules! with_nodes {
    ($lattice:expr, $workspace:expr, $nodes:ident => $stage:expr) => {
        if $lattice.dtype == DType::F64 {
            Nodes::<f64>::of($lattice, $workspace).map(|$nodes| $stage)
        } else {
            Nodes::<f32>::of($lattice, $workspace).map(|$nodes| $stage)
        }
    };
}

impl RnntStages for Cpu {
    fn prepare_band(&self, lattice: &Lattice, starts: &View, workspace: &mut Workspace) -> Result<()> {
        prefer_huge_pages(&mut workspace.memory);
        with_nodes!(lattice, workspace, nodes => score::band(self, nodes, starts))?
    }

    fn prepare_windows(&self, _: &Lattice, windows: &View, workspace: &mut Workspace) -> Result<()> {
        read_windows(windows, workspace, self.faults())
    }

    fn score_logits(&self, lattice: &Lattice, logits: &View, sink: ScoreSink, workspace: &mut Workspace) -> Result<()> {
        prefer_huge_pages(&mut workspace.memory);
        with_storage!(lattice.dtype, T => {
            let nodes = Nodes::<<T as Storage>::Real>::of(lattice, workspace)?;
            score::logits::<T>(self, nodes, logits, sink);
        });
        Ok(())
    }

    fn score_arcs(&self, lattice: &Lattice, scores: &Arcs<View>, workspace: &mut Workspace) -> Result<()> {
        prefer_huge_pages(&mut workspace.memory);
        with_nodes!(lattice, workspace, nodes => score::arcs(self, nodes, scores))
    }

    fn sweep(&self, lattice: &Lattice, workspace: &mut Workspace) -> Result<()> {
        with_nodes!(lattice, workspace, nodes => sweep::sweep(self, nodes))
    }

    fn best_path(
        &self,
        lattice: &Lattice,
        outputs: &mut RnntAlignment<ViewMut>,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let mut parts = Parts::of(workspace)?;
        let [room] = parts.regions.take([&ALPHA]).map(typed);
        if lattice.dtype == DType::F64 {
            moves::best_path(self, &Nodes::<f64>::from_parts(lattice, parts)?, room, outputs);
        } else {
            moves::best_path(self, &Nodes::<f32>::from_parts(lattice, parts)?, room, outputs);
        }
        Ok(())
    }

    fn logit_gradient(
        &self,
        lattice: &Lattice,
        logits: Option<&View>,
        weights: RowWeights,
        gradient: &mut ViewMut,
        workspace: &mut Workspace,
    ) -> Result<()> {
        if logits.is_some() {
            prefer_huge_pages(gradient);
        }
        with_storage!(lattice.dtype, T => {
            let nodes = Nodes::<<T as Storage>::Real>::of(lattice, workspace)?;
            gradient::logits::<T>(self, &nodes, logits, weights, gradient);
        });
        Ok(())
    }

    fn node_values<'v>(
        &self,
        lattice: &Lattice,
        values: NodeValues,
        outputs: [&mut ViewMut<'v>; 2],
        workspace: &mut Workspace,
    ) -> Result<()> {
        with_nodes!(lattice, workspace, nodes => gradient::node_values(self, &nodes, values, outputs))
    }
}
