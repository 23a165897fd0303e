//! The launchers of `score.cuh`.

use super::lattice::{DeviceLattice, short_rows, tiles};
use crate::cuda::Cuda;
use crate::cuda::arguments::Strided;
use crate::cuda::row_sum::{Mapping, THREADS};
use crate::cuda::runtime::kernel::{Kernel, Parameter, Variant};
use crate::cuda::short_rows::{SHORT_THREADS, ShortRows, ShortShape};
use crate::ops::rnnt::{Columns, Lattice, ScoreSink};
use crate::ops::workspace::Workspace;
use crate::{Arcs, DType, Result, View};

const HEADER: &str = "rnnt/score.cuh";
const HAT_MAPPING: Mapping = Mapping::ALL[2];

#[repr(C)]
struct ScoreLogitsArguments {
    lattice: DeviceLattice,
    logits: Strided,
    scores: [Strided; 2],
    classes: i32,
    blank: i32,
    passes: i32,
    is_fused: i32,
}

#[repr(C)]
struct ScoreShortLogitsArguments {
    lattice: DeviceLattice,
    logits: Strided,
    tiles: ShortShape,
    blank: i32,
}

#[repr(C)]
struct ScoreArcsArguments {
    lattice: DeviceLattice,
    scores: [Strided; 2],
}

#[repr(C)]
struct ScoreExtrasArguments {
    lattice: DeviceLattice,
    logits: Strided,
    columns: Columns,
    are_durations: i32,
}

fn extras_kernel(dtype: DType) -> Kernel<ScoreExtrasArguments> {
    Kernel::new(HEADER, "score_extras", &[Parameter::Type(dtype)], THREADS)
}

fn logits_kernel(dtype: DType, mapping: Mapping) -> Kernel<ScoreLogitsArguments> {
    mapping.kernel(HEADER, "score_logits", dtype)
}

fn short_kernel(form: ShortRows) -> Kernel<ScoreShortLogitsArguments> {
    form.kernel(HEADER, "score_short_logits")
}

/// It has one mapping, since banded logits are few.
fn hat_kernel(dtype: DType) -> Kernel<ScoreLogitsArguments> {
    HAT_MAPPING.kernel(HEADER, "score_hat_logits", dtype)
}

fn arcs_kernel(dtype: DType) -> Kernel<ScoreArcsArguments> {
    Kernel::new(HEADER, "score_arcs", &[Parameter::Type(dtype)], THREADS)
}

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    DType::FLOATS
        .into_iter()
        .flat_map(|dtype| {
            Mapping::ALL.map(|mapping| logits_kernel(dtype, mapping).variant).into_iter().chain([
                arcs_kernel(dtype).variant,
                extras_kernel(dtype).variant,
                hat_kernel(dtype).variant,
            ])
        })
        .chain(ShortRows::all().map(|form| short_kernel(form).variant))
}

pub(super) fn logits(
    cuda: &Cuda,
    lattice: &Lattice,
    logits: &View,
    sink: ScoreSink,
    workspace: &Workspace,
) -> Result<()> {
    let vocabulary = lattice.vocabulary();
    if let Some(form) = short_rows(lattice) {
        let arguments = ScoreShortLogitsArguments {
            lattice: DeviceLattice::new(lattice, workspace),
            logits: logits.into(),
            tiles: tiles(lattice, logits, None),
            blank: vocabulary.blank as i32,
        };
        return cuda.launch(&short_kernel(form), arguments.tiles.blocks(), SHORT_THREADS, &arguments);
    }
    let classes_read = if lattice.fused_log_softmax { vocabulary.classes } else { 2 };
    let mapping = if lattice.is_hat() { HAT_MAPPING } else { Mapping::choose(lattice.dtype, classes_read) };
    let kernel = if lattice.is_hat() { hat_kernel(lattice.dtype) } else { logits_kernel(lattice.dtype, mapping) };
    let (passes, blocks) = mapping.grid(lattice.rows(), classes_read * lattice.dtype.size(), cuda.gpu.multiprocessors);
    let arguments = ScoreLogitsArguments {
        lattice: DeviceLattice::new(lattice, workspace),
        logits: logits.into(),
        scores: match sink {
            ScoreSink::Lattice => Default::default(),
            ScoreSink::Tensors(tensors) => tensors.map(|tensor| tensor.as_view().into()),
        },
        classes: vocabulary.classes as i32,
        blank: vocabulary.blank as i32,
        passes,
        is_fused: lattice.fused_log_softmax.into(),
    };
    cuda.launch(&kernel, blocks, THREADS, &arguments)?;
    extras(cuda, lattice, logits.into(), lattice.dtype, workspace)
}

/// Scores any jumps. Only their own columns of `logits` are read.
pub(in crate::cuda) fn extras(
    cuda: &Cuda,
    lattice: &Lattice,
    logits: Strided,
    dtype: DType,
    workspace: &Workspace,
) -> Result<()> {
    let Some(jumps) = &lattice.jumps else { return Ok(()) };
    let (columns, are_durations) = (jumps.columns, jumps.are_durations.into());
    let arguments =
        ScoreExtrasArguments { lattice: DeviceLattice::new(lattice, workspace), logits, columns, are_durations };
    cuda.launch(&extras_kernel(dtype), lattice.batch().nodes().div_ceil(THREADS as usize), THREADS, &arguments)
}

pub(super) fn arcs(cuda: &Cuda, lattice: &Lattice, scores: &Arcs<View>, workspace: &Workspace) -> Result<()> {
    let scores = [&scores.label, &scores.blank].map(Strided::from);
    let arguments = ScoreArcsArguments { lattice: DeviceLattice::new(lattice, workspace), scores };
    cuda.launch(&arcs_kernel(lattice.dtype), lattice.batch().nodes().div_ceil(THREADS as usize), THREADS, &arguments)
}
