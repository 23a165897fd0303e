//! The launchers of `moves.cuh`, `durations.cuh` and `best_path.cuh`.

use super::lattice::DeviceLattice;
use super::sweep::{check_size, strip_threads};
use crate::cuda::Cuda;
use crate::cuda::arguments::Strided;
use crate::cuda::constants::{DURATION_THREADS, MAX_REACH, SWEEP_THREADS, WARP};
use crate::cuda::runtime::kernel::{Kernel, Parameter, Variant};
use crate::cuda::runtime::mirror::device_structs;
use crate::ops::rnnt::{Also, Lattice, MAX_JUMPS};
use crate::ops::workspace::Workspace;
use crate::{DType, GradientOptions, Result, RnntAlignment, Topology, ViewMut};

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
        move_count: i32,
        duration_mask: i32,
        moves: [DeviceMove; 2 * MAX_JUMPS],
    }
}

/// A bit for each duration, if the lattice is one that `durations.cuh` can sweep.
fn duration_mask(lattice: &Lattice) -> Option<i32> {
    let jumps = lattice.jumps.as_ref().filter(|jumps| jumps.are_durations && lattice.batch().windows.is_none())?;
    jumps.frames.iter().try_fold(0, |mask, &frames| (frames <= MAX_REACH).then(|| mask | 1 << frames))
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
            move_count: given.list.len() as i32,
            duration_mask: duration_mask(lattice).unwrap_or(0),
            moves,
        }
    }
}

/// The kernels of one arithmetic type and one of the structs in `grid.cuh`. The sweeps ask for one block on a
/// multiprocessor, since the compiler would otherwise spill registers to fit two.
#[derive(Clone, Copy)]
struct Kernels {
    real: DType,
    has_windows: bool,
    has_short_durations: bool,
}

/// The topologies whose best path takes the loss's own sweep. The constrained one would add its scores in another order
/// than the CPU does, and so break ties otherwise.
const PLAIN_TOPOLOGIES: [Topology; 2] = [Topology::Regular, Topology::Modified];

impl Kernels {
    fn of(lattice: &Lattice) -> Self {
        let (has_windows, has_short_durations) = (lattice.batch().windows.is_some(), duration_mask(lattice).is_some());
        Self { real: lattice.dtype.accumulator(), has_windows, has_short_durations }
    }

    fn of_durations(self, header: &'static str, function: &'static str) -> Option<Kernel<MovesArguments>> {
        let kernel = || Kernel::new(header, function, &[Parameter::Type(self.real)], DURATION_THREADS);
        self.has_short_durations.then(|| kernel().with_min_blocks(1))
    }

    fn on_grid(self, header: &'static str, function: &'static str, threads: u32) -> Kernel<MovesArguments> {
        let grid = Parameter::Name(if self.has_windows { "WindowedGrid" } else { "WholeGrid" });
        Kernel::new(header, function, &[Parameter::Type(self.real), grid], threads)
    }

    fn sweep(self) -> Kernel<MovesArguments> {
        self.of_durations("rnnt/durations.cuh", "sweep_durations")
            .unwrap_or_else(|| self.on_grid("rnnt/moves.cuh", "sweep_moves", SWEEP_THREADS).with_min_blocks(1))
    }

    fn share_out(self) -> Kernel<MovesArguments> {
        self.on_grid("rnnt/moves.cuh", "share_out", THREADS)
    }

    fn take_logarithms(self) -> Kernel<MovesArguments> {
        Kernel::new("rnnt/best_path.cuh", "take_logarithms", &[Parameter::Type(self.real)], THREADS)
    }

    fn best_path(self) -> Kernel<MovesArguments> {
        self.of_durations("rnnt/best_path.cuh", "best_duration_path")
            .unwrap_or_else(|| self.on_grid("rnnt/best_path.cuh", "best_path", SWEEP_THREADS).with_min_blocks(1))
    }

    fn best_plain_path(self, topology: Topology) -> Kernel<MovesArguments> {
        Kernel::new("rnnt/best_path.cuh", "best_plain_path", &[Parameter::Type(self.real)], SWEEP_THREADS)
            .with(topology)
            .with_min_blocks(1)
    }
}

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    let forms = [(false, false), (true, false), (false, true)];
    let of_real =
        move |real| forms.map(|(has_windows, has_short_durations)| Kernels { real, has_windows, has_short_durations });
    [DType::F32, DType::F64].into_iter().flat_map(of_real).flat_map(|kernels| {
        let of_moves = [kernels.sweep(), kernels.share_out(), kernels.take_logarithms(), kernels.best_path()];
        let plain = PLAIN_TOPOLOGIES.map(|topology| kernels.best_plain_path(topology));
        of_moves.into_iter().chain(plain).map(|kernel| kernel.variant)
    })
}

pub(super) fn sweep_variant(lattice: &Lattice) -> Variant {
    Kernels::of(lattice).sweep().variant
}

/// A sweep's threads, which are enough for the usual step. A wider step takes several turns, or strips.
fn sweep_threads(lattice: &Lattice) -> u32 {
    if duration_mask(lattice).is_some() {
        return strip_threads(lattice).min(DURATION_THREADS);
    }
    let batch = lattice.batch();
    let max_window = batch.windows.and_then(|windows| windows.max_window).unwrap_or(usize::MAX);
    (GROUP * (batch.max_labels.min(max_window) + 1)).next_multiple_of(WARP).min(SWEEP_THREADS as usize) as u32
}

pub(super) fn sweep(cuda: &Cuda, lattice: &Lattice, workspace: &Workspace) -> Result<()> {
    check_size(lattice)?;
    let blocks = lattice.batch().items * (1 + usize::from(lattice.kept.beta));
    let kernel = Kernels::of(lattice).sweep();
    cuda.launch(&kernel, blocks, sweep_threads(lattice), &MovesArguments::new(lattice, workspace))
}

/// Writes the nodes' records, if the lattice has any.
pub(in crate::cuda) fn share_out(
    cuda: &Cuda,
    lattice: &Lattice,
    options: &GradientOptions,
    workspace: &Workspace,
) -> Result<()> {
    if !lattice.goes_by_moves() {
        return Ok(());
    }
    let arguments =
        MovesArguments { label_boost: 1.0 + options.fastemit_lambda, ..MovesArguments::new(lattice, workspace) };
    let blocks = lattice.batch().nodes().div_ceil(THREADS as usize);
    cuda.launch(&Kernels::of(lattice).share_out(), blocks, THREADS, &arguments)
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
    let (kernels, items) = (Kernels::of(lattice), lattice.batch().items);
    cuda.launch(&kernels.take_logarithms(), blocks, THREADS, &arguments)?;
    if lattice.goes_by_moves() || !PLAIN_TOPOLOGIES.contains(&lattice.topology) {
        return cuda.launch(&kernels.best_path(), items, sweep_threads(lattice), &arguments);
    }
    cuda.launch(&kernels.best_plain_path(lattice.topology), items, strip_threads(lattice), &arguments)
}
