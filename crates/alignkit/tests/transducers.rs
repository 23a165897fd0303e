//! TDT, big blanks and the best paths, against every path that there is. On the CPU, and on a GPU if there is one.

mod common;

use alignkit::{
    Activation, Batch, BigBlanks, Device, Durations, Joiner, JointOptions, LossOutput, Result, RnntAlignOptions,
    RnntAlignment, RnntOptions, Tensor, Topology, View, joint_tdt_loss, multiblank_loss, rnnt_align, tdt_align,
    tdt_loss,
};
use common::{Item, TOPOLOGIES, assert_close, devices};

const DURATIONS: [i64; 3] = [0, 1, 3];
const SIGMA: f64 = 0.05;

/// A path's score, and each label's frame and duration.
type Path = (f64, Vec<[i64; 2]>);
/// The frames that an arc covers, whether it emits a label, and its score.
type Arc = (usize, bool, f64);

/// Every path from node (t, u) to the end.
fn paths(item: &Item, arcs: &impl Fn(usize, usize) -> Vec<Arc>, t: usize, u: usize) -> Vec<Path> {
    if t >= item.frames {
        return vec![(0.0, Vec::new()); usize::from((t, u) == (item.frames, item.labels.len()))];
    }
    let through = |(frames, is_label, score): Arc| {
        paths(item, arcs, t + frames, u + usize::from(is_label)).into_iter().map(move |(rest, labels)| {
            (score + rest, is_label.then_some([t as i64, frames as i64]).into_iter().chain(labels).collect())
        })
    };
    arcs(t, u).into_iter().flat_map(through).collect()
}

/// The log-softmax of some of a node's logits.
fn scores(item: &Item, t: usize, u: usize, columns: std::ops::Range<usize>) -> Vec<f64> {
    let row = &item.logits[(t * (item.labels.len() + 1) + u) * item.classes..][columns];
    row.iter().map(|logit| logit - row.iter().map(|logit| logit.exp()).sum::<f64>().ln()).collect()
}

fn tdt_paths(item: &Item) -> Vec<Path> {
    let count = item.classes - DURATIONS.len();
    let arcs = |t, u| {
        let (tokens, mut arcs) = (scores(item, t, u, 0..count), Vec::new());
        for (frames, score) in DURATIONS.into_iter().zip(scores(item, t, u, count..item.classes)) {
            let (frames, score) = (frames as usize, score - SIGMA);
            arcs.extend((frames > 0).then_some((frames, false, tokens[0] + score)));
            let label = item.labels.get(u).filter(|_| t + frames < item.frames);
            arcs.extend(label.map(|&label| (frames, true, tokens[label as usize] + score)));
        }
        arcs
    };
    paths(item, &arcs, 0, 0)
}

/// `blanks` has each one's class and frames.
fn rnnt_paths(item: &Item, topology: Topology, blanks: &[(usize, usize)], sigma: f64) -> Vec<Path> {
    let arcs = |t, u| {
        let own = scores(item, t, u, 0..item.classes);
        let label = item.labels.get(u).map(|&label| {
            let paid = if topology == Topology::Constrained { scores(item, t, u + 1, 0..item.classes)[0] } else { 0.0 };
            (usize::from(topology != Topology::Regular), true, own[label as usize] + paid - sigma)
        });
        blanks.iter().map(|&(class, frames)| (frames, false, own[class] - sigma)).chain(label).collect()
    };
    paths(item, &arcs, 0, 0)
}

fn loss_of(paths: Vec<Path>) -> f64 {
    -paths.iter().map(|(score, _)| score.exp()).sum::<f64>().ln()
}

/// Its labels are among classes 1 to 3.
fn item(seed: u64, classes: usize) -> Item {
    Item { labels: vec![2, 1, 3], ..Item::transducer(&mut fastrand::Rng::with_seed(seed), 5, 3, classes) }
}

fn durations() -> Durations {
    let mut durations = Durations::new(DURATIONS);
    durations.sigma = SIGMA;
    durations
}

fn on<T>(device: Device, item: &Item, call: impl FnOnce(&View, &Batch) -> Result<T>) -> T {
    call(&Tensor::from_slice(&item.logits, &item.rnnt_shape(), device).unwrap().view(), &item.batch()).unwrap()
}

#[track_caller]
fn assert_loss(item: &Item, call: impl Fn(&View, &Batch) -> Result<LossOutput>, expected: impl Fn(&Item) -> f64) {
    for device in devices() {
        let output = on(device, item, &call);
        assert_close(&output.loss.to_vec().unwrap(), &[expected(item)], 1e-12);
        assert_close(&output.gradient.unwrap().to_vec().unwrap(), &item.differences(&expected), 1e-8);
    }
}

#[track_caller]
fn assert_best(alignment: RnntAlignment<Tensor>, paths: Vec<Path>) {
    let (score, labels) = paths.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    assert_close(&alignment.score.to_vec().unwrap(), &[score], 1e-11);
    let [frames, durations] = [alignment.frames, alignment.durations.unwrap()].map(|each| each.to_vec().unwrap());
    assert_eq!(frames.into_iter().zip(durations).map(Into::into).collect::<Vec<[i64; 2]>>(), labels);
}

#[test]
fn equally_likely_arcs_give_the_count_of_paths() {
    let item = |classes| Item { frames: 2, classes, labels: vec![1], logits: vec![0.0; 4 * classes] };
    for device in devices() {
        // Two tokens and three durations. Two paths have two arcs, and two have three.
        let durations = Durations::new([0, 1, 2]);
        let output = on(device, &item(5), |logits, batch| tdt_loss(logits, batch, &RnntOptions::new(0), &durations));
        assert_close(&output.loss.to_vec().unwrap(), &[-f64::ln(2.0 / 36.0 + 2.0 / 216.0)], 1e-12);

        // The RNN-T's two paths, and the label followed by the big blank.
        let big = BigBlanks::new([(2, 2)]);
        let output = on(device, &item(3), |logits, batch| multiblank_loss(logits, batch, &RnntOptions::new(0), &big));
        assert_close(&output.loss.to_vec().unwrap(), &[-f64::ln(2.0 / 27.0 + 1.0 / 9.0)], 1e-12);
    }
}

#[test]
fn the_tdt_loss_sums_all_paths() {
    let call = |logits: &View, batch: &Batch| tdt_loss(logits, batch, &RnntOptions::new(0), &durations());
    assert_loss(&item(1, 7), call, |item| loss_of(tdt_paths(item)));
}

#[test]
fn the_multiblank_loss_sums_all_paths() {
    let mut big_blanks = BigBlanks::new([(-1, 2), (4, 3)]);
    big_blanks.sigma = SIGMA;
    let call = |logits: &View, batch: &Batch| multiblank_loss(logits, batch, &RnntOptions::new(0), &big_blanks);
    assert_loss(&item(2, 6), call, |item| {
        loss_of(rnnt_paths(item, Topology::Regular, &[(0, 1), (5, 2), (4, 3)], SIGMA))
    });
}

#[test]
fn the_fused_tdt_loss_sums_all_paths() {
    // With an identity for the weight, a node's logits are the sum of its frame and its column.
    let (inputs, item) = (item(3, 7).logits, item(3, 7));
    let (encoder, predictor) = (&inputs[..35], &inputs[35..63]);
    let weight: Vec<f64> = (0..49).map(|index| f64::from(index % 8 == 0)).collect();
    let logits = (0..140).map(|index| encoder[index / 28 * 7 + index % 7] + predictor[index % 28]).collect();
    let item = Item { logits, ..item };
    let mut of_encoder = vec![0.0; 35];
    for (index, derivative) in item.differences(|item| loss_of(tdt_paths(item))).into_iter().enumerate() {
        of_encoder[index / 28 * 7 + index % 7] += derivative;
    }
    for device in devices() {
        let [encoder, predictor, weight] = [(encoder, &[1, 5, 7][..]), (predictor, &[1, 4, 7]), (&weight, &[7, 7])]
            .map(|(values, shape)| Tensor::from_slice(values, shape, device).unwrap());
        let joiner = Joiner::new(encoder.view(), predictor.view(), weight.view());
        let options = JointOptions::new(0, Activation::Identity);
        let output = joint_tdt_loss(&joiner, &item.batch(), &options, &durations()).unwrap();
        assert_close(&output.loss.to_vec().unwrap(), &[loss_of(tdt_paths(&item))], 1e-12);
        assert_close(&output.gradient.unwrap().encoder.unwrap().to_vec().unwrap(), &of_encoder, 1e-8);
    }
}

#[test]
fn an_alignment_is_the_best_of_all_paths() {
    for (device, seed) in devices().into_iter().flat_map(|device| (0..8).map(move |seed| (device, seed))) {
        let (item, mut options) = (item(seed, 7), RnntAlignOptions::new(0));
        let alignment = on(device, &item, |logits, batch| tdt_align(logits, batch, &options, &durations()));
        assert_best(alignment, tdt_paths(&item));
        for topology in TOPOLOGIES {
            options.topology = topology;
            let alignment = on(device, &item, |logits, batch| rnnt_align(logits, batch, &options));
            assert_best(alignment, rnnt_paths(&item, topology, &[(0, 1)], 0.0));
        }
    }
}

#[test]
fn padding_and_items_without_a_path_are_minus_one() {
    // Ties go to the earliest frames. The last item has more labels than frames.
    let lengths = |lengths| View::new::<i32>(lengths, &[3]).unwrap();
    let batch = Batch::new(View::new(&[1; 6], &[3, 2]).unwrap()).with_lengths(lengths(&[3, 2, 1]), lengths(&[2, 1, 2]));
    let mut options = RnntAlignOptions::new(0);
    options.topology = Topology::Modified;
    for device in devices() {
        for shape in [&[3, 3, 3, 2][..], &[9 + 4 + 3, 2]] {
            let logits = Tensor::from_slice(&vec![0f64; shape.iter().product()], shape, device).unwrap();
            let alignment = rnnt_align(&logits.view(), &batch, &options).unwrap();
            assert_eq!(alignment.frames.to_vec::<i64>().unwrap(), [0, 1, 0, -1, -1, -1]);
            assert_eq!(alignment.durations.unwrap().to_vec::<i64>().unwrap(), [1, 1, 1, -1, -1, -1]);
            assert_close(&alignment.score.to_vec().unwrap(), &[0.125, 0.25, 0.0].map(f64::ln), 1e-12);
        }
    }
}

#[test]
fn a_hat_adds_up_with_durations_and_refuses_big_blanks() {
    let item = Item::transducer(&mut fastrand::Rng::with_seed(9), 5, 2, 4 + DURATIONS.len());
    let item = Item { labels: vec![3, 1], ..item };
    // Ordinary logits whose softmax is the HAT's probabilities.
    let plain = |item: &Item| {
        let mut plain = item.clone();
        for row in plain.logits.chunks_exact_mut(item.classes) {
            row[0] += row[1..4].iter().map(|logit| logit.exp()).sum::<f64>().ln();
        }
        -tdt_paths(&plain).iter().map(|(score, _)| score.exp()).sum::<f64>().ln()
    };
    let (mut options, mut durations) = (RnntOptions::new(0), Durations::new(DURATIONS));
    (options.hat, durations.sigma) = (true, SIGMA);
    for device in devices() {
        let logits = Tensor::from_slice(&item.logits, &item.rnnt_shape(), device).unwrap();
        let output = tdt_loss(&logits.view(), &item.batch(), &options, &durations).unwrap();
        assert_close(&output.loss.to_vec::<f64>().unwrap(), &[plain(&item)], 1e-10);
        assert_close(&output.gradient.unwrap().to_vec::<f64>().unwrap(), &item.differences(plain), 1e-7);
        let error = multiblank_loss(&logits.view(), &item.batch(), &options, &BigBlanks::new([(5, 2)])).unwrap_err();
        assert!(error.to_string().starts_with("hat is true, but"), "{error}");
    }
}
