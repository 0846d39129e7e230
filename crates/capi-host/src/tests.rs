//! The C calls against the real device collector.

#[path = "../../host/tests/collectors/task.rs"]
mod task;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::{NonNull, null, null_mut};
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use argtape_abi::{CoreKind, FuncId, Level, Role, TaskId};
use argtape_aicpu::{Device, MarkEntry, Platform};
use argtape_model::Run;

use self::task::Step;
use crate::*;

/// Calls into the library with pointers that the test keeps valid, or null.
macro_rules! c {
    ($call:expr) => {{
        // SAFETY: as the macro says.
        unsafe { $call }
    }};
}

const DEVICE_ADDR: u64 = 0x7000_0000;
const CHIP_BYTES: usize = 16 << 10;

/// A chip whose memory the host knows by another address.
struct Chip {
    memory: *mut u8,
    calls: Mutex<Vec<(&'static str, ThreadId)>>,
    failing: Mutex<&'static str>,
    marks: [MarkEntry; 4],
    dir: tempfile::TempDir,
    path: CString,
    _memory: Vec<u64>,
}

fn called<'a>(context: *mut c_void, name: &'static str) -> (&'a Chip, c_int) {
    let chip = c!(&*context.cast::<Chip>());
    let call = (name, thread::current().id());
    let mut calls = chip.calls.lock().unwrap();
    if !calls.contains(&call) {
        calls.push(call);
    }
    (chip, if *chip.failing.lock().unwrap() == name { 507 } else { 0 })
}

extern "C" fn allocate(context: *mut c_void, bytes: u64, addr: *mut u64) -> c_int {
    assert!(bytes <= CHIP_BYTES as u64);
    c!(addr.write(DEVICE_ADDR));
    called(context, "allocate").1
}

extern "C" fn release(context: *mut c_void, _: u64) {
    called(context, "release");
}

extern "C" fn map(context: *mut c_void, _: u64, _: u64, mapped: *mut *mut c_void) -> c_int {
    let (chip, code) = called(context, "map");
    c!(mapped.write(chip.memory.cast()));
    code
}

extern "C" fn unmap(context: *mut c_void, _: u64, _: *mut c_void) {
    called(context, "unmap");
}

extern "C" fn copy_to_host(context: *mut c_void, to: *mut c_void, from: u64, bytes: usize) -> c_int {
    let (chip, code) = called(context, "copy_to_host");
    c!(chip.memory.add((from - DEVICE_ADDR) as usize).copy_to(to.cast(), bytes));
    code
}

extern "C" fn copy_to_device(context: *mut c_void, to: u64, from: *const c_void, bytes: usize) -> c_int {
    let (chip, code) = called(context, "copy_to_device");
    c!(chip.memory.add((to - DEVICE_ADDR) as usize).copy_from(from.cast(), bytes));
    code
}

extern "C" fn enter_thread(context: *mut c_void) -> c_int {
    called(context, "enter_thread").1
}

impl Platform for &Chip {
    fn now_ns(&self) -> u64 {
        0
    }

    fn wait(&self, _: u64) {
        thread::yield_now();
    }

    fn marks(&self) -> &[MarkEntry] {
        &self.marks
    }
}

fn text(start: *const c_char) -> String {
    c!(CStr::from_ptr(start)).to_str().unwrap().into()
}

fn sized<T>() -> T {
    let mut value: T = c!(std::mem::zeroed());
    c!((&raw mut value).cast::<u32>().write(size_of::<T>() as u32));
    value
}

impl Chip {
    fn new() -> Self {
        let mut memory = vec![0u64; CHIP_BYTES / 8];
        let dir = tempfile::tempdir().unwrap();
        let path = CString::new(dir.path().join("run.tape").to_str().unwrap()).unwrap();
        let (calls, failing, marks) = Default::default();
        Self { memory: memory.as_mut_ptr().cast(), calls, failing, marks, dir, path, _memory: memory }
    }

    fn copied(&self) -> Memory {
        Memory {
            context: std::ptr::from_ref(self).cast_mut().cast(),
            allocate: Some(allocate),
            release: Some(release),
            copy_to_host: Some(copy_to_host),
            copy_to_device: Some(copy_to_device),
            enter_thread: Some(enter_thread),
            ..sized()
        }
    }

    fn mapped(&self) -> Memory {
        Memory { map: Some(map), unmap: Some(unmap), ..self.copied() }
    }

    fn options(&self) -> Options {
        Options {
            api_version: ARGTAPE_HOST_API_VERSION,
            path: self.path.as_ptr(),
            rings: 1,
            ring_bytes: 4096,
            level: ARGTAPE_LEVEL_FULL,
            ranks: 1,
            dispatch: -1,
            budget_bytes: u64::MAX,
            select_last_task: u64::MAX,
            ..sized()
        }
    }

    /// Records a task that reads `input`, which is said to have `buffer_bytes`.
    fn play(&self, input: &[u8], buffer_bytes: u64) {
        let mut task = Step::new(1, input, Role::Input);
        task.tensor.buffer_bytes = buffer_bytes;
        let device = c!(Device::attach(NonNull::new(self.memory).unwrap(), CHIP_BYTES, self)).unwrap();
        c!(task.play(&mut device.collector(0).unwrap(), || {}));
    }

    fn calls(&self) -> Vec<&'static str> {
        self.calls.lock().unwrap().iter().map(|call| call.0).collect()
    }

    fn tape(&self) -> Run {
        argtape_format::open(&self.dir.path().join("run.tape")).unwrap()
    }
}

fn start(options: Options, memory: Memory) -> Result<*mut Host, (Status, String)> {
    let mut host = std::ptr::dangling_mut();
    let status = c!(argtape_host_start(&options, &memory, &mut host));
    assert_eq!(host.is_null(), status != ARGTAPE_HOST_OK);
    if host.is_null() { Err((status, text(argtape_host_error()))) } else { Ok(host) }
}

/// Finishes and destroys. The report's pointers are stale, so its warnings are returned apart.
fn end(host: *mut Host) -> (Status, Report, Vec<String>) {
    let mut report: Report = sized();
    let status = c!(argtape_host_finish(host, &mut report));
    let warnings = (0..report.warning_count).map(|index| text(c!(*report.warnings.add(index)))).collect();
    assert_eq!(
        c!([argtape_host_finish(host, null_mut()), argtape_host_destroy(host)]),
        [status, ARGTAPE_HOST_OK]
    );
    (status, report, warnings)
}

#[test]
fn a_tensor_larger_than_the_ring_arrives_by_mapping_and_by_copies() {
    let input: Vec<u8> = (0..30_000u32).map(|index| (index % 253) as u8).collect();
    let by_copies =
        ["allocate", "copy_to_device", "enter_thread", "copy_to_host", "copy_to_device", "release"];
    for (memory, calls) in [
        (Chip::mapped as fn(&Chip) -> Memory, &["allocate", "map", "unmap", "release"][..]),
        (Chip::copied, &by_copies),
    ] {
        let chip = Chip::new();
        let host = start(chip.options(), memory(&chip)).unwrap();
        let mut addr = 0;
        assert_eq!(c!([argtape_host_shared(host, &mut addr, null_mut()), argtape_host_wake(host)]), [0; 2]);
        chip.play(&input, 0);
        let (status, report, warnings) = end(host);
        assert_eq!(
            (status, report.tasks, report.payload_bytes, warnings.len()),
            (ARGTAPE_HOST_OK, 1, 30_000, 0)
        );
        assert_eq!((addr, chip.calls().as_slice()), (DEVICE_ADDR, calls));
        let run = chip.tape();
        assert_eq!(run.read(&run.records(TaskId(1)).unwrap()[0]).unwrap(), input);
    }
}

#[test]
fn a_loss_and_a_silent_device_and_a_selector_that_missed_are_told() {
    let chip = Chip::new();
    let options = Options { flags: ARGTAPE_FORCE, ..chip.options() };
    let host = start(options, chip.mapped()).unwrap();
    chip.play(&[0; 8], 4);
    let (status, report, _) = end(host);
    assert_eq!((status, report.lost_payloads), (ARGTAPE_HOST_LOSS, 1));
    assert!(text(argtape_host_error()).ends_with("run.tape lacks 0 records, 1 payload and 0 events"));

    assert!(end(start(options, chip.mapped()).unwrap()).2[0].starts_with("the device recorded no task"));

    let missing = Options { level: ARGTAPE_LEVEL_HYBRID, select_funcs: &7, select_func_count: 1, ..options };
    let host = start(missing, chip.mapped()).unwrap();
    chip.play(&[0; 8], 8);
    assert_eq!(end(host).2, ["the payload selector matched no tensor for func id 7"]);
}

#[test]
fn a_function_of_the_runtime_that_fails_is_named_and_the_memory_is_given_back() {
    let chip = Chip::new();
    for (failing, memory) in
        [("allocate", chip.mapped()), ("map", chip.mapped()), ("copy_to_device", chip.copied())]
    {
        *chip.failing.lock().unwrap() = failing;
        chip.calls.lock().unwrap().clear();
        let (status, why) = start(chip.options(), memory).unwrap_err();
        assert!(
            status == ARGTAPE_HOST_DEVICE_ERROR && why.ends_with(&format!("{failing} returned 507")),
            "{why}"
        );
        assert_eq!(chip.calls().contains(&"release"), failing != "allocate");
    }
    *chip.failing.lock().unwrap() = "copy_to_host";
    assert_eq!(end(start(chip.options(), chip.copied()).unwrap()).0, ARGTAPE_HOST_DEVICE_ERROR);
    assert!(!chip.tape().summary().complete);
}

#[test]
fn bad_options_are_refused_with_the_reason() {
    let chip = Chip::new();
    let good = chip.options();
    let hybrid = Options { level: ARGTAPE_LEVEL_HYBRID, ..good };
    end(start(good, chip.mapped()).unwrap());
    for (options, expected, words) in [
        (good, ARGTAPE_HOST_TAPE_ERROR, "already exists; set ARGTAPE_FORCE"),
        (Options { size: 0, ..good }, ARGTAPE_HOST_API_MISMATCH, "argtape_new_host_options"),
        (Options { api_version: 9, ..good }, ARGTAPE_HOST_API_MISMATCH, "API version 9"),
        (Options { flags: 1 << 20, ..good }, ARGTAPE_HOST_API_MISMATCH, "flags 0x100000"),
        (Options { path: null(), ..good }, ARGTAPE_HOST_NULL_POINTER, "path is null"),
        (Options { rings: 65, ..good }, ARGTAPE_HOST_INVALID, "1 to 64 rings"),
        (Options { level: 258, ..good }, ARGTAPE_HOST_INVALID, "level 258"),
        (Options { rank: 4, ranks: 4, ..good }, ARGTAPE_HOST_INVALID, "a rank below 4"),
        (Options { select_every: 2, ..good }, ARGTAPE_HOST_INVALID, "only at ARGTAPE_LEVEL_HYBRID"),
        (Options { select_func_count: 1, ..hybrid }, ARGTAPE_HOST_NULL_POINTER, "select_funcs is null"),
        (
            Options { select_funcs: &2048, select_func_count: 1, ..hybrid },
            ARGTAPE_HOST_INVALID,
            "func id 2048",
        ),
        (Options { select_slots: 1 << 48, ..hybrid }, ARGTAPE_HOST_INVALID, "past the last"),
        (Options { select_first_task: 2, select_last_task: 1, ..hybrid }, ARGTAPE_HOST_INVALID, "is after"),
    ] {
        let (status, why) = start(options, chip.mapped()).unwrap_err();
        assert!(status == expected && why.contains(words), "{status}: {why}");
    }
    let (_, why) = start(good, Memory { copy_to_host: None, ..chip.copied() }).unwrap_err();
    assert!(why.contains("needs map, or both"));
}

#[test]
fn every_call_refuses_null() {
    let chip = Chip::new();
    let host = start(chip.options(), chip.mapped()).unwrap();
    let statuses = c!([
        argtape_host_start(null(), &chip.mapped(), &mut null_mut()),
        argtape_host_start(&chip.options(), null(), &mut null_mut()),
        argtape_host_start(&chip.options(), &chip.mapped(), null_mut()),
        argtape_host_shared(null(), &mut 0, &mut 0),
        argtape_host_shared(host, null_mut(), &mut 0),
        argtape_host_wake(null()),
        argtape_host_finish(null_mut(), null_mut()),
        argtape_host_name_kernel(host, null()),
        argtape_host_name_buffer(host, null()),
        argtape_host_name_cores(host, null(), 1),
        argtape_host_pin(host, c"cann".as_ptr(), null()),
        argtape_host_note(null_mut(), c"note".as_ptr()),
    ]);
    assert_eq!((statuses, end(host).0), ([ARGTAPE_HOST_NULL_POINTER; 12], ARGTAPE_HOST_OK));
}

#[test]
fn each_option_reaches_the_collector_and_the_rank_names_the_tape() {
    let chip = Chip::new();
    let given = Options {
        path: c"job/{rank}.tape".as_ptr(),
        level: ARGTAPE_LEVEL_HYBRID,
        flags: ARGTAPE_PROFILING | ARGTAPE_FINGERPRINT | ARGTAPE_OUTPUTS_BEFORE | ARGTAPE_SELECT_RUN_INPUTS,
        rank: 3,
        ranks: 8,
        dispatch: 2,
        deadline_ns: 5,
        budget_bytes: 6,
        keep_last: 7,
        select_slots: 0b101,
        select_first_task: 10,
        select_every: 11,
        select_first: 12,
        ..chip.options()
    };
    let (path, options) = c!(given.resolve(None)).unwrap();
    let config = &options.config;
    let meta = &options.meta;
    assert_eq!(
        (path, meta.rank, meta.ranks, meta.dispatch),
        ("job/3.tape".into(), Some(3), Some(8), Some(2))
    );
    assert!(options.profiling && config.fingerprint && config.outputs_before && !options.force);
    assert_eq!(
        (options.deadline.as_nanos(), config.budget, config.keep_last),
        (5, Some(6), 7.try_into().ok())
    );
    let Level::Hybrid(selector) = &config.level else { panic!("{config:?}") };
    assert_eq!((selector.slots.bits(), &selector.tasks), (0b101, &Some(TaskId(10)..=TaskId(u64::MAX))));
    assert_eq!(
        (selector.every, selector.first, selector.run_inputs),
        (11.try_into().ok(), 12.try_into().ok(), true)
    );
    let in_folder = Options { path: c"job".as_ptr(), ..given };
    assert_eq!(c!(in_folder.resolve(None)).unwrap().0, PathBuf::from("job/rank3.tape"));
}

#[test]
fn names_builds_and_pins_reach_the_tape_however_many_there_are() {
    let chip = Chip::new();
    let host = start(Options { platform: c"a5".as_ptr(), ..chip.options() }, chip.mapped()).unwrap();
    let name = c"softmax".as_ptr();
    let hash = c"c0de".as_ptr();
    let flags = c"-O3".as_ptr();
    let kernel = Kernel { func: 2, core: ARGTAPE_CORE_AIV, name, hash, flags, ..sized() };
    let buffer = |ndim| Buffer { name, addr: 64, bytes: 24, ndim, shape: [2, 3, 2, 0, 0], ..sized() };
    let statuses = c!([
        argtape_host_name_arguments(host, 2, [null(), c"scores".as_ptr()].as_ptr(), 2),
        argtape_host_name_kernel(host, &kernel),
        argtape_host_name_cores(host, [ARGTAPE_CORE_AIC, ARGTAPE_CORE_AIV].as_ptr(), 2),
        argtape_host_pin(host, c"cann".as_ptr(), c"8.1".as_ptr()),
        argtape_host_note(host, c"warm".as_ptr()),
        argtape_host_name_buffer(host, &buffer(0)),
    ]);
    assert_eq!(statuses, [ARGTAPE_HOST_OK; 6]);
    assert_eq!(c!(argtape_host_name_arguments(host, 2, [name; 49].as_ptr(), 49)), ARGTAPE_HOST_INVALID);
    assert!((0..3000).all(|_| c!(argtape_host_name_buffer(host, &buffer(2))) == ARGTAPE_HOST_OK));
    assert_eq!(c!(argtape_host_name_buffer(host, &buffer(3))), ARGTAPE_HOST_INVALID);
    let late = c!([argtape_host_finish(host, null_mut()), argtape_host_note(host, name)]);
    assert_eq!((late, end(host).0), ([ARGTAPE_HOST_OK, ARGTAPE_HOST_FINISHED], ARGTAPE_HOST_OK));

    let run = chip.tape();
    let meta = run.meta();
    let kernel = &run.meta().kernels[&FuncId::new(2).unwrap()];
    let said = [&kernel.name, &kernel.build.hash, &kernel.build.flags, &meta.platform].map(Option::as_deref);
    assert_eq!(said, ["softmax", "c0de", "-O3", "a5"].map(Some));
    assert!(kernel.arguments.iter().map(|(slot, name)| (slot.get(), &**name)).eq([(1, "scores")]));
    assert_eq!((kernel.core, &meta.cores[..]), (Some(CoreKind::Aiv), &[CoreKind::Aic, CoreKind::Aiv][..]));
    assert_eq!((&*meta.pins["cann"], &*meta.notes[0], meta.buffers.len()), ("8.1", "warm", 3001));
    assert_eq!([0, 1].map(|index| meta.buffers[index].view.shape()), [&[6][..], &[2, 3]]);
}
