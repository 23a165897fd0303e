//! The decoders' plans as [`Operation`]s.

use super::spec::{SCORER_BLANK, SCORER_CLASSES, SCORER_MODEL, SCORER_TABLES};
use super::{CtcDecodePlan, DecodeOptions};
use crate::ops::ctc::spec::LOG_PROBS;
use crate::ops::operation::{Forward, Inputs, Operation, Planning, first};
use crate::ops::spec::BLANK;
use crate::schema::Given;
use crate::scorer::{ScorerTables, ScorerVocabulary};
use crate::{Backend, Batch, Layout, Result};

pub(crate) fn plan_ctc_decode(inputs: &Inputs, _: &Batch, given: &Given) -> Planning {
    let options = DecodeOptions::read(given.get(&BLANK)?, given)?;
    let vocabulary = |_| -> Result<_> {
        Ok(ScorerVocabulary { classes: given.get(&SCORER_CLASSES)?, blank: given.get::<i64>(&SCORER_BLANK)? as usize })
    };
    let scorer = inputs.optional(&SCORER_TABLES).map(vocabulary).transpose()?;
    Ok(Box::new(CtcDecodePlan::for_tables(inputs.layout(&LOG_PROBS)?, &options, scorer)?))
}

impl Operation for CtcDecodePlan {
    fn outputs(&self) -> Vec<&Layout> {
        self.output_layouts().each().into()
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let (outputs, model) =
            (&mut first("outputs", call.outputs)?.into(), call.inputs.optional(&SCORER_MODEL).cloned());
        let scorer = call.inputs.optional(&SCORER_TABLES).map(|tables| ScorerTables { tables: tables.clone(), model });
        let (log_probs, lengths) = (call.inputs.get(&LOG_PROBS)?, call.batch.logit_lengths.as_ref());
        self.run(backend, log_probs, lengths, scorer.as_ref(), outputs, &mut call.workspace)
    }
}
