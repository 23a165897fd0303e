//! The launchers of `score.cuh`, `sweep.cuh` and `gradient.cuh`.

use crate::cuda::arguments::Strided;
use crate::cuda::batch::{FinishArguments, REDUCE_THREADS};
use crate::cuda::row_gradient::{SPAN_THREADS, SpanShape, is_flat};
use crate::cuda::row_sum::{Mapping, THREADS};
use crate::cuda::runtime::kernel::{Kernel, Parameter, Variant};
use crate::cuda::{Cuda, WARP};
use crate::ops::BatchStages;
use crate::ops::ctc::spec::{CARRY, LATTICE, LINKS, MIDDLE, ROW_SUMS, TABLE};
use crate::ops::workspace::Workspace;
use crate::{CtcLossPlan, DType, Result, View, ViewMut};

/// The widest strips of the sweep's two forms. The narrow one has more registers for each thread, and is faster.
const STRIP_THREADS: [u32; 2] = [256, 512];

/// `Frames` in `frames.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Frames {
    items: u64,
    labels: u64,
    regions: [u64; 6],
    rows: i64,
    columns: i64,
    item_count: i32,
    max_frames: i32,
    classes: i32,
    blank: i32,
    has_class_slots: i32,
    is_fused: i32,
    adds_probabilities: i32,
}

impl Frames {
    fn new(plan: &CtcLossPlan, workspace: &Workspace) -> Self {
        let batch = plan.batch();
        Self {
            items: workspace.address(&plan.workspace.items),
            labels: workspace.address(&plan.workspace.labels),
            regions: workspace.regions([&MIDDLE, &LATTICE, &TABLE, &ROW_SUMS, &CARRY, &LINKS]),
            rows: batch.nodes() as i64,
            columns: (batch.label_count() + batch.items) as i64,
            item_count: batch.items as i32,
            max_frames: batch.max_frames as i32,
            classes: plan.vocabulary().classes as i32,
            blank: plan.vocabulary().blank as i32,
            has_class_slots: plan.has_class_slots.into(),
            is_fused: plan.options.fused_log_softmax.into(),
            adds_probabilities: plan.options.adds_probabilities().into(),
        }
    }
}

#[repr(C)]
struct ScoreArguments {
    frames: Frames,
    logits: Strided,
}

#[repr(C)]
struct CollectArguments {
    frames: Frames,
    finish: FinishArguments,
}

#[repr(C)]
struct GradientArguments {
    frames: Frames,
    logits: Strided,
    gradient: Strided,
    upstream: Strided,
    shape: SpanShape,
    is_time_major: i32,
    skip_nan: i32,
}

fn score_kernel(dtype: DType, mapping: Mapping) -> Kernel<ScoreArguments> {
    mapping.kernel("ctc/score.cuh", "ctc_score", dtype)
}

fn sweep_kernels(real: DType, max_threads: u32) -> [Kernel<Frames>; 2] {
    [false, true].map(|is_second| {
        let parameters = [Parameter::Type(real), Parameter::Number(is_second.into()), Parameter::Number(max_threads)];
        Kernel::new("ctc/sweep.cuh", "ctc_sweep", &parameters, max_threads)
    })
}

fn collect_kernel(real: DType) -> Kernel<CollectArguments> {
    Kernel::new("ctc/gradient.cuh", "ctc_collect", &[Parameter::Type(real)], REDUCE_THREADS)
}

fn gradient_kernel(dtype: DType, is_flat: bool) -> Kernel<GradientArguments> {
    Kernel::new(
        "ctc/gradient.cuh",
        "ctc_gradient",
        &[Parameter::Type(dtype), Parameter::Number(is_flat.into())],
        SPAN_THREADS,
    )
}

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    let of_storage = |dtype| {
        let scores = Mapping::ALL.map(|mapping| score_kernel(dtype, mapping).variant);
        scores.into_iter().chain([false, true].map(|is_flat| gradient_kernel(dtype, is_flat).variant))
    };
    let of_real = |real| {
        let sweeps = STRIP_THREADS.into_iter().flat_map(move |threads| sweep_kernels(real, threads));
        sweeps.map(|kernel| kernel.variant).chain([collect_kernel(real).variant])
    };
    DType::FLOATS.into_iter().flat_map(of_storage).chain([DType::F32, DType::F64].into_iter().flat_map(of_real))
}

pub(super) fn forward(
    cuda: &Cuda,
    plan: &CtcLossPlan,
    logits: &View,
    loss: &mut ViewMut,
    workspace: &mut Workspace,
) -> Result<()> {
    let loss = Some((&plan.options.loss, loss));
    let (batch, frames, dtype) = (plan.batch(), Frames::new(plan, workspace), plan.logits.dtype());
    if batch.nodes() == 0 {
        return cuda.finish(loss, workspace);
    }
    let mapping = Mapping::choose(dtype, plan.vocabulary().classes);
    let arguments = ScoreArguments { frames, logits: logits.into() };
    cuda.launch(&score_kernel(dtype, mapping), mapping.blocks_of_one_pass(batch.nodes()), THREADS, &arguments)?;

    let (real, with_gradient) = (dtype.accumulator(), plan.options.loss.with_gradient);
    let ([narrow, wide], columns) = (STRIP_THREADS, (batch.max_labels + 1).next_multiple_of(WARP) as u32);
    let ([first, second], threads) =
        (sweep_kernels(real, if columns > narrow { wide } else { narrow }), columns.min(wide));
    cuda.launch(&first, batch.items * (2 + usize::from(with_gradient)), threads, &frames)?;
    if !with_gradient {
        // One warp finds the total.
        cuda.launch(&second, batch.items, WARP as u32, &frames)?;
        return cuda.finish(loss, workspace);
    }
    cuda.launch(&second, batch.items * 2, threads, &frames)?;
    let arguments = CollectArguments { frames, finish: FinishArguments::new(cuda, loss, workspace) };
    cuda.launch(
        &collect_kernel(real),
        1 + batch.nodes().div_ceil(REDUCE_THREADS as usize / WARP),
        REDUCE_THREADS,
        &arguments,
    )
}

pub(super) fn gradient(
    cuda: &Cuda,
    plan: &CtcLossPlan,
    logits: &View,
    upstream: &View,
    gradient: &View,
    workspace: &Workspace,
) -> Result<()> {
    let strides = gradient.layout().strides();
    let is_time_major = strides[1] > strides[0];
    let is_flat_in_order = |tensor: &View| {
        let layout = tensor.layout();
        is_flat(tensor, &if is_time_major { layout.transposed() } else { layout.clone() })
    };
    let shape = SpanShape::of(gradient.layout(), cuda.gpu.multiprocessors).with_taken(plan.logits.dtype());
    let arguments = GradientArguments {
        frames: Frames::new(plan, workspace),
        logits: logits.into(),
        gradient: gradient.into(),
        upstream: upstream.into(),
        shape,
        is_time_major: is_time_major.into(),
        skip_nan: plan.options.loss.skip_nan.into(),
    };
    let kernel = gradient_kernel(plan.logits.dtype(), is_flat_in_order(logits) && is_flat_in_order(gradient));
    cuda.launch(&kernel, shape.blocks(), SPAN_THREADS, &arguments)
}
