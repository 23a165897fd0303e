use crate::ops::batch::Packing;
use crate::ops::rnnt::Lattice;
use crate::ops::workspace::{REGIONS, Workspace};

/// `Lattice` in `lattice.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(in crate::cuda) struct DeviceLattice {
    items: u64,
    labels: u64,
    regions: [u64; REGIONS],
    rows: i64,
    item_count: i32,
    max_frames: i32,
    padded_width: i32,
    topology: i32,
    delay_penalty: f64,
    has_jumps: i32,
    extras: i32,
    band: i32,
}

impl DeviceLattice {
    pub fn new(lattice: &Lattice, workspace: &Workspace) -> Self {
        let (plan, batch) = (workspace.plan, lattice.batch());
        Self {
            items: workspace.address(&plan.items),
            labels: workspace.address(&plan.labels),
            regions: workspace.regions(),
            rows: lattice.rows() as i64,
            item_count: batch.items as i32,
            max_frames: batch.max_frames as i32,
            padded_width: if let Packing::Padded { width } = batch.packing { width as i32 } else { 0 },
            topology: lattice.topology as i32,
            delay_penalty: lattice.delay_penalty,
            has_jumps: lattice.jumps.is_some().into(),
            band: lattice.band.map_or(0, |band| band.columns as i32),
            extras: lattice.extras() as i32,
        }
    }
}
