//! Finds the instruction behind a crash, a store or a read, in a process that runs one job and no other.
//!
//! The pages in question are protected. At each access the handler opens the page, lets the thread run one
//! instruction, and protects it again. The processor tells where an access starts, but not how wide it is. So a store
//! is known by what it changes, and a read by whether other bytes under it change the task's results.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
use rangemap::RangeSet;
use rustix::mm::{MprotectFlags, mprotect};

use super::memory::{Placed, join_runs, page, pages_of};
use super::processor::{self, CAN_STEP};
use super::shared::Header;
use super::stack::Stack;
use super::{Argument, Fill, Job, Watch, fault};

/// The most bytes that one instruction reads or writes in a row.
const WIDEST: u64 = 64;
/// A step takes some microseconds. After this long the process gives up, and exits.
const PATIENCE: Duration = Duration::from_secs(5);
/// The most pages that one instruction touches: a gather of 16 values.
const MAX_OPEN: usize = 32;
const READ_WRITE: MprotectFlags = MprotectFlags::READ.union(MprotectFlags::WRITE);

/// The address of the [`Header`], which stays mapped while the process lives.
static HEADER: OnceLock<usize> = OnceLock::new();
/// No thread holds this while it runs a kernel's instruction.
static WATCHER: Mutex<Option<Watcher>> = Mutex::new(None);
/// The thread that is between a fault and the end of its step; 0 for none.
static TURN: AtomicUsize = AtomicUsize::new(0);
static LATEST: Stack = Stack::new();

fn header() -> Option<&'static Header> {
    // SAFETY: see `HEADER`.
    HEADER.get().map(|&address| unsafe { &*(address as *const Header) })
}

fn watcher() -> MutexGuard<'static, Option<Watcher>> {
    WATCHER.lock().unwrap_or_else(PoisonError::into_inner)
}

fn protect(pages: &Range<u64>, flags: MprotectFlags) {
    // SAFETY: the pages are a region's, to which no reference exists while its kernel runs.
    if unsafe { mprotect(pages.start as *mut _, (pages.end - pages.start) as usize, flags) }.is_err() {
        give_up();
    }
}

fn give_up() -> ! {
    // SAFETY: this process has nothing to save.
    unsafe { libc::_exit(0) }
}

fn page_at(addr: u64) -> Range<u64> {
    pages_of(&(addr..addr + 1))
}

/// # Safety
///
/// The page must be readable.
unsafe fn byte_at(addr: u64) -> u8 {
    // SAFETY: the caller's promise.
    unsafe { (addr as *const u8).read_volatile() }
}

/// The addresses of the tensors' elements, if their region starts at `start`.
fn bytes_of<'a>(start: u64, tensors: impl IntoIterator<Item = &'a Argument>) -> RangeSet<u64> {
    let mut runs = Vec::new();
    for tensor in tensors {
        let base = tensor.base(start);
        let offsets = tensor.view.footprint().runs().filter(|run| !run.is_empty());
        runs.extend(offsets.map(|run| base.wrapping_add(run.start)..base.wrapping_add(run.end)));
    }
    // A view may have millions of runs, and the set takes each by an insert of its own.
    runs.sort_unstable_by_key(|run| run.start);
    join_runs(&mut runs, 0);
    runs.into_iter().collect()
}

/// Looks for the last store to at most 8 bytes.
struct Stores {
    bytes: Range<u64>,
    value: u64,
    /// Where the access that is being stepped starts, if it can reach the bytes. [`LATEST`] is then its stack.
    near: Option<u64>,
}

impl Stores {
    fn has_changed(&mut self) -> bool {
        // SAFETY: their pages are protected only against writing.
        let now = self.bytes.clone().fold(0, |value, addr| value << 8 | u64::from(unsafe { byte_at(addr) }));
        mem::replace(&mut self.value, now) != now
    }

    fn note_a_missed_store(&mut self, header: &Header) {
        if self.has_changed() {
            header.watch_result.stack.clear();
            header.watch_result.missed.store(1, SeqCst);
        }
    }

    fn before(&mut self, addr: u64, header: &Header) {
        self.note_a_missed_store(header);
        if addr < self.bytes.end && self.bytes.start < addr + WIDEST {
            self.near = Some(addr);
            LATEST.take();
        }
    }

    fn after(&mut self, header: &Header) {
        if let Some(addr) = self.near.take()
            && (self.has_changed() || self.bytes.contains(&addr))
        {
            header.watch_result.stack.copy_from(&LATEST);
            header.watch_result.missed.store(0, SeqCst);
        }
    }
}

/// Gives one stack's reads other bytes where they were not recorded.
struct Reads {
    views: RangeSet<u64>,
    /// For a pure output: its first byte, an element's size, and its poison. Else the bytes are those in no view.
    output: Option<(u64, u64, u8)>,
    nth: usize,
    /// The hashes of the stacks that came near such bytes, up to the `nth`.
    stacks: Vec<u64>,
    /// Each byte that is changed for this step, with what it held.
    changed: Vec<(u64, u8)>,
}

impl Reads {
    /// The byte's page must be open.
    fn is_unrecorded(&self, addr: u64) -> bool {
        let is_in_view = self.views.contains(&addr);
        let Some((first, size, poison)) = self.output else { return !is_in_view };
        let start = addr - addr.wrapping_sub(first) % size;
        // SAFETY: only bytes of the open page are read.
        let is_poison = |at| page_at(addr).contains(&at) && unsafe { byte_at(at) } == poison;
        is_in_view && (start..start + size).all(is_poison)
    }

    fn before(&mut self, addr: u64, header: &Header) {
        let reach = addr..(addr + WIDEST).min(page_at(addr).end);
        let unrecorded = reach.clone().filter(|&at| self.is_unrecorded(at));
        let mask = unrecorded.fold(0u64, |mask, at| mask | 1 << (at - addr));
        if mask == 0 {
            return;
        }
        LATEST.take();
        let mut hasher = DefaultHasher::new();
        LATEST.addresses().for_each(|address| hasher.write_u64(address));
        let stack = hasher.finish();
        if self.stacks.len() <= self.nth && !self.stacks.contains(&stack) {
            self.stacks.push(stack);
        }
        if self.stacks.get(self.nth) != Some(&stack) {
            return;
        }
        header.watch_result.stack.copy_from(&LATEST);
        for at in reach.filter(|at| mask >> (at - addr) & 1 == 1) {
            // SAFETY: the page is open.
            self.changed.push((at, unsafe { (at as *mut u8).replace(0xff) }));
        }
    }

    fn after(&mut self) {
        for (at, byte) in self.changed.drain(..).rev() {
            // SAFETY: the page is still open.
            unsafe { (at as *mut u8).write_volatile(byte) };
        }
    }
}

enum Search {
    Stores(Stores),
    Reads(Reads),
}

/// What is watched in one trial. All its capacity is reserved, so the handler never allocates.
pub(super) struct Watcher {
    search: Search,
    /// The region's pages, and those of them that were accessible at the start.
    pages: Range<u64>,
    mapped: RangeSet<u64>,
    /// The pages that are open for this step.
    open: Vec<Range<u64>>,
    started: Instant,
}

impl Watcher {
    /// `None` where no page needs watching, or the processor cannot step.
    pub fn new(job: &Job, regions: &[Placed], fill: Fill) -> Option<Self> {
        if !CAN_STEP {
            return None;
        }
        let reads = |views, output, nth| {
            let stacks = Vec::with_capacity(nth + 1);
            let changed = Vec::with_capacity(MAX_OPEN * WIDEST as usize);
            Search::Reads(Reads { views, output, nth, stacks, changed })
        };
        let (region, search) = match job.watch? {
            Watch::Crash => return None,
            Watch::Store { spot, bytes } => {
                let region = regions.get(spot.region)?;
                let start = region.bytes.start.wrapping_add_signed(spot.offset);
                (region, Search::Stores(Stores { bytes: start..start + bytes.min(8), value: 0, near: None }))
            }
            Watch::ReadOutside { region: index, nth } => {
                let region = regions.get(index)?;
                let views = bytes_of(region.bytes.start, job.tensors.iter().filter(|it| it.region == index));
                (region, reads(views, None, nth))
            }
            Watch::ReadOfOutput { slot, nth } => {
                let tensor = job.tensors.get(slot)?;
                let region = regions.get(tensor.region)?;
                let size = tensor.view.dtype().size() as u64;
                let output = (region.bytes.start + tensor.first, size, fill.poison(slot));
                (region, reads(bytes_of(region.bytes.start, [tensor]), Some(output), nth))
            }
        };
        let kept = region.mappings().iter().map(|mapping| &mapping.pages);
        Some(Self {
            search,
            pages: pages_of(&region.bytes),
            mapped: region.open().iter().chain(kept).cloned().collect(),
            open: Vec::with_capacity(MAX_OPEN),
            started: Instant::now(),
        })
    }

    fn watches(&self, page: &Range<u64>) -> bool {
        self.pages.contains(&page.start)
            && match &self.search {
                Search::Stores(stores) => pages_of(&stores.bytes).contains(&page.start),
                Search::Reads(reads) if reads.output.is_some() => reads.views.overlaps(page),
                Search::Reads(reads) => reads.views.get(&page.start).is_none_or(|view| view.end < page.end),
            }
    }

    fn closed(&self) -> MprotectFlags {
        match self.search {
            Search::Stores(_) => MprotectFlags::READ,
            Search::Reads(_) => MprotectFlags::empty(),
        }
    }

    /// Gives a page that no view touches its contents.
    fn map(&self, page: &Range<u64>) {
        if !self.mapped.contains(&page.start) && !fault::open_page(page.start) {
            give_up();
        }
    }

    fn arm(&mut self) {
        let each_page = |pages: Range<u64>| pages.step_by(page() as usize).map(page_at);
        let candidates = match &self.search {
            Search::Stores(stores) => vec![pages_of(&stores.bytes)],
            Search::Reads(_) => self.mapped.iter().cloned().collect(),
        };
        for page in candidates.into_iter().flat_map(each_page) {
            if matches!(self.search, Search::Stores(_)) || self.watches(&page) {
                self.map(&page);
                protect(&page, self.closed());
            }
        }
        if let Search::Stores(stores) = &mut self.search {
            stores.has_changed();
        }
    }

    fn before(&mut self, addr: u64, is_write: bool, header: &Header) {
        if self.started.elapsed() > PATIENCE || self.open.len() == MAX_OPEN {
            give_up();
        }
        let page = page_at(addr);
        self.map(&page);
        protect(&page, READ_WRITE);
        self.open.push(page);
        match &mut self.search {
            Search::Stores(stores) => stores.before(addr, header),
            Search::Reads(reads) if !is_write => reads.before(addr, header),
            Search::Reads(_) => {}
        }
    }

    fn after(&mut self, header: &Header) {
        match &mut self.search {
            Search::Stores(stores) => stores.after(header),
            Search::Reads(reads) => reads.after(),
        }
        let closed = self.closed();
        self.open.drain(..).for_each(|page| protect(&page, closed));
    }
}

/// Runs `kernel` and leaves in the header what the job asks for. What it prints was seen before, and is dropped.
pub(super) fn watching<T>(mut armed: Option<Watcher>, header: &Header, kernel: impl FnOnce() -> T) -> T {
    HEADER.get_or_init(|| ptr::from_ref(header) as usize);
    if let Ok(nothing) = File::options().write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdout(&nothing);
        let _ = rustix::stdio::dup2_stderr(&nothing);
    }
    // The unwinder sets itself up on first use, which must not be in a handler.
    LATEST.take();
    if let Some(watcher) = &mut armed {
        watcher.arm();
    }
    *watcher() = armed;
    fault::handle(&[SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGTRAP], on_signal);
    let result = kernel();
    if let Some(mut done) = watcher().take() {
        protect(&done.pages, READ_WRITE);
        if let Search::Stores(stores) = &mut done.search {
            stores.note_a_missed_store(header);
        }
    }
    result
}

extern "C" fn on_signal(signal: i32, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    let Some(header) = header() else { return };
    // SAFETY: the system passes both for this handler alone, and pthread_self has no precondition.
    let (code, addr, registers, thread) =
        unsafe { ((*info).si_code, (*info).si_addr() as u64, &mut *context, libc::pthread_self() as usize) };
    let is_stepping = TURN.load(SeqCst) == thread;
    while !is_stepping && TURN.compare_exchange(0, thread, SeqCst, SeqCst).is_err() {
        thread::yield_now();
    }
    let is_fault = signal == SIGSEGV && code > 0 && code != libc::SI_KERNEL;
    let (write, is_fetch) = processor::kind_of_access(registers);
    match &mut *watcher() {
        Some(watcher) if signal == SIGTRAP && is_stepping => {
            processor::end_step(registers);
            watcher.after(header);
            return TURN.store(0, SeqCst);
        }
        Some(watcher)
            if is_fault && !is_fetch && watcher.pages.contains(&addr) && watcher.watches(&page_at(addr)) =>
        {
            watcher.before(addr, write == Some(true), header);
            return processor::begin_step(registers);
        }
        Some(_) => {}
        None => {
            if is_fault && is_fetch {
                processor::return_to_caller(registers);
            }
            header.watch_result.stack.take();
        }
    }
    fault::on_fault(signal, info, context);
    // A thread that is about to end the process keeps its turn, so that its stack stays.
    if is_fault && !is_stepping && header.fault().is_none() {
        TURN.store(0, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use argtape_abi::{DType, View};

    use super::*;

    fn tensor(shape: &[u32], strides: &[u32], first: u64) -> Argument {
        let view = View::new(DType::Uint16, shape, strides, 5).unwrap();
        Argument {
            view,
            buffer_bytes: 0,
            region: 0,
            first,
            input: None,
            kept: None,
            priority: 0,
            result: None,
        }
    }

    #[test]
    fn views_that_overlap_or_touch_are_one_range_and_gaps_stay() {
        let rows = tensor(&[3, 2], &[4, 1], 0);
        let first_gap = tensor(&[3], &[1], 2);
        let empty = tensor(&[0], &[1], 12);
        assert_eq!(Vec::from_iter(bytes_of(100, [&rows, &first_gap, &empty])), [100..112, 116..120]);
    }

    /// In logical order it has four billion runs.
    #[test]
    fn a_transposed_view_is_not_walked_by_element() {
        let transposed = tensor(&[1 << 16, 1 << 16], &[1, 1 << 16], 8);
        assert_eq!(bytes_of(100, [&transposed]), RangeSet::from_iter(Some(108..108 + (2 << 32))));
    }
}
