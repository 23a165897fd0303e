use super::driver::call;
use super::gpu::{Gpu, Shared};
use crate::{Device, Error, Result};

const OUT_OF_MEMORY: i32 = 2;

/// GPU memory that a [`Tensor`](crate::Tensor) owns. Each method has finished its work when it returns.
#[derive(Debug)]
pub(crate) struct Buffer {
    gpu: &'static Gpu,
    address: u64,
    bytes: usize,
}

impl Buffer {
    pub fn zeros(ordinal: usize, bytes: usize) -> Result<Self> {
        let gpu = Gpu::get(ordinal)?;
        let mut buffer = Self { gpu, address: 0, bytes };
        // SAFETY: the pointer is valid, and the bytes that are set were just allocated.
        gpu.with_context(|| unsafe {
            match (gpu.driver.cuMemAlloc_v2)(&mut buffer.address, bytes.max(1)) {
                OUT_OF_MEMORY => {
                    return Err(Error::OutOfMemory { bytes: bytes as u128, device: Device::Cuda(ordinal) });
                }
                status => gpu.driver.check("cuMemAlloc", status)?,
            }
            call!(gpu.driver, cuMemsetD8_v2(buffer.address, 0, bytes.max(1)))?;
            call!(gpu.driver, cuStreamSynchronize(std::ptr::null_mut()))
        })?;
        Ok(buffer)
    }

    pub fn as_ptr(&self) -> *mut u8 {
        std::ptr::without_provenance_mut(self.address as usize)
    }

    pub fn write(&mut self, from: &[u8]) -> Result<()> {
        assert_eq!(from.len(), self.bytes);
        // SAFETY: both sides have this many bytes.
        self.gpu.with_context(|| unsafe {
            if !from.is_empty() {
                call!(self.gpu.driver, cuMemcpyHtoD_v2(self.address, from.as_ptr().cast(), from.len()))?;
            }
            call!(self.gpu.driver, cuStreamSynchronize(std::ptr::null_mut()))
        })
    }

    pub fn read(&self, to: &mut [u8]) -> Result<()> {
        assert_eq!(to.len(), self.bytes);
        // SAFETY: the default stream always exists, and both sides have this many bytes.
        unsafe { self.gpu.download(Shared(std::ptr::null_mut()), self.address, to) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the address is ours or null, and after the wait no kernel uses it. A failure only leaks.
        let _ = self.gpu.with_context(|| unsafe {
            call!(self.gpu.driver, cuCtxSynchronize())?;
            call!(self.gpu.driver, cuMemFree_v2(self.address))
        });
    }
}
