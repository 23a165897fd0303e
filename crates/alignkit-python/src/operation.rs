//! One interface over every operation, so that a front end needs one code path.

use alignkit::{Backend, Batch, Layout, Result, TargetShape, View, ViewMut};

use crate::errors::Refusal;
use crate::options::Options;
use crate::{ctc, joint, jumps, pruned, rnnt};

/// An operation's inputs, in the order of its [`Signature`].
#[derive(Default)]
pub struct Inputs {
    pub scores: Vec<View<'static>>,
    pub optional: Vec<Option<View<'static>>>,
}

impl Inputs {
    /// The layout of the first scores.
    pub fn layout(&self) -> &Layout {
        self.scores[0].layout()
    }
}

/// The tensors of a forward call. `outputs` follow [`Operation::outputs`].
pub struct Forward {
    pub inputs: Inputs,
    pub batch: Batch<'static>,
    pub outputs: Vec<ViewMut<'static>>,
    pub workspace: ViewMut<'static>,
    pub scratch: Option<ViewMut<'static>>,
}

/// The tensors of a backward call. `gradients` follow the inputs; without scores, they hold those on entry.
pub struct Backward {
    pub inputs: Inputs,
    pub upstreams: Vec<View<'static>>,
    pub gradients: Vec<Option<ViewMut<'static>>>,
    pub workspace: ViewMut<'static>,
    pub scratch: Option<ViewMut<'static>>,
}

impl Backward {
    /// The gradient of an operation with one input.
    pub fn sole_gradient(&mut self) -> ViewMut<'static> {
        self.gradients[0].take().expect("a sole input's gradient is wanted")
    }
}

pub trait Operation: alignkit::Plan + Send + Sync {
    fn outputs(&self) -> Vec<&Layout>;
    fn run_forward(&self, backend: &Backend, call: Forward) -> Result<()>;

    fn run_backward(&self, _: &Backend, _: Backward) -> Result<()> {
        unreachable!("this operation has no gradient")
    }

    /// The scratch of a forward call and that of a backward call, if they take one.
    fn scratch(&self) -> Option<[&Layout; 2]> {
        None
    }

    /// Whether the last axis of an upstream gradient must be contiguous.
    fn has_upstream_rows(&self) -> bool {
        false
    }

    /// Whether a forward call can run long, and stops when the back end's interrupt says so.
    fn is_interruptible(&self) -> bool {
        false
    }
}

pub type Planning = Result<Box<dyn Operation>, Refusal>;
pub type Planner = fn(&Inputs, &Batch, &mut Options) -> Planning;

/// The plan for the batch's targets.
pub fn planned<P: Operation + 'static>(batch: &Batch, plan: impl FnOnce(TargetShape) -> Result<P>) -> Planning {
    Ok(Box::new(batch.target_shape().and_then(plan)?))
}

/// The inputs that an operation takes beside its batch.
#[derive(Clone, Copy)]
pub struct Signature {
    /// The floating-point inputs that it needs.
    pub scores: &'static [&'static str],
    pub optional: &'static [&'static str],
    /// Whether the scores' last axis must be contiguous.
    pub has_rows: bool,
    /// Whether a backward call can leave out the gradients that are not wanted.
    pub skips_gradients: bool,
}

pub const BATCH_NAMES: [&str; 3] = ["targets", "logit_lengths", "target_lengths"];

/// From the views of [`BATCH_NAMES`].
pub fn batch(views: [Option<View<'static>>; 3]) -> Batch<'static> {
    let mut batch = Batch::default();
    [batch.targets, batch.logit_lengths, batch.target_lengths] = views;
    batch
}

pub fn named(name: &str) -> Result<(Planner, Signature), Refusal> {
    let of = |scores| Signature { scores, optional: &[], has_rows: true, skips_gradients: false };
    let of_nodes = |scores| Signature { has_rows: false, ..of(scores) };
    let with_starts = |scores| Signature { optional: &["starts"], skips_gradients: true, ..of(scores) };
    let (arc_scores, addends) =
        (of_nodes(&["label_scores", "blank_scores"]), of(&["encoder_logits", "predictor_logits"]));
    Ok(match name {
        "rnnt_loss" => (rnnt::plan_loss, of(&["logits"])),
        "rnnt_logprobs" => (rnnt::plan_logprobs, of(&["logits"])),
        "rnnt_lattice_loss" => (rnnt::plan_lattice_loss, arc_scores),
        "rnnt_posteriors" => (rnnt::plan_posteriors, arc_scores),
        "joint_rnnt_loss" => (joint::plan_loss, joint::SIGNATURE),
        "tdt_loss" => (jumps::plan_tdt_loss, of(&["logits"])),
        "multiblank_loss" => (jumps::plan_multiblank_loss, of(&["logits"])),
        "joint_tdt_loss" => (joint::plan_tdt_loss, joint::SIGNATURE),
        "rnnt_align" => (jumps::plan_rnnt_align, of(&["logits"])),
        "tdt_align" => (jumps::plan_tdt_align, of(&["logits"])),
        "simple_rnnt_loss" => (pruned::plan_simple::<false>, addends),
        "simple_rnnt_loss_with_posteriors" => (pruned::plan_simple::<true>, addends),
        "prune_ranges" => (pruned::plan_ranges, of_nodes(&["posteriors.label", "posteriors.blank"])),
        "prune" => (pruned::plan_prune, with_starts(&["predictor"])),
        "pruned_rnnt_loss" => (pruned::plan_loss, with_starts(&["logits"])),
        "ctc_loss" => (ctc::plan_loss::<false>, of(&["logits"])),
        "ctc_loss_with_ignore_index" => (ctc::plan_ignoring_loss, of(&["logits"])),
        "ctc_loss_with_pytorch_gradient" => (ctc::plan_loss::<true>, of(&["log_probs"])),
        "ctc_align" => (ctc::plan_align, of(&["log_probs"])),
        _ => return Err(Refusal::Value(format!("there is no operation {name:?}"))),
    })
}
