//! Copying a view's bytes out of its buffer.

use argtape_abi::View;

const LINE_BYTES: usize = 64;
const RUNS_AHEAD: usize = 4;
/// Longer runs are left to the core.
const PREFETCHED_BYTES: usize = 4096;

/// Fills `payload` with the view's bytes from payload byte `from` on.
///
/// The buffer is read through raw pointers, since a core may be writing it.
///
/// # Safety
///
/// The view's span of the buffer at `base` is readable, and does not overlap `payload`.
#[inline]
pub(crate) unsafe fn gather(view: &View, base: *const u8, from: u64, payload: &mut [u8]) {
    let mut to = payload.as_mut_ptr();
    let mut ahead = view.runs_of(from, u64::MAX).skip(RUNS_AHEAD);
    for run in view.runs_of(from, payload.len() as u64) {
        let len = (run.end - run.start) as usize;
        // The core's own prefetcher needs a few lines to find each row of a tile, and stops at a page.
        if (LINE_BYTES..=PREFETCHED_BYTES).contains(&len)
            && let Some(next) = ahead.next()
        {
            let lines = (next.start as usize..next.end as usize)
                .step_by(LINE_BYTES)
                .take(PREFETCHED_BYTES / LINE_BYTES);
            lines.for_each(|at| prefetch(base.wrapping_add(at)));
        }
        // SAFETY: runs lie within the view's span, and add up to no more than the length asked for.
        unsafe {
            let from = base.add(run.start as usize);
            // A transposed view is one run an element: spare those a call.
            match len {
                2 => to.copy_from_nonoverlapping(from, 2),
                4 => to.copy_from_nonoverlapping(from, 4),
                _ => to.copy_from_nonoverlapping(from, len),
            }
            to = to.add(len);
        }
    }
}

/// Starts to load the cache line of `at`, which need not be readable.
#[inline(always)]
fn prefetch(at: *const u8) {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse"))]
    // SAFETY: the target has SSE, and a prefetch never faults.
    unsafe {
        core::arch::x86_64::_mm_prefetch(at.cast(), core::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes no register.
    unsafe {
        core::arch::asm!("prfm pldl1keep, [{}]", in(reg) at, options(nostack, readonly, preserves_flags));
    }
    let _ = at;
}
