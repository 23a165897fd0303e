//! The launchers of `additive.cuh`.

use crate::cuda::arguments::Strided;
use crate::cuda::rnnt::DeviceLattice;
use crate::cuda::runtime::kernel::{Kernel, Parameter, Variant};
use crate::cuda::{Cuda, WARP};
use crate::ops::pruned::spec::{OWN_SUMS, PRIOR};
use crate::ops::pruned::{Additive, AdditiveStages};
use crate::ops::workspace::Workspace;
use crate::{Addends, DType, Result, View, ViewMut};

pub(crate) const ADDITIVE_THREADS: usize = 128;
/// The side of the square of nodes that a warp scores.
pub(crate) const ADDITIVE_SQUARE: usize = 4;
/// The classes of one thread's gradients.
pub(crate) const ADDITIVE_DEPTH: usize = 4;
const WARPS: usize = ADDITIVE_THREADS / WARP;
const ENCODER: usize = 0;
const PREDICTOR: usize = 1;
const FUNCTIONS: [&str; 4] = ["additive_own_sums", "additive_prior", "additive_score", "additive_gradient"];

#[derive(Clone, Copy)]
#[repr(C)]
struct AdditiveArguments {
    lattice: DeviceLattice,
    addends: [Strided; 2],
    gradients: [Strided; 2],
    upstream: Strided,
    own_sums: u64,
    prior: u64,
    joint_scale: f64,
    own_scales: [f64; 2],
    skip_below: f64,
    classes: i32,
    blank: i32,
    skip_nan: i32,
    side: i32,
    prior_counts_padding: i32,
}

/// The kernels of [`FUNCTIONS`].
fn kernels(dtype: DType) -> [Kernel<AdditiveArguments>; 4] {
    FUNCTIONS.map(|function| {
        let threads = if function == FUNCTIONS[1] { WARP * WARP } else { ADDITIVE_THREADS };
        Kernel::new("pruned/additive.cuh", function, &[Parameter::Type(dtype)], threads as u32)
    })
}

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    DType::FLOATS.into_iter().flat_map(kernels).map(|kernel| kernel.variant)
}

impl AdditiveArguments {
    fn new(additive: &Additive, addends: &Addends<View>, workspace: &Workspace) -> Self {
        let ([own_sums, prior], vocabulary) = (workspace.regions([&OWN_SUMS, &PRIOR]), additive.lattice.vocabulary());
        Self {
            lattice: DeviceLattice::new(&additive.lattice, workspace),
            addends: [&addends.encoder, &addends.predictor].map(Strided::from),
            gradients: Default::default(),
            upstream: Strided::default(),
            own_sums,
            prior,
            joint_scale: additive.joint_scale,
            own_scales: [additive.own_scales.encoder, additive.own_scales.predictor],
            skip_below: additive.skip_below,
            classes: vocabulary.classes as i32,
            blank: vocabulary.blank as i32,
            skip_nan: additive.skip_nan.into(),
            side: 0,
            prior_counts_padding: additive.prior_counts_padding.into(),
        }
    }

    fn launch(self, cuda: &Cuda, kernel: &Kernel<Self>, side: usize, blocks: usize) -> Result<()> {
        cuda.launch(kernel, blocks, kernel.variant.max_threads, &Self { side: side as i32, ..self })
    }
}

/// The rows of each side, with their padding.
fn rows(additive: &Additive) -> [usize; 2] {
    let batch = additive.lattice.batch();
    [batch.max_frames, additive.width].map(|per_item| batch.items * per_item)
}

impl AdditiveStages for Cuda {
    fn score_addends(&self, additive: &Additive, addends: &Addends<View>, workspace: &mut Workspace) -> Result<()> {
        let (arguments, batch) = (AdditiveArguments::new(additive, addends, workspace), additive.lattice.batch());
        let ([own_sums, prior, score, _], rows) = (kernels(additive.lattice.dtype), rows(additive));
        if arguments.own_scales != [0.0; 2] {
            arguments.launch(self, &own_sums, PREDICTOR, rows[PREDICTOR].div_ceil(WARPS))?;
        }
        if arguments.own_scales[ENCODER] > 0.0 {
            arguments.launch(self, &prior, PREDICTOR, batch.vocabulary().classes.div_ceil(WARP))?;
            arguments.launch(self, &own_sums, ENCODER, rows[ENCODER].div_ceil(WARPS))?;
        }
        let squares =
            batch.items * batch.max_frames.div_ceil(ADDITIVE_SQUARE) * additive.width.div_ceil(ADDITIVE_SQUARE);
        arguments.launch(self, &score, ENCODER, squares.div_ceil(WARPS))
    }

    fn addend_gradients(
        &self,
        additive: &Additive,
        addends: &Addends<View>,
        upstream: &View,
        gradients: &mut Addends<ViewMut>,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let gradients = [&gradients.encoder, &gradients.predictor].map(|gradient| gradient.as_view().into());
        let arguments = AdditiveArguments {
            gradients,
            upstream: upstream.into(),
            ..AdditiveArguments::new(additive, addends, workspace)
        };
        let ([_, prior, _, gradient], classes) =
            (kernels(additive.lattice.dtype), additive.lattice.vocabulary().classes);
        let blocks = rows(additive).map(|rows| rows * classes.div_ceil(ADDITIVE_THREADS * ADDITIVE_DEPTH));
        arguments.launch(self, &gradient, ENCODER, blocks[ENCODER])?;
        if arguments.own_scales[ENCODER] > 0.0 {
            arguments.launch(self, &prior, ENCODER, classes.div_ceil(WARP))?;
        }
        arguments.launch(self, &gradient, PREDICTOR, blocks[PREDICTOR])
    }
}
