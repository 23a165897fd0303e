use std::ffi::{CString, c_int};
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError, RwLock};

use super::driver::{Driver, Handle, LaunchAttribute, LaunchConfig, call};
use super::kernel::{Kernel, Variant};
use super::mailbox::Mailbox;
use super::target::{OLDEST_ARCHITECTURE, Target};
use crate::{Error, Result};

const MAX_BLOCKS: usize = i32::MAX as usize;
const MULTIPROCESSOR_COUNT: c_int = 16;
const MAX_DYNAMIC_SHARED_BYTES: c_int = 8;
const RELAXED_CAPTURE: c_int = 2;
/// The first driver that can capture overlapping launches into a graph.
const OVERLAPPING_DRIVER: c_int = 12_030;

/// A driver handle. The driver lets any thread use them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shared(pub Handle);

// SAFETY: the driver's API is thread-safe, and the pointer is never dereferenced here.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

/// A GPU's primary context, which is also PyTorch's and JAX's, and the kernels loaded into it. It is never freed.
pub(crate) struct Gpu {
    pub driver: &'static Driver,
    pub ordinal: usize,
    pub multiprocessors: usize,
    pub mailbox: Mailbox,
    pub target: Target,
    overlaps_launches: bool,
    context: Shared,
    functions: RwLock<Vec<(Variant, Shared)>>,
}

impl std::fmt::Debug for Gpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cuda:{}", self.ordinal)
    }
}

static OPENED: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());

/// Runs `work` with `context` current. A thread may have none, as autograd's does, or another GPU's.
fn with_context<T>(driver: &Driver, context: Shared, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut current = null_mut();
    // SAFETY: the pointers are valid, the context is retained for good, and only our own push is popped.
    unsafe {
        call!(driver, cuCtxGetCurrent(&mut current))?;
        if current == context.0 {
            return work();
        }
        call!(driver, cuCtxPushCurrent_v2(context.0))?;
        let result = work();
        call!(driver, cuCtxPopCurrent_v2(&mut current)).and(result)
    }
}

/// Runs one-time set-up that would otherwise be refused while any stream is being captured into a graph.
fn outside_capture<T>(driver: &Driver, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut mode = RELAXED_CAPTURE;
    // SAFETY: the pointer is valid, and the second call restores what the first one found.
    unsafe {
        call!(driver, cuThreadExchangeStreamCaptureMode(&mut mode))?;
        let result = work();
        call!(driver, cuThreadExchangeStreamCaptureMode(&mut mode)).and(result)
    }
}

impl Gpu {
    pub fn if_opened(ordinal: usize) -> Option<&'static Self> {
        OPENED.lock().unwrap_or_else(PoisonError::into_inner).iter().copied().find(|gpu| gpu.ordinal == ordinal)
    }

    pub fn get(ordinal: usize) -> Result<&'static Self> {
        let mut opened = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = opened.iter().find(|gpu| gpu.ordinal == ordinal) {
            return Ok(gpu);
        }
        let gpu = Box::leak(Box::new(Self::open(ordinal)?));
        opened.push(gpu);
        Ok(gpu)
    }

    fn open(ordinal: usize) -> Result<Self> {
        let driver = Driver::get()?;
        let count = driver.device_count()?;
        if ordinal >= count {
            return Err(Error::CudaUnavailable(format!("there is no cuda:{ordinal}: the driver sees {count} GPUs")));
        }
        let (device, mut context) = (driver.device(ordinal)?, null_mut());
        let architecture = driver.architecture(device)?;
        if architecture < OLDEST_ARCHITECTURE {
            let message = format!("cuda:{ordinal} is sm_{architecture}, but alignkit needs sm_75 (Turing) or newer");
            return Err(Error::CudaUnavailable(message));
        }
        // SAFETY: the pointer is valid.
        unsafe { call!(driver, cuDevicePrimaryCtxRetain(&mut context, device)) }?;
        let context = Shared(context);
        let mailbox = with_context(driver, context, || outside_capture(driver, || Mailbox::new(driver)))?;
        let multiprocessors = driver.attribute(device, MULTIPROCESSOR_COUNT)? as usize;
        let target = Target::new(architecture)?;
        let overlaps_launches = target.follows_earlier_kernels() && driver.version() >= OVERLAPPING_DRIVER;
        Ok(Self {
            driver,
            ordinal,
            multiprocessors,
            mailbox,
            target,
            overlaps_launches,
            context,
            functions: RwLock::default(),
        })
    }

    pub fn with_context<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        with_context(self.driver, self.context, work)
    }

    /// Needs the context to be current.
    fn function(&self, variant: &Variant) -> Result<Shared> {
        let is_wanted = |(loaded, _): &&(Variant, Shared)| loaded == variant;
        if let Some(&(_, function)) =
            self.functions.read().unwrap_or_else(PoisonError::into_inner).iter().find(is_wanted)
        {
            return Ok(function);
        }
        let image = variant.image(self.target)?;
        let entry = CString::new(variant.entry()).expect("names have no NUL");
        let (mut module, mut function) = (null_mut(), null_mut());
        // SAFETY: the image is whole output of NVRTC. The module stays loaded for good.
        outside_capture(self.driver, || unsafe {
            call!(self.driver, cuModuleLoadData(&mut module, image.as_ptr().cast()))?;
            call!(self.driver, cuModuleGetFunction(&mut function, module, entry.as_ptr()))?;
            call!(self.driver, cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_BYTES, variant.shared_bytes as c_int))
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
        self.with_context(|| {
            let function = self.function(&kernel.variant)?.0;
            let mut pointers = [std::ptr::from_ref(arguments).cast_mut().cast()];
            // SAFETY: the kernel's source asserts that it takes one argument of this size, and touches no memory until
            // the kernel before it has ended; the rest is the caller's.
            unsafe { call!(self.driver, cuLaunchKernelEx(&config, function, pointers.as_mut_ptr(), null_mut())) }
        })
    }

    /// Copies from the GPU after all that is queued on `stream`, and waits.
    ///
    /// # Safety
    /// `stream` is this GPU's, and `from` is its memory, as long as `to`.
    pub unsafe fn download(&self, stream: Shared, from: u64, to: &mut [u8]) -> Result<()> {
        // SAFETY: passed on to the caller. `to` stays borrowed until the copy has finished.
        self.with_context(|| unsafe {
            if !to.is_empty() {
                call!(self.driver, cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, to.len(), stream.0))?;
            }
            call!(self.driver, cuStreamSynchronize(stream.0))
        })
    }
}
