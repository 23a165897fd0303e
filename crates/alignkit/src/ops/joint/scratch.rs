//! Memory that one call uses and nothing keeps: copies of the inputs, and a chunk of nodes at a time.

use std::ops::Range;

use super::Joint;
use crate::ops::workspace::bind_bytes;
use crate::{Backend, DType, Error, Layout, Result, ViewMut};

/// A little under 256 MiB, which leaves room for the loss and an allocator's rounding.
const DEFAULT_BUDGET: usize = 255 << 20;
/// Parts start on a line of the cache.
const PART_ALIGNMENT: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pass {
    Forward,
    Backward,
}

/// Hands out consecutive parts of a scratch. Sizes saturate, and are then refused as too large.
#[derive(Default)]
pub(crate) struct Carver {
    pub bytes: usize,
}

impl Carver {
    /// A part of as many bytes as the product of `factors`.
    pub fn take(&mut self, factors: &[usize]) -> Range<usize> {
        let start = self.bytes;
        let end = start.saturating_add(factors.iter().copied().fold(1, usize::saturating_mul));
        self.bytes = end.checked_next_multiple_of(PART_ALIGNMENT).unwrap_or(usize::MAX);
        start..end
    }
}

/// What a back end needs for the joiner. A plan asks before there is a back end, so this depends on the device alone.
pub(crate) struct ScratchSizes {
    /// The bytes of a pass whose chunks have this many tiles.
    pub bytes: fn(&Joint, Pass, usize) -> usize,
    /// The tiles in a chunk, given the most that the budget allows.
    pub chunk_tiles: fn(&Joint, usize) -> Result<usize>,
}

/// The scratch of both passes.
#[derive(Clone, Debug)]
pub(super) struct ScratchPlan {
    /// The tiles of nodes in a chunk. How many nodes a tile has is the back end's choice.
    tiles: usize,
    forward: Layout,
    backward: Layout,
}

/// Memory that fits its plan.
pub(crate) struct Scratch<'a> {
    pub tiles: usize,
    pub memory: ViewMut<'a>,
}

impl ScratchPlan {
    /// With chunks as large as the budget allows and the back end can use.
    pub fn new(joint: &Joint, budget: Option<usize>) -> Result<Self> {
        let device = joint.lattice.batch().device;
        let sizes = Backend::scratch_sizes(device);
        let bytes = |pass, tiles| match pass {
            Pass::Backward if !joint.with_gradient => 0,
            _ => (sizes.bytes)(joint, pass, tiles),
        };
        let total = |tiles| {
            let scratch = bytes(Pass::Forward, tiles).max(bytes(Pass::Backward, tiles));
            scratch.saturating_add(joint.lattice.workspace.layout.count())
        };
        let least = total(1);
        let budget = budget.unwrap_or(DEFAULT_BUDGET.max(least.saturating_add(least / 3)));
        if budget < least {
            let problem = format!("is {budget}, but this problem needs at least {least}");
            return Err(Error::option("max_workspace_bytes", problem));
        }
        // The size grows with the tiles, but not in proportion.
        let (mut affordable, mut too_many) = (1, (sizes.chunk_tiles)(joint, usize::MAX)? + 1);
        while affordable + 1 < too_many {
            let middle = affordable.midpoint(too_many);
            (affordable, too_many) = if total(middle) <= budget { (middle, too_many) } else { (affordable, middle) };
        }
        let tiles = (sizes.chunk_tiles)(joint, affordable)?;
        let layout = |pass| Layout::contiguous(DType::U8, device, &[bytes(pass, tiles)]);
        Ok(Self { tiles, forward: layout(Pass::Forward)?, backward: layout(Pass::Backward)? })
    }

    pub fn layout(&self, pass: Pass) -> &Layout {
        if pass == Pass::Forward { &self.forward } else { &self.backward }
    }

    pub fn bind<'a>(&self, pass: Pass, memory: &'a mut ViewMut) -> Result<Scratch<'a>> {
        Ok(Scratch { tiles: self.tiles, memory: bind_bytes("scratch", memory, self.layout(pass))? })
    }
}
