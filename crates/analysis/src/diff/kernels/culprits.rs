//! Finds the members of a group that made its shared tensor differ.

use std::collections::{BTreeMap, BTreeSet};

use argtape_flow::{Change, Footprints, Samples};
use argtape_model::Kernels;
use argtape_numeric::Comparison;

use super::shared::Shared;
use crate::Result;
use crate::diff::tensors::TensorPair;

/// With more values than this in one element, sums of two of its changes are not tried.
const FEW_VALUES: usize = 8;
/// With more than this, a change that matches one of the other run's proves nothing.
const MANY_VALUES: usize = 64;

/// Who made a shared tensor differ, by the members' numbers.
pub(super) enum Culprits {
    /// These did. The flag says whether each is shown to, and not only their kernel.
    Shown(Vec<usize>, bool),
    /// One or more of these did.
    Among(Vec<usize>),
}

impl Shared<'_> {
    /// `both` is the settled tensor, which fails `comparison`. No member's inputs differ by more than rounding.
    pub fn culprits(&self, both: &TensorPair, comparison: &Comparison) -> Result<Culprits> {
        let runs = [0, 1]
            .map(|side| (self.flows[side], &self.members[side][..], self.flows[side].view(self.last[side])));
        let per_element = runs[0].2.dtype().values_per_element() as u64;
        let wrong: Vec<u64> =
            both.wrong(comparison).into_iter().map(|value| value as u64 / per_element).collect();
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
        let by_member = counts(evidence.iter().flat_map(|found| found.members.iter().copied()));
        let kernels_of =
            |found: &Candidates| BTreeSet::from_iter(found.members.iter().map(|&member| kernel(member)));
        let by_kernel = counts(evidence.iter().flat_map(kernels_of));
        // Chance clears the culprit of an element now and then, and leaves another in its place.
        let slack = evidence.len() / 50;
        let explains_all = |count: usize| count + slack >= evidence.len();
        let is_proof = |found: &&Candidates| found.is_exact || found.members.len() == 1;
        let mut proofs =
            counts(evidence.iter().filter(is_proof).flat_map(|found| found.members.iter().copied()));
        proofs.retain(|member, count| 4 * *count >= by_member[member]);
        let shown: Vec<usize> = proofs.into_keys().collect();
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

/// How often each item occurs.
fn counts<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    counts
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
    if writers.len() == 1 {
        return Candidates { members: writers, is_exact: false };
    }
    let is_chain = |samples: &Samples| {
        let changes: Vec<_> =
            writers.iter().map(|&member| samples.at(member, at)).filter(|it| it.is_seen()).collect();
        let distinct = |of: fn(&Change) -> Option<f64>| {
            changes.iter().map(|change| of(change).map(f64::to_bits)).collect::<BTreeSet<_>>()
        };
        let befores = distinct(|change| change.before);
        let afters = distinct(|change| change.after);
        befores.len() == changes.len()
            && afters.len() == changes.len()
            && befores.difference(&afters).count() <= 1
    };

    let step = |side: usize, member: usize| {
        let change = footprints.samples[side].at(member, at);
        let step = change.after? - change.before?;
        // An infinity that stays is no step.
        Some(if change.is_seen() { step } else { 0.0 })
    };
    if footprints.samples.iter().all(is_chain) {
        let own_gap = |member: usize| step(0, member).zip(step(1, member)).map(|(a, b)| (a - b).abs());
        let is_wrong = |&member: &usize| {
            own_gap(member).is_none_or(|own| !own.is_finite() || own > gap / (2.0 * writers.len() as f64))
        };
        let members: Vec<usize> = writers.iter().copied().filter(is_wrong).collect();
        if !members.is_empty() {
            return Candidates { is_exact: members.iter().all(|&member| own_gap(member).is_some()), members };
        }
    }
    let values: Vec<Vec<f64>> = footprints.samples.iter().map(|samples| samples.values(at)).collect();
    let finite = values.iter().flatten().filter(|value| value.is_finite());
    let size = finite.fold(0f64, |most, value| most.max(value.abs()));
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
