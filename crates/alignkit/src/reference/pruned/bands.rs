//! Choosing each frame's band, and gathering the predictor's states in it.

use crate::bookkeeping::Parts;
use crate::ops::pruned::BandStages;
use crate::ops::workspace::Workspace;
use crate::reference::Reference;
use crate::{Arcs, PruneRangesPlan, Result, View, ViewMut};

/// The first of the starts up to `last` whose band holds the most posterior that no label brings in from below.
fn preferred_start(posteriors: &Arcs<View>, [b, t]: [usize; 2], band: usize, last: usize) -> usize {
    let read = |arcs: &View, u: usize| arcs.float(arcs.layout().offset(&[b, t, u]));
    let (mut best, mut most) = (0, f64::NEG_INFINITY);
    for start in (0..=last).filter(|_| last > 0) {
        let entering = if start > 0 { read(&posteriors.label, start - 1) } else { 0.0 };
        let held = (start..start + band).fold(-entering, |sum, u| sum + read(&posteriors.blank, u));
        if held > most {
            (best, most) = (start, held);
        }
    }
    best
}

/// For each element of `[B, T, band, D]` in order, its index in a predictor of `width` columns, if it has one.
fn sources<'a>(bands: &[usize], starts: &'a View, width: usize) -> impl Iterator<Item = Option<[usize; 3]>> + use<'a> {
    let &[items, frames, band, depth] = bands else { unreachable!("bands have four axes") };
    (0..items * frames * band * depth).map(move |element| {
        let (row, d) = (element / depth, element % depth);
        let (b, t) = (row / band / frames, row / band % frames);
        let u = i128::from(starts.integer(starts.layout().offset(&[b, t]))) + (row % band) as i128;
        (0..width as i128).contains(&u).then_some([b, u as usize, d])
    })
}

impl BandStages for Reference {
    fn choose_starts(
        &self,
        plan: &PruneRangesPlan,
        posteriors: &Arcs<View>,
        starts: &mut ViewMut,
        workspace: &mut Workspace,
    ) -> Result<()> {
        for (b, item) in Parts::of(workspace)?.items.iter().enumerate() {
            let (frames, last) = (item.frames(), item.width().saturating_sub(plan.band));
            let prefer =
                |t: usize| if t + 1 < frames { preferred_start(posteriors, [b, t], plan.band, last) } else { last };
            let preferred: Vec<_> = (0..frames).map(prefer).collect();
            // Starts never fall, rise no faster than a path can follow, and begin at 0.
            let rising: Vec<_> =
                (0..frames).map(|t| preferred[t..].iter().fold(last, |low, &each| low.min(each))).collect();
            for t in 0..starts.layout().shape()[1] {
                let reachable = (t..frames).map(|later| rising[later].saturating_sub(plan.rise * (later - t))).max();
                starts.set(&[b, t], reachable.map_or(last, |start| start.min(plan.rise * t)) as i64);
            }
        }
        Ok(())
    }

    fn gather_bands(&self, predictor: &View, starts: &View, bands: &mut ViewMut) -> Result<()> {
        let layout = bands.layout().clone();
        for (offset, source) in layout.offsets().zip(sources(layout.shape(), starts, predictor.layout().shape()[1])) {
            bands.set_float(offset, source.map_or(0.0, |index| predictor.float(predictor.layout().offset(&index))));
        }
        Ok(())
    }

    fn scatter_bands(&self, upstream: &View, starts: &View, gradient: &mut ViewMut) -> Result<()> {
        let layout = gradient.layout().clone();
        let (width, depth, mut sums) = (layout.shape()[1], layout.shape()[2], vec![0.0; layout.count()]);
        for (offset, source) in upstream.layout().offsets().zip(sources(upstream.layout().shape(), starts, width)) {
            if let Some([b, u, d]) = source {
                sums[(b * width + u) * depth + d] += upstream.float(offset);
            }
        }
        layout.offsets().zip(sums).for_each(|(offset, sum)| gradient.set_float(offset, sum));
        Ok(())
    }
}
