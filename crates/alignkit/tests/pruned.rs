//! The pruned recipe, against the reference's loss on whole lattices. On the CPU, and on a GPU if there is one.

mod common;

use alignkit::{
    Addends, Arcs, Backend, Batch, Device, PrunePlan, PrunedOptions, RnntOptions, SimpleOptions, Tensor, Topology,
    View, ViewMut, prune, prune_ranges, pruned_rnnt_loss, simple_rnnt_loss,
};
use common::{Item, TOPOLOGIES, assert_close, devices};

const FRAMES: usize = 6;
const WIDTH: usize = 4;
const CLASSES: usize = 5;
const FRAME: usize = WIDTH * CLASSES;

/// An additive joiner's inputs, and the item that has their sums.
fn additive() -> (Addends<Vec<f64>>, Item) {
    let item = Item::transducer(&mut fastrand::Rng::with_seed(4), FRAMES, WIDTH - 1, CLASSES);
    let (encoder, predictor) = (item.logits[FRAME..][..FRAMES * CLASSES].to_vec(), item.logits[..FRAME].to_vec());
    let logit = |index| encoder[index / FRAME * CLASSES + index % CLASSES] + predictor[index % FRAME];
    let item = Item { logits: (0..FRAMES * FRAME).map(logit).collect(), ..item };
    (Addends { encoder, predictor }, item)
}

fn rows(values: &[f64], device: Device) -> Tensor {
    Tensor::from_slice(values, &[1, values.len() / CLASSES, CLASSES], device).unwrap()
}

fn reference(item: &Item, topology: Topology) -> (f64, Vec<f64>) {
    let mut options = RnntOptions::new(0);
    options.topology = topology;
    item.rnnt(&Backend::reference(), &options)
}

#[test]
fn the_simple_loss_is_that_of_the_sums() {
    let (addends, item) = additive();
    for (device, topology) in devices().into_iter().flat_map(|device| TOPOLOGIES.map(|topology| (device, topology))) {
        let (loss, gradient) = reference(&item, topology);
        let (mut of_encoder, mut of_predictor) = (vec![0.0; FRAMES * CLASSES], vec![0.0; FRAME]);
        for (index, value) in gradient.into_iter().enumerate() {
            of_encoder[index / FRAME * CLASSES + index % CLASSES] += value;
            of_predictor[index % FRAME] += value;
        }
        let (encoder, predictor) = (rows(&addends.encoder, device), rows(&addends.predictor, device));
        let mut options = SimpleOptions::new(0);
        (options.topology, options.with_posteriors) = (topology, true);
        let views = Addends { encoder: encoder.view(), predictor: predictor.view() };
        let output = simple_rnnt_loss(&views, &item.batch(), &options).unwrap();
        assert_close(&output.loss.to_vec().unwrap(), &[loss], 1e-11);
        let Addends { encoder, predictor } = output.gradient.unwrap();
        assert_close(&encoder.to_vec().unwrap(), &of_encoder, 1e-11);
        assert_close(&predictor.to_vec().unwrap(), &of_predictor, 1e-11);

        // Every path emits each label once.
        let labels: Vec<f64> = output.posteriors.unwrap().label.to_vec().unwrap();
        let emitted: Vec<f64> = (0..WIDTH).map(|u| labels.iter().skip(u).step_by(WIDTH).sum()).collect();
        assert_close(&emitted, &[1.0, 1.0, 1.0, 0.0], 1e-11);
    }
}

#[test]
fn the_simple_loss_takes_a_class_axis_with_gaps() {
    let (addends, item) = additive();
    let [encoder, predictor] = [addends.encoder, addends.predictor].map(|values| {
        (values.len() / CLASSES, values.into_iter().flat_map(|value| [value, f64::NAN]).collect::<Vec<_>>())
    });
    let [encoder, predictor] = [&encoder, &predictor]
        .map(|(rows, values)| View::strided(values, &[1, *rows, CLASSES], &[0, 2 * CLASSES as isize, 2]).unwrap());
    let output = simple_rnnt_loss(&Addends { encoder, predictor }, &item.batch(), &SimpleOptions::new(0)).unwrap();
    assert_close(&output.loss.to_vec().unwrap(), &[reference(&item, Topology::Regular).0], 1e-11);
}

#[test]
fn bands_follow_a_certain_path() {
    // The path leaves the frames in columns 0, 0, 1, 3, 4 and 4.
    let (mut label, mut blank) = ([0f32; 30], [0f32; 30]);
    [(2, 0), (3, 1), (3, 2), (4, 3)].into_iter().for_each(|(t, u)| label[5 * t + u] = 1.0);
    [0, 0, 1, 3, 4, 4].into_iter().enumerate().for_each(|(t, u)| blank[5 * t + u] = 1.0);
    for device in devices() {
        let [label, blank] = [label, blank].map(|values| Tensor::from_slice(&values, &[1, 6, 5], device).unwrap());
        let posteriors = Arcs { label, blank };
        let starts = |band| prune_ranges(&posteriors.view(), &Batch::default(), band, Topology::Regular).unwrap();
        assert_eq!(starts(3).to_vec::<i64>().unwrap(), [0, 0, 0, 1, 2, 2]);
        assert_eq!(starts(5).to_vec::<i64>().unwrap(), [0; 6]);
    }
}

#[test]
fn columns_outside_the_predictor_are_zeros_and_have_no_gradient() {
    let starts = [-1, 0, 2, i64::MAX, i64::MIN];
    for device in devices() {
        let predictor = Tensor::from_slice(&[1f32, 2.0, 3.0], &[1, 3, 1], device).unwrap();
        let bands = prune(&predictor.view(), &Tensor::from_slice(&starts, &[1, 5], device).unwrap().view(), 2).unwrap();
        assert_eq!(bands.layout().shape(), [1, 5, 2, 1]);
        assert_eq!(bands.to_vec::<f32>().unwrap(), [0.0, 1.0, 1.0, 2.0, 3.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    }
    let (upstream, mut gradient) = ([1f32, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 64.0, 64.0, 64.0], [f32::NAN; 3]);
    let (upstream, output) = (View::new(&upstream, &[1, 5, 2, 1]).unwrap(), ViewMut::new(&mut gradient, &[1, 3, 1]));
    let (starts, output) = (View::new(&starts, &[1, 5]).unwrap(), &mut output.unwrap());
    PrunePlan::new(output.layout(), 5, 2).unwrap().backward(&Backend::cpu(), &starts, &upstream, output).unwrap();
    assert_eq!(gradient, [6.0, 8.0, 16.0]);
}

#[test]
fn the_pruned_loss_is_that_of_a_lattice_without_the_other_nodes() {
    const BAND: usize = 2;
    let (starts, (_, item)) = ([0, 0, 1, 1, 2, 2], additive());
    let is_kept = |index: usize| (index % FRAME / CLASSES).wrapping_sub(starts[index / FRAME] as usize) < BAND;
    let banded =
        |values: &[f64]| -> Vec<f64> { (0..values.len()).filter(|&i| is_kept(i)).map(|i| values[i]).collect() };
    let masked = (0..FRAMES * FRAME).map(|index| if is_kept(index) { item.logits[index] } else { f64::NEG_INFINITY });
    let masked = Item { logits: masked.collect(), ..item.clone() };
    for (device, topology) in devices().into_iter().flat_map(|device| TOPOLOGIES.map(|topology| (device, topology))) {
        let (loss, gradient) = reference(&masked, topology);
        assert!(loss.is_finite() && loss > reference(&item, topology).0);
        let logits = Tensor::from_slice(&banded(&item.logits), &[1, FRAMES, BAND, CLASSES], device).unwrap();
        let (starts, mut options) = (Tensor::from_slice(&starts, &[1, FRAMES], device).unwrap(), PrunedOptions::new(0));
        options.rnnt.topology = topology;
        let output = pruned_rnnt_loss(&logits.view(), &starts.view(), &item.batch(), &options).unwrap();
        assert_close(&output.loss.to_vec().unwrap(), &[loss], 1e-11);
        assert_close(&output.gradient.unwrap().to_vec().unwrap(), &banded(&gradient), 1e-11);
    }
}

#[test]
fn the_recipe_approaches_the_whole_loss_as_its_band_widens() {
    let (addends, item) = additive();
    for device in devices() {
        let (encoder, predictor) = (rows(&addends.encoder, device), rows(&addends.predictor, device));
        let mut options = SimpleOptions::new(0);
        options.with_posteriors = true;
        let views = Addends { encoder: encoder.view(), predictor: predictor.view() };
        let posteriors = simple_rnnt_loss(&views, &item.batch(), &options).unwrap().posteriors.unwrap();
        let losses = [1, 2, WIDTH, WIDTH + 2].map(|band| {
            let starts = prune_ranges(&posteriors.view(), &item.batch(), band, Topology::Regular).unwrap();
            let mut logits: Vec<f64> = prune(&predictor.view(), &starts.view(), band).unwrap().to_vec().unwrap();
            for (index, logit) in logits.iter_mut().enumerate() {
                *logit += addends.encoder[index / (band * CLASSES) * CLASSES + index % CLASSES];
            }
            let logits = Tensor::from_slice(&logits, &[1, FRAMES, band, CLASSES], device).unwrap();
            let output = pruned_rnnt_loss(&logits.view(), &starts.view(), &item.batch(), &PrunedOptions::new(0));
            output.unwrap().loss.to_vec::<f64>().unwrap()[0]
        });
        let whole = reference(&item, Topology::Regular).0;
        assert!(losses[0] == f64::INFINITY && losses[1].is_finite() && losses[1] > whole, "{losses:?}");
        assert_close(&losses[2..], &[whole; 2], 1e-11);
    }
}
