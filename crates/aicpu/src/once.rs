//! Taking a read-only buffer once, and checking it again.

use argtape_abi::shared::frame;
use argtape_abi::{DeviceAddr, Level};

use crate::collector::{Recorder, counts};
use crate::originals::Original;
use crate::ring::Content;
use crate::{Collector, OnceEntry, Platform, ReadOnly, Task, TensorArg};

impl<P: Platform> Collector<'_, P> {
    /// Copies a buffer now. From then on, a record of an input in it refers to that copy: it has its payload at any
    /// level, and moves no bytes. It waits until the host has the copy, up to the deadline.
    ///
    /// False if the table is full, or the host did not keep the copy. The buffer is then recorded as any other.
    /// With dumping off there is nothing to do, and it is true.
    ///
    /// # Safety
    ///
    /// The buffer stays readable until it is [checked again](Collector::check_again).
    pub unsafe fn take_once(&mut self, buffer: ReadOnly) -> bool {
        let Some(recorder) = &mut self.0 else { return true };
        let device = recorder.device;
        if matches!(device.settings.config.level, Level::Off) || buffer.bytes == 0 {
            return true;
        }
        let table = device.platform.once();
        if let Some(earlier) = device.originals.find(table, buffer.addr) {
            if earlier.buffer == buffer {
                return true;
            }
            // It was freed without a check, which the tape says.
            earlier.remove();
        }
        let Some((entry, number)) = device.originals.claim(table, buffer.addr) else { return false };
        // SAFETY: passed on from the caller.
        let is_kept = unsafe { recorder.send(buffer, number, false) } && recorder.ring.host_kept(number);
        entry.set(buffer, is_kept.then_some(number));
        is_kept
    }

    /// Has the host hold a buffer that was [taken once](Collector::take_once) against its copy, and ends the
    /// references to it. Call it before the buffer is freed, or written by anything but a task's output or in-out.
    pub fn check_again(&mut self, addr: DeviceAddr) {
        if let Some(recorder) = &mut self.0
            && let Some(original) = recorder.device.originals.find(recorder.device.platform.once(), addr)
        {
            recorder.check_again(original);
        }
    }

    /// The same for all such buffers. Call it at the run's end, also of one that failed.
    pub fn check_all_again(&mut self) {
        if let Some(recorder) = &mut self.0 {
            let originals = recorder.device.platform.once().iter().filter_map(OnceEntry::get);
            originals.for_each(|original| recorder.check_again(original));
        }
    }
}

impl<'a, P: Platform> Recorder<'a, P> {
    /// The copy of the argument's buffer, if there is one.
    pub fn original_of(&self, arg: &TensorArg<'_>) -> Option<Original<'a>> {
        let addr = DeviceAddr(arg.descriptor.buffer_addr);
        let original = self.device.originals.find(self.device.platform.once(), addr)?;
        (original.buffer.generation == arg.generation).then_some(original)
    }

    /// A buffer that a task is about to write is read-only no more.
    #[inline(never)]
    pub fn check_written_again(&mut self, task: &impl Task) {
        for arg in (0..counts(task).0).filter_map(|index| task.tensor(index)).filter(|arg| arg.role.writes())
        {
            if let Some(original) = self.original_of(&arg) {
                self.check_again(original);
            }
        }
    }

    fn check_again(&mut self, original: Original<'_>) {
        if original.remove() {
            // SAFETY: whoever took the buffer vouched for it until now.
            unsafe { self.send(original.buffer, original.number, true) };
        }
    }

    /// False if the ring had no room in time.
    ///
    /// # Safety
    ///
    /// The buffer is readable.
    #[inline(never)]
    unsafe fn send(
        &mut self,
        ReadOnly { addr, generation, bytes }: ReadOnly,
        number: u64,
        again: bool,
    ) -> bool {
        let base = addr.0 as *const u8;
        self.device.platform.invalidate(base, bytes as usize);
        let start = frame::Buffer { number, addr: addr.0, bytes, generation, again: again.into() };
        let mut has_room = self.ring.push(Content::Metadata, &start, 0, |_| {});
        let mut sent = 0;
        while has_room && sent < bytes {
            let len = (bytes - sent).min(self.ring.max_tail() as u64);
            // SAFETY: the bytes lie within the buffer, which the caller vouches for, and which is not the ring.
            let fill = |tail: &mut [u8]| unsafe {
                base.add(sent as usize).copy_to_nonoverlapping(tail.as_mut_ptr(), tail.len())
            };
            has_room = self.ring.push(
                Content::Payload,
                &frame::Data { task: number, offset: sent },
                len as usize,
                fill,
            );
            self.ring.publish();
            sent += len;
        }
        has_room
    }
}
