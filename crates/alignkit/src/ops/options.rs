use std::str::FromStr;

use super::spec::{CLAMP, FASTEMIT_LAMBDA, LOSS, REDUCTION, SKIP_BELOW, SKIP_NAN, ZERO_INFINITY};
use crate::schema::{Axis, Facts, Given};
use crate::{DType, Device, Error, Layout, Result};

/// How the items' losses become the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// One loss per item.
    None,
    /// Their sum.
    Sum,
    /// Their sum over the number of items, at least 1.
    MeanBatch,
    /// Their sum over the sum of the target lengths, at least 1.
    MeanVolume,
    /// Each over its target length, at least 1, and then the mean.
    MeanPerLabel,
}

impl Default for Reduction {
    fn default() -> Self {
        LossOptions::default().reduction
    }
}

impl FromStr for Reduction {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "none" => Ok(Self::None),
            "sum" => Ok(Self::Sum),
            "mean_batch" => Ok(Self::MeanBatch),
            "mean_volume" => Ok(Self::MeanVolume),
            "mean_per_label" => Ok(Self::MeanPerLabel),
            "mean" => Err(Error::option(
                "reduction",
                "is \"mean\", which libraries define differently: choose \"mean_batch\" (over items), \
                 \"mean_volume\" (over all labels) or \"mean_per_label\" (each item over its labels, then over items)",
            )),
            _ => Err(Error::option(
                "reduction",
                format!(r#"is {name:?}, but must be "none", "sum", "mean_batch", "mean_volume" or "mean_per_label""#),
            )),
        }
    }
}

/// The options of every loss.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct LossOptions {
    /// Default: [`Reduction::MeanBatch`].
    pub reduction: Reduction,
    /// Counts an impossible item's loss as 0 instead of infinity. Default: false.
    pub zero_infinity: bool,
    /// Gives an item with NaN or +inf scores a zero gradient instead of NaN; its loss stays NaN. Default: false.
    pub skip_nan: bool,
    /// Whether a backward call may follow. Without one, only the work for the loss is done. Default: true.
    pub with_gradient: bool,
}

impl Default for LossOptions {
    fn default() -> Self {
        Given::defaults(Self::read)
    }
}

impl LossOptions {
    pub(crate) fn read(given: &Given) -> Result<Self> {
        Ok(Self {
            reduction: given.choice(&REDUCTION)?,
            zero_infinity: given.get(&ZERO_INFINITY)?,
            skip_nan: given.get(&SKIP_NAN)?,
            with_gradient: given.with_gradient,
        })
    }

    pub(crate) fn layout(&self, scores: DType, device: Device, items: usize) -> Result<Layout> {
        let mut facts = Facts::new(scores, device != Device::Cpu).with_axis(Axis::Items, Some(items));
        facts.is_per_item = self.reduction == Reduction::None;
        LOSS.layout(&facts, device)
    }
}

/// The options that shape the gradient of a transducer's logits.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct GradientOptions {
    /// Bounds each item's gradient to `[-clamp, clamp]` before the reduction and the upstream gradient scale it.
    pub clamp: Option<f64>,
    /// Scales the gradient through label arcs by `1 + fastemit_lambda`. The loss is unchanged. Default: 0.
    pub fastemit_lambda: f64,
    /// A row of logits with a lower occupancy gets no gradient. f64 logits keep every row. Default: 1e-8.
    pub skip_below: f64,
}

impl Default for GradientOptions {
    fn default() -> Self {
        Given::defaults(Self::read)
    }
}

impl GradientOptions {
    pub(crate) fn read(given: &Given) -> Result<Self> {
        Ok(Self {
            clamp: given.get(&CLAMP)?,
            fastemit_lambda: given.get(&FASTEMIT_LAMBDA)?,
            skip_below: given.get(&SKIP_BELOW)?,
        })
    }

    /// The options in effect for logits of `dtype`.
    pub(crate) fn resolve(mut self, dtype: DType) -> Result<Self> {
        if let Some(clamp) = self.clamp.filter(|clamp| clamp.is_nan() || *clamp <= 0.0) {
            return Err(Error::option("clamp", format!("is {clamp}, but must be above 0, or None for no bound")));
        }
        if !(0.0..f64::INFINITY).contains(&self.fastemit_lambda) {
            let problem = format!("is {}, but must be finite and at least 0", self.fastemit_lambda);
            return Err(Error::option("fastemit_lambda", problem));
        }
        if !(0.0..1.0).contains(&self.skip_below) {
            let problem = format!("is {}, but must be at least 0 and below 1", self.skip_below);
            return Err(Error::option("skip_below", problem));
        }
        if dtype == DType::F64 {
            self.skip_below = 0.0;
        }
        Ok(self)
    }
}
