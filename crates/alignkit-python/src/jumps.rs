//! The losses whose arcs can cover several frames, and the transducers' alignments.

use alignkit::{
    Backend, Batch, Layout, Result, RnntAlignOptions, RnntAlignPlan, RnntAlignment, RnntLossPlan, RnntOptions,
};

use crate::errors::Refusal;
use crate::operation::{Forward, Inputs, Operation, Planning, planned};
use crate::options::Options;

pub fn plan_tdt_loss(inputs: &Inputs, batch: &Batch, given: &mut Options) -> Planning {
    let (mut options, durations) = (RnntOptions::new(given.blank()?), given.durations()?);
    (options.gradient, options.loss) = (given.gradient()?, given.loss()?);
    planned(batch, |targets| RnntLossPlan::tdt(inputs.layout(), targets, &options, &durations))
}

pub fn plan_multiblank_loss(inputs: &Inputs, batch: &Batch, given: &mut Options) -> Planning {
    let (mut options, big_blanks) = (RnntOptions::new(given.blank()?), given.big_blanks()?);
    (options.gradient, options.loss) = (given.gradient()?, given.loss()?);
    planned(batch, |targets| RnntLossPlan::multiblank(inputs.layout(), targets, &options, &big_blanks))
}

fn align_options(given: &mut Options) -> Result<RnntAlignOptions, Refusal> {
    let mut options = RnntAlignOptions::new(given.blank()?);
    options.max_target_length = given.size("max_target_length")?;
    Ok(options)
}

pub fn plan_rnnt_align(inputs: &Inputs, batch: &Batch, given: &mut Options) -> Planning {
    let mut options = align_options(given)?;
    options.topology = given.choice("topology")?;
    planned(batch, |targets| RnntAlignPlan::new(inputs.layout(), targets, &options))
}

pub fn plan_tdt_align(inputs: &Inputs, batch: &Batch, given: &mut Options) -> Planning {
    let (options, durations) = (align_options(given)?, given.durations()?);
    planned(batch, |targets| RnntAlignPlan::tdt(inputs.layout(), targets, &options, &durations))
}

impl Operation for RnntAlignPlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.frames_layout(), self.score_layout(), self.frames_layout()]
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let [frames, score, durations] = call.outputs.try_into().expect("three outputs");
        let mut outputs = RnntAlignment::new(frames, score);
        outputs.durations = Some(durations);
        self.forward(backend, &call.inputs.scores[0], &call.batch, &mut outputs, &mut call.workspace)
    }
}
