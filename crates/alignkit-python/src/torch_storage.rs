//! Whether a tensor's storage holds all of its elements. A storage can be resized under its tensors, as sharded
//! training does to free parameters.

use std::ffi::c_void;

use alignkit::Layout;
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;

/// A shape, its strides, and the bytes of an element.
pub type Extent<'a> = (&'a [usize], &'a [isize], usize);

pub fn extent(layout: &Layout) -> Extent<'_> {
    (layout.shape(), layout.strides(), layout.dtype().size())
}

/// The bytes up to the end of the last element, for a tensor that has any.
fn needed_bytes((shape, strides, size): Extent, offset: usize) -> usize {
    let last: usize = shape.iter().zip(strides).map(|(length, stride)| (length - 1) * stride.unsigned_abs()).sum();
    offset.saturating_add(last + 1).saturating_mul(size)
}

/// Refuses a tensor whose storage is too small, and is false for a zero tensor, which has none.
pub fn is_stored(argument: &str, tensor: &Bound<PyAny>, extent: Extent, first: *mut u8) -> PyResult<bool> {
    let (py, (shape, _, size)) = (tensor.py(), extent);
    if shape.contains(&0) {
        return Ok(true);
    }
    let offset: usize = tensor.call_method0(intern!(py, "storage_offset"))?.extract()?;
    let needed = needed_bytes(extent, offset);
    let storage = tensor.call_method0(intern!(py, "untyped_storage"))?;
    let held = match first.addr() == offset.wrapping_mul(size) {
        true if tensor.call_method0("_is_zerotensor")?.is_truthy()? => return Ok(false),
        true => 0,
        false => storage.call_method0(intern!(py, "nbytes"))?.extract()?,
    };
    if needed > held {
        let problem = format!("needs {needed} bytes of storage, but has {held}: its storage was freed or shrunk");
        return Err(PyValueError::new_err(format!("{argument} {problem}")));
    }
    Ok(true)
}

/// Takes an `at::Tensor*`, writes a number, and returns 0 on success.
type Query = unsafe extern "C" fn(*const *const c_void, *mut i64) -> i32;

/// The same test through PyTorch's stable C interface, which makes no Python object for the storage.
pub struct StorageQueries {
    offset: Query,
    bytes: Query,
}

impl StorageQueries {
    /// None where the module's libraries do not offer them.
    pub fn of(torch: &Bound<PyModule>) -> Option<Self> {
        let find = |name: &str| -> PyResult<Query> {
            let ctypes = torch.py().import("ctypes")?;
            let library = ctypes.call_method1("CDLL", (torch.getattr("_C")?.getattr("__file__")?,))?;
            let pointer = ctypes.call_method1("cast", (library.getattr(name)?, ctypes.getattr("c_void_p")?))?;
            let address: usize = pointer.getattr("value")?.extract()?;
            // SAFETY: `shim.h` declares both functions with this signature, and the library is never unloaded.
            Ok(unsafe { std::mem::transmute::<usize, Query>(address) })
        };
        Some(Self {
            offset: find("aoti_torch_get_storage_offset").ok()?,
            bytes: find("aoti_torch_get_storage_size").ok()?,
        })
    }

    /// False if [`is_stored`] must decide.
    ///
    /// # Safety
    /// `tensor` is a `Tensor` or a `Parameter`, and DLPack has described it.
    pub unsafe fn is_surely_stored(&self, tensor: &Bound<PyAny>, layout: &Layout, first: *mut u8) -> PyResult<bool> {
        if layout.shape().contains(&0) {
            return Ok(true);
        }
        let implementation = tensor.getattr(intern!(tensor.py(), "_cdata"))?.extract::<usize>()? as *const c_void;
        let (mut offset, mut bytes) = (0, 0);
        // SAFETY: an `at::Tensor` is one pointer to its implementation, which `tensor` keeps alive. Both only read.
        if unsafe { (self.offset)(&implementation, &mut offset) != 0 || (self.bytes)(&implementation, &mut bytes) != 0 }
        {
            return Ok(false);
        }
        let has_memory = first.addr() != (offset as usize).wrapping_mul(layout.dtype().size());
        Ok(has_memory && needed_bytes(extent(layout), offset as usize) <= bytes as usize)
    }
}
