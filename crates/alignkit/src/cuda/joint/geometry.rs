//! How the joiner's sizes map onto the kernels' atoms and tiles (`atom.cuh`), and where its scratch is.
//!
//! A plan cannot ask a GPU anything, so it makes the room that an H100 needs. A launch then chooses its chunks and
//! splits within that room, for the GPU that it has.

use std::ops::Range;

use crate::cuda::constants::{MARK_FRAMES, ROW_GAP, TILE_ROWS, WARP};
use crate::ops::joint::{Carver, Joint, Pass, ScratchSizes};
use crate::{DType, Error, Result};

/// The depths, in atoms, for which Hopper keeps a tile's half-precision activations in registers.
pub(super) const RESIDENT_DEPTHS: [usize; 6] = [2, 4, 5, 6, 8, 10];
/// The classes of which a lane has an octet.
pub(super) const CLASS_GROUP: usize = 32;
/// The most atoms of columns that a task of `products.cuh` has registers for on Hopper.
const MAX_PIECES: usize = 5;
/// The multiprocessors that a plan makes room for.
const PLANNED_MULTIPROCESSORS: usize = 132;
/// A split of the layer's product is not worth its accumulators with fewer nodes.
const MIN_SPLIT_NODES: usize = 512;
/// Kernels count nodes in 32 bits, with room for a chunk past the last. So many fill 40 GiB.
const MAX_NODES: usize = 1 << 30;
/// `gather.cuh` counts a chunk's vectors in 32 bits.
const MAX_HIDDEN_BYTES: usize = 16 << 30;

#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub dtype: DType,
    /// An atom's side.
    pub side: usize,
    pub class_atoms: usize,
    pub depth_atoms: usize,
    pub words_per_frame: usize,
    pub words: usize,
    /// The groups of frames that `live.cuh` counts in. One more frame follows the batch's last.
    pub frame_groups: usize,
    /// The most splits of the layer's product that there are accumulators for.
    pub max_splits: usize,
}

/// What a block of `products.cuh` takes at once.
#[derive(Clone, Copy)]
pub(super) struct Group {
    pub tiles: usize,
    pub pieces: usize,
}

/// The atoms that a depth is padded to.
pub(super) fn depth_atoms(dtype: DType, depth: usize) -> usize {
    let slabs = depth.div_ceil(64).max(1);
    match dtype.size() {
        2 => RESIDENT_DEPTHS.into_iter().find(|&atoms| atoms >= slabs).unwrap_or(slabs),
        _ => 2 * slabs,
    }
}

/// The atoms of columns in a task of `products.cuh`.
pub(super) fn pieces(dtype: DType, depth_atoms: usize, has_warpgroups: bool) -> usize {
    match dtype {
        DType::F16 | DType::BF16 if has_warpgroups => depth_atoms.div_ceil(depth_atoms.div_ceil(MAX_PIECES)),
        DType::F32 => 4,
        _ => 2,
    }
}

impl Geometry {
    /// With room for chunks of `tiles`.
    pub fn of(joint: &Joint, tiles: usize) -> Self {
        let (dtype, batch) = (joint.lattice.dtype, joint.lattice.batch());
        let (side, depth_atoms) = (if dtype.size() == 2 { 64 } else { 32 }, depth_atoms(dtype, joint.depth));
        let words_per_frame = joint.width.div_ceil(WARP);
        let words = (batch.items * batch.max_frames).saturating_mul(words_per_frame);
        let frame_groups = batch.items * batch.max_frames / MARK_FRAMES + 1;
        let class_atoms = joint.classes().div_ceil(side);
        let mut geometry =
            Self { dtype, side, class_atoms, depth_atoms, words_per_frame, words, frame_groups, max_splits: 1 };
        // One wave of tasks, or two if one would leave many multiprocessors idle.
        let (groups, blocks) = (geometry.layer_groups(geometry.planned_group(joint)), PLANNED_MULTIPROCESSORS);
        let waves = if blocks % groups > blocks / 5 { 2 } else { 1 };
        geometry.max_splits = (waves * blocks / groups).min(batch.nodes() / MIN_SPLIT_NODES).min(tiles).max(1);
        geometry
    }

    fn planned_group(&self, joint: &Joint) -> Group {
        Group { tiles: if joint.allows_tf32 { 2 } else { 1 }, pieces: pieces(self.dtype, self.depth_atoms, true) }
    }

    /// The groups of one split of the layer's product.
    fn layer_groups(&self, group: Group) -> usize {
        self.padded_classes().div_ceil(group.tiles * TILE_ROWS) * self.depth_atoms.div_ceil(group.pieces)
    }

    /// The fewest splits with which `blocks` finish the layer's product soonest: in the fewest waves for each split.
    pub fn splits(&self, group: Group, blocks: usize) -> usize {
        let waves = |splits: usize| (splits * self.layer_groups(group)).div_ceil(blocks);
        (1..=self.max_splits).min_by(|&a, &b| (waves(a) * b).cmp(&(waves(b) * a))).unwrap_or(1)
    }

    /// The tiles in a chunk: at most `room`, and whole waves of the sums' product unless one chunk takes all nodes.
    pub fn chunk_tiles(&self, joint: &Joint, room: usize, group: Group, blocks: usize) -> usize {
        let batch = joint.lattice.batch();
        let all = batch.nodes().max(batch.items * joint.width).div_ceil(TILE_ROWS).max(1);
        let wave = (blocks / self.depth_atoms.div_ceil(group.pieces)).max(1) * group.tiles;
        if room >= all || room < wave { room.min(all) } else { room / wave * wave }
    }

    /// With few classes, the splits that give each of `blocks` one task of the layer's product.
    pub fn few_splits(&self, class_groups: usize, blocks: usize) -> usize {
        (blocks / (class_groups * self.depth_atoms)).clamp(1, self.max_splits)
    }

    /// With few classes no activations are stored. Their room of `tiles` then takes the transposed weight, and from
    /// the returned offset on the logits' gradients of the returned number of tiles.
    pub fn few_chunk(&self, tiles: usize) -> (usize, usize) {
        let weight_bytes = self.depth_atoms * self.side * self.side * self.dtype.size();
        (weight_bytes, tiles * self.depth_atoms - (self.depth_atoms * self.side).div_ceil(TILE_ROWS))
    }

    pub fn padded_classes(&self) -> usize {
        self.class_atoms * self.side
    }
}

pub(crate) const SCRATCH_SIZES: ScratchSizes =
    ScratchSizes { bytes: |joint, pass, tiles| Parts::new(joint, pass, tiles).bytes, chunk_tiles };

/// The tiles that a chunk has room for, which are at most `affordable`.
fn chunk_tiles(joint: &Joint, affordable: usize) -> Result<usize> {
    let batch = joint.lattice.batch();
    let nodes = batch.all_nodes().max(batch.items * joint.width);
    if nodes > MAX_NODES {
        let problem = format!("and predictor make {nodes} nodes with their padding, but a GPU's limit is {MAX_NODES}");
        return Err(Error::shape("encoder", problem));
    }
    let affordable = affordable.min(MAX_HIDDEN_BYTES / (TILE_ROWS * (joint.depth + 128) * size_of::<f64>())).max(1);
    let geometry = Geometry::of(joint, affordable);
    Ok(geometry.chunk_tiles(joint, affordable, geometry.planned_group(joint), PLANNED_MULTIPROCESSORS))
}

/// The parts of a scratch. `joiner.cuh` and `backward.cuh` describe them; a pass's unused ones are empty.
pub(super) struct Parts {
    /// The encoder, the predictor, the weight and the bias.
    pub(super) copies: [Range<usize>; 4],
    pub(super) first_nodes: Range<usize>,
    /// From `words` to `summary`.
    pub(super) live: [Range<usize>; 5],
    /// The activations, the logits' gradients, and the rows' gains.
    pub(super) chunk: [Range<usize>; 3],
    /// The carry, and the sums of the predictor, the weight and the bias.
    pub(super) sums: [Range<usize>; 4],
    pub bytes: usize,
}

impl Parts {
    pub fn new(joint: &Joint, pass: Pass, tiles: usize) -> Self {
        let (geometry, batch) = (Geometry::of(joint, tiles), joint.lattice.batch());
        let (classes, depth, splits) =
            (geometry.padded_classes(), geometry.depth_atoms * geometry.side, geometry.max_splits);
        let (size, real) = (geometry.dtype.size(), geometry.dtype.accumulator().size());
        let (frames, columns) = (batch.items * batch.max_frames, batch.items * joint.width);
        let pitch = depth + if size == 2 { ROW_GAP } else { 0 };
        let mut carver = Carver::default();
        let copies = [[frames, pitch, size], [columns, pitch, size], [classes, depth, size], [classes, 1, real]]
            .map(|factors| carver.take(&factors));
        let backward = usize::from(pass == Pass::Backward);
        let first_nodes = carver.take(&[1 - backward, batch.items + 1, size_of::<i32>()]);
        let mut take = |[count, each, bytes]: [usize; 3]| carver.take(&[backward, count, each, bytes]);
        let words = geometry.words.saturating_add(1);
        let live =
            [[words, 2, 4], [geometry.frame_groups, 1, 4], [batch.nodes(), 1, 4], [batch.items, 3, 8], [1, 3, 8]]
                .map(&mut take);
        let chunk =
            [[depth, size], [classes, size], [1, real]].map(|[each, bytes]| take([tiles * TILE_ROWS, each, bytes]));
        let sums = [[2, depth, real], [columns, depth, real], [splits * classes, depth, real], [splits, classes, real]]
            .map(take);
        Self { copies, first_nodes, live, chunk, sums, bytes: carver.bytes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_fill_the_multiprocessors_that_there_are() {
        // V=500 and D=512 make 8 groups a split.
        let geometry = Geometry {
            dtype: DType::F16,
            side: 64,
            class_atoms: 8,
            depth_atoms: 8,
            words_per_frame: 0,
            words: 0,
            frame_groups: 1,
            max_splits: 16,
        };
        let splits = |blocks| geometry.splits(Group { tiles: 2, pieces: 2 }, blocks);
        // An H100, an A100, an L4, and a GPU too large for the room.
        assert_eq!([132, 108, 58, 188].map(splits), [16, 13, 7, 16]);
    }
}
