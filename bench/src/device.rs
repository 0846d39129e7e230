//! The device collector by itself, and fingerprints.

use std::hint::black_box;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use argtape::numeric::{Array, Stats};
use argtape_abi::shared::{Header, Layout, Settings, control};
use argtape_abi::{DType, DeviceAddr, FuncId, Lanes, Level, Role, Scalar, TaskId, TensorDescriptor, View};
use argtape_aicpu::{Collector, Device, MarkEntry, Platform, Submission, Task, TensorArg};
use argtape_model::{Digest, PIECE_BYTES};
use zerocopy::IntoBytes;

use crate::Result;
use crate::measure::{Cost, medians, time};
use crate::workspace::Workspace;

const TASKS: usize = 50_000;
const RING_BYTES: usize = 2 << 20;
/// Tasks between two drains, which are not timed on either side.
const BURST: usize = 1000;

/// The ring never fills, so nothing waits.
struct Bare;

impl Platform for Bare {
    fn now_ns(&self) -> u64 {
        unreachable!("the ring has room")
    }

    fn wait(&self, _waited_ns: u64) {}

    fn marks(&self) -> &[MarkEntry] {
        &[]
    }
}

/// Three tensors of 256 bytes and two scalars.
struct Small(u64, [TensorDescriptor; 3]);

impl Task for Small {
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
        (3, 2)
    }

    fn tensor(&self, index: usize) -> Option<TensorArg<'_>> {
        Some(TensorArg::new(self.1.get(index)?, if index == 2 { Role::Output } else { Role::Input }, 0))
    }

    fn scalar(&self, index: usize) -> Option<Scalar> {
        Some((self.0 + index as u64).into())
    }
}

fn small_tasks(data: &[[u8; 256]]) -> Result<Vec<Small>> {
    let view = View::contiguous(DType::Float32, &[64])?;
    let describe = |bytes: &[u8; 256]| TensorDescriptor::new(DeviceAddr(bytes.as_ptr() as u64), 256, &view);
    Ok((0..)
        .zip(data.as_chunks::<3>().0)
        .map(|(id, tensors)| Small(id, tensors.each_ref().map(describe)))
        .collect())
}

#[inline]
fn hooks(collector: &mut Collector<'_, Bare>, task: &Small) {
    collector.submit(task, &Submission::default());
    // SAFETY: the task's descriptors describe arrays that outlive it.
    unsafe {
        collector.before_dispatch(task);
        collector.after_completion(task);
    }
}

pub fn hook(workspace: &Workspace) -> Result {
    const LOOPS: u32 = 100_000_000;
    let data = [[0; 256]; 3];
    let task = &small_tasks(&data)?[0];
    let mut off = Collector::off();
    let [ours, empty] = medians(9, |side| {
        let start = Instant::now();
        match side {
            0 => (0..LOOPS).for_each(|_| hooks(black_box(&mut off), black_box(task))),
            _ => (0..LOOPS).for_each(|_| _ = (black_box(&mut off), black_box(task))),
        }
        Ok(Cost::since(start))
    })?;
    let [ours, empty] = [ours, empty].map(|cost| cost.seconds / f64::from(LOOPS));
    let reference = format!("{} empty loop", time(empty));
    let more = format!("{} more", time(ours - empty));
    workspace.row(
        "Dumping off: the hooks, a task",
        time(ours),
        reference,
        more,
        "≤ 2 ns",
        ours - empty <= 2e-9,
    );
    Ok(())
}

/// Returns the time in the hooks, and the bytes that they published.
fn through_collector(tasks: &[Small], shared: &mut [u64], layout: Layout) -> Result<(Duration, u64)> {
    let settings = Settings { layout, config: Level::Full.into(), profiling: false, deadline_ns: 0 };
    shared.fill(0);
    Header::new(&settings).write_to_prefix(shared.as_mut_bytes()).map_err(|_| "no room for the header")?;
    let base = NonNull::from(shared).cast::<u64>();
    // SAFETY: `shared` is borrowed for this call, holds the layout, and is reached only through `base`.
    let word = |word: u64| unsafe { base.add((layout.control(0) + word) as usize / 8) };
    // SAFETY: as above.
    let device = unsafe { Device::attach(base.cast(), layout.bytes() as usize, Bare) }?;
    let mut collector = device.collector(0).ok_or("no ring")?;
    let mut spent = Duration::ZERO;
    let mut head = 0;
    for burst in tasks.chunks(BURST) {
        let start = Instant::now();
        burst.iter().for_each(|task| hooks(&mut collector, task));
        spent += start.elapsed();
        // SAFETY: as above, and no other thread runs.
        unsafe {
            head = word(control::HEAD).read();
            word(control::TAIL).write(head);
            word(control::TAIL_CHECK).write(!head);
        }
    }
    Ok((spent, head))
}

pub fn cost(workspace: &Workspace) -> Result {
    let data: Vec<[u8; 256]> = (0..3 * TASKS).map(|index| [index as u8; 256]).collect();
    let tasks = small_tasks(&data)?;
    let layout = Layout::new(1, RING_BYTES as u64)?;
    let mut shared = vec![0u64; layout.bytes() as usize / 8];
    // Each tensor is its descriptor and its bytes. The rest of what we publish goes with the scalars.
    let scalar_bytes =
        (through_collector(&tasks, &mut shared, layout)?.1 as usize / TASKS - 3 * (128 + 256)) / 2;
    let (mut producer, mut consumer) = rtrb::RingBuffer::<u8>::new(RING_BYTES);
    let [ours, reference] = medians(31, |side| {
        if side == 0 {
            return Ok(through_collector(&tasks, &mut shared, layout)?.0.into());
        }
        let mut spent = Duration::ZERO;
        for (burst, data) in tasks.chunks(BURST).zip(data.chunks(3 * BURST)) {
            let start = Instant::now();
            for (task, data) in burst.iter().zip(data.chunks(3)) {
                for (descriptor, bytes) in task.1.iter().zip(data) {
                    producer.push_entire_slice(descriptor.as_bytes())?;
                    producer.push_entire_slice(bytes)?;
                }
                for _ in 0..2 {
                    producer.push_entire_slice(&task.1.as_bytes()[..scalar_bytes])?;
                }
            }
            spent += start.elapsed();
            consumer.read_chunk(consumer.slots())?.commit_all();
        }
        Ok(spent.into())
    })?;
    let [ours, reference] =
        [ours, reference].map(|cost| Cost { seconds: cost.seconds / (5 * TASKS) as f64, ..cost });
    workspace.at_most("50,000 small tasks: the device side, a record", ours, reference, "`rtrb`", 2.0);
    Ok(())
}

pub fn fingerprints(workspace: &Workspace) -> Result {
    const BYTES: usize = 1 << 30;
    let mut copy = vec![1u8; BYTES];
    for dtype in [DType::Float32, DType::Float16, DType::Bfloat16] {
        let count = (PIECE_BYTES / dtype.size()) as u64;
        let data = Array::from_f64(dtype, &[count], (0..count).map(|i| (i as f64).sin()))?
            .bytes()
            .repeat(BYTES / PIECE_BYTES);
        let costs = medians(7, |side| {
            let start = Instant::now();
            if side == 0 {
                let mut stats = Stats::without_mean(dtype);
                let pieces = data.chunks(PIECE_BYTES).map(|piece| {
                    let digest = Digest::of(piece);
                    stats.update(piece);
                    digest
                });
                let digest = Digest::of_pieces(pieces);
                black_box((digest, stats.range(), stats.nan()));
            } else {
                black_box(&mut copy).copy_from_slice(black_box(&data));
            }
            Ok(Cost::since(start))
        })?;
        workspace.at_rate(format!("Fingerprint of 1 GiB of {dtype}"), BYTES as u64, costs, "`memcpy`", 0.5);
    }
    Ok(())
}
