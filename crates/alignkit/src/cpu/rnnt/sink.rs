//! Writes a node's two log-probabilities to the caller's tensors.

use super::lines::Line;
use crate::ViewMut;
use crate::cpu::real::Real;
use crate::cpu::softmax::RowSum;
use crate::ops::rnnt::ScoreSink;

/// The tensors of [`ScoreSink::Tensors`], which threads share.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct ScoreTensors<'a>([&'a ViewMut<'a>; 2]);

impl<'a> ScoreTensors<'a> {
    pub fn of(sink: &'a ScoreSink) -> Option<Self> {
        match sink {
            ScoreSink::Lattice => None,
            ScoreSink::Tensors([label, blank]) => Some(Self([label, blank])),
        }
    }

    /// # Safety
    /// No other thread has this node.
    #[inline(always)]
    pub unsafe fn write<R: Real>(self, line: &Line, u: usize, sum: RowSum<R>, label: Option<R>, blank: R) {
        if line.item.is_bad() {
            return;
        }
        for (tensor, logit) in self.0.into_iter().zip([label, Some(blank)]) {
            let score = logit.map_or(0.0, |logit| sum.log_probability(logit));
            // SAFETY: this node is this thread's, and the tensor does not overlap itself.
            unsafe { tensor.set_shared_float(tensor.layout().offset(&[line.b, line.t, u]), score) };
        }
    }
}
