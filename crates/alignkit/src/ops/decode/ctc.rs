use super::Hypotheses;
use super::spec::{BEAM, BEAM_THRESHOLD, CTC_DECODE, NBEST, OFFERED, TOKEN_THRESHOLD};
use crate::ops::batch::{BatchPlan, Packing, blank_class};
use crate::ops::check;
use crate::ops::ctc::spec::TAKES_LOGITS;
use crate::ops::workspace::WorkspacePlan;
use crate::schema::{Axis, Given};
use crate::scorer::{ScorerTables, ScorerVocabulary};
use crate::{Backend, Batch, DType, Device, Error, Layout, Plan, Result, Scorer, View, ViewMut};

/// A GPU keeps the beam in shared memory.
pub(crate) const MAX_GPU_BEAM: usize = 256;
const MAX_BEAM: usize = 1 << 20;

/// The options of a CTC decoder.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct DecodeOptions {
    /// The blank class. A negative value counts from the end.
    pub blank: i64,
    /// The hypotheses to keep, up to 256 on a GPU. Default: none, which searches greedily.
    pub beam: Option<usize>,
    /// The hypotheses to return for each item. Default: 1.
    pub nbest: usize,
    /// Whether the input is logits instead of log-probabilities. Default: false.
    pub fused_log_softmax: bool,
    /// A hypothesis whose score is further below the best one's is dropped. Default: 10.
    pub beam_threshold: f64,
    /// A class with a lower log-probability is left out of its frame, unless it is the best there. Default: -8.
    pub token_threshold: f64,
}

impl DecodeOptions {
    /// The defaults.
    pub fn new(blank: i64) -> Self {
        Given::defaults(|given| Self::read(blank, given))
    }

    pub(super) fn read(blank: i64, given: &Given) -> Result<Self> {
        Ok(Self {
            blank,
            beam: given.get(&BEAM)?,
            nbest: given.get(&NBEST)?,
            fused_log_softmax: given.get(&TAKES_LOGITS)?,
            beam_threshold: given.get(&BEAM_THRESHOLD)?,
            token_threshold: given.get(&TOKEN_THRESHOLD)?,
        })
    }

    fn check(&self, device: Device, frames: usize) -> Result<()> {
        let (most, place) = if device == Device::Cpu { (MAX_BEAM, "") } else { (MAX_GPU_BEAM, " on a GPU") };
        let (name, problem) = match self.beam {
            Some(beam) if !(1..=most).contains(&beam) => {
                ("beam", format!("is {beam}, but must be between 1 and {most}{place}"))
            }
            Some(beam) if device != Device::Cpu && beam * frames > i32::MAX as usize => {
                ("beam", format!("is {beam}, but its product with the {frames} frames must be below 2^31 on a GPU"))
            }
            _ if !(1..=MAX_BEAM).contains(&self.nbest) => {
                ("nbest", format!("is {}, but must be between 1 and {MAX_BEAM}", self.nbest))
            }
            _ if self.beam_threshold.is_nan() || self.beam_threshold < 0.0 => (
                "beam_threshold",
                format!("is {}, but must be at least 0: it is a distance below the best score", self.beam_threshold),
            ),
            _ if self.token_threshold.is_nan() => ("token_threshold", "is NaN, but must be a log-probability".into()),
            _ => return Ok(()),
        };
        Err(Error::option(name, problem))
    }
}

/// A validated beam search.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Search {
    pub beam: usize,
    /// A frame offers its likeliest labels, the lower class first among equals: at most this many, and only those
    /// that reach `token_threshold` or are its best class. Without a scorer, more than `beam + 1` could change nothing.
    pub offered: usize,
    pub beam_threshold: f64,
    pub token_threshold: f64,
}

/// Decodes `[B, T, V]` scores, in memory that the caller owns. The class axis must be contiguous.
#[derive(Clone, Debug)]
pub struct CtcDecodePlan {
    pub(crate) workspace: WorkspacePlan,
    pub(crate) scores: Layout,
    pub(crate) blank: usize,
    pub(crate) fused_log_softmax: bool,
    /// `None` is greedy.
    pub(crate) search: Option<Search>,
    pub(crate) nbest: usize,
    scorer: Option<Scorer>,
    outputs: Hypotheses<Layout>,
}

impl CtcDecodePlan {
    /// Validates the problem. It also copies a scorer's tables to the GPU if they are not there, so that no call waits.
    pub fn new(log_probs: &Layout, options: &DecodeOptions, scorer: Option<&Scorer>) -> Result<Self> {
        let plan = Self::for_tables(log_probs, options, scorer.map(Scorer::vocabulary))?;
        scorer.map_or(Ok(()), |scorer| scorer.with_tables(log_probs.device(), |_| Ok(())))?;
        Ok(Self { scorer: scorer.cloned(), ..plan })
    }

    /// For calls that bring a scorer's tables with them.
    pub(super) fn for_tables(
        scores: &Layout,
        options: &DecodeOptions,
        scorer: Option<ScorerVocabulary>,
    ) -> Result<Self> {
        check::floating("log_probs", scores)?;
        let (&[items, frames, classes], device) = (scores.shape(), scores.device()) else {
            return Err(check::wrong_shape("log_probs", scores, "[B, T, V]"));
        };
        check::axis("log_probs", items.max(frames))?;
        let blank = blank_class("log_probs", classes, options.blank)?;
        options.check(device, frames)?;
        match scorer {
            Some(_) if options.beam.is_none() => {
                return Err(Error::option("scorer", "is given, but a greedy CTC search has no use for one: set beam"));
            }
            Some(own) if own.classes != classes => {
                return Err(Error::option(
                    "scorer",
                    format!("has {} pieces, but log_probs has {classes} classes", own.classes),
                ));
            }
            Some(own) if own.blank != blank => {
                return Err(Error::option("scorer", format!("has the blank {}, but blank is {blank}", own.blank)));
            }
            _ => {}
        }
        let packing = Packing::Padded { width: 1 };
        let batch = BatchPlan {
            device,
            items,
            max_frames: frames,
            max_labels: 0,
            packing,
            vocabulary: None,
            source_labels: None,
            windows: None,
        };
        let facts = batch
            .facts(scores.dtype())
            .with_axis(Axis::Classes, Some(classes))
            .with_size(BEAM.name, options.beam)
            .with_size(NBEST.name, Some(options.nbest));
        let DecodeOptions { beam_threshold, token_threshold, .. } = *options;
        Ok(Self {
            workspace: WorkspacePlan::new(batch, CTC_DECODE.regions, &facts)?,
            scores: scores.clone(),
            blank,
            fused_log_softmax: options.fused_log_softmax,
            search: options.beam.map(|beam| Search {
                beam,
                offered: facts.size(&OFFERED),
                beam_threshold,
                token_threshold,
            }),
            nbest: options.nbest,
            scorer: None,
            outputs: Hypotheses::try_from_fn(|index| CTC_DECODE.outputs[index].layout(&facts, device))?,
        })
    }

    /// Those of the results, in which L is T.
    pub fn output_layouts(&self) -> &Hypotheses<Layout> {
        &self.outputs
    }

    /// Writes every element of `outputs`. `logit_lengths` is as in a [`Batch`].
    pub fn forward(
        &self,
        backend: &Backend,
        log_probs: &View,
        logit_lengths: Option<&View>,
        outputs: &mut Hypotheses<ViewMut>,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        let mut run =
            |tables: Option<&ScorerTables>| self.run(backend, log_probs, logit_lengths, tables, outputs, workspace);
        match &self.scorer {
            Some(scorer) => scorer.with_tables(self.scores.device(), |tables| run(Some(tables))),
            None => run(None),
        }
    }

    pub(super) fn run(
        &self,
        backend: &Backend,
        log_probs: &View,
        logit_lengths: Option<&View>,
        scorer: Option<&ScorerTables>,
        outputs: &mut Hypotheses<ViewMut>,
        workspace: &mut ViewMut,
    ) -> Result<()> {
        let (stages, batch) = (
            backend.stages(self.scores.device())?,
            Batch { logit_lengths: logit_lengths.cloned(), ..Batch::default() },
        );
        check::rows_like("log_probs", log_probs.layout(), &self.scores)?;
        for ((output, view), layout) in CTC_DECODE.outputs.iter().zip(outputs.each()).zip(self.outputs.each()) {
            check::like(output.name, view.layout(), layout)?;
        }
        for table in scorer.iter().flat_map(|scorer| std::iter::once(&scorer.tables).chain(&scorer.model)) {
            let words = Layout::contiguous(DType::I32, self.scores.device(), &[table.layout().count()])?;
            check::rows_like("scorer", table.layout(), &words)?;
        }
        self.batch().check(&batch)?;
        let workspace = &mut self.workspace.bind(workspace)?;
        stages.prepare(&batch, workspace)?;
        stages.ctc_decode(self, log_probs, scorer, outputs, workspace)?;
        stages.finish(None, workspace)
    }

    pub(crate) fn batch(&self) -> &BatchPlan {
        &self.workspace.batch
    }

    pub(crate) fn classes(&self) -> usize {
        self.scores.shape()[2]
    }
}

impl Plan for CtcDecodePlan {
    fn workspace_layout(&self) -> &Layout {
        &self.workspace.layout
    }

    fn accumulator(&self) -> DType {
        self.outputs.score.dtype()
    }
}
