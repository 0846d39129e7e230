//! Tapes of every released format version still open, whole. The fixtures are never rewritten.

use std::path::Path;

use argtape::capture::{Cause, DeviceAddr, Payload, PayloadState, TaskState};
use argtape::{Capture, Progress, Scalar, TaskId};

use super::ints;

fn fixture(name: &str) -> Capture {
    let capture =
        argtape::open(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/tapes").join(name)).unwrap();
    assert!(
        capture
            .runs()
            .iter()
            .all(|run| run.summary().complete && run.verify(&Progress::default()).unwrap().is_empty())
    );
    capture
}

/// Task `n` reads column `n`, which is all `n`, and writes column `n + 1`. It was recorded with
/// payloads of tasks 0 to 4 only, the last five kept, two of them refused, and task 6 crashing.
#[test]
fn version_1_gives_back_every_kind_of_record() {
    use PayloadState::*;
    let capture = fixture("v1/chain.tape");
    let (run, meta) = (&capture.runs()[0], capture.runs()[0].meta());
    assert!(meta.stopped.as_ref().is_some_and(|why| why.contains("crashed")));
    assert_eq!(
        (meta.platform.as_deref(), meta.pins["assembler"].as_str(), meta.buffers[0].name.as_str()),
        (Some("a5"), "0.52", "rows")
    );
    assert_eq!(
        (
            run.summary().counts.records,
            run.summary().lost.payloads,
            meta.config.as_ref().unwrap().level.number()
        ),
        (28, 2, 3)
    );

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
    let capture = fixture("v1/ranks");
    let mut numbers = Vec::new();
    for run in capture.runs() {
        assert!(!run.meta().windows.is_empty());
        for task in run.tasks().unwrap().iter() {
            numbers.extend(run.comm_events(task.id).unwrap().iter().map(|event| event.seq));
        }
    }
    numbers.sort_unstable();
    assert!(numbers.len() > 8 && numbers.iter().copied().eq(0..numbers.len() as u64));
}
