//! The start of shared memory: its layout, and what the host asks the device to record.

use core::num::NonZeroU64;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{ABI_VERSION, control};
use crate::{DumpConfig, FuncSet, Level, MAX_FUNCS, SlotSet, TaskId};

const MAGIC: u64 = u64::from_le_bytes(*b"argtape>");

/// Why shared memory cannot be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LayoutError {
    /// No host collector has prepared it.
    #[error("shared memory does not start with the host collector's header")]
    NotPrepared,
    /// The halves come from different releases.
    #[error(
        "the host collector has ABI version {host}, but the device collector has {device}; build both from one release"
    )]
    Version {
        /// The host's version.
        host: u32,
        /// The device's version.
        device: u32,
    },
    /// The number of rings or their size is out of range.
    #[error("there must be 1 to 64 rings, each a power of two from 4 KiB to 1 GiB")]
    Rings,
    /// It is too small, or not aligned.
    #[error("shared memory is smaller than its rings need, or not aligned to 8 bytes")]
    Size,
}

/// Where each ring lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    rings: u32,
    ring_bytes: u32,
}

impl Layout {
    /// `rings` rings, one for each thread that records, of `ring_bytes` each.
    pub fn new(rings: u32, ring_bytes: u64) -> Result<Self, LayoutError> {
        let fits = (1..=64).contains(&rings)
            && (4 << 10..=1 << 30).contains(&ring_bytes)
            && ring_bytes.is_power_of_two();
        if fits { Ok(Self { rings, ring_bytes: ring_bytes as u32 }) } else { Err(LayoutError::Rings) }
    }

    /// The number of rings.
    pub const fn rings(&self) -> u32 {
        self.rings
    }

    /// The size of each ring's data.
    pub const fn ring_bytes(&self) -> u64 {
        self.ring_bytes as u64
    }

    /// The offset of a ring's control block.
    pub const fn control(&self, ring: u32) -> u64 {
        size_of::<Header>() as u64 + ring as u64 * control::BYTES
    }

    /// The offset of a ring's data.
    pub const fn data(&self, ring: u32) -> u64 {
        self.control(self.rings) + ring as u64 * self.ring_bytes()
    }

    /// The size of shared memory.
    pub const fn bytes(&self) -> u64 {
        self.data(self.rings)
    }
}

/// What the header tells the device.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// Where the rings lie.
    pub layout: Layout,
    /// What to record. The budget and `keep_last` are the host's own, and do not reach the device.
    pub config: DumpConfig,
    /// Also record times and cores.
    pub profiling: bool,
    /// How long a thread waits for room in its ring before it gives up on a frame.
    pub deadline_ns: u64,
}

/// [`Settings`] as bytes. The first two fields stay where they are in every version.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    magic: u64,
    version: u32,
    rings: u32,
    ring_bytes: u64,
    deadline_ns: u64,
    level: u8,
    outputs_before: u8,
    fingerprint: u8,
    profiling: u8,
    run_inputs: u8,
    has_tasks: u8,
    padding: [u8; 2],
    slots: u64,
    tasks: [u64; 2],
    every: u64,
    first: u64,
    reserved: [u64; 6],
    funcs: [u64; MAX_FUNCS / 64],
}

const _: () = assert!(size_of::<Header>() == 384 && core::mem::offset_of!(Header, version) == 8);

impl Header {
    /// The header that says `settings`.
    pub fn new(settings: &Settings) -> Self {
        let Settings { layout, config, profiling, deadline_ns } = settings;
        let selector =
            if let Level::Hybrid(selector) = &config.level { selector.clone() } else { Default::default() };
        Self {
            magic: MAGIC,
            version: ABI_VERSION,
            rings: layout.rings,
            ring_bytes: layout.ring_bytes(),
            deadline_ns: *deadline_ns,
            level: config.level.number(),
            outputs_before: config.outputs_before.into(),
            fingerprint: config.fingerprint.into(),
            profiling: (*profiling).into(),
            run_inputs: selector.run_inputs.into(),
            has_tasks: selector.tasks.is_some().into(),
            padding: [0; 2],
            slots: selector.slots.bits(),
            tasks: selector.tasks.map_or([0; 2], |tasks| [tasks.start().0, tasks.end().0]),
            every: selector.every.map_or(0, NonZeroU64::get),
            first: selector.first.map_or(0, NonZeroU64::get),
            reserved: [0; 6],
            funcs: selector.funcs.0,
        }
    }

    /// What the header says, if this release can follow it.
    pub fn settings(&self) -> Result<Settings, LayoutError> {
        if self.magic != MAGIC {
            return Err(LayoutError::NotPrepared);
        }
        if self.version != ABI_VERSION {
            return Err(LayoutError::Version { host: self.version, device: ABI_VERSION });
        }
        let mut config = DumpConfig::from(Level::from_number(self.level).ok_or(LayoutError::NotPrepared)?);
        config.outputs_before = self.outputs_before != 0;
        config.fingerprint = self.fingerprint != 0;
        if let Level::Hybrid(selector) = &mut config.level {
            selector.funcs = FuncSet(self.funcs);
            selector.slots = SlotSet::from_bits(self.slots);
            selector.tasks = (self.has_tasks != 0).then_some(TaskId(self.tasks[0])..=TaskId(self.tasks[1]));
            selector.every = NonZeroU64::new(self.every);
            selector.first = NonZeroU64::new(self.first);
            selector.run_inputs = self.run_inputs != 0;
        }
        let layout = Layout::new(self.rings, self.ring_bytes)?;
        Ok(Settings { layout, config, profiling: self.profiling != 0, deadline_ns: self.deadline_ns })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FuncId, Selector};

    #[test]
    fn settings_survive_the_header_and_another_version_is_named() {
        let funcs = FuncId::new(2047).into_iter().collect();
        let selector = Selector {
            funcs,
            tasks: Some(TaskId(3)..=TaskId(9)),
            every: NonZeroU64::new(2),
            ..Default::default()
        };
        let layout = Layout::new(4, 4096).unwrap();
        let settings =
            Settings { layout, config: Level::Hybrid(selector).into(), profiling: true, deadline_ns: 7 };
        let header = Header::new(&settings);
        assert_eq!(header.settings(), Ok(settings));
        assert_eq!(
            Header { version: 99, ..header }.settings(),
            Err(LayoutError::Version { host: 99, device: ABI_VERSION })
        );
    }
}
