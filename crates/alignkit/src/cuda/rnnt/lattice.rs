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
    extras: i32,
}

impl DeviceLattice {
    pub fn new(lattice: &Lattice, workspace: &Workspace) -> Self {
        let (plan, batch) = (workspace.plan, lattice.batch());
        Self {
            items: workspace.address(&plan.items),
            labels: workspace.address(&plan.labels),
            regions: workspace.regions(),
            rows: batch.nodes() as i64,
            item_count: batch.items as i32,
            max_frames: batch.max_frames as i32,
            padded_width: if let Packing::Padded { width } = batch.packing { width as i32 } else { 0 },
            topology: lattice.topology as i32,
            delay_penalty: lattice.delay_penalty,
            extras: lattice.extras() as i32,
        }
    }
}
