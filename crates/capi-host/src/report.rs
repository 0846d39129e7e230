//! How a recording ended, as C reads it.

use std::ffi::{CString, c_char};
use std::mem::offset_of;

use argtape_host::Recording;
use argtape_model::Summary;

use crate::boundary::*;

const NO_TASK: &str = "the device recorded no task; if it ran any, see what argtape_device_attach returned";

/// What the tape holds and lacks. Start from `argtape_new_result()`.
///
/// The strings last until `argtape_host_destroy`.
#[repr(C)]
pub struct Report {
    /// The struct's size.
    pub size: u32,
    /// The tape's path, with the rank filled in.
    pub path: *const c_char,
    /// Tasks.
    pub tasks: u64,
    /// Those that were dispatched and never completed.
    pub unfinished: u64,
    /// Those with all that a replay needs.
    pub replayable: u64,
    /// Records: one for each argument at each stage.
    pub records: u64,
    /// Bytes in the records' payloads.
    pub payload_bytes: u64,
    /// Those in the file, after equal pieces are shared.
    pub stored_bytes: u64,
    /// Records of which nothing is left.
    pub lost_records: u64,
    /// Records whose payload is lost or truncated.
    pub lost_payloads: u64,
    /// Events that are lost.
    pub lost_events: u64,
    /// How long the device's threads waited for the host, in all.
    pub waited_ns: u64,
    /// What to tell the user: a selector that matched nothing, a budget that ran out, damage.
    pub warnings: *const *const c_char,
    /// How many.
    pub warning_count: usize,
}

// SAFETY: integers and raw pointers.
unsafe impl Growable for Report {
    const NAME: &str = "result";
    const FIRST_BYTES: usize = offset_of!(Self, warning_count) + size_of::<usize>();
}

/// Owns what a `Report` points to.
pub(crate) struct Ended {
    summary: Summary,
    pub outcome: Outcome,
    path: CString,
    _warnings: Vec<CString>,
    warnings: Vec<*const c_char>,
}

impl Ended {
    pub fn new(Recording { summary, failure, .. }: Recording, path: CString) -> Self {
        let mut warnings = summary.warnings.clone();
        warnings.extend(summary.damage.iter().map(|damage| damage.message.clone()));
        if summary.counts.tasks == 0 && failure.is_none() {
            warnings.push(NO_TASK.into());
        }
        let loss = |what| Err(Failure(ARGTAPE_HOST_LOSS, format!("{} {what}", path.to_string_lossy())));
        let outcome = match (failure, summary.damage.first()) {
            (Some(failure), _) => Err(failure.into()),
            _ if summary.lost.any() => loss(format!("lacks {}", summary.lost)),
            (_, Some(damage)) => loss(format!("is not whole: {}", damage.message)),
            _ => Ok(()),
        };
        let owned: Vec<CString> = warnings.iter().map(|warning| c_string(warning)).collect();
        let warnings = owned.iter().map(|warning| warning.as_ptr()).collect();
        Self { summary, outcome, path, _warnings: owned, warnings }
    }

    pub fn report(&self, size: u32) -> Report {
        let Summary { counts, lost, stored_bytes, waited, .. } = &self.summary;
        Report {
            size,
            path: self.path.as_ptr(),
            tasks: counts.tasks,
            unfinished: counts.unfinished,
            replayable: counts.replayable(),
            records: counts.records,
            payload_bytes: counts.payload_bytes,
            stored_bytes: *stored_bytes,
            lost_records: lost.records,
            lost_payloads: lost.payloads,
            lost_events: lost.events,
            waited_ns: waited.as_nanos().try_into().unwrap_or(u64::MAX),
            warnings: self.warnings.as_ptr(),
            warning_count: self.warnings.len(),
        }
    }
}
