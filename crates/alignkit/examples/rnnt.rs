//! Fits a table of logits to one target by gradient descent on the RNN-T loss, on a GPU if there is one.
//!
//! Run with `cargo run --release --example rnnt`.

use alignkit::{Batch, Device, Result, RnntOptions, Tensor, View, cuda, rnnt_loss};

fn main() -> Result<()> {
    let device = if cuda::device_count().is_ok_and(|count| count > 0) { Device::Cuda(0) } else { Device::Cpu };
    let labels = [3, 1, 4, 1, 5];
    let batch = Batch::new(View::new(&labels, &[1, labels.len()])?);
    let shape = [1, 12, labels.len() + 1, 8];
    let mut logits = vec![0f32; shape.iter().product()];

    for step in 0..=100 {
        let on_device = Tensor::from_slice(&logits, &shape, device)?;
        let output = rnnt_loss(&on_device.view(), &batch, &RnntOptions::new(0))?;
        if step % 20 == 0 {
            println!("step {step:3} on {device}: loss {:.4}", output.loss.to_vec::<f32>()?[0]);
        }
        let gradient = output.gradient.expect("a gradient is computed by default").to_vec::<f32>()?;
        logits.iter_mut().zip(gradient).for_each(|(logit, slope)| *logit -= 2.0 * slope);
    }
    Ok(())
}
