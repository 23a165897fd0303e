//! The compiler, which is found and loaded at run time, the kernel cache, and launches.

pub(super) mod cache;
pub(super) mod gpu;
pub(super) mod kernel;
pub(super) mod mailbox;
pub(super) mod mirror;
pub(super) mod nvrtc;
pub(super) mod search;
pub(super) mod target;
