//! Bytes that a tape has already are not stored again, and every payload still reads back as it was.

use std::fs;
use std::num::NonZeroU64;
use std::path::Path;

use argtape_abi::{DType, DeviceAddr, Role, Slot, Stage, TaskId};
use argtape_format::{Original, Writer};
use argtape_model::{Buffer, Digest, Meta, PIECE_BYTES, Payload, Record, Run, Task, TaskState, Tensor, View};

fn noise(seed: u64, len: usize) -> Vec<u8> {
    let word = |at: u64| (at + (seed << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_mul(2 * at + 1);
    (1..).flat_map(|at| word(at).to_le_bytes()).take(len).collect()
}

fn buffer(bytes: usize) -> Buffer {
    Buffer::new(DeviceAddr(0x10_0000), 0, Some(bytes as u64))
}

fn view(shape: &[u32], strides: &[u32], offset: u64) -> View {
    View::new(DType::Uint8, shape, strides, offset).unwrap()
}

/// A tape of one record a task, all in one buffer, and what each payload should be.
struct Tape {
    writer: Writer,
    expected: Vec<Vec<u8>>,
}

impl Tape {
    fn new(path: &Path, keep_last: u64) -> Self {
        let mut writer = Writer::create(path, Meta::default(), true).unwrap();
        if let Some(tasks) = NonZeroU64::new(keep_last) {
            writer = writer.keeping_last(tasks);
        }
        Self { writer, expected: Vec::new() }
    }

    fn add(&mut self, memory: &[u8], view: View, role: Role, original: Option<&Original>) {
        let mut task = Task::new(TaskId(self.expected.len() as u64));
        task.state = TaskState::Submitted;
        let mut payload = vec![0; view.bytes() as usize];
        view.gather(memory, 0, &mut payload).unwrap();
        let mut tensor = Tensor::new(view, Payload::None);
        tensor.buffer = Some(buffer(memory.len()));
        let record = Record::new(task.id, Slot::default(), Stage::Before, role, tensor);
        self.writer.submitted(&task);
        match original {
            Some(original) => self.writer.record_within(&record, original),
            None => {
                let mut stream = self.writer.begin(&record);
                payload.chunks(PIECE_BYTES).for_each(|piece| self.writer.piece(&mut stream, piece));
                self.writer.end(stream, &Payload::Damaged);
            }
        }
        self.writer.dispatched(task.id, Some(2 * task.id.0));
        self.writer.completed(task.id, Some(2 * task.id.0 + 1));
        self.expected.push(payload);
    }

    fn take_once(&mut self, memory: &[u8]) -> Original {
        let mut original = Original::new(1, buffer(memory.len()));
        memory.chunks(PIECE_BYTES).for_each(|piece| self.writer.extend_original(&mut original, piece));
        original
    }

    /// The bytes stored, and the payloads.
    fn close(self) -> (u64, Vec<Vec<u8>>) {
        (self.writer.close().unwrap().stored_bytes, self.expected)
    }
}

/// The tasks whose payloads can be read. Each must be right, and so must its digest.
#[track_caller]
fn readable(path: &Path, expected: &[Vec<u8>]) -> Vec<usize> {
    let run: Run = argtape_format::open(path).unwrap();
    let is_readable = |&task: &usize| {
        let Some(record) = run.records(TaskId(task as u64)).unwrap().pop() else { return false };
        let Ok(bytes) = run.read(&record) else { return false };
        assert!(bytes == expected[task], "task {task}");
        assert_eq!(run.digest(&record).unwrap(), Digest::of(&bytes));
        true
    };
    (0..expected.len()).filter(is_readable).collect()
}

/// Each task sets 4 KiB of an in-out of `parts` times that, in a scattered order.
fn in_out(path: &Path, parts: usize, tasks: usize, keep_last: u64) -> (u64, Vec<Vec<u8>>) {
    let mut memory = vec![0; parts * 4096];
    let mut tape = Tape::new(path, keep_last);
    for task in 0..tasks {
        memory[task * 7 % parts * 4096..][..4096].copy_from_slice(&noise(task as u64, 4096));
        tape.add(&memory, view(&[memory.len() as u32], &[1], 0), Role::Inout, None);
        if task % 3 == 0 {
            tape.writer.flush();
        }
    }
    tape.close()
}

#[test]
fn an_in_out_costs_what_changed_in_it() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("t");
    for parts in [40, 300] {
        let (stored, expected) = in_out(&path, parts, 40, 0);
        assert_eq!(readable(&path, &expected).len(), 40);
        assert!(stored < (parts as u64 + 4 * 40) * 4096, "{stored}");
    }
}

#[test]
fn a_cache_that_grows_or_slides_by_a_row_costs_a_few_blocks_a_step() {
    const ROW: u32 = 512;
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("t");
    let memory = noise(1, 3 * 600 * ROW as usize);
    for (heads, slides) in [(1, false), (3, false), (1, true)] {
        let mut tape = Tape::new(&path, 0);
        for step in 0..200 {
            let (first, rows) = if slides { (step, 200) } else { (0, 200 + step) };
            let rows = view(&[heads, rows, ROW], &[600 * ROW, ROW, 1], (first * ROW).into());
            tape.add(&memory, rows, Role::Input, None);
        }
        let (stored, expected) = tape.close();
        assert_eq!(readable(&path, &expected).len(), 200);
        assert!(stored < u64::from(heads) * 200 * 8192, "{heads} heads: {stored}");
    }
}

#[test]
fn a_flipped_byte_costs_the_payloads_that_hold_it_and_a_cut_those_after_it() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("t");
    let (_, expected) = in_out(&path, 4, 9, 0);
    let whole = fs::read(&path).unwrap();
    let written = noise(2, 4096);
    let at = whole.windows(64).position(|bytes| *bytes == written[..64]).unwrap();
    let with = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        readable(&path, &expected)
    };
    let flipped = |at: usize| {
        let mut bytes = whole.clone();
        bytes[at] ^= 4;
        with(&bytes)
    };
    // Task 6 writes that part again.
    assert_eq!(flipped(at + 100), [0, 1, 6, 7, 8]);
    for in_recipe in at + 4096..at + 4096 + 20 {
        assert_eq!(flipped(in_recipe), [0, 1, 3, 4, 5, 6, 7, 8]);
    }
    assert_eq!(with(&whole[..at + 4096]), [0, 1]);
}

#[test]
fn keep_last_frees_the_blocks_that_no_kept_payload_holds() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("t");
    let (stored, expected) = in_out(&path, 20, 150, 3);
    assert_eq!(readable(&path, &expected), [147, 148, 149]);
    assert!(stored < 2 * 20 * 4096, "{stored}");
}

fn views_of_a_matrix() -> [View; 6] {
    [
        view(&[2100, 1024], &[1024, 1], 0),
        view(&[1024, 1024], &[1024, 1], 1 << 20),
        view(&[1100, 1024], &[1024, 1], 5),
        view(&[2100, 3], &[1024, 1], 7),
        view(&[16, 2000], &[1, 1024], 0),
        view(&[2, 9], &[0, 1], 2_100_000),
    ]
}

#[test]
fn views_of_a_buffer_that_is_taken_once_store_none_of_its_bytes_again() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("t");
    let memory = noise(3, 2100 * 1024);
    for keep_last in [4, 0] {
        let mut tape = Tape::new(&path, keep_last);
        let original = tape.take_once(&memory);
        for view in views_of_a_matrix().into_iter().cycle().take(12) {
            tape.add(&memory, view, Role::Input, Some(&original));
        }
        tape.writer.drop_original(original);
        let (stored, expected) = tape.close();
        assert_eq!(readable(&path, &expected).len(), if keep_last == 0 { 12 } else { 4 });
        assert!(stored < memory.len() as u64 + 1000);

        if keep_last == 0 {
            let mut bytes = fs::read(&path).unwrap();
            bytes[5000] ^= 1;
            fs::write(&path, bytes).unwrap();
            assert_eq!(readable(&path, &expected), [1, 5, 7, 11]);
        }
    }
}

#[test]
fn a_change_to_such_a_buffer_is_found_to_the_byte() {
    let dir = tempfile::tempdir().unwrap();
    let mut memory = noise(4, PIECE_BYTES + 900);
    let mut tape = Tape::new(&dir.path().join("t"), 0);
    let original = tape.take_once(&memory);
    memory[PIECE_BYTES + 10] ^= 1;
    memory[PIECE_BYTES + 70] ^= 1;
    let (first, second) = memory.split_at(PIECE_BYTES);
    assert_eq!(tape.writer.changed_bytes(&original, 0, first), None);
    assert_eq!(tape.writer.changed_bytes(&original, 1, second), Some((1 << 20) + 10..(1 << 20) + 71));
}
