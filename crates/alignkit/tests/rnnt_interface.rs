//! The crate as a Rust user meets it, on the CPU and on a GPU if there is one.

mod common;

use alignkit::{
    Arcs, Backend, Batch, DType, Device, Error, Fault, LatticeLossOptions, Layout, LogprobsOptions, Plan, RnntLossPlan,
    RnntOptions, TargetShape, Tensor, View, ViewMut, rnnt_lattice_loss, rnnt_logprobs, rnnt_loss, rnnt_posteriors,
};
use common::{Item, TOPOLOGIES, assert_close, devices};

fn item() -> Item {
    Item::transducer(&mut fastrand::Rng::with_seed(2), 9, 4, 70)
}

#[test]
fn the_allocating_functions_agree_with_the_reference() {
    let item = item();
    for (device, topology) in devices().into_iter().flat_map(|device| TOPOLOGIES.map(|topology| (device, topology))) {
        let mut options = RnntOptions::new(0);
        options.topology = topology;
        let (loss, gradient) = item.rnnt(&Backend::reference(), &options);
        let logits = Tensor::from_slice(&item.logits, &item.rnnt_shape(), device).unwrap();
        let targets = Tensor::from_slice(&item.labels, &[1, 4], device).unwrap();
        let batch = Batch::new(targets.view());

        let output = rnnt_loss(&logits.view(), &batch, &options).unwrap();
        assert_eq!(output.loss.layout().device(), device);
        assert_close(&output.loss.to_vec().unwrap(), &[loss], 1e-11);
        assert_close(&output.gradient.unwrap().to_vec().unwrap(), &gradient, 1e-12);

        let scores = rnnt_logprobs(&logits.view(), &batch, &LogprobsOptions::new(0)).unwrap();
        let mut options = LatticeLossOptions::default();
        options.topology = topology;
        let output = rnnt_lattice_loss(&scores.view(), &Batch::default(), &options).unwrap();
        assert_close(&output.loss.to_vec().unwrap(), &[loss], 1e-11);

        let posteriors = rnnt_posteriors(&scores.view(), &Batch::default(), topology).unwrap();
        let of_labels: Vec<f64> = output.gradient.unwrap().label.to_vec::<f64>().unwrap().iter().map(|g| -g).collect();
        assert_close(&posteriors.label.to_vec().unwrap(), &of_labels, 1e-12);
    }
}

#[test]
fn a_bad_label_is_a_typed_error() {
    for device in devices() {
        let logits = Tensor::from_slice(&[0f32; 18], &[1, 2, 3, 3], device).unwrap();
        let targets = Tensor::from_slice(&[1i64, 3], &[1, 2], device).unwrap();
        let error = rnnt_loss(&logits.view(), &Batch::new(targets.view()), &RnntOptions::new(0)).unwrap_err();
        assert!(
            matches!(error, Error::Fault(Fault::Label { item: 0, position: 1, value: 3, classes: 3, .. })),
            "{error}"
        );
    }
}

#[test]
fn negative_and_gapped_strides_give_the_same_result() {
    let item = item();
    let (loss, gradient) = item.rnnt(&Backend::cpu(), &RnntOptions::new(0));
    let reversed: Vec<f64> = item.logits.iter().rev().copied().collect();
    let frames_reversed: Vec<f64> = item.logits.chunks(350).rev().flatten().copied().collect();
    for (data, strides) in [(&reversed, [0, -350, -70, -1]), (&frames_reversed, [0, -350, 70, 1])] {
        let logits = View::strided(data, &item.rnnt_shape(), &strides).unwrap();
        let output = rnnt_loss(&logits, &item.batch(), &RnntOptions::new(0)).unwrap();
        assert_eq!(output.loss.to_vec::<f64>().unwrap(), [loss]);
        assert_eq!(output.gradient.unwrap().to_vec::<f64>().unwrap(), gradient);
    }
}

#[test]
fn views_stay_inside_their_slices() {
    let mut data = [0f32; 6];
    assert!(View::new(&data, &[2, 2]).is_err());
    assert!(View::strided(&data, &[2, 3], &[4, 1]).is_err());
    assert!(View::strided(&data, &[2, 3], &[1]).is_err());
    assert!(View::strided(&data, &[usize::MAX, 3], &[isize::MIN, 1]).is_err());
    assert!(View::new(&data, &[1, 1, 1, 2, 3]).is_err());
    assert!(View::strided(&data, &[4, 3], &[0, 1]).is_ok());
    assert!(ViewMut::strided(&mut data, &[4, 3], &[0, 1]).is_err());
    assert!(ViewMut::strided(&mut data, &[2, 3], &[2, 1]).is_err());
    assert!(ViewMut::strided(&mut data, &[2, 3], &[1, 2]).is_ok());
}

fn plan_of(shape: [usize; 4], dtype: DType, options: &RnntOptions) -> alignkit::Result<RnntLossPlan> {
    let logits = Layout::strided(dtype, Device::Cpu, &shape, &[0, 0, 0, 1])?;
    RnntLossPlan::new(&logits, TargetShape::Padded { items: shape[0], labels: shape[2] - 1 }, options)
}

#[test]
fn a_plan_states_its_workspace() {
    let (shape, nodes, mut options) = ([30, 430, 101, 500], 30 * 430 * 101, RnntOptions::new(0));
    let (half, double) =
        (plan_of(shape, DType::BF16, &options).unwrap(), plan_of(shape, DType::F64, &options).unwrap());
    assert_eq!((half.accumulator(), double.accumulator()), (DType::F32, DType::F64));
    assert_eq!((half.workspace_bytes() / nodes, double.workspace_bytes() / nodes), (40, 80));
    assert!(half.is_deterministic());
    options.loss.with_gradient = false;
    assert_eq!(plan_of(shape, DType::F32, &options).unwrap().workspace_bytes() / nodes, 24);
}

#[test]
fn a_request_that_cannot_fit_states_its_size() {
    let error = plan_of([1, 1 << 29, 1 << 29, 2], DType::F32, &RnntOptions::new(0)).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { bytes, .. } if bytes >= 40 << 58), "{error}");
    for device in devices() {
        let error = Tensor::zeros(&Layout::contiguous(DType::U8, device, &[1 << 60]).unwrap()).unwrap_err();
        assert_eq!(error.to_string(), format!("cannot allocate {} bytes on {device}", 1u64 << 60));
    }
}

#[test]
fn a_wrong_workspace_is_refused() {
    let item = item();
    let logits = View::new(&item.logits, &item.rnnt_shape()).unwrap();
    let plan = plan_of(item.rnnt_shape(), DType::F64, &RnntOptions::new(0)).unwrap();
    let backward = |workspace: &mut ViewMut| {
        let (mut gradient, upstream) = (Tensor::zeros(logits.layout()).unwrap(), View::new(&[1f64], &[]).unwrap());
        plan.backward(&Backend::cpu(), &logits, &upstream, &mut gradient.view_mut(), workspace).unwrap_err().to_string()
    };
    let bytes = plan.workspace_bytes();
    assert!(backward(&mut ViewMut::new(&mut [0u8; 16], &[16]).unwrap()).contains(&format!("must have {bytes}")));
    for filler in [0, 0x7f, 0xff] {
        let mut garbage = Tensor::from_slice(&vec![filler as u8; bytes], &[bytes], Device::Cpu).unwrap();
        assert!(backward(&mut garbage.view_mut()).contains("was not filled by a forward call"));
    }
}

#[test]
fn mismatched_scores_are_refused() {
    let scores =
        Arcs { label: View::new(&[0f32; 2], &[1, 1, 2]).unwrap(), blank: View::new(&[0f64; 2], &[1, 1, 2]).unwrap() };
    let error = rnnt_lattice_loss(&scores, &Batch::default(), &LatticeLossOptions::default()).unwrap_err();
    assert!(matches!(error, Error::DType { argument: "blank_scores", .. }), "{error}");
}
