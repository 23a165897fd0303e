//! The structs of `normaliser.cuh`, as template arguments.

use crate::cuda::runtime::kernel::Parameter;
use crate::ops::rnnt::Normaliser;

/// Those that a source of logits can have, beside raw scores.
pub(in crate::cuda) const SOFTMAXES: [Normaliser; 2] = [Normaliser::LogSoftmax, Normaliser::Hat];

impl From<Normaliser> for Parameter {
    fn from(normaliser: Normaliser) -> Self {
        Self::Name(match normaliser {
            Normaliser::Raw => "RawScores",
            Normaliser::LogSoftmax => "LogSoftmax",
            Normaliser::Hat => "Hat",
        })
    }
}
