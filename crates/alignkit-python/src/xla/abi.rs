//! The part of XLA's foreign function interface, version 0.3, that the handlers use.

use std::ffi::{c_char, c_int, c_void};

pub const VERSION: [c_int; 2] = [0, 3];
pub const METADATA_EXTENSION: c_int = 1;
pub const STRING_ATTRIBUTE: c_int = 4;
pub const INVALID_ARGUMENT: c_int = 3;
pub const RESOURCE_EXHAUSTED: c_int = 8;
pub const INTERNAL: c_int = 13;

/// Null for success.
pub type Status = *mut c_void;

/// How nearly every struct begins.
#[repr(C)]
pub struct Header {
    size: usize,
    pub extension: *mut Extension,
}

impl Header {
    pub fn of<T>() -> Self {
        Self { size: size_of::<T>(), extension: std::ptr::null_mut() }
    }
}

#[repr(C)]
pub struct Extension {
    size: usize,
    pub kind: c_int,
    pub next: *mut Extension,
}

#[repr(C)]
pub struct MetadataExtension {
    base: Extension,
    pub metadata: *mut Metadata,
}

#[repr(C)]
pub struct Version {
    pub header: Header,
    pub numbers: [c_int; 2],
}

#[repr(C)]
pub struct Metadata {
    size: usize,
    pub version: Version,
    pub traits: u32,
}

#[repr(C)]
pub struct Buffer {
    header: Header,
    pub dtype: c_int,
    pub data: *mut u8,
    pub rank: i64,
    pub dimensions: *const i64,
}

#[repr(C)]
pub struct Buffers {
    header: Header,
    pub count: i64,
    kinds: *const c_int,
    pub buffers: *const *const Buffer,
}

#[repr(C)]
pub struct Text {
    pub bytes: *const u8,
    pub length: usize,
}

#[repr(C)]
pub struct Attributes {
    header: Header,
    pub count: i64,
    pub kinds: *const c_int,
    names: *const *const Text,
    pub values: *const *const c_void,
}

#[repr(C)]
pub struct CallFrame {
    pub header: Header,
    pub api: *const Api,
    pub context: *mut c_void,
    stage: c_int,
    pub arguments: Buffers,
    pub results: Buffers,
    pub attributes: Attributes,
}

#[repr(C)]
pub struct NewError {
    pub header: Header,
    pub message: *const c_char,
    pub code: c_int,
}

#[repr(C)]
pub struct OldError {
    pub header: Header,
    pub status: Status,
}

/// A question about the execution's context, with room for the answer.
#[repr(C)]
pub struct Query<T> {
    pub header: Header,
    pub context: *mut c_void,
    pub answer: T,
}

pub type Ask<T> = unsafe extern "C" fn(*mut Query<T>) -> Status;

#[repr(C)]
pub struct Api {
    header: Header,
    version: Version,
    internal: *const c_void,
    pub create_error: unsafe extern "C" fn(*mut NewError) -> Status,
    error_message: *const c_void,
    pub destroy_error: unsafe extern "C" fn(*mut OldError),
    register_handler: *const c_void,
    pub stream: Ask<*mut c_void>,
    before_ordinal: [*const c_void; 12],
    pub device_ordinal: Ask<i32>,
}
