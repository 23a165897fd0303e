//! The launchers of `gradient.cuh`.

use super::lattice::{DeviceGradientOptions, DeviceLattice, short_rows, tiles};
use super::moves::share_out;
use super::normaliser::SOFTMAXES;
use crate::cuda::Cuda;
use crate::cuda::arguments::{Divisor, Strided};
use crate::cuda::constants::{SHORT_THREADS, SPAN_THREADS};
use crate::cuda::row_gradient::{SpanShape, has_flat_spans};
use crate::cuda::runtime::kernel::{Kernel, Parameter, Variant};
use crate::cuda::runtime::mirror::device_structs;
use crate::cuda::short_rows::{ShortRows, ShortShape};
use crate::ops::rnnt::{Classes, Lattice, NodeValues, Normaliser, RowWeights};
use crate::ops::workspace::Workspace;
use crate::{DType, Result, View};

const HEADER: &str = "rnnt/gradient.cuh";
const THREADS: u32 = 128;

device_structs! {
    struct LogitGradient {
        lattice: DeviceLattice,
        logits: Strided,
        gradient: Strided,
        upstream: Strided,
        label_upstream: Strided,
        blank_upstream: Strided,
        options: DeviceGradientOptions,
        blank: i32,
        skip_nan: i32,
    }

    struct SpanGradientArguments {
        base: LogitGradient,
        spans: SpanShape,
        jump_classes: Classes,
    }

    struct ShortGradientArguments {
        base: LogitGradient,
        tiles: ShortShape,
    }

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
}

fn span_kernel(dtype: DType, is_flat: bool, normaliser: Normaliser) -> Kernel<SpanGradientArguments> {
    let parameters = [Parameter::Type(dtype), Parameter::Number(is_flat.into()), normaliser.into()];
    Kernel::new(HEADER, "logit_gradient", &parameters, SPAN_THREADS)
}

fn short_kernel(form: ShortRows, normaliser: Normaliser) -> Kernel<ShortGradientArguments> {
    form.kernel(HEADER, "short_logit_gradient").with(normaliser)
}

fn nodes_kernel(dtype: DType) -> Kernel<NodeValuesArguments> {
    Kernel::new(HEADER, "node_values", &[Parameter::Type(dtype)], THREADS)
}

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    let of_dtype = |dtype| {
        let of_normaliser =
            move |normaliser| [true, false].map(|is_flat| span_kernel(dtype, is_flat, normaliser).variant);
        SOFTMAXES.into_iter().chain([Normaliser::Raw]).flat_map(of_normaliser).chain([nodes_kernel(dtype).variant])
    };
    let of_form = |form| SOFTMAXES.map(|normaliser| short_kernel(form, normaliser).variant);
    DType::FLOATS.into_iter().flat_map(of_dtype).chain(ShortRows::all().flat_map(of_form))
}

pub(super) fn logits(
    cuda: &Cuda,
    lattice: &Lattice,
    logits: &View,
    weights: RowWeights,
    gradient: &View,
    workspace: &Workspace,
) -> Result<()> {
    let (options, skip_nan) = weights.options();
    let [upstream, label_upstream, blank_upstream] = match weights {
        RowWeights::Given(arcs) => [None, Some(&arcs.label), Some(&arcs.blank)],
        RowWeights::Posteriors { upstream, .. } => {
            share_out(cuda, lattice, &options, workspace)?;
            [Some(upstream), None, None]
        }
    };
    let strided = |tensor: Option<&View>| tensor.map(Strided::from).unwrap_or_default();
    let base = LogitGradient {
        lattice: DeviceLattice::new(lattice, workspace),
        logits: logits.into(),
        gradient: gradient.into(),
        upstream: strided(upstream),
        label_upstream: strided(label_upstream),
        blank_upstream: strided(blank_upstream),
        options: options.into(),
        blank: lattice.vocabulary().blank as i32,
        skip_nan: skip_nan.into(),
    };
    if let Some(form) = short_rows(lattice) {
        let arguments = ShortGradientArguments { base, tiles: tiles(lattice, logits, Some(gradient)) };
        return cuda.launch(
            &short_kernel(form, lattice.normaliser),
            arguments.tiles.blocks(),
            SHORT_THREADS,
            &arguments,
        );
    }
    let arguments = SpanGradientArguments {
        base,
        spans: SpanShape::of(gradient.layout(), cuda.multiprocessors()),
        jump_classes: lattice.jumps.as_ref().map(|jumps| jumps.classes).unwrap_or_default(),
    };
    let is_flat = [logits, gradient].iter().all(|tensor| has_flat_spans(tensor, tensor.layout()));
    let kernel = span_kernel(lattice.dtype, is_flat, lattice.normaliser);
    cuda.launch(&kernel, arguments.spans.blocks(), SPAN_THREADS, &arguments)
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
