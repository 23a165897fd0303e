//! `Backend::marking_bad_items`, which makes the CPU treat a bad label or length as a GPU does.

mod losses;

use std::ops::Range;
use std::sync::mpsc::{Receiver, channel};

use alignkit::{
    AlignOptions, AlignmentViews, Backend, Batch, CtcAlignPlan, CtcLossPlan, CtcOptions, DType, Error, Fault, Plan,
    Reduction, RnntAlignOptions, RnntAlignPlan, RnntAlignment, Tensor, View, ViewMut,
};
use losses::{CLASSES, FRAMES, GOOD, ITEMS, LABELS, Labels, Loss, PACKED_ROWS};

fn marking() -> (Backend, Receiver<Fault>) {
    let (sender, receiver) = channel();
    (Backend::cpu().marking_bad_items(move |fault| sender.send(fault).unwrap()), receiver)
}

fn changed(change: impl FnOnce(&mut Labels)) -> Labels {
    let mut labels = GOOD;
    change(&mut labels);
    labels
}

fn losses(is_wanted: impl Fn(&str) -> bool) -> Vec<Loss> {
    let mut losses = losses::all(DType::F64);
    losses.retain(|loss| is_wanted(loss.name));
    assert!(!losses.is_empty());
    losses
}

/// Checks that `labels` are refused with this message, or else reported with it and marked in the items `bad` alone.
fn assert_marks(loss: &Loss, labels: &Labels, bad: Range<usize>, message: &str) {
    let (name, (backend, faults)) = (loss.name, marking());
    let Err(Error::Fault(fault)) = loss.run(&Backend::cpu(), labels, 0) else { panic!("{name} takes the batch") };
    assert!(fault.to_string().starts_with(message), "{name}: {fault}");
    let [values, gradient] = loss.run(&backend, labels, 0xff).unwrap();
    assert_eq!(faults.try_iter().collect::<Vec<_>>(), [fault], "{name}");

    let [good_values, mut expected] = loss.run(&backend, &GOOD, 0).unwrap();
    assert_eq!(faults.try_iter().count(), 0, "{name}");
    for (index, (value, good)) in values.iter().zip(good_values).enumerate() {
        let is_bad = bad.contains(&(index * ITEMS / values.len()));
        assert!(if is_bad { value.is_nan() } else { *value == good }, "{name}: element {index} is {value}");
    }
    let first = |item: usize| match name.starts_with("packed") {
        true => PACKED_ROWS[..item].iter().sum::<usize>() * CLASSES,
        false => item * gradient.len() / ITEMS,
    };
    expected[first(bad.start)..first(bad.end)].fill(0.0);
    assert_eq!(gradient, expected, "{name}");
}

#[test]
fn a_bad_label_marks_its_item_in_packed_logprobs() {
    for loss in losses(|name| name == "packed logprobs") {
        assert_marks(&loss, &changed(|labels| labels.targets[LABELS] = -1), 1..2, "targets[1][0] is -1");
    }
}

#[test]
fn a_bad_label_marks_its_item_alone() {
    for loss in losses(|name| !["lattice", "packed logprobs"].contains(&name)) {
        for label in [-1, CLASSES as i64, (1 << 32) + 1, i64::MIN] {
            let message = format!("targets[1][1] is {label}, but labels must be");
            assert_marks(&loss, &changed(|labels| labels.targets[LABELS + 1] = label), 1..2, &message);
        }
        assert_marks(
            &loss,
            &changed(|labels| labels.targets[0] = 0),
            0..1,
            "targets[0][0] is 0, but that is the blank",
        );
    }
}

#[test]
fn a_big_blank_is_a_bad_label() {
    for loss in losses(|name| name == "multiblank") {
        assert_marks(
            &loss,
            &changed(|labels| labels.targets[4] = 4),
            2..3,
            "targets[2][0] is 4, but that is the blank",
        );
    }
}

#[test]
fn a_bad_length_marks_its_item_alone() {
    for loss in losses(|name| !name.starts_with("packed")) {
        for length in [-1, FRAMES as i64 + 1, (1 << 32) + 1, i64::MAX] {
            assert_marks(&loss, &changed(|labels| labels.logit_lengths[1] = length), 1..2, "logit_lengths[1] is");
            assert_marks(&loss, &changed(|labels| labels.target_lengths[0] = length), 0..1, "target_lengths[0] is");
        }
    }
}

#[test]
fn a_bad_length_or_total_marks_every_packed_item() {
    for loss in losses(|name| ["packed rnnt", "packed logprobs"].contains(&name)) {
        assert_marks(&loss, &changed(|labels| labels.logit_lengths[1] = -1), 0..ITEMS, "logit_lengths[1] is -1");
        assert_marks(&loss, &changed(|labels| labels.logit_lengths[2] = 3), 0..ITEMS, "packed logits have 25 rows");
    }
}

#[test]
fn a_bad_start_marks_its_item_alone() {
    for loss in losses(|name| name == "pruned") {
        let with_start = |start| changed(|labels| labels.starts[FRAMES + 2] = start);
        assert_marks(&loss, &with_start(3), 1..2, "starts[1][2] is 3, but must be between 0 and 2");
        assert_marks(&loss, &with_start(0), 1..2, "starts[1][2] is 0, but must be at least 1");
    }
}

#[test]
fn each_bad_item_is_reported_once() {
    let labels = changed(|labels| (labels.targets[0], labels.targets[1], labels.logit_lengths[2]) = (9, 9, 9));
    let (backend, faults) = marking();
    let [values, _] = losses(|name| name == "rnnt")[0].run(&backend, &labels, 0).unwrap();
    assert_eq!(values.iter().map(|loss| loss.is_nan()).collect::<Vec<_>>(), [true, false, true]);
    let faults: Vec<_> = faults.try_iter().collect();
    assert!(matches!(faults[..], [Fault::Label { item: 0, position: 0, .. }, Fault::Length { item: 2, .. }]));
}

#[test]
fn a_wrong_total_marks_every_concatenated_item() {
    let logits = View::new(&[0f64; 12], &[2, 2, 3]).unwrap();
    let mut batch = Batch::new(View::new(&[1, 2, 1], &[3]).unwrap());
    batch.target_lengths = Some(View::new(&[1, 1], &[2]).unwrap());
    let mut options = CtcOptions::new(0);
    options.loss.reduction = Reduction::None;
    let plan = CtcLossPlan::new(logits.layout(), batch.target_shape().unwrap(), &options).unwrap();
    let ((backend, faults), mut workspace) = (marking(), Tensor::zeros(plan.workspace_layout()).unwrap());
    let (mut loss, mut gradient, workspace) = ([0f64; 2], [1f64; 12], &mut workspace.view_mut());
    plan.forward(&backend, &logits, &batch, &mut ViewMut::new(&mut loss, &[2]).unwrap(), workspace).unwrap();
    let (upstream, output) = (View::new(&[f64::NAN; 2], &[2]).unwrap(), ViewMut::new(&mut gradient, &[2, 2, 3]));
    plan.backward(&backend, &logits, &upstream, &mut output.unwrap(), workspace).unwrap();
    assert_eq!((loss.map(f64::is_nan), gradient), ([true; 2], [0.0; 12]));
    assert!(matches!(faults.try_iter().collect::<Vec<_>>()[..], [Fault::LabelTotal { total: 2, labels: 3, .. }]));
}

#[test]
fn a_bad_item_has_no_alignment() {
    let ((backend, faults), zeros) = (marking(), |layout: &_| Tensor::zeros(layout).unwrap());
    let batch = Batch::new(View::new(&[7, 1], &[2, 1]).unwrap());
    let targets = batch.target_shape().unwrap();

    let logits = View::new(&[0f64; 8], &[2, 1, 2, 2]).unwrap();
    let plan = RnntAlignPlan::new(logits.layout(), targets, &RnntAlignOptions::new(0)).unwrap();
    let [mut frames, mut score, mut workspace] =
        [plan.frames_layout(), plan.score_layout(), plan.workspace_layout()].map(zeros);
    let outputs = &mut RnntAlignment::new(frames.view_mut(), score.view_mut());
    plan.forward(&backend, &logits, &batch, outputs, &mut workspace.view_mut()).unwrap();
    assert_eq!(frames.to_vec::<i64>().unwrap(), [-1, 0]);
    let score = score.to_vec::<f64>().unwrap();
    assert!(score[0].is_nan() && (score[1] - 0.25f64.ln()).abs() < 1e-12, "{score:?}");

    let log_probs = View::new(&[-1f64; 4], &[2, 1, 2]).unwrap();
    let plan = CtcAlignPlan::new(log_probs.layout(), targets, &AlignOptions::new(0)).unwrap();
    let (mut tensors, mut workspace) = (plan.output_layouts().each_ref().map(zeros), zeros(plan.workspace_layout()));
    let outputs = &mut AlignmentViews::new(tensors.each_mut().map(Tensor::view_mut));
    plan.forward(&backend, &log_probs, &batch, outputs, &mut workspace.view_mut()).unwrap();
    let [labels, _, score, starts, ends] = tensors;
    assert_eq!([labels, starts, ends].map(|each| each.to_vec::<i64>().unwrap()), [[-1, 1], [-1, 0], [-1, 1]]);
    let score = score.to_vec::<f64>().unwrap();
    assert!(score[0].is_nan() && score[1] == -1.0, "{score:?}");
    assert_eq!(faults.try_iter().count(), 2);
}
