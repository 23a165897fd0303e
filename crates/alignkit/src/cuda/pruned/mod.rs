mod additive;
mod bands;

pub(super) use bands::prepare_band;

use super::runtime::kernel::Variant;

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    additive::variants().chain(bands::variants())
}
