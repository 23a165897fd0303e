//! Sizes as expressions, so that a plan evaluates them on integers and a tracing compiler on symbols.

use crate::DType;

/// An axis of an operation's inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    /// B.
    Items,
    /// T.
    Frames,
    /// U + 1.
    Columns,
    /// V.
    Classes,
    /// D.
    Depth,
    /// The columns that banded logits have for each frame.
    Band,
    /// The rows of packed logits.
    Rows,
    /// U of padded targets.
    Labels,
    /// The labels that an item has windows for.
    Windows,
    /// A window's start and its end.
    Bounds,
    /// The length of concatenated targets, and the last of the axes.
    AllLabels,
}

/// A number of elements or bytes. It is unknown if it needs an axis or an option that a call lacks.
#[derive(Clone, Copy, Debug)]
pub enum Size {
    /// A number that never changes.
    Constant(usize),
    /// The length of an axis.
    Of(Axis),
    /// The value of an option, or its length if it is a list; or a size that the plan chooses.
    Named(&'static str),
    /// The bytes of one number of the arithmetic.
    Real,
    /// The sum of its terms.
    Sum(&'static [Size]),
    /// The product of its factors.
    Product(&'static [Size]),
    /// One less.
    Before(&'static Size),
    /// The least of those that are known.
    Min(&'static [Size]),
    /// The first that is known.
    First(&'static [Size]),
    /// Unknown unless the condition holds. An output lacks such an axis.
    When(&'static Condition, &'static Size),
}

/// What a call settles without the value of any size, so that a compiler need not guard on one.
#[derive(Clone, Copy, Debug)]
pub enum Condition {
    /// Holds for every call.
    Always,
    /// The inputs are on a GPU.
    OnGpu,
    /// A backward call may follow.
    WithGradient,
    /// The loss is not reduced.
    PerItem,
    /// The option of this name is true, or a number above 0.
    Set(&'static str),
    /// The size is known.
    Known(&'static Size),
    /// Each of these holds.
    All(&'static [Condition]),
    /// At least one of these holds.
    Any(&'static [Condition]),
}

impl Condition {
    /// Whether it depends on the option of this name being set.
    pub fn reads(&self, option: &str) -> bool {
        match *self {
            Self::Set(name) => name == option,
            Self::All(conditions) | Self::Any(conditions) => conditions.iter().any(|each| each.reads(option)),
            _ => false,
        }
    }
}

/// What sizes are evaluated on.
pub trait Number: Clone {
    /// A known value.
    fn constant(value: usize) -> Self;
    /// The sum.
    fn plus(self, other: Self) -> Self;
    /// The product.
    fn times(self, other: Self) -> Self;
    /// The smaller one.
    fn least(self, other: Self) -> Self;
    /// One less.
    fn before(self) -> Self;
}

/// A size that overflows stays at the maximum, which every [`Layout`](crate::Layout) refuses.
impl Number for usize {
    fn constant(value: usize) -> Self {
        value
    }

    fn plus(self, other: Self) -> Self {
        self.saturating_add(other)
    }

    fn times(self, other: Self) -> Self {
        self.saturating_mul(other)
    }

    fn least(self, other: Self) -> Self {
        self.min(other)
    }

    fn before(self) -> Self {
        self.saturating_sub(1)
    }
}

/// What one call tells about the sizes and conditions of its spec.
#[derive(Clone, Debug)]
pub struct Facts<N = usize> {
    /// The type of the scores, or the one that they are rounded to.
    pub dtype: DType,
    /// [`Condition::OnGpu`].
    pub is_on_gpu: bool,
    /// [`Condition::WithGradient`].
    pub with_gradient: bool,
    /// [`Condition::PerItem`].
    pub is_per_item: bool,
    axes: [Option<N>; Axis::AllLabels as usize + 1],
    sizes: Vec<(&'static str, N)>,
    set: Vec<&'static str>,
}

impl<N: Number> Facts<N> {
    /// With no size known and no other condition true.
    pub fn new(dtype: DType, is_on_gpu: bool) -> Self {
        let (axes, sizes, set) = (Default::default(), Vec::new(), Vec::new());
        Self { dtype, is_on_gpu, with_gradient: false, is_per_item: false, axes, sizes, set }
    }

    /// Gives an axis its length, unless it has one already.
    pub fn with_axis(mut self, axis: Axis, length: Option<N>) -> Self {
        let place = &mut self.axes[axis as usize];
        *place = place.take().or(length);
        self
    }

    /// Settles a [`Size::Named`].
    pub fn with_size(mut self, name: &'static str, size: Option<N>) -> Self {
        self.sizes.extend(size.map(|size| (name, size)));
        self
    }

    /// Settles a [`Condition::Set`].
    pub fn with_flag(mut self, name: &'static str, is_set: bool) -> Self {
        self.set.extend(is_set.then_some(name));
        self
    }

    /// Settles [`Condition::WithGradient`].
    pub fn with_gradient(self, with_gradient: bool) -> Self {
        Self { with_gradient, ..self }
    }

    /// The value of `size`, if it is known.
    pub fn known(&self, size: &Size) -> Option<N> {
        let combined = |sizes: &[Size], combine: fn(N, N) -> N| {
            let (first, rest) = sizes.split_first()?;
            rest.iter().try_fold(self.known(first)?, |total, size| Some(combine(total, self.known(size)?)))
        };
        match *size {
            Size::Constant(value) => Some(N::constant(value)),
            Size::Of(axis) => self.axes[axis as usize].clone(),
            Size::Named(name) => self.sizes.iter().find(|(each, _)| *each == name).map(|(_, size)| size.clone()),
            Size::Real => Some(N::constant(self.dtype.accumulator().size())),
            Size::Sum(terms) => combined(terms, N::plus),
            Size::Product(factors) => combined(factors, N::times),
            Size::Before(size) => self.known(size).map(N::before),
            Size::Min(sizes) => sizes.iter().filter_map(|size| self.known(size)).reduce(N::least),
            Size::First(sizes) => sizes.iter().find_map(|size| self.known(size)),
            Size::When(condition, size) => self.holds(condition).then(|| self.known(size)).flatten(),
        }
    }

    /// The value of `size`, or 0 if it is unknown.
    pub fn size(&self, size: &Size) -> N {
        self.known(size).unwrap_or_else(|| N::constant(0))
    }

    /// Whether `condition` holds.
    pub fn holds(&self, condition: &Condition) -> bool {
        match *condition {
            Condition::Always => true,
            Condition::OnGpu => self.is_on_gpu,
            Condition::WithGradient => self.with_gradient,
            Condition::PerItem => self.is_per_item,
            Condition::Set(name) => self.set.contains(&name),
            Condition::Known(size) => self.known(size).is_some(),
            Condition::All(conditions) => conditions.iter().all(|condition| self.holds(condition)),
            Condition::Any(conditions) => conditions.iter().any(|condition| self.holds(condition)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Size::{Constant, First, Min, Named, Of, Product, Real, Sum, When};
    use super::*;

    fn facts(frames: usize) -> Facts {
        Facts::new(DType::F16, false).with_axis(Axis::Frames, Some(frames)).with_size("band", Some(3))
    }

    #[test]
    fn an_unknown_size_spreads_through_arithmetic_and_is_passed_over_by_a_choice() {
        const ROWS: Size = Product(&[Of(Axis::Rows), Real]);
        assert_eq!(facts(5).known(&Sum(&[ROWS, Constant(1)])), None);
        assert_eq!(facts(5).known(&First(&[ROWS, Product(&[Of(Axis::Frames), Real])])), Some(20));
        assert_eq!(facts(5).known(&Min(&[ROWS, Of(Axis::Frames), Named("band")])), Some(3));
        assert_eq!(facts(5).known(&When(&Condition::OnGpu, &Real)), None);
    }

    #[test]
    fn an_overflow_never_wraps() {
        const BYTES: Size = Sum(&[Product(&[Of(Axis::Frames), Real]), Constant(8)]);
        assert_eq!(facts(usize::MAX / 4 + 1).size(&BYTES), usize::MAX);
    }
}
