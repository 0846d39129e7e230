//! What a chip's collectors share.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use argtape_abi::shared::{Header, LayoutError, Settings};
use argtape_abi::{Level, SlotSet, TaskId};

use crate::Platform;
use crate::marks::{Marks, Plan};
use crate::memory::SharedRing;
use crate::originals::Originals;
use crate::ring::Ring;
use crate::select::Counters;

/// One chip's side of a recording. Its threads share it.
pub struct Device<P> {
    base: NonNull<u8>,
    /// A copy: shared memory may be overwritten later.
    pub(crate) settings: Settings,
    pub(crate) platform: P,
    pub(crate) marks: Marks,
    pub(crate) originals: Originals,
    pub(crate) counters: Counters,
    /// One bit for each ring that has its collector.
    claimed: AtomicU64,
    selective: AtomicBool,
    waited_ns: AtomicU64,
    seq: AtomicU64,
}

// SAFETY: `base` is only used to hand each ring to one collector; all else is atomic or constant.
unsafe impl<P: Send> Send for Device<P> {}
// SAFETY: as above.
unsafe impl<P: Sync> Sync for Device<P> {}

impl<P: Platform> Device<P> {
    /// Joins the recording that the host collector prepared in the `len` bytes at `base`.
    ///
    /// # Safety
    ///
    /// Those bytes stay mapped while the `Device` lives, and no other `Device` uses them.
    pub unsafe fn attach(base: NonNull<u8>, len: usize, platform: P) -> Result<Self, LayoutError> {
        if len < size_of::<Header>() || !base.cast::<Header>().is_aligned() {
            return Err(LayoutError::Size);
        }
        platform.invalidate(base.as_ptr(), size_of::<Header>());
        // SAFETY: the header is in range and aligned, as checked, and any bytes are a `Header`.
        let settings = unsafe { base.cast::<Header>().read() }.settings()?;
        if settings.layout.bytes() > len as u64 {
            return Err(LayoutError::Size);
        }
        Ok(Self {
            base,
            selective: AtomicBool::new(matches!(settings.config.level, Level::Partial)),
            settings,
            platform,
            marks: Marks::default(),
            originals: Originals::default(),
            counters: Counters::new(),
            claimed: AtomicU64::new(0),
            waited_ns: AtomicU64::new(0),
            seq: AtomicU64::new(0),
        })
    }

    /// The producer's side of ring `ring`, which is given out once.
    pub(crate) fn claim_ring(&self, ring: u32) -> Option<Ring<'_, SharedRing<'_, P>, P>> {
        let layout = self.settings.layout;
        if ring >= layout.rings() || self.claimed.fetch_or(1 << ring, Relaxed) & 1 << ring != 0 {
            return None;
        }
        // SAFETY: `attach` checked that the layout fits the memory, and the bit above makes this the
        // ring's only producer.
        let memory = unsafe {
            let control = self.base.add(layout.control(ring) as usize);
            let data = self.base.add(layout.data(ring) as usize);
            SharedRing::new(control, data, layout.ring_bytes() as usize, &self.platform)
        };
        Some(Ring::new(
            memory,
            &self.platform,
            layout.ring_bytes(),
            self.settings.deadline_ns,
            &self.waited_ns,
        ))
    }

    /// Turns a full dump into one of marked arguments only, for tasks submitted from now on. Any
    /// other level stays as it is.
    pub fn enable_selective(&self) {
        if matches!(self.settings.config.level, Level::Full) {
            self.selective.store(true, Relaxed);
        }
    }

    /// Whether [`Submission::run_inputs`](crate::Submission::run_inputs) is used, and so worth working out.
    pub fn wants_run_inputs(&self) -> bool {
        matches!(&self.settings.config.level, Level::Hybrid(selector) if selector.run_inputs)
    }

    /// Nanoseconds that threads have waited for the host, the waits under way included. While this
    /// grows, a runtime's watchdog should not take the run for deadlocked.
    pub fn waited_ns(&self) -> u64 {
        self.waited_ns.load(Relaxed)
    }

    /// The platform that it was attached with.
    pub fn platform(&self) -> &P {
        &self.platform
    }

    pub(crate) fn is_selective(&self) -> bool {
        self.selective.load(Relaxed)
    }

    #[inline]
    pub(crate) fn next_seq(&self) -> u64 {
        self.seq.fetch_add(1, Relaxed)
    }

    /// The plan of a task that has no entry in the table of marks.
    #[inline]
    pub(crate) fn default_plan(&self) -> Plan {
        match self.settings.config.level {
            Level::Full => Plan { kept: SlotSet::ALL, inputs: SlotSet::EMPTY, selective: false },
            Level::Hybrid(_) => Plan { kept: SlotSet::EMPTY, inputs: SlotSet::EMPTY, selective: false },
            _ => Plan { kept: SlotSet::EMPTY, inputs: SlotSet::EMPTY, selective: true },
        }
    }

    #[inline]
    pub(crate) fn plan(&self, task: TaskId, finished: bool) -> Plan {
        self.marks.find(self.platform.marks(), task, finished).unwrap_or_else(|| self.default_plan())
    }
}
