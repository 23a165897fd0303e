use super::spec::{LABEL_POSTERIORS, RNNT_POSTERIORS};
use super::{Arcs, NodeValues, Topology};
use crate::ops::check;
use crate::{
    Backend, Batch, DType, LatticeLossOptions, Layout, Plan, Reduction, Result, RnntLatticeLossPlan, View, ViewMut,
};

/// Where [`RnntPosteriorsPlan::forward`] writes. [`Posteriors`](crate::Posteriors) describes the fields.
#[derive(Debug)]
#[non_exhaustive]
pub struct PosteriorViews<'a> {
    /// `[B]`.
    pub loss: ViewMut<'a>,
    /// The arcs' posteriors, if wanted.
    pub arcs: Option<Arcs<ViewMut<'a>>>,
    /// Log alpha and log beta, if wanted.
    pub sweeps: Option<[ViewMut<'a>; 2]>,
}

impl<'a> PosteriorViews<'a> {
    /// Asks for the loss alone; set the other fields for more.
    pub fn new(loss: ViewMut<'a>) -> Self {
        Self { loss, arcs: None, sweeps: None }
    }
}

/// The posterior of every arc, and both sweeps, from arc scores that are each `[B, T, U + 1]`.
#[derive(Clone, Debug)]
pub struct RnntPosteriorsPlan {
    loss: RnntLatticeLossPlan,
    nodes: Layout,
}

impl RnntPosteriorsPlan {
    /// Validates the problem. `scores` describes each of the two tensors.
    pub fn new(scores: &Layout, topology: Topology) -> Result<Self> {
        let mut options = LatticeLossOptions { topology, ..Default::default() };
        options.loss.reduction = Reduction::None;
        let loss = RnntLatticeLossPlan::of_spec(&RNNT_POSTERIORS, scores, &options)?;
        Ok(Self { nodes: LABEL_POSTERIORS.layout(&loss.lattice.batch().facts(scores.dtype()), scores.device())?, loss })
    }

    /// The loss: `[B]`.
    pub fn loss_layout(&self) -> &Layout {
        self.loss.loss_layout()
    }

    /// Each of the other results: `[B, T, U + 1]`.
    pub fn nodes_layout(&self) -> &Layout {
        &self.nodes
    }

    /// Writes every element of `outputs`. Only the batch's lengths are read.
    pub fn forward(
        &self,
        backend: &Backend,
        scores: &Arcs<View>,
        batch: &Batch,
        outputs: &mut PosteriorViews,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        let mut wanted = Vec::new();
        if let Some(arcs) = &mut outputs.arcs {
            wanted.push((NodeValues::Posteriors, arcs.checked(["arcs.label", "arcs.blank"], &self.nodes)?));
        }
        if let Some([log_alpha, log_beta]) = &mut outputs.sweeps {
            check::like("log_alpha", log_alpha.layout(), &self.nodes)?;
            check::like("log_beta", log_beta.layout(), &self.nodes)?;
            wanted.push((NodeValues::Sweeps, [log_alpha, log_beta]));
        }
        self.loss.forward(backend, scores, batch, &mut outputs.loss, workspace)?;
        let (stages, lattice) = (backend.stages(self.nodes.device())?, &self.loss.lattice);
        let workspace = &mut lattice.workspace.bind(workspace)?;
        wanted.into_iter().try_for_each(|(values, outputs)| stages.node_values(lattice, values, outputs, workspace))
    }
}

impl Plan for RnntPosteriorsPlan {
    fn workspace_layout(&self) -> &Layout {
        self.loss.workspace_layout()
    }

    fn accumulator(&self) -> DType {
        self.nodes.dtype()
    }
}
