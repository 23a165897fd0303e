//! The specs of the decoders.

use crate::ops::ctc::spec::{LOG_PROBS, TAKES_LOGITS};
use crate::ops::spec::{BLANK, CLASSES, FRAMES, INDEX, ITEMS, LENGTHS, PAIR};
use crate::schema::Condition::{All, Known, OnGpu};
use crate::schema::Size::{Constant, First, Min, Named, Real, Sum};
use crate::schema::{Condition, Content, Input, Kind, Literal, OptionSpec, Output, Record, Region, Role, Size, Spec};

/// Beyond those that a search without a scorer could use, a frame offers this many labels for a scorer to choose from.
pub(crate) const SPARE_LABELS: usize = 16;

const fn table(name: &'static str, doc: &'static str) -> Input {
    Input { content: Content::Table, ..Input::integers(name, &[&[]], doc).optional().shared() }
}

pub(super) const SCORER_TABLES: Input = table("scorer_tables", "The scorer's own tables.");
pub(super) const SCORER_MODEL: Input = table("scorer_model", "Those of its language model.");

pub(super) const BEAM: OptionSpec = OptionSpec::optional(
    "beam",
    Kind::Count,
    "The hypotheses to keep, up to 256 on a GPU. None searches greedily: each frame takes its best class, and a tie \
     goes to the lowest.",
);
pub(super) const NBEST: OptionSpec =
    OptionSpec::required("nbest", Kind::Count, "The hypotheses to return for each item.").or(Literal::Size(1));
const SCORER: OptionSpec =
    OptionSpec::optional("scorer", Kind::Scorer, "An `alignkit.Scorer`, whose score a beam search adds to its own.")
        .role(Role::FrontEnd);
pub(super) const SCORER_CLASSES: OptionSpec =
    OptionSpec::optional("scorer_classes", Kind::Count, "The scorer's pieces.").role(Role::Derived);
pub(super) const SCORER_BLANK: OptionSpec =
    OptionSpec::optional("scorer_blank", Kind::Class, "The scorer's blank, counted from 0.").role(Role::Derived);
pub(super) const BEAM_THRESHOLD: OptionSpec =
    OptionSpec::number("beam_threshold", 10.0, "A hypothesis whose score is further below the best one's is dropped.");
pub(super) const TOKEN_THRESHOLD: OptionSpec = OptionSpec::number(
    "token_threshold",
    -8.0,
    "A class with a lower log-probability is left out of its frame, unless it is the best there.",
);

/// The most labels that a frame offers.
pub(super) const OFFERED: Size =
    Min(&[CLASSES, Sum(&[First(&[Named(BEAM.name), Constant(0)]), Constant(1 + SPARE_LABELS)])]);

/// Each frame's normaliser and its blank's score, its best class, and the number of labels that it offers.
pub(crate) const SUMMARIES: Region = Region::new("summaries", &[ITEMS, FRAMES, Constant(8), Real]).when(OnGpu);
/// The labels that each frame offers, best first.
pub(crate) const OFFERS: Region = Region::new("offers", &[ITEMS, FRAMES, OFFERED, PAIR]).when(IN_GPU_BEAM);
/// For each frame and place in the beam, a token and the link to the one before it.
pub(crate) const LINKS: Region =
    Region::new("links", &[ITEMS, FRAMES, Named(BEAM.name), Constant(2), INDEX]).when(OnGpu);
const IN_GPU_BEAM: Condition = All(&[OnGpu, Known(&Named(BEAM.name))]);

const PER_HYPOTHESIS: &[Size] = &[ITEMS, Named(NBEST.name)];
const PER_TOKEN: &[Size] = &[ITEMS, Named(NBEST.name), FRAMES];

pub(crate) const CTC_DECODE: Spec = Spec {
    name: "ctc_decode",
    doc: "Decodes CTC scores, greedily or by prefix beam search.\n\n\
          A beam's hypotheses are distinct token sequences, and the alignments of each are added up.",
    inputs: &[LOG_PROBS, SCORER_TABLES, SCORER_MODEL],
    batch: LENGTHS.split_at(1).0,
    options: &[BLANK, BEAM, NBEST, SCORER, SCORER_CLASSES, SCORER_BLANK, TAKES_LOGITS, BEAM_THRESHOLD, TOKEN_THRESHOLD],
    outputs: &[
        Output::integers("tokens", PER_TOKEN, "`[B, nbest, T]`: the labels; -1 past the length."),
        Output::integers("frames", PER_TOKEN, "`[B, nbest, T]`: each token's first frame; -1 past the length."),
        Output::integers("lengths", PER_HYPOTHESIS, "`[B, nbest]`: the number of tokens."),
        Output::real(
            "token_scores",
            PER_TOKEN,
            "`[B, nbest, T]`: each token's log-probability at its frame; 0 past the length.",
        ),
        Output::real("score", PER_HYPOTHESIS, "`[B, nbest]`: the acoustic score, and what any scorer adds."),
        Output::real(
            "acoustic_score",
            PER_HYPOTHESIS,
            "`[B, nbest]`: the log of the summed probability of the alignments that the search kept.",
        ),
    ],
    record: Some(Record {
        name: "Hypotheses",
        doc: "Each item's best hypotheses, the best first. One that does not exist has length 0 and the score -inf. \
              Those of an item that is bad, or holds NaN or +inf, have length 0 and the score NaN.",
    }),
    regions: &[SUMMARIES, OFFERS, LINKS],
    is_interruptible: true,
    ..Spec::EMPTY
};
