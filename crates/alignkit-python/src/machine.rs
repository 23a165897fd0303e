//! What the machine has, and its kernel cache.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::errors::guard;

/// A name, a compute capability, and whether that is supported.
type Gpu = (String, u32, bool);

#[pyfunction]
pub fn simd_level() -> &'static str {
    alignkit::simd_level()
}

/// The newest CUDA version that the driver runs, and its GPUs.
#[pyfunction]
pub fn driver_info() -> PyResult<([i32; 2], Vec<Gpu>)> {
    let driver = guard(alignkit::cuda::driver_info)?;
    Ok((
        driver.cuda_version,
        driver.gpus.into_iter().map(|gpu| (gpu.name, gpu.architecture, gpu.is_supported)).collect(),
    ))
}

#[pyfunction]
pub fn nvrtc_info() -> PyResult<([i32; 2], PathBuf)> {
    Ok(guard(alignkit::cuda::nvrtc_info).map(|nvrtc| (nvrtc.version, nvrtc.path))?)
}

#[pyfunction]
pub fn cache_folder() -> Option<PathBuf> {
    alignkit::cuda::cache_folder()
}

#[pyfunction]
pub fn add_library_folder(folder: PathBuf) {
    alignkit::cuda::add_library_folder(folder);
}

#[pyfunction]
pub fn compile_kernels(py: Python<'_>, architecture: u32) -> PyResult<usize> {
    Ok(py.detach(|| guard(|| alignkit::cuda::compile_all(architecture)))?)
}
