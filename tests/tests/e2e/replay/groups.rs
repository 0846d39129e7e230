//! Tasks that share a slot, in runs whose interleaving the test chooses.

use argtape::analysis::{Against, Golden};
use argtape::capture::{self, Buffer, DeviceAddr, MemorySource, Tensor};
use argtape::kernel::Kernel;
use argtape::numeric::{Array, Rule};
use argtape::replay::{Inputs, Kernels, Options, Outputs, Report, Verdict, replay, verify};
use argtape::{
    Capture, DType, Filter, FuncId, Progress, Record, Role, Scalar, Slot, Stage, Status, Task, TaskId, View,
};

use super::times;

const MEMBERS: usize = 4;
const PART: usize = 96;
const LEN: usize = MEMBERS * PART;
/// The task after the members, which doubles the shared tensor.
const READER: usize = MEMBERS;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Work {
    /// Each sets its own columns of an in-out.
    Sets,
    /// The same, of a pure output.
    Fills,
    /// Each changes its own columns in place.
    Scales,
    /// Each adds to all columns.
    Adds,
}

const WORKS: [Work; 4] = [Work::Sets, Work::Fills, Work::Scales, Work::Adds];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Bug {
    Value,
    Tail,
    /// It halves the sum so far before it adds.
    Decay,
}

impl Work {
    /// The elements that a member changes, each with its new value. A bug spoils those of one member.
    fn changes(
        self,
        x: &[f32],
        old: impl Fn(usize) -> f32,
        member: usize,
        bug: Option<(usize, Bug)>,
    ) -> Vec<(usize, f32)> {
        let bug = bug.filter(|&(guilty, _)| guilty == member).map(|(_, bug)| bug);
        let mut own = if self == Self::Adds { 0..LEN } else { member * PART..(member + 1) * PART };
        if bug == Some(Bug::Tail) {
            own.end -= 5;
        }
        let term = |at: usize| x[(at + 7 * member) % LEN] * if bug == Some(Bug::Value) { 1.5 } else { 1.0 };
        let new = |at: usize| match self {
            Self::Sets | Self::Fills => term(at),
            Self::Scales => old(at) * term(at),
            Self::Adds if bug == Some(Bug::Decay) => 0.5 * old(at) + term(at),
            Self::Adds => old(at) + term(at),
        };
        own.map(|at| (at, new(at))).collect()
    }

    fn kernels(self, bug: Option<(usize, Bug)>) -> Kernels {
        let member = Kernel::from_fn(move |args| {
            let shared = args.tensor::<f32>(1);
            let member = args.scalar::<i64>(2) as usize / PART;
            for (at, value) in self.changes(&args.tensor(0).to_vec(), |at| shared.get(at), member, bug) {
                shared.set(at, value);
            }
        });
        Kernels::new().with(0, member).with(1, times(2.0))
    }
}

#[derive(Debug, Clone, Copy)]
struct Plan {
    work: Work,
    seed: u64,
    /// No two members run at once.
    is_serial: bool,
    /// The capture has the order of dispatches and completions.
    has_events: bool,
    /// The reader's input is recorded before any member has run.
    is_early: bool,
    /// Its input is not captured.
    bare_member: Option<usize>,
    /// The capture has addresses and dependencies.
    has_sidecar: bool,
    bug: Option<(usize, Bug)>,
}

impl Plan {
    fn new(work: Work, seed: u64) -> Self {
        let has_events = seed.is_multiple_of(2);
        Self {
            work,
            seed,
            is_serial: false,
            has_events,
            is_early: false,
            bare_member: None,
            has_sidecar: true,
            bug: None,
        }
    }

    /// Each member three times: for its first record, its work and its last record.
    fn schedule(self) -> Vec<usize> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut members: Vec<usize> = (0..MEMBERS).collect();
        random.shuffle(&mut members);
        let mut steps: Vec<usize> = members.into_iter().flat_map(|member| [member; 3]).collect();
        if !self.is_serial {
            random.shuffle(&mut steps);
        }
        steps
    }

    fn record(self) -> Capture {
        let mut random = fastrand::Rng::with_seed(1);
        let mut values = || (0..LEN).map(|_| 1.25 + random.f32()).collect::<Vec<f32>>();
        let x = values();
        let start = if self.work == Work::Fills { vec![0.0; LEN] } else { values() };
        let role = if self.work == Work::Fills { Role::Output } else { Role::Inout };

        let mut source = MemorySource::new("shared");
        let mut tensor = |task: usize, slot: u64, stage, role, buffer: u64, values: Option<&[f32]>| {
            let bytes =
                values.map(|values| values.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<u8>>());
            let payload = bytes.map_or(capture::Payload::None, |bytes| source.store(&bytes));
            let mut tensor = Tensor::new(View::contiguous(DType::Float32, &[LEN as u32]).unwrap(), payload);
            tensor.buffer = Some(Buffer::new(DeviceAddr(buffer << 20), 0, Some(4 * LEN as u64)))
                .filter(|_| self.has_sidecar);
            Record::new(TaskId(task as u64), Slot::new(slot).unwrap(), stage, role, tensor)
        };
        let mut tasks: Vec<(Task, Vec<Record>)> =
            (0..=READER).map(|id| (Task::new(TaskId(id as u64)), Vec::new())).collect();
        let mut shared = start.clone();
        let mut stages = [0; MEMBERS];
        for (time, member) in (0..).zip(self.schedule()) {
            let (task, records) = &mut tasks[member];
            stages[member] += 1;
            if stages[member] == 1 {
                task.dispatched = self.has_events.then_some(time);
                let input = Some(&x[..]).filter(|_| self.bare_member != Some(member));
                records.push(tensor(member, 0, Stage::Before, Role::Input, 1, input));
                if role == Role::Inout {
                    records.push(tensor(member, 1, Stage::Before, role, 2, Some(&shared)));
                }
                let column = Scalar::from((member * PART) as i64);
                records.push(Record::new(task.id, Slot::new(2).unwrap(), Stage::Before, Role::Input, column));
            } else if stages[member] == 2 {
                for (at, value) in self.work.changes(&x, |at| shared[at], member, self.bug) {
                    shared[at] = value;
                }
            } else {
                task.completed = self.has_events.then_some(time);
                records.push(tensor(member, 1, Stage::After, role, 2, Some(&shared)));
            }
        }
        let doubled: Vec<f32> = shared.iter().map(|value| 2.0 * value).collect();
        tasks[READER].1 = vec![
            tensor(
                READER,
                0,
                Stage::Before,
                Role::Input,
                2,
                Some(if self.is_early { &start } else { &shared }),
            ),
            tensor(READER, 1, Stage::After, Role::Output, 3, Some(&doubled)),
        ];
        for (id, (mut task, records)) in tasks.into_iter().enumerate() {
            let is_reader = id == READER;
            task.kernels = capture::Kernels::Listed([FuncId::new(is_reader.into()), None, None]);
            task.deps = Some((0..MEMBERS as u64).filter(|_| is_reader).map(TaskId).collect())
                .filter(|_| self.has_sidecar);
            task.early_dispatch = self.is_early && !is_reader;
            task.tensors = Some(2);
            task.scalars = Some((!is_reader).into());
            source.push(task, records);
        }
        Capture::from(source)
    }
}

fn run(capture: &Capture, kernels: &Kernels, edit: impl FnOnce(&mut Options)) -> Report {
    let mut options = Options::default();
    options.jobs = Some(1);
    edit(&mut options);
    replay(capture, kernels, &options, &Progress::default()).unwrap()
}

fn by_reference(capture: &Capture, work: Work) -> Report {
    let mut reference = |inputs: &Inputs<'_>| -> Outputs {
        let values =
            |slot| inputs.tensor(slot).map(|it| it.values().map(|x| x.to_f64() as f32).collect::<Vec<_>>());
        let x = values(0).unwrap();
        let mut result = values(1).unwrap_or(vec![0.0; LEN]);
        match inputs.scalar(2).and_then(|column| column.to_integer()) {
            None => result = x.iter().map(|x| 2.0 * x).collect(),
            Some(column) => {
                for (at, value) in work.changes(&x, |at| result[at], column as usize / PART, None) {
                    result[at] = value;
                }
            }
        }
        Ok(vec![(
            1,
            Array::from_f64(DType::Float32, &[LEN as u64], result.into_iter().map(f64::from)).unwrap(),
        )])
    };
    verify(capture, &mut reference, &Options::default(), &Progress::default()).unwrap()
}

fn bad(report: &Report) -> Vec<usize> {
    report.bad().map(|task| task.task.0 as usize).collect()
}

#[test]
fn healthy_groups_pass_in_any_interleaving_alone_chained_shuffled_and_by_a_reference() {
    for work in WORKS {
        for seed in 0..8 {
            let plan = Plan { is_early: seed > 3, ..Plan::new(work, seed) };
            let capture = plan.record();
            let kernels = work.kernels(None);
            let other = Plan::new(work, seed + 101).record();
            let reports = [
                run(&capture, &kernels, |_| {}),
                run(&capture, &kernels, |options| options.filter = Filter::task(TaskId(1))),
                run(&capture, &kernels, |options| options.chain = true),
                run(&capture, &kernels, |options| options.shuffle = Some(seed)),
                run(&capture, &kernels, |options| options.against = Some(Against::Capture(other))),
                by_reference(&capture, work),
            ];
            for (nth, report) in reports.iter().enumerate() {
                assert!(report.passed(), "{plan:?}, replay {nth}: {report}");
            }
        }
    }
}

#[test]
fn a_wrong_member_is_found_and_no_sibling_is_blamed() {
    for work in WORKS {
        for seed in 0..12 {
            let guilty = seed as usize % MEMBERS;
            let kind = if seed % 3 == 0 { Bug::Tail } else { Bug::Value };
            let bug = Some((guilty, kind));
            let plan = Plan { is_serial: seed > 7, ..Plan::new(work, seed) };
            let wrong_run = Plan { bug, ..plan }.record();
            let reports = [
                run(&plan.record(), &work.kernels(bug), |_| {}),
                run(&wrong_run, &work.kernels(None), |_| {}),
                by_reference(&wrong_run, work),
            ];
            for (nth, report) in reports.iter().enumerate() {
                let context = format!("{plan:?}, {bug:?}, replay {nth}: {report}");
                assert_eq!(report.status(), Status::Found, "{context}");
                let must_name =
                    work != Work::Adds && kind == Bug::Value || plan.is_serial && work != Work::Fills;
                if must_name || !bad(report).is_empty() {
                    assert_eq!(bad(report), [guilty], "{context}");
                } else {
                    assert!(report.tasks[guilty].is_suspect(), "{context}");
                }
            }
        }
    }
}

#[test]
fn members_whose_order_decides_the_result_race_and_no_kernel_is_blamed() {
    let bug = Some((1, Bug::Decay));
    let mut races = 0;
    for seed in 0..8 {
        let report =
            run(&Plan { bug, ..Plan::new(Work::Adds, seed) }.record(), &Work::Adds.kernels(bug), |_| {});
        assert!(report.findings.iter().all(|finding| finding.kind.to_string() == "race"), "{report}");
        races += report.findings.len();
    }
    assert!(races > 0);
}

#[test]
fn a_chain_names_a_member_by_its_own_columns_and_never_the_reader_of_a_wrong_sum() {
    let bug = Some((2, Bug::Value));
    let chained =
        |work: Work| run(&Plan::new(work, 2).record(), &work.kernels(bug), |options| options.chain = true);
    let columns = chained(Work::Scales);
    assert_eq!(bad(&columns), [2, READER], "{columns}");
    let sum = chained(Work::Adds);
    assert!(sum.first_bad.is_none() && sum.suspects.len() == MEMBERS, "{sum}");
    assert_eq!(sum.status(), Status::Found);
}

#[test]
fn a_sibling_that_cannot_be_replayed_makes_no_member_bad() {
    for work in WORKS {
        for seed in 0..6 {
            let plan = Plan { bare_member: Some(3), ..Plan::new(work, seed) };
            for chain in [false, true] {
                let report = run(&plan.record(), &work.kernels(None), |options| options.chain = chain);
                assert_eq!(report.status(), Status::Unchecked, "{plan:?}: {report}");
            }
            let report = run(&plan.record(), &work.kernels(Some((1, Bug::Value))), |_| {});
            assert!(
                bad(&report) == [1] || work != Work::Sets && bad(&report).is_empty(),
                "{plan:?}: {report}"
            );
        }
    }
}

#[test]
fn another_order_of_additions_is_no_fault_even_under_the_exact_rule() {
    for seed in 0..6 {
        let exactly = |options: &mut Options| options.rules.insert("*", Rule::exact()).unwrap();
        let report = run(&Plan::new(Work::Adds, seed).record(), &Work::Adds.kernels(None), exactly);
        assert!(!report.has_fault(), "{report}");
    }
}

#[test]
fn a_wrong_consumer_under_early_dispatch_is_still_found() {
    let capture = Plan { is_early: true, ..Plan::new(Work::Adds, 2) }.record();
    let report = run(&capture, &Work::Adds.kernels(None).with(1, times(3.0)), |_| {});
    assert_eq!(bad(&report), [READER], "{report}");
}

#[test]
fn a_shuffle_finds_members_whose_work_depends_on_their_order() {
    let halve_and_add = Kernel::from_fn(|args| {
        let shared = args.tensor::<f32>(1);
        let column = args.scalar::<i64>(2) as f32;
        shared.write(shared.to_vec().into_iter().map(|old| old / 2.0 + column));
    });
    let kernels = Kernels::new().with(0, halve_and_add);
    let shuffled = |recorded_order: [usize; 2]| {
        let mut source = MemorySource::new("unordered");
        let mut value = 8.0f32;
        let mut tasks = Vec::new();
        for (time, id) in (0..).zip(recorded_order) {
            let mut task = Task::new(TaskId(id as u64));
            task.kernels = capture::Kernels::Listed([FuncId::new(0), None, None]);
            task.deps = Some(std::iter::empty::<TaskId>().collect());
            task.tensors = Some(2);
            task.scalars = Some(1);
            task.submitted = Some(id as u64);
            task.dispatched = Some(2 + 2 * time);
            task.completed = Some(3 + 2 * time);
            let mut tensor = |slot: u64, stage, role, value: f32| {
                let view = View::contiguous(DType::Float32, &[1]).unwrap();
                let mut tensor = Tensor::new(view, source.store(&value.to_le_bytes()));
                tensor.buffer = Some(Buffer::new(DeviceAddr((slot + 1) << 20), 0, Some(4)));
                Record::new(task.id, Slot::new(slot).unwrap(), stage, role, tensor)
            };
            let column = [1i64, 5][id];
            let mut records = vec![
                tensor(0, Stage::Before, Role::Input, 1.0),
                tensor(1, Stage::Before, Role::Inout, value),
            ];
            let scalar = Scalar::from(column);
            records.push(Record::new(task.id, Slot::new(2).unwrap(), Stage::Before, Role::Input, scalar));
            value = value / 2.0 + column as f32;
            records.push(tensor(1, Stage::After, Role::Inout, value));
            tasks.push((task, records));
        }
        tasks.sort_by_key(|(task, _)| task.id);
        for (task, records) in tasks {
            source.push(task, records);
        }
        run(&Capture::from(source), &kernels, |options| options.shuffle = Some(1))
    };

    // The shuffle repeats the second order, so there only the submitted one is wrong.
    for recorded_order in [[0, 1], [1, 0]] {
        let report = shuffled(recorded_order);
        let first = &report.tasks[0];
        assert_eq!((first.verdict, first.unordered_with), (Verdict::Differs, Some(TaskId(1))), "{report}");
        assert!(report.to_string().contains("a dependency is missing"), "{report}");
    }
}

#[test]
fn what_is_wrong_in_the_submitted_order_stays_wrong_in_any_shuffle() {
    let bug = Some((1, Bug::Decay));
    let kernels = Work::Adds.kernels(bug);
    let mut only_in_submitted = 0;
    for seed in 0..4 {
        // With events, the recorded order would count as the submitted one.
        let capture =
            Plan { bug, is_serial: true, has_events: false, ..Plan::new(Work::Adds, seed) }.record();
        let reader_is_bad = |report: &Report| bad(report).contains(&READER);
        let chained = run(&capture, &kernels, |options| options.chain = true);
        for shuffle in 0..12 {
            let report = run(&capture, &kernels, |options| options.shuffle = Some(shuffle));
            assert!(reader_is_bad(&report) || !reader_is_bad(&chained), "{report}");
            if report.tasks[READER].reason.as_ref().is_some_and(|it| it.contains("in the submitted order")) {
                assert!(report.tasks.iter().any(|task| task.unordered_with.is_some()), "{report}");
                only_in_submitted += 1;
            }
        }
    }
    assert!(only_in_submitted > 0);
}

#[test]
fn a_shuffle_names_no_missing_dependency_for_a_member_that_is_wrong_in_both_orders() {
    for work in WORKS {
        let kernels = work.kernels(Some((2, Bug::Value)));
        let report = run(&Plan::new(work, 2).record(), &kernels, |options| options.shuffle = Some(1));
        assert!(
            report.has_fault() && report.tasks.iter().all(|task| task.unordered_with.is_none()),
            "{report}"
        );
    }
}

#[test]
fn without_dependencies_a_siblings_columns_are_no_fault() {
    for work in [Work::Sets, Work::Scales] {
        for seed in 0..6 {
            let plan = Plan { has_sidecar: false, ..Plan::new(work, seed) };
            let report = run(&plan.record(), &work.kernels(None), |_| {});
            assert!(!report.has_fault(), "{plan:?}: {report}");
            let serial = Plan { is_serial: true, ..plan }.record();
            assert_eq!(bad(&run(&serial, &work.kernels(Some((1, Bug::Value))), |_| {})), [1], "{plan:?}");
        }
    }
}

#[test]
fn a_golden_of_a_shared_slot_goes_to_the_member_whose_columns_are_wrong() {
    let capture = Plan { is_serial: true, ..Plan::new(Work::Scales, 2) }.record();
    let recorded = &capture.runs()[0];
    let settled = recorded.read(&recorded.records(TaskId(READER as u64)).unwrap()[0]).unwrap();
    let golden = Golden::new("shared", Array::new(DType::Float32, &[LEN as u64], settled).unwrap());
    let against = |bug| {
        run(&capture, &Work::Scales.kernels(bug), |options| {
            options.against = Some(Against::goldens("goldens", vec![golden.clone()]));
            options.mappings = vec!["shared=3:1".parse().unwrap()];
        })
    };
    against(None).assert_passed();
    assert_eq!(bad(&against(Some((1, Bug::Value)))), [1]);
}
