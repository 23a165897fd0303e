//! PyTorch tensors, through DLPack and their Python attributes: the module is tied to no PyTorch version.
//!
//! This is in Rust because host time is most of a small problem's time. The views are only used while the call
//! that made them holds the tensors.

use alignkit::binding::BATCH;
use alignkit::{Batch, DType, Device, Layout, View, ViewMut};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};

use crate::dlpack::Exchange;
use crate::dtypes;
use crate::errors::{Refusal, to_python};
use crate::torch_storage::{StorageQueries, extent, is_stored};

pub type Tensor<'py> = Bound<'py, PyAny>;

/// More than a layout takes, so that the library words the refusal.
const MAX_AXES: usize = 8;

/// What is needed of the `torch` module.
pub struct Torch {
    /// Each of [`dtypes::ALL`], and the keywords that ask for it.
    dtypes: Vec<(Py<PyAny>, Py<PyDict>)>,
    /// `Tensor` and `Parameter`. A subclass may override what its attributes say.
    plain_types: [Py<PyAny>; 2],
    exchange: Option<Exchange>,
    storage_queries: Option<StorageQueries>,
    empty_like: Py<PyAny>,
    contiguous_format: Py<PyAny>,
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
            let tensor_type = torch.getattr("Tensor")?;
            Ok(Self {
                dtypes: dtypes::ALL.into_iter().map(dtype).collect::<PyResult<_>>()?,
                exchange: Exchange::of(&tensor_type),
                storage_queries: StorageQueries::of(&torch),
                plain_types: [tensor_type.unbind(), torch.getattr("nn")?.getattr("Parameter")?.unbind()],
                empty_like: torch.getattr("empty_like")?.unbind(),
                contiguous_format: torch.getattr("contiguous_format")?.unbind(),
                thread_count: torch.getattr("get_num_threads")?.unbind(),
                // The public `current_stream()` builds a Stream object, which takes as long as a kernel launch.
                current_stream: torch.getattr("_C")?.getattr_opt("_cuda_getCurrentRawStream")?.map(Bound::unbind),
            })
        })
    }

    fn dtype(&self, dtype: &Bound<PyAny>) -> Option<DType> {
        dtypes::ALL.into_iter().zip(&self.dtypes).find(|(_, (known, _))| dtype.is(known)).map(|(dtype, _)| dtype)
    }

    fn is_plain(&self, value: &Bound<PyAny>) -> bool {
        self.plain_types.iter().any(|plain| plain.as_ptr() == value.get_type_ptr().cast())
    }

    /// Refuses an option that cannot be read as a number: one whose gradient would be dropped, or that was freed.
    pub fn check_option(&self, value: &Bound<PyAny>) -> PyResult<()> {
        let is_tensor = value.is_instance(self.plain_types[0].bind(value.py()))?;
        if is_tensor && value.getattr("requires_grad")?.is_truthy()? {
            return Err(PyTypeError::new_err("an option requires a gradient, but options have no derivative"));
        }
        if self.is_plain(value) { self.check_storage("an option", value) } else { Ok(()) }
    }

    pub fn thread_count(&self, py: Python<'_>) -> PyResult<usize> {
        self.thread_count.call0(py)?.extract(py)
    }

    pub fn current_stream(&self, py: Python<'_>, ordinal: usize) -> PyResult<usize> {
        let function = self.current_stream.as_ref().ok_or_else(|| PyValueError::new_err("this PyTorch has no CUDA"))?;
        function.call1(py, (ordinal,))?.extract(py)
    }

    /// The layout and the first element's address of a plain tensor, where DLPack gives them.
    fn exchanged(&self, tensor: &Tensor) -> Option<(Layout, *mut u8)> {
        let exchange = self.exchange.as_ref().filter(|_| self.is_plain(tensor))?;
        // SAFETY: both plain types are instances of `Tensor`, whose table this is.
        unsafe { exchange.describe(tensor) }
    }

    /// The layout and the first element's address.
    fn describe(&self, argument: &str, tensor: &Tensor) -> PyResult<(Layout, *mut u8)> {
        self.exchanged(tensor).map_or_else(|| Ok((self.layout(argument, tensor)?, address(tensor)?)), Ok)
    }

    /// Likewise, with a check of the storage. One of autograd's zero tensors has no memory, and so no address.
    fn locate(&self, argument: &str, tensor: &Tensor) -> PyResult<(Layout, Option<*mut u8>)> {
        if let Some((queries, (layout, first))) = self.storage_queries.as_ref().zip(self.exchanged(tensor))
            // SAFETY: DLPack has described the tensor, which is therefore plain.
            && unsafe { queries.is_surely_stored(tensor, &layout, first) }?
        {
            return Ok((layout, Some(first)));
        }
        let (layout, first) = self.describe(argument, tensor)?;
        let first = is_stored(argument, tensor, extent(&layout), first)?.then_some(first);
        Ok((layout, first))
    }

    /// The slower way, which any PyTorch has and which says what is wrong with a tensor.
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

    /// None for one of autograd's zero tensors, which have no memory.
    fn view(&self, argument: &str, tensor: &Tensor) -> PyResult<Option<View<'static>>> {
        let (layout, Some(first)) = self.locate(argument, tensor)? else { return Ok(None) };
        // SAFETY: this is the tensor's own description, its storage holds all of that, and the caller holds the tensor.
        let view = unsafe { View::from_raw(first, layout) };
        view.map(Some).map_err(|error| Refusal::of_argument(argument, error).into())
    }

    pub fn view_mut(&self, argument: &str, tensor: &Tensor) -> PyResult<ViewMut<'static>> {
        let (layout, first) = self.locate(argument, tensor)?;
        let first = first.unwrap_or(std::ptr::null_mut());
        // SAFETY: as for `view`, and the tensor is this call's to write. A null address is refused.
        unsafe { ViewMut::from_raw(first, layout) }.map_err(|error| Refusal::of_argument(argument, error).into())
    }

    /// Also takes the dtypes and ranks that no layout has, which a drop-in may be about to convert.
    pub fn check_storage(&self, argument: &str, tensor: &Tensor) -> PyResult<()> {
        if let Ok((layout, first)) = self.describe(argument, tensor) {
            return is_stored(argument, tensor, extent(&layout), first).map(drop);
        }
        let shape: Vec<_> = tensor.getattr("shape")?.extract()?;
        let strides: Vec<_> = tensor.call_method0("stride")?.extract()?;
        is_stored(argument, tensor, (&shape, &strides, tensor.getattr("itemsize")?.extract()?), address(tensor)?)
            .map(drop)
    }

    /// Replaces `tensor` by a copy if the library cannot read it as it is.
    pub fn readable(&self, argument: &str, tensor: &mut Tensor, has_classes: bool) -> PyResult<View<'static>> {
        let py = tensor.py();
        let is_dense = |view: &View| !has_classes || view.layout().has_contiguous_rows();
        match self.view(argument, tensor)? {
            Some(view) if is_dense(&view) && !tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()? => Ok(view),
            _ => {
                // A clone also gives a zero tensor its memory, and applies a negative view's sign.
                let keywords = PyDict::new(py);
                keywords.set_item(intern!(py, "memory_format"), &self.contiguous_format)?;
                *tensor = tensor.call_method(intern!(py, "clone"), (), Some(&keywords))?;
                self.view(argument, tensor)?.ok_or_else(|| PyValueError::new_err(format!("{argument} has no memory")))
            }
        }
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
            let view = self.readable(argument, tensor, false)?;
            if [device, Device::Cpu].contains(&view.layout().device()) {
                return Ok(Some(view));
            }
            *tensor = tensor.call_method1("to", (scores.getattr("device")?,))?;
            self.readable(argument, tensor, false).map(Some)
        };
        let mut batch = Batch::default();
        let places = [&mut batch.targets, &mut batch.logit_lengths, &mut batch.target_lengths];
        for ((input, tensor), place) in BATCH.iter().zip(tensors).zip(places) {
            *place = view(input.name, tensor)?;
        }
        Ok(batch)
    }

    /// An uninitialised tensor of a row-major `layout`, on the device of `beside`.
    pub fn empty<'py>(&self, beside: &Tensor<'py>, layout: &Layout) -> PyResult<(Tensor<'py>, ViewMut<'static>)> {
        let py = beside.py();
        let (_, keywords) =
            &self.dtypes[dtypes::ALL.iter().position(|&dtype| dtype == layout.dtype()).unwrap_or_default()];
        // PyTorch parses a bare size faster than a tuple.
        let shape = match layout.shape() {
            [size] => size.into_pyobject(py)?.into_any(),
            shape => PyTuple::new(py, shape)?.into_any(),
        };
        let tensor = beside.call_method(intern!(py, "new_empty"), (shape,), Some(keywords.bind(py)))?;
        let view = allocated(&tensor, layout)?;
        Ok((tensor, view))
    }

    /// In the scores' own memory order where that keeps rows contiguous, so that autograd need not copy it.
    pub fn empty_gradient<'py>(&self, scores: &Tensor<'py>) -> PyResult<(Tensor<'py>, ViewMut<'static>)> {
        let gradient = self.empty_like.bind(scores.py()).call1((scores,))?;
        let (layout, _) = self.describe("the gradient", &gradient)?;
        if layout.has_contiguous_rows() {
            let view = allocated(&gradient, &layout)?;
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
