use alignkit::{Backend, Batch, Joiner, JointOptions, JointRnntLossPlan, Layout, Result, View};

use crate::errors::Refusal;
use crate::operation::{Backward, Forward, Inputs, Operation, Planning, Signature, planned};
use crate::options::Options;

pub const SIGNATURE: Signature = Signature {
    scores: &["encoder", "predictor", "weight"],
    optional: &["bias", "seed"],
    has_rows: false,
    skips_gradients: true,
};

fn joiner(Inputs { scores, optional }: &Inputs) -> Joiner<View<'static>> {
    let mut joiner = Joiner::new(scores[0].clone(), scores[1].clone(), scores[2].clone());
    (joiner.bias, joiner.seed) = (optional[0].clone(), optional[1].clone());
    joiner
}

/// The options of the joiner itself.
fn options(given: &mut Options) -> Result<JointOptions, Refusal> {
    let mut options = JointOptions::new(given.blank()?, given.choice("activation")?);
    options.dropout = given.number("dropout")?;
    options.compute_dtype = given.dtype("compute_dtype")?;
    options.allow_tf32 = given.flag("allow_tf32")?;
    options.max_workspace_bytes = given.size("max_workspace_bytes")?;
    Ok(options)
}

pub fn plan_loss(inputs: &Inputs, batch: &Batch, given: &mut Options) -> Planning {
    let mut options = options(given)?;
    (options.topology, options.delay_penalty) = (given.choice("topology")?, given.number("delay_penalty")?);
    (options.gradient, options.loss) = (given.gradient()?, given.loss()?);
    planned(batch, |targets| JointRnntLossPlan::new(&joiner(inputs).layouts(), targets, &options))
}

pub fn plan_tdt_loss(inputs: &Inputs, batch: &Batch, given: &mut Options) -> Planning {
    let (mut options, durations) = (options(given)?, given.durations()?);
    (options.gradient, options.loss) = (given.gradient()?, given.loss()?);
    planned(batch, |targets| JointRnntLossPlan::tdt(&joiner(inputs).layouts(), targets, &options, &durations))
}

impl Operation for JointRnntLossPlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.loss_layout()]
    }

    fn scratch(&self) -> Option<[&Layout; 2]> {
        Some([self.forward_scratch_layout(), self.backward_scratch_layout()])
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let (joiner, scratch) = (joiner(&call.inputs), &mut call.scratch.expect("it was asked for"));
        self.forward(backend, &joiner, &call.batch, &mut call.outputs[0], &mut call.workspace, scratch)
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        let (joiner, scratch) = (joiner(&call.inputs), &mut call.scratch.expect("it was asked for"));
        let gradients = &mut std::array::from_fn(|input| call.gradients[input].take()).into();
        self.backward(backend, &joiner, &call.upstreams[0], gradients, &mut call.workspace, scratch)
    }
}
