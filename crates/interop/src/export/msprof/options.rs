//! The options of an `msprof` workspace.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use argtape_abi::Platform;
use argtape_model::{KernelRef, SlotRef};

use crate::Override;

/// What goes into a workspace beside the recorded task.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Msprof {
    /// The source file of each kernel that the task runs.
    pub kernels: Vec<(KernelRef, PathBuf)>,
    /// New values by slot: a number for a scalar or for every element of a tensor, or a tensor.
    pub set_args: Vec<(SlotRef, Override)>,
    /// Use zeros for inputs that were not captured whole, rather than fail.
    pub zero_fill: bool,
    /// When the vendor's simulator gives up; within [`Msprof::TIMEOUT_MINUTES`].
    pub timeout_minutes: u32,
    /// The chip to simulate; by default the capture's, else a2a3.
    pub platform: Option<Platform>,
    /// Which of the task's blocks runs.
    pub block: u32,
    /// The text of `argtape.h`, for kernels that include it. `argtape::export` fills it in.
    pub header: Option<&'static str>,
}

impl Msprof {
    /// The time-outs that `msprof` accepts.
    pub const TIMEOUT_MINUTES: RangeInclusive<u32> = 1..=2880;
}

impl Default for Msprof {
    fn default() -> Self {
        Self {
            kernels: Vec::new(),
            set_args: Vec::new(),
            zero_fill: false,
            timeout_minutes: 120,
            platform: None,
            block: 0,
            header: None,
        }
    }
}
