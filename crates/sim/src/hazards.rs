//! Dependencies from overlap: who last wrote each byte of a buffer, and who has read it since.

mod set;
mod shape;
mod tree;

use argtape_abi::{TaskId, View};
use rustc_hash::FxHashMap;

pub(crate) use self::set::{Joiner, Set, Waits};
use self::shape::{ONE_ROW, Rect, Shape, rects};
use self::tree::{Node, Writer};

pub(crate) struct History {
    /// The buffer's size.
    bytes: u64,
    /// The bytes in a row.
    pitch: u64,
    root: Node,
    /// The reads since the last write. Only a write needs them in the tree, and a weight never has one.
    unplaced: FxHashMap<View, Vec<TaskId>>,
}

impl History {
    pub fn new(bytes: u64) -> Self {
        Self { bytes, pitch: ONE_ROW, root: Node::default(), unplaced: FxHashMap::default() }
    }

    /// Adds the last writers of the view's bytes to `sets`. Returns whether every byte has one.
    pub fn writers(&mut self, view: &View, sets: &mut Vec<Set>) -> bool {
        let mut is_whole = true;
        for rect in self.shape(view).rects() {
            let written = self.root.writers(self.extent(), rect);
            sets.extend(written.by);
            is_whole &= written.is_whole;
        }
        is_whole
    }

    /// Adds those who have read the view's bytes since their last write to `sets`.
    pub fn readers(&mut self, view: &View, sets: &mut Vec<Set>) {
        self.place_reads();
        for rect in self.shape(view).rects() {
            self.root.readers(self.extent(), rect, &mut |_, readers| sets.push(readers.clone()));
        }
    }

    /// Notes that `task` reads `view`.
    pub fn read(&mut self, task: TaskId, view: &View) {
        self.unplaced.entry(*view).or_default().push(task);
    }

    /// Notes that `task` writes `view`.
    pub fn write(&mut self, task: TaskId, view: &View) {
        self.place_reads();
        let shape = self.shape(view);
        let writer = Writer { task, is_sure: shape.is_exact() };
        let extent = self.extent();
        for rect in shape.rects() {
            // A write that may have missed a byte leaves it its readers.
            let kept = if writer.is_sure { Vec::new() } else { self.reads_within(rect) };
            self.root.write(extent, rect, writer);
            kept.iter().for_each(|(read, readers)| self.root.read(extent, *read, readers));
        }
    }

    fn extent(&self) -> Rect {
        Rect { start: [0, 0], end: [self.bytes.div_ceil(self.pitch), self.bytes.min(self.pitch)] }
    }

    fn reads_within(&mut self, rect: Rect) -> Vec<(Rect, Set)> {
        let mut reads = Vec::new();
        self.root.readers(self.extent(), rect, &mut |read, readers| reads.push((read, readers.clone())));
        reads
    }

    /// How `view` lies in the buffer's rows. The first strided view sets their length.
    fn shape(&mut self, view: &View) -> Shape {
        let shape = Shape::of(view, self.pitch);
        if shape.pitch == self.pitch {
            return shape;
        }
        let row = self.extent();
        let reads = self.reads_within(row);
        let mut old = std::mem::take(&mut self.root);
        self.pitch = shape.pitch;
        let extent = self.extent();
        let in_rows = |run: Rect| rects(run.start[1]..run.end[1], 1, shape.pitch);
        old.for_each_write(row, &mut |run, writer| {
            in_rows(run).for_each(|rect| self.root.write(extent, rect, writer));
        });
        for (run, readers) in reads {
            in_rows(run).for_each(|rect| self.root.read(extent, rect, &readers));
        }
        shape
    }

    fn place_reads(&mut self) {
        for (view, tasks) in std::mem::take(&mut self.unplaced) {
            let Some(readers) = Set::union(tasks.into_iter().map(Set::Task).collect()) else { continue };
            for rect in self.shape(&view).rects() {
                self.root.read(self.extent(), rect, &readers);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use argtape_abi::DType;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// One buffer, and the joins that its tasks have needed.
    struct Program {
        history: History,
        joiner: Joiner,
        joins: Vec<Waits>,
    }

    impl Program {
        fn new(bytes: u64) -> Self {
            Self { history: History::new(bytes), joiner: Joiner::default(), joins: Vec::new() }
        }

        /// What the task waits for, and whether every byte was written.
        fn submit(&mut self, task: u64, view: &View, writes: bool) -> (Waits, bool) {
            let mut sets = Vec::new();
            let produced = self.history.writers(view, &mut sets);
            if writes {
                self.history.readers(view, &mut sets);
                self.history.write(TaskId(task), view);
            } else {
                self.history.read(TaskId(task), view);
            }
            let mut waits = Waits::default();
            self.joiner.write_out(&sets, &mut waits);
            self.joins.extend(self.joiner.new.drain(..).map(|(_, members)| members));
            (waits, produced)
        }

        fn tasks_of(&self, waits: &Waits) -> BTreeSet<u64> {
            let joined = waits.joins.iter().flat_map(|&join| self.tasks_of(&self.joins[join as usize]));
            waits.tasks.iter().map(|task| task.0).chain(joined).collect()
        }
    }

    /// The task's dependencies, and for a read whether every byte was written.
    fn step(program: &mut Program, task: u64, view: &View, writes: bool) -> (BTreeSet<u64>, bool) {
        let (waits, produced) = program.submit(task, view, writes);
        (program.tasks_of(&waits), writes || produced)
    }

    #[test]
    fn a_cache_that_is_filled_twice_costs_a_few_ids_a_step_in_any_layout() {
        const STEPS: u32 = 2000;
        let view = |shape: &[u32], strides: &[u32], at: u32| {
            View::new(DType::Float32, shape, strides, at.into()).unwrap()
        };
        let row = |at| view(&[6], &[1], 6 * at);
        let layouts: [&dyn Fn(u32) -> [View; 2]; 4] = [
            &|at| [row(at), view(&[at + 1, 6], &[6, 1], 0)],
            &|at| [view(&[6], &[STEPS], at), view(&[6, at + 1], &[STEPS, 1], 0)],
            &|at| [row(at / 16 * 37 % (STEPS / 16) * 16 + at % 16), view(&[6 * STEPS], &[1], 0)],
            &|at| [row(at), view(&[at + 1, 2], &[6, 1], at % 3 * 2)],
        ];
        for (number, layout) in layouts.into_iter().enumerate() {
            let mut program = Program::new(24 * u64::from(STEPS));
            let mut all = Vec::new();
            for at in 0..2 * STEPS {
                let [written, read] = layout(at % STEPS);
                all.push(program.submit(2 * u64::from(at), &written, true).0);
                all.push(program.submit(2 * u64::from(at) + 1, &read, false).0);
            }
            let ids: usize = all.iter().chain(&program.joins).map(|it| it.tasks.len() + it.joins.len()).sum();
            assert!(ids < 80 * 2 * STEPS as usize, "layout {number} takes {ids} ids");
        }
    }

    #[test]
    fn interleaved_columns_are_independent_and_a_writer_waits_for_earlier_readers() {
        let column = |at| View::new(DType::Float32, &[1 << 30], &[2], at).unwrap();
        let whole = View::contiguous(DType::Float32, &[1 << 31]).unwrap();
        let history = &mut Program::new(1 << 35);
        assert!(step(history, 0, &column(0), true).0.is_empty());
        assert_eq!(step(history, 1, &whole, false), ([0].into(), false));
        assert_eq!(step(history, 2, &column(1), true).0, [1].into());
        assert_eq!(step(history, 3, &whole, false), ([0, 2].into(), true));
        assert_eq!(step(history, 4, &column(0), true).0, [0, 1, 3].into());
    }

    #[test]
    fn a_view_of_very_many_pieces_is_ordered_by_its_span_and_vouches_for_no_byte() {
        let grid = |at| View::new(DType::Float32, &[1 << 15, 1 << 15], &[1 << 17, 2], at).unwrap();
        let history = &mut Program::new(1 << 35);
        step(history, 0, &grid(0), true);
        assert_eq!(step(history, 1, &grid(1), false), ([0].into(), false));
        assert!(!step(history, 2, &grid(0), false).1);
    }

    #[test]
    fn a_write_that_counts_as_its_span_does_not_hide_the_readers_between_its_bytes() {
        let every = |step, at| View::new(DType::Uint8, &[1 << 15], &[step], at).unwrap();
        let history = &mut Program::new(1 << 35);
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
            let mut history = Program::new(2000);
            let mut bytes = vec![(None, Vec::new()); 2000];
            for (task, (view, writes)) in (0..).zip(steps) {
                let size = view.dtype().size() as u64;
                let touched: BTreeSet<u64> =
                    (0..view.numel()).map(|at| view.offset_of(at)).flat_map(|at| at..at + size).collect();
                let mut deps = BTreeSet::new();
                let mut produced = true;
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
