//! Matrix products on one thread, over checked slices.

use crate::cpu::real::Real;

/// A matrix whose element (i, j) is `data[i * strides[0] + j * strides[1]]`.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a, R> {
    data: &'a [R],
    shape: [usize; 2],
    strides: [usize; 2],
}

fn reach(shape: [usize; 2], strides: [usize; 2]) -> usize {
    if shape.contains(&0) { 0 } else { (shape[0] - 1) * strides[0] + (shape[1] - 1) * strides[1] + 1 }
}

impl<'a, R: Real> Matrix<'a, R> {
    /// Rows that start `stride` apart.
    pub fn rows(data: &'a [R], shape: [usize; 2], stride: usize) -> Self {
        assert!(reach(shape, [stride, 1]) <= data.len());
        Self { data, shape, strides: [stride, 1] }
    }

    pub fn transposed(self) -> Self {
        Self { data: self.data, shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]] }
    }

    /// Adds `factor` times the product with `right` to the rows of `sums`, which start `stride` apart; or, unless
    /// `adds`, replaces them by it.
    pub fn multiply(self, right: Self, factor: R, sums: &mut [R], stride: usize, adds: bool) {
        let ([rows, inner], columns) = (self.shape, right.shape[1]);
        assert!(inner == right.shape[0] && columns <= stride && reach([rows, columns], [stride, 1]) <= sums.len());
        let [[left_row, left_column], [right_row, right_column]] =
            [self.strides, right.strides].map(|strides| strides.map(|stride| stride as isize));
        // SAFETY: all three matrices lie inside their slices, the rows of `sums` are disjoint, and `R` is f32 or f64.
        #[rustfmt::skip]
        unsafe {
            gemm::gemm(
                rows, columns, inner,
                sums.as_mut_ptr(), 1, stride as isize, adds,
                self.data.as_ptr(), left_column, left_row,
                right.data.as_ptr(), right_column, right_row,
                R::ONE, factor, false, false, false, gemm::Parallelism::None,
            )
        };
    }
}
