//! Reads, checks and tightens label windows.

use super::{FaultSink, Parts, tolerate, typed};
use crate::ops::batch::{BatchPlan, Packing};
use crate::ops::item::Item;
use crate::ops::rnnt::spec::WINDOWS;
use crate::ops::rnnt::{Reach, Window};
use crate::ops::workspace::Workspace;
use crate::{Error, Fault, Result, View};

/// Keeps each label's tightened window, and flags the items that have no path.
pub(crate) fn read_windows(given: &View, workspace: &mut Workspace, sink: Option<&FaultSink>) -> Result<()> {
    let plan = &workspace.plan.batch;
    let Parts { items, mut regions, .. } = Parts::of(workspace)?;
    let [kept] = regions.take([&WINDOWS]).map(typed::<Window>);
    for (b, item) in items.iter_mut().enumerate() {
        let kept = &mut kept[item.first_label as usize..][..item.labels()];
        let has_path = if item.is_bad() { Ok(false) } else { tighten(plan, given, b, item, kept) };
        match has_path {
            Ok(true) => continue,
            Ok(false) => item.flags |= Item::OUT_OF_RANGE,
            Err(fault) => {
                tolerate(sink, fault)?;
                // The stages expect every packed row to have an item.
                let is_packed = matches!(plan.packing, Packing::Packed { .. });
                (item.flags, item.frames) = (Item::BAD, if is_packed { item.frames } else { 0 });
            }
        }
        kept.fill(Window::closed(item));
    }
    Ok(())
}

/// Returns whether every label has a frame left.
fn tighten(plan: &BatchPlan, given: &View, b: usize, item: &Item, kept: &mut [Window]) -> Result<bool, Fault> {
    let windows = given.layout().shape()[1];
    if item.labels() > windows {
        return Err(Fault::WindowCount { item: b, labels: item.labels(), windows });
    }
    let bound = |u, which| given.integer(given.layout().offset(&[b, u, which])).clamp(0, item.frames.into()) as i32;
    let (mut start, mut end, mut origin) = (0, item.frames, 0);
    for (u, window) in kept.iter_mut().enumerate().rev() {
        end = end.min(bound(u, 1));
        window.end = end;
    }
    for (u, window) in kept.iter_mut().enumerate() {
        start = start.max(bound(u, 0));
        if start >= window.end {
            return Ok(false);
        }
        origin += i64::from(window.end - start);
        (window.start, window.origin) = (start, origin);
    }
    let nodes = origin + i64::from(item.frames);
    match plan.item_room() {
        Some(room) if nodes as usize > room => Err(Fault::WideWindows { item: b, nodes, room }),
        _ => Ok(true),
    }
}

/// The windows of a prepared workspace. Safe code can hand a backward call any bytes, so they are checked.
pub(crate) fn reach<'a>(plan: &BatchPlan, items: &[Item], windows: &'a mut [u8]) -> Result<Reach<'a>> {
    let reach = Reach::new(typed(windows));
    if !items.iter().all(|item| reach.fits(item, plan.item_room().unwrap_or(usize::MAX))) {
        return Err(Error::shape("workspace", "was not filled by a forward call of this plan"));
    }
    Ok(reach)
}
