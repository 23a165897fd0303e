//! Rows of logits, and the softmax of the sum of two.

use fearless_simd::prelude::*;

use crate::Result;
use crate::cpu::real::{Real, Vector};
use crate::cpu::rows::{RowSum, Softmax, row_sum};
use crate::tensor::zeros;

/// Above this overlap of two softmaxes, the products that underflow are too small to count.
const LEAST_OVERLAP: f64 = 1e-18;
/// Beyond this, adding two logits rounds visibly, and every back end should round alike.
const LARGEST_TOP: f64 = 1e4;

/// Rows of logits, each with its own softmax.
pub(super) struct Side<R> {
    classes: usize,
    logits: Vec<R>,
    softmax: Vec<R>,
    sums: Vec<(RowSum<R>, f64)>,
}

#[derive(Clone, Copy)]
pub(super) struct Row<'a, R> {
    logits: &'a [R],
    pub softmax: &'a [R],
    sum: RowSum<R>,
    log_factor: f64,
}

#[inline(always)]
fn write_softmax<R: Real, S: Simd>(simd: S, sum: RowSum<R>, logits: &[R], softmax: &mut [R]) {
    Softmax { top: sum.top, factor: sum.inverse_sum, bound: R::INFINITY, scale: R::ONE }.write(simd, logits, softmax);
}

impl<R: Real> Side<R> {
    /// `read` writes the logits of a row.
    #[inline(always)]
    pub fn new<S: Simd>(simd: S, rows: usize, classes: usize, mut read: impl FnMut(usize, &mut [R])) -> Result<Self> {
        let count = rows.saturating_mul(classes);
        let (mut logits, mut softmax, mut sums) = (zeros(count)?, zeros(count)?, Vec::new());
        for (row, (logits, softmax)) in
            logits.chunks_exact_mut(classes).zip(softmax.chunks_exact_mut(classes)).enumerate()
        {
            read(row, logits);
            let sum = row_sum(simd, logits);
            write_softmax(simd, sum, logits, softmax);
            sums.push((sum, sum.inverse_sum.wide().ln()));
        }
        Ok(Self { classes, logits, softmax, sums })
    }

    #[inline(always)]
    pub fn rows(&self) -> impl Iterator<Item = Row<'_, R>> {
        let values = self.logits.chunks_exact(self.classes).zip(self.softmax.chunks_exact(self.classes));
        values.zip(&self.sums).map(|((logits, softmax), &(sum, log_factor))| Row { logits, softmax, sum, log_factor })
    }

    /// Room for a gradient.
    pub fn zeros(&self) -> Result<Vec<R>> {
        zeros(self.logits.len())
    }
}

impl<R: Real> Row<'_, R> {
    #[inline(always)]
    pub fn log_probability(&self, class: usize) -> f64 {
        (self.logits[class].wide() - self.sum.top.wide()) + self.log_factor
    }

    pub fn is_finite(&self) -> bool {
        self.sum.inverse_sum > R::ZERO
    }
}

/// The softmax of a sum is the normalised product of the two softmaxes, which needs no exponentials. That product
/// underflows where the rows disagree strongly, and there the logits are added instead.
pub(super) struct Sum<'a, R> {
    may_multiply: bool,
    form: Form<'a, R>,
    log_factor: f64,
    logits: Vec<R>,
    softmax: Vec<R>,
}

enum Form<'a, R> {
    Product { rows: [Row<'a, R>; 2], overlap: f64 },
    Added(RowSum<R>),
}

#[inline(always)]
fn dot<R: Real, S: Simd>(simd: S, first: &[R], second: &[R]) -> f64 {
    let (lanes, mut total) = (Vector::<R, S>::LEN, 0.0);
    // Short runs keep long rows from losing digits.
    for (first, second) in first.chunks(64 * lanes).zip(second.chunks(64 * lanes)) {
        let mut sums = [Vector::<R, S>::splat(simd, R::ZERO); 2];
        let (first, second) = (first.chunks_exact(lanes), second.chunks_exact(lanes));
        let rest = first.remainder().iter().zip(second.remainder()).fold(R::ZERO, |sum, (&a, &b)| sum + a * b);
        for (a, b) in first.zip(second) {
            let (a, b) = (Vector::<R, S>::from_slice(simd, a), Vector::<R, S>::from_slice(simd, b));
            sums = [sums[1], a.mul_add(b, sums[0])];
        }
        total += ((sums[0] + sums[1]).reduce_sum() + rest).wide();
    }
    total
}

impl<'a, R: Real> Sum<'a, R> {
    pub fn new(classes: usize, may_multiply: bool) -> Result<Self> {
        let form = Form::Added(RowSum::IDENTITY);
        Ok(Self { may_multiply, form, log_factor: 0.0, logits: zeros(classes)?, softmax: zeros(classes)? })
    }

    #[inline(always)]
    pub fn set<S: Simd>(&mut self, simd: S, rows: [Row<'a, R>; 2]) -> &mut Self {
        let is_moderate = |row: &Row<R>| row.is_finite() && row.sum.top.wide().abs() < LARGEST_TOP;
        if self.may_multiply && rows.iter().all(is_moderate) {
            let overlap = dot(simd, rows[0].softmax, rows[1].softmax);
            if overlap > LEAST_OVERLAP {
                (self.form, self.log_factor) = (Form::Product { rows, overlap }, -overlap.ln());
                return self;
            }
        }
        for (sum, (&first, &second)) in self.logits.iter_mut().zip(rows[0].logits.iter().zip(rows[1].logits)) {
            *sum = first + second;
        }
        let sum = row_sum(simd, &self.logits);
        (self.form, self.log_factor) = (Form::Added(sum), sum.inverse_sum.wide().ln());
        self
    }

    #[inline(always)]
    pub fn log_probability(&self, class: usize) -> f64 {
        self.log_factor
            + match &self.form {
                Form::Product { rows, .. } => rows[0].log_probability(class) + rows[1].log_probability(class),
                Form::Added(sum) => self.logits[class].wide() - sum.top.wide(),
            }
    }

    /// Adds `factor` times the softmax to the gradients of both rows.
    #[inline(always)]
    pub fn spread<S: Simd>(&mut self, simd: S, factor: f64, [first, second]: [&mut [R]; 2]) {
        let (gradients, factor) = (first.iter_mut().zip(second), R::of(factor));
        match self.form {
            Form::Product { rows, overlap } => {
                let inverse = R::of(1.0 / overlap);
                for ((first, second), (&a, &b)) in gradients.zip(rows[0].softmax.iter().zip(rows[1].softmax)) {
                    let part = a * inverse * b * factor;
                    (*first, *second) = (*first + part, *second + part);
                }
            }
            Form::Added(sum) => {
                write_softmax(simd, sum, &self.logits, &mut self.softmax);
                for ((first, second), &share) in gradients.zip(&self.softmax) {
                    (*first, *second) = (*first + share * factor, *second + share * factor);
                }
            }
        }
    }
}
