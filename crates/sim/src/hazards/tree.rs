//! The last writer of each byte of a buffer, and its readers since, as a tree of rectangles.
//!
//! Only writes cut a rectangle in two. A read stays at the highest nodes that it spans until a write goes below them,
//! and the writers below a node are put together once. So neither costs a step for each write that it covers.

use argtape_abi::TaskId;
use rustc_hash::FxHashMap;

use super::set::Set;
use super::shape::Rect;

/// The most answers that one node keeps.
const MAX_KEPT: usize = 256;

#[derive(Debug, Clone, Copy)]
pub(super) struct Writer {
    pub task: TaskId,
    /// Whether it surely wrote these bytes.
    pub is_sure: bool,
}

/// The writers of a rectangle.
#[derive(Clone)]
pub(super) struct Written {
    pub by: Option<Set>,
    /// Whether every byte surely has one.
    pub is_whole: bool,
}

/// Every method is told the rectangle `held` that the node stands for.
#[derive(Default)]
pub(super) struct Node {
    /// The reads of parts of it. Those of the nodes above count too.
    reads: FxHashMap<Rect, Vec<Set>>,
    /// Of all its bytes, unless it is split.
    writer: Option<Writer>,
    split: Option<Box<Split>>,
}

struct Split {
    axis: usize,
    at: u64,
    halves: [Node; 2],
    /// For each axis, whether this node or one below is split along it.
    varies: [bool; 2],
    /// Answers since the last write below.
    written: FxHashMap<Rect, Written>,
}

/// Where to cut `held` for a write of `part`: at an edge that the next writes of that size will have too, if one is
/// near enough to the middle to keep the tree shallow.
fn cut_for(held: Rect, part: Rect) -> (usize, u64) {
    let axis = if part.spans(held, 0) { 1 } else { 0 };
    let start = held.start[axis];
    let end = held.end[axis];
    let middle = start.midpoint(end);
    let size = part.end[axis] - part.start[axis];
    let phase = part.start[axis] % size;
    let edge = (middle + size / 2).saturating_sub(phase) / size * size + phase;
    let margin = (end - start).div_ceil(8);
    (axis, if (start + margin..=end - margin).contains(&edge) { edge } else { middle })
}

impl Split {
    fn sides(&mut self, held: Rect) -> impl Iterator<Item = (&mut Node, Rect)> {
        self.halves.iter_mut().zip(held.cut(self.axis, self.at))
    }
}

impl Node {
    fn leaf(writer: Option<Writer>) -> Self {
        Self { writer, ..Self::default() }
    }

    pub fn writers(&mut self, held: Rect, rect: Rect) -> Written {
        let Some(mut part) = rect.within(held) else { return Written { by: None, is_whole: true } };
        let Some(split) = &mut self.split else {
            let by = self.writer.map(|writer| Set::Task(writer.task));
            return Written { by, is_whole: self.writer.is_some_and(|writer| writer.is_sure) };
        };
        let across = 1 - split.axis;
        if !split.varies[across] {
            part.start[across] = held.start[across];
            part.end[across] = held.end[across];
        }
        if let Some(known) = split.written.get(&part) {
            return known.clone();
        }
        let mut sets = Vec::new();
        let mut is_whole = true;
        for (half, held) in split.sides(held) {
            let written = half.writers(held, part);
            sets.extend(written.by);
            is_whole &= written.is_whole;
        }
        let written = Written { by: Set::union(sets), is_whole };
        if part.spans(held, split.axis) {
            if split.written.len() == MAX_KEPT {
                split.written.clear();
            }
            split.written.insert(part, written.clone());
        }
        written
    }

    /// Calls `visit` with each part of `rect` that has been read, and who read it.
    pub fn readers(&mut self, held: Rect, rect: Rect, visit: &mut impl FnMut(Rect, &Set)) {
        let Some(part) = rect.within(held) else { return };
        for (read, readers) in &mut self.reads {
            let Some(common) = read.within(part) else { continue };
            if readers.len() > 1 {
                let all = Set::union(std::mem::take(readers));
                readers.extend(all);
            }
            readers.iter().for_each(|set| visit(common, set));
        }
        if let Some(split) = &mut self.split {
            split.sides(held).for_each(|(half, held)| half.readers(held, part, visit));
        }
    }

    /// Calls `visit` with each rectangle that has a writer.
    pub fn for_each_write(&mut self, held: Rect, visit: &mut impl FnMut(Rect, Writer)) {
        if let Some(split) = &mut self.split {
            split.sides(held).for_each(|(half, held)| half.for_each_write(held, visit));
        } else if let Some(writer) = self.writer {
            visit(held, writer);
        }
    }

    pub fn read(&mut self, held: Rect, rect: Rect, readers: &Set) {
        let Some(part) = rect.within(held) else { return };
        match &mut self.split {
            Some(split) if !part.spans(held, split.axis) => {
                split.sides(held).for_each(|(half, held)| half.read(held, part, readers));
            }
            _ => self.reads.entry(part).or_default().push(readers.clone()),
        }
    }

    /// Makes `writer` that of `rect`, whose readers are forgotten.
    pub fn write(&mut self, held: Rect, rect: Rect, writer: Writer) {
        let Some(part) = rect.within(held) else { return };
        if part == held {
            *self = Self::leaf(Some(writer));
            return;
        }
        let split = self.split.get_or_insert_with(|| {
            let (axis, at) = cut_for(held, part);
            let halves = [Self::leaf(self.writer), Self::leaf(self.writer)];
            Box::new(Split { axis, at, halves, varies: [false; 2], written: FxHashMap::default() })
        });
        for (read, readers) in std::mem::take(&mut self.reads) {
            let Some(readers) = Set::union(readers) else { continue };
            split.sides(held).for_each(|(half, held)| half.read(held, read, &readers));
        }
        split.sides(held).for_each(|(half, held)| half.write(held, part, writer));
        split.written.clear();
        let below = || split.halves.iter().filter_map(|half| half.split.as_deref());
        split.varies = [0, 1].map(|axis| axis == split.axis || below().any(|split| split.varies[axis]));
    }
}
