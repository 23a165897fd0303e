use crate::ops::item::Item;
use crate::{LossOptions, Reduction, View, ViewMut};

/// Writes the loss, and each item's weight in it.
pub(super) fn reduce(items: &mut [Item], options: &LossOptions, loss: &mut ViewMut) {
    let count = items.len() as f64;
    let volume = items.iter().map(Item::labels).sum::<usize>().max(1) as f64;
    let mut sum = 0.0;
    for (b, item) in items.iter_mut().enumerate() {
        item.weight = match options.reduction {
            Reduction::None | Reduction::Sum => 1.0,
            Reduction::MeanBatch => 1.0 / count,
            Reduction::MeanVolume => 1.0 / volume,
            Reduction::MeanPerLabel => 1.0 / (count * item.labels().max(1) as f64),
        };
        let value = item.loss(options.zero_infinity);
        sum += item.weight * value;
        if options.reduction == Reduction::None {
            loss.set_float(loss.layout().offset(&[b]), value);
        }
    }
    if options.reduction != Reduction::None {
        loss.set_float(0, sum);
    }
}

/// What the gradient of item `b`'s own loss is multiplied by. `upstream` is `[B]` or a scalar.
pub(crate) fn upstream_scale(upstream: &View, b: usize, item: &Item) -> f64 {
    upstream.float(upstream.layout().offset(&[b])) * item.weight
}
