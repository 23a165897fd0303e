//! The launchers of `align.cuh`.

use crate::cuda::Cuda;
use crate::cuda::arguments::Strided;
use crate::cuda::constants::{ALIGN_THREADS, TRACE_THREADS, WARP};
use crate::cuda::row_sum::{Mapping, THREADS};
use crate::cuda::runtime::kernel::{Kernel, Parameter, Variant};
use crate::cuda::runtime::mirror::device_structs;
use crate::ops::ctc::spec::{CURSORS, KEPT_ROWS, PATH, ROW_SUMS};
use crate::ops::ctc::{BLOCK_FRAMES, Level, Step};
use crate::ops::workspace::Workspace;
use crate::{AlignmentViews, CtcAlignPlan, DType, Result, View};

const HEADER: &str = "ctc/align.cuh";
/// A narrower tile recomputes more, but its steps are shorter. It serves while there are multiprocessors to spare.
const NARROW_TILE: usize = 2 * BLOCK_FRAMES;

device_structs! {
    /// `Aligner` in `viterbi.cuh`.
    #[derive(Clone, Copy)]
    struct Aligner {
        items: u64,
        labels: u64,
        columns: u64,
        frames_data: u64,
        cursors: u64,
        path: u64,
        scores: Strided,
        item_columns: i64,
        item_count: i32,
        max_frames: i32,
        classes: i32,
        blank: i32,
    }

    #[derive(Default)]
    struct RowAddress {
        offset: i64,
        level: i32,
        width: i32,
    }
}

fn address(level: &Level, row: usize) -> RowAddress {
    RowAddress { offset: level.row(row).start as i64, level: level.index as i32, width: level.width as i32 }
}

device_structs! {
    struct ReadFramesArguments {
        aligner: Aligner,
        is_fused: i64,
    }

    struct OpenArguments {
        aligner: Aligner,
        row: RowAddress,
        parent: RowAddress,
        has_parent: i32,
        blocks_per_item: i32,
    }

    struct AdvanceArguments {
        aligner: Aligner,
        from: RowAddress,
        to: RowAddress,
        trellis: Strided,
        backpointers: Strided,
        start: i32,
        end: i32,
        goal: i32,
        tiles: i32,
    }

    struct ConcludeArguments {
        aligner: Aligner,
        row: RowAddress,
        score: Strided,
    }

    struct TraceArguments {
        aligner: Aligner,
        first_row: RowAddress,
        start: i32,
        end: i32,
    }

    struct DescribeArguments {
        aligner: Aligner,
        labels: Strided,
        frame_scores: Strided,
        starts: Strided,
        ends: Strided,
        max_labels: i32,
        length: i32,
    }

    struct ClearTrellisArguments {
        trellis: Strided,
        backpointers: Strided,
        count: i64,
        frames: i64,
        states: i64,
    }
}

/// The kernels for one storage type.
#[derive(Clone, Copy)]
struct Kernels(DType);

impl Kernels {
    fn read_frames(self, mapping: Mapping) -> Kernel<ReadFramesArguments> {
        mapping.kernel(HEADER, "align_read_frames", self.0)
    }

    fn open(self) -> Kernel<OpenArguments> {
        Kernel::new(HEADER, "align_open", &[], THREADS)
    }

    fn advance(self, has_trellis: bool) -> Kernel<AdvanceArguments> {
        Kernel::new(
            HEADER,
            "align_advance",
            &[Parameter::Type(self.0), Parameter::Number(has_trellis.into())],
            ALIGN_THREADS,
        )
    }

    fn conclude(self) -> Kernel<ConcludeArguments> {
        Kernel::new(HEADER, "align_conclude", &[Parameter::Type(self.0.accumulator())], THREADS)
    }

    fn trace(self) -> Kernel<TraceArguments> {
        Kernel::new(HEADER, "align_trace", &[Parameter::Type(self.0)], TRACE_THREADS)
    }

    fn describe(self) -> Kernel<DescribeArguments> {
        Kernel::new(HEADER, "align_describe", &[Parameter::Type(self.0)], THREADS)
    }

    fn clear_trellis(self) -> Kernel<ClearTrellisArguments> {
        Kernel::new(HEADER, "align_clear_trellis", &[Parameter::Type(self.0.accumulator())], THREADS)
    }
}

pub(super) fn variants() -> impl Iterator<Item = Variant> {
    DType::FLOATS.map(Kernels).into_iter().flat_map(|kernels| {
        Mapping::ALL.map(|mapping| kernels.read_frames(mapping).variant).into_iter().chain([
            kernels.open().variant,
            kernels.advance(false).variant,
            kernels.advance(true).variant,
            kernels.conclude().variant,
            kernels.trace().variant,
            kernels.describe().variant,
            kernels.clear_trellis().variant,
        ])
    })
}

/// The threads of a tile, and the tiles of each item.
fn tiling(width: usize, items: usize, multiprocessors: usize) -> (usize, usize) {
    let tiles = |threads: usize| 1 + width.saturating_sub(threads).div_ceil(threads - BLOCK_FRAMES);
    let threads = if items * tiles(NARROW_TILE) <= multiprocessors { NARROW_TILE } else { ALIGN_THREADS as usize };
    (threads.min(width.next_multiple_of(WARP)), tiles(threads))
}

pub(super) fn align(
    cuda: &Cuda,
    plan: &CtcAlignPlan,
    scores: &View,
    outputs: &AlignmentViews,
    workspace: &Workspace,
) -> Result<()> {
    let (batch, kernels) = (plan.batch(), Kernels(plan.scores.dtype()));
    let (items, vocabulary, blocks) =
        (batch.items, batch.vocabulary(), |threads: usize| threads.div_ceil(THREADS as usize));
    let [columns, frames_data, cursors, path] = workspace.regions([&KEPT_ROWS, &ROW_SUMS, &CURSORS, &PATH]);
    let aligner = Aligner {
        items: workspace.address(&plan.workspace.items),
        labels: workspace.address(&plan.workspace.labels),
        columns,
        frames_data,
        cursors,
        path,
        scores: scores.into(),
        item_columns: plan.schedule.columns() as i64,
        item_count: items as i32,
        max_frames: batch.max_frames as i32,
        classes: vocabulary.classes as i32,
        blank: vocabulary.blank as i32,
    };
    let mapping = Mapping::choose(kernels.0, vocabulary.classes);
    let arguments = ReadFramesArguments { aligner, is_fused: plan.fused_log_softmax.into() };
    cuda.launch(&kernels.read_frames(mapping), mapping.blocks_of_one_pass(batch.nodes()), THREADS, &arguments)?;

    let trellis = outputs.trellis.as_ref().map(|trellis| [trellis.scores.as_view(), trellis.backpointers.as_view()]);
    if let Some(trellis) = trellis {
        let layout = trellis[0].layout();
        let [count, frames, states] = [layout.count(), layout.shape()[1], layout.shape()[2]].map(|size| size as i64);
        let [trellis, backpointers] = trellis.map(Strided::from);
        let arguments = ClearTrellisArguments { trellis, backpointers, count, frames, states };
        cuda.launch(&kernels.clear_trellis(), blocks(layout.count()), THREADS, &arguments)?;
    }

    plan.schedule.run(|step| match step {
        Step::Open { level, parent } => {
            let (has_parent, per_item) = (parent.is_some().into(), blocks(level.pitch()));
            let parent = parent.map(|(parent, row)| address(parent, row)).unwrap_or_default();
            let arguments =
                OpenArguments { aligner, row: address(level, 0), parent, has_parent, blocks_per_item: per_item as i32 };
            cuda.launch(&kernels.open(), items * per_item, THREADS, &arguments)
        }
        Step::Advance { level, from, to, frames, goal } => {
            let ((threads, tiles), trellis) =
                (tiling(level.width, items, cuda.multiprocessors()), trellis.filter(|_| level.index == 0));
            let [scores, backpointers] = trellis.map(|trellis| trellis.map(Strided::from)).unwrap_or_default();
            let arguments = AdvanceArguments {
                aligner,
                from: address(level, from),
                to: address(level, to),
                trellis: scores,
                backpointers,
                start: frames.start as i32,
                end: frames.end as i32,
                goal: goal as i32,
                tiles: tiles as i32,
            };
            cuda.launch(&kernels.advance(trellis.is_some()), items * tiles, threads as u32, &arguments)
        }
        Step::Conclude { level, row } => {
            let arguments =
                ConcludeArguments { aligner, row: address(level, row), score: outputs.score.as_view().into() };
            cuda.launch(&kernels.conclude(), blocks(items), THREADS, &arguments)
        }
        Step::Trace { level, frames } => {
            let arguments = TraceArguments {
                aligner,
                first_row: address(level, 0),
                start: frames.start as i32,
                end: frames.end as i32,
            };
            cuda.launch(&kernels.trace(), items, TRACE_THREADS, &arguments)
        }
    })?;

    let max_labels = outputs.starts.layout().shape()[1];
    let length = max_labels.max(batch.max_frames);
    let [labels, frame_scores, starts, ends] =
        [&outputs.labels, &outputs.frame_scores, &outputs.starts, &outputs.ends].map(|output| output.as_view().into());
    let arguments = DescribeArguments {
        aligner,
        labels,
        frame_scores,
        starts,
        ends,
        max_labels: max_labels as i32,
        length: length as i32,
    };
    cuda.launch(&kernels.describe(), blocks(items * length), THREADS, &arguments)
}
