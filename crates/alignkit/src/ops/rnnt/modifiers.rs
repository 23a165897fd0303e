use crate::Result;
use crate::ops::check;
use crate::ops::item::Item;

/// What options add to an arc's score after the normaliser, for every source and topology.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub(crate) struct ArcModifiers {
    pub delay_penalty: f64,
}

impl ArcModifiers {
    pub fn new(delay_penalty: f64) -> Result<Self> {
        Ok(Self { delay_penalty: check::finite("delay_penalty", delay_penalty)? })
    }

    pub fn are_off(&self) -> bool {
        *self == Self::default()
    }

    /// What is added to the label arcs of frame `t`.
    #[inline(always)]
    pub fn label_bonus(&self, item: &Item, t: usize) -> f64 {
        self.delay_penalty * ((f64::from(item.frames) - 1.0) / 2.0 - t as f64)
    }
}
