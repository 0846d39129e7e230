//! Which members of a group can have written an element.

use argtape_model::View;

use crate::bands::{self, Reading, Records};
use crate::flow::Flow;
use crate::samples::Samples;
use crate::{AccessIx, Result};

/// The most values that are read of one group, in one run.
const MAX_VALUES: usize = 1 << 20;
/// How many elements the members' bands are tested on.
const PROBES: usize = 1024;

/// At most `most` of `len` positions, ascending: one from each equal stretch, with no period of its own.
pub fn spread(len: u64, most: usize) -> impl Iterator<Item = u64> {
    let count = len.min(most as u64);
    (0..count).map(move |at| {
        let [start, end] =
            [at, at + 1].map(|at| (u128::from(at) * u128::from(len) / u128::from(count)) as u64);
        start + (at.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % (end - start)
    })
}

/// At most `most` of `elements`, at the positions that [`spread`] gives.
pub(crate) fn spread_over(elements: &[u64], most: usize) -> Vec<u64> {
    spread(elements.len() as u64, most).map(|at| elements[at as usize]).collect()
}

/// What a group's records and scalars show of who wrote some of its elements. Members and elements are named by
/// their numbers in the lists that it was made from.
#[derive(Debug)]
pub struct Footprints {
    /// The elements, as flat indices: those that were asked about, or an even spread of them if they were many.
    pub elements: Vec<u64>,
    /// For each run, what the members found and left there.
    pub samples: Vec<Samples>,
    readings: Vec<Reading>,
    members: usize,
}

impl Footprints {
    /// Each entry of `runs` is a flow, the same members in it, and the view that `elements` index there.
    pub fn of(runs: &[(&Flow, &[AccessIx], &View)], elements: &[u64]) -> Result<Self> {
        let Some(&(flow, members, view)) = runs.first() else {
            return Ok(Self { elements: Vec::new(), samples: Vec::new(), readings: Vec::new(), members: 0 });
        };
        let most = (MAX_VALUES / members.len().max(1)).clamp(16, 2 * PROBES);
        let take = |elements: &[u64]| {
            let samples =
                runs.iter().map(|&(flow, members, view)| Samples::take(flow, members, view, elements));
            samples.collect::<Result<Vec<_>>>()
        };

        let mut readings = bands::readings(flow, members, view)?;
        if !readings.is_empty() {
            let probes: Vec<u64> = spread(view.numel(), most.min(PROBES)).collect();
            let consistent_readings = |samples: &Samples| {
                Records::new(samples, &probes, members.len()).consistent_readings(&readings)
            };
            let kept: Vec<Vec<Reading>> = take(&probes)?.iter().map(consistent_readings).collect();
            // A fault can break a true reading, so one run's word is taken where the runs agree on none.
            let runs_for = |reading: &Reading| kept.iter().filter(|kept| kept.contains(reading)).count();
            let most = readings.iter().map(runs_for).max().unwrap_or(0).max(1);
            readings.retain(|reading| runs_for(reading) == most);
        }
        let elements = spread_over(elements, most);
        Ok(Self { samples: take(&elements)?, elements, readings, members: members.len() })
    }

    /// Whether the members' scalars are seen to give each a part of its own.
    pub fn has_bands(&self) -> bool {
        !self.readings.is_empty()
    }

    /// The members that can have written element number `element`, or should have.
    pub fn writers(&self, element: usize) -> Vec<usize> {
        let in_band = |member: usize| bands::allows(&self.readings, member, self.elements[element]);
        let changes = |member: usize| self.samples.iter().map(move |samples| samples.at(member, element));
        let changed = |member: usize| changes(member).any(|change| change.is_possible());
        let in_view = |member: usize| changes(member).any(|change| change.in_view);
        let tests: [&dyn Fn(usize) -> bool; 4] = [
            &|member| changed(member) && in_band(member),
            &changed,
            &|member| in_view(member) && in_band(member),
            &in_view,
        ];
        let mut found =
            tests.iter().map(|test| (0..self.members).filter(|&member| test(member)).collect::<Vec<_>>());
        found.find(|writers| !writers.is_empty()).unwrap_or_default()
    }
}

impl Flow {
    /// Who can have written `elements` of `write`'s view, once that has settled: the write itself, or members of its
    /// group. Of many elements, an even spread is answered for.
    pub fn writers_of(&self, write: AccessIx, elements: &[u64]) -> Result<Vec<(u64, Vec<AccessIx>)>> {
        let Some(group) = self.group_of(write) else {
            return Ok(spread_over(elements, 2 * PROBES).into_iter().map(|at| (at, vec![write])).collect());
        };
        let members = &self.groups[group].members;
        let footprints = Footprints::of(&[(self, members, self.view(write))], elements)?;
        let writers = |(at, &element): (usize, &u64)| {
            (element, footprints.writers(at).into_iter().map(|member| members[member]).collect())
        };
        Ok(footprints.elements.iter().enumerate().map(writers).collect())
    }
}
