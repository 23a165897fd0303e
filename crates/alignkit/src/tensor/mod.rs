//! Descriptions of tensors, borrowed views, and a small owned tensor for the allocating functions.

mod dtype;
mod layout;
mod owned;
mod view;

pub use dtype::{DType, Element};
pub use layout::{Device, Layout};
pub use owned::Tensor;
pub(crate) use owned::zeros;
pub use view::{View, ViewMut};
