//! Numbers the elements that a group's views hold, so that members with different views can be set side by side.

use std::collections::BTreeMap;

use argtape_flow::{AccessIx, Flow};

/// The members that have one view, and the cell of each of its elements.
pub(crate) struct Place {
    pub members: Vec<AccessIx>,
    /// `None` where the group has no other view, so that an element's cell is its own number.
    cells: Option<Vec<usize>>,
    size: usize,
}

pub(crate) struct Cells {
    pub count: usize,
    /// By the flow's number for the view.
    pub places: BTreeMap<u32, Place>,
}

impl Cells {
    /// `None` if the members see the bytes as different dtypes.
    pub fn of(flow: &Flow, members: &[AccessIx]) -> Option<Self> {
        let first = flow.view(*members.first()?);
        if members.iter().any(|&member| flow.view(member).dtype() != first.dtype()) {
            return None;
        }
        let mut places = BTreeMap::new();
        for &member in members {
            let empty = || Place { members: Vec::new(), cells: None, size: first.dtype().size() };
            places.entry(flow.access(member).view).or_insert_with(empty).members.push(member);
        }
        if places.len() == 1 {
            return Some(Self { count: first.numel() as usize, places });
        }
        let offsets = |place: &Place| {
            let view = flow.view(place.members[0]);
            (0..view.numel()).map(move |element| view.offset_of(element))
        };
        let mut all: Vec<u64> = places.values().flat_map(offsets).collect();
        all.sort_unstable();
        all.dedup();
        for place in places.values_mut() {
            place.cells = Some(offsets(place).map(|offset| all.partition_point(|&it| it < offset)).collect());
        }
        Some(Self { count: all.len(), places })
    }

    pub fn place(&self, flow: &Flow, member: AccessIx) -> &Place {
        &self.places[&flow.access(member).view]
    }
}

impl Place {
    pub fn cell(&self, element: usize) -> usize {
        self.cells.as_ref().map_or(element, |cells| cells[element])
    }

    /// The view's payload, out of the bytes of all cells.
    pub fn gather(&self, all: &[u8]) -> Vec<u8> {
        match &self.cells {
            None => all.to_vec(),
            Some(cells) => {
                cells.iter().flat_map(|cell| &all[cell * self.size..][..self.size]).copied().collect()
            }
        }
    }

    /// Puts some elements of the view's payload among the bytes of all cells.
    pub fn scatter(&self, payload: &[u8], elements: impl IntoIterator<Item = usize>, all: &mut [u8]) {
        for at in elements {
            all[self.cell(at) * self.size..][..self.size]
                .copy_from_slice(&payload[at * self.size..][..self.size]);
        }
    }
}
