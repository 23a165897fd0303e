//! `alignkit._core`: hands the front ends' tensors to the library. It trusts their addresses, so it is private.

mod ctc;
mod errors;
mod joint;
mod jumps;
mod operation;
mod options;
mod pruned;
mod rnnt;
mod signals;
mod torch_calls;
mod torch_tensor;

use std::path::PathBuf;

use alignkit::workspace_terms::{BYTES_PER_ITEM, BYTES_PER_LABEL};
use pyo3::prelude::*;

#[pyfunction]
fn simd_level() -> &'static str {
    alignkit::simd_level()
}

#[pyfunction]
fn cuda_device_count() -> PyResult<usize> {
    errors::guard(alignkit::cuda::device_count)
}

#[pyfunction]
fn add_library_folder(folder: PathBuf) {
    alignkit::cuda::add_library_folder(folder);
}

#[pyfunction]
fn compile_kernels(py: Python<'_>, architecture: u32) -> PyResult<usize> {
    py.detach(|| errors::guard(|| alignkit::cuda::compile_all(architecture)))
}

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("BYTES_PER_ITEM", BYTES_PER_ITEM)?;
    module.add("BYTES_PER_LABEL", BYTES_PER_LABEL)?;
    module.add_class::<torch_calls::Plan>()?;
    module.add_function(wrap_pyfunction!(ctc::ctc_workspace_terms, module)?)?;
    module.add_function(wrap_pyfunction!(pruned::simple_workspace_terms, module)?)?;
    module.add_function(wrap_pyfunction!(rnnt::rnnt_bytes_per_node, module)?)?;
    module.add_function(wrap_pyfunction!(torch_calls::forward, module)?)?;
    module.add_function(wrap_pyfunction!(torch_calls::check_inplace, module)?)?;
    module.add_function(wrap_pyfunction!(torch_calls::use_reference, module)?)?;
    module.add_function(wrap_pyfunction!(simd_level, module)?)?;
    module.add_function(wrap_pyfunction!(cuda_device_count, module)?)?;
    module.add_function(wrap_pyfunction!(add_library_folder, module)?)?;
    module.add_function(wrap_pyfunction!(compile_kernels, module)?)
}
