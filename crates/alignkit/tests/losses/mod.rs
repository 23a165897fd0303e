//! Every plan that has a workspace and a backward call, on one small batch and behind one interface.

#![allow(dead_code, reason = "each test binary uses its own part")]

use alignkit::{
    Activation, Addends, Arcs, Backend, Batch, BigBlanks, CtcLossPlan, CtcOptions, DType, Device, Durations, Joiner,
    JoinerGradients, JointOptions, JointRnntLossPlan, LatticeLossOptions, Layout, LogprobsOptions, LossOptions, Plan,
    PrunedOptions, PrunedRnntLossPlan, Reduction, Result, RnntLatticeLossPlan, RnntLogprobsPlan, RnntLossPlan,
    RnntOptions, SimpleOptions, SimpleRnntLossPlan, TargetShape, Tensor, Topology, View, ViewMut,
};

pub const ITEMS: usize = 3;
pub const FRAMES: usize = 4;
pub const LABELS: usize = 2;
/// Class 0 is the blank, and class 4 is no item's label.
pub const CLASSES: usize = 5;
const TARGETS: TargetShape = TargetShape::Padded { items: ITEMS, labels: LABELS };

/// The values of a batch.
#[derive(Clone)]
pub struct Labels {
    pub targets: [i64; ITEMS * LABELS],
    pub logit_lengths: [i64; ITEMS],
    pub target_lengths: [i64; ITEMS],
    pub starts: [i64; ITEMS * FRAMES],
}

pub const GOOD: Labels = Labels {
    targets: [1, 2, 3, 1, 2, -7],
    logit_lengths: [4, 3, 2],
    target_lengths: [2, 2, 1],
    starts: [0, 0, 1, 1, 0, 1, 1, -7, 0, 0, -7, -7],
};
/// The rows of each of those items in packed logits.
pub const PACKED_ROWS: [usize; ITEMS] = [12, 9, 4];

impl Labels {
    pub fn batch(&self) -> Batch<'_> {
        let lengths = |lengths| View::new::<i64>(lengths, &[ITEMS]).unwrap();
        Batch::new(View::new(&self.targets, &[ITEMS, LABELS]).unwrap())
            .with_lengths(lengths(&self.logit_lengths), lengths(&self.target_lengths))
    }
}

type Forward = dyn Fn(&Backend, &Labels, &mut ViewMut) -> Result<Vec<f64>>;
type Backward = dyn Fn(&Backend, &mut ViewMut) -> Result<Vec<f64>>;

/// Both calls take the workspace. They return their first result, whose first axis is the items or the packed rows.
pub struct Loss {
    pub name: &'static str,
    pub workspace_bytes: usize,
    pub forward: Box<Forward>,
    pub backward: Box<Backward>,
}

impl Loss {
    /// The results of both calls, on a workspace that was full of `filler`.
    pub fn run(&self, backend: &Backend, labels: &Labels, filler: u8) -> Result<[Vec<f64>; 2]> {
        let mut workspace = bytes(&vec![filler; self.workspace_bytes]);
        let workspace = &mut workspace.view_mut();
        Ok([(self.forward)(backend, labels, workspace)?, (self.backward)(backend, workspace)?])
    }
}

pub fn bytes(contents: &[u8]) -> Tensor {
    Tensor::from_slice(contents, &[contents.len()], Device::Cpu).unwrap()
}

fn tensor(dtype: DType, shape: &[usize], mut value: impl FnMut() -> f64) -> Tensor {
    let values = (0..shape.iter().product()).map(|_| value());
    match dtype {
        DType::F64 => Tensor::from_slice(&values.collect::<Vec<_>>(), shape, Device::Cpu),
        _ => Tensor::from_slice(&values.map(|value| value as f32).collect::<Vec<_>>(), shape, Device::Cpu),
    }
    .unwrap()
}

/// The same values for the same shape. A plan's calls each borrow them, so they are never freed.
fn input(dtype: DType, shape: &[usize]) -> &'static View<'static> {
    let mut random = fastrand::Rng::with_seed(shape.iter().sum::<usize>() as u64);
    Box::leak(Box::new(Box::leak(Box::new(tensor(dtype, shape, || -2.0 * random.f64()))).view()))
}

fn filled(like: &Layout, value: f64) -> Tensor {
    tensor(like.dtype(), like.shape(), || value)
}

/// What `write` leaves in a tensor that held a value which no result has.
fn written(like: &Layout, write: impl FnOnce(ViewMut) -> Result<()>) -> Result<Vec<f64>> {
    let mut output = filled(like, 777.0);
    write(output.view_mut())?;
    output.to_vec().or_else(|_| Ok(output.to_vec::<f32>()?.into_iter().map(f64::from).collect()))
}

/// `layouts` are those of the first results of both calls. The backward call gets an upstream gradient of ones.
fn loss<P: Plan + Clone + 'static>(
    name: &'static str,
    plan: &P,
    layouts: [&Layout; 2],
    forward: impl Fn(&P, &Backend, &Labels, ViewMut, &mut ViewMut) -> Result<()> + 'static,
    backward: impl Fn(&P, &Backend, View, ViewMut, &mut ViewMut) -> Result<()> + 'static,
) -> Loss {
    let ([result, gradient], upstream) = (layouts.map(Layout::clone), filled(layouts[0], 1.0));
    let (first, second) = (plan.clone(), plan.clone());
    Loss {
        name,
        workspace_bytes: plan.workspace_bytes(),
        forward: Box::new(move |backend, labels, workspace| {
            written(&result, |result| forward(&first, backend, labels, result, workspace))
        }),
        backward: Box::new(move |backend, workspace| {
            written(&gradient, |gradient| backward(&second, backend, upstream.view(), gradient, workspace))
        }),
    }
}

fn per_item() -> LossOptions {
    let mut options = LossOptions::default();
    options.reduction = Reduction::None;
    options
}

fn transducer(
    name: &'static str,
    logits: &'static View,
    plan: impl Fn(&Layout, TargetShape, &mut RnntOptions) -> Result<RnntLossPlan>,
) -> Loss {
    let mut options = RnntOptions::new(0);
    options.loss = per_item();
    let plan = plan(logits.layout(), TARGETS, &mut options).unwrap();
    loss(
        name,
        &plan,
        [plan.loss_layout(), logits.layout()],
        |plan, backend, labels, mut loss, workspace| {
            plan.forward(backend, logits, &labels.batch(), &mut loss, workspace)
        },
        |plan, backend, upstream, mut gradient, workspace| {
            plan.backward(backend, logits, &upstream, &mut gradient, workspace)
        },
    )
}

fn logprobs(name: &'static str, logits: &'static View) -> Loss {
    let mut options = LogprobsOptions::new(0);
    options.max_logit_length = Some(FRAMES);
    let plan = RnntLogprobsPlan::new(logits.layout(), TARGETS, &options).unwrap();
    loss(
        name,
        &plan,
        [plan.scores_layout(), logits.layout()],
        |plan, backend, labels, blank, workspace| {
            let mut label = Tensor::zeros(plan.scores_layout())?;
            plan.forward(backend, logits, &labels.batch(), &mut Arcs { label: label.view_mut(), blank }, workspace)
        },
        |plan, backend, upstream, mut gradient, workspace| {
            plan.backward(backend, logits, &Arcs { label: upstream.clone(), blank: upstream }, &mut gradient, workspace)
        },
    )
}

fn lattice(scores: &'static View) -> Loss {
    let mut options = LatticeLossOptions::default();
    options.loss = per_item();
    let plan = RnntLatticeLossPlan::new(scores.layout(), &options).unwrap();
    loss(
        "lattice",
        &plan,
        [plan.loss_layout(), scores.layout()],
        |plan, backend, labels, mut loss, workspace| {
            let scores = Arcs { label: scores.clone(), blank: scores.clone() };
            plan.forward(backend, &scores, &labels.batch(), &mut loss, workspace)
        },
        |plan, backend, upstream, blank, workspace| {
            let mut label = Tensor::zeros(scores.layout())?;
            plan.backward(backend, &upstream, &mut Arcs { label: label.view_mut(), blank }, workspace)
        },
    )
}

fn joint(name: &'static str, dtype: DType, durations: Option<Durations>) -> Loss {
    let rows = CLASSES + durations.as_ref().map_or(0, |durations| durations.frames.len());
    let inputs = [&[ITEMS, FRAMES, 3][..], &[ITEMS, LABELS + 1, 3], &[rows, 3]].map(|shape| input(dtype, shape));
    let joiner = move || Joiner::new(inputs[0].clone(), inputs[1].clone(), inputs[2].clone());
    let scratch = |plan: &JointRnntLossPlan| bytes(&vec![0xff; plan.backward_scratch_layout().shape()[0]]);
    let mut options = JointOptions::new(0, Activation::Tanh);
    options.loss = per_item();
    let plan = match durations {
        Some(durations) => JointRnntLossPlan::tdt(&joiner().layouts(), TARGETS, &options, &durations),
        None => JointRnntLossPlan::new(&joiner().layouts(), TARGETS, &options),
    }
    .unwrap();
    loss(
        name,
        &plan,
        [plan.loss_layout(), inputs[0].layout()],
        move |plan, backend, labels, mut loss, workspace| {
            plan.forward(backend, &joiner(), &labels.batch(), &mut loss, workspace, &mut scratch(plan).view_mut())
        },
        move |plan, backend, upstream, gradient, workspace| {
            let mut weight = Tensor::zeros(inputs[2].layout())?;
            let gradients = &mut JoinerGradients::from([Some(gradient), None, Some(weight.view_mut()), None]);
            plan.backward(backend, &joiner(), &upstream, gradients, workspace, &mut scratch(plan).view_mut())
        },
    )
}

fn simple(encoder: &'static View, predictor: &'static View) -> Loss {
    let addends = || Addends { encoder: encoder.clone(), predictor: predictor.clone() };
    let mut options = SimpleOptions::new(0);
    (options.lm_only_scale, options.loss) = (0.25, per_item());
    let layouts = Addends { encoder: encoder.layout().clone(), predictor: predictor.layout().clone() };
    let plan = SimpleRnntLossPlan::new(&layouts, TARGETS, &options).unwrap();
    loss(
        "simple",
        &plan,
        [plan.loss_layout(), encoder.layout()],
        move |plan, backend, labels, mut loss, workspace| {
            plan.forward(backend, &addends(), &labels.batch(), &mut loss, None, workspace)
        },
        move |plan, backend, upstream, encoder, workspace| {
            let mut predictor = Tensor::zeros(predictor.layout())?;
            let gradients = &mut Addends { encoder, predictor: predictor.view_mut() };
            plan.backward(backend, &addends(), &upstream, gradients, workspace)
        },
    )
}

fn pruned(logits: &'static View) -> Loss {
    let mut options = PrunedOptions::new(0);
    options.rnnt.loss = per_item();
    let plan = PrunedRnntLossPlan::new(logits.layout(), TARGETS, &options).unwrap();
    loss(
        "pruned",
        &plan,
        [plan.loss_layout(), logits.layout()],
        |plan, backend, labels, mut loss, workspace| {
            let starts = View::new(&labels.starts, &[ITEMS, FRAMES])?;
            plan.forward(backend, logits, &starts, &labels.batch(), &mut loss, workspace)
        },
        |plan, backend, upstream, mut gradient, workspace| {
            plan.backward(backend, logits, &upstream, &mut gradient, workspace)
        },
    )
}

fn ctc(logits: &'static View) -> Loss {
    let mut options = CtcOptions::new(0);
    options.loss = per_item();
    let plan = CtcLossPlan::new(logits.layout(), TARGETS, &options).unwrap();
    loss(
        "ctc",
        &plan,
        [plan.loss_layout(), logits.layout()],
        |plan, backend, labels, mut loss, workspace| {
            plan.forward(backend, logits, &labels.batch(), &mut loss, workspace)
        },
        |plan, backend, upstream, mut gradient, workspace| {
            plan.backward(backend, logits, &upstream, &mut gradient, workspace)
        },
    )
}

/// For float32 or float64.
pub fn all(dtype: DType) -> Vec<Loss> {
    let padded = |classes| input(dtype, &[ITEMS, FRAMES, LABELS + 1, classes]);
    let (packed, frames) =
        (input(dtype, &[PACKED_ROWS.iter().sum(), CLASSES]), input(dtype, &[ITEMS, FRAMES, CLASSES]));
    let (durations, big_blanks) = (Durations::new([0, 1, 2]), BigBlanks::new([(4, 2)]));
    let rnnt = |logits: &Layout, targets, options: &mut RnntOptions| RnntLossPlan::new(logits, targets, options);
    vec![
        transducer("rnnt", padded(CLASSES), rnnt),
        transducer("packed rnnt", packed, rnnt),
        transducer("constrained rnnt", padded(CLASSES), |logits, targets, options| {
            options.topology = Topology::Constrained;
            RnntLossPlan::new(logits, targets, options)
        }),
        transducer("tdt", padded(CLASSES + 3), |logits, targets, options| {
            RnntLossPlan::tdt(logits, targets, options, &durations)
        }),
        transducer("multiblank", padded(CLASSES), |logits, targets, options| {
            RnntLossPlan::multiblank(logits, targets, options, &big_blanks)
        }),
        logprobs("logprobs", padded(CLASSES)),
        logprobs("packed logprobs", packed),
        lattice(input(dtype, &[ITEMS, FRAMES, LABELS + 1])),
        joint("joint", dtype, None),
        joint("joint tdt", dtype, Some(durations.clone())),
        simple(frames, input(dtype, &[ITEMS, LABELS + 1, CLASSES])),
        pruned(input(dtype, &[ITEMS, FRAMES, 2, CLASSES])),
        ctc(frames),
    ]
}
