//! A program written against version 0.1.0, which names every public item. It must compile and pass as it stands:
//! a change that needs an edit here breaks other programs too.

use std::error::Error as StdError;
use std::ffi::c_void;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use alignkit::cuda::{self, DriverInfo, GpuInfo, NvrtcInfo};
use alignkit::{
    Activation, Addends, AlignOptions, Alignment, AlignmentViews, Arcs, Backend, Batch, BigBlanks, CtcAlignPlan,
    CtcLossPlan, CtcOptions, DType, Device, Durations, Element, Error, Fault, GradientOptions, Joiner, JoinerGradients,
    JointOptions, JointRnntLossPlan, LatticeLossOptions, Layout, LogprobsOptions, LossOptions, LossOutput, Plan,
    PosteriorViews, Posteriors, PrunePlan, PruneRangesPlan, PrunedOptions, PrunedRnntLossPlan, Reduction, Result,
    RnntAlignOptions, RnntAlignPlan, RnntAlignment, RnntLatticeLossPlan, RnntLogprobsPlan, RnntLossPlan, RnntOptions,
    RnntPosteriorsPlan, SimpleLossOutput, SimpleOptions, SimpleRnntLossPlan, TargetShape, Tensor, Topology, Trellis,
    View, ViewMut, bf16, ctc_align, ctc_loss, f16, joint_rnnt_loss, joint_tdt_loss, multiblank_loss, prune,
    prune_ranges, pruned_rnnt_loss, rnnt_align, rnnt_lattice_loss, rnnt_logprobs, rnnt_loss, rnnt_posteriors,
    simd_level, simple_rnnt_loss, tdt_align, tdt_loss,
};

/// Every call has one item of two frames and one label, and three equally likely classes.
const TARGETS: TargetShape = TargetShape::Padded { items: 1, labels: 1 };
/// Two paths of three arcs.
const RNNT: f32 = 2.0 / 27.0;
/// With durations 0 and 1, two paths of three arcs and one of two.
const TDT: f32 = 2.0 / 216.0 + 1.0 / 36.0;

fn zeros(shape: &[usize]) -> View<'static> {
    View::new(&[0f32; 32][..shape.iter().product()], shape).unwrap()
}

fn batch() -> Batch<'static> {
    Batch::new(View::new(&[1i32], &[1, 1]).unwrap())
}

fn one() -> View<'static> {
    View::new(&[1f32], &[]).unwrap()
}

fn room(layout: &Layout) -> Tensor {
    Tensor::zeros(layout).unwrap()
}

fn arcs(layout: &Layout) -> Arcs<Tensor> {
    Arcs { label: room(layout), blank: room(layout) }
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

fn workspace_of(plan: &dyn Plan) -> Tensor {
    assert_eq!((plan.accumulator(), plan.is_deterministic()), (DType::F32, true));
    assert_eq!(plan.workspace_layout().shape(), [plan.workspace_bytes()]);
    room(plan.workspace_layout())
}

#[track_caller]
fn assert_loss(loss: &Tensor, probability: f32) {
    assert!((values(loss)[0] + probability.ln()).abs() < 1e-5, "{:?}", values(loss));
}

#[test]
fn transducer_losses() -> Result<()> {
    let (logits, options, cpu) = (zeros(&[1, 2, 2, 3]), RnntOptions::new(0), Backend::cpu());
    let LossOutput { loss: expected_loss, gradient: expected, .. } = rnnt_loss(&logits, &batch(), &options)?;
    assert_loss(&expected_loss, RNNT);

    let plan = RnntLossPlan::new(logits.layout(), TARGETS, &options)?;
    let (mut loss, mut workspace) = (room(plan.loss_layout()), workspace_of(&plan));
    let (mut gradient, mut overwritten) = (room(logits.layout()), room(logits.layout()));
    plan.forward(&cpu, &logits, &batch(), &mut loss.view_mut(), &mut workspace.view_mut())?;
    plan.backward(&cpu, &logits, &one(), &mut gradient.view_mut(), &mut workspace.view_mut())?;
    plan.backward_in_place(&cpu, &mut overwritten.view_mut(), &one(), &mut workspace.view_mut())?;
    assert_eq!(values(&gradient), values(&expected.unwrap()));
    assert_eq!(values(&gradient), values(&overwritten));

    let (wide, durations, big_blanks) = (zeros(&[1, 2, 2, 5]), Durations::new([0, 1]), BigBlanks::new([(2, 2)]));
    assert_loss(&tdt_loss(&wide, &batch(), &options, &durations)?.loss, TDT);
    assert_loss(&multiblank_loss(&logits, &batch(), &options, &big_blanks)?.loss, RNNT + 1.0 / 9.0);
    workspace_of(&RnntLossPlan::tdt(wide.layout(), TARGETS, &options, &durations)?);
    workspace_of(&RnntLossPlan::multiblank(logits.layout(), TARGETS, &options, &big_blanks)?);
    Ok(())
}

#[test]
fn lattices() -> Result<()> {
    let (logits, cpu, no_batch) = (zeros(&[1, 2, 2, 3]), Backend::cpu(), Batch::default());
    let expected: Arcs<Tensor> = rnnt_logprobs(&logits, &batch(), &LogprobsOptions::new(0))?;
    let output: LossOutput<Arcs<Tensor>> = rnnt_lattice_loss(&expected.view(), &no_batch, &Default::default())?;
    assert_loss(&output.loss, RNNT);

    let scoring = RnntLogprobsPlan::new(logits.layout(), TARGETS, &LogprobsOptions::new(0))?;
    let (mut scores, mut saved) = (arcs(scoring.scores_layout()), workspace_of(&scoring));
    scoring.forward(&cpu, &logits, &batch(), &mut scores.view_mut(), &mut saved.view_mut())?;
    let plan = RnntLatticeLossPlan::new(scoring.scores_layout(), &LatticeLossOptions::default())?;
    let (mut loss, mut workspace) = (room(plan.loss_layout()), workspace_of(&plan));
    let (mut of_arcs, mut gradient) = (arcs(scoring.scores_layout()), room(logits.layout()));
    plan.forward(&cpu, &scores.view(), &no_batch, &mut loss.view_mut(), &mut workspace.view_mut())?;
    plan.backward(&cpu, &one(), &mut of_arcs.view_mut(), &mut workspace.view_mut())?;
    scoring.backward(&cpu, &logits, &of_arcs.view(), &mut gradient.view_mut(), &mut saved.view_mut())?;
    assert!((values(&gradient)[9] + 2.0 / 3.0).abs() < 1e-5);

    let Posteriors { loss, label, blank, log_alpha, log_beta, .. } =
        rnnt_posteriors(&scores.view(), &no_batch, Topology::Regular)?;
    assert_loss(&loss, RNNT);
    let plan = RnntPosteriorsPlan::new(scoring.scores_layout(), Topology::Regular)?;
    let (mut total, mut shares) = (room(plan.loss_layout()), arcs(plan.nodes_layout()));
    let (mut alpha, mut beta) = (room(plan.nodes_layout()), room(plan.nodes_layout()));
    let mut views = PosteriorViews::new(total.view_mut());
    (views.arcs, views.sweeps) = (Some(shares.view_mut()), Some([alpha.view_mut(), beta.view_mut()]));
    assert_eq!(views.loss.layout().shape(), [1]);
    plan.forward(&cpu, &scores.view(), &no_batch, &mut views, &mut workspace_of(&plan).view_mut())?;
    let found = [&shares.label, &shares.blank, &alpha, &beta];
    assert_eq!(found.map(values), [&label, &blank, &log_alpha, &log_beta].map(values));
    Ok(())
}

#[test]
fn transducer_alignments() -> Result<()> {
    let (logits, wide) = (zeros(&[1, 2, 2, 3]), zeros(&[1, 2, 2, 5]));
    let (options, durations) = (RnntAlignOptions::new(0), Durations::new(vec![0, 1]));
    let RnntAlignment { frames: expected, score: best, .. } = rnnt_align(&logits, &batch(), &options)?;
    assert!((values(&best)[0] + 27f32.ln()).abs() < 1e-5);
    assert_eq!(tdt_align(&wide, &batch(), &options, &durations)?.durations.unwrap().to_vec::<i64>()?, [1]);
    workspace_of(&RnntAlignPlan::tdt(wide.layout(), TARGETS, &options, &durations)?);

    let plan = RnntAlignPlan::new(logits.layout(), TARGETS, &options)?;
    let (mut frames, mut score) = (room(plan.frames_layout()), room(plan.score_layout()));
    let mut views = RnntAlignment::new(frames.view_mut(), score.view_mut());
    plan.forward(&Backend::cpu(), &logits, &batch(), &mut views, &mut workspace_of(&plan).view_mut())?;
    assert_eq!(frames.to_vec::<i64>()?, expected.to_vec::<i64>()?);
    Ok(())
}

#[test]
fn joiners() -> Result<()> {
    let mut joiner = Joiner::new(zeros(&[1, 2, 4]), zeros(&[1, 2, 4]), zeros(&[3, 4]));
    (joiner.bias, joiner.seed) = (Some(zeros(&[3])), None);
    let (options, durations, cpu) = (JointOptions::new(0, Activation::Tanh), Durations::new([0, 1]), Backend::cpu());
    let output: LossOutput<JoinerGradients<Tensor>> = joint_rnnt_loss(&joiner, &batch(), &options)?;
    assert_loss(&output.loss, RNNT);
    let JoinerGradients { encoder, predictor, weight, bias: expected, .. } = output.gradient.unwrap();
    assert!(encoder.is_some() && predictor.is_some() && weight.is_some());

    let layouts: Joiner<Layout> = joiner.layouts();
    let plan = JointRnntLossPlan::new(&layouts, TARGETS, &options)?;
    let (mut loss, mut saved) = (room(plan.loss_layout()), workspace_of(&plan));
    let mut scratch = room(plan.forward_scratch_layout());
    plan.forward(&cpu, &joiner, &batch(), &mut loss.view_mut(), &mut saved.view_mut(), &mut scratch.view_mut())?;
    let (mut bias, mut scratch) = (room(&layouts.bias.unwrap()), room(plan.backward_scratch_layout()));
    let mut wanted = JoinerGradients::from([None, None, None, Some(bias.view_mut())]);
    plan.backward(&cpu, &joiner, &one(), &mut wanted, &mut saved.view_mut(), &mut scratch.view_mut())?;
    assert_eq!(values(&bias), values(&expected.unwrap()));
    assert!(JoinerGradients::<ViewMut>::default().weight.is_none());

    (joiner.weight, joiner.bias) = (zeros(&[5, 4]), None);
    assert_eq!(joiner.encoder.layout(), joiner.predictor.layout());
    assert_loss(&joint_tdt_loss(&joiner, &batch(), &options, &durations)?.loss, TDT);
    workspace_of(&JointRnntLossPlan::tdt(&joiner.layouts(), TARGETS, &options, &durations)?);
    Ok(())
}

#[test]
fn the_pruned_recipe() -> Result<()> {
    let (side, logits, cpu, no_batch) = (zeros(&[1, 2, 3]), zeros(&[1, 2, 2, 3]), Backend::cpu(), Batch::default());
    let (addends, mut options) = (Addends { encoder: side.clone(), predictor: side.clone() }, SimpleOptions::new(0));
    options.with_posteriors = true;
    let SimpleLossOutput { loss, gradient, posteriors, .. } = simple_rnnt_loss(&addends, &batch(), &options)?;
    assert_loss(&loss, RNNT);
    let starts = prune_ranges(&posteriors.unwrap().view(), &no_batch, 2, Topology::Regular)?;
    assert_eq!(prune(&side, &starts.view(), 2)?.layout().shape(), [1, 2, 2, 3]);
    assert_loss(&pruned_rnnt_loss(&logits, &starts.view(), &batch(), &PrunedOptions::new(0))?.loss, RNNT);

    let layouts = Addends { encoder: side.layout().clone(), predictor: side.layout().clone() };
    let simple = SimpleRnntLossPlan::new(&layouts, TARGETS, &options)?;
    let (mut loss, mut saved) = (room(simple.loss_layout()), workspace_of(&simple));
    let (mut shares, mut encoder, mut predictor) =
        (arcs(simple.posteriors_layout()), room(side.layout()), room(side.layout()));
    simple.forward(
        &cpu,
        &addends,
        &batch(),
        &mut loss.view_mut(),
        Some(&mut shares.view_mut()),
        &mut saved.view_mut(),
    )?;
    let mut gradients = Addends { encoder: encoder.view_mut(), predictor: predictor.view_mut() };
    simple.backward(&cpu, &addends, &one(), &mut gradients, &mut saved.view_mut())?;
    assert_eq!(values(&encoder), values(&gradient.unwrap().encoder));

    let ranges = PruneRangesPlan::new(simple.posteriors_layout(), 2, Topology::Regular)?;
    let (mut starts, mut saved) = (room(ranges.starts_layout()), room(ranges.workspace_layout()));
    ranges.forward(&cpu, &shares.view(), &no_batch, &mut starts.view_mut(), &mut saved.view_mut())?;
    let gather = PrunePlan::new(side.layout(), 2, 2)?;
    let mut bands = room(gather.bands_layout());
    gather.forward(&cpu, &side, &starts.view(), &mut bands.view_mut())?;
    gather.backward(&cpu, &starts.view(), &bands.view(), &mut predictor.view_mut())?;
    assert_eq!((values(&predictor), gather.workspace_bytes()), (vec![0.0; 6], 0));

    let plan = PrunedRnntLossPlan::new(logits.layout(), TARGETS, &PrunedOptions::new(0))?;
    let (mut loss, mut saved, mut gradient) = (room(plan.loss_layout()), workspace_of(&plan), room(logits.layout()));
    plan.forward(&cpu, &logits, &starts.view(), &batch(), &mut loss.view_mut(), &mut saved.view_mut())?;
    plan.backward(&cpu, &logits, &one(), &mut gradient.view_mut(), &mut saved.view_mut())?;
    assert_loss(&loss, RNNT);
    Ok(())
}

#[test]
fn ctc() -> Result<()> {
    let (logits, cpu) = (zeros(&[1, 2, 3]), Backend::cpu());
    let output: LossOutput = ctc_loss(&logits, &batch(), &CtcOptions::new(0))?;
    assert_loss(&output.loss, 3.0 / 9.0);
    let plan = CtcLossPlan::new(logits.layout(), TARGETS, &CtcOptions::new(0))?;
    let (mut loss, mut saved, mut gradient) = (room(plan.loss_layout()), workspace_of(&plan), room(logits.layout()));
    plan.forward(&cpu, &logits, &batch(), &mut loss.view_mut(), &mut saved.view_mut())?;
    plan.backward(&cpu, &logits, &one(), &mut gradient.view_mut(), &mut saved.view_mut())?;
    assert_eq!(values(&gradient), values(&output.gradient.unwrap()));

    let mut options = AlignOptions::new(0);
    options.return_trellis = true;
    let Alignment { labels, frame_scores, score, starts, ends, trellis, .. } = ctc_align(&logits, &batch(), &options)?;
    let plan = CtcAlignPlan::new(logits.layout(), TARGETS, &options)?;
    let layouts: &[Layout; 5] = plan.output_layouts();
    assert_eq!(layouts.each_ref(), [&labels, &frame_scores, &score, &starts, &ends].map(Tensor::layout));
    let Trellis { scores, backpointers } = plan.trellis_layouts()?;
    let (mut outputs, mut scores, mut backpointers) =
        (layouts.each_ref().map(room), room(&scores), room(&backpointers));
    let mut views = AlignmentViews::new(outputs.each_mut().map(Tensor::view_mut));
    views.trellis = Some(Trellis { scores: scores.view_mut(), backpointers: backpointers.view_mut() });
    let fields = [&views.labels, &views.frame_scores, &views.score, &views.starts, &views.ends];
    assert_eq!(fields.map(ViewMut::layout), layouts.each_ref());
    plan.forward(&cpu, &logits, &batch(), &mut views, &mut workspace_of(&plan).view_mut())?;
    assert_eq!(outputs[0].to_vec::<i64>()?, labels.to_vec::<i64>()?);
    assert_eq!(values(&scores), values(&trellis.unwrap().scores));
    Ok(())
}

#[test]
fn options_and_their_defaults() {
    let (loss, gradient, regular) = (LossOptions::default(), GradientOptions::default(), Topology::default());
    let (no_size, zero) = (None::<usize>, 0f64);
    assert_eq!((loss.reduction, regular), (Reduction::default(), Topology::Regular));
    assert_eq!((loss.zero_infinity, loss.skip_nan, loss.with_gradient), (false, false, true));
    assert_eq!((gradient.clamp, gradient.fastemit_lambda, gradient.skip_below), (None::<f64>, zero, 1e-8f64));

    let o = RnntOptions::new(2);
    assert_eq!((o.blank, o.fused_log_softmax, o.topology, o.delay_penalty), (2i64, true, regular, zero));
    assert_eq!((o.gradient, o.loss), (gradient, loss));
    let o = PrunedOptions::new(2);
    assert_eq!((o.rnnt, o.hat, o.max_target_length), (RnntOptions::new(2), false, no_size));
    let o = JointOptions::new(2, Activation::Relu);
    assert_eq!((o.blank, o.activation, o.dropout, o.compute_dtype), (2i64, Activation::Relu, zero, None::<DType>));
    assert_eq!((o.allow_tf32, o.max_workspace_bytes, o.topology, o.delay_penalty), (false, no_size, regular, zero));
    assert_eq!((o.gradient, o.loss), (gradient, loss));
    let o = SimpleOptions::new(2);
    assert_eq!((o.blank, o.lm_only_scale, o.am_only_scale, o.with_posteriors), (2i64, zero, zero, false));
    assert_eq!((o.topology, o.delay_penalty, o.skip_below, o.loss), (regular, zero, 1e-8f64, loss));
    let o = LogprobsOptions::new(2);
    assert_eq!((o.blank, o.max_logit_length, o.max_target_length, o.with_gradient), (2i64, no_size, no_size, true));
    let o = LatticeLossOptions::default();
    assert_eq!((o.topology, o.loss), (regular, loss));
    let o = RnntAlignOptions::new(2);
    assert_eq!((o.blank, o.topology, o.max_target_length), (2i64, regular, no_size));
    let o = CtcOptions::new(2);
    assert_eq!((o.blank, o.fused_log_softmax, o.loss), (2i64, true, loss));
    let o = AlignOptions::new(2);
    assert_eq!((o.blank, o.fused_log_softmax, o.return_trellis), (2i64, false, false));
    assert_eq!((o.max_workspace_bytes, o.max_target_length), (no_size, no_size));
    let (durations, big) = (Durations::new([1]), BigBlanks::new([(1, 2)]));
    assert_eq!((durations.frames, durations.sigma), (vec![1i64], zero));
    assert_eq!((big.blanks, big.sigma), (vec![(1i64, 2i64)], zero));
}

#[test]
fn choices_by_name() {
    fn parsed<T: FromStr<Err = Error>>(names: &str) -> Vec<T> {
        names.split(' ').map(|name| name.parse().unwrap()).collect()
    }
    use Activation::{Identity, Relu, Sigmoid, Tanh};
    use Reduction::{MeanBatch, MeanPerLabel, MeanVolume, Sum};
    use Topology::{Constrained, Modified, Regular};
    assert_eq!(parsed::<Activation>("tanh relu sigmoid identity"), [Tanh, Relu, Sigmoid, Identity]);
    assert_eq!(parsed::<Topology>("regular modified constrained"), [Regular, Modified, Constrained]);
    let reductions = parsed::<Reduction>("none sum mean_batch mean_volume mean_per_label");
    assert_eq!(reductions, [Reduction::None, Sum, MeanBatch, MeanVolume, MeanPerLabel]);
    assert_eq!(Reduction::default(), MeanBatch);
}

#[test]
fn tensors_and_batches() -> Result<()> {
    let dtypes = [f16::DTYPE, bf16::DTYPE, f32::DTYPE, f64::DTYPE, i32::DTYPE, i64::DTYPE, i8::DTYPE, u8::DTYPE];
    assert_eq!(dtypes, [DType::F16, DType::BF16, DType::F32, DType::F64, DType::I32, DType::I64, DType::I8, DType::U8]);
    assert_eq!(dtypes.map(DType::size), [2, 2, 4, 8, 4, 8, 1, 1]);
    let layout = Layout::strided(DType::I32, Device::Cuda(1), &[2, 2], &[1, 2])?;
    assert_eq!((layout.dtype(), layout.device(), layout.has_contiguous_rows()), (DType::I32, Device::Cuda(1), false));
    assert_eq!((layout.shape(), layout.strides()), (&[2usize, 2][..], &[1isize, 2][..]));

    let (mut data, layout) = ([1i32, 2], Layout::contiguous(DType::I32, Device::Cpu, &[2])?);
    assert_eq!(Tensor::from_slice(&data, &[2], Device::Cpu)?.to_vec::<i32>()?, data);
    assert_eq!(ViewMut::new(&mut data, &[2])?.as_view().layout(), &layout);
    let first: *mut u8 = ViewMut::strided(&mut data, &[2], &[1])?.as_mut_ptr();
    // SAFETY: `data` has this layout, and nothing else uses it while the view lives.
    assert_eq!(unsafe { ViewMut::from_raw(first, layout.clone()) }?.layout(), &layout);
    let labels = View::strided(&data, &[2], &[1])?;
    // SAFETY: `data` has this layout, and nothing writes it from here on.
    let lengths = unsafe { View::from_raw(labels.as_ptr(), layout) }?;

    let concatenated = Batch::new(labels).with_lengths(lengths.clone(), lengths);
    assert_eq!(concatenated.target_shape()?, TargetShape::Concatenated { items: 2, total: 2 });
    assert_eq!(batch().target_shape()?, TARGETS);
    let Batch { targets, logit_lengths, target_lengths, .. } = batch();
    assert_eq!([targets, logit_lengths, target_lengths].map(|each: Option<View>| each.is_some()), [true, false, false]);
    Ok(())
}

#[test]
fn back_ends_and_the_machine() -> Result<()> {
    let marking = Backend::cpu().validating(true).interrupted_by(|| false).marking_bad_items(|_: Fault| ());
    for backend in [marking, Backend::cpu_with_threads(NonZeroUsize::MIN), Backend::reference()] {
        assert_eq!(backend.device(), Device::Cpu);
        backend.synchronize()?;
    }
    let level: &'static str = simd_level();
    assert!(!level.is_empty());

    // What these do depends on the machine.
    let _: unsafe fn(usize, *mut c_void) -> Result<Backend> = Backend::cuda;
    let _: fn() -> Result<usize> = cuda::device_count;
    let _: fn(u32) -> Result<usize> = cuda::compile_all;
    let _: fn(usize) -> Option<Fault> = cuda::take_fault;
    let _: fn() -> Option<PathBuf> = cuda::cache_folder;
    let _: fn(PathBuf) = cuda::add_library_folder;
    let _: fn(&'static str) = cuda::add_library_folder;
    let _: fn() -> Result<DriverInfo> = cuda::driver_info;
    let _: fn() -> Result<NvrtcInfo> = cuda::nvrtc_info;
    let _ = |driver: DriverInfo| -> ([i32; 2], Vec<GpuInfo>) { (driver.cuda_version, driver.gpus) };
    let _ = |gpu: GpuInfo| -> (String, u32, bool) { (gpu.name, gpu.architecture, gpu.is_supported) };
    let _ = |nvrtc: NvrtcInfo| -> ([i32; 2], PathBuf) { (nvrtc.version, nvrtc.path) };
    Ok(())
}

/// The name of the argument, or else some other text that the error holds.
fn subject(error: Error) -> String {
    match error {
        Error::Shape { argument, problem, .. }
        | Error::DType { argument, problem, .. }
        | Error::Option { argument, problem, .. } => [argument, problem.as_str()][0].into(),
        Error::Device { argument, found, expected, .. } => format!("{argument} {:?}", [found, expected, Device::Cpu]),
        Error::OutOfMemory { bytes, device, .. } => format!("{:?}", [(bytes, device), (0u128, Device::Cpu)]),
        Error::CudaUnavailable(message) => message,
        Error::Cuda { call, message, .. } => message + call,
        Error::Fault(fault) => format!("{:?}", parts(fault)),
        Error::Interrupted => "interrupted".into(),
        other => other.to_string(),
    }
}

fn parts(fault: Fault) -> (Vec<usize>, Vec<i64>, &'static str) {
    match fault {
        Fault::Label { item, position, value, classes, .. } => (vec![item, position, classes], vec![value], ""),
        Fault::BlankLabel { item, position, blank, .. } => (vec![item, position, blank], vec![], ""),
        Fault::Length { argument, item, value, limit, .. } => (vec![item, limit], vec![value], argument),
        Fault::RowTotal { total, rows, .. } => (vec![rows], vec![total], ""),
        Fault::LabelTotal { total, labels, .. } => (vec![labels], vec![total], ""),
        Fault::Start { item, frame, value, limit, .. } => (vec![item, frame, limit], vec![value], ""),
        Fault::FallingStart { item, frame, value, previous, .. } => (vec![item, frame], vec![value, previous], ""),
        _ => (vec![], vec![], ""),
    }
}

#[test]
fn errors() {
    let refusal = |logits: &View, blank| ctc_loss(logits, &batch(), &CtcOptions::new(blank)).unwrap_err();
    let (shape, option) = (refusal(&zeros(&[2, 3]), 0), refusal(&zeros(&[1, 2, 3]), 3));
    assert!(matches!((&shape, &option), (Error::Shape { .. }, Error::Option { .. })));
    assert_eq!([shape, option].map(subject), ["logits", "blank"]);
    assert!(matches!(refusal(&View::new(&[0i32; 3], &[1, 1, 3]).unwrap(), 0), Error::DType { .. }));
    let Error::Fault(fault @ Fault::BlankLabel { .. }) = refusal(&zeros(&[1, 2, 3]), 1) else { panic!() };
    assert_eq!((parts(fault).0, Error::from(fault)), (vec![0, 0, 1], Error::Fault(fault)));
    let _: Result<(), Fault> = Err(fault);
}

/// Fails to compile unless each type has the traits.
macro_rules! have {
    ($($type:ty),+ => $($traits:tt)+) => {
        const _: fn() = || {
            fn check<T: $($traits)+>() {}
            $(check::<$type>();)+
        };
    };
}

have!(DType, Device => Copy + Debug + Display + Eq + Hash + Send + Sync);
have!(Activation, Reduction, Topology, TargetShape, Fault => Copy + Debug + Eq + Send + Sync);
have!(AlignOptions, LogprobsOptions, RnntAlignOptions => Copy + Debug + Eq + Send + Sync);
have!(RnntOptions, PrunedOptions, JointOptions, SimpleOptions, CtcOptions => Copy + Debug + PartialEq + Send + Sync);
have!(LossOptions, GradientOptions, LatticeLossOptions => Copy + Debug + Default + PartialEq + Send + Sync);
have!(Arcs<f32>, Addends<f32> => Copy + Debug + PartialEq);
have!(Durations, BigBlanks => Clone + Debug + PartialEq + Send + Sync);
have!(Layout => Clone + Debug + Eq + Send + Sync);
have!(Error, Fault => StdError + Clone + Eq + Send + Sync + 'static);
have!(Backend, View, Batch, Joiner<View>, DriverInfo, GpuInfo, NvrtcInfo => Clone + Debug + Send + Sync);
have!(Tensor, ViewMut, LossOutput, SimpleLossOutput, Alignment, Posteriors => Debug + Send + Sync);
have!(AlignmentViews, PosteriorViews, RnntAlignment<Tensor>, Trellis<Tensor>, JoinerGradients<Tensor> => Debug + Send);
have!(RnntLossPlan, RnntLogprobsPlan, RnntLatticeLossPlan, RnntPosteriorsPlan => Plan + Clone + Debug + Send + Sync);
have!(RnntAlignPlan, JointRnntLossPlan, CtcLossPlan, CtcAlignPlan => Plan + Clone + Debug + Send + Sync);
have!(SimpleRnntLossPlan, PruneRangesPlan, PrunePlan, PrunedRnntLossPlan => Plan + Clone + Debug + Send + Sync);
