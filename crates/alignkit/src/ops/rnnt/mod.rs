//! The RNN-T operations.

mod allocating;
mod lattice;
mod lattice_loss;
mod logits;
mod logprobs;
mod loss;
mod posteriors;
mod stages;

pub use allocating::{Posteriors, rnnt_lattice_loss, rnnt_logprobs, rnnt_loss, rnnt_posteriors};
pub(crate) use lattice::Lattice;
pub use lattice::{Arcs, Kept, Topology};
pub use lattice_loss::{LatticeLossOptions, RnntLatticeLossPlan};
pub use logprobs::{LogprobsOptions, RnntLogprobsPlan};
pub use loss::{RnntLossPlan, RnntOptions};
pub use posteriors::{PosteriorViews, RnntPosteriorsPlan};
pub(crate) use stages::{NodeValues, RnntStages, RowWeights, ScoreSink};
