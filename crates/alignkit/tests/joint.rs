//! The fused joiner as a Rust user meets it, on the CPU and on a GPU if there is one.

mod common;

use alignkit::{
    Activation, Backend, Batch, DType, Device, Joiner, JoinerGradients, JointOptions, JointRnntLossPlan,
    LatticeLossOptions, Layout, Plan, RnntOptions, TargetShape, Tensor, View, joint_rnnt_align, joint_rnnt_logprobs,
    joint_rnnt_loss, rnnt_lattice_loss,
};
use common::{Item, assert_close, devices};

const SHAPES: [&[usize]; 4] = [&[1, 4, 3], &[1, 3, 3], &[5, 3], &[5]];
const LABELS: [i32; 2] = [2, 4];

fn inputs() -> [Vec<f64>; 4] {
    let mut random = fastrand::Rng::with_seed(6);
    SHAPES.map(|shape| (0..shape.iter().product()).map(|_| 2.0 * random.f64() - 1.0).collect())
}

fn joiner<'a>([encoder, predictor, weight, bias]: [View<'a>; 4]) -> Joiner<View<'a>> {
    let mut joiner = Joiner::new(encoder, predictor, weight);
    joiner.bias = Some(bias);
    joiner
}

fn unfused_loss([encoder, predictor, weight, bias]: &[Vec<f64>; 4]) -> f64 {
    let logit = |index: usize| {
        let (t, u, v) = (index / 15, index / 5 % 3, index % 5);
        bias[v] + (0..3).map(|d| weight[v * 3 + d] * (encoder[t * 3 + d] + predictor[u * 3 + d]).tanh()).sum::<f64>()
    };
    let item = Item { frames: 4, classes: 5, labels: LABELS.into(), logits: (0..60).map(logit).collect() };
    item.rnnt(&Backend::reference(), &RnntOptions::new(0)).0
}

#[test]
fn the_loss_is_that_of_the_logits_and_the_gradients_are_its_differences() {
    let inputs = inputs();
    let moved = |input: usize, index: usize, by: f64| {
        let mut inputs = inputs.clone();
        inputs[input][index] += by;
        unfused_loss(&inputs)
    };
    for device in devices() {
        let tensors = [0, 1, 2, 3].map(|input| Tensor::from_slice(&inputs[input], SHAPES[input], device).unwrap());
        let (joiner, batch) =
            (joiner(tensors.each_ref().map(Tensor::view)), Batch::new(View::new(&LABELS, &[1, 2]).unwrap()));
        let output = joint_rnnt_loss(&joiner, &batch, &JointOptions::new(0, Activation::Tanh)).unwrap();
        assert_close(&output.loss.to_vec().unwrap(), &[unfused_loss(&inputs)], 1e-12);
        let JoinerGradients { encoder, predictor, weight, bias, .. } = output.gradient.unwrap();
        for (input, gradient) in [encoder, predictor, weight, bias].into_iter().enumerate() {
            let difference = |index| (moved(input, index, 1e-5) - moved(input, index, -1e-5)) / 2e-5;
            let expected: Vec<_> = (0..inputs[input].len()).map(difference).collect();
            assert_close(&gradient.unwrap().to_vec().unwrap(), &expected, 1e-8);
        }
    }
}

#[test]
fn the_log_probabilities_give_the_loss_and_windows_around_the_best_path_its_score() {
    let (inputs, options) = (inputs(), JointOptions::new(0, Activation::Tanh));
    for device in devices() {
        let tensors = [0, 1, 2, 3].map(|input| Tensor::from_slice(&inputs[input], SHAPES[input], device).unwrap());
        let (joiner, batch) =
            (joiner(tensors.each_ref().map(Tensor::view)), Batch::new(View::new(&LABELS, &[1, 2]).unwrap()));
        let scores = joint_rnnt_logprobs(&joiner, &batch, &options).unwrap();
        let output = rnnt_lattice_loss(&scores.view(), &batch, &LatticeLossOptions::default()).unwrap();
        assert_close(&output.loss.to_vec().unwrap(), &[unfused_loss(&inputs)], 1e-12);

        let best = joint_rnnt_align(&joiner, &batch, &options).unwrap();
        let bounds: Vec<i64> = best.frames.to_vec::<i64>().unwrap().iter().flat_map(|&t| [t, t + 1]).collect();
        let windows = Tensor::from_slice(&bounds, &[1, 2, 2], device).unwrap();
        let batch = batch.with_label_windows(windows.view());
        let loss = joint_rnnt_loss(&joiner, &batch, &options).unwrap().loss.to_vec::<f64>().unwrap();
        assert_close(&[-loss[0]], &best.score.to_vec().unwrap(), 1e-12);
        assert!(loss[0] > unfused_loss(&inputs));

        let refusal = joint_rnnt_logprobs(&joiner, &batch, &options).unwrap_err().to_string();
        assert_eq!(refusal, "label_windows is given, but the plan was not made for windows");
        let mut hat = options;
        hat.hat = true;
        assert!(joint_rnnt_logprobs(&joiner, &batch, &hat).unwrap_err().to_string().starts_with("hat is set"));
    }
}

#[test]
fn a_plan_names_what_a_call_lacks() {
    let inputs = inputs();
    let mut joiner = joiner([0, 1, 2, 3].map(|input| View::new(&inputs[input], SHAPES[input]).unwrap()));
    let batch = Batch::new(View::new(&LABELS, &[1, 2]).unwrap());
    let mut options = JointOptions::new(0, Activation::Relu);
    options.dropout = 0.1;
    let plan = JointRnntLossPlan::new(&joiner.layouts(), batch.target_shape().unwrap(), &options).unwrap();
    let forward = |joiner: &Joiner<View>, scratch: &Layout| {
        let mut tensors =
            [plan.loss_layout(), plan.workspace_layout(), scratch].map(|layout| Tensor::zeros(layout).unwrap());
        let [loss, workspace, scratch] = &mut tensors.each_mut().map(Tensor::view_mut);
        plan.forward(&Backend::cpu(), joiner, &batch, loss, workspace, scratch).map_err(|error| error.to_string())
    };
    assert_eq!(forward(&joiner, plan.forward_scratch_layout()).unwrap_err(), "seed is required with dropout");
    joiner.seed = Some(View::new(&[7i64], &[]).unwrap());
    assert_eq!(forward(&joiner, plan.forward_scratch_layout()), Ok(()));
    assert!(forward(&joiner, plan.workspace_layout()).unwrap_err().starts_with("scratch has "));
    joiner.bias = None;
    assert!(forward(&joiner, plan.forward_scratch_layout()).unwrap_err().starts_with("bias must be given to both"));
}

/// The workspace and the larger scratch together.
fn bytes(
    device: Device,
    [items, frames, labels, classes, depth]: [usize; 5],
    budget: Option<usize>,
) -> alignkit::Result<usize> {
    let layout = |shape: &[usize]| Layout::contiguous(DType::BF16, device, shape);
    let joiner =
        Joiner::new(layout(&[items, frames, depth])?, layout(&[items, labels + 1, depth])?, layout(&[classes, depth])?);
    let mut options = JointOptions::new(0, Activation::Tanh);
    options.max_workspace_bytes = budget;
    let plan = JointRnntLossPlan::new(&joiner, TargetShape::Padded { items, labels }, &options)?;
    Ok(plan.workspace_bytes() + plan.forward_scratch_layout().shape()[0].max(plan.backward_scratch_layout().shape()[0]))
}

#[test]
fn plans_stay_within_their_budget() {
    let gpu = Device::Cuda(0);
    for sizes in [[30, 430, 100, 500, 512], [32, 400, 250, 29, 320], [16, 250, 110, 8193, 640]] {
        assert!(bytes(gpu, sizes, None).unwrap() <= 256 << 20);
        for device in [gpu, Device::Cpu] {
            assert!(bytes(device, sizes, Some(210_000_001)).unwrap() <= 210_000_001);
        }
    }
    assert!(bytes(gpu, [128, 880, 450, 1025, 640], None).unwrap() <= 4 << 30);
}

#[test]
fn sizes_that_cannot_fit_are_refused() {
    const LONGEST: usize = (1 << 30) - 1;
    for sizes in
        [[LONGEST, LONGEST, 5, 2, 1], [9, LONGEST, LONGEST - 1, 2, 1], [LONGEST, LONGEST, LONGEST - 1, LONGEST, 0]]
    {
        assert!([Device::Cuda(0), Device::Cpu].iter().all(|&device| bytes(device, sizes, None).is_err()));
    }
    assert!(bytes(Device::Cuda(0), [1024, 1024, 1024, 2, 1], None).unwrap_err().to_string().contains("a GPU's limit"));
}
