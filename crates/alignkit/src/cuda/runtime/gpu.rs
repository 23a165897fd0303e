use std::ffi::{CString, c_int};
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError, RwLock};

use super::kernel::{Kernel, Variant, images};
use super::mailbox::Mailbox;
use super::target::{OLDEST_ARCHITECTURE, Target};
use crate::driver::context::{Context, Shared};
use crate::driver::library::{LaunchAttribute, LaunchConfig, call};
use crate::{Error, Fault, Result};

const MAX_BLOCKS: usize = i32::MAX as usize;
const MAX_DYNAMIC_SHARED_BYTES: c_int = 8;
/// The first driver that can capture overlapping launches into a graph.
const OVERLAPPING_DRIVER: c_int = 12_030;

/// A GPU and the kernels loaded into it. It is never freed.
pub(crate) struct Gpu {
    pub context: Context,
    pub mailbox: Mailbox,
    pub target: Target,
    overlaps_launches: bool,
    functions: RwLock<Vec<(Variant, Shared)>>,
}

impl std::fmt::Debug for Gpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.context.fmt(f)
    }
}

static OPENED: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());

/// The first bad label or length that GPU `ordinal` has met since the last call, if any. This does not wait, so it
/// knows only of work that has finished. The item's loss was NaN and its gradient zero.
pub fn take_fault(ordinal: usize) -> Option<Fault> {
    Gpu::if_opened(ordinal)?.mailbox.take()
}

impl Gpu {
    fn if_opened(ordinal: usize) -> Option<&'static Self> {
        OPENED.lock().unwrap_or_else(PoisonError::into_inner).iter().copied().find(|gpu| gpu.context.ordinal == ordinal)
    }

    pub fn get(ordinal: usize) -> Result<&'static Self> {
        let mut opened = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = opened.iter().find(|gpu| gpu.context.ordinal == ordinal) {
            return Ok(gpu);
        }
        let gpu = Box::leak(Box::new(Self::open(ordinal)?));
        opened.push(gpu);
        Ok(gpu)
    }

    fn open(ordinal: usize) -> Result<Self> {
        let context = Context::get(ordinal)?;
        let architecture = context.driver.architecture(context.device)?;
        if architecture < OLDEST_ARCHITECTURE {
            let message = format!("cuda:{ordinal} is sm_{architecture}, but alignkit needs sm_75 (Turing) or newer");
            return Err(Error::CudaUnavailable(message));
        }
        let mailbox = context.outside_capture(|| Mailbox::new(context.driver))?;
        let target = Target::new(architecture)?;
        let overlaps_launches = target.follows_earlier_kernels() && context.driver.version() >= OVERLAPPING_DRIVER;
        Ok(Self { context, mailbox, target, overlaps_launches, functions: RwLock::default() })
    }

    fn loaded(&self, variant: &Variant) -> Option<Shared> {
        let functions = self.functions.read().unwrap_or_else(PoisonError::into_inner);
        functions.iter().find(|(loaded, _)| loaded == variant).map(|&(_, function)| function)
    }

    /// Unless `slowest` is loaded, compiles it and `others` side by side and loads them, ahead of their launches.
    pub fn load_together<I: IntoIterator<Item = Variant>>(
        &self,
        slowest: Variant,
        others: impl FnOnce() -> I,
    ) -> Result<()> {
        if self.loaded(&slowest).is_some() {
            return Ok(());
        }
        let missing: Vec<_> =
            [slowest].into_iter().chain(others()).filter(|each| self.loaded(each).is_none()).collect();
        missing
            .iter()
            .zip(images(&missing, self.target)?)
            .try_for_each(|(each, image)| self.load(each, &image).map(drop))
    }

    fn function(&self, variant: &Variant) -> Result<Shared> {
        self.loaded(variant).map_or_else(|| self.load(variant, &variant.image(self.target)?), Ok)
    }

    fn load(&self, variant: &Variant, image: &[u8]) -> Result<Shared> {
        let entry = CString::new(variant.entry()).expect("names have no NUL");
        let (mut module, mut function) = (null_mut(), null_mut());
        // SAFETY: the image is whole output of NVRTC. The module stays loaded for good.
        self.context.outside_capture(|| unsafe {
            call!(self.context.driver, cuModuleLoadData(&mut module, image.as_ptr().cast()))?;
            call!(self.context.driver, cuModuleGetFunction(&mut function, module, entry.as_ptr()))?;
            call!(
                self.context.driver,
                cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_BYTES, variant.shared_bytes as c_int)
            )
        })?;
        self.functions.write().unwrap_or_else(PoisonError::into_inner).push((*variant, Shared(function)));
        Ok(Shared(function))
    }

    /// Queues a kernel, compiling and loading it first if this is its first use. No blocks are no work.
    ///
    /// # Safety
    /// `stream` is this GPU's, and the memory that `arguments` leads the kernel to is valid until it has run.
    pub unsafe fn launch<A>(
        &self,
        stream: Shared,
        kernel: &Kernel<A>,
        blocks: usize,
        threads: u32,
        arguments: &A,
    ) -> Result<()> {
        if blocks == 0 {
            return Ok(());
        }
        if blocks > MAX_BLOCKS {
            let message = format!("{} needs {blocks} blocks, but the limit is {MAX_BLOCKS}", kernel.variant.function);
            return Err(Error::Cuda { call: "cuLaunchKernelEx", message });
        }
        let attributes: &[_] = if kernel.variant.is_cooperative {
            &[LaunchAttribute::COOPERATIVE]
        } else if self.overlaps_launches {
            &[LaunchAttribute::OVERLAPPING]
        } else {
            &[]
        };
        let config = LaunchConfig {
            grid: [blocks as u32, 1, 1],
            block: [threads, 1, 1],
            shared_bytes: kernel.variant.shared_bytes,
            stream: stream.0,
            attributes: attributes.as_ptr(),
            attribute_count: attributes.len() as u32,
        };
        let function = self.function(&kernel.variant)?.0;
        self.context.in_callers(|| {
            let mut pointers = [std::ptr::from_ref(arguments).cast_mut().cast()];
            // SAFETY: the kernel's source asserts that it takes one argument of this size, and touches no memory until
            // the kernel before it has ended; the rest is the caller's.
            unsafe {
                call!(self.context.driver, cuLaunchKernelEx(&config, function, pointers.as_mut_ptr(), null_mut()))
            }
        })
    }
}
