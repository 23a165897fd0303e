//! The launchers of `gradient.cuh`.

use super::lattice::{DeviceLattice, short_rows, tiles};
use crate::cuda::Cuda;
use crate::cuda::arguments::{Divisor, Strided};
use crate::cuda::row_gradient::{SPAN_THREADS, SpanShape, is_flat};
use crate::cuda::runtime::kernel::{Kernel, Parameter, Variant};
use crate::cuda::short_rows::{SHORT_THREADS, ShortRows, ShortShape};
use crate::ops::rnnt::{Columns, Lattice, NodeValues, RowWeights};
use crate::ops::workspace::Workspace;
use crate::{DType, Result, View};

const HEADER: &str = "rnnt/gradient.cuh";
const THREADS: u32 = 128;

#[repr(C)]
struct LogitGradientArguments {
    lattice: DeviceLattice,
    logits: Strided,
    gradient: Strided,
    upstream: Strided,
    score_upstreams: [Strided; 2],
    bound: f64,
    label_boost: f64,
    skip_below: f64,
    spans: SpanShape,
    tiles: ShortShape,
    blank: i32,
    is_fused: i32,
    skip_nan: i32,
    is_hat: i32,
    are_durations: i32,
    extra_columns: Columns,
}

#[repr(C)]
struct NodeValuesArguments {
    lattice: DeviceLattice,
    outputs: [Strided; 2],
    upstream: Strided,
    count: i64,
    frames: Divisor,
    width: Divisor,
    values: i32,
    skip_nan: i32,
}

fn logits_kernel(dtype: DType, is_flat: bool) -> Kernel<LogitGradientArguments> {
    Kernel::new(HEADER, "logit_gradient", &[Parameter::Type(dtype), Parameter::Number(is_flat.into())], SPAN_THREADS)
}

fn short_kernel(form: ShortRows) -> Kernel<LogitGradientArguments> {
    form.kernel(HEADER, "short_logit_gradient")
}

fn nodes_kernel(dtype: DType) -> Kernel<NodeValuesArguments> {
    Kernel::new(HEADER, "node_values", &[Parameter::Type(dtype)], THREADS)
}

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    DType::FLOATS
        .into_iter()
        .flat_map(|dtype| {
            [logits_kernel(dtype, true).variant, logits_kernel(dtype, false).variant, nodes_kernel(dtype).variant]
        })
        .chain(ShortRows::all().map(|form| short_kernel(form).variant))
}

pub(super) fn logits(
    cuda: &Cuda,
    lattice: &Lattice,
    logits: &View,
    weights: RowWeights,
    gradient: &View,
    workspace: &Workspace,
) -> Result<()> {
    let vocabulary = lattice.vocabulary();
    let mut arguments = LogitGradientArguments {
        lattice: DeviceLattice::new(lattice, workspace),
        logits: logits.into(),
        gradient: gradient.into(),
        upstream: Strided::default(),
        score_upstreams: Default::default(),
        bound: f64::INFINITY,
        label_boost: 1.0,
        skip_below: 0.0,
        spans: SpanShape::of(gradient.layout(), cuda.gpu.multiprocessors),
        tiles: tiles(lattice, logits, Some(gradient)),
        blank: vocabulary.blank as i32,
        is_fused: lattice.fused_log_softmax.into(),
        skip_nan: 0,
        is_hat: lattice.is_hat().into(),
        are_durations: lattice.has_durations().into(),
        extra_columns: lattice.jumps.as_ref().map(|jumps| jumps.columns).unwrap_or_default(),
    };
    match weights {
        RowWeights::Given(upstream) => {
            arguments.score_upstreams = [&upstream.label, &upstream.blank].map(Strided::from)
        }
        RowWeights::Posteriors { upstream, options, skip_nan } => {
            super::share_out(cuda, lattice, &options, workspace)?;
            arguments.upstream = upstream.into();
            arguments.bound = options.clamp.unwrap_or(f64::INFINITY);
            arguments.label_boost += options.fastemit_lambda;
            arguments.skip_below = options.skip_below;
            arguments.skip_nan = skip_nan.into();
        }
    }
    if let Some(form) = short_rows(lattice) {
        return cuda.launch(&short_kernel(form), arguments.tiles.blocks(), SHORT_THREADS, &arguments);
    }
    cuda.launch(
        &logits_kernel(lattice.dtype, [logits, gradient].iter().all(|tensor| is_flat(tensor, tensor.layout()))),
        arguments.spans.blocks(),
        SPAN_THREADS,
        &arguments,
    )
}

pub(super) fn node_values(
    cuda: &Cuda,
    lattice: &Lattice,
    values: NodeValues,
    outputs: [&View; 2],
    workspace: &Workspace,
) -> Result<()> {
    let layout = outputs[0].layout();
    let (values, upstream, skip_nan) = match values {
        NodeValues::Background => (0, Strided::default(), false),
        NodeValues::Gradient { upstream, skip_nan } => (1, upstream.into(), skip_nan),
        NodeValues::Posteriors => (2, Strided::default(), false),
        NodeValues::Sweeps => (3, Strided::default(), false),
    };
    let arguments = NodeValuesArguments {
        lattice: DeviceLattice::new(lattice, workspace),
        outputs: outputs.map(Strided::from),
        upstream,
        count: layout.count() as i64,
        frames: Divisor::of(layout.shape()[1]),
        width: Divisor::of(layout.shape()[2]),
        values,
        skip_nan: skip_nan.into(),
    };
    cuda.launch(&nodes_kernel(layout.dtype()), layout.count().div_ceil(THREADS as usize), THREADS, &arguments)
}
