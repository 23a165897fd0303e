use std::fmt;
use std::ops::Range;

use crate::{DType, Error, Result};

/// Where a tensor's memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// Host memory.
    Cpu,
    /// The memory of the NVIDIA GPU with this ordinal.
    Cuda(usize),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

const MAX_RANK: usize = 4;

/// Everything about a tensor but its address: element type, device, and the shape and strides of up to four axes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    dtype: DType,
    device: Device,
    rank: usize,
    shape: [usize; MAX_RANK],
    strides: [isize; MAX_RANK],
    /// The element offsets that the tensor reaches, from its first element. Their bytes fit an `isize`.
    span: Range<isize>,
}

impl Layout {
    /// A row-major layout without gaps.
    pub fn contiguous(dtype: DType, device: Device, shape: &[usize]) -> Result<Self> {
        let mut strides = [1isize; MAX_RANK];
        let rank = shape.len().min(MAX_RANK);
        for axis in (1..rank).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(shape[axis].try_into().unwrap_or(isize::MAX));
        }
        Self::strided(dtype, device, shape, &strides[..rank])
    }

    /// A layout with any strides, counted in elements. They may be zero or negative.
    pub fn strided(dtype: DType, device: Device, shape: &[usize], strides: &[isize]) -> Result<Self> {
        let rank = shape.len();
        if rank > MAX_RANK {
            return Err(Error::shape("data", format!("has shape {shape:?}, but may have at most {MAX_RANK} axes")));
        }
        if strides.len() != rank {
            return Err(Error::shape("strides", format!("is {strides:?}, but the shape is {shape:?}")));
        }
        let mut layout = Self { dtype, device, rank, shape: [1; MAX_RANK], strides: [0; MAX_RANK], span: 0..0 };
        layout.shape[..rank].copy_from_slice(shape);
        if shape.contains(&0) {
            return Ok(layout);
        }
        layout.strides[..rank].copy_from_slice(strides);
        let (mut below, mut above, mut count) = (0u128, 1u128, 1u128);
        for (&size, &stride) in shape.iter().zip(strides) {
            let side = if stride < 0 { &mut below } else { &mut above };
            *side = side.saturating_add((size as u128 - 1) * stride.unsigned_abs() as u128);
            count = count.saturating_mul(size as u128);
        }
        let bytes = below.saturating_add(above).max(count).saturating_mul(dtype.size() as u128);
        if bytes > isize::MAX as u128 {
            return Err(Error::OutOfMemory { bytes, device });
        }
        layout.span = -(below as isize)..above as isize;
        Ok(layout)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The device.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    /// The step along each axis, in elements. All zero for a tensor without elements.
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.rank]
    }

    pub(crate) fn count(&self) -> usize {
        if self.span.is_empty() { 0 } else { self.shape.iter().product() }
    }

    pub(crate) fn span(&self) -> &Range<isize> {
        &self.span
    }

    /// The offset of the element at `index`, whose missing trailing axes count as 0.
    #[inline(always)]
    pub(crate) fn offset(&self, index: &[usize]) -> isize {
        index.iter().zip(&self.strides).map(|(&at, &stride)| at as isize * stride).sum()
    }

    /// The offsets along the third axis, from this index on the first two.
    #[inline(always)]
    pub(crate) fn line(&self, index: [usize; 2]) -> impl Fn(usize) -> isize + use<> {
        let (first, stride) = (self.offset(&index), self.strides[2]);
        move |at| first + at as isize * stride
    }

    /// The offset of every element, in row-major order.
    pub(crate) fn offsets(&self) -> impl Iterator<Item = isize> {
        (0..self.count()).map(|mut rest| {
            let mut offset = 0;
            for (&size, &stride) in self.shape.iter().zip(&self.strides).rev() {
                offset += (rest % size) as isize * stride;
                rest /= size;
            }
            offset
        })
    }

    /// With the first two axes exchanged.
    pub(crate) fn transposed(&self) -> Self {
        let mut layout = self.clone();
        layout.shape.swap(0, 1);
        layout.strides.swap(0, 1);
        layout
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        self.span.is_empty()
            || self.shape.iter().zip(&self.strides).rev().all(|(&size, &stride)| {
                let fits = size == 1 || stride == expected;
                expected *= size as isize;
                fits
            })
    }

    /// Whether the last axis has no gaps, as plans need of a class axis.
    pub fn has_contiguous_rows(&self) -> bool {
        self.span.is_empty() || self.shape().last() == Some(&1) || self.strides().last() == Some(&1)
    }

    /// False only if no two indices share an element: each axis steps over all the finer ones.
    pub(crate) fn may_overlap(&self) -> bool {
        let mut axes: [_; MAX_RANK] = std::array::from_fn(|axis| (self.strides[axis].unsigned_abs(), self.shape[axis]));
        axes.sort_unstable();
        let mut reach = 0;
        !self.span.is_empty()
            && axes.into_iter().filter(|&(_, size)| size > 1).any(|(stride, size)| {
                let overlaps = stride <= reach;
                reach += stride * (size - 1);
                overlaps
            })
    }
}
