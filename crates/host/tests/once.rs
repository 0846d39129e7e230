//! A buffer that is taken once, through both collectors.

use std::io;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use argtape_abi::shared::Layout;
use argtape_abi::{DType, DeviceAddr, FuncId, Lanes, Level, Role, Scalar, TaskId, TensorDescriptor, View};
use argtape_aicpu::{Device, MarkEntry, OnceEntry, Platform, ReadOnly, Submission, Task, TensorArg};
use argtape_host::{Collector, DeviceMemory, Mapped, Options};
use argtape_model::Run;

const BYTES: u32 = 10_000;
const RING_BYTES: u64 = 4096;

struct Chip(Instant, [OnceEntry; 1]);

impl Platform for Chip {
    fn now_ns(&self) -> u64 {
        self.0.elapsed().as_nanos() as u64
    }

    fn wait(&self, _waited_ns: u64) {
        std::thread::sleep(Duration::from_micros(50));
    }

    fn marks(&self) -> &[MarkEntry] {
        &[]
    }

    fn once(&self) -> &[OnceEntry] {
        &self.1
    }
}

/// Memory in which one byte reads wrong during the first lap of the first ring.
struct Faulty {
    memory: Mapped,
    wrong: Option<u64>,
}

impl DeviceMemory for Faulty {
    fn bytes(&self) -> u64 {
        self.memory.bytes()
    }

    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.memory.read(offset, into)?;
        let Some(wrong) = self.wrong else { return Ok(()) };
        if let Some(byte) = wrong.checked_sub(offset).and_then(|at| into.get_mut(at as usize)) {
            *byte ^= 1;
        } else if offset > wrong {
            self.wrong = None;
        }
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.memory.write(offset, bytes)
    }
}

struct Use(u64, TensorDescriptor, Role);

impl Task for Use {
    fn id(&self) -> TaskId {
        TaskId(self.0)
    }

    fn lanes(&self) -> Lanes {
        Lanes([None, FuncId::new(0), None])
    }

    fn blocks(&self) -> u32 {
        1
    }

    fn counts(&self) -> (usize, usize) {
        (1, 0)
    }

    fn tensor(&self, _: usize) -> Option<TensorArg<'_>> {
        Some(TensorArg::new(&self.1, self.2, 0))
    }

    fn scalar(&self, _: usize) -> Option<Scalar> {
        None
    }
}

#[derive(Default)]
struct Setup {
    loses_the_copy: bool,
    budget: Option<u64>,
    skips_the_check: bool,
}

/// Takes a buffer of sevens on one ring, and has a task on another take it in each role. Byte 20 becomes
/// 8 after the second. Returns whether it was taken, the run, and byte 20 of each task's first record.
fn record(setup: Setup, roles: &[Role]) -> (bool, Run, Vec<Option<u8>>) {
    let dir = tempfile::tempdir().unwrap();
    let mut options = Options::new(Level::Full.into(), 2);
    options.ring_bytes = RING_BYTES;
    options.config.budget = setup.budget;
    let bytes = options.shared_bytes().unwrap() as usize;
    let mut shared = vec![0u64; bytes / 8];
    let base = NonNull::from(&mut shared[..]).cast::<u8>();
    let mut weights = vec![7u8; BYTES as usize];
    let weights = weights.as_mut_ptr();
    let addr = DeviceAddr(weights as u64);
    let descriptor =
        TensorDescriptor::new(addr, BYTES.into(), &View::contiguous(DType::Uint8, &[BYTES]).unwrap());
    let wrong = setup.loses_the_copy.then(|| Layout::new(2, RING_BYTES).unwrap().data(0) + 200);

    // SAFETY: both vectors outlive the collectors, and are used only through these pointers.
    let (host, is_taken) = unsafe {
        let memory = Faulty { memory: Mapped::new(base.as_ptr(), bytes), wrong };
        let host = Collector::start(Box::new(memory), &dir.path().join("t"), options).unwrap();
        let device = Device::attach(base, bytes, Chip(Instant::now(), [OnceEntry::new()])).unwrap();
        let mut orchestration = device.collector(0).unwrap();
        let mut scheduler = device.collector(1).unwrap();
        let is_taken = orchestration.take_once(ReadOnly::new(addr, 0, BYTES.into()));
        for (id, &role) in (0..).zip(roles) {
            let task = Use(id, descriptor, role);
            scheduler.submit(&task, &Submission::default());
            scheduler.before_dispatch(&task);
            if id == 1 {
                weights.add(20).write(8);
            }
            scheduler.after_completion(&task);
        }
        if !setup.skips_the_check {
            orchestration.check_all_again();
        }
        (host, is_taken)
    };
    assert!(host.finish().failure.is_none());
    let run = argtape_format::open(&dir.path().join("t")).unwrap();
    let byte = |id| run.read(&run.records(TaskId(id)).unwrap()[0]).ok().map(|bytes| bytes[20]);
    let seen = (0..roles.len() as u64).map(byte).collect();
    (is_taken, run, seen)
}

fn changes(run: &Run) -> Vec<Option<(u64, u64)>> {
    run.meta().unconfirmed.iter().map(|it| it.changed.clone().map(|bytes| (bytes.start, bytes.end))).collect()
}

#[test]
fn records_refer_to_the_copy_and_the_tape_tells_of_a_change_or_of_a_check_that_never_came() {
    let (is_taken, run, seen) = record(Setup::default(), &[Role::Input; 3]);
    assert_eq!((is_taken, seen, changes(&run)), (true, vec![Some(7); 3], vec![Some((20, 21))]));
    let (_, run, _) = record(Setup { skips_the_check: true, ..Setup::default() }, &[Role::Input; 3]);
    assert_eq!(changes(&run), [None]);
}

#[test]
fn a_task_that_writes_the_buffer_ends_the_references_and_is_no_change() {
    let (_, run, seen) = record(Setup::default(), &[Role::Input, Role::Inout, Role::Input]);
    assert_eq!((seen, changes(&run)), (vec![Some(7), Some(7), Some(8)], vec![]));
}

#[test]
fn without_a_whole_copy_each_record_carries_its_own_bytes() {
    let (is_taken, run, seen) = record(Setup { loses_the_copy: true, ..Setup::default() }, &[Role::Input; 3]);
    assert_eq!((is_taken, seen, changes(&run)), (false, vec![Some(7), Some(7), Some(8)], vec![]));
    let (is_taken, run, seen) = record(Setup { budget: Some(100), ..Setup::default() }, &[Role::Input]);
    assert_eq!((is_taken, seen, run.summary().stored_bytes), (false, vec![None], 0));
}
