//! The NVIDIA driver, which is loaded at run time, its contexts and its memory. Tensors and the CUDA back end share it.

pub(crate) mod context;
pub(crate) mod library;
pub(crate) mod memory;
pub(crate) mod table;
