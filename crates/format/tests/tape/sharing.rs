//! Bytes that a tape has already are not stored again, and every payload still reads back as it was.

use std::fs;
use std::num::NonZeroU64;
use std::ops::Range;
use std::path::Path;

use argtape_abi::{DType, DeviceAddr, Role, Slot, Stage, TaskId};
use argtape_format::{Original, Writer};
use argtape_model::{Buffer, Digest, Meta, PIECE_BYTES, Payload, Record, Run, Task, TaskState, Tensor, View};
use twox_hash::XxHash3_64;

use crate::samples::tape_path;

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

    fn add(&mut self, memory: &[u8], view: View, role: Role, original: Option<&mut Original>) {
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
    let (path, _dir) = tape_path();
    for parts in [40, 300] {
        let (stored, expected) = in_out(&path, parts, 40, 0);
        assert_eq!(readable(&path, &expected).len(), 40);
        assert!(stored < (parts as u64 + 4 * 40) * 4096, "{stored}");
    }
}

#[test]
fn a_cache_that_grows_or_slides_by_a_row_costs_a_few_blocks_a_step() {
    const ROW: u32 = 512;
    let (path, _dir) = tape_path();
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
    let (path, _dir) = tape_path();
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
    let (path, _dir) = tape_path();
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

/// Each of those views twice.
fn matrix(path: &Path, memory: &[u8], keep_last: u64) -> (u64, Vec<Vec<u8>>) {
    let mut tape = Tape::new(path, keep_last);
    let mut original = tape.take_once(memory);
    for view in views_of_a_matrix().into_iter().cycle().take(12) {
        tape.add(memory, view, Role::Input, Some(&mut original));
    }
    tape.writer.drop_original(original);
    tape.close()
}

#[test]
fn views_of_a_buffer_that_is_taken_once_store_none_of_its_bytes_again() {
    let (path, _dir) = tape_path();
    let memory = noise(3, 2100 * 1024);
    // The last view lies in the third piece alone.
    for (keep_last, kept, bytes) in [(0, 12, memory.len()), (4, 4, memory.len()), (1, 1, 52 * 1024)] {
        let (stored, expected) = matrix(&path, &memory, keep_last);
        assert_eq!(readable(&path, &expected), Vec::from_iter(12 - kept..12));
        assert_eq!(stored, bytes as u64);
        assert!(fs::metadata(&path).unwrap().len() < memory.len() as u64 + 4096);
    }
}

#[test]
fn a_flipped_byte_of_such_a_buffer_costs_only_the_views_that_hold_it() {
    let (path, _dir) = tape_path();
    let memory = noise(3, 2100 * 1024);
    let (_, expected) = matrix(&path, &memory, 0);
    let whole = fs::read(&path).unwrap();
    let start = whole.windows(64).position(|bytes| *bytes == memory[..64]).unwrap();
    let flipped = |bytes: &[usize]| {
        let mut file = whole.clone();
        bytes.iter().for_each(|at| file[start + at] ^= 0xa4);
        fs::write(&path, file).unwrap();
        readable(&path, &expected)
    };
    // Row 1000, in a column that no narrow view has, and then in one that both have.
    assert_eq!(flipped(&[1000 * 1024 + 500]), [1, 3, 4, 5, 7, 9, 10, 11]);
    assert_eq!(flipped(&[1000 * 1024 + 9]), [1, 5, 7, 11]);
    // Wider damage costs all that reads the piece.
    assert_eq!(flipped(&[1000 * 1024 + 500, 1000 * 1024 + 600]), [1, 5, 7, 11]);
}

/// An in-out that changes in one block, and two views of a buffer that is taken once. Each piece ends a batch.
fn small(path: &Path) -> Vec<Vec<u8>> {
    let mut tape = Tape::new(path, 0);
    let mut memory = noise(5, 8192);
    for _ in 0..2 {
        memory[0] ^= 1;
        tape.add(&memory, view(&[8192], &[1], 0), Role::Inout, None);
        tape.writer.flush();
    }
    let weights = noise(6, 64);
    let mut original = tape.take_once(&weights);
    for view in [view(&[8, 2], &[8, 1], 3), view(&[5], &[1], 9)] {
        tape.add(&weights, view, Role::Input, Some(&mut original));
        tape.writer.flush();
    }
    tape.writer.checked_again(&mut original, None);
    tape.close().1
}

/// The kind and the body of each chunk.
fn chunks(file: &[u8]) -> Vec<(u8, Range<usize>)> {
    let mut chunks = Vec::new();
    let mut at = 16;
    while at < file.len() {
        let len = u32::from_le_bytes(*file[at + 12..].first_chunk().unwrap()) as usize;
        chunks.push((file[at + 8], at + 32..at + 32 + len));
        at += 32 + len;
    }
    chunks
}

#[test]
fn a_tape_that_is_cut_before_the_second_look_says_so_wherever_a_record_refers_to_the_buffer() {
    let (path, _dir) = tape_path();
    let expected = small(&path);
    let whole = fs::read(&path).unwrap();
    let mut states = Vec::new();
    for (_, body) in chunks(&whole) {
        fs::write(&path, &whole[..body.end]).unwrap();
        let unconfirmed = argtape_format::open(&path).unwrap().meta().unconfirmed.len();
        states.push((readable(&path, &expected).len(), unconfirmed));
    }
    states.dedup();
    assert_eq!(states, [(0, 0), (1, 0), (2, 0), (2, 1), (3, 1), (4, 1), (4, 0)]);
}

#[test]
fn no_recipe_makes_a_reader_panic_or_spoils_another_payload() {
    let (path, _dir) = tape_path();
    let expected = small(&path);
    let whole = fs::read(&path).unwrap();
    let pieces: Vec<_> = chunks(&whole).into_iter().filter(|(kind, _)| *kind == 3).collect();
    for (task, chunk) in [(1, 1), (2, 3), (3, 4)] {
        let trailer = pieces[chunk].1.end - 12;
        let recipe = trailer - usize::from(whole[trailer])..trailer;
        for (at, byte) in recipe.clone().flat_map(|at| [0, 1, 250, 252, 253].map(|byte| (at, byte))) {
            let mut file = whole.clone();
            file[at] = byte;
            let checksum = XxHash3_64::oneshot(&file[recipe.clone()]);
            file[trailer + 4..][..8].copy_from_slice(&checksum.to_le_bytes());
            fs::remove_file(&path).and_then(|()| fs::write(&path, file)).unwrap();
            let run = argtape_format::open(&path).unwrap();
            for (id, expected) in expected.iter().enumerate() {
                match run.read(&run.records(TaskId(id as u64)).unwrap()[0]) {
                    Ok(bytes) => assert!(bytes == *expected || id == task && task > 1),
                    Err(_) => assert_eq!(id, task),
                }
            }
        }
    }
}

#[test]
fn whatever_changes_and_is_freed_each_kept_payload_reads_back() {
    let (path, _dir) = tape_path();
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let keep_last = seed % 4 * 2;
        let mut tape = Tape::new(&path, keep_last);
        let mut memory = noise(seed, 40 * 5000);
        for _ in 0..60 {
            // Few values, so that earlier contents come back, also after they were freed.
            let at = random.usize(..8) * 24_000;
            memory[at..][..random.usize(..3) * 3000].fill(random.u8(..2));
            let view = match random.u8(..4) {
                0 => view(&[random.u32(2..30), 4500], &[5000, 1], random.u64(..3) * 5000),
                1 => view(&[random.u32(9000..90_000)], &[1], random.u64(..100_000)),
                _ => view(&[40, 5000], &[5000, 1], 0),
            };
            tape.add(&memory, view, Role::Inout, None);
            if random.bool() {
                tape.writer.flush();
            }
        }
        let (_, expected) = tape.close();
        let first = if keep_last == 0 { 0 } else { 60 - keep_last as usize };
        assert_eq!(readable(&path, &expected), Vec::from_iter(first..60), "seed {seed}");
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
