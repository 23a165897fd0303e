//! Reads and checks labels and lengths that are in host memory.

use crate::ops::ZERO_EXPONENT;
use crate::ops::batch::{BatchPlan, Packing, Vocabulary};
use crate::ops::item::Item;
use crate::{Batch, Device, Fault, Result, TargetShape, View};

pub(crate) fn is_on_host(view: &View) -> bool {
    view.layout().device() == Device::Cpu
}

/// One length per item, or `None` if they are on a GPU.
fn lengths(argument: &'static str, view: Option<&View>, items: usize, limit: usize) -> Result<Option<Vec<i32>>> {
    let Some(view) = view else { return Ok(Some(vec![limit as i32; items])) };
    let length = |item| match view.integer(view.layout().offset(&[item])) {
        value if (0..=limit as i64).contains(&value) => Ok(value as i32),
        value => Err(Fault::Length { argument, item, value, limit }.into()),
    };
    is_on_host(view).then(|| (0..items).map(length).collect()).transpose()
}

/// Each item's labels, from the position of its first among all the targets' elements.
fn first_labels(targets: TargetShape, lengths: &[i32]) -> impl Iterator<Item = usize> {
    lengths.iter().scan(0, move |next, &length| {
        let first = *next;
        *next += if let TargetShape::Padded { labels, .. } = targets { labels } else { length as usize };
        Some(first)
    })
}

/// Checks every label inside its item's length, and hands it to `keep` with its position among all elements.
fn read_labels(
    vocabulary: &Vocabulary,
    targets: &View,
    lengths: &[i32],
    mut keep: impl FnMut(usize, i32),
) -> Result<()> {
    let Vocabulary { classes, blank, .. } = *vocabulary;
    for (item, first) in first_labels(vocabulary.targets, lengths).enumerate() {
        for position in 0..lengths[item] as usize {
            let value = targets.integer(match vocabulary.targets {
                TargetShape::Padded { .. } => targets.layout().offset(&[item, position]),
                TargetShape::Concatenated { .. } => targets.layout().offset(&[first + position]),
            });
            if !(0..classes as i64).contains(&value) {
                return Err(Fault::Label { item, position, value, classes }.into());
            }
            if value == blank as i64 || vocabulary.big_blanks.iter().any(|class| class == value as usize) {
                return Err(Fault::BlankLabel { item, position, blank: value as usize }.into());
            }
            keep(first + position, value as i32);
        }
    }
    Ok(())
}

/// Checks as much of `batch` as is on the host, and returns the frame and label counts that are.
pub(crate) fn check(
    plan: &BatchPlan,
    batch: &Batch,
    keep_label: impl FnMut(usize, i32),
) -> Result<[Option<Vec<i32>>; 2]> {
    let frames = lengths("logit_lengths", batch.logit_lengths.as_ref(), plan.items, plan.max_frames)?;
    let labels = lengths("target_lengths", batch.target_lengths.as_ref(), plan.items, plan.max_labels)?;
    if let (Packing::Packed { rows }, Some(frames), Some(labels)) = (plan.packing, &frames, &labels) {
        let nodes = frames.iter().zip(labels).map(|(&t, &u)| i64::from(t) * (i64::from(u) + 1));
        let total = nodes.fold(0, i64::saturating_add);
        if total != rows as i64 {
            return Err(Fault::RowTotal { total, rows }.into());
        }
    }
    if let (Some(vocabulary), Some(targets), Some(lengths)) = (&plan.vocabulary, &batch.targets, &labels) {
        if let TargetShape::Concatenated { total: labels, .. } = vocabulary.targets {
            let total = lengths.iter().copied().map(i64::from).sum();
            if total != labels as i64 {
                return Err(Fault::LabelTotal { total, labels }.into());
            }
        }
        if is_on_host(targets) {
            read_labels(vocabulary, targets, lengths, keep_label)?;
        }
    }
    Ok([frames, labels])
}

/// Fills a workspace's items and labels from a batch that is wholly on the host.
pub(super) fn read(plan: &BatchPlan, batch: &Batch, items: &mut [Item], labels: &mut [i32]) -> Result<()> {
    let [frame_counts, label_counts] =
        check(plan, batch, |position, label| labels[position] = label)?.map(|counts| counts.expect("on the host"));
    let no_targets = TargetShape::Padded { items: plan.items, labels: 0 };
    let targets = plan.vocabulary.map_or(no_targets, |vocabulary| vocabulary.targets);
    let mut first_node = 0;
    for (b, first_label) in first_labels(targets, &label_counts).enumerate() {
        let (frames, labels) = (frame_counts[b], label_counts[b]);
        // This total stands for an item without frames, which no sweep visits.
        let total_exponent = if frames == 0 && labels == 0 { 0 } else { ZERO_EXPONENT };
        items[b] = Item {
            first_node: first_node as i64,
            first_label: first_label as i64,
            frames,
            labels,
            total_exponent,
            total_mantissa: 1.0,
            ..Item::default()
        };
        first_node += match plan.packing {
            Packing::Padded { width } => plan.max_frames * width,
            Packing::Packed { .. } => items[b].nodes().len(),
        };
    }
    Ok(())
}
