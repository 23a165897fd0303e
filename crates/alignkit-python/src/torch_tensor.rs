//! PyTorch tensors, through their Python attributes: the module is tied to no PyTorch version.
//!
//! This is in Rust because host time is most of a small problem's time. The views are only used while the call
//! that made them holds the tensors.

use alignkit::{Batch, DType, Device, Layout, View, ViewMut};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};

use crate::dtypes;
use crate::errors::{Refusal, to_python};
use crate::operation::{self, BATCH_NAMES};

pub type Tensor<'py> = Bound<'py, PyAny>;

/// More than a layout takes, so that the library words the refusal.
const MAX_AXES: usize = 8;

/// What is needed of the `torch` module.
pub struct Torch {
    /// Each of [`dtypes::ALL`], and the keywords that ask for it.
    dtypes: Vec<(Py<PyAny>, Py<PyDict>)>,
    empty_like: Py<PyAny>,
    thread_count: Py<PyAny>,
    current_stream: Option<Py<PyAny>>,
}

fn numbers<'a, 'py, T: FromPyObjectOwned<'py>>(tuple: &Tensor<'py>, into: &'a mut [T]) -> PyResult<&'a [T]> {
    let tuple = tuple.cast::<PyTuple>()?;
    for (number, item) in into.iter_mut().zip(tuple.iter_borrowed()) {
        *number = item.extract().map_err(Into::into)?;
    }
    Ok(&into[..tuple.len().min(into.len())])
}

fn address(tensor: &Tensor) -> PyResult<*mut u8> {
    Ok(tensor.call_method0(intern!(tensor.py(), "data_ptr"))?.extract::<usize>()? as *mut u8)
}

impl Torch {
    pub fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || {
            let torch = py.import("torch")?;
            let dtype = |dtype: DType| {
                let (dtype, keywords) = (torch.getattr(dtype.to_string())?, PyDict::new(py));
                keywords.set_item(intern!(py, "dtype"), &dtype)?;
                Ok((dtype.unbind(), keywords.unbind()))
            };
            Ok(Self {
                dtypes: dtypes::ALL.into_iter().map(dtype).collect::<PyResult<_>>()?,
                empty_like: torch.getattr("empty_like")?.unbind(),
                thread_count: torch.getattr("get_num_threads")?.unbind(),
                // The public `current_stream()` builds a Stream object, which takes as long as a kernel launch.
                current_stream: torch.getattr("_C")?.getattr_opt("_cuda_getCurrentRawStream")?.map(Bound::unbind),
            })
        })
    }

    pub fn dtype(&self, dtype: &Bound<PyAny>) -> Option<DType> {
        dtypes::ALL.into_iter().zip(&self.dtypes).find(|(_, (known, _))| dtype.is(known)).map(|(dtype, _)| dtype)
    }

    pub fn thread_count(&self, py: Python<'_>) -> PyResult<usize> {
        self.thread_count.call0(py)?.extract(py)
    }

    pub fn current_stream(&self, py: Python<'_>, ordinal: usize) -> PyResult<usize> {
        let function = self.current_stream.as_ref().ok_or_else(|| PyValueError::new_err("this PyTorch has no CUDA"))?;
        function.call1(py, (ordinal,))?.extract(py)
    }

    fn layout(&self, argument: &str, tensor: &Tensor) -> PyResult<Layout> {
        let py = tensor.py();
        let dtype = tensor.getattr(intern!(py, "dtype"))?;
        let Some(dtype) = self.dtype(&dtype) else {
            return Err(dtypes::unsupported(argument, &dtype.to_string().replace("torch.", "")).into());
        };
        let device = if tensor.getattr(intern!(py, "is_cuda"))?.is_truthy()? {
            Device::Cuda(tensor.call_method0(intern!(py, "get_device"))?.extract()?)
        } else if tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
            Device::Cpu
        } else {
            let device = tensor.getattr("device")?;
            let message = format!("{argument} is on {device}, but alignkit runs on NVIDIA GPUs and CPUs");
            return Err(PyValueError::new_err(message));
        };
        let (mut shape, mut strides) = ([0; MAX_AXES], [0; MAX_AXES]);
        let shape = numbers(&tensor.getattr(intern!(py, "shape"))?, &mut shape)?;
        let strides = numbers(&tensor.call_method0(intern!(py, "stride"))?, &mut strides)?;
        Layout::strided(dtype, device, shape, strides).map_err(|error| Refusal::of_argument(argument, error).into())
    }

    pub fn view(&self, argument: &str, tensor: &Tensor) -> PyResult<View<'static>> {
        let layout = self.layout(argument, tensor)?;
        // SAFETY: this is the tensor's own description, and the caller holds the tensor.
        unsafe { View::from_raw(address(tensor)?, layout) }
            .map_err(|error| Refusal::of_argument(argument, error).into())
    }

    pub fn view_mut(&self, argument: &str, tensor: &Tensor) -> PyResult<ViewMut<'static>> {
        let layout = self.layout(argument, tensor)?;
        // SAFETY: as for `view`, and the tensor is this call's to write.
        unsafe { ViewMut::from_raw(address(tensor)?, layout) }
            .map_err(|error| Refusal::of_argument(argument, error).into())
    }

    /// Replaces `tensor` by a copy if the library cannot read it as it is.
    pub fn readable(&self, argument: &str, tensor: &mut Tensor, has_classes: bool) -> PyResult<View<'static>> {
        if tensor.call_method0(intern!(tensor.py(), "is_neg"))?.is_truthy()? {
            *tensor = tensor.call_method0("resolve_neg")?;
        }
        let view = self.view(argument, tensor)?;
        if !has_classes || view.layout().has_contiguous_rows() {
            return Ok(view);
        }
        *tensor = tensor.call_method0("contiguous")?;
        self.view(argument, tensor)
    }

    /// From the targets, the logit lengths and the target lengths. One on another GPU is replaced by a copy.
    pub fn batch<'py>(
        &self,
        tensors: &mut [Option<Tensor<'py>>; 3],
        scores: &Tensor<'py>,
        device: Device,
    ) -> PyResult<Batch<'static>> {
        let view = |argument, tensor: &mut Option<Tensor<'py>>| {
            let Some(tensor) = tensor else { return Ok(None) };
            let view = self.view(argument, tensor)?;
            if [device, Device::Cpu].contains(&view.layout().device()) {
                return Ok(Some(view));
            }
            *tensor = tensor.call_method1("to", (scores.getattr("device")?,))?;
            self.view(argument, tensor).map(Some)
        };
        let mut views = [None, None, None];
        for ((argument, tensor), place) in BATCH_NAMES.into_iter().zip(tensors).zip(&mut views) {
            *place = view(argument, tensor)?;
        }
        Ok(operation::batch(views))
    }

    /// An uninitialised tensor of a row-major `layout`, on the device of `beside`.
    pub fn empty<'py>(&self, beside: &Tensor<'py>, layout: &Layout) -> PyResult<(Tensor<'py>, ViewMut<'static>)> {
        let py = beside.py();
        let (_, keywords) =
            &self.dtypes[dtypes::ALL.iter().position(|&dtype| dtype == layout.dtype()).unwrap_or_default()];
        let shape = PyTuple::new(py, layout.shape())?;
        let tensor = beside.call_method(intern!(py, "new_empty"), (shape,), Some(keywords.bind(py)))?;
        let view = allocated(&tensor, layout)?;
        Ok((tensor, view))
    }

    /// In the scores' own memory order where that keeps rows contiguous, so that autograd need not copy it.
    pub fn empty_gradient<'py>(&self, scores: &Tensor<'py>) -> PyResult<(Tensor<'py>, ViewMut<'static>)> {
        let gradient = self.empty_like.bind(scores.py()).call1((scores,))?;
        let view = self.view_mut("the gradient", &gradient)?;
        let layout = view.layout();
        if layout.has_contiguous_rows() {
            return Ok((gradient, view));
        }
        drop(gradient);
        self.empty(scores, &Layout::contiguous(layout.dtype(), layout.device(), layout.shape()).map_err(to_python)?)
    }
}

/// A tensor that was allocated for `layout`, and is this call's to write.
fn allocated(tensor: &Tensor, layout: &Layout) -> PyResult<ViewMut<'static>> {
    // SAFETY: as stated above, and the caller holds the tensor.
    unsafe { ViewMut::from_raw(address(tensor)?, layout.clone()) }.map_err(to_python)
}
