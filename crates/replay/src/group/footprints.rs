//! The footprints of a group's members, as replay shows them.

use std::collections::HashMap;

use argtape_abi::DType;
use argtape_flow::{AccessIx, Flow, GroupIx, spread};
use argtape_numeric::{Deviation, Rounding};
use rangemap::RangeSet;

use super::cells::{Cells, Place};
use crate::elements::value;

/// How many of a member's additions are measured.
const TERMS: usize = 256;

/// Which members changed which cells.
pub(crate) struct Footprints<'a> {
    flow: &'a Flow,
    pub members: &'a [AccessIx],
    pub cells: Cells,
    dtype: DType,
    touched: HashMap<AccessIx, RangeSet<usize>>,
    /// By cell: how many members changed it.
    writer_count: Vec<u32>,
    most_writers: u32,
    /// The sum of the squares of some additions, and how many those are.
    terms: (f64, u64),
}

/// The cells of some elements of a view.
pub(super) fn cells_of(place: &Place, elements: &[usize]) -> RangeSet<usize> {
    let mut cells: Vec<usize> = elements.iter().map(|&element| place.cell(element)).collect();
    cells.sort_unstable();
    cells.chunk_by(|a, b| b - a <= 1).map(|run| run[0]..run[run.len() - 1] + 1).collect()
}

impl<'a> Footprints<'a> {
    /// `None` if the members see the bytes as different dtypes.
    pub fn new(flow: &'a Flow, group: GroupIx) -> Option<Self> {
        let members = &flow.groups()[group].members;
        let cells = Cells::of(flow, members)?;
        Some(Self {
            flow,
            members,
            dtype: flow.view(members[0]).dtype(),
            touched: HashMap::new(),
            writer_count: vec![0; cells.count],
            most_writers: 0,
            terms: (0.0, 0),
            cells,
        })
    }

    pub fn place(&self, member: AccessIx) -> &Place {
        self.cells.place(self.flow, member)
    }

    /// The places, in the order in which the first of their members was dispatched.
    pub fn places_by_dispatch(&self) -> Vec<&Place> {
        let mut places: Vec<_> = self.cells.places.values().collect();
        places.sort_by_key(|place| {
            place.members.iter().map(|&member| self.flow.task_of(member).dispatched).min()
        });
        places
    }

    /// Notes, once for each member, the elements that it changes.
    pub fn add(&mut self, member: AccessIx, elements: &[usize]) {
        let cells = cells_of(self.place(member), elements);
        for cell in cells.iter().cloned().flatten() {
            self.writer_count[cell] += 1;
            self.most_writers = self.most_writers.max(self.writer_count[cell]);
        }
        self.touched.insert(member, cells);
    }

    /// Notes how much a member changed these elements.
    pub fn measure(&mut self, elements: &[usize], before: &[u8], after: &[u8]) {
        for at in spread(elements.len() as u64, TERMS).map(|nth| elements[nth as usize]) {
            let square = (value(self.dtype, after, at) - value(self.dtype, before, at)).powi(2);
            if square.is_finite() {
                self.terms = (self.terms.0 + square, self.terms.1 + 1);
            }
        }
    }

    pub fn touches(&self, member: AccessIx, cell: usize) -> bool {
        self.touched.get(&member).is_some_and(|cells| cells.contains(&cell))
    }

    pub fn touches_any(&self, member: AccessIx, cells: &RangeSet<usize>) -> bool {
        self.touched.get(&member).is_some_and(|own| own.intersection(cells).next().is_some())
    }

    pub fn writer_count(&self, cell: usize) -> u32 {
        self.writer_count[cell]
    }

    /// Whether the member has a part of its own: it changes some cells, and no other changes any of those.
    pub fn has_own_part(&self, member: AccessIx) -> bool {
        self.touched.get(&member).is_some_and(|cells| {
            !cells.is_empty() && cells.iter().cloned().flatten().all(|cell| self.writer_count[cell] == 1)
        })
    }

    /// Whether every member was replayed, and changes something.
    pub fn all_work(&self) -> bool {
        self.members.iter().all(|member| self.touched.get(member).is_some_and(|cells| !cells.is_empty()))
    }

    /// Whether two members change a cell in common.
    pub fn meet(&self, one: AccessIx, other: AccessIx) -> bool {
        self.touched.get(&other).is_some_and(|theirs| self.touches_any(one, theirs))
    }

    /// Whether some cell is changed by several members, so that their order can show in it.
    pub fn overlap(&self) -> bool {
        self.most_writers > 1
    }

    /// One member's `rounding`, with what another order of all members' additions does.
    pub fn rounding(&self, mut rounding: Rounding) -> Rounding {
        if !self.overlap() {
            return rounding;
        }
        let additions = f64::from(self.most_writers);
        rounding.terms = rounding.terms.max(self.most_writers.into());
        // Only the members' terms are known to be this large, and not those of the sums inside a kernel.
        let usual = (self.terms.0 / self.terms.1.max(1) as f64).sqrt();
        rounding.term_size = usual * additions / rounding.terms as f64;
        let once = Deviation::of_rounding_to(self.dtype);
        let walk = additions.sqrt() as f32;
        rounding.after(Deviation { rms: once.rms * walk / 4.0, peak: once.peak * walk })
    }
}
