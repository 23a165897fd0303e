//! The specs of the fused joiner's operations.

use crate::ops::rnnt::spec::{
    ALPHA, ARCS, BETA, DELAY_PENALTY, DURATIONS, HAS_JUMPS, HAT, JUMP_SCORES, RECORDS, ROW_SUMS, SIGMA, TDT_BLANK,
    TOPOLOGY,
};
use crate::ops::spec::{ANY_LOSS, BLANK, CLAMP, FASTEMIT_LAMBDA, REDUCTION, SKIP_BELOW, SKIP_NAN, ZERO_INFINITY};
use crate::schema::Condition::{Any, WithGradient};
use crate::schema::{Axis, Content, Input, Kind, OptionSpec, Role, Spec};

pub(super) const ENCODER: Input = Input::scores(
    "encoder",
    &[&[Axis::Items, Axis::Frames, Axis::Depth]],
    "`[B, T, D]`. The four inputs share one floating-point dtype. Under PyTorch's autocast they may differ, and are \
     rounded to its dtype as those of `linear` would be; each gradient has its own input's dtype.",
);
pub(crate) const PREDICTOR: Input =
    Input::scores("predictor", &[&[Axis::Items, Axis::Columns, Axis::Depth]], "`[B, U + 1, D]`.");
pub(super) const WEIGHT: Input = Input::scores("weight", &[&[Axis::Classes, Axis::Depth]], "`[V, D]`.").shared();
pub(super) const BIAS: Input = Input::scores("bias", &[&[Axis::Classes]], "`[V]`, or None.").optional().shared();
pub(super) const SEED: Input =
    Input { content: Content::Seed, ..Input::integers(SEED_OPTION.name, &[&[]], "One int64.").optional().shared() };

pub(super) const ACTIVATION: OptionSpec = OptionSpec::required(
    "activation",
    Kind::Choice,
    r#""tanh", "relu", "leaky_relu", "gelu" (the exact one), "silu", "mish", "sigmoid" or "identity"."#,
);
pub(super) const NEGATIVE_SLOPE: OptionSpec =
    OptionSpec::number("negative_slope", 0.01, r#"The slope of "leaky_relu" below 0."#);
pub(super) const DROPOUT: OptionSpec = OptionSpec::number("dropout", 0.0, "The chance that an activation is dropped.");
const SEED_OPTION: OptionSpec = OptionSpec::optional(
    "seed",
    Kind::Seed,
    "An integer, of which dropout's mask is a function; also a tensor of one int64 in PyTorch, or a key in JAX. \
     PyTorch draws it by default from the generator of the inputs' device, and elsewhere dropout needs it.",
)
.role(Role::FrontEnd);
pub(super) const COMPUTE_DTYPE: OptionSpec =
    OptionSpec::optional("compute_dtype", Kind::DType, "The type that the inputs are rounded to.").role(Role::Derived);
pub(super) const ALLOW_TF32: OptionSpec =
    OptionSpec::flag("allow_tf32", false, "Lets a GPU multiply float32 in TensorFloat-32.").role(Role::Derived);
pub(super) const MAX_WORKSPACE_BYTES: OptionSpec = OptionSpec::optional(
    "max_workspace_bytes",
    Kind::Bytes,
    "The most memory to use beside the inputs and their gradients. Less costs time. Default: 255 MiB, or a third \
     more than the least that the problem needs if that is more.",
);

pub(crate) const JOINT_RNNT_LOSS: Spec = Spec {
    name: "joint_rnnt_loss",
    doc: "The RNN-T loss of a joiner, without ever holding its logits or activations.\n\n\
          The logits are `dropout(activation(encoder[:, :, None] + predictor[:, None])) @ weight.T + bias`.",
    inputs: &[ENCODER, PREDICTOR, WEIGHT, BIAS, SEED],
    options: &[
        BLANK,
        ACTIVATION,
        DROPOUT,
        SEED_OPTION,
        COMPUTE_DTYPE,
        ALLOW_TF32,
        MAX_WORKSPACE_BYTES,
        TOPOLOGY,
        DELAY_PENALTY,
        CLAMP,
        FASTEMIT_LAMBDA,
        SKIP_BELOW,
        REDUCTION,
        ZERO_INFINITY,
        SKIP_NAN,
    ],
    later_options: &[HAT, NEGATIVE_SLOPE],
    regions: &[ARCS, ALPHA, BETA, ROW_SUMS.when(Any(&[WithGradient, HAS_JUMPS])), JUMP_SCORES, RECORDS],
    has_rows: false,
    skips_gradients: true,
    ..ANY_LOSS
};

pub(crate) const JOINT_TDT_LOSS: Spec = Spec {
    name: "joint_tdt_loss",
    doc: "The loss of `tdt_loss` from the joiner of `joint_rnnt_loss`, without ever holding its logits or activations.",
    inputs: &[
        ENCODER,
        PREDICTOR,
        WEIGHT.doc("`[V + len(durations), D]`, with the durations' rows last."),
        BIAS.doc("`[V + len(durations)]`, or None."),
        SEED,
    ],
    options: &[
        TDT_BLANK,
        ACTIVATION,
        DROPOUT,
        SEED_OPTION,
        COMPUTE_DTYPE,
        ALLOW_TF32,
        MAX_WORKSPACE_BYTES,
        DURATIONS,
        SIGMA,
        CLAMP,
        FASTEMIT_LAMBDA,
        SKIP_BELOW,
        REDUCTION,
        ZERO_INFINITY,
        SKIP_NAN,
    ],
    later_options: &[DELAY_PENALTY, NEGATIVE_SLOPE],
    ..JOINT_RNNT_LOSS
};
