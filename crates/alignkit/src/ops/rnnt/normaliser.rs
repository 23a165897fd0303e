use crate::{Error, Result};

/// How a row of logits becomes the scores of a node's arcs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Normaliser {
    /// The logits are the scores.
    Raw,
    LogSoftmax,
    /// The blank's probability is the sigmoid of its logit, and the softmax of the other classes shares out the rest.
    Hat,
}

impl Normaliser {
    pub fn new(fused_log_softmax: bool, hat: bool) -> Result<Self> {
        match (fused_log_softmax, hat) {
            (false, false) => Ok(Self::Raw),
            (false, true) => Err(Error::option("hat", "is true, but needs fused_log_softmax")),
            (true, false) => Ok(Self::LogSoftmax),
            (true, true) => Ok(Self::Hat),
        }
    }

    /// Whether any class matters beside the label and the blank.
    #[inline(always)]
    pub fn reads_row(self) -> bool {
        self != Self::Raw
    }

    /// Whether a row's sum includes the blank.
    #[inline(always)]
    pub fn sums_blank(self) -> bool {
        self != Self::Hat
    }
}
