//! What an export wrote, and what it could not.

use std::fmt;
use std::path::{Path, PathBuf};

use argtape_abi::{Slot, Stage, TaskId};
use argtape_model::{Place, text};
use serde::{Serialize, Serializer};

/// How many skipped payloads the text lists.
const SHOWN: usize = 20;

/// The result of an export.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Exported {
    /// See [`Format::name`](super::Format::name).
    pub format: &'static str,
    /// The file or folder.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// Tasks that passed the filter. A dump has only those with a record.
    pub tasks: u64,
    /// Records that passed the filter.
    pub records: u64,
    /// Payloads written.
    pub payloads: u64,
    /// Their bytes, before a tape shares equal ones.
    pub payload_bytes: u64,
    /// Tensors whose bytes the recording did not select or keep.
    pub not_captured: u64,
    /// Payloads that should be there and are not.
    pub skipped: Vec<Skipped>,
    /// Damage to the capture as a whole, for which the output may lack records.
    pub damage: Vec<String>,
    /// The slots of an `msprof` workspace that hold zeros in place of their inputs.
    pub zero_filled: Vec<Slot>,
    /// What could make the output mislead.
    pub warnings: Vec<String>,
    /// What else is worth knowing.
    pub notes: Vec<String>,
}

fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

/// A payload that could not be written whole.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Skipped {
    /// The run.
    #[serde(flatten)]
    pub place: Place,
    /// The record's task.
    pub task: TaskId,
    /// The record's slot.
    pub slot: Slot,
    /// The record's stage.
    pub stage: Stage,
    /// Why.
    pub reason: String,
}

impl Exported {
    /// Whether the capture turned out damaged, or a payload was skipped.
    pub fn has_findings(&self) -> bool {
        !(self.skipped.is_empty() && self.damage.is_empty())
    }
}

/// `slot 2`, `slots 2, 3`.
pub(super) fn slots(slots: &[Slot]) -> String {
    format!("{} {}", if slots.len() == 1 { "slot" } else { "slots" }, text::list(slots, usize::MAX))
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}task {} slot {} ({}): {}", self.place, self.task, self.slot, self.stage, self.reason)
    }
}

impl fmt::Display for Exported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Wrote {} ({}): {}", self.path.display(), self.format, text::count(self.tasks, "task"))?;
        if self.payloads > 0 {
            write!(f, ", {} of {}", text::count(self.payloads, "payload"), text::size(self.payload_bytes))?;
        }
        if !self.skipped.is_empty() {
            write!(f, "\nSkipped {}:", text::count(self.skipped.len() as u64, "payload"))?;
            self.skipped.iter().take(SHOWN).try_for_each(|skipped| write!(f, "\n  {skipped}"))?;
            if self.skipped.len() > SHOWN {
                write!(f, "\n  and {} more; --json lists all", self.skipped.len() - SHOWN)?;
            }
        }
        for damage in self.damage.iter().take(SHOWN) {
            write!(f, "\nThe capture is damaged: {damage}")?;
        }
        if self.not_captured > 0 {
            write!(f, "\nThe capture has no bytes for {}.", text::count(self.not_captured, "other tensor"))?;
        }
        if !self.zero_filled.is_empty() {
            write!(f, "\nZero-filled, since not captured whole: {}", slots(&self.zero_filled))?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\nnote: {note}"))
    }
}
