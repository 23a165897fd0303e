//! `alignkit._core`: hands the front ends' tensors to the library. It trusts their addresses, so it is private.

mod array_calls;
mod ctc;
mod dlpack;
mod dtypes;
mod errors;
mod faults;
mod joint;
mod jumps;
mod machine;
mod operation;
mod options;
mod pruned;
mod recipe;
mod rnnt;
mod signals;
mod torch_calls;
mod torch_tensor;
mod xla;

#[pyo3::pymodule]
mod _core {
    use alignkit::workspace_terms;

    #[pymodule_export]
    use crate::{
        array_calls::{Description, thread_count},
        ctc::ctc_workspace_terms,
        faults::warn_of_faults,
        machine::{
            add_library_folder, cache_folder, compile_kernels, cuda_device_count, driver_info, nvrtc_info, simd_level,
        },
        pruned::simple_workspace_terms,
        rnnt::rnnt_bytes_per_node,
        torch_calls::{Plan, check_inplace, check_storage, forward, use_reference},
        xla::xla_handler,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const BYTES_PER_ITEM: usize = workspace_terms::BYTES_PER_ITEM;
    #[pymodule_export]
    const BYTES_PER_LABEL: usize = workspace_terms::BYTES_PER_LABEL;
    #[pymodule_export]
    const SEED_STEP: u32 = workspace_terms::SEED_STEP;
}
