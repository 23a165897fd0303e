//! The fused joiner's plan as an [`Operation`].

use super::spec::{ACTIVATION, BIAS, ENCODER, PREDICTOR, SEED, WEIGHT};
use super::{Joiner, JointOptions, JointRnntLossPlan};
use crate::ops::operation::{Backward, Forward, Inputs, Operation, Planning, first, planned};
use crate::ops::spec::BLANK;
use crate::schema::Given;
use crate::{Backend, Batch, Durations, Layout, Result, View};

fn joiner<'a>(inputs: &Inputs<'a>) -> Result<Joiner<View<'a>>> {
    Ok(Joiner {
        encoder: inputs.get(&ENCODER)?.clone(),
        predictor: inputs.get(&PREDICTOR)?.clone(),
        weight: inputs.get(&WEIGHT)?.clone(),
        bias: inputs.optional(&BIAS).cloned(),
        seed: inputs.optional(&SEED).cloned(),
    })
}

fn options(given: &Given) -> Result<JointOptions> {
    JointOptions::read(given.get(&BLANK)?, given.choice(&ACTIVATION)?, given)
}

pub(crate) fn plan_loss(inputs: &Inputs, batch: &Batch, given: &Given) -> Planning {
    let options = options(given)?;
    planned(batch, |targets| JointRnntLossPlan::new(&joiner(inputs)?.layouts(), targets, &options))
}

pub(crate) fn plan_tdt_loss(inputs: &Inputs, batch: &Batch, given: &Given) -> Planning {
    let (options, durations) = (options(given)?, Durations::read(given)?);
    planned(batch, |targets| JointRnntLossPlan::tdt(&joiner(inputs)?.layouts(), targets, &options, &durations))
}

impl Operation for JointRnntLossPlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.loss_layout()]
    }

    fn scratch(&self) -> Option<[&Layout; 2]> {
        Some([self.forward_scratch_layout(), self.backward_scratch_layout()])
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let ([loss], [scratch]) = (&mut first("outputs", call.outputs)?, &mut first("scratch", call.scratch)?);
        self.forward(backend, &joiner(&call.inputs)?, &call.batch, loss, &mut call.workspace, scratch)
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        let (upstream, [scratch]) = (&call.take_upstream()?, &mut first("scratch", call.scratch)?);
        let gradients = &mut first("gradients", call.gradients)?.into();
        self.backward(backend, &joiner(&call.inputs)?, upstream, gradients, &mut call.workspace, scratch)
    }
}
