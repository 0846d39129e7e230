//! Compares the settled state of a tensor that a group shares, and finds the members that made it differ.

use std::collections::{BTreeMap, BTreeSet};

use argtape_flow::{AccessIx, Flow, Footprints, Samples};
use argtape_model::Kernels;
use argtape_numeric::{Array, Comparison, Rule};
use argtape_render::reason::Skip;

use super::state::State;
use super::tensors::Both;
use crate::Result;

/// With more values than this in one element, sums of two of its changes are not tried.
const FEW_VALUES: usize = 8;
/// With more than this, a change that matches one of the other run's proves nothing.
const MANY_VALUES: usize = 64;

/// The members of a group that have one view, in both runs.
pub(super) struct Shared<'a> {
    flows: [&'a Flow; 2],
    /// By run: every member that has a partner, whatever its view.
    pub members: [Vec<AccessIx>; 2],
    /// By run: the last of them with this view.
    last: [AccessIx; 2],
}

/// How a shared tensor compares.
pub(super) struct Settled {
    pub state: State,
    /// Elements that no member changed differ.
    pub carried: bool,
    /// Kept while it differs: the tensors, and what they held before the group if no task wrote that.
    pub tensors: Option<(Both, Option<Both>)>,
}

/// Who made a shared tensor differ, by the members' numbers.
pub(super) enum Culprits {
    /// These did. The flag says whether each is shown to, and not only their kernel.
    Shown(Vec<usize>, bool),
    /// One or more of these did.
    Among(Vec<usize>),
}

impl<'a> Shared<'a> {
    /// The part of `members` that has the view of A's `write`.
    pub fn new(flows: [&'a Flow; 2], members: &[[AccessIx; 2]], write: [AccessIx; 2]) -> Self {
        let view = flows[0].access(write[0]).view;
        let alike = || members.iter().filter(|pair| flows[0].access(pair[0]).view == view);
        let last = [0, 1].map(|side| {
            alike()
                .map(|pair| pair[side])
                .max_by_key(|&member| flows[side].step_of(member))
                .unwrap_or(write[side])
        });
        Self { flows, members: [0, 1].map(|side| members.iter().map(|pair| pair[side]).collect()), last }
    }

    fn both(&self, bytes: [Option<Vec<u8>>; 2]) -> Option<Both> {
        let [a, b] = bytes;
        Both::new([0, 1].map(|side| self.flows[side].view(self.last[side])), [a?, b?])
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

    /// `both` is the settled tensor, which fails `comparison`. No member's inputs differ by more than rounding.
    pub fn culprits(&self, both: &Both, comparison: &Comparison) -> Result<Culprits> {
        let runs = [0, 1]
            .map(|side| (self.flows[side], &self.members[side][..], self.flows[side].view(self.last[side])));
        let per_element = runs[0].2.dtype().values_per_element() as u64;
        let wrong: Vec<u64> = both.wrong(comparison).into_iter().map(|value| value / per_element).collect();
        let footprints = Footprints::of(&runs, &wrong)?;
        let [a, b] = both.values();
        let mut evidence = Vec::new();
        for (at, &element) in footprints.elements.iter().enumerate() {
            let value = (element * per_element) as usize;
            evidence.push(narrow(&footprints, at, (a[value] - b[value]).abs()));
        }
        evidence.retain(|found| !found.members.is_empty());
        Ok(self.weigh(&evidence))
    }

    fn weigh(&self, evidence: &[Candidates]) -> Culprits {
        let kernel = |member: usize| self.flows[0].task_of(self.members[0][member]).kernels;
        let mut by_member: BTreeMap<usize, usize> = BTreeMap::new();
        let mut by_kernel: BTreeMap<Kernels, usize> = BTreeMap::new();
        for found in evidence {
            for &member in &found.members {
                *by_member.entry(member).or_default() += 1;
            }
            let kernels: BTreeSet<Kernels> = found.members.iter().map(|&member| kernel(member)).collect();
            for kernel in kernels {
                *by_kernel.entry(kernel).or_default() += 1;
            }
        }
        // Chance clears the culprit of an element now and then, and leaves another in its place.
        let slack = evidence.len() / 50;
        let explains_all = |count: usize| count + slack >= evidence.len();
        let is_proof = |found: &&Candidates| found.is_exact || found.members.len() == 1;
        let mut proofs: BTreeMap<usize, usize> = BTreeMap::new();
        for &member in evidence.iter().filter(is_proof).flat_map(|found| &found.members) {
            *proofs.entry(member).or_default() += 1;
        }
        let shown: Vec<usize> = proofs
            .iter()
            .filter(|&(member, &count)| 4 * count >= by_member[member])
            .map(|it| *it.0)
            .collect();
        let is_explained =
            |found: &&Candidates| found.members.iter().any(|member| shown.binary_search(member).is_ok());
        if !shown.is_empty() && explains_all(evidence.iter().filter(is_explained).count()) {
            return Culprits::Shown(shown, true);
        }

        let alone: Vec<usize> =
            by_member.iter().filter(|&(_, &count)| explains_all(count)).map(|it| *it.0).collect();
        let kernels: Vec<Kernels> =
            by_kernel.iter().filter(|&(_, &count)| explains_all(count)).map(|it| *it.0).collect();
        let of_kernels = by_member
            .keys()
            .copied()
            .filter(|&member| kernels.is_empty() || kernels.contains(&kernel(member)));
        match (&alone[..], &kernels[..]) {
            ([_], _) => Culprits::Shown(alone, true),
            // No one task can have done it all, and only one kernel can.
            ([], [_]) => Culprits::Shown(of_kernels.collect(), false),
            ([], _) if by_member.is_empty() => Culprits::Among((0..self.members[0].len()).collect()),
            ([], _) => Culprits::Among(of_kernels.collect()),
            _ => Culprits::Among(alone),
        }
    }
}

/// The members that can have made one element differ.
struct Candidates {
    members: Vec<usize>,
    /// The writers ran one after another in both runs, so each candidate's own change differs.
    is_exact: bool,
}

/// Of the writers of element number `at`, which differs by `gap`, those whose change the other run does not have.
/// A member's change may hold its siblings' too, so it is looked for among all that the other run's records show.
fn narrow(footprints: &Footprints, at: usize, gap: f64) -> Candidates {
    let writers = footprints.writers(at);
    let values: Vec<Vec<f64>> = footprints.samples.iter().map(|samples| samples.values(at)).collect();
    let is_chain = |samples: &Samples| {
        let changes: Vec<_> =
            writers.iter().map(|&member| samples.at(member, at)).filter(|it| it.is_seen()).collect();
        let distinct = |of: fn(&argtape_flow::Change) -> Option<f64>| {
            changes.iter().map(|change| of(change).map(f64::to_bits)).collect::<BTreeSet<_>>()
        };
        let befores = distinct(|change| change.before);
        let afters = distinct(|change| change.after);
        befores.len() == changes.len()
            && afters.len() == changes.len()
            && befores.difference(&afters).count() <= 1
    };
    let is_exact = footprints.samples.iter().all(is_chain);
    let step = |side: usize, member: usize| {
        let change = footprints.samples[side].at(member, at);
        Some(if change.is_seen() {
            change.after? - change.before?
        } else {
            change.before.and(change.after).map(|_| 0.0)?
        })
    };
    let size = values
        .iter()
        .flatten()
        .filter(|value| value.is_finite())
        .fold(0f64, |most, value| most.max(value.abs()));
    if writers.len() == 1 {
        return Candidates { members: writers, is_exact: false };
    }

    if is_exact {
        let own_gap = |member: usize| step(0, member).zip(step(1, member)).map(|(a, b)| (a - b).abs());
        let is_wrong = |&member: &usize| {
            own_gap(member).is_none_or(|own| !own.is_finite() || own > gap / (2.0 * writers.len() as f64))
        };
        let members: Vec<usize> = writers.iter().copied().filter(is_wrong).collect();
        if !members.is_empty() {
            return Candidates { is_exact: members.iter().all(|&member| own_gap(member).is_some()), members };
        }
    }
    let tolerance = (gap / 64.0).min(1e-3 * size);
    let known: Vec<Vec<f64>> = values.iter().map(|values| steps_between(values)).collect();
    let is_unmatched = |side: usize, member: usize| {
        let others = &known[1 - side];
        step(side, member).is_none_or(|step| {
            let nearest = others.get(others.partition_point(|&other| other < step - tolerance));
            !nearest.is_some_and(|&other| other <= step + tolerance)
        })
    };
    let unmatched = |member: usize| (0..2).filter(|&side| is_unmatched(side, member)).count();
    let most = writers.iter().map(|&member| unmatched(member)).max().unwrap_or(0);
    Candidates {
        members: writers.iter().copied().filter(|&member| unmatched(member) == most).collect(),
        is_exact: false,
    }
}

/// What some of an element's writers can have added together, ascending.
fn steps_between(values: &[f64]) -> Vec<f64> {
    let mut steps = vec![0.0];
    if values.len() <= MANY_VALUES {
        steps.extend(values.iter().flat_map(|to| values.iter().map(move |from| to - from)));
    }
    if values.len() <= FEW_VALUES {
        steps = steps.iter().flat_map(|one| steps.iter().map(move |other| one + other)).collect();
    }
    steps.retain(|step| step.is_finite());
    steps.sort_unstable_by(f64::total_cmp);
    steps
}
