use crate::View;
use crate::cuda::arguments::Divisor;
use crate::cuda::short_rows::{ShortRows, ShortShape};
use crate::ops::batch::Packing;
use crate::ops::rnnt::Lattice;
use crate::ops::rnnt::spec::{ALPHA, ARCS, BAND_STARTS, BETA, JUMP_SCORES, RECORDS, ROW_SUMS};
use crate::ops::workspace::Workspace;

/// `Lattice` in `lattice.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(in crate::cuda) struct DeviceLattice {
    items: u64,
    labels: u64,
    regions: [u64; 7],
    rows: i64,
    row_axes: [Divisor; 2],
    item_count: i32,
    max_frames: i32,
    padded_width: i32,
    topology: i32,
    delay_penalty: f64,
    has_jumps: i32,
    extras: i32,
    band: i32,
}

/// The form of the kernels for short rows, where those take the lattice's logits. Both passes must make the same
/// choice, since only the other kernels keep row sums.
pub(super) fn short_rows(lattice: &Lattice) -> Option<ShortRows> {
    let is_plain =
        lattice.kept.lattice && lattice.fused_log_softmax && lattice.jumps.is_none() && lattice.band.is_none();
    ShortRows::choose(lattice.dtype, lattice.vocabulary().classes).filter(|_| is_plain)
}

/// A block's tiles are a frame apart, which puts their nodes side by side in the lattice.
pub(super) fn tiles(lattice: &Lattice, logits: &View, gradient: Option<&View>) -> ShortShape {
    ShortShape::of(logits, gradient, lattice.rows(), lattice.vocabulary().classes, lattice.batch().max_labels)
}

impl DeviceLattice {
    pub fn new(lattice: &Lattice, workspace: &Workspace) -> Self {
        let (plan, batch) = (workspace.plan, lattice.batch());
        let padded_width = if let Packing::Padded { width } = batch.packing { width } else { 0 };
        Self {
            items: workspace.address(&plan.items),
            labels: workspace.address(&plan.labels),
            regions: workspace.regions([&ARCS, &ALPHA, &BETA, &ROW_SUMS, &JUMP_SCORES, &RECORDS, &BAND_STARTS]),
            rows: lattice.rows() as i64,
            row_axes: [batch.max_frames, lattice.band.map_or(padded_width, |band| band.columns)].map(Divisor::of),
            item_count: batch.items as i32,
            max_frames: batch.max_frames as i32,
            padded_width: padded_width as i32,
            topology: lattice.topology as i32,
            delay_penalty: lattice.delay_penalty,
            has_jumps: lattice.jumps.is_some().into(),
            band: lattice.band.map_or(0, |band| band.columns as i32),
            extras: lattice.extras() as i32,
        }
    }
}
