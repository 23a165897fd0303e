//! Sizes at and past every limit, which views with a stride of 0 or without elements can have for nothing.

mod common;

use alignkit::{
    Activation, Addends, AlignOptions, Arcs, Batch, BigBlanks, CtcAlignPlan, CtcLossPlan, CtcOptions, DType, Device,
    Durations, Error, Joiner, JointOptions, JointRnntLossPlan, LatticeLossOptions, Layout, LogprobsOptions, Plan,
    PrunePlan, PruneRangesPlan, PrunedOptions, PrunedRnntLossPlan, Reduction, Result, RnntAlignOptions, RnntAlignPlan,
    RnntLatticeLossPlan, RnntLogprobsPlan, RnntLossPlan, RnntOptions, RnntPosteriorsPlan, SimpleOptions,
    SimpleRnntLossPlan, TargetShape, Tensor, Topology, View, ViewMut, ctc_align, ctc_loss, joint_rnnt_loss,
    multiblank_loss, prune, prune_ranges, pruned_rnnt_loss, rnnt_align, rnnt_lattice_loss, rnnt_logprobs, rnnt_loss,
    simple_rnnt_loss, tdt_loss,
};
use common::devices;

const LONGEST: usize = (1 << 30) - 1;

/// A plan's name, the least bytes for each node that it documents, and its workspace's bytes.
type Planned = (&'static str, u128, Result<usize>);

/// The plans for B, T, U, V and D, which is also the band.
fn plans(device: Device, dtype: DType, [items, frames, labels, classes, depth]: [usize; 5]) -> Vec<Planned> {
    fn bytes(plan: Result<impl Plan>) -> Result<usize> {
        plan.map(|plan| plan.workspace_bytes())
    }
    let layout = |shape: &[usize]| Layout::strided(dtype, device, shape, &vec![0; shape.len()]);
    let (width, targets) = (labels.saturating_add(1), TargetShape::Padded { items, labels });
    let (rnnt, durations) = (RnntOptions::new(0), Durations::new([0, LONGEST as i64]));
    let mut plans = Vec::new();
    if let Ok(logits) = &layout(&[items, frames, width, classes]) {
        plans.extend([
            ("rnnt", 40, bytes(RnntLossPlan::new(logits, targets, &rnnt))),
            ("tdt", 76, bytes(RnntLossPlan::tdt(logits, targets, &rnnt, &durations))),
            ("multiblank", 64, bytes(RnntLossPlan::multiblank(logits, targets, &rnnt, &BigBlanks::new([(-1, 2)])))),
            ("logprobs", 8, bytes(RnntLogprobsPlan::new(logits, targets, &LogprobsOptions::new(0)))),
            ("rnnt align", 24, bytes(RnntAlignPlan::new(logits, targets, &RnntAlignOptions::new(0)))),
        ]);
    }
    if let Ok(logits) = &layout(&[frames, classes]) {
        let targets = TargetShape::Concatenated { items, total: labels };
        plans.push(("packed", 0, bytes(RnntLossPlan::new(logits, targets, &rnnt))));
    }
    if let Ok(scores) = &layout(&[items, frames, width]) {
        plans.extend([
            ("lattice", 32, bytes(RnntLatticeLossPlan::new(scores, &LatticeLossOptions::default()))),
            ("posteriors", 32, bytes(RnntPosteriorsPlan::new(scores, Topology::Modified))),
            ("ranges", 0, bytes(PruneRangesPlan::new(scores, depth, Topology::Regular))),
        ]);
    }
    if let Ok(logits) = &layout(&[items, frames, depth, classes]) {
        plans.push(("pruned", 40, bytes(PrunedRnntLossPlan::new(logits, targets, &PrunedOptions::new(0)))));
    }
    if let Ok(logits) = &layout(&[items, frames, classes]) {
        plans.push(("ctc", 0, bytes(CtcLossPlan::new(logits, targets, &CtcOptions::new(0)))));
        // A long schedule takes a while to find.
        if depth == 1 && classes == 3 {
            plans.push(("ctc align", 0, bytes(CtcAlignPlan::new(logits, targets, &AlignOptions::new(0)))));
        }
    }
    if let [Ok(encoder), Ok(predictor)] = [frames, width].map(|rows| layout(&[items, rows, classes])) {
        let mut options = SimpleOptions::new(0);
        options.am_only_scale = 0.5;
        plans.push(("prune", 0, bytes(PrunePlan::new(&predictor, frames, depth))));
        plans.push(("simple", 40, bytes(SimpleRnntLossPlan::new(&Addends { encoder, predictor }, targets, &options))));
    }
    if let [Ok(encoder), Ok(predictor), Ok(weight)] =
        [&[items, frames, depth][..], &[items, width, depth], &[classes, depth]].map(layout)
    {
        let (joiner, mut options) = (Joiner::new(encoder, predictor, weight), JointOptions::new(0, Activation::Relu));
        plans.push(("joint", 40, bytes(JointRnntLossPlan::new(&joiner, targets, &options))));
        options.max_workspace_bytes = Some(usize::MAX);
        plans.push(("joint tdt", 76, bytes(JointRnntLossPlan::tdt(&joiner, targets, &options, &durations))));
    }
    plans
}

#[test]
fn a_plan_is_refused_or_has_room_for_its_nodes() {
    const SIZES: [usize; 7] = [0, 1, 3, 1 << 16, LONGEST - 1, (1 << 32) + 3, usize::MAX];
    let mut accepted = std::collections::BTreeSet::new();
    for index in 0..SIZES.len().pow(5) {
        let sizes: [usize; 5] = std::array::from_fn(|axis| SIZES[index / SIZES.len().pow(axis as u32) % SIZES.len()]);
        let [items, frames, labels, ..] = sizes.map(|size| size as u128);
        for (device, dtype) in [(Device::Cpu, DType::F32), (Device::Cuda(0), DType::F16)] {
            for (name, per_node, bytes) in plans(device, dtype, sizes) {
                let Ok(bytes) = bytes else { continue };
                // Kernels take these in 32 bits.
                assert!(items < 1 << 30 && labels < 1 << 30, "{name} takes {sizes:?}");
                assert!(frames < 1 << 30 || name == "packed", "{name} takes {sizes:?}");
                assert!(bytes as u128 >= per_node * items * frames * (labels + 1), "{name} has {bytes} for {sizes:?}");
                accepted.insert(name);
            }
        }
    }
    assert_eq!(accepted.len(), 16, "{accepted:?}");
}

#[test]
fn the_room_for_a_prior_does_not_wrap_around() {
    // The encoder has 2^62 - 4 elements, each of which needs 4 bytes.
    let plans = plans(Device::Cuda(0), DType::F16, [100, ((1 << 30) + 1) / 25, 0, LONGEST, 1]);
    let (.., bytes) = plans.iter().find(|(name, ..)| *name == "simple").unwrap();
    assert!(matches!(bytes, Err(Error::OutOfMemory { .. })), "{bytes:?}");
}

/// Has a stride of 0 along every axis but a last one that `values` can fill.
fn repeated<'a, T: alignkit::Element>(values: &'a [T], shape: &[usize]) -> View<'a> {
    let mut strides = vec![0; shape.len()];
    strides[shape.len() - 1] = (shape[shape.len() - 1] <= values.len()).into();
    View::strided(values, shape, &strides).unwrap()
}

/// Each loss of equally likely classes, for B, T and U.
fn losses([items, frames, labels]: [usize; 3]) -> Vec<(&'static str, Result<Tensor>)> {
    let scores = |shape: &[usize]| repeated(&[0f32; 4], shape);
    let (batch, width) = (&Batch::new(repeated(&[1], &[items, labels])), labels + 1);
    let (logits, nodes) = (&scores(&[items, frames, width, 4]), scores(&[items, frames, width]));
    let [encoder, predictor] = [frames, width].map(|rows| scores(&[items, rows, 4]));
    let joiner = Joiner::new(encoder.clone(), predictor.clone(), scores(&[4, 4]));
    let (addends, arcs) = (Addends { encoder, predictor }, Arcs { label: nodes.clone(), blank: nodes });
    let (bands, starts) = (scores(&[items, frames, 2, 4]), repeated(&[0], &[items, frames]));
    let rnnt = &RnntOptions::new(0);
    vec![
        ("rnnt", rnnt_loss(logits, batch, rnnt).map(|output| output.loss)),
        ("tdt", tdt_loss(logits, batch, rnnt, &Durations::new([0, 1])).map(|output| output.loss)),
        ("multiblank", multiblank_loss(logits, batch, rnnt, &BigBlanks::new([(2, 2)])).map(|output| output.loss)),
        ("lattice", rnnt_lattice_loss(&arcs, batch, &LatticeLossOptions::default()).map(|output| output.loss)),
        ("joint", joint_rnnt_loss(&joiner, batch, &JointOptions::new(0, Activation::Tanh)).map(|output| output.loss)),
        ("simple", simple_rnnt_loss(&addends, batch, &SimpleOptions::new(0)).map(|output| output.loss)),
        ("pruned", pruned_rnnt_loss(&bands, &starts, batch, &PrunedOptions::new(0)).map(|output| output.loss)),
        ("ctc", ctc_loss(&addends.encoder, batch, &CtcOptions::new(0)).map(|output| output.loss)),
    ]
}

#[test]
fn a_problem_that_no_memory_holds_is_an_error() {
    for (name, loss) in losses([1 << 20, 1 << 25, 1 << 4]) {
        assert!(matches!(loss, Err(Error::OutOfMemory { bytes, .. }) if bytes >= 1 << 47), "{name}: {loss:?}");
    }
    let (predictor, starts) = (repeated(&[0f32; 4], &[1, 2, 4]), repeated(&[0], &[1, 1 << 25]));
    assert!(matches!(prune(&predictor, &starts, 1 << 25), Err(Error::OutOfMemory { .. })));

    // So is the copy that makes a class axis contiguous.
    let (logits, batch) = (repeated(&[0f32], &[1, 1 << 20, LONGEST]), Batch::new(repeated(&[1], &[1, 1])));
    assert!(matches!(ctc_align(&logits, &batch, &AlignOptions::new(0)), Err(Error::OutOfMemory { .. })));
}

#[test]
fn too_many_items_are_refused_with_the_size_of_their_workspace() {
    let mut options = CtcOptions::new(0);
    options.loss.reduction = Reduction::None;
    let (logits, batch) = (repeated(&[0f64; 2], &[LONGEST, 1 << 20, 2]), Batch::new(repeated(&[1], &[LONGEST, 1])));
    assert!(matches!(ctc_loss(&logits, &batch, &options), Err(Error::OutOfMemory { bytes, .. }) if bytes > 1 << 50));
}

#[test]
fn no_items_lose_nothing_however_long_they_are() {
    let (frames, labels) = (LONGEST, LONGEST - 1);
    for (name, loss) in losses([0, frames, labels]) {
        assert_eq!(loss.unwrap().to_vec::<f32>().unwrap(), [0.0], "{name}");
    }
    for device in devices() {
        let empty = |dtype, shape: &[usize]| Tensor::zeros(&Layout::contiguous(dtype, device, shape).unwrap()).unwrap();
        let (logits, targets) = (empty(DType::F32, &[0, frames, labels + 1, LONGEST]), empty(DType::I32, &[0, labels]));
        let (logits, batch) = (logits.view(), Batch::new(targets.view()));
        let scores = rnnt_logprobs(&logits, &batch, &LogprobsOptions::new(0)).unwrap();
        let starts = prune_ranges(&scores.view(), &batch, LONGEST, Topology::Regular).unwrap();
        let bands = prune(&scores.label.view(), &starts.view(), LONGEST).unwrap();
        assert_eq!(bands.layout().shape(), [0, frames, LONGEST, labels + 1]);
        let alignment = rnnt_align(&logits, &batch, &RnntAlignOptions::new(0)).unwrap();
        assert_eq!(alignment.frames.layout().shape(), [0, labels]);
    }
}

#[test]
fn no_frames_are_impossible_unless_there_are_no_labels() {
    for (labels, expected) in [(0, 0.0), (3, f32::INFINITY)] {
        for (name, loss) in losses([2, 0, labels]) {
            assert_eq!(loss.unwrap().to_vec::<f32>().unwrap(), [expected], "{name}");
        }
    }
}

#[test]
fn a_duration_longer_than_any_item_is_never_taken() {
    // Of two tokens and two durations, one blank of one frame.
    let (logits, batch) = (repeated(&[0f64; 4], &[1, 1, 1, 4]), Batch::new(repeated(&[1], &[1, 0])));
    let loss = |last| tdt_loss(&logits, &batch, &RnntOptions::new(0), &Durations::new([1, last]));
    assert!((loss(LONGEST as i64).unwrap().loss.to_vec::<f64>().unwrap()[0] - 4f64.ln()).abs() < 1e-12);
    for last in [LONGEST as i64 + 1, (1 << 32) + 2, i64::MAX] {
        assert!(matches!(loss(last), Err(Error::Option { argument: "durations", .. })));
    }
}

#[test]
fn an_axis_of_one_may_have_any_stride() {
    let values = [0.5f64, -1.0, 2.0, 0.0];
    let run = |stride| {
        let logits = View::strided(&values, &[1, 1, 2, 2], &[stride, stride, 2, 1]).unwrap();
        let batch = Batch::new(View::strided(&[1], &[1, 1], &[stride, stride]).unwrap());
        let output = rnnt_loss(&logits, &batch, &RnntOptions::new(0)).unwrap();
        [output.loss, output.gradient.unwrap()].map(|tensor| tensor.to_vec::<f64>().unwrap())
    };
    assert_eq!([run(isize::MAX), run(isize::MIN)], [run(1), run(1)]);
}

#[test]
fn a_mutable_view_never_reaches_an_element_twice_or_leaves_its_slice() {
    let (mut random, mut data, mut accepted) = (fastrand::Rng::with_seed(3), [0f32; 24], 0);
    for _ in 0..20_000 {
        let (shape, strides) = ([(); 3].map(|()| random.usize(1..4)), [(); 3].map(|()| random.isize(-9..10)));
        let range = data.as_ptr_range();
        let Ok(mut view) = ViewMut::strided(&mut data, &shape, &strides) else { continue };
        let mut addresses = vec![view.as_mut_ptr().cast_const().cast::<f32>()];
        for (size, stride) in shape.into_iter().zip(strides) {
            let along = |first: *const f32| (0..size as isize).map(move |index| first.wrapping_offset(index * stride));
            addresses = addresses.into_iter().flat_map(along).collect();
        }
        addresses.sort();
        assert!(addresses.is_sorted_by(|a, b| a < b), "{shape:?} {strides:?}");
        assert!(addresses.iter().all(|address| range.contains(address)), "{shape:?} {strides:?}");
        accepted += 1;
    }
    assert!(accepted > 1000);
}

#[test]
fn a_result_too_narrow_for_the_targets_is_refused() {
    let (log_probs, targets) = (repeated(&[0f32; 4], &[1, 5, 4]), View::new(&[1, 2, 3], &[1, 3]).unwrap());
    let (mut batch, mut options) = (Batch::new(targets), AlignOptions::new(0));
    options.max_target_length = Some(2);
    let result = ctc_align(&log_probs, &batch, &options);
    assert!(matches!(result, Err(Error::Option { argument: "max_target_length", .. })), "{result:?}");
    batch.target_lengths = Some(View::new(&[2], &[1]).unwrap());
    assert_eq!(ctc_align(&log_probs, &batch, &options).unwrap().starts.layout().shape(), [1, 2]);
}
