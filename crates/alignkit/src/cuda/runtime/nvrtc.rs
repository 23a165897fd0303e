use std::ffi::{CString, c_char, c_int};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::search;
use crate::driver::library::{Driver, Handle};
use crate::driver::table::function_table;
use crate::{Error, Result};

const MAJOR_VERSIONS: [i32; 2] = [13, 12];

function_table!(Functions {
    fn nvrtcVersion(*mut c_int, *mut c_int);
    fn nvrtcGetNumSupportedArchs(*mut c_int);
    fn nvrtcGetSupportedArchs(*mut c_int);
    fn nvrtcCreateProgram(*mut Handle, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char);
    fn nvrtcDestroyProgram(*mut Handle);
    fn nvrtcCompileProgram(Handle, c_int, *const *const c_char);
    fn nvrtcGetProgramLogSize(Handle, *mut usize);
    fn nvrtcGetProgramLog(Handle, *mut u8);
    fn nvrtcGetCUBINSize(Handle, *mut usize);
    fn nvrtcGetCUBIN(Handle, *mut u8);
    fn nvrtcGetPTXSize(Handle, *mut usize);
    fn nvrtcGetPTX(Handle, *mut u8);
});

/// NVIDIA's run-time compiler. It needs no GPU.
pub(crate) struct Nvrtc {
    functions: Functions,
    pub version: [i32; 2],
    pub path: PathBuf,
    pub architectures: Vec<c_int>,
}

fn check(call: &'static str, status: c_int) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Error::Cuda { call, message: format!("NVRTC error {status}") }) }
}

impl Nvrtc {
    pub fn get() -> Result<&'static Self> {
        static NVRTC: OnceLock<Nvrtc> = OnceLock::new();
        if let Some(nvrtc) = NVRTC.get() {
            return Ok(nvrtc);
        }
        // A driver cannot load what a later major version compiled.
        let newest = Driver::get().map_or(MAJOR_VERSIONS[0], |driver| (driver.version() / 1000).min(MAJOR_VERSIONS[0]));
        let majors: Vec<_> = MAJOR_VERSIONS.into_iter().filter(|&major| major <= newest).collect();
        let candidates = search::candidates(&majors);
        let mut refused = None;
        let is_usable = |nvrtc: &Self| {
            let [major, minor] = nvrtc.version;
            if !majors.contains(&major) {
                refused = Some(format!("is version {major}.{minor} at {}", nvrtc.path.display()));
            }
            majors.contains(&major)
        };
        let found = candidates.iter().filter_map(Self::open).find(is_usable).ok_or_else(|| {
            let package = if newest == 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
            let cause = refused.unwrap_or_else(|| match &candidates[..] {
                [only] => format!("could not be loaded from {}", only.path.display()),
                _ => "was not found".into(),
            });
            Error::CudaUnavailable(format!(
                "NVRTC, which compiles alignkit's kernels, {cause}: run `pip install \"{package}=={newest}.*\"`, \
                 or set ALIGNKIT_NVRTC to the path of libnvrtc.so.{newest}"
            ))
        })?;
        Ok(NVRTC.get_or_init(|| found))
    }

    fn open(candidate: &search::Candidate) -> Option<Self> {
        let (mut version, mut count) = ([0; 2], 0);
        // SAFETY: a library with all of these names is NVRTC, and each pointer has room for what is written to it.
        let (functions, architectures) = unsafe {
            let functions = Functions::load(candidate.open()?).ok()?;
            check("nvrtcVersion", (functions.nvrtcVersion)(&mut version[0], &mut version[1])).ok()?;
            check("nvrtcGetNumSupportedArchs", (functions.nvrtcGetNumSupportedArchs)(&mut count)).ok()?;
            let mut architectures = vec![0; count as usize];
            check("nvrtcGetSupportedArchs", (functions.nvrtcGetSupportedArchs)(architectures.as_mut_ptr())).ok()?;
            (functions, architectures)
        };
        let path = search::file_of(functions.nvrtcVersion as *const _).unwrap_or_else(|| candidate.path.clone());
        search::load_builtins(&path, version);
        Some(Self { functions, version, path, architectures })
    }

    /// A cubin, or PTX with its final NUL. `headers` are names and contents.
    pub fn compile(&self, source: &str, headers: &[(&str, &str)], options: &[String]) -> Result<Vec<u8>> {
        let text = |text: &str| CString::new(text).expect("kernel source has no NUL");
        let pointers = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).collect::<Vec<_>>();
        let (names, contents): (Vec<_>, Vec<_>) = headers.iter().map(|&(name, body)| (text(name), text(body))).unzip();
        let (source, options): (_, Vec<_>) = (text(source), options.iter().map(|option| text(option)).collect());
        let (f, mut program) = (&self.functions, null_mut());
        // SAFETY: every pointer is to a C string or an array of them with the stated count, which outlives the call.
        // The program is used only between its creation and its destruction.
        unsafe {
            let (names, contents) = (pointers(&names), pointers(&contents));
            let (name, count) = (c"kernel.cu".as_ptr(), names.len() as c_int);
            let status =
                (f.nvrtcCreateProgram)(&mut program, source.as_ptr(), name, count, contents.as_ptr(), names.as_ptr());
            check("nvrtcCreateProgram", status)?;
            let image = if (f.nvrtcCompileProgram)(program, options.len() as c_int, pointers(&options).as_ptr()) == 0 {
                match output(program, f.nvrtcGetCUBINSize, f.nvrtcGetCUBIN) {
                    Ok(cubin) if !cubin.is_empty() => Ok(cubin),
                    _ => output(program, f.nvrtcGetPTXSize, f.nvrtcGetPTX),
                }
            } else {
                output(program, f.nvrtcGetProgramLogSize, f.nvrtcGetProgramLog).and_then(|log| {
                    let message = String::from_utf8_lossy(&log).trim_end_matches('\0').into();
                    Err(Error::Cuda { call: "nvrtcCompileProgram", message })
                })
            };
            (f.nvrtcDestroyProgram)(&mut program);
            image
        }
    }
}

/// # Safety
/// `program` is live, and `size` tells how many bytes `read` writes.
unsafe fn output(
    program: Handle,
    size: unsafe extern "system" fn(Handle, *mut usize) -> c_int,
    read: unsafe extern "system" fn(Handle, *mut u8) -> c_int,
) -> Result<Vec<u8>> {
    let mut length = 0;
    // SAFETY: passed on to the caller.
    unsafe {
        check("reading NVRTC's output", size(program, &mut length))?;
        let mut bytes = vec![0; length];
        if length > 0 {
            check("reading NVRTC's output", read(program, bytes.as_mut_ptr()))?;
        }
        Ok(bytes)
    }
}
