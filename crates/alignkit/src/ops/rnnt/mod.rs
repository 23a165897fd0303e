//! The transducers' operations.

mod align;
mod allocating;
pub(super) mod calls;
mod jumps;
mod lattice;
mod lattice_loss;
mod logits;
mod logprobs;
mod loss;
mod modifiers;
mod moves;
mod normaliser;
mod posteriors;
pub(crate) mod spec;
mod stages;
mod windows;

pub(crate) use align::AlignmentLayouts;
pub use align::{RnntAlignOptions, RnntAlignPlan, RnntAlignment};
pub use allocating::{
    Posteriors, multiblank_loss, rnnt_align, rnnt_lattice_loss, rnnt_logprobs, rnnt_loss, rnnt_posteriors, tdt_align,
    tdt_loss,
};
pub use jumps::{BigBlanks, Durations};
pub(crate) use jumps::{Classes, Jumps, MAX_JUMPS};
pub use lattice::{Arcs, Topology};
pub(crate) use lattice::{Band, Lattice};
pub use lattice_loss::{LatticeLossOptions, RnntLatticeLossPlan};
pub use logprobs::{LogprobsOptions, RnntLogprobsPlan};
pub use loss::{RnntLossPlan, RnntOptions};
pub(crate) use modifiers::ArcModifiers;
pub(crate) use moves::{Also, BLANK, FIRST_JUMP, LABEL, Move, Moves};
pub(crate) use normaliser::Normaliser;
pub use posteriors::{PosteriorViews, RnntPosteriorsPlan};
pub(crate) use spec::FLOW_FIELDS;
pub(crate) use stages::{NodeValues, RnntStages, RowWeights, ScoreSink};
pub(crate) use windows::{Reach, Window, WindowPlan};
