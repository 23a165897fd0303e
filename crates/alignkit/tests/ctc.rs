//! CTC against every labelling of the frames, and against finite differences.

mod common;

use alignkit::{
    AlignOptions, AlignmentViews, Backend, CtcAlignPlan, CtcLossPlan, CtcOptions, DType, Device, Error, Layout, Plan,
    TargetShape, Tensor, View, ctc_align, ctc_loss,
};
use common::{Item, assert_close, devices};

fn shape(item: &Item) -> [usize; 3] {
    [1, item.frames, item.classes]
}

/// Each labelling of the frames that collapses to the item's labels, with its score.
fn paths(item: &Item, is_fused: bool) -> Vec<(Vec<i64>, f64)> {
    let labelling = |number: usize| (0..item.frames as u32).map(move |t| number / item.classes.pow(t) % item.classes);
    let score = |(t, class): (usize, usize)| match is_fused {
        true => item.log_probability(t, class),
        false => item.logits[t * item.classes + class],
    };
    let spells_the_labels = |&number: &usize| {
        let mut spelled: Vec<_> = labelling(number).map(|class| class as i32).collect();
        spelled.dedup();
        spelled.iter().filter(|&&class| class != 0).eq(&item.labels)
    };
    let path = |number| {
        (labelling(number).map(|class| class as i64).collect(), labelling(number).enumerate().map(score).sum())
    };
    (0..item.classes.pow(item.frames as u32)).filter(spells_the_labels).map(path).collect()
}

fn summed_loss(item: &Item, is_fused: bool) -> f64 {
    -paths(item, is_fused).iter().map(|(_, score)| score.exp()).sum::<f64>().ln()
}

fn cases() -> Vec<(Item, bool)> {
    let mut random = fastrand::Rng::with_seed(6);
    let sizes = (0..=5).flat_map(|frames| (0..=3).map(move |labels| (frames, labels)));
    sizes
        .flat_map(|(frames, labels)| {
            [true, false].map(|is_fused| (Item::random(&mut random, frames, labels, 1, 3), is_fused))
        })
        .collect()
}

fn expected_gradient(item: &Item, is_fused: bool) -> Vec<f64> {
    match summed_loss(item, is_fused).is_finite() {
        true => item.differences(|item| summed_loss(item, is_fused)),
        false => vec![0.0; item.logits.len()],
    }
}

fn best_path(item: &Item, is_fused: bool) -> (Vec<i64>, f64) {
    let best = paths(item, is_fused).into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
    best.unwrap_or((vec![-1; item.frames], f64::NEG_INFINITY))
}

fn options(is_fused: bool) -> (CtcOptions, AlignOptions) {
    let (mut loss, mut align) = (CtcOptions::new(0), AlignOptions::new(0));
    (loss.fused_log_softmax, align.fused_log_softmax) = (is_fused, is_fused);
    (loss, align)
}

#[test]
fn the_reference_loss_is_the_sum_over_every_path() {
    for (item, is_fused) in cases() {
        let (logits, batch, backend) =
            (View::new(&item.logits, &shape(&item)).unwrap(), item.batch(), Backend::reference());
        let plan = CtcLossPlan::new(logits.layout(), batch.target_shape().unwrap(), &options(is_fused).0).unwrap();
        let [mut loss, mut gradient, mut workspace] =
            [plan.loss_layout(), logits.layout(), plan.workspace_layout()].map(|layout| Tensor::zeros(layout).unwrap());
        plan.forward(&backend, &logits, &batch, &mut loss.view_mut(), &mut workspace.view_mut()).unwrap();
        let upstream = View::new(&[1f64], &[]).unwrap();
        plan.backward(&backend, &logits, &upstream, &mut gradient.view_mut(), &mut workspace.view_mut()).unwrap();
        assert_close(&loss.to_vec().unwrap(), &[summed_loss(&item, is_fused)], 1e-12);
        assert_close(&gradient.to_vec().unwrap(), &expected_gradient(&item, is_fused), 1e-8);
    }
}

fn align_on(backend: &Backend, item: &Item, options: &AlignOptions) -> alignkit::Result<[Tensor; 5]> {
    let (scores, batch) = (View::new(&item.logits, &shape(item))?, item.batch());
    let plan = CtcAlignPlan::new(scores.layout(), batch.target_shape()?, options)?;
    let mut outputs = plan.output_layouts().each_ref().map(|layout| Tensor::zeros(layout).unwrap());
    let mut views = AlignmentViews::new(outputs.each_mut().map(Tensor::view_mut));
    plan.forward(backend, &scores, &batch, &mut views, &mut Tensor::zeros(plan.workspace_layout())?.view_mut())?;
    Ok(outputs)
}

#[test]
fn the_reference_alignment_is_the_best_of_every_path() {
    for (item, is_fused) in cases() {
        let [labels, _, score, ..] = align_on(&Backend::reference(), &item, &options(is_fused).1).unwrap();
        let (path, best) = best_path(&item, is_fused);
        assert_eq!(labels.to_vec::<i64>().unwrap(), path);
        assert_close(&score.to_vec().unwrap(), &[best], 1e-12);
    }
}

#[test]
fn the_allocating_functions_agree_with_every_path() {
    for device in devices() {
        for (item, is_fused) in cases() {
            let (logits, (loss, align)) =
                (Tensor::from_slice(&item.logits, &shape(&item), device).unwrap(), options(is_fused));
            let output = ctc_loss(&logits.view(), &item.batch(), &loss).unwrap();
            assert_close(&output.loss.to_vec().unwrap(), &[summed_loss(&item, is_fused)], 1e-12);
            assert_close(&output.gradient.unwrap().to_vec().unwrap(), &expected_gradient(&item, is_fused), 1e-8);
            let alignment = ctc_align(&logits.view(), &item.batch(), &align).unwrap();
            assert_eq!(alignment.labels.to_vec::<i64>().unwrap(), best_path(&item, is_fused).0);
        }
    }
}

#[test]
fn an_interrupt_stops_an_alignment() {
    let (item, backend) = (&cases()[40].0, Backend::cpu().interrupted_by(|| true));
    assert_eq!(align_on(&backend, item, &AlignOptions::new(0)).unwrap_err(), Error::Interrupted);
}

#[test]
fn ten_hours_fit_the_budget() {
    let scores = Layout::contiguous(DType::F32, Device::Cpu, &[1, 1_800_000, 32]).unwrap();
    for (budget, limit) in [(None, 256 << 20), (Some(160 << 20), 160 << 20)] {
        let mut options = AlignOptions::new(0);
        options.max_workspace_bytes = budget;
        let plan = CtcAlignPlan::new(&scores, TargetShape::Padded { items: 1, labels: 540_000 }, &options).unwrap();
        assert!(plan.workspace_bytes() <= limit);
    }
}
