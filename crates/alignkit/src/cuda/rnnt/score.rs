//! The launchers of `score.cuh`.

use super::lattice::{DeviceLattice, short_rows, tiles};
use super::normaliser::SOFTMAXES;
use crate::cuda::Cuda;
use crate::cuda::arguments::Strided;
use crate::cuda::constants::SHORT_THREADS;
use crate::cuda::row_sum::{Mapping, THREADS};
use crate::cuda::runtime::kernel::{Kernel, Parameter, Variant};
use crate::cuda::runtime::mirror::device_structs;
use crate::cuda::short_rows::{ShortRows, ShortShape};
use crate::ops::rnnt::{Classes, Lattice, Normaliser, ScoreSink};
use crate::ops::workspace::Workspace;
use crate::{Arcs, DType, Result, View};

const HEADER: &str = "rnnt/score.cuh";
/// A row of raw scores is read at its label and its blank.
const RAW_CLASSES: usize = 2;
/// Half precision has the most work for each byte, and needs this many blocks on a multiprocessor to fill its memory bus.
const HALF_BLOCKS: u32 = 10;

device_structs! {
    struct ScoreLogitsArguments {
        lattice: DeviceLattice,
        logits: Strided,
        label_scores: Strided,
        blank_scores: Strided,
        classes: i32,
        blank: i32,
        passes: i32,
    }

    struct ScoreShortLogitsArguments {
        lattice: DeviceLattice,
        logits: Strided,
        tiles: ShortShape,
        blank: i32,
    }

    struct ScoreArcsArguments {
        lattice: DeviceLattice,
        label_scores: Strided,
        blank_scores: Strided,
    }

    struct ScoreJumpsArguments {
        lattice: DeviceLattice,
        logits: Strided,
        classes: Classes,
    }
}

fn jumps_kernel(dtype: DType) -> Kernel<ScoreJumpsArguments> {
    Kernel::new(HEADER, "score_jumps", &[Parameter::Type(dtype)], THREADS)
}

fn logits_kernel(dtype: DType, mapping: Mapping, normaliser: Normaliser) -> Kernel<ScoreLogitsArguments> {
    let blocks = if dtype.size() == 2 && normaliser == Normaliser::LogSoftmax { HALF_BLOCKS } else { 0 };
    mapping.kernel(HEADER, "score_logits", dtype).with(normaliser).with_min_blocks(blocks)
}

fn short_kernel(form: ShortRows, normaliser: Normaliser) -> Kernel<ScoreShortLogitsArguments> {
    form.kernel(HEADER, "score_short_logits").with(normaliser)
}

fn arcs_kernel(dtype: DType) -> Kernel<ScoreArcsArguments> {
    Kernel::new(HEADER, "score_arcs", &[Parameter::Type(dtype)], THREADS)
}

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    let of_dtype = |dtype| {
        let raw = logits_kernel(dtype, Mapping::choose(dtype, RAW_CLASSES), Normaliser::Raw).variant;
        let of_mapping = move |mapping| SOFTMAXES.map(|normaliser| logits_kernel(dtype, mapping, normaliser).variant);
        Mapping::ALL.into_iter().flat_map(of_mapping).chain([
            raw,
            arcs_kernel(dtype).variant,
            jumps_kernel(dtype).variant,
        ])
    };
    let of_form = |form| SOFTMAXES.map(|normaliser| short_kernel(form, normaliser).variant);
    DType::FLOATS.into_iter().flat_map(of_dtype).chain(ShortRows::all().flat_map(of_form))
}

/// The tensors of the label and blank scores, which are absent if those go to the lattice.
pub(in crate::cuda) fn score_tensors(sink: ScoreSink) -> [Strided; 2] {
    match sink {
        ScoreSink::Lattice => Default::default(),
        ScoreSink::Tensors(tensors) => tensors.map(|tensor| tensor.as_view().into()),
    }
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
        return cuda.launch(
            &short_kernel(form, lattice.normaliser),
            arguments.tiles.blocks(),
            SHORT_THREADS,
            &arguments,
        );
    }
    let classes_read = if lattice.normaliser.reads_row() { vocabulary.classes } else { RAW_CLASSES };
    let mapping = Mapping::choose(lattice.dtype, classes_read);
    let (passes, blocks) = mapping.grid(lattice.rows(), classes_read * lattice.dtype.size(), cuda.multiprocessors());
    let [label_scores, blank_scores] = score_tensors(sink);
    let arguments = ScoreLogitsArguments {
        lattice: DeviceLattice::new(lattice, workspace),
        logits: logits.into(),
        label_scores,
        blank_scores,
        classes: vocabulary.classes as i32,
        blank: vocabulary.blank as i32,
        passes,
    };
    cuda.launch(&logits_kernel(lattice.dtype, mapping, lattice.normaliser), blocks, THREADS, &arguments)?;
    let Some(jumps) = &lattice.jumps else { return Ok(()) };
    score_jumps(cuda, lattice, (logits.into(), lattice.dtype), jumps.classes, workspace)
}

/// Scores the jumps, whose logits are at `classes` of each row.
pub(in crate::cuda) fn score_jumps(
    cuda: &Cuda,
    lattice: &Lattice,
    (logits, dtype): (Strided, DType),
    classes: Classes,
    workspace: &Workspace,
) -> Result<()> {
    let arguments = ScoreJumpsArguments { lattice: DeviceLattice::new(lattice, workspace), logits, classes };
    cuda.launch(&jumps_kernel(dtype), lattice.batch().nodes().div_ceil(THREADS as usize), THREADS, &arguments)
}

pub(super) fn arcs(cuda: &Cuda, lattice: &Lattice, scores: &Arcs<View>, workspace: &Workspace) -> Result<()> {
    let [label_scores, blank_scores] = [&scores.label, &scores.blank].map(Strided::from);
    let arguments = ScoreArcsArguments { lattice: DeviceLattice::new(lattice, workspace), label_scores, blank_scores };
    cuda.launch(&arcs_kernel(lattice.dtype), lattice.batch().nodes().div_ceil(THREADS as usize), THREADS, &arguments)
}
