//! Guarded memory for a job's regions.
//!
//! A region lies in a reservation of inaccessible pages, of which only those that its views touch
//! are open. The region is slid so that its first open page is at the reservation's middle: tasks
//! that use equal views of a buffer, wherever in it, then reuse a reservation as it is.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::LazyLock;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use super::mapping::{Mapping, around};
use super::{Argument, Kept, Region};

/// Inaccessible bytes on each side of a region; the second is for a small address space.
const GUARD_BYTES: [u64; 2] = [1 << 30, 1 << 16];
/// Each run of open pages is a mapping, and a process has some 65,000.
const MAX_RUNS: usize = 4096;
const MAX_IDLE_RESERVATIONS: usize = 64;
const MAX_IDLE_BYTES: u64 = 8 << 20;
/// Idle reservations keep this much of kept inputs mapped, beside those of the last job.
const MAX_IDLE_MAPPED_BYTES: u64 = 64 << 20;

pub(super) const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

pub(super) fn page() -> u64 {
    rustix::param::page_size() as u64
}

/// The most that one task's payloads, or one region's open pages, may take: half the machine's memory.
pub(super) fn limit() -> u64 {
    static LIMIT: LazyLock<u64> = LazyLock::new(|| {
        // SAFETY: sysconf has no precondition.
        let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) } as u64;
        pages.saturating_mul(page()) / 2
    });
    *LIMIT
}

/// The pages that hold `bytes`.
pub(super) fn pages_of(bytes: &Range<u64>) -> Range<u64> {
    bytes.start & !(page() - 1)..bytes.end.next_multiple_of(page())
}

fn total(runs: &[Range<u64>]) -> u64 {
    runs.iter().map(|run| run.end - run.start).sum()
}

/// Makes one run of those that are at most `gap` apart. `runs` are sorted by their starts.
pub(super) fn join_runs(runs: &mut Vec<Range<u64>>, gap: u64) {
    runs.dedup_by(|next, last| {
        let joins = next.start <= last.end + gap;
        if joins {
            last.end = last.end.max(next.end);
        }
        joins
    });
}

/// Maps private zeros: anywhere if `at` is 0, else in place of what is there.
pub(super) fn map(at: u64, bytes: u64, protection: ProtFlags) -> io::Result<u64> {
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    let flags = if at == 0 { flags } else { flags | MapFlags::FIXED };
    // SAFETY: a fixed address is only ever inside a reservation, to which no reference exists.
    Ok(unsafe { mmap_anonymous(at as *mut _, bytes as usize, protection, flags) }? as u64)
}

#[derive(Debug)]
struct Reservation {
    all: Range<u64>,
    /// The largest region that fits on either side of the middle.
    reach: u64,
    /// Sorted, by address.
    open: Vec<Range<u64>>,
    /// Sorted, and apart from `open`.
    mappings: Vec<Mapping>,
    /// Used since the pool was last trimmed.
    is_of_last_job: bool,
}

impl Reservation {
    fn new(reach: u64) -> io::Result<Self> {
        let reserve = |guard: u64| {
            let bytes = 2 * (reach + guard);
            map(0, bytes, ProtFlags::empty()).map(|start| start..start + bytes)
        };
        Ok(Self {
            all: reserve(GUARD_BYTES[0]).or_else(|_| reserve(GUARD_BYTES[1]))?,
            reach,
            open: Vec::new(),
            mappings: Vec::new(),
            is_of_last_job: false,
        })
    }

    /// What to add to the offsets in `runs` to make them addresses.
    fn origin(&self, runs: &[Range<u64>], align: u64) -> u64 {
        (self.all.start.midpoint(self.all.end) - runs.first().map_or(0, |run| run.start)) & !(align - 1)
    }

    fn close(&mut self) -> io::Result<()> {
        self.open.clear();
        self.mappings.clear();
        map(self.all.start, self.all.end - self.all.start, ProtFlags::empty()).map(drop)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and no kernel runs on it any more.
        let _ = unsafe { munmap(self.all.start as *mut _, (self.all.end - self.all.start) as usize) };
    }
}

/// A region at its address.
#[derive(Debug)]
pub(super) struct Placed {
    pub bytes: Range<u64>,
    reservation: Reservation,
    /// Whether its mappings were seen to hold their inputs' bytes after the kernel ran.
    pub is_intact: Cell<bool>,
}

impl Placed {
    /// The region and its guards.
    pub fn reserved(&self) -> Range<u64> {
        self.reservation.all.clone()
    }

    /// The pages that hold kept inputs.
    pub fn mappings(&self) -> &[Mapping] {
        &self.reservation.mappings
    }

    /// The other accessible pages.
    pub fn open(&self) -> &[Range<u64>] {
        &self.reservation.open
    }

    /// Notes a page that was opened when the kernel reached for it.
    pub fn adopt(&mut self, page_start: u64) {
        self.reservation.open.push(page_start..page_start + page());
    }
}

/// Reservations between uses, the most recently used last.
#[derive(Debug, Default)]
pub(super) struct Pool {
    idle: Vec<Reservation>,
    /// Open whole regions where they are small enough: a debugger would stop at each page fault.
    pub eager: bool,
}

impl Pool {
    pub fn place<'a>(
        &mut self,
        region: Region,
        front: bool,
        tensors: impl Iterator<Item = &'a Argument> + Clone,
    ) -> io::Result<Placed> {
        let grain = region.align.max(page());
        let start = start_of(region, front);
        let (mappings, kept): (Vec<Mapping>, Vec<&Kept>) =
            mappings(start, tensors.clone()).into_iter().unzip();
        let runs = if self.eager && region.bytes < 1 << 28 {
            vec![pages_of(&(start..start + region.bytes.max(1)))]
        } else {
            touched_pages(start, tensors)
        };
        if total(&runs) > limit() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let reach = (region.bytes + 3 * grain).next_power_of_two();
        let open =
            || runs.iter().flat_map(|run| around(run.clone(), &mappings)).filter(|run| !run.is_empty());
        let addresses = |origin: u64| open().map(move |run| origin + run.start..origin + run.end);
        let moved = |origin: u64| mappings.iter().map(move |mapping| mapping.moved(origin));
        let ready = |idle: &Reservation| {
            let origin = idle.origin(&runs, grain);
            idle.reach >= reach
                && addresses(origin).eq(idle.open.iter().cloned())
                && moved(origin).eq(idle.mappings.iter().cloned())
        };
        let reservation = match self.idle.iter().rposition(ready) {
            Some(index) => self.idle.remove(index),
            None => {
                if open().map(|run| run.end - run.start).sum::<u64>() > MAX_IDLE_BYTES {
                    self.trim();
                }
                let mut fresh = Reservation::new(reach)?;
                for run in addresses(fresh.origin(&runs, grain)) {
                    map(run.start, run.end - run.start, READ_WRITE).inspect_err(|_| drop(fresh.close()))?;
                    fresh.open.push(run);
                }
                for (mapping, kept) in moved(fresh.origin(&runs, grain)).zip(kept) {
                    // SAFETY: the pages lie within the region, in a reservation that nothing uses yet.
                    unsafe { mapping.map(kept) }?;
                    fresh.mappings.push(mapping);
                }
                fresh
            }
        };
        let start = reservation.origin(&runs, grain) + start;
        Ok(Placed { bytes: start..start + region.bytes, reservation, is_intact: false.into() })
    }

    pub fn give_back(&mut self, placed: Placed) {
        if placed.is_intact.get() || placed.mappings().is_empty() {
            let mut reservation = placed.reservation;
            reservation.is_of_last_job = true;
            self.idle.push(reservation);
        }
    }

    /// Frees the oldest reservations, down to what is worth keeping between jobs.
    pub fn trim(&mut self) {
        let mut bytes = 0;
        let mut mapped = 0;
        // The most recently used come first here. One that does not fit must not cost a mapping its place.
        self.idle.reverse();
        self.idle.retain(|idle| {
            let more = total(&idle.open);
            if !idle.is_of_last_job {
                mapped += idle.mappings.iter().map(|it| it.pages.end - it.pages.start).sum::<u64>();
            }
            let fits = bytes + more <= MAX_IDLE_BYTES
                && (idle.is_of_last_job || idle.mappings.is_empty() || mapped <= MAX_IDLE_MAPPED_BYTES);
            if fits {
                bytes += more;
            }
            fits
        });
        self.idle.truncate(MAX_IDLE_RESERVATIONS);
        self.idle.reverse();
        self.idle.iter_mut().for_each(|idle| idle.is_of_last_job = false);
    }
}

/// How far past an aligned address a region starts. Unless it is to lie against its `front` guard, it ends near a page's end.
fn start_of(region: Region, front: bool) -> u64 {
    let end = region.bytes + region.offset;
    let room = if front { 0 } else { end.next_multiple_of(region.align.max(page())) - end };
    (room & !(region.align - 1)) + region.offset
}

impl Argument {
    /// How far into a page its first element lies, in its `region`.
    pub fn page_offset(&self, region: Region) -> u64 {
        (start_of(region, false) + self.first) % page()
    }
}

/// The kept inputs whose whole pages can be mapped when their region starts at `start`, ascending.
fn mappings<'a>(start: u64, tensors: impl Iterator<Item = &'a Argument> + Clone) -> Vec<(Mapping, &'a Kept)> {
    let mut found = Vec::new();
    for (tensor, kept) in tensors.clone().filter_map(|tensor| Some((tensor, tensor.kept()?))) {
        let span = tensor.span();
        let first = start + span.start;
        let pages = first.next_multiple_of(page())..(start + span.end) & !(page() - 1);
        let is_dense = tensor.view.runs().nth(1).is_none();
        if is_dense
            && first % page() == kept.start
            && !pages.is_empty()
            && tensors.clone().filter(|other| tensor.meets(other)).count() == 1
        {
            found.push((Mapping { kept: kept.id, from: pages.start - first, pages }, kept));
        }
    }
    found.sort_unstable_by_key(|(mapping, _)| mapping.pages.start);
    found
}

/// The pages that the tensors touch, when their region starts at `start`. Near runs are joined.
fn touched_pages<'a>(start: u64, tensors: impl Iterator<Item = &'a Argument>) -> Vec<Range<u64>> {
    let mut runs: Vec<Range<u64>> = Vec::new();
    for tensor in tensors.filter(|tensor| tensor.view.numel() > 0) {
        let span = tensor.span();
        if span.end - span.start <= 2 * tensor.view.bytes().max(page()) {
            runs.push(pages_of(&(start + span.start..start + span.end)));
            continue;
        }
        let shift = tensor.base(start);
        for run in tensor.view.footprint().runs() {
            let run = pages_of(&(run.start.wrapping_add(shift)..run.end.wrapping_add(shift)));
            match runs.last_mut() {
                Some(last) if (last.start..=last.end).contains(&run.start) => {
                    last.end = last.end.max(run.end)
                }
                _ => runs.push(run),
            }
        }
    }
    runs.sort_unstable_by_key(|run| run.start);
    let mut gap = page();
    loop {
        join_runs(&mut runs, gap);
        if runs.len() <= MAX_RUNS {
            return runs;
        }
        gap *= 2;
    }
}
