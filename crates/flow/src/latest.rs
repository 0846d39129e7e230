//! The latest write to each region of one buffer.

use std::ops::Range;

use crate::sets::{Set, Sets};

/// A segment tree over the regions, so that a read of many shares its set with like reads.
pub(crate) struct Latest {
    nodes: Vec<Node>,
    width: u32,
}

#[derive(Clone, Copy)]
enum Node {
    /// One write covers all regions below, whatever the nodes there say.
    Whole(Set),
    /// The union of the two nodes below, once it has been asked for.
    Split(Option<Set>),
}

impl Latest {
    pub(crate) fn new(regions: u32) -> Self {
        let width = regions.next_power_of_two();
        Self { nodes: vec![Node::Whole(Set::UNWRITTEN); 2 * width as usize], width }
    }

    pub(crate) fn write(&mut self, regions: &[Range<u32>], set: Set) {
        for range in regions.iter() {
            self.assign(1, 0..self.width, range, set);
        }
    }

    /// Calls `visit` with what each region holds now.
    pub(crate) fn for_each(&self, visit: &mut impl FnMut(Set)) {
        let mut pending = vec![1];
        while let Some(node) = pending.pop() {
            match self.nodes[node] {
                Node::Whole(set) => visit(set),
                Node::Split(_) => pending.extend([2 * node, 2 * node + 1]),
            }
        }
    }

    pub(crate) fn read(&mut self, regions: &[Range<u32>], sets: &mut Sets) -> Set {
        self.collect(1, 0..self.width, regions, sets).unwrap_or(Set::UNWRITTEN)
    }

    fn assign(&mut self, node: usize, held: Range<u32>, range: &Range<u32>, set: Set) {
        if range.start <= held.start && held.end <= range.end {
            self.nodes[node] = Node::Whole(set);
        } else if range.start < held.end && held.start < range.end {
            if let whole @ Node::Whole(_) = self.nodes[node] {
                self.nodes[2 * node..2 * node + 2].fill(whole);
            }
            self.nodes[node] = Node::Split(None);
            let middle = held.start.midpoint(held.end);
            self.assign(2 * node, held.start..middle, range, set);
            self.assign(2 * node + 1, middle..held.end, range, set);
        }
    }

    /// `ranges` ascend, and each overlaps `held`.
    fn collect(
        &mut self,
        node: usize,
        held: Range<u32>,
        ranges: &[Range<u32>],
        sets: &mut Sets,
    ) -> Option<Set> {
        let first = ranges.first()?;
        let covered = first.start <= held.start && held.end <= first.end;
        match self.nodes[node] {
            Node::Whole(set) => return Some(set),
            Node::Split(Some(set)) if covered => return Some(set),
            Node::Split(_) => {}
        }
        let middle = held.start.midpoint(held.end);
        let low = &ranges[..ranges.partition_point(|range| range.start < middle)];
        let high = &ranges[ranges.partition_point(|range| range.end <= middle)..];
        let low = self.collect(2 * node, held.start..middle, low, sets);
        let high = self.collect(2 * node + 1, middle..held.end, high, sets);
        let set = match (low, high) {
            (Some(low), Some(high)) => Some(sets.union(low, high)),
            _ => low.or(high),
        };
        if covered {
            self.nodes[node] = Node::Split(set);
        }
        set
    }
}
