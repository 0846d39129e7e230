//! What differs between chips.

use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use argtape_host::{DeviceMemory, Mapped};
use memmap2::{MmapOptions, MmapRaw};

/// A kind of chip.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Platform {
    /// 24 clusters, 4 AICPU threads, and device memory that is mapped into the host.
    #[default]
    A2a3,
    /// 36 clusters, 5 AICPU threads, and device memory that the host reaches only by copies.
    A5,
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::A2a3 => "a2a3",
            Self::A5 => "a5",
        })
    }
}

impl FromStr for Platform {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "a2a3" | "a2a3sim" => Ok(Self::A2a3),
            "a5" | "a5sim" => Ok(Self::A5),
            _ => Err("expected a2a3 or a5"),
        }
    }
}

/// One kind of chip, as the simulator needs to know it.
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
