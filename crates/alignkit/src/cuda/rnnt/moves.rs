//! The launchers of `moves.cuh`.

use super::lattice::DeviceLattice;
use super::sweep::check_size;
use crate::cuda::Cuda;
use crate::cuda::arguments::Strided;
use crate::cuda::constants::WARP;
use crate::cuda::runtime::kernel::{Kernel, Parameter, Variant};
use crate::cuda::runtime::mirror::device_structs;
use crate::ops::rnnt::{Also, Lattice, MAX_JUMPS};
use crate::ops::workspace::Workspace;
use crate::{DType, GradientOptions, Result, RnntAlignment, ViewMut};

const SWEEP_THREADS: u32 = 512;
const THREADS: u32 = 128;
/// The lanes that share a node.
const GROUP: usize = 4;

device_structs! {
    #[derive(Clone, Copy, Default)]
    #[repr(align(8))]
    struct DeviceMove {
        frames: i32,
        token: i16,
        also: i16,
    }

    struct MovesArguments {
        lattice: DeviceLattice,
        frames: Strided,
        durations: Strided,
        score: Strided,
        sigma: f64,
        label_boost: f64,
        result_labels: i32,
        label_may_end: i32,
        are_durations: i32,
        move_count: i32,
        moves: [DeviceMove; 2 * MAX_JUMPS],
    }
}

impl MovesArguments {
    fn new(lattice: &Lattice, workspace: &Workspace) -> Self {
        let (given, mut moves) = (lattice.moves(), [DeviceMove::default(); 2 * MAX_JUMPS]);
        for (to, step) in moves.iter_mut().zip(&given.list) {
            let also = match step.also {
                Also::NextBlank => -2,
                Also::Nothing => -1,
                Also::Score(index) => index as i16,
            };
            *to = DeviceMove { frames: step.frames as i32, token: step.token as i16, also };
        }
        Self {
            lattice: DeviceLattice::new(lattice, workspace),
            frames: Strided::default(),
            durations: Strided::default(),
            score: Strided::default(),
            sigma: given.sigma,
            label_boost: 1.0,
            result_labels: 0,
            label_may_end: given.label_may_end.into(),
            are_durations: lattice.has_durations().into(),
            move_count: given.list.len() as i32,
            moves,
        }
    }
}

fn kernel(function: &'static str, real: DType) -> Kernel<MovesArguments> {
    let threads = if ["share_out", "take_logarithms"].contains(&function) { THREADS } else { SWEEP_THREADS };
    Kernel::new("rnnt/moves.cuh", function, &[Parameter::Type(real)], threads)
}

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    let of_real = |real| {
        ["sweep_moves", "share_out", "take_logarithms", "best_path"].map(|function| kernel(function, real).variant)
    };
    [DType::F32, DType::F64].into_iter().flat_map(of_real)
}

fn sweep_threads(lattice: &Lattice) -> u32 {
    (GROUP * (lattice.batch().max_labels + 1)).next_multiple_of(WARP).min(SWEEP_THREADS as usize) as u32
}

pub(super) fn sweep(cuda: &Cuda, lattice: &Lattice, workspace: &Workspace) -> Result<()> {
    check_size(lattice)?;
    let blocks = lattice.batch().items * (1 + usize::from(lattice.kept.beta));
    let kernel = kernel("sweep_moves", lattice.dtype.accumulator());
    cuda.launch(&kernel, blocks, sweep_threads(lattice), &MovesArguments::new(lattice, workspace))
}

/// Writes the nodes' records, if the lattice has any.
pub(in crate::cuda) fn share_out(
    cuda: &Cuda,
    lattice: &Lattice,
    options: &GradientOptions,
    workspace: &Workspace,
) -> Result<()> {
    if lattice.jumps.is_none() {
        return Ok(());
    }
    let arguments =
        MovesArguments { label_boost: 1.0 + options.fastemit_lambda, ..MovesArguments::new(lattice, workspace) };
    let blocks = lattice.batch().nodes().div_ceil(THREADS as usize);
    cuda.launch(&kernel("share_out", lattice.dtype.accumulator()), blocks, THREADS, &arguments)
}

pub(super) fn best_path(
    cuda: &Cuda,
    lattice: &Lattice,
    outputs: &RnntAlignment<ViewMut>,
    workspace: &Workspace,
) -> Result<()> {
    let arguments = MovesArguments {
        frames: outputs.frames.as_view().into(),
        durations: outputs.durations.as_ref().map(|durations| durations.as_view().into()).unwrap_or_default(),
        score: outputs.score.as_view().into(),
        result_labels: outputs.frames.layout().shape()[1] as i32,
        ..MovesArguments::new(lattice, workspace)
    };
    check_size(lattice)?;
    let blocks = lattice.batch().nodes().div_ceil(THREADS as usize);
    cuda.launch(&kernel("take_logarithms", lattice.dtype.accumulator()), blocks, THREADS, &arguments)?;
    let kernel = kernel("best_path", lattice.dtype.accumulator());
    cuda.launch(&kernel, lattice.batch().items, sweep_threads(lattice), &arguments)
}
