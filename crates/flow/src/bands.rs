//! Finds the scalar that tells each member of a group which rows or columns are its own.
//!
//! Every reading of an integer scalar as an offset or a tile's number is tried, and kept if the records bear it out:
//! each member changed its whole band, and no element has more values than it has writers.

use std::collections::BTreeMap;
use std::ops::Range;

use argtape_abi::Slot;
use argtape_model::View;

use crate::flow::Flow;
use crate::samples::Samples;
use crate::{AccessIx, Result};

/// One reading of one scalar, for the members that take the same arguments.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Reading {
    /// An element's place along the axis is `flat / step % len`.
    step: u64,
    len: u64,
    /// By the member's number.
    bands: BTreeMap<usize, Range<u64>>,
}

impl Reading {
    /// `None` for a member that it says nothing of.
    fn holds(&self, member: usize, element: u64) -> Option<bool> {
        Some(self.bands.get(&member)?.contains(&(element / self.step % self.len)))
    }
}

/// Whether the readings leave `element` to `member`. Of two along one axis, either may be the true one.
pub(crate) fn allows(readings: &[Reading], member: usize, element: u64) -> bool {
    readings.iter().all(|reading| {
        let mut same_axis =
            readings.iter().filter(|other| (other.step, other.len) == (reading.step, reading.len));
        reading.holds(member, element) != Some(false)
            || same_axis.any(|other| other.holds(member, element) == Some(true))
    })
}

/// Every reading that the scalars' values allow.
pub(crate) fn readings(flow: &Flow, members: &[AccessIx], view: &View) -> Result<Vec<Reading>> {
    let mut scalars: BTreeMap<(Vec<u32>, Slot, Slot), BTreeMap<usize, u64>> = BTreeMap::new();
    for (at, &member) in members.iter().enumerate().filter(|(_, member)| flow.view(**member) == view) {
        let access = flow.access(member);
        let sizes: Vec<u32> = flow.of_task(access.task).map(|own| flow.view(own).numel() as u32).collect();
        for (slot, value) in flow.integers(access.task)? {
            scalars.entry((sizes.clone(), access.slot, slot)).or_default().insert(at, value);
        }
    }
    let mut axes = Vec::new();
    let mut step = 1;
    for &len in view.shape().iter().rev() {
        axes.push((step, u64::from(len)));
        step *= u64::from(len);
    }
    let row = axes.first().map_or(1, |&(_, len)| len);

    let mut readings = Vec::new();
    for values in scalars.values() {
        let mut distinct: Vec<u64> = values.values().copied().collect();
        distinct.sort_unstable();
        distinct.dedup();
        let Some(gap) = distinct.windows(2).map(|pair| pair[1] - pair[0]).min() else { continue };
        let last = distinct[distinct.len() - 1];
        let mut tried = axes.clone();
        if last >= row {
            tried.push((1, view.numel()));
        }
        for (step, len) in tried.into_iter().filter(|&(_, len)| last < len) {
            let tile = len.div_ceil(last + gap);
            let scales: &[u64] = if tile > 1 { &[1, tile] } else { &[1] };
            for &scale in scales {
                let band = |(&at, &value): (&usize, &u64)| (at, value * scale..(value + gap) * scale);
                readings.push(Reading { step, len, bands: values.iter().map(band).collect() });
            }
        }
    }
    Ok(readings)
}

/// One run's records of a group, at `elements`.
pub(crate) struct Records<'a> {
    samples: &'a Samples,
    elements: &'a [u64],
    members: usize,
    /// How often each element is seen to change.
    writes: Vec<usize>,
}

impl<'a> Records<'a> {
    pub fn new(samples: &'a Samples, elements: &'a [u64], members: usize) -> Self {
        let writes =
            (0..elements.len()).map(|element| samples.values(element).len().saturating_sub(1)).collect();
        Self { samples, elements, members, writes }
    }

    /// The readings that these records bear out together.
    pub fn consistent_readings(&self, readings: &[Reading]) -> Vec<Reading> {
        let tolerated = self.elements.len() / 100;
        let fits = |reading: &&Reading| {
            self.bands_are_filled(reading) && self.unexplained(std::slice::from_ref(reading)) <= tolerated
        };
        let mut kept: Vec<Reading> = readings.iter().filter(fits).cloned().collect();
        while !kept.is_empty() && self.unexplained(&kept) > tolerated {
            let without = |at: usize| self.unexplained(&[&kept[..at], &kept[at + 1..]].concat());
            let worst = (0..kept.len()).min_by_key(|&at| (without(at), kept[at].bands.len()));
            kept.remove(worst.unwrap_or(0));
        }
        kept
    }

    /// Whether each member changed nearly all of its band that anyone did.
    fn bands_are_filled(&self, reading: &Reading) -> bool {
        let mut seen = false;
        let all_fit = reading.bands.keys().all(|&member| {
            let mut inside = 0;
            let mut changed = 0;
            for (at, &element) in self.elements.iter().enumerate() {
                if self.writes[at] > 0 && reading.holds(member, element) == Some(true) {
                    inside += 1;
                    changed += usize::from(self.samples.at(member, at).is_possible());
                }
            }
            seen |= inside > 0;
            4 * changed >= 3 * inside
        });
        all_fit && seen
    }

    /// The number of elements that changed more often than the readings give them writers.
    fn unexplained(&self, readings: &[Reading]) -> usize {
        let lacks_writers = |&(at, &element): &(usize, &u64)| {
            let writes = |&member: &usize| {
                self.samples.at(member, at).is_possible() && allows(readings, member, element)
            };
            (0..self.members).filter(writes).take(self.writes[at]).count() < self.writes[at]
        };
        self.elements.iter().enumerate().filter(lacks_writers).count()
    }
}
