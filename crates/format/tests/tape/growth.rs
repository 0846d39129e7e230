//! What version 2 added to a tape, and what a later release may add.

use std::fs;
use std::sync::Arc;

use argtape_abi::{Role, Scalar, Slot, Stage, TaskId};
use argtape_model::*;
use twox_hash::XxHash3_64;

use crate::samples::{tape_path, through_tape};

const META: u32 = 1;
const BATCH: u32 = 2;

fn named(id: u64, operator: &str) -> Task {
    let mut names = Names::default();
    names.operator = Some(operator.into());
    names.label = id.is_multiple_of(2).then(|| "Linear.forward".into());
    names.source = Some(SourceLine::new("gölden.py", 18));
    names.arguments.insert(Slot::new(47).unwrap(), "w".repeat(300).into());
    let mut task = Task::new(TaskId(id));
    task.names = Some(names.into());
    task
}

/// A run of tasks that each have their id as a scalar.
fn run_of(meta: Meta, tasks: impl Iterator<Item = Task>) -> Run {
    let mut source = MemorySource::new("source");
    *source.meta_mut() = meta;
    for task in tasks {
        let record =
            Record::new(task.id, Slot::default(), Stage::Before, Role::Input, Scalar::from(task.id.0));
        source.push(task, vec![record]);
    }
    Run::new(source)
}

/// A closed tape of these chunks and no index, framed as docs/reference/tape-format.md says.
fn by_hand(chunks: &[(u32, Vec<u8>)]) -> Run {
    let mut file = b"ARGTAPE\0\x02\0\0\0\xfd\xff\xff\xff".to_vec();
    for (kind, body) in chunks.iter().chain([&(6, vec![0; 8])]) {
        let start = file.len();
        file.extend(b"\xa7chunk\r\n");
        file.extend(kind.to_le_bytes());
        file.extend((body.len() as u32).to_le_bytes());
        file.extend(XxHash3_64::oneshot(body).to_le_bytes());
        file.extend(XxHash3_64::oneshot_with_seed(start as u64, &file[start..]).to_le_bytes());
        file.extend(body);
    }
    let (path, _dir) = tape_path();
    fs::write(&path, file).unwrap();
    argtape_format::open(&path).unwrap()
}

/// Task 7, then `entry`, then the task's scalar 42.
fn around(entry: &[u8]) -> Run {
    let mut batch = vec![0xff];
    for entry in [&[0, 7][..], entry, &[6, 0, 0, 0, 2, 42, 0]] {
        batch.push(entry.len() as u8);
        batch.extend(entry);
    }
    by_hand(&[(BATCH, batch)])
}

fn scalars(run: &Run) -> Vec<Scalar> {
    run.records(TaskId(7)).unwrap().iter().filter_map(Record::scalar).collect()
}

#[test]
fn an_optional_entry_of_an_unknown_kind_is_skipped_quietly() {
    let run = around(&[200, 0, 9, 0xff]);
    assert_eq!(scalars(&run), [Scalar::from(42i32)]);
    assert!(run.summary().warnings.is_empty());
}

#[test]
fn a_needed_entry_of_an_unknown_kind_is_skipped_and_reported() {
    let run = around(&[100, 0, 9, 0xff]);
    assert_eq!(scalars(&run), [Scalar::from(42i32)]);
    assert!(run.summary().warnings[0].contains("upgrade"));
}

#[test]
fn fields_after_those_of_a_known_entry_are_ignored() {
    let run = around(&[6, 1, 0, 0, 2, 5, 0, 0xaa, 0xbb]);
    assert_eq!(scalars(&run), [Scalar::from(42i32), Scalar::from(5i32)]);
    assert!(run.summary().warnings.is_empty());
}

#[test]
fn entries_after_a_task_that_cannot_be_read_go_to_no_other_task() {
    let run = around(&[0, 0xff]);
    assert_eq!(scalars(&run), []);
    assert_eq!(run.summary().damage.len(), 1);
}

#[test]
fn unknown_sections_and_facts_of_the_meta_are_skipped() {
    let mut meta = vec![0; 13];
    meta.extend([2, 99, 2, 0xff, 0xff]);
    meta.extend([1, 10, 9, 0, 1, 0, 0, 1, 0, 0, 1, 1]);
    let run = by_hand(&[(META, meta)]);
    let mut expected = Facts::DUMPED;
    expected.lists_write_after_read = true;
    expected.is_subset = true;
    expected.is_selected_by_signatures = false;
    assert_eq!(run.meta().facts, expected);
    assert!(run.summary().warnings.is_empty());
}

#[test]
fn a_subset_is_known_by_its_fact_and_not_by_a_note() {
    for is_subset in [false, true] {
        let mut meta = Meta::default();
        meta.origin = Origin::Torch;
        meta.facts.is_subset = is_subset;
        meta.stopped = is_subset.then(|| "a timeout".into());
        meta.notes.push(if is_subset { "other words" } else { "a pack of cards" }.into());
        let (path, _dir) = tape_path();
        assert_eq!(*through_tape(&run_of(meta.clone(), std::iter::empty()), &path).meta(), meta);
    }
}

#[test]
fn names_come_back_for_more_operators_than_there_are_func_ids() {
    // With the longer names, the operators do not fit the summary.
    for width in [4, 700] {
        let (path, _dir) = tape_path();
        let tasks = (0..4000).map(|id| named(id, &format!("op{:0width$}", id % 2000)));
        let run = run_of(Meta::default(), tasks);
        let copy = through_tape(&run, &path);
        assert_eq!(copy.task(TaskId(3999)).unwrap(), run.task(TaskId(3999)).unwrap());
        let tasks = copy.tasks().unwrap();
        assert_eq!(**tasks, **run.tasks().unwrap());
        assert!(Arc::ptr_eq(tasks[1].names.as_ref().unwrap(), tasks[2001].names.as_ref().unwrap()));
        let summary = copy.summary();
        assert_eq!(summary.counts, run.summary().counts);
        assert_eq!(summary.counts.operators.len(), 2000);
        assert!(summary.complete && summary.warnings.is_empty());
    }
}

#[test]
fn a_batch_spells_each_name_once() {
    let (path, _dir) = tape_path();
    through_tape(&run_of(Meta::default(), (0..100).map(|id| named(id, "aten.mm.default"))), &path);
    let file = fs::read(&path).unwrap();
    assert_eq!(file.windows(14).filter(|bytes| bytes == b"Linear.forward").count(), 1);
}

#[test]
fn a_name_cannot_steer_a_terminal() {
    let batch = [&[0xff, 2, 0, 7][..], &[5, 16, 0, 2, 0x1b, b'c'], &[8, 17, 1, 0, 0, 0, 0, 0, 0]].concat();
    let run = by_hand(&[(BATCH, batch)]);
    assert_eq!(run.task(TaskId(7)).unwrap().unwrap().operator(), Some(r"\u{1b}c"));
}
