//! The tensors that groups share, and what is known of each so far.

use std::collections::HashMap;

use argtape_flow::{AccessIx, GroupIx, TaskIx};
use argtape_numeric::Deviation;
use argtape_render::reason::Jump;

use super::inputs::Inputs;
use crate::diff::shared::{Settled, Shared};

/// A shared tensor, and what its members so far were handed.
pub(super) struct Judged<'a> {
    /// The run that has the group, and the group.
    pub group: (usize, GroupIx),
    pub shared: Shared<'a>,
    pub settled: Settled,
    /// The member at which it was first compared.
    pub first: AccessIx,
    /// The largest rounding in any member's inputs, and that member's inputs.
    pub incoming: Deviation,
    pub noisiest: Option<(TaskIx, Inputs)>,
    /// The members whose inputs may differ by more than rounding.
    pub unsound: Vec<(TaskIx, Inputs)>,
    /// A member that only one run has.
    pub has_unpaired: bool,
    /// It differs only because its members turned rounding into steps, and is this far apart.
    pub stepped: Option<(Jump, Deviation)>,
}

#[derive(Default)]
pub(super) struct Groups<'a> {
    /// In the order of their first members.
    pub judged: Vec<Judged<'a>>,
    /// By the run that has the group, the group, and the number of the view in A.
    pub places: HashMap<(usize, GroupIx, u32), usize>,
}
