//! One trial's memory: set up before the kernel runs, and searched afterwards.

use std::cell::Cell;
use std::ops::Range;
use std::{io, slice};

use argtape_abi::{DeviceAddr, TensorDescriptor};
use memmap2::Mmap;

use super::fault::canaries;
use super::mapping::around;
use super::memory::{Placed, Pool, page};
use super::shared::{Pager, WINDOW_BYTES};
use super::{Argument, Fill, Job, Outcome, Spot, Trial};

pub(super) struct Memory<'a> {
    job: &'a Job,
    fill: Fill,
    pager: &'a Pager<'a>,
    /// The bytes visited since the pager last evicted pages.
    visited: Cell<usize>,
    pub regions: Vec<Placed>,
    /// By slot, for an input that shares bytes with another tensor: what it holds with the outputs
    /// wiped, since their part of it may change.
    overlapped: Vec<(usize, Vec<u8>)>,
    /// The bytes of the kept inputs, by id.
    kept: Vec<(u64, Mmap)>,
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
            kept: Vec::new(),
        };
        for kept in job.tensors.iter().filter_map(Argument::kept) {
            memory.kept.push((kept.id, kept.map(&kept.open()?)?));
        }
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
            job.tensors.iter().enumerate().any(|(n, other)| n != slot && input.meets(other))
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

    /// The tensor's bytes before the task, and whatever follows them.
    fn input<'d>(&'d self, tensor: &Argument, data: &'d [u8]) -> Option<&'d [u8]> {
        match tensor.kept() {
            Some(kept) => self.kept.iter().find(|(id, _)| *id == kept.id).map(|(_, bytes)| &bytes[..]),
            None => tensor.input.map(|at| &data[at..]),
        }
    }

    /// Visits the tensor's memory in logical order, each run with its place in the payload. Mapped pages are left out.
    fn each_run(&self, tensor: &Argument, mut visit: impl FnMut(&mut [u8], Range<usize>)) {
        let region = &self.regions[tensor.region];
        let mappings = region.mappings();
        let mut at = 0;
        for run in tensor.runs(region.bytes.start) {
            if mappings.is_empty() {
                self.in_windows(run.clone(), at, &mut visit);
            } else {
                for part in around(run.clone(), mappings) {
                    self.in_windows(part.clone(), at + (part.start - run.start) as usize, &mut visit);
                }
            }
            at += (run.end - run.start) as usize;
        }
    }

    #[inline]
    fn in_windows(&self, run: Range<u64>, mut at: usize, visit: &mut impl FnMut(&mut [u8], Range<usize>)) {
        // SAFETY: a view's pages are open, and only this run is borrowed.
        for part in unsafe { bytes_at(run) }.chunks_mut(WINDOW_BYTES) {
            let end = at + part.len();
            let visited = self.visited.get() + part.len();
            visit(part, at..end);
            at = end;
            if visited >= WINDOW_BYTES {
                self.pager.evict();
            }
            self.visited.set(visited % WINDOW_BYTES);
        }
    }

    /// Inputs come last: an output that lies on one starts with its bytes.
    fn restore(&self, data: &[u8]) {
        for (slot, output) in self.job.tensors.iter().enumerate().filter(|(_, it)| !it.is_filled()) {
            self.each_run(output, |run, _| run.fill(self.fill.poison(slot)));
        }
        for priority in 0..=self.job.tensors.iter().map(|tensor| tensor.priority).max().unwrap_or(0) {
            for tensor in self.job.tensors.iter().filter(|tensor| tensor.priority == priority) {
                if let Some(input) = self.input(tensor, data) {
                    self.each_run(tensor, |run, at| run.copy_from_slice(&input[at]));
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
        let describe = |tensor: &Argument| {
            let base = DeviceAddr(tensor.base(self.regions[tensor.region].bytes.start));
            self.job.layout.unwrap_or_default().apply(TensorDescriptor::new(
                base,
                tensor.buffer_bytes,
                &tensor.view,
            ))
        };
        self.job.tensors.iter().map(describe).collect()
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

    /// The address of the first byte in the mapped pages of `tensor` that is not as in `payload`.
    fn first_mapped_change(&self, tensor: &Argument, payload: &[u8]) -> Option<u64> {
        tensor.kept()?;
        let region = &self.regions[tensor.region];
        let first = region.bytes.start + tensor.first;
        let mapping = region.mappings().iter().find(|it| it.pages.start == first + it.from)?;
        mapping.written_pages(page()).into_iter().find_map(|start| {
            // SAFETY: the page is mapped, and the slice is dropped at once.
            let now = unsafe { bytes_at(start..start + page()) };
            let was = &payload[(start - first) as usize..][..now.len()];
            (now != was)
                .then(|| start + now.iter().zip(was).take_while(|(now, was)| now == was).count() as u64)
        })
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
            let Some(held) = held.map(|(_, held)| &held[..]).or(self.input(input, data)) else {
                continue;
            };
            let changes =
                [self.first_change(input, held).map(|(_, addr)| addr), self.first_mapped_change(input, held)];
            if let Some(addr) = changes.into_iter().flatten().min() {
                return strayed(input.region, addr, Some(slot));
            }
        }
        self.regions.iter().for_each(|region| region.is_intact.set(true));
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
