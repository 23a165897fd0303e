//! Walks a range of a source's rows one frame at a time, whether they are padded, packed or banded.

use std::ops::Range;

use crate::ops::batch::{BatchPlan, Packing};
use crate::ops::item::Item;
use crate::ops::rnnt::{Band, Lattice};

/// Consecutive columns of frame `t` of item `b`.
pub(in crate::cpu) struct Line<'a> {
    pub b: usize,
    pub item: &'a Item,
    pub t: usize,
    /// The columns that are nodes.
    pub nodes: Range<usize>,
    /// The columns after them, which are padding.
    pub padding: Range<usize>,
    /// The column of the frame's first row: 0, or a band's start.
    pub start: usize,
}

impl<'a> Line<'a> {
    fn new(b: usize, item: &'a Item, t: usize, rows: Range<usize>, start: usize) -> Self {
        let columns = start + rows.start..start + rows.end;
        let end = if t < item.frames() { item.width() } else { 0 }.clamp(columns.start, columns.end);
        Self { b, item, t, nodes: columns.start..end, padding: end..columns.end, start }
    }

    /// All the nodes of a frame.
    pub fn whole(b: usize, item: &'a Item, t: usize) -> Self {
        Self::new(b, item, t, 0..item.width(), 0)
    }
}

/// The lines that make up `rows` of a `[B, frames, width]` grid.
pub(super) fn padded(
    items: &[Item],
    [frames, width]: [usize; 2],
    rows: Range<usize>,
) -> impl Iterator<Item = Line<'_>> {
    split(items, &[], rows, move |row| (row / (frames * width), row % (frames * width), width))
}

/// The lines that make up `rows` of the batch's own source.
pub(in crate::cpu) fn of_source<'a>(
    lattice: &Lattice,
    items: &'a [Item],
    starts: &'a [i32],
    rows: Range<usize>,
) -> impl Iterator<Item = Line<'a>> + use<'a> {
    let (BatchPlan { packing, max_frames, .. }, band) = (*lattice.batch(), lattice.band);
    split(items, starts, rows, move |row| {
        if let Some(Band { columns, .. }) = band {
            return (row / (max_frames * columns), row % (max_frames * columns), columns);
        }
        // Empty items share their first node with the next one, so the last match is the right one.
        let b = items.partition_point(|item| item.first_node as usize <= row) - 1;
        let width = if let Packing::Padded { width } = packing { width } else { items[b].width() };
        (b, row - items[b].first_node as usize, width)
    })
}

/// The lines that make up `rows` of the valid nodes alone. `firsts` has each item's first among those.
pub(in crate::cpu) fn of_nodes<'a>(
    items: &'a [Item],
    firsts: &'a [usize],
    rows: Range<usize>,
) -> impl Iterator<Item = Line<'a>> {
    split(items, &[], rows, move |row| {
        let b = firsts.partition_point(|&first| first <= row) - 1;
        (b, row - firsts[b], items[b].width())
    })
}

/// `locate` gives a row's item, its position in that item, and the rows per frame.
fn split<'a>(
    items: &'a [Item],
    starts: &'a [i32],
    mut rows: Range<usize>,
    locate: impl Fn(usize) -> (usize, usize, usize),
) -> impl Iterator<Item = Line<'a>> {
    std::iter::from_fn(move || {
        let (b, position, width) = (!rows.is_empty()).then(|| locate(rows.start))?;
        let first = position % width;
        let columns = first..width.min(first + rows.len());
        let start = if starts.is_empty() { 0 } else { starts[rows.start / width] as u32 as usize };
        rows.start += columns.len();
        Some(Line::new(b, &items[b], position / width, columns, start))
    })
}
