//! The launchers of the joiner's kernels.

mod geometry;
mod kernels;

use std::ops::Range;

pub(crate) use geometry::SCRATCH_SIZES;
pub(super) use kernels::variants;

use super::Cuda;
use super::arguments::AnyTensor;
use super::arguments::Strided;
use super::batch::{finish_kernel, prepare_kernel};
use super::constants::{TILE_ROWS, WARP};
use super::rnnt::{DeviceLattice, score_jumps, score_tensors, share_out, sweep_variant};
use super::runtime::kernel::Kernel;
use crate::ops::joint::{Joint, JointStages, Pass, Scratch};
use crate::ops::rnnt::{Classes, RowWeights, ScoreSink};
use crate::ops::workspace::Workspace;
use crate::{Device, Joiner, JoinerGradients, Result, View, ViewMut};
use geometry::{Geometry, Parts};
use kernels::{Backward, CopyArguments, DeviceJoiner, Form, Kernels, ScoreArguments, THREADS, UpstreamArguments};

/// One pass on one GPU.
struct Call<'a> {
    cuda: &'a Cuda,
    joint: &'a Joint,
    geometry: Geometry,
    kernels: Kernels,
    form: Form,
    parts: Parts,
    scratch: u64,
}

/// How a backward pass divides its work, and where it keeps a chunk's logits' gradients.
struct Chunking {
    splits: usize,
    tiles: usize,
    logit_gradient_data: u64,
}

impl<'a> Call<'a> {
    fn new(cuda: &'a Cuda, joint: &'a Joint, pass: Pass, scratch: &Scratch) -> Self {
        let geometry = Geometry::of(joint, scratch.tiles);
        let (kernels, form) = (Kernels::of(joint, cuda.gpu.target), Form::of(joint));
        let parts = Parts::new(joint, pass, scratch.tiles);
        Self { cuda, joint, geometry, kernels, form, parts, scratch: scratch.memory.as_view().as_ptr().addr() as u64 }
    }

    fn address(&self, part: &Range<usize>) -> u64 {
        if part.is_empty() { 0 } else { self.scratch + part.start as u64 }
    }

    fn addresses<const COUNT: usize>(&self, parts: &[Range<usize>; COUNT]) -> [u64; COUNT] {
        parts.each_ref().map(|part| self.address(part))
    }

    fn launch<A>(&self, kernel: &Kernel<A>, blocks: usize, arguments: &A) -> Result<()> {
        self.cuda.launch(kernel, blocks, kernel.variant.max_threads, arguments)
    }

    /// The blocks of a pass's product, which are all resident.
    fn product_blocks(&self, pass: Pass) -> Result<usize> {
        Ok(self.cuda.resident_blocks()? * self.kernels.blocks_each(pass))
    }

    /// These decide the order of the sums. They follow the whole GPU, so that a green context gives the same bits.
    fn chunking(&self, room: usize) -> Chunking {
        let Self { geometry, kernels, .. } = self;
        let blocks = self.cuda.multiprocessors() * kernels.blocks_each(Pass::Backward);
        let [hidden_data, logit_gradient_data, _] = self.addresses(&self.parts.chunk);
        let Some(class_groups) = kernels.few_groups else {
            let tiles = geometry.chunk_tiles(self.joint, room, kernels.group, blocks);
            return Chunking { splits: geometry.splits(kernels.group, blocks), tiles, logit_gradient_data };
        };
        let (offset, tiles) = geometry.few_chunk(room);
        let splits = geometry.few_splits(class_groups, blocks);
        Chunking { splits, tiles, logit_gradient_data: hidden_data + offset as u64 }
    }

    /// The blocks that give a warp to each row of the encoder and the predictor, and to `more`.
    fn row_blocks(&self, more: usize) -> usize {
        let batch = self.joint.lattice.batch();
        (batch.items * (batch.max_frames + self.joint.width) + more).div_ceil(THREADS as usize / WARP)
    }

    fn copy_inputs(&self, inputs: &Joiner<View>, workspace: &Workspace) -> Result<DeviceJoiner> {
        let joint = self.joint;
        let device_seed = inputs.seed.as_ref().filter(|seed| seed.layout().device() != Device::Cpu);
        let [encoder_data, predictor_data, weight_data, bias_data] = self.addresses(&self.parts.copies);
        let rows_between_gaps = if self.kernels.few_groups.is_some() { 2 } else { 4 };
        let joiner = DeviceJoiner {
            lattice: DeviceLattice::new(&joint.lattice, workspace),
            encoder_data,
            predictor_data,
            weight_data,
            bias_data,
            device_seed: device_seed.map_or(0, |seed| seed.as_ptr().addr() as u64),
            host_seed: inputs.host_seed(),
            keep_scale: joint.keep_scale(),
            negative_slope: joint.negative_slope,
            narrow_negative_slope: joint.negative_slope as f32,
            logit_scale: (joint.keep_scale() * std::f64::consts::LOG2_E) as f32,
            classes: joint.classes() as i32,
            blank: joint.lattice.vocabulary().blank as i32,
            depth: joint.depth as i32,
            class_atoms: self.geometry.class_atoms as i32,
            depth_atoms: self.geometry.depth_atoms as i32,
            activation: joint.activation as i32,
            drop_below: joint.dropout.map_or(0, |dropout| dropout.drop_below as i32),
            has_dropout: joint.dropout.is_some().into(),
            has_few_classes: self.kernels.few_groups.is_some().into(),
            gap_mask: !(rows_between_gaps - 1),
        };
        let [encoder, predictor, weight, bias] =
            inputs.each().map(|input| input.map(AnyTensor::from).unwrap_or_default());
        let arguments = CopyArguments {
            joiner,
            encoder,
            predictor,
            weight,
            bias,
            first_nodes: self.address(&self.parts.first_nodes),
            predictor_sums: self.address(&self.parts.sums[1]),
            is_tf32: self.kernels.is_tf32.into(),
        };
        self.launch(&self.kernels.copy(), self.row_blocks(self.geometry.padded_classes()), &arguments)?;
        Ok(joiner)
    }

    /// Writes the flows that the sweeps alone do not give, and returns the upstream gradient of any loss.
    fn take_weights(&self, weights: RowWeights, workspace: &Workspace) -> Result<Strided> {
        let lattice = &self.joint.lattice;
        let arcs = match weights {
            RowWeights::Given(arcs) => arcs,
            RowWeights::Posteriors { upstream, options, .. } => {
                return share_out(self.cuda, lattice, &options, workspace).map(|()| upstream.into());
            }
        };
        let [label_upstream, blank_upstream] = [&arcs.label, &arcs.blank].map(Strided::from);
        let arguments =
            UpstreamArguments { lattice: DeviceLattice::new(lattice, workspace), label_upstream, blank_upstream };
        for (kernel, threads) in self.kernels.upstream().iter().zip([lattice.batch().items, lattice.batch().nodes()]) {
            self.launch(kernel, threads.div_ceil(THREADS as usize), &arguments)?;
        }
        Ok(Strided::default())
    }
}

impl JointStages for Cuda {
    /// On a first step, compiles the kernels of both passes side by side, which takes as long as the slowest alone.
    fn load_joiner(&self, joint: &Joint) -> Result<()> {
        let (kernels, form) = (Kernels::of(joint, self.gpu.target), Form::of(joint));
        let score = || kernels.score(form).variant;
        let forward = || [prepare_kernel().variant, kernels.copy().variant, finish_kernel().variant];
        if !joint.with_gradient {
            return self.gpu.load_together(score(), forward);
        }
        self.gpu.load_together(kernels.chunks(form).variant, || {
            let sweep = joint.lattice.kept.beta.then(|| sweep_variant(&joint.lattice));
            let backward = kernels.live().into_iter().chain(kernels.results()).map(|kernel| kernel.variant);
            [score()].into_iter().chain(sweep).chain(forward()).chain(backward)
        })
    }

    fn score_joiner(
        &self,
        joint: &Joint,
        joiner: &Joiner<View>,
        sink: ScoreSink,
        scratch: Scratch,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let call = Call::new(self, joint, Pass::Forward, &scratch);
        let (first_nodes, [label_scores, blank_scores]) = (call.address(&call.parts.first_nodes), score_tensors(sink));
        let joiner = call.copy_inputs(joiner, workspace)?;
        call.launch(
            &call.kernels.score(call.form),
            call.product_blocks(Pass::Forward)?,
            &ScoreArguments { joiner, first_nodes, label_scores, blank_scores },
        )?;

        let lattice = &joint.lattice;
        if lattice.jumps.is_none() {
            return Ok(());
        }
        let logits = (Strided::default(), lattice.dtype.accumulator());
        score_jumps(self, lattice, logits, Classes::run(0..lattice.jump_count()), workspace)
    }

    fn joiner_gradients(
        &self,
        joint: &Joint,
        joiner: &Joiner<View>,
        weights: RowWeights,
        gradients: &mut JoinerGradients<ViewMut>,
        scratch: Scratch,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let call = Call::new(self, joint, Pass::Backward, &scratch);
        let Call { geometry, kernels, parts, .. } = &call;
        let Chunking { splits, tiles, logit_gradient_data } = call.chunking(scratch.tiles);
        let [encoder_gradient, predictor_gradient, weight_gradient, bias_gradient] =
            gradients.each_mut().map(|each| each.map(|each| each.as_view().into()).unwrap_or_default());
        let [words, group_starts, live_nodes, gains, summary] = call.addresses(&parts.live);
        let [hidden_data, _, sum_gains_data] = call.addresses(&parts.chunk);
        let [carry_data, predictor_sums_data, weight_sums_data, bias_sums_data] = call.addresses(&parts.sums);
        let (options, skip_nan) = weights.options();
        let arguments = Backward {
            joiner: call.copy_inputs(joiner, workspace)?,
            upstream: call.take_weights(weights, workspace)?,
            encoder_gradient,
            predictor_gradient,
            weight_gradient,
            bias_gradient,
            words,
            group_starts,
            live_nodes,
            gains,
            summary,
            hidden_data,
            logit_gradient_data,
            sum_gains_data,
            carry_data,
            predictor_sums_data,
            weight_sums_data,
            bias_sums_data,
            options: options.into(),
            has_bound: options.clamp.is_some().into(),
            skip_nan: skip_nan.into(),
            words_per_frame: geometry.words_per_frame as i32,
            word_count: geometry.words as i32,
            splits: splits as i32,
            chunk_rows: (tiles * TILE_ROWS) as i32,
        };
        let blocks = [geometry.frame_groups, 1, geometry.words / THREADS as usize + 1];
        kernels.live().iter().zip(blocks).try_for_each(|(kernel, blocks)| call.launch(kernel, blocks, &arguments))?;
        call.launch(&kernels.chunks(call.form), call.product_blocks(Pass::Backward)?, &arguments)?;

        let [layer, inputs] = [gradients.wants_layer(), gradients.wants_inputs()].map(usize::from);
        let layer_blocks = (joint.classes() * (joint.depth + 1)).div_ceil(THREADS as usize);
        let blocks = [layer * layer_blocks, inputs * call.row_blocks(0)];
        kernels.results().iter().zip(blocks).try_for_each(|(kernel, blocks)| call.launch(kernel, blocks, &arguments))
    }
}
