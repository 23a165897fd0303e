//! The launcher of `sweep.cuh`.

use super::lattice::DeviceLattice;
use crate::cuda::Cuda;
use crate::cuda::constants::{SWEEP_THREADS, WARP};
use crate::cuda::runtime::kernel::{Kernel, Parameter, Variant};
use crate::ops::rnnt::Lattice;
use crate::ops::workspace::Workspace;
use crate::{DType, Error, Result, Topology};

/// A sweep addresses an item's nodes, and as many past them, with 32 bits. So many fill 48 GiB at the least.
const MAX_ITEM_NODES: usize = 1 << 31;

/// A topology's template argument is its struct in `topology.cuh`.
impl From<Topology> for Parameter {
    fn from(topology: Topology) -> Self {
        Self::Name(match topology {
            Topology::Regular => "Regular",
            Topology::Modified => "Modified",
            Topology::Constrained => "Constrained",
        })
    }
}

pub(super) fn kernel(accumulator: DType, topology: Topology) -> Kernel<DeviceLattice> {
    Kernel::new("rnnt/sweep.cuh", "sweep", &[Parameter::Type(accumulator), topology.into()], SWEEP_THREADS)
}

/// A thread for each column of a strip.
pub(super) fn strip_threads(lattice: &Lattice) -> u32 {
    (lattice.batch().max_labels + 1).next_multiple_of(WARP).min(SWEEP_THREADS as usize) as u32
}

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    let topologies = [Topology::Regular, Topology::Modified, Topology::Constrained];
    topologies.into_iter().flat_map(|topology| [DType::F32, DType::F64].map(|real| kernel(real, topology).variant))
}

pub(super) fn check_size(lattice: &Lattice) -> Result<()> {
    let batch = lattice.batch();
    let most_nodes = batch.nodes().min(batch.max_frames * (batch.max_labels + 1));
    if most_nodes > MAX_ITEM_NODES {
        let problem = format!("may have {most_nodes} nodes in one item, but a GPU's limit is {MAX_ITEM_NODES}");
        return Err(Error::shape("the lattice", problem));
    }
    Ok(())
}

pub(super) fn sweep(cuda: &Cuda, lattice: &Lattice, workspace: &Workspace) -> Result<()> {
    check_size(lattice)?;
    let batch = lattice.batch();
    let blocks = if batch.nodes() == 0 { 0 } else { batch.items * (1 + usize::from(lattice.kept.beta)) };
    let kernel = kernel(lattice.dtype.accumulator(), lattice.topology);
    cuda.launch(&kernel, blocks, strip_threads(lattice), &DeviceLattice::new(lattice, workspace))
}
