//! The producer's side of a ring: room, waiting, and publication.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use argtape_abi::shared::control;
use argtape_abi::shared::frame::{self, Body};

use crate::Platform;
use crate::memory::RingMemory;

/// What a frame carries. Payloads leave the end of the room to descriptors and events, so that when
/// the host stalls, the tape still says for a while what it lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    Payload,
    Metadata,
}

pub(crate) struct Ring<'a, M, P> {
    memory: M,
    platform: &'a P,
    /// A power of two.
    capacity: u64,
    deadline_ns: u64,
    /// Frames before this are written, though perhaps not published.
    head: u64,
    /// The host has read at least this far; `head - tail <= capacity`.
    tail: u64,
    /// The head that was last published.
    published: u64,
    /// The head when the host was last woken.
    woken_at: u64,
    /// The tail at which a wait ran out. No wait is paid for again until the host moves.
    stalled_at: Option<u64>,
    pub offered_records: u64,
    pub offered_events: u64,
    waited_ns: u64,
    /// The sum over all rings, for a watchdog.
    all_waited_ns: &'a AtomicU64,
}

impl<'a, M: RingMemory, P: Platform> Ring<'a, M, P> {
    pub fn new(
        memory: M,
        platform: &'a P,
        capacity: u64,
        deadline_ns: u64,
        all_waited_ns: &'a AtomicU64,
    ) -> Self {
        Self {
            memory,
            platform,
            capacity,
            deadline_ns,
            head: 0,
            tail: 0,
            published: 0,
            woken_at: 0,
            stalled_at: None,
            offered_records: 0,
            offered_events: 0,
            waited_ns: 0,
            all_waited_ns,
        }
    }

    /// The most bytes that may follow a frame's body.
    #[inline]
    pub fn max_tail(&self) -> usize {
        frame::max_tail(self.capacity)
    }

    /// Writes a frame of `body` and `tail` more bytes from `fill`. False if there was no room in time.
    #[inline(always)]
    pub fn push<B: Body>(
        &mut self,
        content: Content,
        body: &B,
        tail: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let size = frame::size(size_of::<B>() + tail) as u64;
        let headroom = if content == Content::Payload { self.capacity / 8 } else { 0 };
        let fits = size <= self.capacity - self.offset() as u64 && size + headroom <= self.room();
        if !fits && !self.make_room(size, headroom) {
            return false;
        }
        self.write(body, tail, fill);
        true
    }

    /// Waits until `size` bytes fit in one stretch with `headroom` left over, and moves the head there.
    #[cold]
    #[inline(never)]
    fn make_room(&mut self, size: u64, headroom: u64) -> bool {
        let to_end = self.capacity - self.offset() as u64;
        let skipped = if size > to_end { to_end } else { 0 };
        let needed = skipped + size + headroom;
        if self.room() < needed && !self.wait_for(needed) {
            return false;
        }
        if skipped > 0 {
            self.write(&frame::Pad {}, 0, |_| {});
            self.head += skipped - frame::size(0) as u64;
        }
        true
    }

    /// Writes an event, or counts it as lost.
    #[inline(always)]
    pub fn event<B: Body>(&mut self, body: &B, tail: &[u8]) {
        self.push(Content::Metadata, body, tail.len(), |bytes| copy(tail, bytes));
        self.offered_events += 1;
    }

    #[inline(always)]
    fn write<B: Body>(&mut self, body: &B, tail: usize, fill: impl FnOnce(&mut [u8])) {
        let position = self.head;
        let size = frame::size(size_of::<B>() + tail);
        self.memory.write(
            self.offset(),
            size,
            #[inline(always)]
            |bytes| frame::write(bytes, position, body, tail, fill),
        );
        self.head += size as u64;
    }

    #[inline]
    fn offset(&self) -> usize {
        (self.head & self.capacity.wrapping_sub(1)) as usize
    }

    #[inline]
    fn room(&self) -> u64 {
        self.capacity - (self.head - self.tail)
    }

    /// Lets the host see every frame written so far.
    #[inline]
    pub fn publish(&mut self) {
        let start = self.published & self.capacity.wrapping_sub(1);
        let len = self.head - self.published;
        let before_wrap = len.min(self.capacity - start);
        self.memory.flush_data(start as usize, before_wrap as usize);
        self.memory.flush_data(0, (len - before_wrap) as usize);
        self.published = self.head;

        let words = [self.head, self.offered_records, self.offered_events, self.waited_ns];
        self.memory.store(control::OFFERED_RECORDS, self.offered_records, Relaxed);
        self.memory.store(control::OFFERED_EVENTS, self.offered_events, Relaxed);
        self.memory.store(control::WAITED, self.waited_ns, Relaxed);
        self.memory.store(control::HEAD_CHECK, control::head_check(words), Relaxed);
        self.memory.complete_stores();
        self.memory.store(control::HEAD, self.head, Release);
        self.memory.flush_words();
        if self.head - self.woken_at >= self.capacity / 4 {
            self.woken_at = self.head;
            self.platform.wake_host();
        }
    }

    /// Waits until the host has read every frame, and tells whether it kept the buffer with this number.
    pub fn host_kept(&mut self, number: u64) -> bool {
        self.wait_for(self.capacity) && self.memory.load(control::KEPT, Relaxed) == number
    }

    /// Takes the host's position, unless it is torn or cannot be true.
    fn refresh_tail(&mut self) {
        let tail = self.memory.load(control::TAIL, Acquire);
        if self.memory.load(control::TAIL_CHECK, Relaxed) == !tail && (self.tail..=self.head).contains(&tail)
        {
            self.tail = tail;
        }
    }

    fn wait_for(&mut self, needed: u64) -> bool {
        self.refresh_tail();
        if self.room() >= needed || self.stalled_at == Some(self.tail) {
            return self.room() >= needed;
        }
        self.publish();
        self.platform.wake_host();
        let start = self.platform.now_ns();
        let mut waited = 0;
        while self.room() < needed {
            if waited >= self.deadline_ns {
                self.stalled_at = Some(self.tail);
                return false;
            }
            self.platform.wait(waited);
            let more = self.platform.now_ns().saturating_sub(start).saturating_sub(waited);
            waited += more;
            self.waited_ns += more;
            self.all_waited_ns.fetch_add(more, Relaxed);
            self.refresh_tail();
        }
        true
    }
}

/// `copy_from_slice` that cannot panic: it copies as much as fits.
#[inline]
pub(crate) fn copy(from: &[u8], to: &mut [u8]) {
    let len = from.len().min(to.len());
    if let (Some(from), Some(to)) = (from.get(..len), to.get_mut(..len)) {
        to.copy_from_slice(from);
    }
}
