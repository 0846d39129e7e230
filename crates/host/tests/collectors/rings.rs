//! The two collectors, joined by rings that are tiny, stalled or overwritten.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use argtape_abi::Role;
use argtape_abi::shared::Layout;
use argtape_aicpu::{MarkEntry, Platform};
use argtape_host::{Collector, DeviceMemory, Mapped};
use argtape_model::{Run, Summary};

use crate::runtime::{Runtime, Ticks};
use crate::task::Step;

/// Starts a host that cannot read while `gate` is held.
fn start_gated(runtime: &Runtime, gate: Arc<Mutex<()>>) -> Collector {
    runtime.start(move |memory, offset, into| {
        let _open = gate.lock().unwrap();
        memory.read(offset, into)
    })
}

fn contents(task: u64, len: u32) -> Vec<u8> {
    (0..u64::from(len)).map(|i| ((i * 31 + task * 7) % 251) as u8).collect()
}

/// Records one in-out tensor of `len` bytes and one scalar: three records and three events.
fn play(collector: &mut argtape_aicpu::Collector<'_, impl Platform>, id: u64, len: u32) {
    let bytes = contents(id, len);
    let task = Step { scalar: Some(id.into()), ..Step::new(id, &bytes[..], Role::Inout) };
    // SAFETY: the task's tensor is `bytes`.
    unsafe { task.play(collector, || {}) };
}

/// Records `tasks` tasks. With `stalled`, the host reads nothing until they are done and that has
/// had its way with shared memory.
fn record(ring_bytes: u64, tasks: u64, len: u32, stalled: Option<&dyn Fn(&mut Mapped)>) -> (Summary, Run) {
    let mut runtime = Runtime::new(1, ring_bytes);
    if stalled.is_some() {
        runtime.options.deadline = Duration::from_millis(20);
    }
    let gate = Arc::new(Mutex::new(()));
    let closed = stalled.map(|_| gate.lock().unwrap());
    let host = start_gated(&runtime, gate.clone());

    let device = runtime.attach(Ticks::default());
    let mut collector = device.collector(0).unwrap();
    assert!(device.collector(0).is_none() && device.collector(1).is_none());
    (0..tasks).for_each(|id| play(&mut collector, id, len));
    stalled.inspect(|interfere| interfere(&mut runtime.mapped()));
    drop(closed);
    let recording = host.finish();
    assert!(recording.failure.is_none());
    (recording.summary, runtime.tape())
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

#[test]
fn every_edit_reaches_the_tape_in_order_although_the_host_is_stalled() {
    let runtime = Runtime::new(1, 4096);
    let gate = Arc::new(Mutex::new(()));
    let closed = gate.lock().unwrap();
    let host = start_gated(&runtime, gate.clone());
    for number in 0..1100 {
        host.edit_meta(move |meta| {
            meta.dispatch = (meta.dispatch.unwrap_or(0) == number).then_some(number + 1)
        });
    }
    drop(closed);
    host.finish();
    assert_eq!(runtime.tape().meta().dispatch, Some(1100));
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
    let runtime = Runtime::new(1, 4096);
    let cache = Runtime::new(1, 4096);
    // The frames reach the host after their head: the first two reads of them give zeros.
    let mut lagging = 2;
    let host = runtime.start(move |memory, offset, into| {
        memory.read(offset, into)?;
        if offset >= Layout::new(1, 4096).unwrap().data(0) && lagging > 0 {
            lagging -= 1;
            into.fill(0);
        }
        Ok(())
    });
    let own = cache.base.addr().get();
    let device = cache.attach(Cached { own, host: runtime.mapped().into(), flushes: 0.into() });
    let mut collector = device.collector(0).unwrap();
    for id in 0..30 {
        play(&mut collector, id, 100);
        // Six frames in three publications, each of its data and then its control words.
        assert!(id > 0 || device.platform().flushes.load(Relaxed) == 6);
    }
    let summary = host.finish().summary;
    assert_eq!((summary.counts.records, summary.lost.any(), summary.damage.len()), (90, false, 0));
    assert_eq!(sound_payloads(&runtime.tape(), 100), 60);
}
