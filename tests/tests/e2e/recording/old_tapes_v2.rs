//! Tapes of format version 2 still open, whole. The fixtures are never rewritten.

use std::path::Path;

use argtape::capture::{Origin, Value};
use argtape::{Progress, Record, Run, Scalar, Slot, TaskId};

use super::ints;

fn fixture(name: &str) -> Run {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/tapes").join(name);
    let run = argtape::open(path).unwrap().runs()[0].clone();
    assert!(run.summary().complete && run.verify(&Progress::default()).unwrap().is_empty());
    run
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
            tensor.payload = argtape::capture::Payload::None;
        }
        (record, kept)
    };
    run.records(task).unwrap().into_iter().map(content).collect()
}

#[test]
fn version_2_gives_back_every_kind_of_record() {
    let original = fixture("v1/chain.tape");
    let copy = fixture("v2/chain.tape");
    assert_eq!((copy.meta(), &copy.summary().counts), (original.meta(), &original.summary().counts));
    assert_eq!(**copy.tasks().unwrap(), **original.tasks().unwrap());
    for task in original.tasks().unwrap().iter() {
        assert_eq!(contents(&copy, task.id), contents(&original, task.id));
    }
}

/// A pack of the task that line 3 of `golden.py` ran: `größe = torch.add(ones, ones, alpha=2)`.
#[test]
fn version_2_gives_back_names_and_facts() {
    let run = fixture("v2/named.tape");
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
