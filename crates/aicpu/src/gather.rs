//! Copying a view's bytes out of its buffer.

use argtape_abi::{MAX_DIMS, View};

const LINE_BYTES: usize = 64;
const RUNS_AHEAD: usize = 4;
/// Longer runs are left to the core.
const PREFETCHED_BYTES: usize = 4096;
/// Each invalidation ends in a barrier, which costs about as much as invalidating a gap of this size.
const SKIPPED_GAP_BYTES: u64 = 4096;

/// Keeps loads of a task's outputs from being made before the load that showed it done. That one reads a
/// device register, which ARM does not order with ordinary memory.
#[inline]
pub(crate) fn await_earlier_loads() {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier changes no register and no memory.
    unsafe {
        core::arch::asm!("dsb ld", options(nostack, preserves_flags));
    }
}

/// Visits the start and length of stretches of the buffer that cover a view, which is not empty, and leave out its
/// large gaps.
#[inline]
pub(crate) fn each_stretch(view: &View, mut visit: impl FnMut(u64, u64)) {
    let size = view.dtype().size() as u64;
    // Each dimension that no stretch covers yet: its length, and its stride in bytes.
    let mut apart = [(1, 0); MAX_DIMS];
    for (dim, (&len, &stride)) in apart.iter_mut().zip(view.shape().iter().zip(view.strides())) {
        *dim = (u64::from(len), u64::from(stride) * size);
    }
    let mut stretch = size;
    while let Some((len, stride)) =
        apart.iter_mut().find(|(len, stride)| *len > 1 && *stride < stretch + SKIPPED_GAP_BYTES)
    {
        stretch += (*len - 1) * *stride;
        *len = 1;
    }
    for number in 0..apart.iter().map(|&(len, _)| len).product() {
        let mut start = view.span().start;
        let mut rest: u64 = number;
        for &(len, stride) in apart.iter().filter(|&&(len, _)| len > 1) {
            start += rest.checked_rem(len).unwrap_or(0) * stride;
            rest = rest.checked_div(len).unwrap_or(0);
        }
        visit(start, stretch);
    }
}

/// Fills `payload` with the view's bytes from payload byte `from` on.
///
/// The buffer is read through raw pointers, since a core may be writing it: see
/// [`Collector::abandon`](crate::Collector::abandon).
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
            // A transposed view is one run an element: avoid a call for each.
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

#[cfg(test)]
mod tests {
    use argtape_abi::DType;

    use super::*;

    fn stretches(shape: &[u32], strides: &[u32]) -> Vec<(u64, u64)> {
        let mut found = Vec::new();
        let view = View::new(DType::Float32, shape, strides, 2).unwrap();
        each_stretch(&view, |start, len| found.push((start, len)));
        found
    }

    #[test]
    fn a_tile_of_a_wide_matrix_is_invalidated_by_rows_and_a_dense_view_at_once() {
        let rows = [(8, 64), (40_008, 64), (80_008, 64)];
        assert_eq!(stretches(&[3, 16], &[10_000, 1]), rows);
        assert_eq!(stretches(&[16, 3], &[1, 10_000]), rows);
        assert_eq!(stretches(&[3, 16], &[32, 1]), [(8, 320)]);
        assert_eq!(stretches(&[2, 4096], &[4096, 1]), [(8, 32_768)]);
    }
}
