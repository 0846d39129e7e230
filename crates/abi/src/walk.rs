//! The one strided walk.

use core::ops::Range;

use crate::{MAX_DIMS, View, ViewError};

impl View {
    /// The view's bytes as ranges of its buffer, in logical order.
    #[inline]
    pub fn runs(&self) -> Runs {
        Runs::new(self, 0, self.bytes())
    }

    /// As [`View::runs`], for `len` bytes of the payload from byte `from` on.
    #[inline]
    pub fn runs_of(&self, from: u64, len: u64) -> Runs {
        Runs::new(self, from, len)
    }

    /// Fills `payload` with the view's bytes from payload byte `from` on.
    pub fn gather(&self, buffer: &[u8], from: u64, payload: &mut [u8]) -> Result<(), ViewError> {
        self.copy_runs(buffer.len(), from, payload.len(), |run, at| {
            payload[at].copy_from_slice(&buffer[run]);
        })
    }

    /// Writes `payload`, the view's bytes from payload byte `from` on, to its places in `buffer`.
    pub fn scatter(&self, payload: &[u8], from: u64, buffer: &mut [u8]) -> Result<(), ViewError> {
        self.copy_runs(buffer.len(), from, payload.len(), |run, at| {
            buffer[run].copy_from_slice(&payload[at]);
        })
    }

    fn copy_runs(
        &self,
        buffer_len: usize,
        from: u64,
        len: usize,
        mut copy: impl FnMut(Range<usize>, Range<usize>),
    ) -> Result<(), ViewError> {
        let past_buffer = self.numel() > 0 && self.span().end > buffer_len as u64;
        if past_buffer || from.saturating_add(len as u64) > self.bytes() {
            return Err(ViewError::OutOfBounds);
        }
        let mut at = 0;
        for run in self.runs_of(from, len as u64) {
            let run = run.start as usize..run.end as usize;
            let end = at + run.len();
            copy(run, at..end);
            at = end;
        }
        Ok(())
    }
}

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
    fn new(view: &View, from: u64, len: u64) -> Self {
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
            let len = u64::from(len);
            let stride = u64::from(stride) * size;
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
            dim.at = run % len;
            run /= len;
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
