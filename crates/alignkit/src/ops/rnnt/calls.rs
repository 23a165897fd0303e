//! The transducers' plans as [`Operation`]s.

use super::spec::{ARC_SCORES, LOGITS, TOPOLOGY};
use super::{
    Arcs, BigBlanks, Durations, LatticeLossOptions, LogprobsOptions, PosteriorViews, RnntAlignOptions, RnntAlignPlan,
    RnntAlignment, RnntLatticeLossPlan, RnntLogprobsPlan, RnntLossPlan, RnntOptions, RnntPosteriorsPlan,
};
use crate::ops::operation::{Backward, Forward, Inputs, Operation, Planning, first, planned};
use crate::ops::spec::BLANK;
use crate::schema::{Given, Input};
use crate::{Backend, Batch, Layout, Result, View, ViewMut};

pub(crate) fn arcs<T>([label, blank]: [T; 2]) -> Arcs<T> {
    Arcs { label, blank }
}

pub(crate) fn arc_inputs<'a>(inputs: &Inputs<'a>, [label, blank]: &[Input; 2]) -> Result<Arcs<View<'a>>> {
    Ok(arcs([inputs.get(label)?.clone(), inputs.get(blank)?.clone()]))
}

pub(crate) fn alignment(outputs: Vec<ViewMut>) -> Result<RnntAlignment<ViewMut>> {
    let [frames, score, durations] = first("outputs", outputs)?;
    Ok(RnntAlignment { frames, score, durations: Some(durations) })
}

fn loss_options(inputs: &Inputs, given: &Given) -> Result<RnntOptions> {
    Ok(RnntOptions { with_windows: inputs.has_windows(), ..RnntOptions::read(given.get(&BLANK)?, given)? })
}

fn align_options(inputs: &Inputs, given: &Given) -> Result<RnntAlignOptions> {
    Ok(RnntAlignOptions { with_windows: inputs.has_windows(), ..RnntAlignOptions::read(given.get(&BLANK)?, given)? })
}

pub(crate) fn plan_loss(inputs: &Inputs, batch: &Batch, given: &Given) -> Planning {
    let options = loss_options(inputs, given)?;
    planned(batch, |targets| RnntLossPlan::new(inputs.layout(&LOGITS)?, targets, &options))
}

pub(crate) fn plan_tdt_loss(inputs: &Inputs, batch: &Batch, given: &Given) -> Planning {
    let (options, durations) = (loss_options(inputs, given)?, Durations::read(given)?);
    planned(batch, |targets| RnntLossPlan::tdt(inputs.layout(&LOGITS)?, targets, &options, &durations))
}

pub(crate) fn plan_multiblank_loss(inputs: &Inputs, batch: &Batch, given: &Given) -> Planning {
    let (options, big_blanks) = (loss_options(inputs, given)?, BigBlanks::read(given)?);
    planned(batch, |targets| RnntLossPlan::multiblank(inputs.layout(&LOGITS)?, targets, &options, &big_blanks))
}

impl Operation for RnntLossPlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.loss_layout()]
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let ([loss], batch) = (&mut first("outputs", call.outputs)?, &call.inputs.with_windows(call.batch));
        self.forward(backend, call.inputs.get(&LOGITS)?, batch, loss, &mut call.workspace)
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        let ([gradient], upstream) = (&mut call.take_gradients()?, &call.take_upstream()?);
        match call.inputs.optional(&LOGITS) {
            Some(logits) => self.backward(backend, logits, upstream, gradient, &mut call.workspace),
            None => self.backward_in_place(backend, gradient, upstream, &mut call.workspace),
        }
    }
}

pub(crate) fn plan_logprobs(inputs: &Inputs, batch: &Batch, given: &Given) -> Planning {
    let options = LogprobsOptions::read(given.get(&BLANK)?, given)?;
    planned(batch, |targets| RnntLogprobsPlan::new(inputs.layout(&LOGITS)?, targets, &options))
}

impl Operation for RnntLogprobsPlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.scores_layout(); 2]
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let scores = &mut arcs(first("outputs", call.outputs)?);
        self.forward(backend, call.inputs.get(&LOGITS)?, &call.batch, scores, &mut call.workspace)
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        let ([gradient], upstream) = (&mut call.take_gradients()?, &arcs(first("upstreams", call.upstreams)?));
        self.backward(backend, call.inputs.get(&LOGITS)?, upstream, gradient, &mut call.workspace)
    }
}

pub(crate) fn plan_lattice_loss(inputs: &Inputs, _: &Batch, given: &Given) -> Planning {
    Ok(Box::new(RnntLatticeLossPlan::new(inputs.layout(&ARC_SCORES[0])?, &LatticeLossOptions::read(given)?)?))
}

impl Operation for RnntLatticeLossPlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.loss_layout()]
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let [loss] = &mut first("outputs", call.outputs)?;
        self.forward(backend, &arc_inputs(&call.inputs, &ARC_SCORES)?, &call.batch, loss, &mut call.workspace)
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        self.backward(backend, &call.take_upstream()?, &mut arcs(call.take_gradients()?), &mut call.workspace)
    }
}

pub(crate) fn plan_posteriors(inputs: &Inputs, _: &Batch, given: &Given) -> Planning {
    Ok(Box::new(RnntPosteriorsPlan::new(inputs.layout(&ARC_SCORES[0])?, given.choice(&TOPOLOGY)?)?))
}

impl Operation for RnntPosteriorsPlan {
    fn outputs(&self) -> Vec<&Layout> {
        let nodes = self.nodes_layout();
        vec![nodes, nodes, nodes, nodes, self.loss_layout()]
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let [label, blank, log_alpha, log_beta, loss] = first("outputs", call.outputs)?;
        let outputs =
            &mut PosteriorViews { loss, arcs: Some(Arcs { label, blank }), sweeps: Some([log_alpha, log_beta]) };
        self.forward(backend, &arc_inputs(&call.inputs, &ARC_SCORES)?, &call.batch, outputs, &mut call.workspace)
    }
}

pub(crate) fn plan_align(inputs: &Inputs, batch: &Batch, given: &Given) -> Planning {
    let options = align_options(inputs, given)?;
    planned(batch, |targets| RnntAlignPlan::new(inputs.layout(&LOGITS)?, targets, &options))
}

pub(crate) fn plan_tdt_align(inputs: &Inputs, batch: &Batch, given: &Given) -> Planning {
    let (options, durations) = (align_options(inputs, given)?, Durations::read(given)?);
    planned(batch, |targets| RnntAlignPlan::tdt(inputs.layout(&LOGITS)?, targets, &options, &durations))
}

impl Operation for RnntAlignPlan {
    fn outputs(&self) -> Vec<&Layout> {
        self.outputs.each()
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let (outputs, batch) = (&mut alignment(call.outputs)?, &call.inputs.with_windows(call.batch));
        self.forward(backend, call.inputs.get(&LOGITS)?, batch, outputs, &mut call.workspace)
    }
}
