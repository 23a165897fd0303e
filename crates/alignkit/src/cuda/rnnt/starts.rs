//! The launcher of `starts.cuh`.

use super::lattice::DeviceLattice;
use crate::cuda::Cuda;
use crate::cuda::batch::Indices;
use crate::cuda::constants::REDUCE_THREADS;
use crate::cuda::runtime::kernel::{Kernel, Parameter, Variant};
use crate::cuda::runtime::mirror::device_structs;
use crate::ops::rnnt::Lattice;
use crate::ops::workspace::Workspace;
use crate::{DType, Result, View};

device_structs! {
    struct PrepareBandArguments {
        lattice: DeviceLattice,
        starts: Indices,
        nodes: i64,
    }
}

fn prepare_kernel(real: DType) -> Kernel<PrepareBandArguments> {
    Kernel::new("rnnt/starts.cuh", "prepare_band", &[Parameter::Type(real)], REDUCE_THREADS)
}

pub(super) fn variants() -> [Variant; 2] {
    [DType::F32, DType::F64].map(|real| prepare_kernel(real).variant)
}

pub(super) fn prepare_band(cuda: &Cuda, lattice: &Lattice, starts: &View, workspace: &Workspace) -> Result<()> {
    let (batch, starts) = (lattice.batch(), Indices::on_device(starts));
    let arguments =
        PrepareBandArguments { lattice: DeviceLattice::new(lattice, workspace), starts, nodes: batch.nodes() as i64 };
    let blocks = batch.items + batch.nodes().div_ceil(REDUCE_THREADS as usize);
    cuda.launch(&prepare_kernel(lattice.dtype.accumulator()), blocks, REDUCE_THREADS, &arguments)?;
    if cuda.validate { cuda.raise_fault(workspace) } else { Ok(()) }
}
