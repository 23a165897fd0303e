//! The additive joiner on the reference's lattice. Its source is the CPU's, in f64 on one thread,
//! and forms the logits of every node.

use std::num::NonZeroUsize;

use super::Reference;
use crate::cpu::Cpu;
use crate::ops::pruned::{Additive, AdditiveStages};
use crate::ops::workspace::Workspace;
use crate::{Addends, Result, View, ViewMut};

impl AdditiveStages for Reference {
    fn score_addends(&self, additive: &Additive, addends: &Addends<View>, workspace: &mut Workspace) -> Result<()> {
        Cpu::new(NonZeroUsize::MIN).score_addends_for::<f64>((self, false), additive, addends, workspace)
    }

    fn addend_gradients(
        &self,
        additive: &Additive,
        addends: &Addends<View>,
        upstream: &View,
        gradients: &mut Addends<ViewMut>,
        workspace: &mut Workspace,
    ) -> Result<()> {
        Cpu::new(NonZeroUsize::MIN).addend_gradients_for::<f64>(
            (self, false),
            additive,
            (addends, upstream),
            gradients,
            workspace,
        )
    }
}
