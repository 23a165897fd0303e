//! The pruned recipe's plans as [`Operation`]s.

use super::spec::{ADDENDS, BAND, BANDED_LOGITS, POSTERIORS, STARTS};
use super::{
    Addends, PrunePlan, PruneRangesPlan, PrunedOptions, PrunedRnntLossPlan, SimpleOptions, SimpleRnntLossPlan,
};
use crate::ops::joint::spec::PREDICTOR;
use crate::ops::operation::{Backward, Forward, Inputs, Operation, Planning, first, planned};
use crate::ops::rnnt::calls::{arc_inputs, arcs};
use crate::ops::rnnt::spec::TOPOLOGY;
use crate::ops::spec::BLANK;
use crate::schema::Given;
use crate::{Backend, Batch, Layout, Result, View};

fn addends<'a>(inputs: &Inputs<'a>) -> Result<Addends<View<'a>>> {
    Ok(Addends { encoder: inputs.get(&ADDENDS[0])?.clone(), predictor: inputs.get(&ADDENDS[1])?.clone() })
}

pub(crate) fn plan_simple_loss(inputs: &Inputs, batch: &Batch, given: &Given) -> Planning {
    let options = SimpleOptions::read(given.get(&BLANK)?, given)?;
    let layouts =
        Addends { encoder: inputs.layout(&ADDENDS[0])?.clone(), predictor: inputs.layout(&ADDENDS[1])?.clone() };
    planned(batch, |targets| SimpleRnntLossPlan::new(&layouts, targets, &options))
}

impl Operation for SimpleRnntLossPlan {
    fn outputs(&self) -> Vec<&Layout> {
        let posteriors = if self.options.with_posteriors { &[self.posteriors_layout(); 2][..] } else { &[] };
        [&[self.loss_layout()], posteriors].concat()
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let outputs = &mut call.outputs.into_iter();
        let [loss] = &mut first("outputs", &mut *outputs)?;
        let mut posteriors = self.options.with_posteriors.then(|| first("outputs", outputs).map(arcs)).transpose()?;
        self.forward(backend, &addends(&call.inputs)?, &call.batch, loss, posteriors.as_mut(), &mut call.workspace)
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        let ([encoder, predictor], upstream) = (call.take_gradients()?, &call.take_upstream()?);
        let gradients = &mut Addends { encoder, predictor };
        self.backward(backend, &addends(&call.inputs)?, upstream, gradients, &mut call.workspace)
    }
}

pub(crate) fn plan_ranges(inputs: &Inputs, _: &Batch, given: &Given) -> Planning {
    Ok(Box::new(PruneRangesPlan::new(inputs.layout(&POSTERIORS[0])?, given.get(&BAND)?, given.choice(&TOPOLOGY)?)?))
}

impl Operation for PruneRangesPlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.starts_layout()]
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let [starts] = &mut first("outputs", call.outputs)?;
        self.forward(backend, &arc_inputs(&call.inputs, &POSTERIORS)?, &call.batch, starts, &mut call.workspace)
    }
}

pub(crate) fn plan_prune(inputs: &Inputs, _: &Batch, given: &Given) -> Planning {
    let frames = inputs.layout(&STARTS)?.shape().last().copied().unwrap_or(0);
    Ok(Box::new(PrunePlan::new(inputs.layout(&PREDICTOR)?, frames, given.get(&BAND)?)?))
}

impl Operation for PrunePlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.bands_layout()]
    }

    fn run_forward(&self, backend: &Backend, call: Forward) -> Result<()> {
        let [bands] = &mut first("outputs", call.outputs)?;
        self.forward(backend, call.inputs.get(&PREDICTOR)?, call.inputs.get(&STARTS)?, bands)
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        let ([gradient], upstream) = (&mut call.take_gradients()?, &call.take_upstream()?);
        self.backward(backend, call.inputs.get(&STARTS)?, upstream, gradient)
    }
}

pub(crate) fn plan_loss(inputs: &Inputs, batch: &Batch, given: &Given) -> Planning {
    let options = PrunedOptions::read(given.get(&BLANK)?, given)?;
    planned(batch, |targets| PrunedRnntLossPlan::new(inputs.layout(&BANDED_LOGITS)?, targets, &options))
}

impl Operation for PrunedRnntLossPlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.loss_layout()]
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let (logits, starts) = (call.inputs.get(&BANDED_LOGITS)?, call.inputs.get(&STARTS)?);
        let [loss] = &mut first("outputs", call.outputs)?;
        self.forward(backend, logits, starts, &call.batch, loss, &mut call.workspace)
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        let ([gradient], upstream) = (&mut call.take_gradients()?, &call.take_upstream()?);
        self.backward(backend, call.inputs.get(&BANDED_LOGITS)?, upstream, gradient, &mut call.workspace)
    }
}
