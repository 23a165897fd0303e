//! The CUDA back end, and what there is to know about the machine's GPUs.
//!
//! Building needs no CUDA toolkit. The driver and NVRTC (CUDA 12 or 13) are loaded on first use, and each kernel is
//! compiled when first launched and kept in [`cache_folder`].

mod arguments;
mod batch;
mod constants;
mod ctc;
mod decode;
mod graph;
mod inventory;
pub(crate) mod joint;
mod monotonic;
mod pruned;
mod rnnt;
mod row_gradient;
mod row_sum;
mod runtime;
mod short_rows;
mod sources;
pub(crate) mod transducer;

use std::ffi::c_void;

pub use inventory::{DriverInfo, GpuInfo, NvrtcInfo, driver_info, nvrtc_info};
pub use runtime::cache::cache_folder;
pub use runtime::gpu::take_fault;
pub use runtime::search::add_library_folder;

use crate::Result;
use crate::driver::context::Shared;
use crate::driver::library::Driver;
use runtime::gpu::Gpu;
use runtime::kernel::{Kernel, images};
use runtime::target::Target;

/// The number of NVIDIA GPUs, or an error that says what to install.
pub fn device_count() -> Result<usize> {
    Driver::get()?.device_count()
}

/// Compiles every kernel for compute capability `architecture` (90 for sm_90) into the cache, on all cores,
/// and returns their number. This needs NVRTC but no GPU, so it can fill the cache of an image ahead of time. Only a
/// joiner that has two of these is left to its first call: `hat`, a gated activation, and windows or log-probabilities.
pub fn compile_all(architecture: u32) -> Result<usize> {
    let (target, mut variants) = (Target::new(architecture)?, Vec::new());
    let of_joiner = joint::variants(target);
    for variant in batch::variants()
        .into_iter()
        .chain(rnnt::variants())
        .chain(of_joiner)
        .chain(pruned::variants())
        .chain(monotonic::variants())
        .chain(ctc::variants())
        .chain(graph::variants())
        .chain(decode::variants())
        .chain(transducer::variants(target.is_hopper()))
    {
        if !variants.contains(&variant) {
            variants.push(variant);
        }
    }
    Ok(images(&variants, target)?.len())
}

/// A stream on a GPU. Only [`Backend::cuda`](crate::Backend::cuda) makes one, under its contract.
#[derive(Clone, Debug)]
pub(crate) struct Cuda {
    gpu: &'static Gpu,
    stream: Shared,
    pub validate: bool,
}

impl Cuda {
    pub fn new(ordinal: usize, stream: *mut c_void) -> Result<Self> {
        Ok(Self { gpu: Gpu::get(ordinal)?, stream: Shared(stream), validate: false })
    }

    pub fn ordinal(&self) -> usize {
        self.gpu.context.ordinal
    }

    /// Of the whole GPU, which is all that tuning needs.
    fn multiprocessors(&self) -> usize {
        self.gpu.context.multiprocessors
    }

    /// The most blocks that can be resident at once, if each takes a whole multiprocessor.
    fn resident_blocks(&self) -> Result<usize> {
        // SAFETY: the stream is this GPU's.
        unsafe { self.gpu.context.multiprocessors_of(self.stream) }
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is this GPU's, and nothing is copied.
        unsafe { self.gpu.context.download(self.stream, 0, &mut []) }
    }

    /// For the stages, whose arguments come from tensors that a plan has checked.
    fn launch<A>(&self, kernel: &Kernel<A>, blocks: usize, threads: u32, arguments: &A) -> Result<()> {
        // SAFETY: the kernels stay inside checked tensors, and `Backend::cuda` promises that those stay valid.
        unsafe { self.gpu.launch(self.stream, kernel, blocks, threads, arguments) }
    }
}
