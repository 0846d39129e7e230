//! Says how a slot differs: in numbers, and by the pattern that its wrong elements make.

use std::ops::Range;

use argtape_abi::{DType, Slot, Stage};
use argtape_flow::payloads;
use argtape_model::{Record, Stored};
use argtape_render::{Window, window_of};

use super::pair::TaskPair;
use super::slots::SlotPair;
use super::task_in_run::TaskInRun;
use crate::diff::SlotDifference;
use crate::diff::state::State;
use crate::diff::tensors::{mask, shape_of};
use crate::{Difference, Result};

impl TaskPair<'_> {
    /// The slot's difference as results give it. Patterns are looked for while `budget` has bytes.
    pub fn describe(&self, pair: &SlotPair, stage: Stage, budget: &mut u64) -> Result<SlotDifference> {
        let slot = pair.slot;
        let [a, b] = &self.in_runs;
        let record = a.record(slot, stage).or(a.record(slot, Stage::Before)).or(b.record(slot, stage));
        let dtype = record.map_or(DType::Unknown, Record::dtype);
        let shape = record.and_then(Record::tensor).map(|tensor| shape_of(&tensor.view)).unwrap_or_default();
        let state = if stage == Stage::Before { &pair.before } else { &pair.after };
        let (message, difference) = match state {
            State::Values(comparison) => {
                let comparison = (**comparison).clone();
                let range = window_of(&comparison, dtype, &shape);
                let is_wanted = *budget > 0;
                *budget = budget.saturating_sub(range.end - range.start);
                let difference = if !is_wanted {
                    comparison.into()
                } else if b.record(slot, stage).is_none_or(|theirs| theirs.dtype() == dtype) {
                    Difference::in_window(comparison, dtype, &shape, self.window(slot, stage, dtype, range)?)
                } else if let Some(both) = self.load(slot, stage)? {
                    both.difference(&comparison)
                } else {
                    comparison.into()
                };
                (difference.to_string(), Some(difference))
            }
            State::Other(unlike) => (unlike.to_string(), None),
            _ => (String::new(), None),
        };
        Ok(SlotDifference { slot, stage, dtype, shape, message, difference })
    }

    fn window(&self, slot: Slot, stage: Stage, dtype: DType, range: Range<u64>) -> Result<Option<Window>> {
        let read = |in_run: &TaskInRun<'_>, stored: Option<&Stored>| match stored {
            Some(stored) => payloads::window(&in_run.flow.run, stored, range.start, range.end - range.start),
            None => Ok(None),
        };
        let [a, b] = &self.in_runs;
        let both = read(a, a.whole(slot, stage))?.zip(read(b, b.whole(slot, stage))?);
        let Some((mut ours, mut theirs)) = both else { return Ok(None) };
        let before = match stage {
            Stage::After => [read(a, a.start(slot)?)?, read(b, b.start(slot)?)?],
            Stage::Before => [None, None],
        };
        if let [Some(old_ours), Some(old_theirs)] = &before {
            mask([&mut ours, &mut theirs], [old_ours, old_theirs], dtype.size());
        }
        Ok(Some(Window { start: range.start, after: [ours, theirs], before }))
    }
}
