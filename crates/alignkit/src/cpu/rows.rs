//! The two passes over a row of logits, for any instruction set.

use fearless_simd::prelude::*;

use super::real::{Real, Vector, exp};

/// A lane sums this many elements before the total moves to f64, so that long rows lose no digits.
const BLOCK: usize = 1024;

/// A row's softmax is `exp(logit - top) * inverse_sum`. The two stay apart, since their rounded combination
/// loses digits on large logits. `inverse_sum` is NaN for a row with NaN or +inf, and 0 for a row of -inf.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct RowSum<R> {
    pub top: R,
    pub inverse_sum: R,
}

// SAFETY: two fields of one plain type leave no padding.
unsafe impl<R: Real> bytemuck::Zeroable for RowSum<R> {}
// SAFETY: as above.
unsafe impl<R: Real> bytemuck::Pod for RowSum<R> {}

impl<R: Real> RowSum<R> {
    /// Takes raw scores as they are.
    pub const IDENTITY: Self = Self { top: R::ZERO, inverse_sum: R::ONE };

    /// What to subtract from a logit, and the factor of its exponential. The factor is always positive, so a
    /// diverged row shows in the first instead.
    #[inline(always)]
    pub fn for_arcs(self) -> (f64, R) {
        match self.inverse_sum {
            factor if factor > R::ZERO => (self.top.wide(), factor),
            factor if factor == R::ZERO => (self.top.wide(), R::ONE),
            _ => (f64::NAN, R::ONE),
        }
    }

    /// Of a row that has the logits of both.
    pub fn joined(self, other: Self) -> Self {
        let top = self.top.wide().max(other.top.wide());
        let part = |sum: Self| {
            if sum.inverse_sum == R::ZERO { 0.0 } else { (sum.top.wide() - top).exp() / sum.inverse_sum.wide() }
        };
        Self::of(R::of(top), part(self) + part(other))
    }

    #[inline(always)]
    fn of(top: R, sum: f64) -> Self {
        Self { top, inverse_sum: if sum == 0.0 { R::ZERO } else { R::of(1.0 / sum) } }
    }

    pub fn log_probability(self, logit: R) -> f64 {
        (logit.wide() - self.top.wide()) + self.inverse_sum.wide().ln()
    }
}

/// What follows the row's whole vectors, with -inf in the other lanes.
#[inline(always)]
fn tail<R: Real, S: Simd>(simd: S, row: &[R]) -> Vector<R, S> {
    let lanes = Vector::<R, S>::LEN;
    let mut padded = Vector::<R, S>::splat(simd, -R::INFINITY);
    if row.len() < lanes {
        padded.as_mut_slice()[..row.len()].copy_from_slice(row);
        return padded;
    }
    let lane_numbers = Vector::<R, S>::from_fn(simd, |lane| R::from(lane as u8));
    let is_new = lane_numbers.simd_ge(R::from((lanes - row.len() % lanes) as u8));
    is_new.select(Vector::<R, S>::from_slice(simd, &row[row.len() - lanes..]), padded)
}

#[inline(always)]
pub(super) fn row_sum<R: Real, S: Simd>(simd: S, row: &[R]) -> RowSum<R> {
    let lanes = Vector::<R, S>::LEN;
    let tail = tail(simd, row);
    // Starting from a finite value keeps -inf minus the top from being NaN. Four chains hide the latency.
    let mut tops = [tail.max(R::LOWEST); 4];
    let mut groups = row.chunks_exact(4 * lanes);
    for group in &mut groups {
        for (top, logits) in tops.iter_mut().zip(group.chunks_exact(lanes)) {
            *top = top.max(Vector::<R, S>::from_slice(simd, logits));
        }
    }
    let mut top = tops[0].max(tops[1]).max(tops[2].max(tops[3]));
    for logits in groups.remainder().chunks_exact(lanes) {
        top = top.max(Vector::<R, S>::from_slice(simd, logits));
    }
    let top = top.reduce_max();

    let mut sums = exp::<R, S>(simd, tail - top);
    let mut sum = 0.0;
    for block in row.chunks(BLOCK) {
        for logits in block.chunks_exact(lanes) {
            sums += exp::<R, S>(simd, Vector::<R, S>::from_slice(simd, logits) - top);
        }
        sum += sums.reduce_sum().wide();
        sums = Vector::<R, S>::splat(simd, R::ZERO);
    }
    RowSum::of(top, sum)
}

/// `min(exp(logit - top) * factor, bound) * scale`: the gradient of every class that no arc reads.
#[derive(Clone, Copy)]
pub(super) struct Softmax<R> {
    pub top: R,
    pub factor: R,
    pub bound: R,
    pub scale: R,
}

impl<R: Real> Softmax<R> {
    #[inline(always)]
    fn of<S: Simd>(self, simd: S, logits: Vector<R, S>) -> Vector<R, S> {
        (exp::<R, S>(simd, logits - self.top) * self.factor).min(self.bound) * self.scale
    }

    #[inline(always)]
    pub fn write<S: Simd>(self, simd: S, row: &[R], gradient: &mut [R]) {
        let lanes = Vector::<R, S>::LEN;
        if row.len() < lanes {
            return gradient.copy_from_slice(&self.of(simd, tail(simd, row)).as_slice()[..row.len()]);
        }
        for (logits, gradient) in row.chunks_exact(lanes).zip(gradient.chunks_exact_mut(lanes)) {
            self.of(simd, Vector::<R, S>::from_slice(simd, logits)).store_slice(gradient);
        }
        let last = row.len() - lanes;
        self.of(simd, Vector::<R, S>::from_slice(simd, &row[last..])).store_slice(&mut gradient[last..]);
    }
}
