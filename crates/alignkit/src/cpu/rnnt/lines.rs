//! Walks a range of a source's rows one frame at a time, whether they are padded, packed or banded.

use std::ops::Range;

use crate::ops::batch::{BatchPlan, Packing};
use crate::ops::item::Item;
use crate::ops::rnnt::{Band, Lattice, Reach};

/// Consecutive columns of frame `t` of item `b`.
pub(in crate::cpu) struct Line<'a> {
    pub b: usize,
    pub item: &'a Item,
    pub t: usize,
    pub columns: Range<usize>,
    /// Those of them that are nodes. The others are padding.
    pub nodes: Range<usize>,
    /// The column of the frame's first row: 0, or a band's start.
    pub start: usize,
}

impl<'a> Line<'a> {
    fn new(reach: Reach, b: usize, item: &'a Item, t: usize, rows: Range<usize>, start: usize) -> Self {
        let columns = start + rows.start..start + rows.end;
        let reached = if t < item.frames() { reach.columns(item, t) } else { 0..0 };
        let inside = |u: usize| u.clamp(columns.start, columns.end);
        Self { b, item, t, nodes: inside(reached.start)..inside(reached.end), columns, start }
    }

    /// All the nodes of a frame, in a lattice without windows.
    pub fn whole(b: usize, item: &'a Item, t: usize) -> Self {
        Self::new(Reach::ALL, b, item, t, 0..item.width(), 0)
    }
}

/// The lines that make up `rows` of a `[B, frames, width]` grid.
pub(super) fn padded(
    items: &[Item],
    [frames, width]: [usize; 2],
    rows: Range<usize>,
) -> impl Iterator<Item = Line<'_>> {
    split(Reach::ALL, items, &[], rows, move |row| (row / (frames * width), row % (frames * width), width))
}

/// The lines that make up `rows` of the batch's own source.
pub(in crate::cpu) fn of_source<'a>(
    lattice: &Lattice,
    reach: Reach<'a>,
    items: &'a [Item],
    starts: &'a [i32],
    rows: Range<usize>,
) -> impl Iterator<Item = Line<'a>> + use<'a> {
    let (BatchPlan { packing, max_frames, .. }, band) = (*lattice.batch(), lattice.band);
    split(reach, items, starts, rows, move |row| {
        if let Some(Band { columns, .. }) = band {
            return (row / (max_frames * columns), row % (max_frames * columns), columns);
        }
        // Empty items share their first node with the next one, so the last match is the right one.
        let b = items.partition_point(|item| item.first_node as usize <= row) - 1;
        let width = if let Packing::Padded { width } = packing { width } else { items[b].width() };
        (b, row - items[b].first_node as usize, width)
    })
}

/// The nodes of a batch that a path can reach, numbered frame by frame.
pub(in crate::cpu) struct Numbering<'a> {
    lines: Vec<Line<'a>>,
    /// The number of each line's first node.
    firsts: Vec<usize>,
    pub count: usize,
}

impl<'a> Numbering<'a> {
    pub fn new(reach: Reach, items: &'a [Item]) -> Self {
        let mut numbering = Self { lines: Vec::new(), firsts: Vec::new(), count: 0 };
        for (b, item) in items.iter().enumerate() {
            for t in 0..item.frames() {
                let line = Line::new(reach, b, item, t, 0..item.width(), 0);
                numbering.firsts.push(numbering.count);
                numbering.count += line.nodes.len();
                numbering.lines.push(line);
            }
        }
        numbering
    }

    /// The lines that make up the nodes with these numbers.
    pub fn lines(&self, numbers: Range<usize>) -> impl Iterator<Item = Line<'a>> {
        let skipped = self.firsts.partition_point(|&first| first <= numbers.start).saturating_sub(1);
        let lines = self.lines[skipped..].iter().zip(&self.firsts[skipped..]);
        lines.take_while(move |&(_, &first)| first < numbers.end).map(move |(line, &first)| {
            let column = |number: usize| line.nodes.start + number.saturating_sub(first).min(line.nodes.len());
            let nodes = column(numbers.start)..column(numbers.end);
            Line { columns: nodes.clone(), nodes, ..*line }
        })
    }

    /// Each (b, t, u) with one of these numbers.
    pub fn nodes(&self, numbers: Range<usize>) -> impl Iterator<Item = [usize; 3]> {
        self.lines(numbers).flat_map(|Line { b, t, nodes, .. }| nodes.map(move |u| [b, t, u]))
    }
}

/// `locate` gives a row's item, its position in that item, and the rows per frame.
fn split<'a>(
    reach: Reach<'a>,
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
        Some(Line::new(reach, b, &items[b], position / width, columns, start))
    })
}
