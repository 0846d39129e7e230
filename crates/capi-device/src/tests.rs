//! The C calls against the real host collector.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU64};
use std::time::Duration;

use argtape_abi::shared::Header;
use argtape_abi::{DType, DeviceAddr, Level, Selector, Stage, TaskId, TensorDescriptor, View};
use argtape_host::{Collector, Mapped};
use argtape_model::{Record, Run, TaskState};

use crate::*;

/// Calls into the library with pointers that the test keeps valid, or null.
macro_rules! c {
    ($call:expr) => {{
        // SAFETY: as the macro says.
        unsafe { $call }
    }};
}

extern "C" fn ticks(_: *mut c_void) -> u64 {
    static NOW: AtomicU64 = AtomicU64::new(0);
    NOW.fetch_add(1000, Relaxed)
}

extern "C" fn pause(_: *mut c_void, _: u64) {
    std::thread::sleep(Duration::from_micros(50));
}

/// A host that records, and the memory that a device needs to attach to it.
struct Runtime {
    host: Option<Collector>,
    options: Options,
    dir: tempfile::TempDir,
    _memory: (Vec<u64>, Vec<u8>),
}

impl Runtime {
    fn new(level: Level, edit: impl FnOnce(&mut argtape_host::Options)) -> Self {
        let mut asked = argtape_host::Options::new(level.into(), 2);
        asked.ring_bytes = 4096;
        edit(&mut asked);
        let dir = tempfile::tempdir().unwrap();
        let shared_bytes = asked.shared_bytes().unwrap();
        let mut shared = vec![0u64; shared_bytes as usize / 8];
        let storage_bytes =
            ARGTAPE_DEVICE_FIXED_BYTES + 2 * ARGTAPE_DEVICE_RING_BYTES + 8 * ARGTAPE_DEVICE_MARK_BYTES;
        let mut storage = vec![0xffu8; 1 + storage_bytes];
        let options = Options {
            size: size_of::<Options>() as u32,
            api_version: ARGTAPE_DEVICE_API_VERSION,
            shared: shared.as_mut_ptr().cast(),
            shared_bytes,
            storage: storage[1..].as_mut_ptr().cast(),
            storage_bytes,
            context: null_mut(),
            now_ns: Some(ticks),
            wait: Some(pause),
            wake_host: None,
            flush: None,
            invalidate: None,
            once_storage: null_mut(),
            once_storage_bytes: 0,
        };
        let memory = c!(Mapped::new(options.shared.cast(), shared_bytes as usize));
        let host = Collector::start(Box::new(memory), &dir.path().join("run.tape"), asked).unwrap();
        Self { host: Some(host), options, dir, _memory: (shared, storage) }
    }

    fn attach(&self) -> *mut Attached {
        let mut device = null_mut();
        assert_eq!(c!(argtape_device_attach(&self.options, &mut device)), ARGTAPE_DEVICE_OK);
        device
    }

    fn finish(&mut self) -> Run {
        assert!(self.host.take().unwrap().finish().failure.is_none());
        argtape_format::open(&self.dir.path().join("run.tape")).unwrap()
    }
}

/// A transposed input of 3 x 2 bytes, an output larger than a ring, and a scalar.
struct Arguments {
    /// The descriptors start 8 bytes past a multiple of 64, as C's may.
    descriptors: Box<[TensorDescriptor; 3]>,
    output: Vec<u8>,
}

impl Arguments {
    fn new() -> Self {
        static INPUT: [u8; 6] = [1, 2, 3, 4, 5, 6];
        let output: Vec<u8> = (0..20_000u32).map(|index| (index % 251) as u8).collect();
        let describe = |bytes: &[u8], shape: &[u32], strides: &[u32]| {
            let view = View::new(DType::Uint8, shape, strides, 0).unwrap();
            TensorDescriptor::new(DeviceAddr(bytes.as_ptr() as u64), bytes.len() as u64, &view)
        };
        let both = [describe(&INPUT, &[3, 2], &[1, 3]), describe(&output, &[20_000], &[1])];
        let mut descriptors = Box::new([both[0]; 3]);
        c!(descriptors.as_mut_ptr().byte_add(8).cast::<[TensorDescriptor; 2]>().write_unaligned(both));
        Self { descriptors, output }
    }

    fn task(&self, id: u64) -> Task {
        Task {
            size: size_of::<Task>() as u32,
            blocks: 3,
            id,
            funcs: [-1, id as i32, -1],
            tensor_count: 2,
            scalar_count: 1,
            tensors: self.descriptors.as_ptr().wrapping_byte_add(8),
            roles: const { &[ARGTAPE_INPUT, ARGTAPE_OUTPUT] }.as_ptr(),
            generations: const { &[5, 6] }.as_ptr(),
            scalars: const { &[0xffff_fff9] }.as_ptr(),
            scalar_dtypes: const { &[DType::Int32.code()] }.as_ptr(),
        }
    }
}

fn marking(marks: u64) -> Submission {
    Submission {
        size: size_of::<Submission>() as u32,
        flags: 0,
        deps: null(),
        dep_count: 0,
        marks,
        run_inputs: 0,
    }
}

fn play(device: *mut Attached, task: &Task, submission: *const Submission) -> [Status; 3] {
    c!([
        argtape_device_submit(device, 1, task, submission),
        argtape_device_before_dispatch(device, 0, task),
        argtape_device_after_completion(device, 0, task),
    ])
}

fn state(device: *mut Attached) -> State {
    let size = size_of::<State>() as u32;
    let mut state =
        State { size, rings: 0, waited_ns: 0, marks: 0, level: 0, profiling: 0, wants_run_inputs: 0 };
    assert_eq!(c!(argtape_device_query(device, &mut state)), ARGTAPE_DEVICE_OK);
    state
}

fn slots_with_payloads(run: &Run, id: u64) -> Vec<u16> {
    let records = run.records(TaskId(id)).unwrap();
    records.iter().filter(|record| Run::whole(record).is_ok()).map(|record| record.slot.get()).collect()
}

#[test]
fn everything_that_c_says_of_a_task_reaches_the_tape() {
    let mut runtime = Runtime::new(Level::Full, |_| {});
    let arguments = Arguments::new();
    let flags = ARGTAPE_DEPS_KNOWN | ARGTAPE_EARLY_DISPATCH;
    let deps = [3, 4];
    let submission = Submission { flags, deps: deps.as_ptr(), dep_count: 2, ..marking(0) };
    assert_eq!(play(runtime.attach(), &arguments.task(9), &submission), [ARGTAPE_DEVICE_OK; 3]);

    let run = runtime.finish();
    let task = run.task(TaskId(9)).unwrap().unwrap();
    let records = run.records(TaskId(9)).unwrap();
    assert_eq!((task.deps(), task.blocks, task.early_dispatch), (&[TaskId(3), TaskId(4)][..], Some(3), true));
    assert_eq!(task.funcs().map(|func| func.get()).collect::<Vec<_>>(), [9]);
    let at = |slot| records.iter().find(|record| record.slot.get() == slot).unwrap();
    assert_eq!(run.read(at(0)).unwrap(), [1, 4, 2, 5, 3, 6]);
    assert_eq!((at(1).stage, run.read(at(1)).unwrap()), (Stage::After, arguments.output.clone()));
    assert_eq!(at(1).tensor().unwrap().buffer.unwrap().generation, 6);
    assert_eq!(at(2).scalar(), Some((-7i32).into()));
}

#[test]
fn selective_mode_keeps_only_what_is_marked_from_then_on() {
    let mut runtime = Runtime::new(Level::Full, |_| {});
    let arguments = Arguments::new();
    let device = runtime.attach();
    play(device, &arguments.task(0), null());
    assert_eq!(c!(argtape_device_enable_selective(device)), ARGTAPE_DEVICE_OK);
    play(device, &arguments.task(1), &marking(0b10));
    play(device, &arguments.task(2), null());
    let run = runtime.finish();
    assert_eq!([0, 1, 2].map(|id| slots_with_payloads(&run, id)), [vec![0, 1], vec![1], vec![]]);
}

#[test]
fn the_hybrid_level_says_that_it_wants_run_inputs_and_keeps_them() {
    let mut selector = Selector::default();
    selector.run_inputs = true;
    let mut runtime = Runtime::new(Level::Hybrid(selector), |_| {});
    let arguments = Arguments::new();
    let device = runtime.attach();
    let State { rings, level, wants_run_inputs, marks, .. } = state(device);
    assert_eq!((rings, level, wants_run_inputs, marks >= 8), (2, 3, 1, true));
    play(device, &arguments.task(0), &Submission { run_inputs: 1, ..marking(0) });
    assert_eq!(slots_with_payloads(&runtime.finish(), 0), [0]);
}

#[test]
fn a_crashed_task_keeps_its_signal_its_span_and_its_partial_output() {
    let mut runtime = Runtime::new(Level::Full, |asked| asked.profiling = true);
    let arguments = Arguments::new();
    let device = runtime.attach();
    let task = arguments.task(1);
    let statuses = c!([
        argtape_device_submit(device, 1, &task, null()),
        argtape_device_before_dispatch(device, 0, &task),
        argtape_device_ran(device, 0, 1, 30, 100, 250),
        argtape_device_fault(device, 0, 1, 11, 0x40),
        argtape_device_abandon(device, 0, &task),
    ]);
    assert_eq!((statuses, state(device).profiling), ([ARGTAPE_DEVICE_OK; 5], 1));
    let run = runtime.finish();
    let task = run.task(TaskId(1)).unwrap().unwrap();
    assert_eq!(task.state, TaskState::Faulted { signal: 11, addr: DeviceAddr(0x40) });
    assert_eq!(task.timing.unwrap().spans, [argtape_model::Span::new(30, 100, 250)]);
    let is_partial_output = |record: &Record| record.partial && record.slot.get() == 1;
    assert!(run.records(task.id).unwrap().iter().any(is_partial_output));
}

#[test]
fn a_host_that_stops_draining_costs_the_deadline_once() {
    let mut runtime = Runtime::new(Level::Full, |asked| asked.deadline = Duration::from_micros(20));
    let device = runtime.attach();
    let arguments = Arguments::new();
    runtime.finish();
    play(device, &arguments.task(0), null());
    let waited = state(device).waited_ns;
    play(device, &arguments.task(1), null());
    assert!(waited >= 20_000 && state(device).waited_ns == waited);
}

#[test]
fn a_bad_task_is_refused_and_its_arguments_are_counted_as_lost() {
    let mut runtime = Runtime::new(Level::Full, |_| {});
    let arguments = Arguments::new();
    let device = runtime.attach();
    let bad = [
        Task { tensors: null(), ..arguments.task(0) },
        Task { roles: null(), ..arguments.task(1) },
        Task { roles: const { &[0, 3] }.as_ptr(), ..arguments.task(2) },
        Task { scalars: null(), ..arguments.task(3) },
        Task { funcs: [2048, -1, -1], ..arguments.task(4) },
        Task { tensor_count: 33, ..arguments.task(5) },
    ];
    for task in &bad {
        assert_eq!(play(device, task, null())[1..], [ARGTAPE_DEVICE_BAD_TASK; 2], "task {}", task.id);
    }
    let run = runtime.finish();
    let summary = run.summary();
    assert_eq!((summary.counts.tasks, summary.counts.records, summary.lost.records), (6, 0, 5 * 3 + 32 + 1));
}

#[test]
fn attaching_names_what_is_wrong_and_gives_no_device() {
    let runtime = Runtime::new(Level::Full, |_| {});
    let good = runtime.options;
    let mut zeros = [0u64; size_of::<Header>() / 8];
    let mut newer = c!(good.shared.cast::<[u64; size_of::<Header>() / 8]>().read());
    newer[1] += 1;
    for (options, expected) in [
        (Options { size: good.size + 8, ..good }, ARGTAPE_DEVICE_API_MISMATCH),
        (Options { size: 0, ..good }, ARGTAPE_DEVICE_API_MISMATCH),
        (Options { api_version: 2, ..good }, ARGTAPE_DEVICE_API_MISMATCH),
        (Options { shared: newer.as_mut_ptr().cast(), ..good }, ARGTAPE_DEVICE_ABI_MISMATCH),
        (Options { shared: zeros.as_mut_ptr().cast(), ..good }, ARGTAPE_DEVICE_NOT_PREPARED),
        (Options { shared: null_mut(), ..good }, ARGTAPE_DEVICE_NULL_POINTER),
        (Options { storage: null_mut(), ..good }, ARGTAPE_DEVICE_NULL_POINTER),
        (Options { now_ns: None, ..good }, ARGTAPE_DEVICE_NULL_POINTER),
        (Options { shared: good.shared.wrapping_byte_add(4), ..good }, ARGTAPE_DEVICE_BAD_SHARED_MEMORY),
        (Options { shared_bytes: good.shared_bytes - 1, ..good }, ARGTAPE_DEVICE_BAD_SHARED_MEMORY),
        (Options { storage_bytes: ARGTAPE_DEVICE_FIXED_BYTES, ..good }, ARGTAPE_DEVICE_SMALL_STORAGE),
        (Options { shared_bytes: 0, ..good }, ARGTAPE_DEVICE_OK),
    ] {
        let mut device = std::ptr::dangling_mut();
        assert_eq!(c!(argtape_device_attach(&options, &mut device)), expected);
        assert_eq!(device.is_null(), expected != ARGTAPE_DEVICE_OK);
    }
    assert_eq!(c!(argtape_device_attach(&good, null_mut())), ARGTAPE_DEVICE_NULL_POINTER);
    assert_eq!(c!(argtape_device_attach(null(), &mut null_mut())), ARGTAPE_DEVICE_NULL_POINTER);
}

#[test]
fn attaching_again_is_refused_and_the_recording_goes_on() {
    let mut runtime = Runtime::new(Level::Full, |_| {});
    let arguments = Arguments::new();
    let device = runtime.attach();
    let mut second = null_mut();
    assert_eq!(c!(argtape_device_submit(device, 1, &arguments.task(0), null())), ARGTAPE_DEVICE_OK);
    assert_eq!(c!(argtape_device_attach(&runtime.options, &mut second)), ARGTAPE_DEVICE_ALREADY_USED);
    assert_eq!(play(device, &arguments.task(1), null()), [ARGTAPE_DEVICE_OK; 3]);
    let run = runtime.finish();
    assert_eq!((run.summary().counts.tasks, run.summary().lost.any()), (2, false));
    assert_eq!(slots_with_payloads(&run, 1), [0, 1]);
}

#[test]
fn a_task_that_never_runs_gives_its_mark_back_and_leaves_no_record() {
    let mut runtime = Runtime::new(Level::Partial, |_| {});
    let arguments = Arguments::new();
    let device = runtime.attach();
    let skipped = 2 * state(device).marks;
    for id in 0..skipped {
        let task = Task { id, ..arguments.task(0) };
        let statuses = c!([
            argtape_device_submit(device, 1, &task, &marking(0b11)),
            argtape_device_abandon(device, 0, &Task { tensor_count: 0, ..task }),
        ]);
        assert_eq!(statuses, [ARGTAPE_DEVICE_OK; 2]);
    }
    play(device, &Task { id: skipped, ..arguments.task(0) }, &marking(0b01));
    let run = runtime.finish();
    assert_eq!(run.task(TaskId(0)).unwrap().unwrap().state, TaskState::Submitted);
    assert_eq!((run.summary().counts.records, slots_with_payloads(&run, skipped)), (1, vec![0]));
}

#[test]
fn hooks_check_the_device_the_ring_and_their_pointers() {
    let runtime = Runtime::new(Level::Full, |_| {});
    let arguments = Arguments::new();
    let device = runtime.attach();
    let task = arguments.task(0);
    let no_deps = Submission { flags: ARGTAPE_DEPS_KNOWN, dep_count: 1, ..marking(0) };
    assert_eq!(c!(argtape_device_submit(device, 0, &task, &no_deps)), ARGTAPE_DEVICE_NULL_POINTER);
    assert_eq!(c!(argtape_device_abandon(device, 0, null())), ARGTAPE_DEVICE_NULL_POINTER);
    assert_eq!(c!(argtape_device_query(device, null_mut())), ARGTAPE_DEVICE_NULL_POINTER);
    assert_eq!(c!(argtape_device_fault(device, 2, 0, 0, 0)), ARGTAPE_DEVICE_NO_SUCH_RING);
    assert_eq!(play(device, &Task { size: 8, ..task }, null()), [ARGTAPE_DEVICE_API_MISMATCH; 3]);
    assert_eq!(c!(argtape_device_detach(device)), ARGTAPE_DEVICE_OK);
    assert_eq!([device, null_mut()].map(|off| play(off, &task, null())), [[ARGTAPE_DEVICE_OFF; 3]; 2]);
}

#[test]
fn a_call_on_a_ring_that_is_in_use_is_refused() {
    static DEVICE: AtomicPtr<Attached> = AtomicPtr::new(null_mut());
    static STATUS: AtomicI32 = AtomicI32::new(ARGTAPE_DEVICE_OK);
    extern "C" fn interrupt(_: *mut c_void, _: *const c_void, _: usize) {
        STATUS.store(c!(argtape_device_fault(DEVICE.load(Relaxed), 0, 1, 11, 0)), Relaxed);
    }
    let mut runtime = Runtime::new(Level::Full, |_| {});
    runtime.options.flush = Some(interrupt);
    DEVICE.store(runtime.attach(), Relaxed);
    assert_eq!(c!(argtape_device_fault(DEVICE.load(Relaxed), 0, 1, 11, 0)), ARGTAPE_DEVICE_OK);
    assert_eq!(STATUS.load(Relaxed), ARGTAPE_DEVICE_BUSY);
}

#[test]
fn a_buffer_that_is_taken_once_gives_payloads_at_a_level_that_keeps_none() {
    let mut runtime = Runtime::new(Level::Hybrid(Selector::default()), |_| {});
    let arguments = Arguments::new();
    let mut table = [0xffu8; 1 + ARGTAPE_DEVICE_ONCE_BYTES];
    runtime.options.once_storage = table[1..].as_mut_ptr().cast();
    runtime.options.once_storage_bytes = ARGTAPE_DEVICE_ONCE_BYTES;
    let device = runtime.attach();
    let task = arguments.task(0);
    let input = c!(task.tensors.read_unaligned()).buffer_addr;
    assert_eq!(c!(argtape_device_take_once(device, 1, 0, 6, 5)), ARGTAPE_DEVICE_NULL_POINTER);
    assert_eq!(c!(argtape_device_take_once(device, 1, input, 6, 5)), ARGTAPE_DEVICE_OK);
    assert_eq!(c!(argtape_device_take_once(device, 1, input + 1, 1, 5)), ARGTAPE_DEVICE_NOT_TAKEN);
    play(device, &task, null());
    assert_eq!(c!(argtape_device_check_again(device, 1, input)), ARGTAPE_DEVICE_OK);
    play(device, &arguments.task(1), null());
    assert_eq!(c!(argtape_device_check_all_again(device, 1)), ARGTAPE_DEVICE_OK);

    let run = runtime.finish();
    assert_eq!(run.read(&run.records(TaskId(0)).unwrap()[0]).unwrap(), [1, 4, 2, 5, 3, 6]);
    assert_eq!((slots_with_payloads(&run, 1), &run.meta().unconfirmed), (vec![], &vec![]));
}
