//! The two collectors, joined by rings that are tiny, stalled or overwritten.

use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use argtape_abi::shared::Layout;
use argtape_abi::{DType, DeviceAddr, FuncId, Lanes, Level, Role, Scalar, TaskId, TensorDescriptor, View};
use argtape_aicpu::{Device, MarkEntry, Platform, Submission, Task, TensorArg};
use argtape_host::{Collector, DeviceMemory, Mapped, Options};
use argtape_model::{Run, Summary};

/// A clock that moves a millisecond with each wait, so that no test depends on real time.
#[derive(Default)]
struct Ticks(AtomicU64);

impl Platform for Ticks {
    fn now_ns(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn wait(&self, _waited_ns: u64) {
        self.0.fetch_add(1_000_000, Relaxed);
        std::thread::sleep(Duration::from_micros(50));
    }

    fn marks(&self) -> &[MarkEntry] {
        &[]
    }
}

/// Memory that the host cannot read while the gate is held.
struct Gated(Mapped, Arc<Mutex<()>>);

impl DeviceMemory for Gated {
    fn bytes(&self) -> u64 {
        self.0.bytes()
    }

    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let _open = self.1.lock().unwrap();
        self.0.read(offset, into)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write(offset, bytes)
    }
}

/// One in-out tensor and one scalar: three records and three events.
struct Step(u64, TensorDescriptor);

impl Task for Step {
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
        (1, 1)
    }

    fn tensor(&self, _index: usize) -> Option<TensorArg<'_>> {
        Some(TensorArg::new(&self.1, Role::Inout, 0))
    }

    fn scalar(&self, _index: usize) -> Option<Scalar> {
        Some(self.0.into())
    }
}

fn contents(task: u64, len: u32) -> Vec<u8> {
    (0..u64::from(len)).map(|i| ((i * 31 + task * 7) % 251) as u8).collect()
}

/// Records `tasks` tasks. With `stalled`, the host reads nothing until they are done and that has
/// had its way with shared memory.
fn record(ring_bytes: u64, tasks: u64, len: u32, stalled: Option<&dyn Fn(&mut Mapped)>) -> (Summary, Run) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("t");
    let mut options = Options::new(Level::Full.into(), 1);
    options.ring_bytes = ring_bytes;
    options.deadline = if stalled.is_some() { Duration::from_millis(20) } else { Duration::MAX };
    let size = options.shared_bytes().unwrap() as usize;
    let mut shared = vec![0u64; size / 8];
    let base = NonNull::new(shared.as_mut_ptr().cast::<u8>()).unwrap();
    // SAFETY: `shared` outlives both collectors, and is reached only through `base`.
    let mapped = || unsafe { Mapped::new(base.as_ptr(), size) };
    let gate = Arc::new(Mutex::new(()));
    let closed = stalled.map(|_| gate.lock().unwrap());
    let host = Collector::start(Box::new(Gated(mapped(), gate.clone())), &path, options).unwrap();

    // SAFETY: as above.
    let device = unsafe { Device::attach(base, size, Ticks::default()) }.unwrap();
    let mut collector = device.collector(0).unwrap();
    assert!(device.collector(0).is_none() && device.collector(1).is_none());
    for id in 0..tasks {
        let bytes = contents(id, len);
        let view = View::contiguous(DType::Uint8, &[len]).unwrap();
        let task = Step(id, TensorDescriptor::new(DeviceAddr(bytes.as_ptr() as u64), len.into(), &view));
        collector.submit(&task, &Submission::default());
        // SAFETY: the descriptor describes `bytes`.
        unsafe {
            collector.before_dispatch(&task);
            collector.after_completion(&task);
        }
    }
    stalled.inspect(|interfere| interfere(&mut mapped()));
    drop(closed);
    let recording = host.finish();
    assert!(recording.failure.is_none());
    (recording.summary, argtape_format::open(&path).unwrap())
}

/// Asserts that no value in `run` is wrong, and counts its whole payloads.
fn sound_payloads(run: &Run, len: u32) -> u64 {
    let mut whole = 0;
    for task in run.tasks().unwrap().iter() {
        for record in run.records(task.id).unwrap() {
            assert!(record.scalar().is_none_or(|scalar| scalar.bits() == task.id.0));
            if let Some(stored) = record.tensor().and_then(|tensor| tensor.payload.stored()) {
                let truth = contents(task.id.0, len);
                let check = |at: u64, piece: &[u8]| -> argtape_model::Result<()> {
                    assert!(truth[at as usize..].starts_with(piece));
                    Ok(())
                };
                run.for_each_piece(stored, check).unwrap();
                whole += u64::from(run.read(&record).is_ok());
            }
        }
    }
    whole
}

#[test]
fn a_tensor_far_larger_than_the_ring_streams_through_it() {
    let (summary, run) = record(4096, 1, 1_100_000, None);
    assert_eq!((summary.counts.records, summary.lost.any(), sound_payloads(&run, 1_100_000)), (3, false, 2));
}

#[test]
fn a_stalled_host_costs_one_deadline_and_every_record_is_stored_or_counted() {
    let (summary, run) = record(8192, 200, 1500, Some(&|_| {}));
    assert_eq!(summary.waited, Duration::from_millis(20));
    assert_eq!(summary.counts.records + summary.lost.records, 600);
    assert!(summary.lost.records > 0 && summary.lost.payloads > 0 && summary.lost.events > 0);
    assert_eq!(run.summary().lost, summary.lost);
    assert!(sound_payloads(&run, 1500) > 0);
}

#[test]
fn a_long_payload_that_is_overwritten_in_the_ring_costs_no_other_and_keeps_no_wrong_byte() {
    // Each of the two payloads takes two frames and a part of a third.
    let layout = Layout::new(1, 64 << 10).unwrap();
    for at in (300..33_000).step_by(2711).map(|at| layout.data(0) + at) {
        let overwrite = |memory: &mut Mapped| memory.write(at, &[0xa5; 8]).unwrap();
        let (summary, run) = record(layout.ring_bytes(), 1, 17_001, Some(&overwrite));
        assert!(run.summary().damage[0].message.contains("overwritten"), "at {at}");
        assert_eq!((summary.counts.records, sound_payloads(&run, 17_001)), (3, 1), "at {at}");
    }
}

#[test]
fn overwritten_shared_memory_is_reported_and_the_sound_frames_are_kept() {
    let layout = Layout::new(1, 32 << 10).unwrap();
    let in_frames = (0..6000).step_by(197).map(|at| layout.data(0) + at);
    for at in (0..40).step_by(8).map(|word| layout.control(0) + word).chain(in_frames) {
        let (summary, run) =
            record(layout.ring_bytes(), 10, 300, Some(&|memory| memory.write(at, &[0xa5; 8]).unwrap()));
        assert!(run.summary().damage[0].message.contains("overwritten"), "at {at}");
        assert_eq!(summary.counts.records + summary.lost.records, 30, "at {at}");
        assert!(sound_payloads(&run, 300) >= 18, "at {at}");
    }
}

/// One ring of 4 KiB, and the host's way into it.
fn small_memory(shared: &mut Vec<u64>) -> (Options, NonNull<u8>, impl Fn() -> Mapped + use<>) {
    let mut options = Options::new(Level::Full.into(), 1);
    options.ring_bytes = 4096;
    let size = options.shared_bytes().unwrap() as usize;
    shared.resize(size / 8, 0);
    let base = NonNull::new(shared.as_mut_ptr().cast::<u8>()).unwrap();
    // SAFETY: each caller keeps `shared` for longer than its collectors, and reaches it only through `base`.
    (options, base, move || unsafe { Mapped::new(base.as_ptr(), size) })
}

#[test]
fn every_edit_reaches_the_tape_in_order_although_the_host_is_stalled() {
    let dir = tempfile::tempdir().unwrap();
    let mut shared = Vec::new();
    let (options, _, mapped) = small_memory(&mut shared);
    let gate = Arc::new(Mutex::new(()));
    let closed = gate.lock().unwrap();
    let host =
        Collector::start(Box::new(Gated(mapped(), gate.clone())), &dir.path().join("t"), options).unwrap();
    for number in 0..1100 {
        host.edit_meta(move |meta| {
            meta.dispatch =
                Some(meta.dispatch.unwrap_or(0)).filter(|&made| made == number).map(|made| made + 1)
        });
    }
    drop(closed);
    host.finish();
    assert_eq!(argtape_format::open(&dir.path().join("t")).unwrap().meta().dispatch, Some(1100));
}

/// Memory whose frames reach the host after their head: the first two reads of them give zeros.
struct Lagging(Mapped, u32);

impl DeviceMemory for Lagging {
    fn bytes(&self) -> u64 {
        self.0.bytes()
    }

    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.0.read(offset, into)?;
        if offset >= Layout::new(1, 4096).unwrap().data(0) && self.1 < 2 {
            self.1 += 1;
            into.fill(0);
        }
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write(offset, bytes)
    }
}

/// A device whose writes reach the host's copy of the memory only when they are flushed.
struct Cached {
    own: usize,
    host: Mutex<Mapped>,
    flushes: AtomicU64,
}

impl Platform for Cached {
    fn now_ns(&self) -> u64 {
        0
    }

    fn wait(&self, _waited_ns: u64) {
        std::thread::yield_now();
    }

    fn marks(&self) -> &[MarkEntry] {
        &[]
    }

    fn flush(&self, start: *const u8, len: usize) {
        self.flushes.fetch_add(1, Relaxed);
        // SAFETY: the collector flushes bytes that it has written.
        let bytes = unsafe { std::slice::from_raw_parts(start, len) };
        std::sync::atomic::fence(std::sync::atomic::Ordering::Release);
        self.host.lock().unwrap().write((start.addr() - self.own) as u64, bytes).unwrap();
    }

    fn invalidate(&self, start: *const u8, len: usize) {
        let mut host = self.host.lock().unwrap();
        let offset = start.addr().wrapping_sub(self.own) as u64;
        if offset < host.bytes() {
            // SAFETY: the range is in the device's own copy, which only this thread uses.
            host.read(offset, unsafe { std::slice::from_raw_parts_mut(start.cast_mut(), len) }).unwrap();
        }
    }
}

#[test]
fn frames_are_flushed_a_publication_at_a_time_and_read_again_if_they_lag_their_head() {
    let dir = tempfile::tempdir().unwrap();
    let mut shared = Vec::new();
    let mut cache = Vec::new();
    let (options, _, mapped) = small_memory(&mut shared);
    let (_, own, _) = small_memory(&mut cache);
    let host = Collector::start(Box::new(Lagging(mapped(), 0)), &dir.path().join("t"), options).unwrap();
    let platform = Cached { own: own.addr().get(), host: mapped().into(), flushes: 0.into() };
    // SAFETY: `cache` outlives the device, and is reached only through `own`.
    let device = unsafe { Device::attach(own, mapped().bytes() as usize, platform) }.unwrap();
    let mut collector = device.collector(0).unwrap();
    for id in 0..30 {
        let bytes = contents(id, 100);
        let view = View::contiguous(DType::Uint8, &[100]).unwrap();
        let task = Step(id, TensorDescriptor::new(DeviceAddr(bytes.as_ptr() as u64), 100, &view));
        collector.submit(&task, &Submission::default());
        // SAFETY: the descriptor describes `bytes`.
        unsafe {
            collector.before_dispatch(&task);
            collector.after_completion(&task);
        }
        // Six frames in three publications, each of its data and then its control words.
        assert!(id > 0 || device.platform().flushes.load(Relaxed) == 6);
    }
    let summary = host.finish().summary;
    assert_eq!((summary.counts.records, summary.lost.any(), summary.damage.len()), (90, false, 0));
    assert_eq!(sound_payloads(&argtape_format::open(&dir.path().join("t")).unwrap(), 100), 60);
}
