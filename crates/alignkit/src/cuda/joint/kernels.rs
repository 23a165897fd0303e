//! The joiner's kernels, their arguments, and the choice among their variants.

use super::geometry::{CLASS_GROUP, Group, RESIDENT_DEPTHS, depth_atoms, pieces};
use crate::cuda::arguments::{AnyTensor, Strided};
use crate::cuda::constants::{
    BULK_RING_BYTES, MARK_FRAMES, REDUCE_THREADS, THREAD_RING_BYTES, TILE_THREADS, WARP, WIDE_RING_BYTES,
};
use crate::cuda::rnnt::{DeviceGradientOptions, DeviceLattice, SOFTMAXES};
use crate::cuda::runtime::kernel::{Kernel, Parameter, Variant};
use crate::cuda::runtime::mirror::Mirror;
use crate::cuda::runtime::mirror::device_structs;
use crate::cuda::runtime::target::Target;
use crate::ops::joint::{Joint, Pass};
use crate::ops::rnnt::Normaliser;
use crate::{Activation, DType};

/// Of the kernels that have no tiles.
pub(super) const THREADS: u32 = 128;
const BARRIER_BYTES: u32 = 128;
const PRODUCER_THREADS: u32 = 128;
/// The most groups of classes that the kernels in `few/` take: an atom's.
const MAX_FEW_GROUPS: usize = 2;

device_structs! {
    /// `Joiner` in `joiner.cuh`.
    #[derive(Clone, Copy)]
    pub(super) struct DeviceJoiner {
        pub lattice: DeviceLattice,
        pub encoder_data: u64,
        pub predictor_data: u64,
        pub weight_data: u64,
        pub bias_data: u64,
        pub device_seed: u64,
        pub host_seed: u64,
        pub keep_scale: f64,
        pub negative_slope: f64,
        pub logit_scale: f32,
        pub narrow_negative_slope: f32,
        pub classes: i32,
        pub blank: i32,
        pub depth: i32,
        pub class_atoms: i32,
        pub depth_atoms: i32,
        pub activation: i32,
        pub drop_below: i32,
        pub has_dropout: i32,
        pub has_few_classes: i32,
        pub gap_mask: i32,
    }

    pub(super) struct CopyArguments {
        pub joiner: DeviceJoiner,
        pub encoder: AnyTensor,
        pub predictor: AnyTensor,
        pub weight: AnyTensor,
        pub bias: AnyTensor,
        pub first_nodes: u64,
        pub predictor_sums: u64,
        pub is_tf32: i64,
    }

    pub(super) struct ScoreArguments {
        pub joiner: DeviceJoiner,
        pub first_nodes: u64,
        pub label_scores: Strided,
        pub blank_scores: Strided,
    }

    pub(super) struct UpstreamArguments {
        pub lattice: DeviceLattice,
        pub label_upstream: Strided,
        pub blank_upstream: Strided,
    }

    /// `Backward` in `backward.cuh`.
    pub(super) struct Backward {
        pub joiner: DeviceJoiner,
        pub upstream: Strided,
        pub encoder_gradient: AnyTensor,
        pub predictor_gradient: AnyTensor,
        pub weight_gradient: AnyTensor,
        pub bias_gradient: AnyTensor,
        pub words: u64,
        pub group_starts: u64,
        pub live_nodes: u64,
        pub gains: u64,
        pub summary: u64,
        pub hidden_data: u64,
        pub logit_gradient_data: u64,
        pub sum_gains_data: u64,
        pub carry_data: u64,
        pub predictor_sums_data: u64,
        pub weight_sums_data: u64,
        pub bias_sums_data: u64,
        pub options: DeviceGradientOptions,
        pub has_bound: i32,
        pub skip_nan: i32,
        pub words_per_frame: i32,
        pub word_count: i32,
        pub splits: i32,
        pub chunk_rows: i32,
    }
}

/// What a joiner's products are compiled for, apart from their types and sizes.
#[derive(Clone, Copy)]
pub(super) struct Form {
    normaliser: Normaliser,
    activation: Activation,
    has_dropout: bool,
    /// Whether the forward pass has no windows, and writes only to the lattice.
    is_plain: bool,
}

impl Form {
    pub fn of(joint: &Joint) -> Self {
        let Joint { lattice, activation, .. } = joint;
        let is_plain = lattice.batch().windows.is_none() && !joint.returns_scores;
        Self { normaliser: lattice.normaliser, activation: *activation, has_dropout: joint.dropout.is_some(), is_plain }
    }
}

/// The kernels of one problem on one GPU.
#[derive(Clone, Copy)]
pub(super) struct Kernels {
    dtype: DType,
    pub is_tf32: bool,
    has_warpgroups: bool,
    has_wide_ring: bool,
    resident: usize,
    pub group: Group,
    /// The groups of classes, if they are few enough for the kernels in `few/`.
    pub few_groups: Option<usize>,
}

impl Kernels {
    pub fn of(joint: &Joint, target: Target) -> Self {
        let dtype = joint.lattice.dtype;
        Self::choose(dtype, joint.classes(), depth_atoms(dtype, joint.depth), joint.allows_tf32, target)
    }

    fn choose(dtype: DType, classes: usize, depth_atoms: usize, is_tf32: bool, target: Target) -> Self {
        let (is_tf32, has_warpgroups) =
            (is_tf32 && target.is_ampere_or_newer(), target.is_hopper() && dtype.size() == 2);
        let resident = if has_warpgroups && RESIDENT_DEPTHS.contains(&depth_atoms) { depth_atoms } else { 0 };
        // See `Multiplier::add`. Turing lacks the shared memory for two tiles.
        let is_paired = !has_warpgroups && target.is_ampere_or_newer() && (dtype.size() == 2 || is_tf32);
        let group = Group { tiles: if is_paired { 2 } else { 1 }, pieces: pieces(dtype, depth_atoms, has_warpgroups) };
        let few_groups = Some(classes.div_ceil(CLASS_GROUP))
            .filter(|&groups| groups <= MAX_FEW_GROUPS && dtype.size() == 2 && target.is_ampere_or_newer());
        Self { dtype, is_tf32, has_warpgroups, has_wide_ring: target.is_ampere_or_newer(), resident, group, few_groups }
    }

    /// The blocks of `score` or of `chunks` that share a multiprocessor.
    pub fn blocks_each(self, pass: Pass) -> usize {
        match (self.few_groups, pass) {
            (None, _) => 1,
            (Some(1), Pass::Forward) => 3,
            _ => 2,
        }
    }

    /// The product of a pass, if there are few classes.
    fn few<A: Mirror>(self, header: &'static str, function: &'static str, pass: Pass) -> Option<Kernel<A>> {
        let parameters = [Parameter::Type(self.dtype), Parameter::Number(self.few_groups? as u32)];
        Some(Kernel::new(header, function, &parameters, TILE_THREADS).with_min_blocks(self.blocks_each(pass) as u32))
    }

    /// `ring_bytes` is the shared memory that it needs without warpgroups.
    fn product<A: Mirror>(self, header: &'static str, function: &'static str, ring_bytes: u32) -> Kernel<A> {
        let [is_tf32, resident, tiles] =
            [self.is_tf32.into(), self.resident as u32, self.group.tiles as u32].map(Parameter::Number);
        let parameters = [Parameter::Type(self.dtype), is_tf32, resident, tiles];
        let (threads, shared_bytes) = match self.has_warpgroups {
            true => (TILE_THREADS + PRODUCER_THREADS, BULK_RING_BYTES + BARRIER_BYTES),
            false => (TILE_THREADS, ring_bytes),
        };
        Kernel::new(header, function, &parameters, threads).with_shared_bytes(shared_bytes)
    }

    fn plain<A: Mirror>(self, header: &'static str, function: &'static str) -> Kernel<A> {
        Kernel::new(header, function, &[Parameter::Type(self.dtype)], THREADS)
    }

    pub fn copy(self) -> Kernel<CopyArguments> {
        self.plain("joint/copy.cuh", "joint_copy")
    }

    /// The family in `activation.cuh`. The usual joiners have their own, but only for the usual loss, and only
    /// where that is faster: not where Hopper forms the activations again for each step.
    fn family(self, form: Form, is_plain: bool) -> Parameter {
        let gains = self.resident > 0 || self.group.tiles > 1 || self.few_groups.is_some();
        let is_usual = is_plain && form.normaliser == Normaliser::LogSoftmax && gains;
        Parameter::Name(match (form.activation, form.has_dropout) {
            (Activation::Tanh, false) if is_usual => "Tanh",
            (Activation::Tanh, true) if is_usual => "DroppedTanh",
            (Activation::Relu, false) if is_usual => "Relu",
            (Activation::Relu, true) if is_usual => "DroppedRelu",
            (activation, _) if activation.is_gated() => "Gated",
            _ => "Ungated",
        })
    }

    pub fn score(self, form: Form) -> Kernel<ScoreArguments> {
        let few = self.few("joint/few/score.cuh", "joint_few_score", Pass::Forward);
        let kernel = few.unwrap_or_else(|| self.product("joint/score.cuh", "joint_score", THREAD_RING_BYTES));
        kernel
            .with(form.normaliser)
            .with(self.family(form, form.is_plain))
            .with(Parameter::Number(form.is_plain.into()))
    }

    /// For the items, and for the nodes.
    pub fn upstream(self) -> [Kernel<UpstreamArguments>; 2] {
        let real = Parameter::Type(self.dtype.accumulator());
        [
            Kernel::new("joint/upstream.cuh", "open_items", &[], THREADS),
            Kernel::new("joint/upstream.cuh", "take_upstream", &[real], THREADS),
        ]
    }

    /// Marking, counting and listing the live nodes.
    pub fn live(self) -> [Kernel<Backward>; 3] {
        let (real, is_f16) =
            (Parameter::Type(self.dtype.accumulator()), Parameter::Number((self.dtype == DType::F16).into()));
        [
            Kernel::new("joint/live.cuh", "joint_mark", &[real], (MARK_FRAMES * WARP) as u32),
            Kernel::new("joint/live.cuh", "joint_count", &[real, is_f16], REDUCE_THREADS),
            Kernel::new("joint/live.cuh", "joint_list", &[], THREADS),
        ]
    }

    pub fn chunks(self, form: Form) -> Kernel<Backward> {
        let ring_bytes = if self.has_wide_ring { WIDE_RING_BYTES } else { THREAD_RING_BYTES };
        let kernel = self.few("joint/few/chunks.cuh", "joint_few_chunks", Pass::Backward).unwrap_or_else(|| {
            self.product("joint/chunks.cuh", "joint_chunks", ring_bytes)
                .with(Parameter::Number(self.group.pieces as u32))
                .with_call()
        });
        kernel.with(form.normaliser).with(self.family(form, true)).cooperative()
    }

    /// For the layer, and for the inputs.
    pub fn results(self) -> [Kernel<Backward>; 2] {
        ["joint_layer_results", "joint_input_results"].map(|function| self.plain("joint/results.cuh", function))
    }
}

pub(in crate::cuda) fn variants(target: Target) -> impl Iterator<Item = Variant> {
    let types = DType::FLOATS.map(|dtype| (dtype, false)).into_iter().chain([(DType::F32, true)]);
    // Deeper ones differ only in their pieces, which these cover.
    let depths = RESIDENT_DEPTHS.into_iter().chain([12, 15]).map(|atoms| (usize::MAX, atoms));
    let sizes = depths.chain((1..=MAX_FEW_GROUPS).map(|groups| (groups * CLASS_GROUP, RESIDENT_DEPTHS[0])));
    let all = types.flat_map(move |(dtype, is_tf32)| {
        sizes.clone().map(move |(classes, atoms)| Kernels::choose(dtype, classes, atoms, is_tf32, target))
    });
    all.flat_map(|kernels| {
        let backward = kernels.live().into_iter().chain(kernels.results());
        // The normaliser, the family and a pass's extras share no code, so each is listed with the others' usual form.
        let usual = Form {
            normaliser: Normaliser::LogSoftmax,
            activation: Activation::Tanh,
            has_dropout: false,
            is_plain: true,
        };
        let activations = [Activation::Tanh, Activation::Relu, Activation::Sigmoid, Activation::Gelu];
        let families =
            activations.map(|activation| [false, true].map(|has_dropout| Form { activation, has_dropout, ..usual }));
        let forms =
            SOFTMAXES.map(|normaliser| Form { normaliser, ..usual }).into_iter().chain(families.into_iter().flatten());
        let products = forms.flat_map(move |form| [kernels.score(form).variant, kernels.chunks(form).variant]);
        let upstream = kernels.upstream().map(|kernel| kernel.variant);
        backward
            .map(|kernel| kernel.variant)
            .chain(upstream)
            .chain([kernels.copy().variant])
            .chain(products)
            .chain([kernels.score(Form { is_plain: false, ..usual }).variant])
    })
}
