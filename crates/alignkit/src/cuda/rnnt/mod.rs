mod gradient;
mod lattice;
mod moves;
mod normaliser;
mod score;
mod starts;
mod sweep;
mod tighten;

pub(super) use lattice::{DeviceGradientOptions, DeviceLattice};
pub(super) use moves::share_out;
pub(super) use normaliser::SOFTMAXES;
pub(super) use score::{score_jumps, score_tensors};

use super::Cuda;
use super::runtime::kernel::Variant;
use crate::ops::rnnt::{Lattice, NodeValues, RnntStages, RowWeights, ScoreSink};
use crate::ops::workspace::Workspace;
use crate::{Arcs, Result, RnntAlignment, View, ViewMut};

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    score::variants()
        .chain(starts::variants())
        .chain(tighten::variants())
        .chain(sweep::variants())
        .chain(moves::variants())
        .chain(gradient::variants())
}

/// The kernel that sweeps a loss's lattice.
pub(super) fn sweep_variant(lattice: &Lattice) -> Variant {
    if lattice.goes_by_moves() {
        moves::sweep_variant(lattice)
    } else {
        sweep::kernel(lattice.dtype.accumulator(), lattice.topology).variant
    }
}

impl RnntStages for Cuda {
    fn prepare_band(&self, lattice: &Lattice, starts: &View, workspace: &mut Workspace) -> Result<()> {
        starts::prepare_band(self, lattice, starts, workspace)
    }

    fn prepare_windows(&self, lattice: &Lattice, windows: &View, workspace: &mut Workspace) -> Result<()> {
        tighten::prepare_windows(self, lattice, windows, workspace)
    }

    fn score_logits(&self, lattice: &Lattice, logits: &View, sink: ScoreSink, workspace: &mut Workspace) -> Result<()> {
        score::logits(self, lattice, logits, sink, workspace)
    }

    fn score_arcs(&self, lattice: &Lattice, scores: &Arcs<View>, workspace: &mut Workspace) -> Result<()> {
        score::arcs(self, lattice, scores, workspace)
    }

    fn sweep(&self, lattice: &Lattice, workspace: &mut Workspace) -> Result<()> {
        // The kernels count their directions by whether beta has an address, which an empty region lacks.
        if lattice.batch().nodes() == 0 {
            Ok(())
        } else if lattice.goes_by_moves() {
            moves::sweep(self, lattice, workspace)
        } else {
            sweep::sweep(self, lattice, workspace)
        }
    }

    fn best_path(
        &self,
        lattice: &Lattice,
        outputs: &mut RnntAlignment<ViewMut>,
        workspace: &mut Workspace,
    ) -> Result<()> {
        moves::best_path(self, lattice, outputs, workspace)
    }

    fn logit_gradient(
        &self,
        lattice: &Lattice,
        logits: Option<&View>,
        weights: RowWeights,
        gradient: &mut ViewMut,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let gradient = gradient.as_view();
        gradient::logits(self, lattice, logits.unwrap_or(gradient), weights, gradient, workspace)
    }

    fn node_values<'v>(
        &self,
        lattice: &Lattice,
        values: NodeValues,
        outputs: [&mut ViewMut<'v>; 2],
        workspace: &mut Workspace,
    ) -> Result<()> {
        gradient::node_values(self, lattice, values, outputs.map(|output| output.as_view()), workspace)
    }
}
