use crate::ops::batch::{BatchPlan, Packing, Vocabulary};
use crate::ops::check;
use crate::{DType, Device, Error, Layout, Result, TargetShape, View, ViewMut};

/// A joiner's inputs, with any strides. The logits of node (t, u) are
/// `weight * dropout(activation(encoder[t] + predictor[u])) + bias`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Joiner<T> {
    /// `[B, T, D]`.
    pub encoder: T,
    /// `[B, U + 1, D]`.
    pub predictor: T,
    /// `[V, D]`.
    pub weight: T,
    /// `[V]`.
    pub bias: Option<T>,
    /// One int64, on the host or beside the others, of which dropout's mask is a function.
    pub seed: Option<T>,
}

/// The gradients of a joiner's inputs, each with its input's type and shape. One that is `None` is not computed.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are those of `Joiner`")]
pub struct JoinerGradients<T> {
    pub encoder: Option<T>,
    pub predictor: Option<T>,
    pub weight: Option<T>,
    pub bias: Option<T>,
}

impl<T> Default for JoinerGradients<T> {
    fn default() -> Self {
        Self::from([None, None, None, None])
    }
}

impl<T> From<[Option<T>; 4]> for JoinerGradients<T> {
    fn from([encoder, predictor, weight, bias]: [Option<T>; 4]) -> Self {
        Self { encoder, predictor, weight, bias }
    }
}

impl<T> JoinerGradients<T> {
    pub(crate) fn each_mut(&mut self) -> [Option<&mut T>; 4] {
        [&mut self.encoder, &mut self.predictor, &mut self.weight, &mut self.bias].map(Option::as_mut)
    }

    /// Whether the gradient must be taken back through the activation.
    pub(crate) fn wants_inputs(&self) -> bool {
        self.encoder.is_some() || self.predictor.is_some()
    }

    pub(crate) fn wants_layer(&self) -> bool {
        self.weight.is_some() || self.bias.is_some()
    }
}

const NAMES: [&str; 4] = ["encoder", "predictor", "weight", "bias"];

impl<T> Joiner<T> {
    /// A joiner with no bias and no seed.
    pub fn new(encoder: T, predictor: T, weight: T) -> Self {
        Self { encoder, predictor, weight, bias: None, seed: None }
    }

    /// The floating-point inputs.
    pub(crate) fn each(&self) -> [Option<&T>; 4] {
        [Some(&self.encoder), Some(&self.predictor), Some(&self.weight), self.bias.as_ref()]
    }

    fn named(&self) -> impl Iterator<Item = (&'static str, &T)> {
        NAMES.into_iter().zip(self.each()).filter_map(|(name, input)| Some((name, input?)))
    }
}

impl Joiner<View<'_>> {
    /// The description that a plan takes.
    pub fn layouts(&self) -> Joiner<Layout> {
        let of = |view: &View| view.layout().clone();
        let (bias, seed) = (self.bias.as_ref().map(of), self.seed.as_ref().map(of));
        Joiner { encoder: of(&self.encoder), predictor: of(&self.predictor), weight: of(&self.weight), bias, seed }
    }

    /// The seed if it is on the host, and otherwise 0.
    pub(crate) fn host_seed(&self) -> u64 {
        self.seed.as_ref().filter(|seed| seed.layout().device() == Device::Cpu).map_or(0, |seed| seed.integer(0) as u64)
    }
}

impl Joiner<Layout> {
    /// Validates the shapes against each other and the targets. `trailing` rows of the weight follow the tokens.
    pub(super) fn plan_batch(&self, trailing: usize, targets: TargetShape, blank: i64) -> Result<BatchPlan> {
        let device = self.encoder.device();
        for (argument, layout) in self.named() {
            check::floating(argument, layout)?;
            check::axis(argument, layout.shape().iter().copied().max().unwrap_or(0))?;
            if layout.device() != device {
                return Err(Error::Device { argument, found: layout.device(), expected: device });
            }
        }
        let &[items, max_frames, depth] = self.encoder.shape() else {
            return Err(check::wrong_shape("encoder", &self.encoder, "[B, T, D]"));
        };
        check::batch_first("encoder", &self.encoder, targets.items(), "[B, T, D]")?;
        let width = match *self.predictor.shape() {
            [b, width @ 1..=usize::MAX, d] if (b, d) == (items, depth) => width,
            _ => {
                let expected = format!("[{items}, U + 1, {depth}] to match the encoder");
                return Err(check::wrong_shape("predictor", &self.predictor, expected));
            }
        };
        let classes = match *self.weight.shape() {
            [classes, d] if d == depth => classes,
            _ => return Err(check::wrong_shape("weight", &self.weight, format!("[V, {depth}] to match the encoder"))),
        };
        if let Some(bias) = self.bias.as_ref().filter(|bias| bias.shape() != [classes]) {
            return Err(check::wrong_shape("bias", bias, format!("[{classes}] to match the weight")));
        }
        Ok(BatchPlan {
            device,
            items,
            max_frames,
            max_labels: targets.longest().min(width - 1),
            packing: Packing::Padded { width },
            vocabulary: Some(Vocabulary::new("encoder", [items, classes - trailing], targets, blank)?),
            source_labels: Some(width - 1),
            windows: None,
        })
    }

    /// The type of the products' operands.
    pub(super) fn compute_dtype(&self, chosen: Option<DType>) -> Result<DType> {
        let shared = self.encoder.dtype();
        match (chosen, self.named().find(|(_, layout)| layout.dtype() != shared)) {
            (Some(dtype), _) if DType::FLOATS.contains(&dtype) => Ok(dtype),
            (Some(dtype), _) => Err(Error::option("compute_dtype", format!("is {dtype}, but must be floating-point"))),
            (None, None) => Ok(shared),
            (None, Some((argument, layout))) => {
                Err(Error::dtype(argument, format!("is {}, but must be {shared} like the encoder", layout.dtype())))
            }
        }
    }

    /// Checks a call's inputs against these planned ones.
    pub(super) fn check(&self, given: &Joiner<View>, has_dropout: bool) -> Result<()> {
        if self.bias.is_some() != given.bias.is_some() {
            return Err(Error::shape("bias", "must be given to both the plan and the call, or to neither"));
        }
        for ((argument, expected), (_, found)) in self.named().zip(given.named()) {
            check::like(argument, found.layout(), expected)?;
        }
        let Some(seed) = given.seed.as_ref().map(View::layout) else {
            return if has_dropout { Err(Error::shape("seed", "is required with dropout")) } else { Ok(()) };
        };
        if seed.dtype() != DType::I64 {
            return Err(Error::dtype("seed", format!("is {}, but must be int64", seed.dtype())));
        }
        if seed.count() != 1 {
            return Err(check::wrong_shape("seed", seed, "one integer"));
        }
        check::indices("seed", seed, self.encoder.device())
    }

    pub(super) fn check_gradients(&self, gradients: &mut JoinerGradients<ViewMut>) -> Result<()> {
        const NAMES: [&str; 4] = ["gradients.encoder", "gradients.predictor", "gradients.weight", "gradients.bias"];
        for ((argument, gradient), input) in NAMES.into_iter().zip(gradients.each_mut()).zip(self.each()) {
            let Some(gradient) = gradient else { continue };
            let input = input.ok_or_else(|| Error::shape(argument, "is given, but the joiner has no such input"))?;
            check::like(argument, gradient.layout(), input)?;
        }
        Ok(())
    }
}
