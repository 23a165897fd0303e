mod additive;
mod bands;

use super::runtime::kernel::Variant;

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    additive::variants().chain(bands::variants())
}
