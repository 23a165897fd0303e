//! Describes a tensor in one C call, through DLPack's exchange table. Reading the same from its Python attributes
//! takes six calls. The structs follow `dlpack.h`, version 1.

use std::ffi::{c_int, c_void};

use alignkit::{DType, Device, Layout};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

const MAJOR_VERSION: u32 = 1;
const CPU: i32 = 1;
const CUDA: i32 = 2;
const SIGNED: u8 = 0;
const UNSIGNED: u8 = 1;
const FLOAT: u8 = 2;
const BRAIN_FLOAT: u8 = 4;

/// `DLTensor`.
#[derive(Default)]
#[repr(C)]
struct Description {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

type Describe = unsafe extern "C" fn(*mut pyo3::ffi::PyObject, *mut Description) -> c_int;

/// The start of `DLPackExchangeAPI`.
#[repr(C)]
struct Table {
    version: [u32; 2],
    earlier_table: *const c_void,
    owning_functions: [*const c_void; 3],
    describe: Option<Describe>,
}

/// The exchange table of one type of tensor.
pub struct Exchange(Describe);

impl Exchange {
    /// None if the type has no table of this version.
    pub fn of(tensor_type: &Bound<PyAny>) -> Option<Self> {
        let capsule = tensor_type.getattr("__dlpack_c_exchange_api__").ok()?.cast_into::<PyCapsule>().ok()?;
        let table = capsule.pointer_checked(Some(c"dlpack_exchange_api")).ok()?.cast::<Table>().as_ptr();
        // SAFETY: a capsule of this name points to a static table. Each starts with its version, which fixes the rest.
        unsafe { ((*table).version[0] == MAJOR_VERSION).then(|| (*table).describe) }.flatten().map(Self)
    }

    /// The layout and the first element's address, or None for a tensor that the library cannot take.
    ///
    /// # Safety
    /// `tensor` is an instance of the type that the table came from.
    pub unsafe fn describe(&self, tensor: &Bound<PyAny>) -> Option<(Layout, *mut u8)> {
        let mut found = Description::default();
        // SAFETY: the caller vouches for the type, and `tensor` shows that the interpreter is held.
        if unsafe { self.0(tensor.as_ptr(), &mut found) } != 0 {
            drop(PyErr::take(tensor.py()));
            return None;
        }
        let dtype = match (found.type_code, found.bits, found.lanes) {
            (FLOAT, 16, 1) => DType::F16,
            (BRAIN_FLOAT, 16, 1) => DType::BF16,
            (FLOAT, 32, 1) => DType::F32,
            (FLOAT, 64, 1) => DType::F64,
            (SIGNED, 8, 1) => DType::I8,
            (SIGNED, 32, 1) => DType::I32,
            (SIGNED, 64, 1) => DType::I64,
            (UNSIGNED, 8, 1) => DType::U8,
            _ => return None,
        };
        let device = match found.device_type {
            CPU => Device::Cpu,
            CUDA => Device::Cuda(found.device_id.try_into().ok()?),
            _ => return None,
        };
        let (rank, mut shape, mut strides) = (usize::try_from(found.rank).ok()?, [0; 4], [0; 4]);
        if rank > shape.len() || (rank > 0 && found.strides.is_null()) {
            return None;
        }
        for axis in 0..rank {
            // SAFETY: both arrays have `rank` elements, and live until the interpreter runs again.
            let (length, stride) = unsafe { (*found.shape.add(axis), *found.strides.add(axis)) };
            (shape[axis], strides[axis]) = (length.try_into().ok()?, stride.try_into().ok()?);
        }
        let layout = Layout::strided(dtype, device, &shape[..rank], &strides[..rank]).ok()?;
        Some((layout, found.data.wrapping_add(found.byte_offset.try_into().ok()?)))
    }
}
