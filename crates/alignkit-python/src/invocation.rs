//! A call as text, which runs on plain buffers without the interpreter. Exported JAX programs hold this text.
//!
//! A forward call's arguments are the inputs and the batch, less those that are absent; its results are the outputs,
//! the workspace and the scratch. A backward call's arguments go on with the upstream gradients, and its results are
//! the wanted gradients, the forward call's workspace and the scratch.

use alignkit::binding::{BATCH, Backward, Forward, Inputs, Operation};
use alignkit::schema::{Content, Input};
use alignkit::{Backend, Batch, DType, Layout, View, ViewMut};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::errors::Refusal;
use crate::{options, specs};

type Result<T> = std::result::Result<T, Refusal>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Invocation {
    pub name: String,
    pub options: Vec<Value>,
    pub with_gradient: bool,
    /// Which of the inputs and then of the batch there are.
    pub present: Vec<bool>,
    pub validate: bool,
    /// For a backward call, which inputs get a gradient.
    pub wanted: Option<Vec<bool>>,
    /// Whether the first gradient's buffer is that of the logits.
    pub inplace: bool,
}

/// Memory that a framework owns.
pub struct Buffer {
    pub data: *mut u8,
    pub layout: Layout,
}

// SAFETY: this is only an address. Those who make views of it state why they may.
unsafe impl Send for Buffer {}

impl Buffer {
    /// # Safety
    /// The buffer stays allocated and unchanged while the view is read.
    unsafe fn view(self, argument: &str) -> Result<View<'static>> {
        // SAFETY: passed on to the caller.
        unsafe { View::from_raw(self.data, self.layout) }.map_err(|error| Refusal::of_argument(argument, error))
    }

    /// # Safety
    /// As for [`Self::view`].
    unsafe fn input(mut self, input: &Input) -> Result<View<'static>> {
        // JAX may lack 64-bit integers, and so hands over a seed's two halves.
        if input.content == Content::Seed && self.layout.dtype() == DType::I32 && self.layout.shape() == [2] {
            self.layout = Layout::contiguous(DType::I64, self.layout.device(), &[])?;
        }
        // SAFETY: the bytes are the same, and the rest is passed on to the caller.
        unsafe { self.view(input.name) }
    }

    /// # Safety
    /// The buffer is the caller's alone while the view is used.
    unsafe fn gradient(self) -> Result<ViewMut<'static>> {
        // SAFETY: passed on to the caller.
        let view = unsafe { ViewMut::from_raw(self.data, self.layout) };
        // No other gradient is in memory that the user laid out.
        view.map_err(|error| Refusal::of_argument("with inplace=True, logits", error))
    }

    /// The start of a row-major buffer, as `layout`. JAX needs that for 64-bit integers, and since it must size a
    /// workspace before it knows the device.
    ///
    /// # Safety
    /// The buffer is the caller's alone while the view is used.
    unsafe fn result(self, layout: &Layout) -> Result<ViewMut<'static>> {
        let (size, needed) = (bytes(&self.layout), bytes(layout));
        if size < needed {
            return Err(Refusal::Value(format!("a result has {size} bytes, but needs {needed}")));
        }
        // SAFETY: the layout fits, and the rest is passed on to the caller.
        Ok(unsafe { ViewMut::from_raw(self.data, layout.clone()) }?)
    }
}

pub fn bytes(layout: &Layout) -> usize {
    layout.shape().iter().product::<usize>() * layout.dtype().size()
}

fn next(buffers: &mut impl Iterator<Item = Buffer>) -> Result<Buffer> {
    buffers.next().ok_or_else(|| Refusal::Value("the call has too few buffers".into()))
}

impl Invocation {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let refusal = |error| Refusal::Value(format!("this is not an alignkit call: {error}"));
        let mut parsed: Self = serde_json::from_slice(text).map_err(refusal)?;
        // Version 0.1.0 gave this operation ten options, and told `return_posteriors` by a longer name.
        if parsed.name.starts_with("simple_rnnt_loss") && parsed.options.len() == 10 {
            parsed.options.insert(4, parsed.name.ends_with("_with_posteriors").into());
            parsed.name = "simple_rnnt_loss".into();
        }
        Ok(parsed)
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).expect("its keys are strings")
    }

    /// Takes the inputs and the batch from `arguments`. A plan looks at their layouts alone.
    ///
    /// # Safety
    /// The buffers stay allocated and unchanged while the views are read.
    pub unsafe fn plan(
        &self,
        arguments: &mut impl Iterator<Item = Buffer>,
    ) -> Result<(Box<dyn Operation>, Inputs<'static>, Batch<'static>)> {
        let (spec, planner) = specs::named(&self.name)?;
        // A program that an earlier version exported lacks the last inputs.
        let (of_inputs, of_batch) = self.present.split_at(self.present.len().saturating_sub(BATCH.len()));
        let mut present = of_inputs.iter().chain(std::iter::repeat(&false)).take(spec.inputs.len()).chain(of_batch);
        // SAFETY: passed on to the caller.
        let mut view =
            |input| (present.next() == Some(&true)).then(|| unsafe { next(arguments)?.input(input) }).transpose();
        let (mut inputs, mut batch) = (Inputs::default(), Batch::default());
        for input in spec.inputs {
            match view(input)? {
                Some(view) => inputs.0.push((input.name, view)),
                None if input.is_optional => {}
                None => return Err(Refusal::Type(format!("{} is None, but must be an array", input.name))),
            }
        }
        for (input, place) in
            BATCH.iter().zip([&mut batch.targets, &mut batch.logit_lengths, &mut batch.target_lengths])
        {
            *place = view(input)?;
        }
        Ok((planner(&inputs, &batch, &options::from_record(spec, &self.options, self.with_gradient)?)?, inputs, batch))
    }

    /// # Safety
    /// The buffers are on the back end's device, and stay allocated until its work has finished. Nothing else writes
    /// the arguments or touches the results meanwhile.
    pub unsafe fn run(&self, backend: &Backend, arguments: Vec<Buffer>, mut results: Vec<Buffer>) -> Result<()> {
        let mut arguments = arguments.into_iter();
        // SAFETY: passed on to the caller, here and below.
        unsafe {
            let (operation, inputs, batch) = self.plan(&mut arguments)?;
            let mut room = results.split_off(results.len().saturating_sub(2)).into_iter();
            let workspace = next(&mut room)?.result(operation.workspace_layout())?;
            let scratch = operation.scratch().map(|layouts| layouts[usize::from(self.wanted.is_some())]);
            let scratch = scratch.map(|layout| next(&mut room)?.result(layout)).transpose()?;
            let mut results = results.into_iter();
            let Some(wanted) = &self.wanted else {
                let outputs = operation.outputs().into_iter().map(|layout| next(&mut results)?.result(layout));
                let outputs = outputs.collect::<Result<_>>()?;
                return Ok(operation.run_forward(backend, Forward { inputs, batch, outputs, workspace, scratch })?);
            };
            let mut gradient = || next(&mut results).and_then(|it| it.gradient());
            let call = Backward {
                inputs: if self.inplace { Inputs::default() } else { inputs },
                upstreams: arguments.map(|buffer| buffer.view("the upstream gradient")).collect::<Result<_>>()?,
                gradients: wanted
                    .iter()
                    .map(|is_wanted| is_wanted.then(&mut gradient).transpose())
                    .collect::<Result<_>>()?,
                workspace,
                scratch,
            };
            Ok(operation.run_backward(backend, call)?)
        }
    }
}
