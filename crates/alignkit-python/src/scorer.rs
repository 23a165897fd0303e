//! Language models and scorers, under `alignkit.LanguageModel` and `alignkit.Scorer`.

use std::path::PathBuf;

use alignkit::ScorerOptions;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors::guard;

/// The address of an array of 32-bit words, and their number.
type Words = (usize, usize);

fn located(words: &[u32]) -> Words {
    (words.as_ptr().addr(), words.len())
}

#[pyclass(frozen, module = "alignkit._core")]
pub struct LanguageModel(alignkit::LanguageModel);

#[pymethods]
impl LanguageModel {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        Ok(Self(py.detach(|| guard(|| alignkit::LanguageModel::open(path)))?))
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, contents: &[u8]) -> PyResult<Self> {
        Ok(Self(py.detach(|| guard(|| alignkit::LanguageModel::from_bytes(contents)))?))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, bytemuck::cast_slice(guard(|| self.0.words())?)))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        Ok(py.detach(|| guard(|| self.0.save(path)))?)
    }

    fn log_probability(&self, words: Vec<String>) -> PyResult<f64> {
        guard(|| self.0.words())?;
        Ok(self.0.log_probability(&words.iter().map(String::as_str).collect::<Vec<_>>()))
    }

    #[getter]
    fn order(&self) -> usize {
        self.0.order()
    }

    #[getter]
    fn ngrams(&self) -> usize {
        self.0.ngrams()
    }
}

#[pyclass(frozen, module = "alignkit._core")]
pub struct Scorer(alignkit::Scorer);

#[pymethods]
impl Scorer {
    /// `weights` are the model's, the bonus and the penalty.
    #[new]
    fn new(
        py: Python<'_>,
        pieces: Vec<String>,
        blank: i64,
        model: Option<&LanguageModel>,
        unit: &str,
        weights: [f64; 3],
        phrases: Vec<(String, f64)>,
    ) -> PyResult<Self> {
        let mut options = ScorerOptions::new(blank);
        [options.lm_weight, options.word_bonus, options.unknown_penalty] = weights;
        (options.model, options.unit, options.phrases) =
            (model.map(|model| model.0.clone()), guard(|| unit.parse())?, phrases);
        Ok(Self(py.detach(|| guard(|| alignkit::Scorer::new(&pieces, &options)))?))
    }

    /// Its own tables and those of any model, which last as long as it does.
    fn words(&self) -> PyResult<(Words, Option<Words>)> {
        let (tables, model) = guard(|| self.0.words())?;
        Ok((located(tables), model.map(located)))
    }

    #[getter]
    fn blank(&self) -> usize {
        self.0.blank()
    }

    #[getter]
    fn unspellable_phrases(&self) -> Vec<String> {
        self.0.unspellable_phrases().to_vec()
    }
}

/// What each of these pieces adds to a transcript.
#[pyfunction]
pub fn piece_bytes(pieces: Vec<String>) -> PyResult<Vec<Vec<u8>>> {
    Ok(guard(|| alignkit::piece_bytes(&pieces))?)
}
