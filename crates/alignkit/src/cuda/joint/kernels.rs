//! The joiner's kernels, their arguments, and the choice among their variants.

use super::geometry::{RESIDENT_DEPTHS, pieces};
use crate::cuda::arguments::Strided;
use crate::cuda::batch::REDUCE_THREADS;
use crate::cuda::rnnt::DeviceLattice;
use crate::cuda::runtime::kernel::{Kernel, Parameter, Variant};
use crate::{DType, View};

pub(crate) const TILE_THREADS: u32 = 256;
pub(crate) const MARK_THREADS: u32 = 256;
/// Of the kernels that have no tiles.
pub(super) const THREADS: u32 = 128;
/// The shared memory of `feed.cuh`: nearly all that Hopper has, and what every supported GPU has.
pub(crate) const BULK_RING_BYTES: u32 = 224 << 10;
pub(crate) const THREAD_RING_BYTES: u32 = 64 << 10;
const BARRIER_BYTES: u32 = 128;
const PRODUCER_THREADS: u32 = 128;

/// `AnyTensor` in `joiner.cuh`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct AnyTensor {
    tensor: Strided,
    dtype: i64,
}

impl From<&View<'_>> for AnyTensor {
    fn from(view: &View) -> Self {
        Self { tensor: view.into(), dtype: view.layout().dtype() as i64 }
    }
}

/// `Joiner` in `joiner.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct DeviceJoiner {
    pub lattice: DeviceLattice,
    pub copies: [u64; 4],
    pub device_seed: u64,
    pub host_seed: u64,
    pub keep_scale: f64,
    pub logit_scale: f32,
    pub classes: i32,
    pub blank: i32,
    pub depth: i32,
    pub class_atoms: i32,
    pub depth_atoms: i32,
    pub activation: i32,
    pub drop_below: i32,
    pub has_dropout: i32,
}

#[repr(C)]
pub(super) struct CopyArguments {
    pub joiner: DeviceJoiner,
    pub inputs: [AnyTensor; 4],
    pub first_nodes: u64,
    pub predictor_sums: u64,
}

#[repr(C)]
pub(super) struct ScoreArguments {
    pub joiner: DeviceJoiner,
    pub first_nodes: u64,
}

/// `Backward` in `backward.cuh`.
#[repr(C)]
pub(super) struct Backward {
    pub joiner: DeviceJoiner,
    pub upstream: Strided,
    pub gradients: [AnyTensor; 4],
    pub live: [u64; 5],
    pub chunk_data: [u64; 3],
    pub sums: [u64; 4],
    pub bound: f64,
    pub label_boost: f64,
    pub skip_below: f64,
    pub has_bound: i32,
    pub skip_nan: i32,
    pub words_per_frame: i32,
    pub word_count: i32,
    pub splits: i32,
    pub chunk_rows: i32,
}

/// The kernels of one problem on one GPU.
#[derive(Clone, Copy)]
pub(super) struct Kernels {
    dtype: DType,
    is_tf32: bool,
    has_warpgroups: bool,
    resident: usize,
    pieces: usize,
}

impl Kernels {
    pub fn choose(dtype: DType, depth_atoms: usize, is_tf32: bool, is_hopper: bool) -> Self {
        let has_warpgroups = is_hopper && dtype.size() == 2;
        let resident = if has_warpgroups && RESIDENT_DEPTHS.contains(&depth_atoms) { depth_atoms } else { 0 };
        Self { dtype, is_tf32, has_warpgroups, resident, pieces: pieces(dtype, depth_atoms, has_warpgroups) }
    }

    fn product<A>(self, header: &'static str, function: &'static str, atoms: &[usize]) -> Kernel<A> {
        let types = [Parameter::Type(self.dtype), Parameter::Number(self.is_tf32.into())];
        let parameters: Vec<_> =
            types.into_iter().chain(atoms.iter().map(|&atoms| Parameter::Number(atoms as u32))).collect();
        let (threads, shared_bytes) = match self.has_warpgroups {
            true => (TILE_THREADS + PRODUCER_THREADS, BULK_RING_BYTES + BARRIER_BYTES),
            false => (TILE_THREADS, THREAD_RING_BYTES),
        };
        Kernel::new(header, function, &parameters, threads).with_shared_bytes(shared_bytes)
    }

    fn plain<A>(self, header: &'static str, function: &'static str) -> Kernel<A> {
        Kernel::new(header, function, &[Parameter::Type(self.dtype)], THREADS)
    }

    pub fn copy(self) -> Kernel<CopyArguments> {
        self.plain("joint/copy.cuh", "joint_copy")
    }

    pub fn score(self) -> Kernel<ScoreArguments> {
        self.product("joint/score.cuh", "joint_score", &[self.resident])
    }

    /// Marking, counting and listing the live nodes.
    pub fn live(self) -> [Kernel<Backward>; 3] {
        let (real, is_f16) =
            (Parameter::Type(self.dtype.accumulator()), Parameter::Number((self.dtype == DType::F16).into()));
        [
            Kernel::new("joint/live.cuh", "joint_mark", &[real], MARK_THREADS),
            Kernel::new("joint/live.cuh", "joint_count", &[real, is_f16], REDUCE_THREADS),
            Kernel::new("joint/live.cuh", "joint_list", &[], THREADS),
        ]
    }

    pub fn chunks(self) -> Kernel<Backward> {
        self.product("joint/chunks.cuh", "joint_chunks", &[self.resident, self.pieces]).cooperative()
    }

    /// For the layer, and for the inputs.
    pub fn results(self) -> [Kernel<Backward>; 2] {
        ["joint_layer_results", "joint_input_results"].map(|function| self.plain("joint/results.cuh", function))
    }
}

pub(in crate::cuda) fn variants(is_hopper: bool) -> impl Iterator<Item = Variant> {
    let types = DType::FLOATS.map(|dtype| (dtype, false)).into_iter().chain([(DType::F32, true)]);
    // Deeper ones differ only in their pieces, which these cover.
    let depths = || RESIDENT_DEPTHS.into_iter().chain([12, 15]);
    let all = types
        .flat_map(move |(dtype, is_tf32)| depths().map(move |atoms| Kernels::choose(dtype, atoms, is_tf32, is_hopper)));
    all.flat_map(|kernels| {
        let backward = kernels.live().into_iter().chain([kernels.chunks()]).chain(kernels.results());
        backward.map(|kernel| kernel.variant).chain([kernels.copy().variant, kernels.score().variant])
    })
}
