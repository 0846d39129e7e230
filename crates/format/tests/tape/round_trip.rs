//! Tapes give back what was written, and never a wrong value.

use std::fs;
use std::num::NonZeroU64;
use std::os::unix::fs::MetadataExt;

use argtape_abi::{DType, DeviceAddr, FuncId, Lanes, Role, Scalar, Slot, Stage, TaskId};
use argtape_format::Writer;
use argtape_model::*;

use crate::samples::{create, tape_path, write};

fn noise(seed: u64, len: usize) -> Vec<u8> {
    (0..len as u64)
        .map(|i| ((i / 3 + seed * 7919).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (8 * (i % 3) + 32)) as u8)
        .collect()
}

/// A chain of tasks, each with a weight that all share, its own output and a scalar.
fn chain(tasks: u64, bytes: usize) -> Run {
    let mut source = MemorySource::new("chain");
    source.meta_mut().platform = Some("a5".into());
    for n in 0..tasks {
        let mut task = Task::new(TaskId(n));
        task.kernels = Kernels::Placed(Lanes([None, FuncId::new(n % 3), None]));
        (task.blocks, task.tensors, task.scalars) = (Some(2), Some(2), Some(1));
        task.deps = Some(n.checked_sub(1).map(TaskId).into_iter().collect());
        (task.submitted, task.dispatched, task.completed) = (Some(3 * n), Some(3 * n + 1), Some(3 * n + 2));
        task.state = TaskState::Completed;
        let mut tensor = |seed| {
            let view = View::new(DType::Uint8, &[bytes as u32], &[2], 5).unwrap();
            let mut tensor = Tensor::new(view, source.store(&noise(seed, bytes)));
            tensor.buffer = Some(Buffer::new(DeviceAddr(0x7f00_0000_0000 + (seed << 24)), 1, Some(1 << 24)));
            tensor
        };
        let slot = |slot| Slot::new(slot).unwrap();
        let records = vec![
            Record::new(task.id, slot(0), Stage::Before, Role::Input, tensor(0)),
            Record::new(task.id, slot(2), Stage::Before, Role::Input, Scalar::from(u64::MAX - n)),
            Record::new(task.id, slot(1), Stage::After, Role::Output, tensor(n + 1)),
        ];
        source.push(task, records);
    }
    Run::new(source)
}

/// Asserts that all that `copy` gives is in `original`, and counts its records and readable payloads.
#[track_caller]
fn agreeing(original: &Run, copy: &Run) -> (u64, u64) {
    let mut records = 0;
    let mut payloads = 0;
    for task in original.tasks().unwrap().iter() {
        let truth = original.records(task.id).unwrap();
        for record in copy.records(task.id).unwrap() {
            let twin =
                truth.iter().find(|twin| (twin.slot, twin.stage) == (record.slot, record.stage)).unwrap();
            let layout = |record: &Record| record.tensor().map(|tensor| (tensor.view.clone(), tensor.buffer));
            assert_eq!(
                (record.role, record.scalar(), layout(&record)),
                (twin.role, twin.scalar(), layout(twin))
            );
            records += 1;
            if let Ok(bytes) = copy.read(&record) {
                assert!(bytes == original.read(twin).unwrap());
                assert_eq!(copy.digest(&record).unwrap(), Digest::of(&bytes));
                payloads += 1;
            }
        }
    }
    (records, payloads)
}

#[test]
fn a_tape_gives_back_every_task_and_stores_equal_payloads_once() {
    for (tasks, bytes) in [(3000, 40), (3, 2 * PIECE_BYTES + 17), (2, PIECE_BYTES), (2, 0)] {
        let (path, _dir) = tape_path();
        let run = chain(tasks, bytes);
        let written = write(&run, create(&run, &path), false);
        let copy = argtape_format::open(&path).unwrap();
        assert_eq!(copy.task(TaskId(tasks - 1)).unwrap(), run.task(TaskId(tasks - 1)).unwrap());
        assert_eq!(copy.task(TaskId(tasks)).unwrap(), None);
        assert_eq!(agreeing(&run, &copy), (3 * tasks, 2 * tasks));
        assert_eq!(**copy.tasks().unwrap(), **run.tasks().unwrap());
        assert_eq!((&copy.summary().counts, copy.meta()), (&run.summary().counts, run.meta()));
        assert_eq!(written.stored_bytes, (tasks + 1) * bytes as u64);
        assert!(copy.summary().complete && copy.verify(&Progress::default()).unwrap().is_empty());
    }
}

#[test]
fn a_cut_loses_only_what_follows_it() {
    let (path, _dir) = tape_path();
    let run = chain(4, 24);
    write(&run, create(&run, &path), true);
    let whole = fs::read(&path).unwrap();
    let mut kept = (0, 0);
    for len in 1..whole.len() {
        fs::write(&path, &whole[..len]).unwrap();
        let cut = argtape_format::open(&path).unwrap();
        assert!(!cut.summary().complete, "cut at {len}");
        let now = agreeing(&run, &cut);
        assert!(now.0 >= kept.0 && now.1 >= kept.1, "cut at {len}");
        // Every payload whose bytes and record lie before the cut is there.
        let outputs_before =
            (1..=4).filter(|&seed| whole[..len].windows(24).any(|bytes| bytes == noise(seed, 24))).count();
        assert!(now.1 >= 2 * outputs_before as u64, "cut at {len}");
        kept = now;
    }
    assert_eq!(kept, (12, 8));
}

#[test]
fn any_flipped_byte_is_reported_and_a_payload_byte_costs_that_payload_alone() {
    let (path, _dir) = tape_path();
    let run = chain(4, 24);
    write(&run, create(&run, &path), true);
    let whole = fs::read(&path).unwrap();
    let output = whole.windows(24).position(|bytes| bytes == noise(2, 24)).unwrap();
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        fs::write(&path, flipped).unwrap();
        let copy = argtape_format::open(&path).unwrap();
        let kept = agreeing(&run, &copy);
        let damage = copy.verify(&Progress::default()).unwrap();
        assert!(!damage.is_empty() && kept.0 >= 9, "byte {at}");
        if (output..output + 24).contains(&at) {
            assert_eq!((kept, damage.len()), ((12, 7), 1));
            assert_eq!(damage[0].record, Some((TaskId(1), Slot::new(1).unwrap(), Stage::After)));
        }
    }
}

#[test]
fn keep_last_frees_older_payloads_but_not_pieces_that_kept_tasks_share() {
    let (path, _dir) = tape_path();
    let run = chain(400, 10_000);
    let written = write(&run, create(&run, &path).keeping_last(NonZeroU64::new(5).unwrap()), false);
    let copy = argtape_format::open(&path).unwrap();
    assert_eq!(agreeing(&run, &copy), (1200, 10));
    assert_eq!((written.stored_bytes, written.counts.payloads(PayloadState::Evicted)), (60_000, 790));
    assert_eq!(written.counts.replayable_ids().collect::<Vec<_>>(), [(TaskId(395), TaskId(399))]);
    assert!(copy.verify(&Progress::default()).unwrap().is_empty());
    assert!(fs::metadata(&path).unwrap().blocks() * 512 < 400_000);

    // The totals that a reader rebuilds are the writer's.
    let file = fs::File::options().write(true).open(&path).unwrap();
    file.set_len(file.metadata().unwrap().len() - 40).unwrap();
    assert_eq!(argtape_format::open(&path).unwrap().summary().counts, written.counts);
}

#[test]
fn a_path_that_is_being_recorded_is_refused_even_with_force() {
    let (path, _dir) = tape_path();
    let first = Writer::create(&path, Meta::default(), false).unwrap();
    assert!(matches!(Writer::create(&path, Meta::default(), true), Err(Error::Busy(_))));
    assert!(argtape_format::open(&path).unwrap().summary().warnings[0].contains("still being recorded"));
    first.close().unwrap();
    assert!(matches!(Writer::create(&path, Meta::default(), false), Err(Error::Exists(_))));
    Writer::create(&path, Meta::default(), true).unwrap().close().unwrap();
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
}

#[test]
fn a_newer_format_version_is_refused_by_name() {
    let (path, _dir) = tape_path();
    fs::write(&path, [&b"ARGTAPE\0"[..], &9u32.to_le_bytes(), &(!9u32).to_le_bytes()].concat()).unwrap();
    assert!(argtape_format::open(&path).unwrap_err().to_string().contains("format version 9"));
}
