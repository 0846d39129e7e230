//! The device's allocator. Addresses are reused, each time with a new generation.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use argtape_abi::DeviceAddr;
use argtape_abi::steer::{Impossible, Outcome, Request, Site, Steer};
use argtape_host::DeviceMemory;
use argtape_model::Buffer;
use parking_lot::Mutex;
use rangemap::{RangeMap, RangeSet};

use crate::hazards::History;
use crate::{Chip, Error, Region, Result};

/// The simulated device's memory.
pub(crate) const DEVICE_BYTES: u64 = 64 << 30;
const SEGMENT_BYTES: u64 = 64 << 20;
const ALIGN: u64 = 64;
/// Healthy kernels load whole tiles past a buffer's end, so some memory follows the last buffer too.
const SLACK_BYTES: u64 = 1 << 20;

pub(crate) struct Heap {
    chip: Arc<dyn Chip>,
    state: Mutex<State>,
}

struct Segment {
    region: Arc<Region>,
    link: Mutex<Box<dyn DeviceMemory>>,
}

#[derive(Default)]
struct State {
    segments: Vec<Arc<Segment>>,
    segment_at: RangeMap<u64, usize>,
    /// Never spans two segments, since each ends in slack.
    free: RangeSet<u64>,
    /// The free ranges again, as size and start.
    by_size: BTreeSet<(u64, u64)>,
    /// Memory that has had an owner, and so may not be zero.
    dirty: RangeSet<u64>,
    lives: HashMap<u64, u32>,
    used: u64,
}

/// One life of a buffer. Dropping it frees the memory.
pub(crate) struct Allocation {
    heap: Arc<Heap>,
    segment: Arc<Segment>,
    block: Range<u64>,
    pub buffer: Buffer,
    pub bytes: u64,
    pub history: Mutex<History>,
    /// Whether a task that writes it has been submitted.
    pub has_writer: AtomicBool,
}

impl State {
    fn release(&mut self, block: Range<u64>) {
        for neighbour in [block.start - 1, block.end].iter().filter_map(|at| self.free.get(at)) {
            self.by_size.remove(&(neighbour.end - neighbour.start, neighbour.start));
        }
        self.free.insert(block.clone());
        if let Some(merged) = self.free.get(&block.start) {
            self.by_size.insert((merged.end - merged.start, merged.start));
        }
    }

    /// The smallest free range that holds `size` bytes, cut to that size.
    fn take(&mut self, size: u64, chip: &dyn Chip) -> Option<Range<u64>> {
        if size > DEVICE_BYTES - self.used {
            return None;
        }
        if self.by_size.last().is_none_or(|&(largest, _)| largest < size) {
            let usable = size.max(SEGMENT_BYTES);
            let region = Region::new(usable + SLACK_BYTES).ok()?;
            let start = region.base() as u64;
            self.segment_at.insert(start..start + usable, self.segments.len());
            self.segments.push(Arc::new(Segment { link: Mutex::new(chip.link(region.clone())), region }));
            self.release(start..start + usable);
        }
        let (room, start) = *self.by_size.range((size, 0)..).next()?;
        self.by_size.remove(&(room, start));
        if room > size {
            self.by_size.insert((room - size, start + size));
        }
        self.free.remove(start..start + size);
        self.used += size;
        Some(start..start + size)
    }

    fn give_back(&mut self, block: Range<u64>) {
        self.used -= block.end - block.start;
        self.dirty.insert(block.clone());
        self.release(block);
    }
}

impl Heap {
    pub fn new(chip: Arc<dyn Chip>) -> Arc<Self> {
        Arc::new(Self { chip, state: Mutex::default() })
    }

    /// A buffer of zeros, and whether a hook changed its request or its place.
    pub fn allocate(
        self: &Arc<Self>,
        name: Option<&str>,
        bytes: u64,
        steer: Option<&dyn Steer>,
    ) -> Result<(Allocation, bool)> {
        let site = Site::buffer(name);
        let plain = Request::new(bytes, ALIGN);
        let mut request = plain;
        if let Some(steer) = steer {
            steer.request(&site, &mut request);
        }
        if !request.align.is_power_of_two() || request.alias.is_some() {
            return Err(Impossible(
                "asked the device for an alias, or for an alignment that is no power of two",
            )
            .into());
        }
        let padding = request.align.saturating_sub(ALIGN).saturating_add(request.offset);
        let size = request.bytes.max(1).saturating_add(padding).min(DEVICE_BYTES + 1).next_multiple_of(ALIGN);
        let block = self.state.lock().take(size, &*self.chip);
        let served = block.as_ref().map_or(Outcome::Refused, |block| Outcome::Granted {
            addr: block.start.next_multiple_of(request.align) + request.offset,
            bytes: request.bytes,
        });
        let mut outcome = served;
        if let Some(steer) = steer {
            steer.outcome(&site, &request, &mut outcome);
        }
        let injected = (request, outcome) != (plain, served);

        match (outcome.check(served), block) {
            (Ok(Outcome::Granted { addr, bytes: granted }), Some(block)) if granted >= bytes => {
                Ok((self.occupy(block, addr, bytes)?, injected))
            }
            (checked, block) => {
                if let Some(block) = block {
                    self.state.lock().give_back(block);
                }
                checked?;
                let buffer = name.map_or("a buffer".into(), |name| format!("buffer {name:?}"));
                Err(Error::OutOfMemory { buffer, bytes, injected })
            }
        }
    }

    fn occupy(self: &Arc<Self>, block: Range<u64>, addr: u64, bytes: u64) -> io::Result<Allocation> {
        let mut state = self.state.lock();
        let segment = state.segment_at.get(&block.start).map(|&index| state.segments[index].clone());
        let segment = segment.ok_or_else(|| io::Error::other("a block lies in no segment"))?;
        for dirty in state.dirty.overlapping(&block) {
            let start = dirty.start.max(block.start);
            let end = dirty.end.min(block.end);
            let base = segment.region.base();
            // SAFETY: the range lies in the segment, and in a block that was free until now.
            unsafe { base.add((start - base as u64) as usize).write_bytes(0, (end - start) as usize) };
        }
        let lives = state.lives.entry(addr).or_default();
        let buffer = Buffer::new(DeviceAddr(addr), *lives, Some(bytes));
        *lives = lives.wrapping_add(1);
        Ok(Allocation {
            heap: self.clone(),
            segment,
            block,
            buffer,
            bytes,
            history: Mutex::new(History::new(bytes)),
            has_writer: false.into(),
        })
    }
}

impl Allocation {
    pub fn belongs_to(&self, heap: &Arc<Heap>) -> bool {
        Arc::ptr_eq(&self.heap, heap)
    }

    /// Gives `copy` the host's link, and the buffer's offset in it.
    pub fn through_link<T>(&self, copy: impl FnOnce(&mut dyn DeviceMemory, u64) -> T) -> T {
        copy(&mut **self.segment.link.lock(), self.buffer.addr.0 - self.segment.region.base() as u64)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.heap.state.lock().give_back(self.block.clone());
    }
}
