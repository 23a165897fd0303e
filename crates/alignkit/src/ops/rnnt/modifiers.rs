use crate::ops::item::Item;
use crate::{Error, Result};

/// What options add to an arc's score after the normaliser, for every source and topology.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub(crate) struct ArcModifiers {
    pub delay_penalty: f64,
}

impl ArcModifiers {
    pub fn new(delay_penalty: f64) -> Result<Self> {
        if !delay_penalty.is_finite() {
            return Err(Error::option("delay_penalty", format!("is {delay_penalty}, but must be finite")));
        }
        Ok(Self { delay_penalty })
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
