//! The handlers that XLA calls from a compiled JAX program. Their one attribute is an [`Invocation`].

mod abi;
mod denormals;

use std::ffi::CString;
use std::ptr::null_mut;

use alignkit::{Backend, DType, Device, Layout};
use pyo3::prelude::*;

use crate::array_calls::cpu_backend;
use crate::errors::{Refusal, guard};
use crate::faults;
use crate::invocation::{Buffer, Invocation};
use abi::{Ask, CallFrame, Header, Query, Status};

/// The address of a handler.
#[pyfunction]
pub fn xla_handler(is_gpu: bool) -> usize {
    let handler: unsafe extern "C" fn(*mut CallFrame) -> Status = if is_gpu { handle::<true> } else { handle::<false> };
    handler as usize
}

/// # Safety
/// Only XLA calls this.
unsafe extern "C" fn handle<const IS_GPU: bool>(frame: *mut CallFrame) -> Status {
    // SAFETY: XLA passes a valid frame, and copies an error's message.
    unsafe {
        let frame = &*frame;
        if describe_handler(frame) {
            return null_mut();
        }
        let Err(refusal) = denormals::keeping_denormals(|| guard(|| run(frame, IS_GPU))) else { return null_mut() };
        let code = match refusal {
            Refusal::Value(_) | Refusal::Type(_) => abi::INVALID_ARGUMENT,
            Refusal::Memory(_) => abi::RESOURCE_EXHAUSTED,
            Refusal::Runtime(_) | Refusal::File(..) => abi::INTERNAL,
        };
        let message = CString::new(format!("alignkit: {refusal}")).unwrap_or_default();
        let mut error = abi::NewError { header: Header::of::<abi::NewError>(), message: message.as_ptr(), code };
        ((*frame.api).create_error)(&mut error)
    }
}

/// Answers the call by which XLA first asks for a handler's version, if this is that one.
///
/// # Safety
/// The frame is XLA's.
unsafe fn describe_handler(frame: &CallFrame) -> bool {
    // SAFETY: extensions form a list, and an extension's kind tells its type.
    unsafe {
        let mut extension = frame.header.extension;
        while !extension.is_null() && (*extension).kind != abi::METADATA_EXTENSION {
            extension = (*extension).next;
        }
        let Some(extension) = extension.cast::<abi::MetadataExtension>().as_ref() else { return false };
        (*extension.metadata).version = abi::Version { header: Header::of::<abi::Version>(), numbers: abi::VERSION };
        (*extension.metadata).traits = 0;
        true
    }
}

/// # Safety
/// The frame is XLA's, for an execution.
unsafe fn run(frame: &CallFrame, is_gpu: bool) -> Result<(), Refusal> {
    // SAFETY: XLA gives each list its count. It keeps the buffers for this call, and on a GPU orders their reuse on
    // the stream, which is of the primary context. The front end gives a backward call its forward call's workspace.
    unsafe {
        if list(frame.attributes.kinds, frame.attributes.count) != [abi::STRING_ATTRIBUTE] {
            return Err(Refusal::Value("the call must have one attribute, a string".into()));
        }
        let text = &*(*frame.attributes.values).cast::<abi::Text>();
        let invocation = Invocation::parse(list(text.bytes, text.length as i64))?;
        let backend = if is_gpu {
            let ordinal = ask(frame, (*frame.api).device_ordinal, 0)? as usize;
            Backend::cuda(ordinal, ask(frame, (*frame.api).stream, null_mut())?)?.validating(invocation.validate)
        } else if invocation.validate {
            cpu_backend()
        } else {
            cpu_backend().marking_bad_items(|fault| faults::keep(Device::Cpu, fault))
        };
        let device = backend.device();
        let mut arguments = buffers(&frame.arguments, device)?;
        match invocation.wanted {
            None => faults::warn_soon(device),
            // The last argument is the workspace, which is written, and so is also a result.
            Some(_) => drop(arguments.pop()),
        }
        invocation.run(&backend, arguments, buffers(&frame.results, device)?)
    }
}

/// # Safety
/// `first` has `count` elements, and may be null if that is 0.
unsafe fn list<'a, T>(first: *const T, count: i64) -> &'a [T] {
    // SAFETY: passed on to the caller.
    if count > 0 { unsafe { std::slice::from_raw_parts(first, count as usize) } } else { &[] }
}

/// # Safety
/// The frame and the function are XLA's.
unsafe fn ask<T>(frame: &CallFrame, function: Ask<T>, answer: T) -> Result<T, Refusal> {
    let mut query = Query { header: Header::of::<Query<T>>(), context: frame.context, answer };
    // SAFETY: the query is of the type that the function takes.
    let status = unsafe { function(&mut query) };
    if status.is_null() {
        return Ok(query.answer);
    }
    // SAFETY: an error that XLA returns is the caller's to destroy.
    unsafe { ((*frame.api).destroy_error)(&mut abi::OldError { header: Header::of::<abi::OldError>(), status }) };
    Err(Refusal::Runtime("XLA gave no GPU or stream".into()))
}

/// # Safety
/// The list is XLA's.
unsafe fn buffers(given: &abi::Buffers, device: Device) -> Result<Vec<Buffer>, Refusal> {
    let convert = |&buffer: &*const abi::Buffer| {
        // SAFETY: each entry is a valid buffer, with a dimension for each axis.
        let (buffer, dimensions) = unsafe { (&*buffer, list((*buffer).dimensions, (*buffer).rank)) };
        let dtype = match buffer.dtype {
            2 => DType::I8,
            4 => DType::I32,
            5 => DType::I64,
            6 => DType::U8,
            10 => DType::F16,
            11 => DType::F32,
            12 => DType::F64,
            16 => DType::BF16,
            other => return Err(Refusal::Value(format!("XLA's element type {other} is not supported"))),
        };
        let shape: Vec<_> = dimensions.iter().map(|&size| size as usize).collect();
        Ok(Buffer { data: buffer.data, layout: Layout::contiguous(dtype, device, &shape)? })
    };
    // SAFETY: passed on to the caller.
    unsafe { list(given.buffers, given.count) }.iter().map(convert).collect()
}
