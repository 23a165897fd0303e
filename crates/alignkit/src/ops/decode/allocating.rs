use crate::ops::allocating::with_contiguous_rows;
use crate::{Backend, CtcDecodePlan, DecodeOptions, Hypotheses, Plan, Result, Scorer, Tensor, View};

/// Each item's best token sequences, by a greedy or a beam search. See [`CtcDecodePlan`].
pub fn ctc_decode(
    log_probs: &View,
    logit_lengths: Option<&View>,
    options: &DecodeOptions,
    scorer: Option<&Scorer>,
) -> Result<Hypotheses<Tensor>> {
    let plan = CtcDecodePlan::new(log_probs.layout(), options, scorer)?;
    let mut workspace = Tensor::zeros(plan.workspace_layout())?;
    let mut found = Hypotheses::try_from_fn(|index| Tensor::zeros(plan.output_layouts().each()[index]))?;
    let outputs = &mut found.each_mut().map(Tensor::view_mut).into();
    with_contiguous_rows(log_probs, |log_probs| {
        Backend::blocking(log_probs.layout().device(), |backend| {
            plan.forward(backend, log_probs, logit_lengths, outputs, &mut workspace.view_mut())
        })
    })?;
    Ok(found)
}
