use alignkit::{Batch, DType, Device, Layout, View, ViewMut};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::errors::to_python;

/// A front end's tensor: argument name, address, dtype name, GPU ordinal or -1, shape, and strides in elements.
/// The front end keeps it alive for the call, and orders its use on the call's stream.
#[derive(FromPyObject)]
pub struct Tensor(PyBackedStr, usize, PyBackedStr, i64, Vec<usize>, Vec<isize>);

pub fn dtype_named(name: &str) -> Option<DType> {
    Some(match name {
        "float16" => DType::F16,
        "bfloat16" => DType::BF16,
        "float32" => DType::F32,
        "float64" => DType::F64,
        "int32" => DType::I32,
        "int64" => DType::I64,
        _ => return None,
    })
}

impl Tensor {
    fn layout(&self, expected: &str) -> PyResult<Layout> {
        let Self(argument, _, dtype, ordinal, shape, strides) = self;
        let dtype =
            dtype_named(dtype).ok_or_else(|| PyTypeError::new_err(format!("{argument} is {dtype}, but must be {expected}")))?;
        let device = usize::try_from(*ordinal).map_or(Device::Cpu, Device::Cuda);
        Layout::strided(dtype, device, shape, strides).map_err(to_python)
    }

    /// The library calls a view's memory "data", where the caller knows a better name.
    fn rename(&self, error: alignkit::Error) -> PyErr {
        PyValueError::new_err(error.to_string().replacen("data", &self.0, 1))
    }

    fn view_as(&self, expected: &str) -> PyResult<View<'static>> {
        // SAFETY: the front end describes a live tensor, and the view is only used during its call.
        unsafe { View::from_raw(self.1 as *const u8, self.layout(expected)?) }.map_err(|error| self.rename(error))
    }

    pub fn view(&self) -> PyResult<View<'static>> {
        self.view_as(FLOATS)
    }

    pub fn view_mut(&self) -> PyResult<ViewMut<'static>> {
        // SAFETY: as above, and the front end gives this call the tensor to write.
        unsafe { ViewMut::from_raw(self.1 as *mut u8, self.layout(FLOATS)?) }.map_err(|error| self.rename(error))
    }
}

const FLOATS: &str = "float16, bfloat16, float32 or float64";

pub fn views(tensors: &[Tensor]) -> PyResult<Vec<View<'static>>> {
    tensors.iter().map(Tensor::view).collect()
}

/// From the targets, the logit lengths and the target lengths.
pub fn batch(tensors: [Option<Tensor>; 3]) -> PyResult<Batch<'static>> {
    let [targets, logit_lengths, target_lengths] =
        tensors.map(|tensor| tensor.map(|tensor| tensor.view_as("int32 or int64")).transpose());
    let mut batch = Batch::default();
    (batch.targets, batch.logit_lengths, batch.target_lengths) = (targets?, logit_lengths?, target_lengths?);
    Ok(batch)
}

/// Memory that the front end allocated for `layout`, and gives this call to write.
pub fn allocated(address: usize, layout: &Layout) -> PyResult<ViewMut<'static>> {
    // SAFETY: as stated above; the view is only used during the call.
    unsafe { ViewMut::from_raw(address as *mut u8, layout.clone()) }.map_err(to_python)
}

/// Refuses a tensor that a gradient could not replace.
#[pyfunction]
pub fn check_inplace(tensor: Tensor) -> PyResult<()> {
    tensor.view_mut().map(drop)
}
