//! The launchers of `score.cuh`.

use super::lattice::DeviceLattice;
use crate::cuda::Cuda;
use crate::cuda::arguments::Strided;
use crate::cuda::row_sum::{Mapping, THREADS};
use crate::cuda::runtime::kernel::{Kernel, Parameter, Variant};
use crate::ops::rnnt::{Lattice, ScoreSink};
use crate::ops::workspace::Workspace;
use crate::{Arcs, DType, Result, View};

const HEADER: &str = "rnnt/score.cuh";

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
struct ScoreArcsArguments {
    lattice: DeviceLattice,
    scores: [Strided; 2],
}

fn logits_kernel(dtype: DType, mapping: Mapping) -> Kernel<ScoreLogitsArguments> {
    mapping.kernel(HEADER, "score_logits", dtype)
}

fn arcs_kernel(dtype: DType) -> Kernel<ScoreArcsArguments> {
    Kernel::new(HEADER, "score_arcs", &[Parameter::Type(dtype)], THREADS)
}

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    DType::FLOATS.into_iter().flat_map(|dtype| {
        Mapping::ALL
            .map(|mapping| logits_kernel(dtype, mapping).variant)
            .into_iter()
            .chain([arcs_kernel(dtype).variant])
    })
}

pub(super) fn logits(
    cuda: &Cuda,
    lattice: &Lattice,
    logits: &View,
    sink: ScoreSink,
    workspace: &Workspace,
) -> Result<()> {
    let vocabulary = lattice.vocabulary();
    let classes_read = if lattice.fused_log_softmax { vocabulary.classes } else { 2 };
    let mapping = Mapping::choose(lattice.dtype, classes_read);
    let (passes, blocks) =
        mapping.grid(lattice.batch().nodes(), classes_read * lattice.dtype.size(), cuda.gpu.multiprocessors);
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
    cuda.launch(&logits_kernel(lattice.dtype, mapping), blocks, THREADS, &arguments)
}

pub(super) fn arcs(cuda: &Cuda, lattice: &Lattice, scores: &Arcs<View>, workspace: &Workspace) -> Result<()> {
    let scores = [&scores.label, &scores.blank].map(Strided::from);
    let arguments = ScoreArcsArguments { lattice: DeviceLattice::new(lattice, workspace), scores };
    cuda.launch(&arcs_kernel(lattice.dtype), lattice.batch().nodes().div_ceil(THREADS as usize), THREADS, &arguments)
}
