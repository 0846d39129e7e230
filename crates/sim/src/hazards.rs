//! Dependencies from overlap: who last wrote each byte of a buffer, and who has read it since.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use argtape_abi::{TaskId, View};
use rangemap::RangeMap;

/// A view in more runs than this, such as every other element of a large buffer, counts as its whole
/// span. That can only add dependencies.
const MAX_RUNS: u64 = 1 << 14;

/// The ranges that count as touched by `view`, and whether they are exactly its bytes.
fn touched(view: &View) -> (impl Iterator<Item = Range<u64>>, bool) {
    let footprint = view.footprint();
    let exact =
        footprint.runs().next().is_none_or(|run| footprint.bytes() / (run.end - run.start) <= MAX_RUNS);
    let len = if exact { footprint.bytes() } else { 0 };
    (footprint.runs_of(0, len).chain((!exact).then(|| view.span())), exact)
}

/// A position in [`History::readers`].
type Link = Option<u32>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
struct Bytes {
    writer: Option<TaskId>,
    /// Whether `writer` surely wrote them.
    produced: bool,
    last_reader: Link,
}

#[derive(Default)]
pub(crate) struct History {
    bytes: RangeMap<u64, Bytes>,
    /// Lists that share their tails, so that splitting a range with a million readers copies none.
    readers: Vec<(TaskId, Link)>,
}

impl History {
    /// Notes that `task` reads `view`, and adds the writers of those bytes to `deps`. Returns whether
    /// every byte has one.
    pub fn read(&mut self, task: TaskId, view: &View, deps: &mut Vec<TaskId>) -> bool {
        let mut produced = true;
        let mut parts: Vec<(Range<u64>, Bytes)> = Vec::new();
        let mut extended = HashMap::new();
        for run in touched(view).0 {
            parts.extend(self.bytes.gaps(&run).map(|gap| (gap, Bytes::default())));
            parts.extend(
                self.bytes
                    .overlapping(&run)
                    .map(|(part, &bytes)| (part.start.max(run.start)..part.end.min(run.end), bytes)),
            );
            for (part, bytes) in parts.drain(..) {
                produced &= bytes.produced;
                push_new(deps, bytes.writer);
                let last_reader = *extended.entry(bytes.last_reader).or_insert_with(|| {
                    self.readers.push((task, bytes.last_reader));
                    Some(self.readers.len() as u32 - 1)
                });
                self.bytes.insert(part, Bytes { last_reader, ..bytes });
            }
        }
        produced
    }

    /// Notes that `task` writes `view`, and adds the writers and readers of those bytes to `deps`.
    pub fn write(&mut self, task: TaskId, view: &View, deps: &mut Vec<TaskId>) {
        let mut visited = HashSet::new();
        let (runs, produced) = touched(view);
        for run in runs {
            for (_, bytes) in self.bytes.overlapping(&run) {
                push_new(deps, bytes.writer);
                let mut link = bytes.last_reader;
                while let Some(at) = link.filter(|&at| visited.insert(at)) {
                    let (reader, earlier) = self.readers[at as usize];
                    deps.push(reader);
                    link = earlier;
                }
            }
            self.bytes.insert(run, Bytes { writer: Some(task), produced, last_reader: None });
        }
        if self.bytes.len() == 1 && self.bytes.iter().all(|(_, bytes)| bytes.last_reader.is_none()) {
            self.readers.clear();
        }
    }
}

fn push_new(deps: &mut Vec<TaskId>, task: Option<TaskId>) {
    deps.extend(task.filter(|task| deps.last() != Some(task)));
}

#[cfg(test)]
mod tests {
    use argtape_abi::DType;

    use super::*;

    #[test]
    fn interleaved_columns_are_independent_and_a_writer_waits_for_earlier_readers() {
        let column = |at| View::new(DType::Float32, &[4], &[2], at).unwrap();
        let whole = View::contiguous(DType::Float32, &[8]).unwrap();
        let mut history = History::default();
        let mut step = |task, view: &View, writes| {
            let mut deps = Vec::new();
            let produced = if writes {
                (history.write(TaskId(task), view, &mut deps), true).1
            } else {
                history.read(TaskId(task), view, &mut deps)
            };
            let deps: std::collections::BTreeSet<u64> = deps.iter().map(|dep| dep.0).collect();
            (Vec::from_iter(deps), produced)
        };
        assert!(step(0, &column(0), true).0.is_empty());
        assert_eq!(step(1, &whole, false), (vec![0], false));
        assert_eq!(step(2, &column(1), true).0, [1]);
        assert_eq!(step(3, &whole, false), (vec![0, 2], true));
        assert_eq!(step(4, &column(0), true).0, [0, 1, 3]);
    }

    #[test]
    fn a_view_of_very_many_runs_is_ordered_by_its_span_and_vouches_for_no_byte() {
        let column = |at| View::new(DType::Float32, &[1 << 30], &[2], at).unwrap();
        let (mut history, mut deps) = (History::default(), Vec::new());
        history.write(TaskId(0), &column(0), &mut deps);
        assert!(!history.read(TaskId(1), &column(1), &mut deps));
        assert_eq!(deps, [TaskId(0)]);
    }
}
