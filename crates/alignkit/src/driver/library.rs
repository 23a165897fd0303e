use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use super::table::function_table;
use crate::{Error, Result};

/// A context, module, function or stream.
pub(crate) type Handle = *mut c_void;

/// The driver of CUDA 12.0.
const OLDEST_VERSION: c_int = 12_000;
const COMPUTE_CAPABILITY: [c_int; 2] = [75, 76];
const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
const ADVICE: &str = "install the NVIDIA driver, release 525 or newer (in a container, pass the GPU through)";

/// `CUlaunchConfig`.
#[repr(C)]
pub(crate) struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: Handle,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: c_uint,
}

/// `CUdevResource`, as it describes multiprocessors.
#[derive(Default)]
#[repr(C, align(8))]
pub(crate) struct Resource {
    kind_and_padding: [u32; 24],
    pub multiprocessors: u32,
    rest: [u32; 11],
}

/// `CUlaunchAttribute`, whose value is a union of 64 bytes.
#[repr(C, align(8))]
pub(crate) struct LaunchAttribute {
    id: c_int,
    padding: c_int,
    value: [c_int; 16],
}

impl LaunchAttribute {
    /// All blocks are resident at once.
    pub const COOPERATIVE: Self = Self::flag(2);
    /// The kernel may start before the one before it has ended, and waits for that itself.
    pub const OVERLAPPING: Self = Self::flag(6);

    const fn flag(id: c_int) -> Self {
        let mut value = [0; 16];
        value[0] = 1;
        Self { id, padding: 0, value }
    }
}

function_table!(Functions {
    fn cuInit(c_uint);
    fn cuDriverGetVersion(*mut c_int);
    fn cuGetErrorString(c_int, *mut *const c_char);
    fn cuDeviceGetCount(*mut c_int);
    fn cuDeviceGet(*mut c_int, c_int);
    fn cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    fn cuDeviceGetName(*mut c_char, c_int, c_int);
    fn cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    fn cuCtxGetCurrent(*mut Handle);
    fn cuCtxGetDevice(*mut c_int);
    fn cuCtxPushCurrent_v2(Handle);
    fn cuCtxPopCurrent_v2(*mut Handle);
    fn cuCtxSynchronize();
    fn cuThreadExchangeStreamCaptureMode(*mut c_int);
    fn cuModuleLoadData(*mut Handle, *const c_void);
    fn cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    fn cuFuncSetAttribute(Handle, c_int, c_int);
    fn cuLaunchKernelEx(*const LaunchConfig, Handle, *mut *mut c_void, *mut *mut c_void);
    fn cuStreamSynchronize(Handle);
    fn cuMemAlloc_v2(*mut u64, usize);
    fn cuMemFree_v2(u64);
    fn cuMemsetD8_v2(u64, u8, usize);
    fn cuMemcpyHtoD_v2(u64, *const c_void, usize);
    fn cuMemcpyDtoHAsync_v2(*mut c_void, u64, usize, Handle);
    fn cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    fn cuMemHostGetDevicePointer_v2(*mut u64, *mut c_void, c_uint);
});

function_table!(GreenFunctions {
    fn cuStreamGetGreenCtx(Handle, *mut Handle);
    fn cuGreenCtxGetDevResource(Handle, *mut Resource, c_int);
});

pub(crate) struct Driver {
    pub functions: Functions,
    /// A driver from before CUDA 12.4 has no green contexts.
    pub green: Option<GreenFunctions>,
}

/// Calls a driver function and turns its status into a `Result`. The caller supplies the `unsafe` block.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $driver.check(stringify!($name), ($driver.functions.$name)($($argument),*))
    };
}
pub(crate) use call;

impl Driver {
    pub fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver, String>> = OnceLock::new();
        DRIVER
            .get_or_init(Self::open)
            .as_ref()
            .map_err(|cause| Error::CudaUnavailable(format!("no usable NVIDIA GPU: {cause}; {ADVICE}, or use the CPU")))
    }

    fn open() -> Result<Self, String> {
        // SAFETY: this is the CUDA driver, whose initialisers are harmless and whose signatures are those above.
        let driver = unsafe {
            let open = || libloading::Library::new(LIBRARY).map_err(|_| format!("{LIBRARY} was not found"));
            let functions = Functions::load(open()?).map_err(|cause| format!("{LIBRARY} is too old: {cause}"))?;
            Self { functions, green: GreenFunctions::load(open()?).ok() }
        };
        // SAFETY: the flags must be 0, and are.
        unsafe { call!(driver, cuInit(0)) }.map_err(|error| error.to_string())?;
        match driver.version() {
            version if version < OLDEST_VERSION => Err(format!("the driver is for CUDA {}", version / 1000)),
            _ => Ok(driver),
        }
    }

    /// 1000 times the newest CUDA major version that the driver runs, plus 10 times the minor one.
    pub fn version(&self) -> c_int {
        let mut version = 0;
        // SAFETY: the pointer is valid, which is the only way for this call to fail.
        unsafe { (self.functions.cuDriverGetVersion)(&mut version) };
        version
    }

    pub fn device_count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the pointer is valid.
        unsafe { call!(self, cuDeviceGetCount(&mut count)) }?;
        Ok(count as usize)
    }

    pub fn device(&self, ordinal: usize) -> Result<c_int> {
        let mut device = 0;
        // SAFETY: the pointer is valid.
        unsafe { call!(self, cuDeviceGet(&mut device, ordinal as c_int)) }.map(|()| device)
    }

    pub fn attribute(&self, device: c_int, attribute: c_int) -> Result<u32> {
        let mut value = 0;
        // SAFETY: the pointer is valid.
        unsafe { call!(self, cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value as u32)
    }

    /// The compute capability, such as 90.
    pub fn architecture(&self, device: c_int) -> Result<u32> {
        Ok(10 * self.attribute(device, COMPUTE_CAPABILITY[0])? + self.attribute(device, COMPUTE_CAPABILITY[1])?)
    }

    pub fn name(&self, device: c_int) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the buffer has room for the stated length.
        unsafe { call!(self, cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device)) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into())
    }

    pub fn check(&self, call: &'static str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut text = std::ptr::null();
        // SAFETY: the driver leaves `text` null or points it at a static C string.
        let text = unsafe {
            (self.functions.cuGetErrorString)(status, &mut text);
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
        };
        Err(Error::Cuda { call, message: format!("{} (CUDA error {status})", text.to_string_lossy()) })
    }
}
