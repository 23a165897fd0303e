use super::context::{Context, Shared};
use super::library::call;
use crate::{Device, Error, Result};

const OUT_OF_MEMORY: i32 = 2;

/// GPU memory that a [`Tensor`](crate::Tensor) owns. Each method has finished its work when it returns.
#[derive(Debug)]
pub(crate) struct Buffer {
    context: Context,
    address: u64,
    bytes: usize,
}

impl Buffer {
    pub fn zeros(ordinal: usize, bytes: usize) -> Result<Self> {
        let context = Context::get(ordinal)?;
        let mut buffer = Self { context, address: 0, bytes };
        // SAFETY: the pointer is valid, and the bytes that are set were just allocated.
        context.in_primary(|| unsafe {
            match (context.driver.functions.cuMemAlloc_v2)(&mut buffer.address, bytes.max(1)) {
                OUT_OF_MEMORY => {
                    return Err(Error::OutOfMemory { bytes: bytes as u128, device: Device::Cuda(ordinal) });
                }
                status => context.driver.check("cuMemAlloc", status)?,
            }
            call!(context.driver, cuMemsetD8_v2(buffer.address, 0, bytes.max(1)))?;
            call!(context.driver, cuStreamSynchronize(std::ptr::null_mut()))
        })?;
        Ok(buffer)
    }

    pub fn as_ptr(&self) -> *mut u8 {
        std::ptr::without_provenance_mut(self.address as usize)
    }

    pub fn write(&mut self, from: &[u8]) -> Result<()> {
        assert_eq!(from.len(), self.bytes);
        // SAFETY: both sides have this many bytes.
        self.context.in_primary(|| unsafe {
            if !from.is_empty() {
                call!(self.context.driver, cuMemcpyHtoD_v2(self.address, from.as_ptr().cast(), from.len()))?;
            }
            call!(self.context.driver, cuStreamSynchronize(std::ptr::null_mut()))
        })
    }

    pub fn read(&self, to: &mut [u8]) -> Result<()> {
        assert_eq!(to.len(), self.bytes);
        // SAFETY: the default stream always exists, and both sides have this many bytes.
        unsafe { self.context.download(Shared(std::ptr::null_mut()), self.address, to) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the address is ours or null, and after the wait no kernel uses it. A failure only leaks.
        let _ = self.context.in_primary(|| unsafe {
            call!(self.context.driver, cuCtxSynchronize())?;
            call!(self.context.driver, cuMemFree_v2(self.address))
        });
    }
}
