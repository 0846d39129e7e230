//! The consumer's side of a ring: which bytes are sound frames, and what the device says it offered.

use std::io;

use argtape_abi::shared::frame::{self, Body, Opened};
use argtape_abi::shared::{Layout, control};
use zerocopy::IntoBytes;

use crate::DeviceMemory;

/// How much is copied at a time. It stays in a core's cache. A frame that its end cuts is copied again,
/// so it is a little more than a whole number of the largest.
pub(crate) const WINDOW_BYTES: usize = 4 * frame::MAX_TAIL_BYTES + 2048;

/// The same after a long payload. Another is likely to follow, and its bytes are read straight to their place.
const SHORT_WINDOW_BYTES: usize = 2048;

/// How many more passes read a published frame that is not sound, before it counts as overwritten. Its bytes
/// may reach the host later than the head did.
pub(crate) const REREADS: u32 = 4;

/// What takes a ring's frames.
pub(crate) trait Receiver {
    fn frame(&mut self, kind: u32, carried: &[u8]);

    /// Bytes that held no sound frame were skipped.
    fn gap(&mut self, what: String);

    /// The number of a buffer that has arrived whole since the last call.
    fn kept(&mut self) -> Option<u64>;

    /// The frame that would continue a payload, and the most bytes that [`Receiver::read_awaited`] can take of it.
    fn awaited(&self) -> Option<(frame::Data, usize)>;

    /// Has `read` copy a frame so that its `len` bytes land in their place, and takes it if that returns true.
    fn read_awaited(
        &mut self,
        len: usize,
        read: impl FnOnce(&mut [u8]) -> io::Result<bool>,
    ) -> io::Result<bool>;
}

/// The device's own counts, up to the position that the host has read.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Offered {
    pub records: u64,
    pub events: u64,
    pub waited_ns: u64,
}

pub(crate) struct Drain {
    ring: u32,
    layout: Layout,
    tail: u64,
    /// Where the bytes that are being skipped began.
    gap_from: Option<u64>,
    /// The head of the pass that first stopped at a bad frame, and the passes since.
    waiting: Option<(u64, u32)>,
    /// Bytes before this have had their time to arrive.
    arrived: u64,
    /// The last step took a part of a long payload.
    is_streaming: bool,
    /// Set when the last pass read exactly as far as these counts go.
    pub offered: Option<Offered>,
}

impl Drain {
    pub fn new(ring: u32, layout: Layout) -> Self {
        Self {
            ring,
            layout,
            tail: 0,
            gap_from: None,
            waiting: None,
            arrived: 0,
            is_streaming: false,
            offered: None,
        }
    }

    /// Whether the last pass stopped at a published frame that may not have arrived yet.
    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// Writes a control block that says that nothing has been published.
    pub fn reset(&self, memory: &mut dyn DeviceMemory) -> io::Result<()> {
        let at = self.layout.control(self.ring);
        memory.write(at, &[0; control::BYTES as usize])?;
        memory.store(at + control::HEAD_CHECK, control::head_check([0; 4]))?;
        self.release(memory)
    }

    fn release(&self, memory: &mut dyn DeviceMemory) -> io::Result<()> {
        let at = self.layout.control(self.ring);
        memory.store(at + control::TAIL_CHECK, !self.tail)?;
        memory.store(at + control::TAIL, self.tail)
    }

    /// Tells the device of a buffer that was kept. It looks once the tail has passed that buffer.
    fn acknowledge(&self, memory: &mut dyn DeviceMemory, receiver: &mut impl Receiver) -> io::Result<()> {
        let Some(number) = receiver.kept() else { return Ok(()) };
        memory.store(self.layout.control(self.ring) + control::KEPT, number)
    }

    /// The head, and the counts if the check word vouches for all of them.
    fn publication(&self, memory: &mut dyn DeviceMemory) -> io::Result<(u64, Option<Offered>)> {
        let at = self.layout.control(self.ring);
        let head = memory.load(at + control::HEAD)?;
        // The device may be storing these: `DeviceMemory::read` moves each word of so short a range whole.
        let mut words = [0u64; 4];
        memory.read(at + control::OFFERED_RECORDS, words.as_mut_bytes())?;
        let [records, events, waited_ns, check] = words;
        let sound = check == control::head_check([head, records, events, waited_ns]) && head >= self.tail;
        Ok((head, sound.then_some(Offered { records, events, waited_ns })))
    }

    /// Passes on every frame published so far, and returns how many bytes that was. With `last`, the
    /// device has stopped.
    pub fn pass(
        &mut self,
        memory: &mut dyn DeviceMemory,
        window: &mut [u8],
        last: bool,
        receiver: &mut impl Receiver,
    ) -> io::Result<u64> {
        let start = self.tail;
        let capacity = self.layout.ring_bytes();
        let (head, offered) = self.publication(memory)?;
        // A head without a matching check is most likely being written, but may be overwritten. Then
        // frames vouch for themselves, and a bad one is not skipped: it may not be written yet.
        let end = match offered {
            Some(_) => head,
            None if last => start + capacity,
            None => head.clamp(start, start + capacity),
        };
        if end - start > capacity {
            self.gap_from.get_or_insert(start);
            self.tail = end - capacity;
        }
        let skip_before = match self.waiting {
            _ if last => end,
            _ if offered.is_none() => 0,
            Some((head, REREADS..)) => {
                self.arrived = head;
                head
            }
            _ => self.arrived,
        };
        let mut released = self.tail;
        while self.tail < end {
            let available = (end - self.tail).min(capacity - self.tail % capacity);
            if !self.take_awaited(memory, available, receiver)? {
                let most =
                    if std::mem::take(&mut self.is_streaming) { SHORT_WINDOW_BYTES } else { WINDOW_BYTES };
                let bytes = &mut window[..available.min(most as u64) as usize];
                memory.read(self.address(), bytes)?;
                let more_follows = (bytes.len() as u64) < available;
                if !self.take(bytes, more_follows, skip_before, end, receiver) {
                    break;
                }
            }
            if self.tail - released >= 4 * frame::max_tail(capacity) as u64 {
                self.acknowledge(memory, receiver)?;
                self.release(memory)?;
                released = self.tail;
            }
        }
        self.acknowledge(memory, receiver)?;
        // Also repairs a tail that was overwritten.
        self.release(memory)?;
        self.waiting = match self.waiting {
            _ if self.tail >= end => None,
            Some((head, passes)) if self.tail < head => Some((head, passes.saturating_add(1))),
            _ if offered.is_some() => Some((end, 1)),
            _ => None,
        };
        self.offered = if self.is_waiting() { None } else { offered };
        if self.offered.is_some() {
            self.close_gap(receiver);
        } else if last {
            receiver.gap(format!(
                "the control words of ring {} were overwritten, so what it lost could not be counted",
                self.ring
            ));
        }
        Ok(self.tail - start)
    }

    /// Takes the frame at the tail with one copy, if it is the next part of a payload. `available` bytes lie there.
    fn take_awaited(
        &mut self,
        memory: &mut dyn DeviceMemory,
        available: u64,
        receiver: &mut impl Receiver,
    ) -> io::Result<bool> {
        if self.gap_from.is_some() {
            return Ok(false);
        }
        let Some((data, most)) = receiver.awaited() else { return Ok(false) };
        let len = most.min(frame::max_tail(self.layout.ring_bytes()));
        let carried_len = size_of::<frame::Data>() + len;
        let size = frame::size(carried_len) as u64;
        if len == 0 || size > available {
            return Ok(false);
        }
        let is_taken = receiver.read_awaited(len, |bytes| {
            memory.read(self.address(), bytes)?;
            let Opened::Frame(frame::Data::KIND, carried) = frame::open(bytes, self.tail) else {
                return Ok(false);
            };
            Ok(carried.len() == carried_len && carried.starts_with(data.as_bytes()))
        })?;
        if is_taken {
            self.tail += size;
            self.is_streaming = true;
        }
        Ok(is_taken)
    }

    /// Where the tail is in device memory.
    fn address(&self) -> u64 {
        self.layout.data(self.ring) + self.tail % self.layout.ring_bytes()
    }

    /// Takes the frames in `bytes`, which start at the tail. False if it stopped at a bad one, which it
    /// does from the position `skip_before` on.
    fn take(
        &mut self,
        bytes: &[u8],
        more_follows: bool,
        skip_before: u64,
        end: u64,
        receiver: &mut impl Receiver,
    ) -> bool {
        let start = self.tail;
        while let Some(rest) = bytes.get((self.tail - start) as usize..).filter(|rest| !rest.is_empty()) {
            match frame::open(rest, self.tail) {
                Opened::Frame(kind, carried) => {
                    self.close_gap(receiver);
                    if kind == frame::Pad::KIND {
                        self.tail = (self.tail + 1).next_multiple_of(self.layout.ring_bytes());
                    } else {
                        self.is_streaming = kind == frame::Data::KIND;
                        receiver.frame(kind, carried);
                        self.tail += frame::size(carried.len()) as u64;
                    }
                }
                Opened::Short if more_follows => break,
                _ if self.tail >= skip_before => return false,
                _ => {
                    self.gap_from.get_or_insert(self.tail);
                    self.tail = end.min(self.tail + frame::ALIGN as u64);
                }
            }
        }
        true
    }

    fn close_gap(&mut self, receiver: &mut impl Receiver) {
        if let Some(from) = self.gap_from.take() {
            receiver.gap(format!(
                "shared memory was overwritten: {} bytes of ring {} were skipped",
                self.tail - from,
                self.ring
            ));
        }
    }
}
