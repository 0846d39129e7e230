//! Tapes of every released format version still open, whole. The fixtures are never rewritten.

use std::path::Path;

use argtape::capture::{Cause, DeviceAddr, Origin, Payload, PayloadState, TaskState, Value};
use argtape::{Progress, Record, Run, Scalar, Slot, TaskId};

use super::ints;

fn fixture(name: &str) -> Vec<Run> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/tapes").join(name);
    let runs = argtape::open(path).unwrap().runs().to_vec();
    for run in &runs {
        assert!(run.summary().complete && run.verify(&Progress::default()).unwrap().is_empty());
    }
    runs
}

/// Task `n` reads column `n`, which is all `n`, and writes column `n + 1`. It was recorded with
/// payloads of tasks 0 to 4 only, the last five kept, two of them refused, and task 6 crashing.
#[test]
fn version_1_gives_back_every_kind_of_record() {
    use PayloadState::*;
    let run = &fixture("v1/chain.tape")[0];
    let meta = run.meta();
    assert!(meta.stopped.as_ref().is_some_and(|why| why.contains("crashed")));
    assert_eq!(meta.platform.as_deref(), Some("a5"));
    assert_eq!((meta.pins["assembler"].as_str(), meta.buffers[0].name.as_str()), ("0.52", "rows"));
    assert_eq!((run.summary().counts.records, run.summary().lost.payloads), (28, 2));
    assert_eq!(meta.config.as_ref().unwrap().level.number(), 3);

    let states = [
        [Evicted; 2],
        [Full; 2],
        [Lost, Full],
        [Truncated, Full],
        [Full; 2],
        [Fingerprint; 2],
        [Fingerprint; 2],
    ];
    for ((n, task), states) in (0i32..).zip(run.tasks().unwrap().iter()).zip(states) {
        let (lanes, blocks) = if n == 3 { (2, 3) } else { (1, 1) };
        assert_eq!(meta.describe(task.kernels), ["step (func 7)", "step+step (func 7+7)"][lanes - 1]);
        assert_eq!((task.id, task.blocks), (TaskId(n as u64), Some(blocks)));
        assert_eq!(task.deps(), Vec::from_iter((n > 0).then(|| TaskId(n as u64 - 1))));
        let crashed = TaskState::Faulted { signal: 11, addr: DeviceAddr(16) };
        let expected = if n == 6 { (crashed, 0) } else { (TaskState::Completed, lanes * blocks as usize) };
        assert_eq!((task.state, task.timing.as_ref().unwrap().spans.len()), expected);

        let [input, whole, float, output] = run.records(task.id).unwrap().try_into().unwrap();
        assert_eq!(
            [whole.scalar(), float.scalar()],
            [Scalar::from(if n == 6 { -1 } else { n }), 0.1f32.into()].map(Some)
        );
        assert_eq!((output.partial, output.tensor().unwrap().view.strides()), (n == 6, &[8][..]));
        for ((record, state), column) in [input, output].iter().zip(states).zip(n..) {
            let tensor = record.tensor().unwrap();
            assert_eq!(
                (tensor.payload.state(), tensor.view.start_offset(), tensor.buffer),
                (state, column as u64, Some(meta.buffers[0].buffer))
            );
            match &tensor.payload {
                Payload::Full(_) => {
                    assert!(ints(&run.read(record).unwrap()) == vec![column; tensor.view.numel() as usize])
                }
                Payload::Fingerprint(print) => {
                    assert_eq!(print.range, Some([f64::from(column % 7); 2].into()))
                }
                Payload::Truncated(stored, cause) => {
                    assert_eq!((stored.bytes(), *cause), (8, Cause::Injected))
                }
                _ => {}
            }
        }
    }
}

/// The all-gather example on two ranks.
#[test]
fn version_1_gives_back_communication_events() {
    let mut numbers = Vec::new();
    for run in fixture("v1/ranks") {
        assert!(!run.meta().windows.is_empty());
        for task in run.tasks().unwrap().iter() {
            numbers.extend(run.comm_events(task.id).unwrap().iter().map(|event| event.seq));
        }
    }
    numbers.sort_unstable();
    assert!(numbers.len() > 8 && numbers.iter().copied().eq(0..numbers.len() as u64));
}

/// All that a task's records say, but where the bytes lie in the file.
fn contents(run: &Run, task: TaskId) -> Vec<impl PartialEq + std::fmt::Debug + use<>> {
    let content = |mut record: Record| {
        let mut kept = None;
        if let Value::Tensor(tensor) = &mut record.value
            && let Some(stored) = tensor.payload.stored()
        {
            let digests: Vec<_> =
                (0..stored.piece_count()).map(|index| stored.piece(index).unwrap().1).collect();
            kept = Some((tensor.payload.state(), tensor.payload.cause(), stored.bytes(), digests));
            tensor.payload = Payload::None;
        }
        (record, kept)
    };
    run.records(task).unwrap().into_iter().map(content).collect()
}

#[test]
fn version_2_gives_back_every_kind_of_record() {
    let original = &fixture("v1/chain.tape")[0];
    let copy = &fixture("v2/chain.tape")[0];
    assert_eq!((copy.meta(), &copy.summary().counts), (original.meta(), &original.summary().counts));
    assert_eq!(**copy.tasks().unwrap(), **original.tasks().unwrap());
    for task in original.tasks().unwrap().iter() {
        assert_eq!(contents(copy, task.id), contents(original, task.id));
    }
}

/// A pack of the task that line 3 of `golden.py` ran: `größe = torch.add(ones, ones, alpha=2)`.
#[test]
fn version_2_gives_back_names_and_facts() {
    let run = &fixture("v2/named.tape")[0];
    assert_eq!(run.meta().origin, Origin::Torch);
    assert!(run.meta().facts.is_subset);
    assert_eq!(run.summary().counts.operators["aten.add.Tensor"].tasks, 1);
    let task = run.task(TaskId(1)).unwrap().unwrap();
    assert_eq!(task.operator(), Some("aten.add.Tensor"));
    assert_eq!(task.source().unwrap().to_string(), "golden.py:3");
    let names = [0, 1, 2, 3].map(|slot| task.argument_name(Slot::new(slot).unwrap()).unwrap());
    assert_eq!(names, ["self", "other", "größe", "alpha"]);
    let [first, _, alpha, sum] = run.records(task.id).unwrap().try_into().unwrap();
    assert_eq!(ints(&run.read(&first).unwrap()), [1, 1]);
    assert_eq!(alpha.scalar(), Some(Scalar::from(2i64)));
    assert_eq!(ints(&run.read(&sum).unwrap()), [3, 3]);
}
