use crate::ops::batch::{BatchPlan, Packing, Vocabulary};
use crate::ops::check;
use crate::ops::rnnt::Band;
use crate::ops::rnnt::spec::{BANDED_LABELS, HAT};
use crate::ops::spec::MAX_TARGET_LENGTH;
use crate::schema::{Facts, Given};
use crate::{
    Backend, Batch, DType, Device, Layout, Plan, Result, RnntLossPlan, RnntOptions, TargetShape, View, ViewMut,
};

/// The options of [`PrunedRnntLossPlan`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct PrunedOptions {
    /// Those of the whole lattice's loss.
    pub rnnt: RnntOptions,
    /// The same as [`RnntOptions::hat`]: either turns it on. Default: false.
    pub hat: bool,
    /// The longest target, which sizes the workspace. Default: that of padded targets, or the total of concatenated ones.
    pub max_target_length: Option<usize>,
}

impl PrunedOptions {
    /// The defaults.
    pub fn new(blank: i64) -> Self {
        Given::defaults(|given| Self::read(blank, given))
    }

    pub(super) fn read(blank: i64, given: &Given) -> Result<Self> {
        Ok(Self {
            rnnt: RnntOptions::read(blank, given)?,
            hat: given.get(&HAT)?,
            max_target_length: given.get(&MAX_TARGET_LENGTH)?,
        })
    }
}

/// The RNN-T loss of banded logits `[B, T, band, V]`, whose row j of frame t is node (t, `starts[t]` + j).
///
/// No arcs leave the other nodes, so an item whose bands hold no whole path is impossible. Within an item's frames
/// its starts must lie between 0 and its U, and never fall.
#[derive(Clone, Debug)]
pub struct PrunedRnntLossPlan(RnntLossPlan);

impl PrunedRnntLossPlan {
    /// Validates the problem.
    pub fn new(logits: &Layout, targets: TargetShape, options: &PrunedOptions) -> Result<Self> {
        check::floating("logits", logits)?;
        let &[items, max_frames, columns @ 1..=usize::MAX, classes] = logits.shape() else {
            return Err(check::wrong_shape("logits", logits, "[B, T, band, V]"));
        };
        check::axis("logits", max_frames.max(columns))?;
        let vocabulary = Some(Vocabulary::new("logits", [items, classes], targets, options.rnnt.blank)?);
        let facts = targets.added_to(Facts::new(logits.dtype(), logits.device() != Device::Cpu));
        let max_labels = facts.with_size(MAX_TARGET_LENGTH.name, options.max_target_length).size(&BANDED_LABELS);
        let (device, packing) = (logits.device(), Packing::Padded { width: max_labels + 1 });
        let batch = BatchPlan {
            device,
            items,
            max_frames,
            max_labels,
            packing,
            vocabulary,
            source_labels: None,
            windows: None,
        };
        let rnnt = RnntOptions { hat: options.hat || options.rnnt.hat, ..options.rnnt };
        Ok(Self(RnntLossPlan::of_batch(logits, batch, &rnnt, None, Some(Band { columns }))?))
    }

    /// The loss and its upstream gradient: `[B]` without a reduction, a scalar with one.
    pub fn loss_layout(&self) -> &Layout {
        self.0.loss_layout()
    }

    /// Writes the loss, and keeps in `workspace` what the backward call needs. `starts` is `[B, T]`, int32 or int64,
    /// on the logits' device.
    pub fn forward(
        &self,
        backend: &Backend,
        logits: &View,
        starts: &View,
        batch: &Batch,
        loss: &mut ViewMut,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        super::check_starts(starts.layout(), &self.0.logits, self.0.logits.shape()[1])?;
        self.0.run_forward(backend, logits, Some(starts), batch, loss, workspace)
    }

    /// Writes every element of `gradient`, from the logits and the workspace of a forward call. It can be repeated.
    pub fn backward(
        &self,
        backend: &Backend,
        logits: &View,
        upstream: &View,
        gradient: &mut ViewMut,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        self.0.backward(backend, logits, upstream, gradient, workspace)
    }
}

impl Plan for PrunedRnntLossPlan {
    fn workspace_layout(&self) -> &Layout {
        self.0.workspace_layout()
    }

    fn accumulator(&self) -> DType {
        self.0.accumulator()
    }
}
