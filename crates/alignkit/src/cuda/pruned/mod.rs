mod additive;
mod bands;

pub(super) use additive::{ADDITIVE_DEPTH, ADDITIVE_SQUARE, ADDITIVE_THREADS};
pub(super) use bands::{SCATTER_RUN, prepare_band};

use super::runtime::kernel::Variant;

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    additive::variants().chain(bands::variants())
}
