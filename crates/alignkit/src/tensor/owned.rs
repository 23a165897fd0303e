use crate::driver::memory::Buffer;
use crate::{Device, Element, Error, Layout, Result, View, ViewMut};

/// The unit of host allocations, aligned as workspaces must be.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(16))]
struct Block([u8; 16]);

#[derive(Debug)]
enum Memory {
    Host(Vec<Block>),
    Cuda(Buffer),
}

/// A row-major tensor that owns its memory, on the host or on a GPU.
///
/// The allocating functions return these. Its copies to and from a GPU wait for the default stream.
#[derive(Debug)]
pub struct Tensor {
    layout: Layout,
    memory: Memory,
}

impl Tensor {
    /// Zeros with the element type, device and shape of `like`.
    pub fn zeros(like: &Layout) -> Result<Self> {
        let device = like.device();
        let layout = Layout::contiguous(like.dtype(), device, like.shape())?;
        let bytes = layout.count() * layout.dtype().size();
        let memory = match device {
            Device::Cpu => Memory::Host(zeros(bytes.div_ceil(size_of::<Block>()))?),
            Device::Cuda(ordinal) => Memory::Cuda(Buffer::zeros(ordinal, bytes)?),
        };
        Ok(Self { layout, memory })
    }

    /// Copies row-major `data` to `device`.
    pub fn from_slice<T: Element>(data: &[T], shape: &[usize], device: Device) -> Result<Self> {
        View::new(data, shape)?;
        let mut tensor = Self::zeros(&Layout::contiguous(T::DTYPE, device, shape)?)?;
        match &mut tensor.memory {
            Memory::Host(blocks) => bytemuck::cast_slice_mut(blocks)[..data.len()].copy_from_slice(data),
            Memory::Cuda(buffer) => buffer.write(bytemuck::cast_slice(data))?,
        }
        Ok(tensor)
    }

    /// A row-major copy of a floating-point host tensor.
    pub(crate) fn gather(source: &View) -> Result<Self> {
        let mut tensor = Self::zeros(source.layout())?;
        let mut copy = tensor.view_mut();
        for (to, from) in source.layout().offsets().enumerate() {
            copy.set_float(to as isize, source.float(from));
        }
        Ok(tensor)
    }

    /// Copies the elements to the host. `T` must be the tensor's own element type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if T::DTYPE != self.layout.dtype() {
            return Err(Error::dtype("the tensor", format!("is {}, not {}", self.layout.dtype(), T::DTYPE)));
        }
        let count = self.layout.count();
        let mut values: Vec<T> = zeros(count)?;
        match &self.memory {
            Memory::Host(blocks) => values.copy_from_slice(&bytemuck::cast_slice(blocks)[..count]),
            Memory::Cuda(buffer) => buffer.read(bytemuck::cast_slice_mut(&mut values))?,
        }
        Ok(values)
    }

    /// The tensor's description.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Borrows the tensor for reading.
    pub fn view(&self) -> View<'_> {
        let first = match &self.memory {
            Memory::Host(blocks) => blocks.as_ptr().cast(),
            Memory::Cuda(buffer) => buffer.as_ptr().cast_const(),
        };
        // SAFETY: the memory holds the whole layout and is borrowed with `self`.
        unsafe { View::from_raw(first, self.layout.clone()) }.expect("allocations are aligned")
    }

    /// Borrows the tensor for writing.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        let first = match &mut self.memory {
            Memory::Host(blocks) => blocks.as_mut_ptr().cast(),
            Memory::Cuda(buffer) => buffer.as_ptr(),
        };
        // SAFETY: the memory holds the whole layout and is borrowed exclusively with `self`.
        unsafe { ViewMut::from_raw(first, self.layout.clone()) }.expect("allocations are aligned and row-major")
    }
}

/// A vector of zeros, or an error where `vec!` would abort the process.
pub(crate) fn zeros<T: bytemuck::Zeroable>(count: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(count)
        .map_err(|()| Error::OutOfMemory { bytes: count as u128 * size_of::<T>() as u128, device: Device::Cpu })
}
