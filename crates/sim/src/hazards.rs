//! Dependencies from overlap: who last wrote each byte of a buffer, and who has read it since.

mod plane;

use argtape_abi::{TaskId, View};
use rustc_hash::{FxHashMap, FxHashSet};

use self::plane::Plane;

/// A position in [`History::links`].
type Link = u32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Writer {
    task: TaskId,
    /// Whether it surely wrote these bytes.
    sure: bool,
}

/// An entry of a list. Lists share their tails, so that splitting a range with a million readers copies none.
#[derive(Clone, Copy)]
enum Entry {
    Reader(TaskId, Option<Link>),
    Both(Link, Link),
}

#[derive(Default)]
pub(crate) struct History {
    writers: Plane<Writer>,
    readers: Plane<Link>,
    /// The reads since the last write. Only a write needs them in `readers`, and a weight never has one.
    unplaced: FxHashMap<View, Link>,
    links: Vec<Entry>,
}

fn link(links: &mut Vec<Entry>, entry: Entry) -> Link {
    links.push(entry);
    links.len() as Link - 1
}

impl History {
    /// Notes that `task` reads `view`, and adds the writers of those bytes to `deps`. Returns whether
    /// every byte has one.
    pub fn read(&mut self, task: TaskId, view: &View, deps: &mut Vec<TaskId>) -> bool {
        let (shape, mut sure) = (self.writers.shape(view), true);
        let covered = self.writers.visit(&shape, |writer| {
            sure &= writer.sure;
            push_new(deps, writer.task);
        });
        let earlier = self.unplaced.get(view).copied();
        self.unplaced.insert(*view, link(&mut self.links, Entry::Reader(task, earlier)));
        covered && sure
    }

    /// Notes that `task` writes `view`, and adds the writers and readers of those bytes to `deps`.
    pub fn write(&mut self, task: TaskId, view: &View, deps: &mut Vec<TaskId>) {
        self.place_reads();
        let shape = self.writers.shape(view);
        self.writers.visit(&shape, |writer| push_new(deps, writer.task));
        self.writers.set(&shape, Writer { task, sure: shape.is_exact() });

        let (shape, mut lists, mut visited) = (self.readers.shape(view), Vec::new(), FxHashSet::default());
        self.readers.visit(&shape, |list| lists.push(list));
        while let Some(at) = lists.pop() {
            match self.links[at as usize] {
                _ if !visited.insert(at) => {}
                Entry::Reader(reader, earlier) => {
                    deps.push(reader);
                    lists.extend(earlier);
                }
                Entry::Both(one, other) => lists.extend([one, other]),
            }
        }
        if !visited.is_empty() && shape.is_exact() {
            self.readers.clear(&shape);
        }
        if self.readers.is_empty() {
            self.links.clear();
        }
    }

    fn place_reads(&mut self) {
        // In the order of their reads, so that the same program always gives the same rows.
        let mut reads = Vec::from_iter(std::mem::take(&mut self.unplaced));
        reads.sort_unstable_by_key(|&(_, list)| list);
        for (view, list) in reads {
            let (shape, mut joined) = (self.readers.shape(&view), FxHashMap::default());
            self.readers.update(&shape, |earlier| match earlier {
                Some(earlier) => *joined
                    .entry(earlier)
                    .or_insert_with(|| link(&mut self.links, Entry::Both(list, earlier))),
                None => list,
            });
        }
    }
}

fn push_new(deps: &mut Vec<TaskId>, task: TaskId) {
    deps.extend((deps.last() != Some(&task)).then_some(task));
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use argtape_abi::DType;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The task's dependencies, and for a read whether every byte was written.
    fn step(history: &mut History, task: u64, view: &View, writes: bool) -> (BTreeSet<u64>, bool) {
        let mut deps = Vec::new();
        if writes {
            history.write(TaskId(task), view, &mut deps);
        }
        let produced = writes || history.read(TaskId(task), view, &mut deps);
        (deps.iter().map(|dep| dep.0).collect(), produced)
    }

    #[test]
    fn interleaved_columns_are_independent_and_a_writer_waits_for_earlier_readers() {
        let column = |at| View::new(DType::Float32, &[1 << 30], &[2], at).unwrap();
        let whole = View::contiguous(DType::Float32, &[1 << 31]).unwrap();
        let history = &mut History::default();
        assert!(step(history, 0, &column(0), true).0.is_empty());
        assert_eq!(step(history, 1, &whole, false), ([0].into(), false));
        assert_eq!(step(history, 2, &column(1), true).0, [1].into());
        assert_eq!(step(history, 3, &whole, false), ([0, 2].into(), true));
        assert_eq!(step(history, 4, &column(0), true).0, [0, 1, 3].into());
    }

    #[test]
    fn a_view_of_very_many_pieces_is_ordered_by_its_span_and_vouches_for_no_byte() {
        let grid = |at| View::new(DType::Float32, &[1 << 15, 1 << 15], &[1 << 17, 2], at).unwrap();
        let history = &mut History::default();
        step(history, 0, &grid(0), true);
        assert_eq!(step(history, 1, &grid(1), false), ([0].into(), false));
        assert!(!step(history, 2, &grid(0), false).1);
    }

    #[test]
    fn a_write_that_counts_as_its_span_does_not_hide_the_readers_between_its_bytes() {
        let every = |step, at| View::new(DType::Uint8, &[1 << 15], &[step], at).unwrap();
        let history = &mut History::default();
        step(history, 0, &every(4, 0), true);
        step(history, 1, &every(6, 1), false);
        step(history, 2, &every(4, 0), true);
        assert!(step(history, 3, &View::new(DType::Uint8, &[], &[], 7).unwrap(), true).0.contains(&1));
    }

    fn view() -> impl Strategy<Value = View> {
        let stride = prop_oneof![Just(1u32), Just(16), 0..20u32];
        let dims = proptest::collection::vec((0..9u32, stride), 0..4);
        let dense = (1..120u32).prop_map(|len| vec![(len, 1)]);
        (prop_oneof![dims, dense], 0..70u64, prop_oneof![Just(DType::Uint8), Just(DType::Float16)]).prop_map(
            |(dims, offset, dtype)| {
                let (shape, strides): (Vec<u32>, Vec<u32>) = dims.into_iter().unzip();
                View::new(dtype, &shape, &strides, offset).unwrap()
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 500,
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn dependencies_are_those_of_a_table_with_an_entry_for_each_byte(
            steps in proptest::collection::vec((view(), any::<bool>()), 1..40),
        ) {
            let (mut history, mut bytes) = (History::default(), vec![(None, Vec::new()); 2000]);
            for (task, (view, writes)) in (0..).zip(steps) {
                let size = view.dtype().size() as u64;
                let touched: BTreeSet<u64> =
                    (0..view.numel()).map(|at| view.offset_of(at)).flat_map(|at| at..at + size).collect();
                let (mut deps, mut produced) = (BTreeSet::new(), true);
                for at in touched {
                    let (writer, readers) = &mut bytes[at as usize];
                    deps.extend(*writer);
                    if writes {
                        *writer = Some(task);
                        deps.extend(readers.drain(..));
                    } else {
                        produced &= writer.is_some();
                        readers.push(task);
                    }
                }
                prop_assert_eq!(step(&mut history, task, &view, writes), (deps, produced));
            }
        }
    }
}
