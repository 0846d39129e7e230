//! What differs between chips.

use std::io;
use std::sync::Arc;

use argtape_abi::Platform;
use argtape_host::{DeviceMemory, Mapped};
use memmap2::{MmapOptions, MmapRaw};

/// One kind of chip, for [`Simulator::new`](crate::Simulator::new).
///
/// Only argtape's own chip crates implement it.
pub trait Chip: Send + Sync {
    /// Which it is.
    fn platform(&self) -> Platform;

    /// The number of clusters, each a cube core and two vector cores; 1 to 64.
    fn clusters(&self) -> u32;

    /// The number of AICPU threads: one for the orchestration, the others schedulers.
    fn aicpu_threads(&self) -> u32;

    /// The host's only way into `region`, for rings and for buffers alike.
    fn link(&self, region: Arc<Region>) -> Box<dyn DeviceMemory>;
}

/// A range of the simulated device's memory, zero at first. Pages cost nothing until they are touched.
#[derive(Debug)]
pub struct Region(MmapRaw);

impl Region {
    pub(crate) fn new(bytes: u64) -> io::Result<Arc<Self>> {
        let len = usize::try_from(bytes).map_err(|_| io::ErrorKind::OutOfMemory)?;
        Ok(Arc::new(Self(MmapOptions::new().len(len).no_reserve_swap().map_anon()?.into())))
    }

    /// Direct access, as through a mapping.
    pub fn map(self: Arc<Self>) -> impl DeviceMemory {
        // SAFETY: the mapping keeps the region alive, and no reference into a region is ever made.
        Mapping { mapped: unsafe { Mapped::new(self.base(), self.bytes()) }, _region: self }
    }

    /// The first byte, as the device addresses it.
    pub(crate) fn base(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.len()
    }
}

struct Mapping {
    mapped: Mapped,
    _region: Arc<Region>,
}

impl DeviceMemory for Mapping {
    fn bytes(&self) -> u64 {
        self.mapped.bytes()
    }

    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.mapped.read(offset, into)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.mapped.write(offset, bytes)
    }

    fn load(&mut self, offset: u64) -> io::Result<u64> {
        self.mapped.load(offset)
    }

    fn store(&mut self, offset: u64, value: u64) -> io::Result<()> {
        self.mapped.store(offset, value)
    }
}
