#![allow(dead_code, reason = "each test binary uses its own part")]

use alignkit::{Backend, Batch, Device, Plan, Reduction, RnntLossPlan, RnntOptions, Tensor, Topology, View, ViewMut};

pub const TOPOLOGIES: [Topology; 3] = [Topology::Regular, Topology::Modified, Topology::Constrained];

/// One full-length item with blank 0.
#[derive(Clone)]
pub struct Item {
    pub frames: usize,
    pub classes: usize,
    pub labels: Vec<i32>,
    /// `[frames, rows_per_frame, classes]`.
    pub logits: Vec<f64>,
}

impl Item {
    pub fn random(
        random: &mut fastrand::Rng,
        frames: usize,
        labels: usize,
        rows_per_frame: usize,
        classes: usize,
    ) -> Self {
        let logits = (0..frames * rows_per_frame * classes).map(|_| 4.0 * random.f64() - 2.0).collect();
        Self { frames, classes, labels: (0..labels).map(|_| random.i32(1..classes as i32)).collect(), logits }
    }

    pub fn transducer(random: &mut fastrand::Rng, frames: usize, labels: usize, classes: usize) -> Self {
        Self::random(random, frames, labels, labels + 1, classes)
    }

    pub fn rnnt_shape(&self) -> [usize; 4] {
        [1, self.frames, self.labels.len() + 1, self.classes]
    }

    pub fn batch(&self) -> Batch<'_> {
        Batch::new(View::new(&self.labels, &[1, self.labels.len()]).unwrap())
    }

    /// The log-softmax of row `row` at `class`.
    pub fn log_probability(&self, row: usize, class: usize) -> f64 {
        let row = &self.logits[row * self.classes..][..self.classes];
        row[class] - row.iter().map(|logit| logit.exp()).sum::<f64>().ln()
    }

    /// The RNN-T loss and gradient, through a plan.
    pub fn rnnt(&self, backend: &Backend, options: &RnntOptions) -> (f64, Vec<f64>) {
        let (logits, batch) = (View::new(&self.logits, &self.rnnt_shape()).unwrap(), self.batch());
        let mut options = *options;
        options.loss.reduction = Reduction::Sum;
        let plan = RnntLossPlan::new(logits.layout(), batch.target_shape().unwrap(), &options).unwrap();
        let mut workspace = Tensor::zeros(plan.workspace_layout()).unwrap();
        let (mut loss, mut gradient) = ([f64::NAN], vec![f64::NAN; self.logits.len()]);
        plan.forward(backend, &logits, &batch, &mut ViewMut::new(&mut loss, &[]).unwrap(), &mut workspace.view_mut())
            .unwrap();
        let mut output = ViewMut::new(&mut gradient, &self.rnnt_shape()).unwrap();
        plan.backward(backend, &logits, &View::new(&[1f64], &[]).unwrap(), &mut output, &mut workspace.view_mut())
            .unwrap();
        (loss[0], gradient)
    }

    /// The derivative of `loss` by each logit, by central differences.
    pub fn differences(&self, loss: impl Fn(&Self) -> f64) -> Vec<f64> {
        const STEP: f64 = 1e-5;
        let moved = |index: usize, by: f64| {
            let mut item = self.clone();
            item.logits[index] += by;
            loss(&item)
        };
        (0..self.logits.len()).map(|index| (moved(index, STEP) - moved(index, -STEP)) / (2.0 * STEP)).collect()
    }
}

#[track_caller]
pub fn assert_close(actual: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(actual.len(), expected.len());
    for (index, (a, b)) in actual.iter().zip(expected).enumerate() {
        assert!(a == b || (a - b).abs() <= tolerance, "element {index} is {a}, not {b}");
    }
}

/// The CPU, and a GPU if there is one. With `ALIGNKIT_REQUIRE_GPU` set, there must be.
pub fn devices() -> Vec<Device> {
    match alignkit::cuda::device_count() {
        Ok(1..) => vec![Device::Cpu, Device::Cuda(0)],
        missing => {
            assert!(std::env::var_os("ALIGNKIT_REQUIRE_GPU").is_none(), "{missing:?}");
            eprintln!("no GPU, so only the CPU is tested");
            vec![Device::Cpu]
        }
    }
}
