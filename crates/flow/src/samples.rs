//! What the members of a group found and left in some of its elements.

use argtape_abi::Stage;
use argtape_model::{Run, Stored, View};
use argtape_numeric::Number;
use rayon::prelude::*;

use crate::flow::Flow;
use crate::payloads::Pieces;
use crate::views::locate;
use crate::{AccessIx, Result};

/// What one member's records show of one element. Its siblings may have done the change meanwhile.
#[derive(Debug, Clone, Copy)]
pub struct Change {
    /// Whether the element lies in its view.
    pub in_view: bool,
    /// The value before it ran, if that was captured.
    pub before: Option<f64>,
    /// The value after it.
    pub after: Option<f64>,
}

impl Change {
    /// Whether the records show two values.
    pub fn is_seen(&self) -> bool {
        self.before.zip(self.after).is_some_and(|(before, after)| before.to_bits() != after.to_bits())
    }

    /// Whether the member can have changed the element.
    pub fn is_possible(&self) -> bool {
        self.in_view && (self.is_seen() || self.before.is_none() || self.after.is_none())
    }
}

/// The [`Change`] of each of some members in each of some elements.
#[derive(Debug)]
pub struct Samples {
    /// By member, then by element.
    changes: Vec<Vec<Change>>,
}

impl Samples {
    /// Reads the records of `members` at `elements`, which are flat indices into `view`.
    pub fn take(flow: &Flow, members: &[AccessIx], view: &View, elements: &[u64]) -> Result<Self> {
        let changes = members.par_iter().map(|&member| changes(flow, member, view, elements));
        Ok(Self { changes: changes.collect::<Result<_>>()? })
    }

    /// What member number `member` shows of element number `element`.
    pub fn at(&self, member: usize, element: usize) -> Change {
        self.changes[member][element]
    }

    /// Every value that any record shows in element number `element`, each once.
    pub fn values(&self, element: usize) -> Vec<f64> {
        let changes = self.changes.iter().map(|changes| changes[element]);
        let mut values: Vec<f64> =
            changes.flat_map(|change| [change.before, change.after]).flatten().collect();
        values.sort_unstable_by(f64::total_cmp);
        values.dedup_by_key(|value| value.to_bits());
        values
    }
}

fn changes(flow: &Flow, member: AccessIx, view: &View, elements: &[u64]) -> Result<Vec<Change>> {
    let own = flow.view(member);
    let place = |&element: &u64| {
        if own == view {
            Some(element * view.dtype().size() as u64)
        } else {
            locate(own, view.offset_of(element))
        }
    };
    let places: Vec<Option<u64>> = elements.iter().map(place).collect();
    let mut pieces = Pieces::default();
    let mut read = |stored: Option<&Stored>| {
        let value = |place: &Option<u64>| {
            let Some((stored, place)) = stored.zip(*place) else { return Ok(None) };
            let bytes = pieces.at(&flow.run, stored, place)?;
            Ok(bytes.and_then(|bytes| Number::at(view.dtype(), &bytes, 0)).map(Number::to_f64))
        };
        places.iter().map(value).collect::<Result<Vec<Option<f64>>>>()
    };

    let after = read(flow.stored(member, Stage::After)?.as_ref())?;
    let mut changes: Vec<Change> = places
        .iter()
        .zip(after)
        .map(|(place, after)| Change { in_view: place.is_some(), before: None, after })
        .collect();
    // A later block's copy holds what earlier blocks wrote, so any value that is not the last is taken.
    for copy in flow.copies(member, Stage::Before)? {
        for (change, before) in changes.iter_mut().zip(read(Run::whole(&copy).ok())?) {
            if !change.is_seen() {
                change.before = before.or(change.before);
            }
        }
    }
    Ok(changes)
}
