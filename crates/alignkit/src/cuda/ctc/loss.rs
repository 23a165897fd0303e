//! The launchers of `score.cuh`, `sweep.cuh` and `gradient.cuh`.

use crate::cuda::Cuda;
use crate::cuda::arguments::{Divisor, Strided};
use crate::cuda::batch::FinishArguments;
use crate::cuda::constants::{REDUCE_THREADS, SPAN_THREADS, WARP};
use crate::cuda::row_gradient::{FrameSpans, SpanShape};
use crate::cuda::row_sum::{Mapping, THREADS};
use crate::cuda::runtime::kernel::{Kernel, Parameter, Variant};
use crate::cuda::runtime::mirror::device_structs;
use crate::ops::BatchStages;
use crate::ops::ctc::spec::{CARRY, LATTICE, LINKS, MIDDLE, ROW_SUMS, TABLE};
use crate::ops::workspace::Workspace;
use crate::{CtcLossPlan, DType, Result, View, ViewMut};

/// In float32 so many of the gradient's blocks fit a multiprocessor without spills, and are faster than fewer.
const GRADIENT_BLOCKS: u32 = 9;

device_structs! {
    /// `Frames` in `frames.cuh`.
    #[derive(Clone, Copy)]
    struct Frames {
        items: u64,
        labels: u64,
        middle_data: u64,
        lattice_data: u64,
        table_data: u64,
        row_sums_data: u64,
        carry_data: u64,
        links: u64,
        rows: i64,
        columns: i64,
        frame_axis: Divisor,
        item_count: i32,
        max_frames: i32,
        classes: i32,
        blank: i32,
        has_class_slots: i32,
        is_fused: i32,
        adds_probabilities: i32,
    }
}

impl Frames {
    fn new(plan: &CtcLossPlan, workspace: &Workspace) -> Self {
        let batch = plan.batch();
        let [middle_data, lattice_data, table_data, row_sums_data, carry_data, links] =
            workspace.regions([&MIDDLE, &LATTICE, &TABLE, &ROW_SUMS, &CARRY, &LINKS]);
        Self {
            items: workspace.address(&plan.workspace.items),
            labels: workspace.address(&plan.workspace.labels),
            middle_data,
            lattice_data,
            table_data,
            row_sums_data,
            carry_data,
            links,
            rows: batch.nodes() as i64,
            columns: (batch.label_count() + batch.items) as i64,
            frame_axis: Divisor::of(batch.max_frames),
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

device_structs! {
    struct ScoreArguments {
        frames: Frames,
        logits: Strided,
    }

    struct CollectArguments {
        frames: Frames,
        finish: FinishArguments,
    }

    struct GradientArguments {
        frames: Frames,
        logits: Strided,
        gradient: Strided,
        upstream: Strided,
        shape: SpanShape,
        minor_axis: Divisor,
        is_time_major: i32,
        skip_nan: i32,
    }
}

fn score_kernel(dtype: DType, mapping: Mapping) -> Kernel<ScoreArguments> {
    mapping.kernel("ctc/score.cuh", "ctc_score", dtype)
}

/// The widest strips of the sweep's forms. A narrower one has more registers for each thread, and is faster.
fn strip_forms(real: DType) -> &'static [u32] {
    if real == DType::F64 { &[256, 512] } else { &[256, 512, 1024] }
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
    .with_min_blocks(if dtype == DType::F32 { GRADIENT_BLOCKS } else { 0 })
}

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    let of_storage = |dtype| {
        let scores = Mapping::ALL.map(|mapping| score_kernel(dtype, mapping).variant);
        scores.into_iter().chain([false, true].map(|is_flat| gradient_kernel(dtype, is_flat).variant))
    };
    let of_real = |real| {
        let sweeps = strip_forms(real).iter().flat_map(move |&threads| sweep_kernels(real, threads));
        sweeps.map(|kernel| kernel.variant).chain([collect_kernel(real).variant])
    };
    DType::FLOATS.into_iter().flat_map(of_storage).chain([DType::F32, DType::F64].into_iter().flat_map(of_real))
}

pub(super) fn score(cuda: &Cuda, plan: &CtcLossPlan, logits: &View, workspace: &Workspace) -> Result<()> {
    let (dtype, arguments) =
        (plan.logits.dtype(), ScoreArguments { frames: Frames::new(plan, workspace), logits: logits.into() });
    let mapping = Mapping::choose(dtype, plan.vocabulary().classes);
    cuda.launch(&score_kernel(dtype, mapping), mapping.blocks_of_one_pass(plan.batch().nodes()), THREADS, &arguments)
}

pub(super) fn sweep(cuda: &Cuda, plan: &CtcLossPlan, workspace: &Workspace) -> Result<()> {
    let (batch, frames) = (plan.batch(), Frames::new(plan, workspace));
    if batch.nodes() == 0 {
        return Ok(());
    }
    let (real, with_gradient) = (plan.logits.dtype().accumulator(), plan.options.loss.with_gradient);
    // Strips are equally wide, so that one label more than fills a strip does not double the sweep's time.
    let (forms, columns) = (strip_forms(real), batch.max_labels as u32 + 1);
    let widest = forms[forms.len() - 1];
    let threads = columns.div_ceil(columns.div_ceil(widest)).next_multiple_of(WARP as u32);
    let [first, second] = sweep_kernels(real, forms.iter().copied().find(|&form| form >= threads).unwrap_or(widest));
    cuda.launch(&first, batch.items * (2 + usize::from(with_gradient)), threads, &frames)?;
    // Without a gradient, one warp finds the total.
    let (blocks, threads) = if with_gradient { (batch.items * 2, threads) } else { (batch.items, WARP as u32) };
    cuda.launch(&second, blocks, threads, &frames)
}

pub(super) fn finish(cuda: &Cuda, plan: &CtcLossPlan, loss: &mut ViewMut, workspace: &mut Workspace) -> Result<()> {
    let (loss, rows) = (Some((&plan.options.loss, loss)), plan.batch().nodes());
    if rows == 0 || !plan.options.loss.with_gradient {
        return cuda.finish(loss, workspace);
    }
    let arguments =
        CollectArguments { frames: Frames::new(plan, workspace), finish: FinishArguments::new(cuda, loss, workspace) };
    let blocks = 1 + rows.div_ceil(REDUCE_THREADS as usize / WARP);
    cuda.launch(&collect_kernel(plan.logits.dtype().accumulator()), blocks, REDUCE_THREADS, &arguments)
}

pub(super) fn gradient(
    cuda: &Cuda,
    plan: &CtcLossPlan,
    logits: &View,
    upstream: &View,
    gradient: &View,
    workspace: &Workspace,
) -> Result<()> {
    let FrameSpans { shape, minor_axis, is_time_major, is_flat } = FrameSpans::of(cuda, logits, gradient);
    let arguments = GradientArguments {
        frames: Frames::new(plan, workspace),
        logits: logits.into(),
        gradient: gradient.into(),
        upstream: upstream.into(),
        shape,
        minor_axis,
        is_time_major: is_time_major.into(),
        skip_nan: plan.options.loss.skip_nan.into(),
    };
    let kernel = gradient_kernel(plan.logits.dtype(), is_flat);
    cuda.launch(&kernel, shape.blocks(), SPAN_THREADS, &arguments)
}
