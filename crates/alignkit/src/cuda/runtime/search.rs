//! Where NVRTC may be: the copy that the process has loaded, then the folders given to us, then the system's.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use libloading::Library;

/// Names one NVRTC library, and turns the search off.
const OVERRIDE_VARIABLE: &str = "ALIGNKIT_NVRTC";

static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Adds a folder in which to look for NVRTC before the system's own. It has no effect once NVRTC has been found.
pub fn add_library_folder(folder: impl Into<PathBuf>) {
    FOLDERS.lock().unwrap_or_else(PoisonError::into_inner).push(folder.into());
}

/// A place to try.
pub(super) struct Candidate {
    pub path: PathBuf,
    only_if_loaded: bool,
}

/// The places to try, best first, for these CUDA major versions.
pub(super) fn candidates(majors: &[i32]) -> Vec<Candidate> {
    if let Some(path) = std::env::var_os(OVERRIDE_VARIABLE).filter(|path| !path.is_empty()) {
        return vec![Candidate { path: path.into(), only_if_loaded: false }];
    }
    let file = |major| if cfg!(windows) { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") };
    let toolkits = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os);
    let toolkits = toolkits.map(PathBuf::from).chain(["/usr/local/cuda".into(), "/opt/cuda".into()]);
    // The empty folder leaves the search to the system's loader.
    let mut folders = vec![(PathBuf::new(), true)];
    folders.extend(FOLDERS.lock().unwrap_or_else(PoisonError::into_inner).iter().map(|folder| (folder.clone(), false)));
    folders.push((PathBuf::new(), false));
    folders.extend(toolkits.flat_map(|root| ["lib64", "lib", "bin"].map(|folder| (root.join(folder), false))));
    let in_folder = |(folder, only_if_loaded): (PathBuf, bool)| {
        majors.iter().map(move |&major| Candidate { path: folder.join(file(major)), only_if_loaded })
    };
    folders.into_iter().flat_map(in_folder).collect()
}

impl Candidate {
    pub fn open(&self) -> Option<Library> {
        if self.only_if_loaded {
            return already_loaded(&self.path);
        }
        // SAFETY: NVRTC's initialisers are harmless.
        unsafe { Library::new(self.path.as_os_str()) }.ok()
    }
}

#[cfg(unix)]
fn already_loaded(name: &Path) -> Option<Library> {
    // SAFETY: with RTLD_NOLOAD no initialiser runs.
    unsafe { libloading::os::unix::Library::open(Some(name.as_os_str()), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }
        .ok()
        .map(Library::from)
}

#[cfg(not(unix))]
fn already_loaded(_: &Path) -> Option<Library> {
    None
}

/// The file that holds `function`.
#[cfg(unix)]
pub(super) fn file_of(function: *const std::ffi::c_void) -> Option<PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: all zeros is a valid `Dl_info`, and on success its file name is a C string that the loader keeps.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let is_known = libc::dladdr(function, &mut info) != 0 && !info.dli_fname.is_null();
        is_known.then(|| std::ffi::OsStr::from_bytes(std::ffi::CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

#[cfg(not(unix))]
pub(super) fn file_of(_: *const std::ffi::c_void) -> Option<PathBuf> {
    None
}

/// Loads for good the library that NVRTC opens by bare name, and so does not find in a pip package's folder.
pub(super) fn load_builtins(nvrtc: &Path, [major, minor]: [i32; 2]) {
    let file = match cfg!(windows) {
        true => format!("nvrtc-builtins64_{major}{minor}.dll"),
        false => format!("libnvrtc-builtins.so.{major}.{minor}"),
    };
    // SAFETY: the library holds only data. If it is not here, NVRTC's own search may still find it.
    std::mem::forget(unsafe { Library::new(nvrtc.with_file_name(file).as_os_str()) });
}
