//! CTC decoding against every labelling of the frames, and a scorer against its formula.

mod common;

use std::collections::BTreeMap;

use alignkit::{
    Backend, CtcDecodePlan, DType, DecodeOptions, Device, Error, Hypotheses, LanguageModel, Layout, ModelUnit, Plan,
    Scorer, ScorerOptions, Tensor, View, ctc_decode, piece_bytes,
};
use common::{Item, assert_close, devices};

const PIECES: [&str; 4] = ["<pad>", "A", "B", "|"];
const ARPA: &str = "\\data\\
ngram 1=6
ngram 2=3

\\1-grams:
-2.5\t<unk>
-99\t<s>\t-0.5
-1\t</s>
-0.7\ta\t-0.25
-0.9\tb
-1.3\tab\t-0.1

\\2-grams:
-0.3\t<s> ab
-0.4\ta b
-0.2\tb </s>

\\end\\
";
const PHRASES: [(&str, f64); 3] = [("a b", 0.8), ("BA", 1.1), ("b", -0.3)];
const WEIGHTS: [f64; 3] = [0.7, 0.4, 1.5];
/// It holds every sequence of four frames.
const BEAM: usize = 128;

fn item() -> Item {
    Item::random(&mut fastrand::Rng::with_seed(3), 4, 0, 1, PIECES.len())
}

fn logits(item: &Item, device: Device) -> Tensor {
    Tensor::from_slice(&item.logits, &[1, item.frames, item.classes], device).unwrap()
}

fn exact() -> DecodeOptions {
    let mut options = DecodeOptions::new(0);
    (options.beam, options.nbest, options.fused_log_softmax) = (Some(BEAM), BEAM, true);
    (options.beam_threshold, options.token_threshold) = (f64::INFINITY, f64::NEG_INFINITY);
    options
}

fn model() -> LanguageModel {
    LanguageModel::from_bytes(ARPA.as_bytes()).unwrap()
}

fn scorer() -> Scorer {
    let mut options = ScorerOptions::new(0);
    [options.lm_weight, options.word_bonus, options.unknown_penalty] = WEIGHTS;
    (options.model, options.phrases) = (Some(model()), PHRASES.map(|(text, weight)| (text.into(), weight)).into());
    Scorer::new(&PIECES, &options).unwrap()
}

/// What [`scorer`] should add.
fn added(tokens: &[i64]) -> f64 {
    let bytes = tokens.iter().flat_map(|&token| piece_bytes(&PIECES).unwrap().remove(token as usize)).collect();
    let text = String::from_utf8(bytes).unwrap().to_lowercase();
    let (words, [lm_weight, bonus, penalty]): (Vec<_>, _) = (text.split_whitespace().collect(), WEIGHTS);
    let unknown = words.iter().filter(|word| !["a", "b", "ab"].contains(word)).count();
    let reward = |(phrase, weight): (&str, f64)| {
        let length = phrase.split(' ').count();
        let occurrences = words.windows(length).filter(|run| run.join(" ") == phrase.to_lowercase()).count();
        weight * (occurrences * phrase.replace(' ', "").len()) as f64
    };
    let of_model = lm_weight * model().log_probability(&words) + bonus * words.len() as f64 - penalty * unknown as f64;
    of_model + PHRASES.map(reward).iter().sum::<f64>()
}

/// Checks that `found` has each token sequence once, in order, with the sum over its labellings and what is `added`.
fn assert_every_sequence(item: &Item, found: &Hypotheses<Tensor>, added: impl Fn(&[i64]) -> f64) {
    let mut sums = BTreeMap::<Vec<i64>, f64>::new();
    for number in 0..item.classes.pow(item.frames as u32) {
        let mut path: Vec<_> = (0..item.frames as u32).map(|t| number / item.classes.pow(t) % item.classes).collect();
        let score: f64 = path.iter().enumerate().map(|(t, &class)| item.log_probability(t, class)).sum();
        path.dedup();
        let tokens = path.iter().filter(|&&class| class != 0).map(|&class| class as i64);
        *sums.entry(tokens.collect()).or_default() += score.exp();
    }
    let [tokens, lengths] = [&found.tokens, &found.lengths].map(|each| each.to_vec::<i64>().unwrap());
    let [scores, acoustic] = [&found.score, &found.acoustic_score].map(|each| each.to_vec::<f64>().unwrap());
    assert!(scores.is_sorted_by(|a, b| a >= b));
    assert_eq!(scores.iter().filter(|score| score.is_finite()).count(), sums.len());
    for (place, row) in tokens.chunks(item.frames).enumerate().take(sums.len()) {
        let sequence = &row[..lengths[place] as usize];
        let expected = sums.remove(sequence).expect("a sequence that is possible, and new").ln();
        assert_close(&[acoustic[place], scores[place]], &[expected, expected + added(sequence)], 1e-4);
    }
}

#[test]
fn a_greedy_search_follows_each_frame_of_each_length() {
    let best = [1, 1, 0, 1, 3, 2];
    let row = |best: usize| (0..4).map(move |class| if class == best { -0.25 } else { -3.0f32 });
    let scores: Vec<_> = [best; 2].into_iter().flatten().flat_map(row).collect();
    let lengths = View::new(&[6, 3], &[2]).unwrap();
    for device in devices() {
        let log_probs = Tensor::from_slice(&scores, &[2, 6, 4], device).unwrap();
        let found = ctc_decode(&log_probs.view(), Some(&lengths), &DecodeOptions::new(0), None).unwrap();
        assert_eq!(found.tokens.to_vec::<i64>().unwrap(), [1, 1, 3, 2, -1, -1, 1, -1, -1, -1, -1, -1]);
        assert_eq!(found.frames.to_vec::<i64>().unwrap(), [0, 3, 4, 5, -1, -1, 0, -1, -1, -1, -1, -1]);
        assert_eq!(found.lengths.to_vec::<i64>().unwrap(), [4, 1]);
        assert_eq!(found.token_scores.to_vec::<f32>().unwrap()[3..5], [-0.25, 0.0]);
        assert_eq!(found.score.to_vec::<f32>().unwrap(), [-1.5, -0.75]);
    }
}

#[test]
fn a_wide_beam_finds_every_sequence_with_the_scorers_score() {
    let (item, scorer) = (item(), scorer());
    for device in devices() {
        let decode = |scorer| ctc_decode(&logits(&item, device).view(), None, &exact(), scorer).unwrap();
        assert_every_sequence(&item, &decode(None), |_| 0.0);
        assert_every_sequence(&item, &decode(Some(&scorer)), added);
    }
}

#[test]
fn a_plan_keeps_its_scorer_and_can_reuse_its_memory() {
    let plan = CtcDecodePlan::new(logits(&item(), Device::Cpu).layout(), &exact(), Some(&scorer())).unwrap();
    let mut workspace = Tensor::zeros(plan.workspace_layout()).unwrap();
    let mut found = Hypotheses::from(plan.output_layouts().each().map(|layout| Tensor::zeros(layout).unwrap()));
    for (seed, backend) in [Backend::reference(), Backend::cpu(), Backend::cpu()].iter().enumerate() {
        let item = Item::random(&mut fastrand::Rng::with_seed(seed as u64), 4, 0, 1, PIECES.len());
        let (logits, outputs) = (logits(&item, Device::Cpu), &mut found.each_mut().map(Tensor::view_mut).into());
        plan.forward(backend, &logits.view(), None, outputs, &mut workspace.view_mut()).unwrap();
        assert_every_sequence(&item, &found, added);
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Error>, start: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.starts_with(start), "{message}");
}

#[test]
fn a_scorer_must_fit_the_search() {
    let plan = |classes, options: &DecodeOptions| {
        let layout = Layout::contiguous(DType::F32, Device::Cpu, &[1, 4, classes]).unwrap();
        CtcDecodePlan::new(&layout, options, Some(&scorer()))
    };
    let mut other_blank = exact();
    other_blank.blank = -1;
    assert_refused(plan(5, &exact()), "scorer has 4 pieces");
    assert_refused(plan(4, &other_blank), "scorer has the blank 0");
    assert_refused(plan(4, &DecodeOptions::new(0)), "scorer is given, but a greedy");
}

#[test]
fn a_scorer_tells_what_its_pieces_cannot_do() {
    let mut options = ScorerOptions::new(-4);
    options.phrases = vec![("abba".into(), 1.0), ("cab".into(), 1.0)];
    let scorer = Scorer::new(&PIECES, &options).unwrap();
    assert_eq!((scorer.blank(), scorer.unspellable_phrases()), (0, &["cab".to_string()][..]));

    options.model = Some(model());
    assert_refused(Scorer::new(&["<pad>", "a", "b", "c"], &options), r#"lm_unit is "word""#);
    options.unit = ModelUnit::Token;
    assert_refused(Scorer::new(&["<pad>", "x", "y", "z"], &options), r#"lm_unit is "token""#);
}
