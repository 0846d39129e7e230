//! Sorts the roots of all runs into causes and inputs, picks the first, and groups them as findings.

use std::collections::HashSet;

use argtape_abi::Stage;
use argtape_model::Digest;
use argtape_render::Grouping;
use argtape_render::reason::Remark;

use super::roots::{Class, RunPair};
use super::{Diff, Divergence};

impl Diff {
    pub(super) fn settle(&mut self, mut runs: Vec<RunPair>) {
        self.follow_other_runs(&mut runs);
        let inputs_differ = self.say_once_that_inputs_differ(&mut runs);

        let several = runs.len() > 1;
        let mut best = None;
        for (at, run) in runs.iter().enumerate() {
            for root in &run.roots {
                let found = &root.divergence;
                // Within a run, dependencies decide. Between ranks nothing does, so a task that had equal inputs
                // beyond doubt goes before one that may have been sent bad ones.
                let is_doubtful = several && (found.stage == Stage::Before || !root.received.is_empty());
                let verdict =
                    if inputs_differ { (root.class, false) } else { (Class::Program, root.below_another) };
                let key = (found.site.place.dispatch, verdict, is_doubtful, at, root.task);
                if best.is_none_or(|(best, _)| key < best) {
                    best = Some((key, found));
                }
            }
        }
        self.first = best.map(|(_, found)| found.clone());
        for run in runs {
            // This reuses the roots' memory.
            self.take_roots(run.roots.into_iter().map(|root| root.divergence).collect());
            self.traces.push(run.trace);
        }

        let first = self.first.as_ref().map(|first| &first.site);
        for list in [&mut self.causes, &mut self.inputs] {
            if let Some(at) = list.iter().position(|found| Some(&found.site) == first) {
                list[..=at].rotate_right(1);
            }
        }
        let mut lists = [&self.causes, &self.inputs];
        if self.first.as_ref().is_some_and(|first| first.stage == Stage::Before) {
            lists.reverse();
        }
        let findings = Grouping::of(lists.into_iter().flatten().map(Divergence::finding));
        self.findings.splice(0..0, findings);
    }

    /// A root whose differing input is another run's differing output only follows from that.
    fn follow_other_runs(&mut self, runs: &mut [RunPair]) {
        let sent: Vec<HashSet<_>> = runs.iter_mut().map(|run| std::mem::take(&mut run.sent)).collect();
        for (at, run) in runs.iter_mut().enumerate() {
            let is_from_elsewhere = |digests: &[Digest; 2]| {
                sent.iter().enumerate().any(|(other, sent)| other != at && sent.contains(digests))
            };
            run.demote(&mut self.follows, |root| root.received.iter().any(is_from_elsewhere));
        }
    }

    /// Where the runs' own inputs differ, one root says so. Offsets can then differ rightly, and are only suspects
    /// unless one task alone has another.
    fn say_once_that_inputs_differ(&mut self, runs: &mut [RunPair]) -> bool {
        let count = |class| runs.iter().flat_map(|run| &run.roots).filter(|root| root.class == class).count();
        let inputs = count(Class::RunInputs);
        let offsets = count(Class::Offset);
        if inputs == 0 {
            return false;
        }
        let mut is_said = false;
        let mut suspects = Grouping::default();
        for run in runs {
            run.demote(&mut self.follows, |root| match root.class {
                Class::Offset if offsets > 1 => {
                    suspects.add(root.divergence.finding());
                    true
                }
                Class::Program | Class::Offset => false,
                Class::RunInputs => std::mem::replace(&mut is_said, true),
            });
        }
        self.suspects.extend(suspects.finish());
        if inputs > 1 {
            self.notes.push(Remark::MoreRunInputs(inputs as u64 - 1).to_string());
        }
        true
    }

    /// The more common kind stays where it is, since a run can have as many roots as tasks.
    fn take_roots(&mut self, mut found: Vec<Divergence>) {
        let causes = found.iter().filter(|found| found.stage == Stage::After).count();
        let rare = if 2 * causes < found.len() { Stage::After } else { Stage::Before };
        let few: Vec<_> = found.extract_if(.., |found| found.stage == rare).collect();
        found.shrink_to_fit();
        let (causes, inputs) = if rare == Stage::After { (few, found) } else { (found, few) };
        for (list, more) in [(&mut self.causes, causes), (&mut self.inputs, inputs)] {
            if list.is_empty() { *list = more } else { list.extend(more) }
        }
    }
}
