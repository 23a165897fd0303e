//! The launcher of `tighten.cuh`.

use super::lattice::Addressing;
use crate::cuda::Cuda;
use crate::cuda::batch::Indices;
use crate::cuda::constants::WARP;
use crate::cuda::runtime::kernel::{Kernel, Variant};
use crate::cuda::runtime::mirror::device_structs;
use crate::ops::rnnt::Lattice;
use crate::ops::workspace::Workspace;
use crate::{Result, View};

device_structs! {
    struct PrepareWindowsArguments {
        addressing: Addressing,
        starts: Indices,
        ends: Indices,
        item_room: i64,
        given_windows: i64,
    }
}

fn kernel() -> Kernel<PrepareWindowsArguments> {
    Kernel::new("rnnt/tighten.cuh", "prepare_windows", &[], WARP as u32)
}

pub(super) fn variants() -> [Variant; 1] {
    [kernel().variant]
}

pub(super) fn prepare_windows(cuda: &Cuda, lattice: &Lattice, windows: &View, workspace: &Workspace) -> Result<()> {
    let arguments = PrepareWindowsArguments {
        addressing: Addressing::new(lattice, workspace),
        starts: Indices::on_device(windows),
        ends: Indices::on_device(windows).at_depth(1),
        item_room: lattice.batch().item_room().map_or(i64::MAX, |room| room as i64),
        given_windows: windows.layout().shape()[1] as i64,
    };
    cuda.launch(&kernel(), lattice.batch().items, WARP as u32, &arguments)?;
    if cuda.validate { cuda.raise_fault(workspace) } else { Ok(()) }
}
