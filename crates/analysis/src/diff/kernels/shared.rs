//! Compares the settled state of a tensor that a group shares.

use argtape_flow::{AccessIx, Flow, GroupIx, TaskIx};
use argtape_numeric::{Array, Deviation, Rule};
use argtape_render::reason::{Jump, Skip};

use super::inputs::Inputs;
use crate::Result;
use crate::diff::state::State;
use crate::diff::tensors::TensorPair;

/// The members of a group that have one view, in both runs.
pub(super) struct Shared<'a> {
    pub flows: [&'a Flow; 2],
    /// By run: every member that has a partner, whatever its view.
    pub members: [Vec<AccessIx>; 2],
    /// By run: the last of them with this view.
    pub last: [AccessIx; 2],
}

/// How a shared tensor compares.
pub(super) struct Settled {
    pub state: State,
    /// Elements that no member changed differ.
    pub carried: bool,
    /// Kept while it differs: the tensors, and what they held before the group if no task wrote that.
    pub tensors: Option<(TensorPair, Option<TensorPair>)>,
}

impl<'a> Shared<'a> {
    /// The part of `members` that has the view of A's `write`.
    pub fn new(flows: [&'a Flow; 2], members: &[[AccessIx; 2]], write: [AccessIx; 2]) -> Self {
        let view = flows[0].access(write[0]).view;
        let alike = || members.iter().filter(|pair| flows[0].access(pair[0]).view == view);
        let last = [0, 1].map(|side| {
            let own = alike().map(|pair| pair[side]);
            own.max_by_key(|&member| flows[side].step_of(member)).unwrap_or(write[side])
        });
        Self { flows, members: [0, 1].map(|side| members.iter().map(|pair| pair[side]).collect()), last }
    }

    fn both(&self, bytes: [Option<Vec<u8>>; 2]) -> Option<TensorPair> {
        let [a, b] = bytes;
        TensorPair::new([0, 1].map(|side| self.flows[side].view(self.last[side])), [a?, b?])
    }

    /// `is_fresh` says whether some bytes had no writer before the group.
    pub fn compare(&self, rule: &Rule, other: Option<&Array>, is_fresh: bool) -> Result<Settled> {
        let [a, b] = self.flows;
        let ours = a.last_writers(self.last[0])?;
        let theirs = b.last_writers(self.last[1])?;
        // Which record is the last can be a guess, so the next likeliest are tried before the runs are said to differ.
        let guesses = ours.iter().flat_map(|ours| theirs.iter().map(move |theirs| (ours, theirs)));
        let mut first = None;
        let mut starts = None;
        for (&ours, &theirs) in guesses {
            let Some(mut both) = self.both([a.settled_if_last(ours)?, b.settled_if_last(theirs)?]) else {
                break;
            };
            let mut state = both.compare(rule, other);
            let mut carried = false;
            if is_fresh && state.differs() {
                if first.is_none() {
                    starts = self.both([a.first_contents(ours)?, b.first_contents(theirs)?]);
                }
                carried = starts.as_ref().is_some_and(|starts| both.mask(starts));
                state = both.compare(rule, other);
            }
            if !state.differs() {
                return Ok(Settled { state, carried, tensors: None });
            }
            first.get_or_insert(Settled { state, carried, tensors: Some((both, starts.clone())) });
        }
        Ok(first.unwrap_or(Settled { state: State::Unknown(Skip::Unsettled), carried: false, tensors: None }))
    }
}

/// A shared tensor, and what its members so far were handed.
pub(super) struct GroupState<'a> {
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
