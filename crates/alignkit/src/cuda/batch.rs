//! The launchers of `batch.cuh`.

use super::Cuda;
use super::arguments::Strided;
use super::constants::{REDUCE_THREADS, UPLOAD_VALUES, WARP};
use super::runtime::kernel::{Kernel, Variant};
use crate::bookkeeping::batch::{check, is_on_host};
use crate::cuda::runtime::mirror::device_structs;
use crate::ops::BatchStages;
use crate::ops::batch::Packing;
use crate::ops::item::Item;
use crate::ops::rnnt::Classes;
use crate::ops::workspace::Workspace;
use crate::{Batch, DType, LossOptions, Reduction, Result, TargetShape, View, ViewMut};

const HEADER: &str = "batch.cuh";
const THREADS: u32 = 128;
/// With packed input every warp sums all the lengths, so their number is bounded.
const MAX_PREPARE_WARPS: usize = 1024;

device_structs! {
    struct UploadArguments {
        to: u64,
        count: i64,
        values: [i32; UPLOAD_VALUES],
    }

    #[derive(Default)]
    pub(super) struct Indices {
        tensor: Strided,
        is_64_bit: i64,
    }
}

impl Indices {
    pub fn on_device(view: &View) -> Self {
        Self { tensor: view.into(), is_64_bit: (view.layout().dtype() == DType::I64).into() }
    }

    /// Those at this index of a third axis.
    pub fn at_depth(mut self, index: i64) -> Self {
        let bytes = if self.is_64_bit == 0 { size_of::<i32>() } else { size_of::<i64>() };
        self.tensor.data = self.tensor.data.wrapping_add_signed(index * self.tensor.strides[2] * bytes as i64);
        self
    }

    fn uploaded(data: u64, strides: [i64; 3]) -> Self {
        Self { tensor: Strided { data, strides }, is_64_bit: 0 }
    }
}

device_structs! {
    pub(super) struct PrepareArguments {
        items: u64,
        labels: u64,
        targets: Indices,
        logit_lengths: Indices,
        target_lengths: Indices,
        packed_rows: i64,
        concatenated_labels: i64,
        padded_nodes: i64,
        padded_labels: i64,
        ignored: i64,
        drops: i32,
        allows_blank_label: i32,
        is_normalised: i32,
        may_lack_start: i32,
        item_count: i32,
        items_per_warp: i32,
        max_frames: i32,
        max_labels: i32,
        classes: i32,
        blank: i32,
        big_blanks: Classes,
    }

    pub(super) struct FinishArguments {
        items: u64,
        mailbox: u64,
        loss: Strided,
        item_count: i32,
        reduction: i32,
        zero_infinity: i32,
        is_f64: i32,
    }
}

fn upload_kernel() -> Kernel<UploadArguments> {
    Kernel::new(HEADER, "upload", &[], THREADS)
}

pub(super) fn prepare_kernel() -> Kernel<PrepareArguments> {
    Kernel::new(HEADER, "prepare", &[], THREADS)
}

pub(super) fn finish_kernel() -> Kernel<FinishArguments> {
    Kernel::new(HEADER, "finish", &[], REDUCE_THREADS)
}

pub(super) fn variants() -> [Variant; 3] {
    [upload_kernel().variant, prepare_kernel().variant, finish_kernel().variant]
}

impl Cuda {
    /// Queues a copy of `values` to `to`, a part of the workspace with room for them.
    fn upload(&self, values: &[i32], to: u64) -> Result<()> {
        for (chunk, to) in values.chunks(UPLOAD_VALUES).zip((to..).step_by(size_of::<[i32; UPLOAD_VALUES]>())) {
            let mut arguments = UploadArguments { to, count: chunk.len() as i64, values: [0; UPLOAD_VALUES] };
            arguments.values[..chunk.len()].copy_from_slice(chunk);
            self.launch(&upload_kernel(), 1, THREADS, &arguments)?;
        }
        Ok(())
    }

    /// The batch's targets and lengths on the GPU. What is on the host is checked here, where looking is free.
    fn stage(&self, batch: &Batch, workspace: &Workspace) -> Result<(Indices, [Indices; 2])> {
        let plan = workspace.plan;
        let host_lengths = check(&plan.batch, batch, |_, _| ())?;
        let (staged_lengths, mut staged) = (workspace.address(&plan.staged_lengths), Vec::new());
        let mut lengths = [Indices::default(), Indices::default()];
        for (which, view) in [&batch.logit_lengths, &batch.target_lengths].into_iter().enumerate() {
            lengths[which] = match (view, &host_lengths[which]) {
                (None, _) => continue,
                (Some(view), None) => Indices::on_device(view),
                (Some(_), Some(values)) => {
                    let address = staged_lengths + size_of_val(&staged[..]) as u64;
                    staged.extend_from_slice(values);
                    Indices::uploaded(address, [1, 0, 0])
                }
            };
        }
        self.upload(&staged, staged_lengths)?;

        let targets = match plan.batch.vocabulary.zip(batch.targets.as_ref()) {
            None => Indices::default(),
            Some((vocabulary, targets)) if is_on_host(targets) => {
                let narrow = |offset| match targets.integer(offset) {
                    value if vocabulary.drops(value) => vocabulary.blank as i32,
                    value => value.clamp(i32::MIN.into(), i32::MAX.into()) as i32,
                };
                let address = workspace.address(&plan.labels);
                self.upload(&targets.layout().offsets().map(narrow).collect::<Vec<_>>(), address)?;
                Indices::uploaded(address, [targets.layout().shape().get(1).map_or(1, |&labels| labels as i64), 1, 0])
            }
            Some((_, targets)) => Indices::on_device(targets),
        };
        Ok((targets, lengths))
    }

    /// Waits for the items, and returns the first bad one's fault.
    pub(super) fn raise_fault(&self, workspace: &Workspace) -> Result<()> {
        let mut items = vec![Item::default(); workspace.plan.batch.items];
        // SAFETY: the stream is this GPU's, and the workspace has this many items.
        unsafe {
            self.gpu.context.download(
                self.stream,
                workspace.address(&workspace.plan.items),
                bytemuck::cast_slice_mut(&mut items),
            )
        }?;
        items.iter().find_map(|item| item.fault.fault()).map_or(Ok(()), |fault| Err(fault.into()))
    }
}

impl BatchStages for Cuda {
    fn prepare(&self, batch: &Batch, workspace: &mut Workspace) -> Result<()> {
        let (targets, [logit_lengths, target_lengths]) = self.stage(batch, workspace)?;
        let plan = &workspace.plan.batch;
        let packed_rows = if let Packing::Packed { rows } = plan.packing { rows as i64 } else { -1 };
        let (concatenated_labels, padded_labels) = match plan.vocabulary.map(|vocabulary| vocabulary.targets) {
            Some(TargetShape::Concatenated { total, .. }) => (total as i64, 0),
            targets => (-1, targets.map_or(0, TargetShape::longest) as i64),
        };
        let ignored = plan.vocabulary.and_then(|vocabulary| vocabulary.ignored);
        let items_per_warp = plan.items.div_ceil(MAX_PREPARE_WARPS).max(1);
        let arguments = PrepareArguments {
            items: workspace.address(&workspace.plan.items),
            labels: workspace.address(&workspace.plan.labels),
            targets,
            logit_lengths,
            target_lengths,
            packed_rows,
            concatenated_labels,
            padded_nodes: plan.item_room().unwrap_or(0) as i64,
            padded_labels,
            ignored: ignored.unwrap_or_default(),
            drops: ignored.is_some().into(),
            allows_blank_label: plan.vocabulary.is_some_and(|vocabulary| vocabulary.allows_blank_label).into(),
            is_normalised: plan.vocabulary.is_some_and(|vocabulary| vocabulary.is_normalised).into(),
            may_lack_start: plan.may_lack_start().into(),
            item_count: plan.items as i32,
            items_per_warp: items_per_warp as i32,
            max_frames: plan.max_frames as i32,
            max_labels: plan.max_labels as i32,
            classes: plan.vocabulary.map_or(0, |vocabulary| vocabulary.classes as i32),
            blank: plan.vocabulary.map_or(0, |vocabulary| vocabulary.blank as i32),
            big_blanks: plan.vocabulary.map(|vocabulary| vocabulary.big_blanks).unwrap_or_default(),
        };
        let blocks = plan.items.div_ceil(items_per_warp * THREADS as usize / WARP);
        self.launch(&prepare_kernel(), blocks, THREADS, &arguments)?;
        if self.validate { self.raise_fault(workspace) } else { Ok(()) }
    }

    fn finish(&self, loss: Option<(&LossOptions, &mut ViewMut)>, workspace: &mut Workspace) -> Result<()> {
        self.launch(&finish_kernel(), 1, REDUCE_THREADS, &FinishArguments::new(self, loss, workspace))
    }
}

impl FinishArguments {
    pub fn new(cuda: &Cuda, loss: Option<(&LossOptions, &mut ViewMut)>, workspace: &Workspace) -> Self {
        let options = loss.as_ref().map(|(options, _)| **options);
        let loss = loss.as_ref().map(|(_, loss)| loss.as_view());
        Self {
            items: workspace.address(&workspace.plan.items),
            mailbox: cuda.gpu.mailbox.device_address,
            loss: loss.map(Strided::from).unwrap_or_default(),
            item_count: workspace.plan.batch.items as i32,
            reduction: options.map_or(Reduction::None, |options| options.reduction) as i32,
            zero_infinity: options.is_some_and(|options| options.zero_infinity).into(),
            is_f64: loss.is_some_and(|loss| loss.layout().dtype() == DType::F64).into(),
        }
    }
}
