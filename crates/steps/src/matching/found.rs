//! What is known of each output.

use argtape_flow::AccessIx;
use argtape_numeric::{Deviation, Rounding};

use crate::search::{Claims, Patch, Placement};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum State {
    #[default]
    NotCaptured,
    /// A rule says to pass over it.
    Ignored,
    /// The task left this in-out as it was, and changed another.
    Unchanged,
    /// Zeros or a constant, from a task that reads nothing else.
    Fill,
    /// Zeros, a constant or no change at all, from a task that has inputs.
    Blank,
    NoStep,
    /// As near to its step as rounding usually leaves it.
    Matches,
    /// Further, but rounding can do that too. It neither accuses its task nor clears earlier ones.
    Close,
    Differs,
}

impl State {
    pub fn is_match(self) -> bool {
        matches!(self, Self::Matches | Self::Close)
    }

    /// Whether it was looked for in vain.
    pub fn is_unmatched(self) -> bool {
        matches!(self, Self::NoStep | Self::Differs | Self::Blank)
    }
}

/// The root mean square of some differences.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Distance {
    pub absolute: f32,
    /// Over that of the values.
    pub relative: f32,
}

impl Distance {
    pub fn max(self, other: Self) -> Self {
        Self { absolute: self.absolute.max(other.absolute), relative: self.relative.max(other.relative) }
    }

    pub fn times(self, factor: f32) -> Self {
        Self { absolute: self.absolute * factor, relative: self.relative * factor }
    }

    /// A sum hands an error on at its absolute size, and a product at its relative size.
    pub fn exceeds(self, other: Self) -> bool {
        self.absolute > other.absolute && self.relative > other.relative
    }
}

/// How an output compares with its step.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Measures {
    pub distance: Distance,
    /// Without what rounding to the two dtypes explains.
    pub excess: Distance,
    pub deviation: Deviation,
    /// The share of the distinctive values that are the step's, but for that rounding.
    pub exact_share: f32,
    /// It is the step times this constant, and little else.
    pub factor: Option<f32>,
    /// Distinctive values that are read, and that no step has a place for.
    pub uncovered: usize,
    /// Values that the task left as they were, and that the step has otherwise.
    pub stale: usize,
    /// Values that the task changed, and that are far from the step's.
    pub far: usize,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Found {
    pub state: State,
    /// The write whose record shows it settled, if one does.
    pub last: Option<AccessIx>,
    pub len: usize,
    pub distinctive: usize,
    /// The usual size of its values.
    pub size: f32,
    pub placement: Placement,
    pub measures: Measures,
    /// What its last verdict allowed for.
    pub rounding: Rounding,
    /// All that its task read matches, as far as it has steps.
    pub follows_matches: bool,
    /// What the task left unchanged is judged too.
    pub is_judged_whole: bool,
    /// It is another place of its step than the place that it is written to calls for.
    pub is_misplaced: bool,
    /// Its siblings say which tile it must be, whatever its values are.
    pub is_foretold: bool,
    /// It is much like a step that something else matches. Its own step would be too, so an unrelated one is not it.
    pub is_near_a_match: bool,
    /// It is held against all of one step.
    pub is_whole_step: bool,
    pub repeats: Option<Repeat>,
    /// The tiles that nothing accounts for and that it may stand for, if it has no step.
    pub unclaimed: UnclaimedTiles,
}

/// A match that shows nothing new.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Repeat {
    /// It is one of its task's inputs, as with the kernel's other tasks.
    UsualCopy,
    /// It is its task's one input, as in all of the kernel's tasks: the kernel computes nothing.
    PlainCopy,
    /// It is one of its task's inputs, and no other task shows that it should be.
    LoneCopy,
    /// It is one of its task's inputs, where the kernel's other tasks compute something.
    OddCopy,
    /// It is what another task of the kernel wrote, where the rest each have their own.
    Duplicate,
}

/// The tiles of steps that no output matches, and that this one could stand for.
#[derive(Debug, Clone, Default)]
pub(crate) struct UnclaimedTiles {
    /// Those in steps like the ones that its siblings match.
    pub beside_siblings: usize,
    /// Those in steps that nothing matches, and that are cut as the matched steps are.
    pub of_its_shape: usize,
    /// Those in any step that nothing matches.
    pub anywhere: usize,
    pub first: Option<Patch>,
}

impl Found {
    pub fn patch(&self) -> Option<&Patch> {
        self.placement.patches.first()
    }

    /// Its first patch, if that has all of it.
    pub fn whole_patch(&self) -> Option<&Patch> {
        self.patch().filter(|patch| patch.len() == self.len)
    }

    pub fn lies_in(&self, claims: &Claims) -> bool {
        self.patch().is_some_and(|patch| claims.has(patch))
    }

    /// Whether it has enough values that a match is no accident.
    pub fn is_distinctive(&self) -> bool {
        self.distinctive >= 4
    }

    /// Whether it is so like its step that the step can hardly be anything else.
    pub fn fits(&self) -> bool {
        let is_near = self.placement.fit.share() >= 0.5 || self.measures.distance.relative < 0.1;
        self.state == State::Differs
            && (self.is_distinctive() && is_near || self.is_misplaced || self.measures.stale > 0)
    }

    /// Whether it matches, and may be wrong all the same.
    pub fn is_doubtful_match(&self) -> bool {
        match self.repeats {
            Some(Repeat::Duplicate) => self.state == State::Matches,
            Some(Repeat::PlainCopy) => self.unclaimed.of_its_shape + self.unclaimed.beside_siblings > 0,
            _ => false,
        }
    }

    pub fn forget_step(&mut self) {
        self.state = if self.distinctive == 0 { State::Blank } else { State::NoStep };
        self.placement = Placement::default();
        self.measures = Measures::default();
        self.is_foretold = false;
    }
}

#[derive(Debug, Default)]
pub(crate) struct Matches {
    pub outputs: Vec<Found>,
    /// For each of the run's own inputs, where it is among the steps; `None` if it can prove nothing.
    pub inputs: Vec<Option<Placement>>,
    /// What outputs and inputs match.
    pub claimed: Claims,
    /// What is within a few percent of them.
    pub echoed: Claims,
}

impl Matches {
    pub fn has_input(&self, input: usize) -> bool {
        self.inputs[input].as_ref().is_some_and(|placement| placement.fit.share() >= 0.9)
    }

    /// Brings the claims up to date.
    pub fn claim(&mut self) {
        let matched =
            self.outputs.iter().filter(|found| found.state.is_match() || found.measures.uncovered > 0);
        let matched = matched.filter(|found| found.state != State::Differs).map(|found| &found.placement);
        let inputs = self.inputs.iter().flatten().filter(|placement| placement.fit.share() >= 0.9);
        self.claimed = Claims::default();
        self.echoed = Claims::default();
        for placement in matched.chain(inputs) {
            for patch in placement.places() {
                self.claimed.add(patch);
            }
            for patch in &placement.neighbours {
                self.echoed.add(patch);
            }
        }
    }
}
