use super::spec::{RNNT_LATTICE_LOSS, TOPOLOGY};
use super::{Arcs, Lattice, NodeValues, Topology};
use crate::ops::check;
use crate::schema::{Given, Spec};
use crate::{Backend, Batch, DType, Layout, LossOptions, Plan, Result, View, ViewMut};

/// The options of [`RnntLatticeLossPlan`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct LatticeLossOptions {
    /// Default: [`Topology::Regular`].
    pub topology: Topology,
    /// The reduction, and what impossible and diverged items give.
    pub loss: LossOptions,
}

impl LatticeLossOptions {
    pub(super) fn read(given: &Given) -> Result<Self> {
        Ok(Self { topology: given.choice(&TOPOLOGY)?, loss: LossOptions::read(given)? })
    }
}

/// The RNN-T loss of arc scores that are given directly, each `[B, T, U + 1]` with any strides.
#[derive(Clone, Debug)]
pub struct RnntLatticeLossPlan {
    pub(super) lattice: Lattice,
    options: LossOptions,
    scores: Layout,
    loss: Layout,
}

impl RnntLatticeLossPlan {
    /// Validates the problem. `scores` describes each of the two tensors.
    pub fn new(scores: &Layout, options: &LatticeLossOptions) -> Result<Self> {
        Self::of_spec(&RNNT_LATTICE_LOSS, scores, options)
    }

    pub(super) fn of_spec(spec: &Spec, scores: &Layout, options: &LatticeLossOptions) -> Result<Self> {
        let batch = Lattice::plan_batch(Lattice::SCORES[0], scores)?;
        let facts = batch.facts(scores.dtype()).with_gradient(options.loss.with_gradient);
        let lattice = Lattice::new(batch, spec.regions, facts, options.topology, None)?;
        let loss = options.loss.layout(scores.dtype(), scores.device(), lattice.batch().items)?;
        Ok(Self { lattice, options: options.loss, scores: scores.clone(), loss })
    }

    /// The loss and its upstream gradient: `[B]` without a reduction, a scalar with one.
    pub fn loss_layout(&self) -> &Layout {
        &self.loss
    }

    /// Writes the loss, and keeps in `workspace` what the backward call needs. Only the batch's lengths are read.
    pub fn forward(
        &self,
        backend: &Backend,
        scores: &Arcs<View>,
        batch: &Batch,
        loss: &mut ViewMut,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        let stages = backend.stages(self.scores.device())?;
        scores.check(Lattice::SCORES, &self.scores)?;
        check::like("loss", loss.layout(), &self.loss)?;
        self.lattice.batch().check(batch)?;
        let workspace = &mut self.lattice.workspace.bind(workspace)?;
        stages.prepare(batch, workspace)?;
        stages.score_arcs(&self.lattice, scores, workspace)?;
        stages.sweep(&self.lattice, workspace)?;
        stages.finish(Some((&self.options, loss)), workspace)
    }

    /// Writes every element of both gradients, from the workspace of a forward call. It can be repeated.
    pub fn backward(
        &self,
        backend: &Backend,
        upstream: &View,
        gradients: &mut Arcs<ViewMut>,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        let stages = backend.stages(self.scores.device())?;
        check::gradient_was_planned(self.options.with_gradient)?;
        check::like("upstream", upstream.layout(), &self.loss)?;
        let outputs = gradients.checked(["gradients.label", "gradients.blank"], &self.scores)?;
        let values = NodeValues::Gradient { upstream, skip_nan: self.options.skip_nan };
        stages.node_values(&self.lattice, values, outputs, &mut self.lattice.workspace.bind(workspace)?)
    }
}

impl Plan for RnntLatticeLossPlan {
    fn workspace_layout(&self) -> &Layout {
        &self.lattice.workspace.layout
    }

    fn accumulator(&self) -> DType {
        self.loss.dtype()
    }
}
