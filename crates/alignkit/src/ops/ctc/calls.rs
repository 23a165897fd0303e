//! The CTC plans as [`Operation`]s.

use super::spec::{LOG_PROBS, LOGITS};
use super::{AlignOptions, AlignmentViews, CtcAlignPlan, CtcLossPlan, CtcOptions, Trellis};
use crate::ops::operation::{Backward, Forward, Inputs, Operation, Planning, first, planned};
use crate::ops::spec::BLANK;
use crate::schema::Given;
use crate::{Backend, Batch, Layout, Result};

pub(crate) fn plan_loss(inputs: &Inputs, batch: &Batch, given: &Given) -> Planning {
    let options = CtcOptions::read(given.get(&BLANK)?, given)?;
    planned(batch, |targets| CtcLossPlan::new(inputs.layout(&LOGITS)?, targets, &options))
}

impl Operation for CtcLossPlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.loss_layout()]
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let [loss] = &mut first("outputs", call.outputs)?;
        self.forward(backend, call.inputs.get(&LOGITS)?, &call.batch, loss, &mut call.workspace)
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        let ([gradient], upstream) = (&mut call.take_gradients()?, &call.take_upstream()?);
        self.backward(backend, call.inputs.get(&LOGITS)?, upstream, gradient, &mut call.workspace)
    }
}

pub(crate) fn plan_align(inputs: &Inputs, batch: &Batch, given: &Given) -> Planning {
    let options = AlignOptions::read(given.get(&BLANK)?, given)?;
    planned(batch, |targets| CtcAlignPlan::new(inputs.layout(&LOG_PROBS)?, targets, &options))
}

impl Operation for CtcAlignPlan {
    fn outputs(&self) -> Vec<&Layout> {
        self.output_layouts().iter().chain(self.requested_trellis.iter().flatten()).collect()
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let views = &mut call.outputs.into_iter();
        let outputs = &mut AlignmentViews::new(first("outputs", &mut *views)?);
        outputs.trellis = views.next().zip(views.next()).map(|(scores, backpointers)| Trellis { scores, backpointers });
        self.forward(backend, call.inputs.get(&LOG_PROBS)?, &call.batch, outputs, &mut call.workspace)
    }
}
