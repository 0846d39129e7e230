//! Finds where two runs part.
//!
//! `kernels` or `operators` compares each pair of runs, and gives its `roots`. `once` and `windows` take out those that
//! have another explanation, and `settle` puts the rest into the `answer`. `golden` compares a run with goldens.

mod answer;
mod by_task;
mod divergence;
mod golden;
mod golden_result;
mod kernels;
mod once;
mod operators;
mod options;
mod roots;
mod settle;
mod state;
mod tensors;
#[cfg(test)]
mod tests;
mod text;
mod trace;
mod windows;

use argtape_flow::Index;
use argtape_model::{Capture, Progress};

pub(crate) use self::answer::missing_ranks;
pub use self::answer::{Agreement, Compared, Diff};
pub use self::divergence::{Divergence, Growth, Outliers, SlotDifference};
pub(crate) use self::golden::diff_goldens;
pub use self::golden_result::GoldenResult;
pub(crate) use self::operators::runs_operators;
pub use self::options::DiffOptions;
pub(crate) use self::trace::{Mark, Trace};
use crate::{BuildDifference, Result};

/// Compares two captures, rank by rank. A tolerance is relative to B.
pub fn diff(a: &Capture, b: &Capture, options: &DiffOptions, progress: &Progress) -> Result<Diff> {
    let indices = [Index::new(a), Index::new(b)];
    let mut diff = Diff::start(a, b.path().to_owned(), options)?;
    diff.notes.extend(missing_ranks(b));
    let several = a.runs().len() > 1 || b.runs().len() > 1;
    let mut runs = Vec::new();
    for (ours, theirs) in diff.pair_runs(a, b, &options.filter) {
        for build in BuildDifference::between(ours.meta(), theirs.meta()) {
            if !diff.builds.contains(&build) {
                diff.builds.push(build);
            }
        }
        let flows = rayon::join(|| indices[0].flow(ours, progress), || indices[1].flow(theirs, progress));
        let flows = [flows.0?, flows.1?];
        let mut found = if runs_operators(ours) && runs_operators(theirs) {
            operators::compare(&mut diff, flows, options, progress)?
        } else {
            kernels::compare(&mut diff, flows, options, several, progress)?
        };
        once::demote(&mut diff, &mut found)?;
        runs.push(found);
        for run in [ours, theirs] {
            diff.damaged |= !run.verify_structure(progress)?.is_empty();
        }
    }
    diff.note_gaps(a, &options.filter);
    diff.note_gaps(b, &options.filter);
    windows::demote(&mut diff, &mut runs, [a, b], progress)?;
    operators::demote(&mut diff, &mut runs);
    diff.settle(runs);
    Ok(diff.finish())
}
