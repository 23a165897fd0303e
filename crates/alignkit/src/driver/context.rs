//! Which context the driver's calls are made in.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use super::library::{Driver, Handle, Resource, call};
use crate::{Error, Result};

const MULTIPROCESSOR_COUNT: c_int = 16;
const RELAXED_CAPTURE: c_int = 2;
const MULTIPROCESSOR_RESOURCE: c_int = 1;

/// A driver handle. The driver lets any thread use them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shared(pub Handle);

// SAFETY: the driver's API is thread-safe, and the pointer is never dereferenced here.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

/// A GPU's primary context, which is also PyTorch's and JAX's. It is never released.
#[derive(Clone, Copy)]
pub(crate) struct Context {
    pub driver: &'static Driver,
    pub ordinal: usize,
    pub device: c_int,
    pub multiprocessors: usize,
    primary: Shared,
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cuda:{}", self.ordinal)
    }
}

impl Context {
    pub fn get(ordinal: usize) -> Result<Self> {
        static RETAINED: Mutex<Vec<Context>> = Mutex::new(Vec::new());
        let mut retained = RETAINED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&context) = retained.iter().find(|context| context.ordinal == ordinal) {
            return Ok(context);
        }
        let driver = Driver::get()?;
        let count = driver.device_count()?;
        if ordinal >= count {
            return Err(Error::CudaUnavailable(format!("there is no cuda:{ordinal}: the driver sees {count} GPUs")));
        }
        let (device, mut primary) = (driver.device(ordinal)?, null_mut());
        let multiprocessors = driver.attribute(device, MULTIPROCESSOR_COUNT)? as usize;
        // SAFETY: the pointer is valid.
        unsafe { call!(driver, cuDevicePrimaryCtxRetain(&mut primary, device)) }?;
        let context = Self { driver, ordinal, device, multiprocessors, primary: Shared(primary) };
        retained.push(context);
        Ok(context)
    }

    /// Runs `work` with the primary context current. A thread may have none, as autograd's does, or another GPU's.
    pub fn in_primary<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.current()? == self.primary.0 { work() } else { self.pushed(work) }
    }

    /// Likewise, but stays in a green context of this GPU. That shares the primary context's memory and kernels, and
    /// has a default stream of its own, on which the caller's other work is.
    pub fn in_callers<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let current = self.current()?;
        if current == self.primary.0 || (!current.is_null() && self.is_own_green_context_current()?) {
            work()
        } else {
            self.pushed(work)
        }
    }

    /// The multiprocessors that work on `stream` can use, which a green context limits.
    ///
    /// # Safety
    /// `stream` is this GPU's.
    pub unsafe fn multiprocessors_of(&self, stream: Shared) -> Result<usize> {
        // SAFETY: passed on to the caller.
        let green = self.in_callers(|| unsafe { self.green_context_of(stream.0) })?;
        let Some(functions) = self.driver.green.as_ref().filter(|_| !green.is_null()) else {
            return Ok(self.multiprocessors);
        };
        let mut resource = Resource::default();
        // SAFETY: the driver has just returned this handle, and `resource` has the size of its struct.
        let status = unsafe { (functions.cuGreenCtxGetDevResource)(green, &mut resource, MULTIPROCESSOR_RESOURCE) };
        self.driver.check("cuGreenCtxGetDevResource", status).map(|()| resource.multiprocessors as usize)
    }

    /// Runs one-time set-up in the primary context. It would otherwise be refused while any stream is being captured
    /// into a graph.
    pub fn outside_capture<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut mode = RELAXED_CAPTURE;
        // SAFETY: the pointer is valid, and the second call restores what the first one found.
        self.in_primary(|| unsafe {
            call!(self.driver, cuThreadExchangeStreamCaptureMode(&mut mode))?;
            let result = work();
            call!(self.driver, cuThreadExchangeStreamCaptureMode(&mut mode)).and(result)
        })
    }

    /// Copies from the GPU after all that is queued on `stream`, and waits.
    ///
    /// # Safety
    /// `stream` is this GPU's, and `from` is its memory, as long as `to`.
    pub unsafe fn download(&self, stream: Shared, from: u64, to: &mut [u8]) -> Result<()> {
        // SAFETY: passed on to the caller. `to` stays borrowed until the copy has finished.
        self.in_callers(|| unsafe {
            if !to.is_empty() {
                call!(self.driver, cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, to.len(), stream.0))?;
            }
            call!(self.driver, cuStreamSynchronize(stream.0))
        })
    }

    fn current(&self) -> Result<Handle> {
        let mut current = null_mut();
        // SAFETY: the pointer is valid.
        unsafe { call!(self.driver, cuCtxGetCurrent(&mut current)) }.map(|()| current)
    }

    fn pushed<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained for good, the pointer is valid, and only our own push is popped.
        unsafe {
            call!(self.driver, cuCtxPushCurrent_v2(self.primary.0))?;
            let result = work();
            call!(self.driver, cuCtxPopCurrent_v2(&mut null_mut())).and(result)
        }
    }

    /// Needs a context to be current.
    fn is_own_green_context_current(&self) -> Result<bool> {
        let mut device = 0;
        // SAFETY: the pointer is valid, and the default stream always exists.
        unsafe {
            call!(self.driver, cuCtxGetDevice(&mut device))?;
            Ok(device == self.device && !self.green_context_of(null_mut())?.is_null())
        }
    }

    /// Null if the stream has none. That of the default stream is the current one.
    ///
    /// # Safety
    /// `stream` is valid, and a context is current.
    unsafe fn green_context_of(&self, stream: Handle) -> Result<Handle> {
        let mut green = null_mut();
        let Some(functions) = &self.driver.green else { return Ok(green) };
        // SAFETY: the pointer is valid; the rest is passed on to the caller.
        let status = unsafe { (functions.cuStreamGetGreenCtx)(stream, &mut green) };
        self.driver.check("cuStreamGetGreenCtx", status).map(|()| green)
    }
}
