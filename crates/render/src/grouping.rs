//! Makes one finding of many tasks with one fault.

use std::any::TypeId;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;

use argtape_abi::Slot;
use argtape_model::{Kernels, Place};

use crate::reason::replay::Ground;
use crate::reason::{Comm, Golden, Integrity, Nan, Parting, Race, Step};
use crate::{Finding, Kind, Reason, Side};

/// Findings in the order added. Those of one kernel and slot with the same fault are kept as the first, with a count.
#[derive(Debug, Default)]
pub struct Grouping {
    findings: Vec<Finding>,
    known: HashMap<Key, usize>,
}

/// Operators have no func ids, and are told apart by name.
type Key = (Kind, Place, Kernels, Option<String>, Option<Slot>, Fault);

impl Grouping {
    /// Adds a finding. Returns whether it is a new one.
    pub fn add(&mut self, finding: Finding) -> bool {
        if finding.task.is_some()
            && let Some(fault) = Fault::behind(&finding.reason)
        {
            let key =
                (finding.kind, finding.place, finding.func, finding.kernel.clone(), finding.slot, fault);
            let at = *self.known.entry(key).or_insert(self.findings.len());
            if let Some(first) = self.findings.get_mut(at) {
                first.absorb(&finding);
                return false;
            }
        }
        self.findings.push(finding);
        true
    }

    /// The findings.
    pub fn finish(mut self) -> Vec<Finding> {
        for finding in self.findings.iter_mut().filter(|finding| finding.count > 1) {
            finding.reword();
        }
        self.findings
    }

    /// Groups all of `findings`.
    pub fn of(findings: impl IntoIterator<Item = Finding>) -> Vec<Finding> {
        let mut grouping = Self::default();
        for finding in findings {
            grouping.add(finding);
        }
        grouping.finish()
    }
}

/// What reasons have in common when they are one fault in several tasks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Fault(u64);

impl Fault {
    /// The variant of `reason`, with whatever else tells two faults of that variant apart.
    fn of<T: 'static>(reason: &T, more: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (TypeId::of::<T>(), discriminant(reason), more).hash(&mut hasher);
        Self(hasher.finish())
    }

    /// `None` for a reason that is never grouped.
    fn behind(reason: &Reason) -> Option<Self> {
        Some(match reason {
            Reason::Comm(comm) => match comm {
                Comm::Overtaken { place, missing, .. }
                | Comm::Unpublished { place, missing, .. }
                | Comm::SharedLine { place, missing, .. } => {
                    Self::of(comm, (&place.window, place.rank, missing))
                }
                Comm::OldLine { place, .. } => Self::of(comm, (&place.window, place.rank)),
                Comm::OldSignal { wait, .. } => Self::of(comm, &wait.window),
                _ => return None,
            },
            Reason::Golden(golden @ Golden::Differs(name, _, stage)) => Self::of(golden, (name, stage)),
            Reason::Grounds(grounds) => match grounds.first()? {
                first @ Ground::Depends { on, .. } => Self::of(first, on),
                first @ Ground::Died(how) => Self::of(first, how),
                first => Self::of(first, ()),
            },
            Reason::Integrity(crash @ Integrity::Crashed { signal, .. }) => Self::of(crash, signal),
            Reason::Integrity(hang @ Integrity::NeverCompleted { .. }) => Self::of(hang, ()),
            Reason::Nan(nan @ Nan::Made { inf: Some(inf), .. }) => Self::of(nan, inf.func),
            Reason::Nan(nan) => Self::of(nan, ()),
            Reason::Parting(parting) => match parting {
                Parting::Dependency { on: other, .. } | Parting::Race(other) | Parting::Kernel(other) => {
                    Self::of(parting, other.func)
                }
                Parting::OnlyIn(side) => Self::of(parting, *side == Side::A),
                _ => Self::of(parting, ()),
            },
            Reason::Race(race) => match race {
                Race::Unordered { other, theirs, .. } => Self::of(race, (other.func, theirs)),
                Race::Overwrites { reader: other, .. } | Race::InGroup { other, .. } => {
                    Self::of(race, other.site.func)
                }
                Race::Changed { writer, doubt, .. } => Self::of(race, (writer.site.func, writer.slot, doubt)),
                Race::LiesNextTo { .. } => return None,
            },
            Reason::Step(Step::LeadsTo(_) | Step::Mismatch { .. } | Step::SharesWrongElements { .. }) => {
                return None;
            }
            Reason::Step(step) => Self::of(step, ()),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use argtape_abi::TaskId;
    use argtape_model::{MemorySource, Run, Task};

    use super::*;
    use crate::Site;

    /// This many would take minutes if each cost a pass over those before it.
    #[test]
    fn any_number_of_tasks_with_one_fault_are_one_finding_that_counts_each_once() {
        let run = Run::new(MemorySource::new("run"));
        let hung = |number: u64| {
            let site = Site::new(&run, &Task::new(TaskId(number / 2)));
            Finding::new(Kind::Unfinished, Integrity::NeverCompleted { lost_events: false })
                .at(site, None, None)
        };
        let grouped = Grouping::of((0..200_000).map(hung));
        assert_eq!((grouped.len(), grouped[0].count), (1, 100_000));
        assert!(grouped[0].tasks.iter().copied().eq((0..100_000).map(TaskId)));
    }
}
