//! The fused joiner's plans as [`Operation`]s.

use super::spec::{ACTIVATION, BIAS, ENCODER, PREDICTOR, SEED, WEIGHT};
use super::{Joiner, JointOptions, JointRnntAlignPlan, JointRnntLogprobsPlan, JointRnntLossPlan};
use crate::ops::operation::{Backward, Forward, Inputs, Operation, Planning, first, planned};
use crate::ops::rnnt::calls::{alignment, arcs};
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

fn options(inputs: &Inputs, given: &Given) -> Result<JointOptions> {
    let options = JointOptions::read(given.get(&BLANK)?, given.choice(&ACTIVATION)?, given)?;
    Ok(JointOptions { with_windows: inputs.has_windows(), ..options })
}

pub(crate) fn plan_loss(inputs: &Inputs, batch: &Batch, given: &Given) -> Planning {
    let options = options(inputs, given)?;
    planned(batch, |targets| JointRnntLossPlan::new(&joiner(inputs)?.layouts(), targets, &options))
}

pub(crate) fn plan_tdt_loss(inputs: &Inputs, batch: &Batch, given: &Given) -> Planning {
    let (options, durations) = (options(inputs, given)?, Durations::read(given)?);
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
        let batch = &call.inputs.with_windows(call.batch);
        self.forward(backend, &joiner(&call.inputs)?, batch, loss, &mut call.workspace, scratch)
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        let (upstream, [scratch]) = (&call.take_upstream()?, &mut first("scratch", call.scratch)?);
        let gradients = &mut first("gradients", call.gradients)?.into();
        self.backward(backend, &joiner(&call.inputs)?, upstream, gradients, &mut call.workspace, scratch)
    }
}

pub(crate) fn plan_logprobs(inputs: &Inputs, batch: &Batch, given: &Given) -> Planning {
    let options = options(inputs, given)?;
    planned(batch, |targets| JointRnntLogprobsPlan::new(&joiner(inputs)?.layouts(), targets, &options))
}

impl Operation for JointRnntLogprobsPlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.scores_layout(); 2]
    }

    fn scratch(&self) -> Option<[&Layout; 2]> {
        Some([self.forward_scratch_layout(), self.backward_scratch_layout()])
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let (scores, [scratch]) = (&mut arcs(first("outputs", call.outputs)?), &mut first("scratch", call.scratch)?);
        self.forward(backend, &joiner(&call.inputs)?, &call.batch, scores, &mut call.workspace, scratch)
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        let (upstream, [scratch]) = (&arcs(first("upstreams", call.upstreams)?), &mut first("scratch", call.scratch)?);
        let gradients = &mut first("gradients", call.gradients)?.into();
        self.backward(backend, &joiner(&call.inputs)?, upstream, gradients, &mut call.workspace, scratch)
    }
}

pub(crate) fn plan_align(inputs: &Inputs, batch: &Batch, given: &Given) -> Planning {
    let options = options(inputs, given)?;
    planned(batch, |targets| JointRnntAlignPlan::new(&joiner(inputs)?.layouts(), targets, &options))
}

pub(crate) fn plan_tdt_align(inputs: &Inputs, batch: &Batch, given: &Given) -> Planning {
    let (options, durations) = (options(inputs, given)?, Durations::read(given)?);
    planned(batch, |targets| JointRnntAlignPlan::tdt(&joiner(inputs)?.layouts(), targets, &options, &durations))
}

impl Operation for JointRnntAlignPlan {
    fn outputs(&self) -> Vec<&Layout> {
        self.outputs.each()
    }

    fn scratch(&self) -> Option<[&Layout; 2]> {
        Some([self.scratch_layout(); 2])
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let (outputs, [scratch]) = (&mut alignment(call.outputs)?, &mut first("scratch", call.scratch)?);
        let batch = &call.inputs.with_windows(call.batch);
        self.forward(backend, &joiner(&call.inputs)?, batch, outputs, &mut call.workspace, scratch)
    }
}
