use super::spec::{BAND, STATES};
use crate::ops::check;
use crate::schema::{Axis, Facts};
use crate::{Backend, DType, Device, Layout, Plan, Result, View, ViewMut};

/// The predictor's states in each frame's band: `[B, T, band, D]` from `[B, U + 1, D]`. It needs no workspace.
///
/// A column outside the predictor gives zeros. Starts are checked by the loss, which knows where the padding is.
/// The encoder's side of the joiner needs no copy: it is a view with a stride of 0 along the band.
#[derive(Clone, Debug)]
pub struct PrunePlan {
    predictor: Layout,
    bands: Layout,
    workspace: Layout,
}

impl PrunePlan {
    /// Validates the problem.
    pub fn new(predictor: &Layout, frames: usize, band: usize) -> Result<Self> {
        check::floating("predictor", predictor)?;
        let &[items, width, depth] = predictor.shape() else {
            return Err(check::wrong_shape("predictor", predictor, "[B, U + 1, D]"));
        };
        check::axis("predictor", items.max(width).max(depth))?;
        let facts = Facts::new(predictor.dtype(), predictor.device() != Device::Cpu)
            .with_axis(Axis::Items, Some(items))
            .with_axis(Axis::Frames, Some(check::axis("starts", frames)?))
            .with_axis(Axis::Depth, Some(depth))
            .with_size(BAND.name, Some(super::check_band(band)?));
        Ok(Self {
            predictor: predictor.clone(),
            bands: STATES.layout(&facts, predictor.device())?,
            workspace: Layout::contiguous(DType::U8, predictor.device(), &[0])?,
        })
    }

    /// The result and its upstream gradient.
    pub fn bands_layout(&self) -> &Layout {
        &self.bands
    }

    /// Writes every element of `bands`. `starts` is `[B, T]`, int32 or int64, on the predictor's device.
    pub fn forward(&self, backend: &Backend, predictor: &View, starts: &View, bands: &mut ViewMut) -> Result<()> {
        check::rows_like("predictor", predictor.layout(), &self.predictor)?;
        check::rows_like("bands", bands.layout(), &self.bands)?;
        super::check_starts(starts.layout(), &self.bands, self.bands.shape()[1])?;
        backend.stages(self.bands.device())?.gather_bands(predictor, starts, bands)
    }

    /// Writes every element of the predictor's gradient, adding frames in their order.
    pub fn backward(&self, backend: &Backend, starts: &View, upstream: &View, gradient: &mut ViewMut) -> Result<()> {
        check::rows_like("upstream", upstream.layout(), &self.bands)?;
        check::rows_like("gradient", gradient.layout(), &self.predictor)?;
        super::check_starts(starts.layout(), &self.bands, self.bands.shape()[1])?;
        backend.stages(self.bands.device())?.scatter_bands(upstream, starts, gradient)
    }
}

impl Plan for PrunePlan {
    fn workspace_layout(&self) -> &Layout {
        &self.workspace
    }

    fn accumulator(&self) -> DType {
        self.bands.dtype().accumulator()
    }
}
