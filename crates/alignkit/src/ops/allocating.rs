//! What the allocating functions share.

use crate::{DType, Device, Layout, Result, Tensor, View};

/// A loss and the gradient of its input.
#[derive(Debug)]
#[non_exhaustive]
pub struct LossOutput<Gradient = Tensor> {
    /// `[B]` without a reduction, a scalar with one.
    pub loss: Tensor,
    /// The gradient of the sum of `loss`, unless `with_gradient` was false.
    pub gradient: Option<Gradient>,
}

/// The upstream gradient of a plain sum.
pub(crate) fn ones(like: &Layout) -> Result<Tensor> {
    match like.dtype() {
        DType::F64 => Tensor::from_slice(&vec![1f64; like.count()], like.shape(), like.device()),
        _ => Tensor::from_slice(&vec![1f32; like.count()], like.shape(), like.device()),
    }
}

/// Runs `work` on `logits`, or on a copy of host logits whose class axis is not contiguous.
pub(crate) fn with_contiguous_rows<T>(logits: &View, work: impl FnOnce(&View) -> Result<T>) -> Result<T> {
    if logits.layout().has_contiguous_rows() || logits.layout().device() != Device::Cpu {
        work(logits)
    } else {
        work(&Tensor::gather(logits)?.view())
    }
}
