//! The mirrors of `lattice.cuh` and its parts.

use crate::cuda::arguments::Divisor;
use crate::cuda::runtime::mirror::{device_structs, mirror};
use crate::cuda::short_rows::{ShortRows, ShortShape};
use crate::ops::batch::Packing;
use crate::ops::rnnt::spec::{ALPHA, ARCS, BAND_STARTS, BETA, JUMP_SCORES, RECORDS, ROW_SUMS, WINDOWS};
use crate::ops::rnnt::{ArcModifiers, Lattice};
use crate::ops::workspace::Workspace;
use crate::{GradientOptions, Topology, View};

mirror!(ArcModifiers { delay_penalty });

device_structs! {
    #[derive(Clone, Copy)]
    pub(super) struct Addressing {
        items: u64,
        band_starts: u64,
        windows: u64,
        rows: i64,
        nodes: i64,
        row_frames: Divisor,
        row_columns: Divisor,
        item_count: i32,
        max_frames: i32,
        padded_width: i32,
        band: i32,
    }

    #[derive(Clone, Copy)]
    struct DeviceTopology {
        skew: i32,
        pays_blank: i32,
        jump_count: i32,
        are_durations: i32,
    }

    #[derive(Clone, Copy)]
    pub(in crate::cuda) struct DeviceLattice {
        base: Addressing,
        labels: u64,
        arcs_data: u64,
        alpha_data: u64,
        beta_data: u64,
        row_sums_data: u64,
        jump_scores_data: u64,
        records_data: u64,
        topology: DeviceTopology,
        modifiers: ArcModifiers,
    }

    /// `GradientOptions` in `row_rule.cuh`.
    #[derive(Clone, Copy)]
    pub(in crate::cuda) struct DeviceGradientOptions {
        bound: f64,
        label_boost: f64,
        skip_below: f64,
    }
}

impl From<GradientOptions> for DeviceGradientOptions {
    fn from(GradientOptions { clamp, fastemit_lambda, skip_below }: GradientOptions) -> Self {
        Self { bound: clamp.unwrap_or(f64::INFINITY), label_boost: 1.0 + fastemit_lambda, skip_below }
    }
}

/// The form of the kernels for short rows, where those take the lattice's logits. Both passes must make the same
/// choice, since only the other kernels keep row sums.
pub(super) fn short_rows(lattice: &Lattice) -> Option<ShortRows> {
    let is_plain =
        lattice.kept.lattice && lattice.normaliser.reads_row() && !lattice.goes_by_moves() && lattice.band.is_none();
    ShortRows::choose(lattice.dtype, lattice.vocabulary().classes).filter(|_| is_plain)
}

/// A block's tiles are a frame apart, which puts their nodes side by side in the lattice.
pub(super) fn tiles(lattice: &Lattice, logits: &View, gradient: Option<&View>) -> ShortShape {
    ShortShape::of(logits, gradient, lattice.rows(), lattice.vocabulary().classes, lattice.batch().max_labels)
}

impl Addressing {
    pub fn new(lattice: &Lattice, workspace: &Workspace) -> Self {
        let (batch, [band_starts, windows]) = (lattice.batch(), workspace.regions([&BAND_STARTS, &WINDOWS]));
        let padded_width = if let Packing::Padded { width } = batch.packing { width } else { 0 };
        let items = workspace.address(&workspace.plan.items);
        Self {
            items,
            band_starts,
            // Kernels tell windows by their address, which those of a batch without labels would lack.
            windows: if windows == 0 && batch.windows.is_some() { items } else { windows },
            rows: lattice.rows() as i64,
            nodes: batch.nodes() as i64,
            row_frames: Divisor::of(batch.max_frames),
            row_columns: Divisor::of(lattice.band.map_or(padded_width, |band| band.columns)),
            item_count: batch.items as i32,
            max_frames: batch.max_frames as i32,
            padded_width: padded_width as i32,
            band: lattice.band.map_or(0, |band| band.columns as i32),
        }
    }
}

impl DeviceLattice {
    pub fn new(lattice: &Lattice, workspace: &Workspace) -> Self {
        let [arcs_data, alpha_data, beta_data, row_sums_data, jump_scores_data, records_data] =
            workspace.regions([&ARCS, &ALPHA, &BETA, &ROW_SUMS, &JUMP_SCORES, &RECORDS]);
        Self {
            base: Addressing::new(lattice, workspace),
            labels: workspace.address(&workspace.plan.labels),
            arcs_data,
            alpha_data,
            beta_data,
            row_sums_data,
            jump_scores_data,
            records_data,
            topology: DeviceTopology {
                skew: (lattice.topology == Topology::Regular).into(),
                pays_blank: (lattice.topology == Topology::Constrained).into(),
                jump_count: lattice.jump_count() as i32,
                are_durations: lattice.has_durations().into(),
            },
            modifiers: lattice.modifiers,
        }
    }
}
