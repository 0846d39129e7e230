//! An export under way: what it was asked for, what it has to report, and how it copies a payload.

use argtape_model::{Error, Filter, InputFiles, Payload, Progress, Record, Run, Stored};

use super::out::Out;
use super::outcome::{Exported, Skipped};
use crate::Result;

pub(super) struct Job<'a> {
    pub(super) filter: &'a Filter,
    pub(super) progress: &'a Progress,
    pub(super) exported: Exported,
    piece: Vec<u8>,
    /// The files that it has read beside the capture.
    pub(super) inputs: InputFiles,
}

impl<'a> Job<'a> {
    pub(super) fn new(filter: &'a Filter, progress: &'a Progress, exported: Exported) -> Self {
        Self { filter, progress, exported, piece: Vec::new(), inputs: InputFiles::default() }
    }

    pub(super) fn warn(&mut self, warning: impl Into<String>) {
        self.exported.warnings.push(warning.into());
    }

    pub(super) fn note(&mut self, note: impl Into<String>) {
        self.exported.notes.push(note.into());
    }

    pub(super) fn skip(&mut self, run: &Run, record: &Record, reason: String) {
        let (task, slot, stage) = record.key();
        self.exported.skipped.push(Skipped { place: run.place(), task, slot, stage, reason });
    }

    /// The record's whole payload. A tensor that has none is counted or reported.
    pub(super) fn whole<'r>(&mut self, run: &Run, record: &'r Record) -> Option<&'r Stored> {
        match record.payload()? {
            Payload::Full(stored) => return Some(stored),
            Payload::None | Payload::Fingerprint(_) | Payload::Evicted => self.exported.not_captured += 1,
            other => {
                let cause = other.cause().map(|cause| format!(": {cause}")).unwrap_or_default();
                self.skip(run, record, format!("{}{cause}", other.state().explain()));
            }
        }
        None
    }

    /// Appends `stored` to `out`. If it turns out damaged, reports that, takes back what was written
    /// of it, and returns false.
    pub(super) fn append(
        &mut self,
        run: &Run,
        record: &Record,
        stored: &Stored,
        out: &mut Out,
    ) -> Result<bool> {
        let start = out.len();
        let Some(damage) = self.copy_pieces(run, stored, |piece| out.bytes(piece))? else { return Ok(true) };
        self.skip(run, record, damage);
        out.truncate(start).map(|()| false)
    }

    /// Hands each piece of `stored` to `write`. Stops at one that is damaged, and says how it is.
    pub(super) fn copy_pieces(
        &mut self,
        run: &Run,
        stored: &Stored,
        mut write: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Option<String>> {
        for index in 0..stored.piece_count() {
            match run.read_piece(stored, index, &mut self.piece) {
                Err(Error::Damaged { reason, .. }) => return Ok(Some(format!("it is damaged: {reason}"))),
                other => other?,
            }
            write(&self.piece)?;
            self.progress.advance(0)?;
        }
        self.exported.payloads += 1;
        self.exported.payload_bytes += stored.bytes();
        Ok(None)
    }

    /// Says once that formats which hold only payloads cannot flag an unfinished output.
    pub(super) fn warn_if_partial(&mut self, record: &Record) {
        const WARNING: &str =
            "some outputs were taken while their tasks were still running; `ls` flags them as partial";
        if record.partial && self.exported.warnings.iter().all(|warning| warning != WARNING) {
            self.warn(WARNING);
        }
    }
}

/// What a payload is called: `0x0000000000000002_before_0`, and `_copy1` after it for a repeat.
pub(super) fn payload_name(record: &Record) -> String {
    let name = format!("{}_{}_{}", record.task.in_full(), record.stage, record.slot);
    if record.copy == 0 { name } else { format!("{name}_copy{}", record.copy) }
}

/// The record's shape, as tensor files count it.
pub(super) fn shape(record: &Record) -> Vec<u64> {
    let shape = record.tensor().map_or(&[][..], |tensor| tensor.view.shape());
    shape.iter().map(|&len| len.into()).collect()
}
