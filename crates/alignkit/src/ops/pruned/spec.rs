//! The specs of the pruned recipe's operations.

use crate::ops::joint::spec::PREDICTOR;
use crate::ops::rnnt::spec::{
    ALPHA, ARCS, BETA, BLANK_POSTERIORS, COLUMNS, DELAY_PENALTY, HAT, LABEL_POSTERIORS, LOSS_REGIONS, OF_NODES,
    ROW_SUMS, TOPOLOGY,
};
use crate::ops::spec::{
    ALLOWS_BLANK_LABEL, ANY_LOSS, BLANK, CLAMP, CLASSES, FASTEMIT_LAMBDA, FRAMES, FUSED_LOG_SOFTMAX, ITEMS, LENGTHS,
    LOSS, MAX_TARGET_LENGTH, PAIR, REDUCTION, SKIP_BELOW, SKIP_NAN, ZERO_INFINITY,
};
use crate::schema::Condition::{All, Any, OnGpu, Set, WithGradient};
use crate::schema::Size::{Constant, Named, Of, Product, Real, Sum};
use crate::schema::{Axis, Input, Kind, OptionSpec, Output, OutputType, Record, Region, Role, Spec};

/// The maximum and the sum of each row of either addend.
pub(crate) const OWN_SUMS: Region = Region::new("own_sums", &[ITEMS, Sum(&[FRAMES, COLUMNS]), PAIR]).when(OnGpu);
/// For each class, the prior and two values of its gradient; and then each frame's part in that gradient.
pub(crate) const PRIOR: Region = Region::new("prior", &[Sum(&[Constant(3), Product(&[ITEMS, FRAMES])]), CLASSES, Real])
    .when(All(&[OnGpu, Set(AM_ONLY_SCALE.name)]));

pub(super) const ADDENDS: [Input; 2] = [
    Input::scores("encoder_logits", &[&[Axis::Items, Axis::Frames, Axis::Classes]], "`[B, T, V]`."),
    Input::scores(
        "predictor_logits",
        &[&[Axis::Items, Axis::Columns, Axis::Classes]],
        "`[B, U + 1, V]`, of the same dtype.",
    ),
];
pub(super) const POSTERIORS: [Input; 2] = [
    Input::scores("posteriors.label", OF_NODES, "Those of `simple_rnnt_loss` or `rnnt_posteriors`."),
    Input::scores("posteriors.blank", OF_NODES, ""),
];
pub(super) const STARTS: Input = Input::integers(
    "starts",
    &[&[Axis::Items, Axis::Frames]],
    "`[B, T]`: where each frame's band starts. Within an item's frames they lie between 0 and its U, and never fall.",
);
pub(super) const BANDED_LOGITS: Input = Input::scores(
    "logits",
    &[&[Axis::Items, Axis::Frames, Axis::Band, Axis::Classes]],
    "`[B, T, band, V]`, where row j of frame t is node `(t, starts[b, t] + j)`. Rows past U are padding.",
);

pub(super) const LM_ONLY_SCALE: OptionSpec = OptionSpec::number(
    "lm_only_scale",
    0.0,
    "The share of each score that is the predictor's own log-probability instead.",
);
pub(super) const AM_ONLY_SCALE: OptionSpec = OptionSpec::number(
    "am_only_scale",
    0.0,
    "The share that is the log-probability of the encoder plus a prior: the log of the predictor's mean softmax over \
     the batch's valid rows. This alone makes one item's loss depend on the others.",
);
pub(super) const PRIOR_COUNTS_PADDING: OptionSpec = OptionSpec::flag(
    "prior_counts_padding",
    false,
    "Takes the prior over the predictor's finite padding too, as k2 does.",
)
.role(Role::Private);
pub(super) const RETURN_POSTERIORS: OptionSpec = OptionSpec::flag(
    "return_posteriors",
    false,
    "Returns `(loss, posteriors)`, for `prune_ranges`. Those are not differentiable.",
);
pub(super) const BAND: OptionSpec = OptionSpec::required("band", Kind::Count, "The columns in each frame's band.");

pub(crate) const SIMPLE_RNNT_LOSS: Spec = Spec {
    name: "simple_rnnt_loss",
    doc: "The RNN-T loss of the logits `encoder_logits[:, :, None] + predictor_logits[:, None]`, without holding them.",
    inputs: &ADDENDS,
    options: &[
        BLANK,
        LM_ONLY_SCALE,
        AM_ONLY_SCALE,
        PRIOR_COUNTS_PADDING,
        RETURN_POSTERIORS,
        TOPOLOGY,
        DELAY_PENALTY,
        SKIP_BELOW,
        REDUCTION,
        ZERO_INFINITY,
        SKIP_NAN,
    ],
    later_options: &[HAT.doc("As in `rnnt_loss`. It needs both scales to be 0."), ALLOWS_BLANK_LABEL],
    outputs: &[LOSS, LABEL_POSTERIORS.on_request(&RETURN_POSTERIORS), BLANK_POSTERIORS.on_request(&RETURN_POSTERIORS)],
    record: Some(Record { name: "ArcPosteriors", doc: "The posteriors of each node's two arcs." }),
    regions: &[ARCS, ALPHA, BETA.when(Any(&[WithGradient, Set(RETURN_POSTERIORS.name)])), ROW_SUMS, OWN_SUMS, PRIOR],
    ties_items: Some(AM_ONLY_SCALE.name),
    ..ANY_LOSS
};

pub(super) const CHOSEN_STARTS: Output =
    Output::integers("starts", &[ITEMS, FRAMES], "`[B, T]` integers. Padding holds the last band's start.");

pub(crate) const PRUNE_RANGES: Spec = Spec {
    name: "prune_ranges",
    doc: "Where each frame's band of columns starts.\n\n\
          Each frame prefers the band that holds the most posterior. The starts are then made to begin at 0, to end \
          where the band holds the last column, and to rise no faster than a path can follow. If `band` is too narrow \
          for any path, `pruned_rnnt_loss` finds that item impossible.",
    inputs: &POSTERIORS,
    batch: LENGTHS,
    options: &[BAND, TOPOLOGY],
    outputs: &[CHOSEN_STARTS],
    has_rows: false,
    ..Spec::EMPTY
};

pub(super) const STATES: Output = Output {
    dtype: OutputType::Scores,
    ..Output::real(
        "states",
        &[ITEMS, FRAMES, Named(BAND.name), Of(Axis::Depth)],
        "`[B, T, band, D]`: the rows of `predictor` from each frame's start on, and zeros for a column outside it.",
    )
};

/// A front end adds the encoder, which it only repeats along the band.
pub(crate) const PRUNE: Spec = Spec {
    name: "prune",
    doc: "A joiner's two inputs in each frame's band. It is `pruned_rnnt_loss` that checks the starts.",
    inputs: &[PREDICTOR, STARTS],
    options: &[BAND],
    outputs: &[STATES],
    differentiable: 1,
    has_upstream_rows: true,
    skips_gradients: true,
    ..Spec::EMPTY
};

pub(crate) const PRUNED_RNNT_LOSS: Spec = Spec {
    name: "pruned_rnnt_loss",
    doc: "The RNN-T loss over the paths that stay inside each frame's band. An item with none is impossible.",
    inputs: &[BANDED_LOGITS, STARTS],
    options: &[
        BLANK,
        HAT,
        MAX_TARGET_LENGTH.doc(
            "The longest target, which saves memory for concatenated targets whose lengths are on a GPU or traced.",
        ),
        FUSED_LOG_SOFTMAX,
        TOPOLOGY,
        DELAY_PENALTY,
        CLAMP,
        FASTEMIT_LAMBDA,
        SKIP_BELOW,
        REDUCTION,
        ZERO_INFINITY,
        SKIP_NAN,
    ],
    later_options: &[ALLOWS_BLANK_LABEL],
    regions: LOSS_REGIONS,
    skips_gradients: true,
    ..ANY_LOSS
};
