//! A server process's answer to a bad access.
//!
//! A page of a buffer that no view touches is opened, filled and remembered, so that a kernel may
//! read its whole buffer and any write to it still shows. Any other access is noted, and kills.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{mem, ptr, slice};

use rustix::mm::{MremapFlags, mremap_fixed};

use super::memory::{self, Placed};
use super::processor::kind_of_access;
use super::shared::Header;
use super::{Fault, Fill, Spot};

/// Each is a mapping, and a process has some 65,000.
const MAX_OPENED_PAGES: usize = 24_576;
const SIGNAL_STACK_BYTES: usize = 1 << 16;

struct Guarded {
    bytes: Range<u64>,
    reserved: Range<u64>,
}

struct Guard {
    /// The address of the [`Header`], which stays mapped while the process lives.
    header: usize,
    fill: Option<Fill>,
    regions: Vec<Guarded>,
    /// Region and page. Its capacity is reserved, so the handler never allocates.
    opened: Vec<(usize, u64)>,
}

/// No thread holds this while it runs a kernel, so the handler cannot find it taken by its own.
static GUARD: Mutex<Guard> =
    Mutex::new(Guard { header: 0, fill: None, regions: Vec::new(), opened: Vec::new() });

fn guard() -> MutexGuard<'static, Guard> {
    GUARD.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn install(header: &Header) {
    let mut guard = guard();
    guard.header = ptr::from_ref(header) as usize;
    guard.opened.reserve(MAX_OPENED_PAGES);
    handle(&[libc::SIGSEGV, libc::SIGBUS], on_fault);
}

/// `signal-hook` refuses these signals, and gives a handler neither the registers nor a stack of its own.
pub(super) fn handle(
    signals: &[i32],
    handler: extern "C" fn(i32, *mut libc::siginfo_t, *mut libc::ucontext_t),
) {
    // SAFETY: the action is zeros but for a handler of the type that SA_SIGINFO asks for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for &signal in signals {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

/// Opens the page at `addr` as an access to it would. Returns whether it is a page of a region.
pub(super) fn open_page(addr: u64) -> bool {
    let mut guard = guard();
    let region = guard.region_at(addr);
    region.and_then(|region| guard.open(region, addr)).is_some()
}

/// Runs `work` with a stack for the handler, which it needs when a kernel has used up the thread's.
pub(super) fn with_signal_stack<T>(work: impl FnOnce() -> T) -> T {
    let mut stack = Vec::<u8>::with_capacity(SIGNAL_STACK_BYTES);
    let ours = libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: SIGNAL_STACK_BYTES };
    let mut before = ours;
    // SAFETY: the stack is put back before its memory is freed.
    unsafe { libc::sigaltstack(&ours, &mut before) };
    let result = work();
    // SAFETY: this is what the thread had.
    unsafe { libc::sigaltstack(&before, ptr::null_mut()) };
    result
}

/// Runs `kernel` on `regions`, and adds to them the pages that it made the handler open.
pub(super) fn guarding<T>(regions: &mut [Placed], fill: Fill, kernel: impl FnOnce() -> T) -> T {
    let mut before = guard();
    before.fill = Some(fill);
    before
        .regions
        .extend(regions.iter().map(|it| Guarded { bytes: it.bytes.clone(), reserved: it.reserved() }));
    drop(before);
    let result = kernel();
    let mut after = guard();
    after.regions.clear();
    after.opened.drain(..).for_each(|(region, page)| regions[region].adopt(page));
    result
}

/// Cuts `pages` into the parts before, in and after `region`, each with the byte that fills it.
pub(super) fn canaries(
    pages: &Range<u64>,
    region: &Range<u64>,
    (gaps, slack): (u8, u8),
) -> [(Range<u64>, u8); 3] {
    let [start, end] = [region.start, region.end].map(|at| at.clamp(pages.start, pages.end));
    [(pages.start..start, slack), (start..end, gaps), (end..pages.end, slack)]
}

impl Guard {
    fn region_at(&self, addr: u64) -> Option<usize> {
        self.regions.iter().position(|region| region.reserved.contains(&addr))
    }

    fn open(&mut self, region: usize, addr: u64) -> Option<()> {
        let bytes = &self.regions[region].bytes;
        let page = memory::pages_of(&(addr..addr + 1));
        if !memory::pages_of(bytes).contains(&addr) || self.opened.len() == MAX_OPENED_PAGES {
            return None;
        }
        // Another thread may have faulted on the same page first.
        if self.opened.iter().rev().any(|&(_, opened)| opened == page.start) {
            return Some(());
        }
        // Filled aside and then moved in, so that no thread sees it half made.
        let size = memory::page() as usize;
        let aside = memory::map(0, size as u64, memory::READ_WRITE).ok()?;
        // SAFETY: the page was just mapped, and nothing else knows of it.
        let contents = unsafe { slice::from_raw_parts_mut(aside as *mut u8, size) };
        for (part, byte) in canaries(&page, bytes, self.fill?.canaries(region)) {
            contents[(part.start - page.start) as usize..(part.end - page.start) as usize].fill(byte);
        }
        // SAFETY: the target is an inaccessible page of a reservation.
        unsafe { mremap_fixed(aside as *mut _, size, size, MremapFlags::MAYMOVE, page.start as *mut _) }
            .ok()?;
        self.opened.push((region, page.start));
        Some(())
    }
}

pub(super) extern "C" fn on_fault(signal: i32, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: the system passes both, and a fault's information has an address.
    let (code, addr, (write, fetch)) =
        unsafe { ((*info).si_code, (*info).si_addr() as u64, kind_of_access(&*context)) };
    let mut guard = guard();
    if code > 0 {
        let addr = (code != libc::SI_KERNEL).then_some(addr);
        let region = addr.and_then(|addr| guard.region_at(addr));
        let place = region.zip(addr);
        if signal == libc::SIGSEGV
            && !fetch
            && place.and_then(|(region, addr)| guard.open(region, addr)).is_some()
        {
            return;
        }
        let offset = |region: usize, addr: u64| addr.wrapping_sub(guard.regions[region].bytes.start) as i64;
        let spot = place.map(|(region, addr)| Spot { region, offset: offset(region, addr) });
        // SAFETY: see `Guard::header`.
        unsafe { &*(guard.header as *const Header) }.set_fault(Fault { addr, write: addr.and(write), spot });
    }
    // The first fault is the one to report.
    mem::forget(guard);
    // SAFETY: the signal is delivered again as the handler returns, and ends the process.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
