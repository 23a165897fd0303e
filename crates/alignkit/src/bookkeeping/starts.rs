//! Reads and checks the starts of bands.

use super::{FaultSink, tolerate};
use crate::ops::item::Item;
use crate::{Fault, Result, View};

/// Checks the starts inside each item's frames, and copies them to `kept`, which has room for all.
pub(crate) fn read_starts(items: &mut [Item], starts: &View, kept: &mut [i32], sink: Option<&FaultSink>) -> Result<()> {
    kept.fill(0);
    for (b, item) in items.iter_mut().enumerate() {
        let kept = &mut kept[b * starts.layout().shape()[1]..][..item.frames()];
        if let Err(fault) = read_item_starts(b, item.labels(), starts, kept) {
            tolerate(sink, fault)?;
            kept.fill(0);
            (item.flags, item.frames) = (Item::BAD, 0);
        }
    }
    Ok(())
}

fn read_item_starts(item: usize, labels: usize, starts: &View, kept: &mut [i32]) -> Result<(), Fault> {
    let mut previous = 0;
    for (frame, start) in kept.iter_mut().enumerate() {
        let value = starts.integer(starts.layout().offset(&[item, frame]));
        if !(0..=labels as i64).contains(&value) {
            return Err(Fault::Start { item, frame, value, limit: labels });
        }
        if value < previous {
            return Err(Fault::FallingStart { item, frame, value, previous });
        }
        (*start, previous) = (value as i32, value);
    }
    Ok(())
}
