//! The one strided walk.

use core::ops::Range;

use crate::{MAX_DIMS, View};

#[derive(Debug, Clone, Copy, Default)]
struct Dim {
    len: u64,
    /// In bytes.
    stride: u64,
    at: u64,
}

/// A view's bytes as ranges of its buffer, in logical order. Dense inner dimensions are one range.
#[derive(Debug, Clone)]
pub struct Runs {
    /// The dimensions outside a run, innermost first; `len` is 0 past the last.
    outer: [Dim; MAX_DIMS],
    run_len: u64,
    /// Where the current run starts in the buffer.
    run_start: u64,
    /// Bytes of the current run that come before the part asked for.
    skip: u64,
    remaining: u64,
}

impl Runs {
    #[inline]
    pub(crate) fn new(view: &View, from: u64, len: u64) -> Self {
        let size = view.dtype().size() as u64;
        let mut runs = Self {
            outer: [Dim::default(); MAX_DIMS],
            run_len: size,
            run_start: view.span().start,
            skip: from,
            remaining: len.min(view.bytes().saturating_sub(from)),
        };
        if runs.remaining == 0 {
            return runs;
        }
        let mut free = runs.outer.iter_mut();
        let mut dense = true;
        for (&len, &stride) in view.shape().iter().zip(view.strides()).rev() {
            let (len, stride) = (u64::from(len), u64::from(stride) * size);
            if len == 1 {
                continue;
            }
            dense &= stride == runs.run_len;
            if dense {
                runs.run_len *= len;
            } else if let Some(dim) = free.next() {
                *dim = Dim { len, stride, at: 0 };
            }
        }
        if from >= runs.run_len {
            runs.seek(from);
        }
        runs
    }

    fn seek(&mut self, from: u64) {
        let run_len = self.run_len.max(1);
        let mut run = from / run_len;
        self.skip = from % run_len;
        for dim in &mut self.outer {
            let len = dim.len.max(1);
            (dim.at, run) = (run % len, run / len);
            self.run_start += dim.at * dim.stride;
        }
    }
}

impl Iterator for Runs {
    type Item = Range<u64>;

    #[inline]
    fn next(&mut self) -> Option<Range<u64>> {
        if self.remaining == 0 {
            return None;
        }
        let start = self.run_start + self.skip;
        let len = (self.run_len - self.skip).min(self.remaining);
        self.skip = 0;
        self.remaining -= len;
        if self.remaining > 0 {
            for dim in &mut self.outer {
                if dim.at + 1 < dim.len {
                    dim.at += 1;
                    self.run_start += dim.stride;
                    break;
                }
                self.run_start -= dim.at * dim.stride;
                dim.at = 0;
            }
        }
        Some(start..start + len)
    }
}
