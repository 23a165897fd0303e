//! What the specs of several operations share. B is items, T frames, U labels, V classes with the blank, and D a
//! joiner's width.

use crate::schema::Size::{First, Named, Of, Product, When};
use crate::schema::{Axis, Condition, Input, Kind, OptionSpec, Output, Role, Size, Spec};

pub(crate) const ITEMS: Size = Of(Axis::Items);
pub(crate) const FRAMES: Size = Of(Axis::Frames);
pub(crate) const CLASSES: Size = Of(Axis::Classes);
/// The elements of the targets.
pub(crate) const LABEL_COUNT: Size = First(&[Of(Axis::AllLabels), Product(&[ITEMS, Of(Axis::Labels)])]);
/// U of a result, unless the scores have an axis for it.
pub(crate) const GIVEN_LABELS: Size = First(&[Named(MAX_TARGET_LENGTH.name), Of(Axis::Labels)]);
/// The bytes of a mantissa with its exponent, or of a row's maximum with its sum.
pub(crate) const PAIR: Size = Product(&[Size::Constant(2), Size::Real]);
/// The bytes of a label, a length or a position.
pub(crate) const INDEX: Size = Size::Constant(size_of::<i32>());

const TARGETS: Input = Input::integers(
    "targets",
    &[&[Axis::Items, Axis::Labels], &[Axis::AllLabels]],
    "`[B, U]` with any padding, or every item's labels one after another.",
);
const LOGIT_LENGTHS: Input =
    Input::integers("logit_lengths", &[&[Axis::Items]], "`[B]`, each item's frames. None means all of them.");
const TARGET_LENGTHS: Input =
    Input::integers("target_lengths", &[&[Axis::Items]], "`[B]`, each item's labels. None means all of them.");
/// The tensors of a [`Batch`](crate::Batch), in its order.
pub const BATCH: &[Input] = &[TARGETS, LOGIT_LENGTHS.optional(), TARGET_LENGTHS.optional()];
pub(crate) const LENGTHS: &[Input] = BATCH.split_at(1).1;

pub(crate) const BLANK: OptionSpec =
    OptionSpec::required("blank", Kind::Class, "The blank class. A negative value counts from the end.");
pub(crate) const ALLOWS_BLANK_LABEL: OptionSpec =
    OptionSpec::flag("allows_blank_label", false, "Takes the blank as a label like any other, as PyTorch and k2 do.")
        .role(Role::Private);
pub(crate) const FUSED_LOG_SOFTMAX: OptionSpec = OptionSpec::flag(
    "fused_log_softmax",
    true,
    "If false, `logits` is taken as scores, normalised or not, and the gradient is their true derivative.",
);
pub(crate) const MAX_TARGET_LENGTH: OptionSpec = OptionSpec::optional(
    "max_target_length",
    Kind::Length,
    "U of the result for packed logits. Default: that of padded targets. Concatenated ones need it if \
     `target_lengths` is on a GPU or traced.",
);
pub(crate) const CLAMP: OptionSpec = OptionSpec::optional(
    "clamp",
    Kind::Number,
    "Bounds the gradient of each item's logits to `[-clamp, clamp]`, before the reduction and the upstream gradient.",
);
pub(crate) const FASTEMIT_LAMBDA: OptionSpec = OptionSpec::number(
    "fastemit_lambda",
    0.0,
    "Scales the gradient through label arcs by `1 + fastemit_lambda`. The loss is unchanged.",
);
pub(crate) const SKIP_BELOW: OptionSpec = OptionSpec::number(
    "skip_below",
    1e-8,
    "A node with a lower occupancy gets no gradient. 0 keeps all, as float64 does.",
);
/// How a loss is reduced. With "none", [`Condition::PerItem`] holds.
pub const REDUCTION: OptionSpec = OptionSpec::choice(
    "reduction",
    "mean_batch",
    r#""none", "sum", "mean_batch", "mean_volume" (over all labels) or "mean_per_label"."#,
);
pub(crate) const ZERO_INFINITY: OptionSpec = OptionSpec::flag(
    "zero_infinity",
    false,
    "Counts an impossible item's loss as 0 instead of infinity. Its gradient is zero either way.",
);
pub(crate) const SKIP_NAN: OptionSpec = OptionSpec::flag(
    "skip_nan",
    false,
    "Gives an item with NaN or +inf scores a zero gradient instead of NaN. Its loss stays NaN.",
);
/// The last keyword of every function.
pub const VALIDATE: OptionSpec = OptionSpec::flag(
    "validate",
    false,
    "Waits for the check of labels and lengths that are on a GPU or traced, and raises. Otherwise a bad item's loss \
     or score is NaN, and a later call warns.",
)
.role(Role::FrontEnd);

pub(crate) const LOSS: Output = Output::real(
    "loss",
    &[When(&Condition::PerItem, &ITEMS)],
    r#"`[B]` for the reduction "none", and otherwise a scalar; float32, or float64 for float64 inputs."#,
);

/// The base of a loss's spec.
pub(crate) const ANY_LOSS: Spec = Spec { batch: BATCH, outputs: &[LOSS], differentiable: 1, ..Spec::EMPTY };
