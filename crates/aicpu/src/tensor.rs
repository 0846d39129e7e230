//! Recording tensors: the descriptor, then the view's bytes, gathered straight into the ring.

use core::ops::Range;

use argtape_abi::shared::frame;
use argtape_abi::steer::{Impossible, Outcome, Point, Request, Site, Steer};
use argtape_abi::{Slot, SlotSet, Stage, TensorDescriptor};

use crate::collector::{Recorder, counts};
use crate::gather::{await_earlier_loads, each_stretch, gather};
use crate::marks::Plan;
use crate::ring::Content;
use crate::{Platform, Task, TensorArg};

impl<P: Platform> Recorder<'_, P> {
    /// Records the tensors that belong to `stage` and that `plan` does not drop.
    ///
    /// # Safety
    ///
    /// As for [`Collector::before_dispatch`](crate::Collector::before_dispatch).
    #[inline]
    pub unsafe fn tensors(&mut self, task: &impl Task, plan: Plan, stage: Stage, partial: bool) {
        if stage == Stage::After {
            await_earlier_loads();
        }
        let config = &self.device.settings.config;
        let all = SlotSet::first(counts(task).0);
        let slots = if plan.selective { all.intersection(plan.kept) } else { all };
        for slot in slots.iter() {
            let Some(arg) = task.tensor(slot.index()) else {
                if stage == Stage::Before {
                    self.ring.offered_records += 1;
                }
                continue;
            };
            let (belongs, kept) = match stage {
                Stage::Before => (arg.role.reads() || config.outputs_before, plan.kept.union(plan.inputs)),
                Stage::After => (arg.role.writes(), plan.kept),
            };
            if !belongs {
                continue;
            }
            let intent = if kept.contains(slot) {
                frame::KEEP
            } else if config.fingerprint {
                frame::FINGERPRINT
            } else {
                frame::DESCRIBE
            };
            let record = Record { slot, stage, partial, intent };
            if !self.device.originals.is_unused() && self.by_reference(task, &arg, record) {
                continue;
            }
            // SAFETY: passed on from the caller.
            unsafe {
                if !self.in_one_frame(task, &arg, record) {
                    self.in_parts(task, &arg, record);
                }
            }
        }
    }

    /// False unless the tensor is an input within a buffer that was taken once.
    #[inline(never)]
    fn by_reference(&mut self, task: &impl Task, arg: &TensorArg<'_>, record: Record) -> bool {
        if arg.role.writes() {
            return false;
        }
        let Some(original) = self.original_of(arg) else { return false };
        let Ok(view) = arg.descriptor.view() else { return false };
        if view.bytes() == 0 || view.span().end > original.buffer.bytes {
            return false;
        }
        let body =
            frame::Tensor { promised: original.number, intent: frame::REFER, ..record.describe(task, arg) };
        self.ring.push(Content::Metadata, &body, 0, |_| {});
        self.ring.offered_records += 1;
        true
    }

    /// The common cases: no payload, or a small and dense one. False if this is another, or does not fit.
    ///
    /// # Safety
    ///
    /// As for [`Collector::before_dispatch`](crate::Collector::before_dispatch).
    #[inline(always)]
    unsafe fn in_one_frame(&mut self, task: &impl Task, arg: &TensorArg<'_>, record: Record) -> bool {
        let platform = &self.device.platform;
        let descriptor = arg.descriptor;
        let mut from = descriptor.buffer_addr as *const u8;
        let mut len = 0;
        let mut content = Content::Metadata;
        if record.intent != frame::DESCRIBE {
            let Some(span) = descriptor.dense_span() else { return false };
            let small = (1..=self.ring.max_tail() as u64).contains(&(span.end - span.start));
            if !small || !is_readable(descriptor, &span) || platform.steer().is_some() {
                return false;
            }
            from = from.wrapping_add(span.start as usize);
            len = (span.end - span.start) as usize;
            content = Content::Payload;
            platform.invalidate(from, len);
        }
        let body = frame::Tensor { promised: len as u64, ..record.describe(task, arg) };
        // SAFETY: the bytes lie within their buffer, which the caller vouches for, and which is not the ring.
        let fill = |tail: &mut [u8]| unsafe { from.copy_to_nonoverlapping(tail.as_mut_ptr(), tail.len()) };
        let done = self.ring.push(content, &body, len, fill) || len == 0;
        self.ring.offered_records += u64::from(done);
        done
    }

    /// # Safety
    ///
    /// As for [`Collector::before_dispatch`](crate::Collector::before_dispatch).
    #[inline(never)]
    unsafe fn in_parts(&mut self, task: &impl Task, arg: &TensorArg<'_>, record: Record) {
        let slot = record.slot;
        let record = &mut record.describe(task, arg);
        let Ok(view) = &arg.descriptor.view() else {
            self.ring.offered_records += 1;
            return;
        };
        let platform = &self.device.platform;
        let base = record.addr as *const u8;
        let span = view.span();
        (record.promised, record.shortfall) = match platform.steer() {
            _ if view.bytes() == 0 => (0, frame::NO_SPACE),
            _ if !is_readable(arg.descriptor, &span) => (0, frame::OUT_OF_BOUNDS),
            None => (view.bytes(), frame::NO_SPACE),
            Some(steer) => {
                let site = Site::argument(Point::Arena, task.id(), task.lanes(), slot);
                let granted = steered(steer, &site, view.bytes()).unwrap_or_else(|impossible| {
                    self.impossible.get_or_insert(impossible);
                    0
                });
                (granted, frame::INJECTED)
            }
        };
        if record.promised > 0 {
            each_stretch(view, |start, len| {
                platform.invalidate(base.wrapping_add(start as usize), len as usize)
            });
        }

        let most = self.ring.max_tail() as u64;
        // The host reads `Data` frames straight to their place, so a long payload has all its bytes in those.
        let mut sent = if record.promised <= most { record.promised } else { 0 };
        // SAFETY: bytes are promised only of a view within its buffer, which the caller vouches for.
        let fill = |from: u64| move |tail: &mut [u8]| unsafe { gather(view, base, from, tail) };
        let content = if record.promised == 0 { Content::Metadata } else { Content::Payload };
        if !self.ring.push(content, record, sent as usize, fill(0)) {
            record.promised = 0;
            record.shortfall = frame::NO_SPACE;
            self.ring.push(Content::Metadata, record, 0, |_| {});
        }
        self.ring.offered_records += 1;
        while sent < record.promised {
            self.ring.publish();
            let len = (record.promised - sent).min(most);
            if !self.ring.push(
                Content::Payload,
                &frame::Data { task: record.task, offset: sent },
                len as usize,
                fill(sent),
            ) {
                return;
            }
            sent += len;
        }
    }
}

/// Which record of a task a tensor becomes.
#[derive(Clone, Copy)]
struct Record {
    slot: Slot,
    stage: Stage,
    partial: bool,
    intent: u8,
}

impl Record {
    #[inline(always)]
    fn describe(self, task: &impl Task, arg: &TensorArg<'_>) -> frame::Tensor {
        let descriptor = arg.descriptor;
        frame::Tensor {
            task: task.id().0,
            addr: descriptor.buffer_addr,
            buffer_bytes: descriptor.buffer_bytes,
            start_offset: descriptor.start_offset,
            promised: 0,
            generation: arg.generation.into(),
            shape: descriptor.shape,
            strides: descriptor.strides,
            ndim: descriptor.ndim.min(u8::MAX.into()) as u8,
            dtype: descriptor.dtype,
            slot: self.slot.get() as u8,
            stage: self.stage as u8,
            role: arg.role as u8,
            partial: self.partial.into(),
            intent: self.intent,
            shortfall: frame::NO_SPACE,
        }
    }
}

/// Whether `span` of the buffer is the caller's to vouch for.
#[inline(always)]
fn is_readable(descriptor: &TensorDescriptor, span: &Range<u64>) -> bool {
    descriptor.buffer_addr != 0 && (descriptor.buffer_bytes == 0 || span.end <= descriptor.buffer_bytes)
}

/// How many of a payload's `bytes` the hooks leave room for.
#[cold]
fn steered(steer: &dyn Steer, site: &Site<'_>, bytes: u64) -> Result<u64, Impossible> {
    let plain = Request::new(bytes, 1);
    let mut request = plain;
    steer.request(site, &mut request);
    if (request.offset, request.alias) != (plain.offset, plain.alias) {
        return Err(Impossible(
            "asked for an offset or an alias in the collector's space, which has neither",
        ));
    }
    let served = Outcome::Granted { addr: 0, bytes: request.bytes };
    let mut outcome = served;
    steer.outcome(site, &request, &mut outcome);
    Ok(match outcome.check(served)? {
        Outcome::Granted { bytes: granted, .. } => granted.min(bytes),
        _ => 0,
    })
}
