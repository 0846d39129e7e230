//! One trial's memory: set up before the kernel runs, and searched afterwards.

use std::cell::Cell;
use std::ops::Range;
use std::{io, slice};

use argtape_abi::{DeviceAddr, TensorDescriptor};

use super::fault::canaries;
use super::memory::{Placed, Pool};
use super::shared::{Pager, WINDOW_BYTES};
use super::{Argument, Fill, Job, Outcome, Spot, Trial};

pub(super) struct Memory<'a> {
    job: &'a Job,
    fill: Fill,
    pager: &'a Pager<'a>,
    /// The bytes visited since the pager last let go.
    visited: Cell<usize>,
    pub regions: Vec<Placed>,
    /// By slot, for an input that shares bytes with another tensor: what it holds with the outputs
    /// wiped, since their part of it may change.
    overlapped: Vec<(usize, Vec<u8>)>,
}

/// # Safety
///
/// `range` must be in open pages, on which no kernel runs, and no other slice of it be in use.
unsafe fn bytes_at<'a>(range: Range<u64>) -> &'a mut [u8] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts_mut(range.start as *mut u8, (range.end - range.start) as usize) }
}

impl<'a> Memory<'a> {
    pub fn new(
        job: &'a Job,
        trial: Trial,
        pool: &mut Pool,
        pager: &'a Pager<'a>,
        data: &[u8],
    ) -> io::Result<Self> {
        let mut memory = Self {
            job,
            fill: trial.fill,
            pager,
            visited: Cell::new(0),
            regions: Vec::new(),
            overlapped: Vec::new(),
        };
        for (index, &region) in job.regions.iter().enumerate() {
            let placed =
                pool.place(region, trial.front, job.tensors.iter().filter(|it| it.region == index))?;
            for pages in placed.open() {
                for (part, byte) in canaries(pages, &placed.bytes, trial.fill.canaries(index)) {
                    // SAFETY: the pages are open, and the slice is dropped at once.
                    unsafe { bytes_at(part) }.fill(byte);
                }
            }
            memory.regions.push(placed);
        }
        memory.restore(data);
        let overlaps = |slot: usize, input: &Argument| {
            let meets = |other: &Argument| {
                other.span().start < input.span().end && input.span().start < other.span().end
            };
            job.tensors
                .iter()
                .enumerate()
                .any(|(n, other)| n != slot && other.region == input.region && meets(other))
        };
        let shared: Vec<_> = memory.inputs().filter(|&(slot, input)| overlaps(slot, input)).collect();
        if !shared.is_empty() {
            memory.wipe(|tensor| tensor.result.is_some());
            for (slot, input) in shared {
                let mut held = Vec::new();
                memory.each_run(input, |run, _| held.extend_from_slice(run));
                memory.overlapped.push((slot, held));
            }
            memory.restore(data);
        }
        Ok(memory)
    }

    fn inputs(&self) -> impl Iterator<Item = (usize, &'a Argument)> + use<'a> {
        self.job.tensors.iter().enumerate().filter(|(_, tensor)| tensor.result.is_none())
    }

    /// The address from which the tensor's start offset counts.
    fn base(&self, tensor: &Argument) -> u64 {
        (self.regions[tensor.region].bytes.start + tensor.first).wrapping_sub(tensor.view.span().start)
    }

    /// Visits the tensor's memory in logical order, each run with its place in the payload.
    fn each_run(&self, tensor: &Argument, mut visit: impl FnMut(&mut [u8], Range<usize>)) {
        let (base, mut at) = (self.base(tensor), 0);
        for run in tensor.view.runs() {
            // SAFETY: a view's pages are open, and only this run is borrowed.
            let run = unsafe { bytes_at(base.wrapping_add(run.start)..base.wrapping_add(run.end)) };
            for part in run.chunks_mut(WINDOW_BYTES) {
                let (end, visited) = (at + part.len(), self.visited.get() + part.len());
                visit(part, at..end);
                at = end;
                if visited >= WINDOW_BYTES {
                    self.pager.let_go();
                }
                self.visited.set(visited % WINDOW_BYTES);
            }
        }
    }

    /// Inputs come last: an output that lies on one starts with its bytes.
    fn restore(&self, data: &[u8]) {
        for (slot, output) in self.job.tensors.iter().enumerate().filter(|(_, it)| it.input.is_none()) {
            self.each_run(output, |run, _| run.fill(self.fill.poison(slot)));
        }
        for rank in 0..=self.job.tensors.iter().map(|tensor| tensor.rank).max().unwrap_or(0) {
            for tensor in self.job.tensors.iter().filter(|tensor| tensor.rank == rank) {
                if let Some(input) = tensor.input {
                    self.each_run(tensor, |run, at| run.copy_from_slice(&data[input..][at]));
                }
            }
        }
    }

    fn wipe(&self, which: impl Fn(&Argument) -> bool) {
        for tensor in self.job.tensors.iter().filter(|tensor| which(tensor)) {
            self.each_run(tensor, |run, _| run.fill(self.fill.canaries(tensor.region).0));
        }
    }

    pub fn descriptors(&self) -> Vec<TensorDescriptor> {
        let describe =
            |it: &Argument| TensorDescriptor::new(DeviceAddr(self.base(it)), it.buffer_bytes, &it.view);
        let layout = self.job.layout.unwrap_or_default();
        self.job.tensors.iter().map(|tensor| layout.apply(describe(tensor))).collect()
    }

    fn outputs(&self) -> impl Iterator<Item = (usize, &'a Argument, usize)> + use<'a> {
        self.job.tensors.iter().enumerate().filter_map(|(slot, tensor)| Some((slot, tensor, tensor.result?)))
    }

    pub fn save_results(&self, data: &mut [u8]) {
        for (_, output, result) in self.outputs() {
            self.each_run(output, |run, at| data[result..][at].copy_from_slice(run));
        }
    }

    /// The first element of `tensor` that is not as in `payload`, and the address of the byte.
    fn first_change(&self, tensor: &Argument, payload: &[u8]) -> Option<(u64, u64)> {
        let mut change = None;
        self.each_run(tensor, |run, at| {
            if change.is_none() && *run != payload[at.clone()] {
                let byte = run.iter().zip(&payload[at.clone()]).take_while(|(now, was)| now == was).count();
                let element = (at.start + byte) / tensor.view.dtype().size();
                change = Some((element as u64, run.as_ptr() as u64 + byte as u64));
            }
        });
        change
    }

    /// Where the outputs first differ from the saved results.
    pub fn variation(&self, trial: usize, data: &[u8]) -> Option<Outcome> {
        self.outputs().find_map(|(slot, output, result)| {
            Some(Outcome::Varied { trial, slot, element: self.first_change(output, &data[result..])?.0 })
        })
    }

    /// The first byte outside the outputs that has changed. This wipes the tensors.
    pub fn stray_write(&self, data: &[u8]) -> Option<Outcome> {
        let strayed = |region: usize, addr: u64, input| {
            let offset = addr.wrapping_sub(self.regions[region].bytes.start) as i64;
            Some(Outcome::Strayed { spot: Spot { region, offset }, input })
        };
        self.wipe(|tensor| tensor.result.is_some());
        for (slot, input) in self.inputs() {
            let held = self.overlapped.iter().find(|(overlapped, _)| *overlapped == slot);
            let Some(held) = held.map(|(_, held)| &held[..]).or(input.input.map(|at| &data[at..])) else {
                continue;
            };
            if let Some((_, addr)) = self.first_change(input, held) {
                return strayed(input.region, addr, Some(slot));
            }
        }
        self.wipe(|tensor| tensor.result.is_none());
        for (index, region) in self.regions.iter().enumerate() {
            let parts = region
                .open()
                .iter()
                .flat_map(|pages| canaries(pages, &region.bytes, self.fill.canaries(index)));
            for (part, byte) in parts.filter(|(part, _)| !part.is_empty()) {
                // SAFETY: the pages are open, and the slice is dropped at once.
                let held = unsafe { bytes_at(part.clone()) };
                // Bytes that equal their neighbours are all the same, and that test is one `memcmp`.
                if held[0] != byte || held[1..] != held[..held.len() - 1] {
                    return strayed(index, part.start + held.iter().position(|&it| it != byte)? as u64, None);
                }
            }
        }
        None
    }
}
