//! What a dump holds and lacks, and what the user is told on opening it.

use argtape_abi::{DType, Level, MAX_FUNCS, Selector, Slot, TaskId};
use argtape_model::{Damage, Kernels, Payload, PayloadState, Result, Summary, text};

use super::{Dump, PARTIAL_LEVEL, Row};
use crate::names::file_name;

impl Dump {
    /// Fills in the summary.
    pub(super) fn count(&mut self) -> Result<()> {
        let mut summary = std::mem::take(&mut self.summary);
        let mut past_end = Tally::default();
        let mut wrong_size = Tally::default();
        let mut unknown = 0;
        let mut end = 0;
        let mut records = Vec::new();
        let mut rest = &self.rows[..];
        for task in &self.tasks {
            let rows;
            (rows, rest) = rest.split_at(rest.iter().take_while(|row| row.task == task.id).count());
            self.expand(rows, &mut records);
            summary.counts.add(task, &records);
            for (row, record) in rows.iter().zip(&records) {
                unknown += u64::from(record.dtype() == DType::Unknown);
                let Some((held, tensor)) = row.tensor().zip(record.tensor()) else { continue };
                match &tensor.payload {
                    Payload::Damaged if self.payloads.holds(held) => wrong_size.add(row),
                    Payload::Damaged => past_end.add(row),
                    payload if payload.stored().is_some_and(|stored| stored.bytes() > 0) => {
                        end = end.max(held.bin_offset + held.bin_size);
                    }
                    _ => {}
                }
            }
        }
        for kernels in summary.counts.kernels.keys() {
            let Kernels::Placed(lanes) = kernels else { continue };
            for (lane, func) in lanes.iter() {
                summary.meta.kernels.entry(func).or_default().core = Some(lane.kind());
            }
        }

        let counts = &summary.counts;
        let name = file_name(&self.path);
        summary.complete = !self.manifest.cut && self.manifest.losses.doubt_in(&name).is_none();
        summary.stored_bytes = counts.payload_bytes.min(self.payloads.len);
        summary.lost.payloads =
            counts.payloads(PayloadState::Truncated) + counts.payloads(PayloadState::Lost);
        // Levels 2 and 3 have swapped meanings, so only the records tell them apart.
        let level = match self.manifest.level {
            Some(PARTIAL_LEVEL) => Some(Level::Partial),
            _ if counts.payloads(PayloadState::None) > unknown => Some(Level::Hybrid(Selector::default())),
            level => level.map(|_| Level::Full),
        };
        summary.meta.config = level.map(Into::into);

        let mut damage = self.manifest.damage(&name);
        damage.extend(past_end.describe(&self.shortfall()));
        damage.extend(wrong_size.describe(&format!("{name} gives sizes that do not fit their shapes")));
        summary.damage = damage.iter().map(Damage::new).collect();
        summary.warnings.extend(damage);
        if unknown > 0 {
            let records = text::count(unknown, "record");
            summary.warnings.push(format!("the values of {records} cannot be read: their dtype is unknown"));
        }
        summary.warnings.extend(self.payloads.all_zero(end)?);
        self.summary = summary;
        Ok(())
    }

    /// Counts the records of a window that no execution could be given.
    pub(super) fn add_uneven(&mut self, tasks: &[TaskId], records: u64) {
        if tasks.is_empty() {
            return;
        }
        let message = format!(
            "the records of {} ({}) do not divide among the window's executions, and are left out",
            text::count(tasks.len() as u64, "task"),
            text::list(tasks, 4)
        );
        self.summary.lost.records += records;
        self.summary.damage.push(Damage::new(&message));
        self.summary.warnings.push(message);
    }

    /// Adds what the manifest says of all its `executions` together.
    pub(super) fn add_manifest_warnings(&mut self, executions: usize) {
        let manifest = &*self.manifest;
        let Summary { lost, warnings, .. } = &mut self.summary;
        let name = file_name(&self.path);
        lost.records = lost.records.saturating_add(manifest.losses.records).saturating_add(manifest.unread());
        if executions == 1 {
            lost.payloads = lost.payloads.max(manifest.losses.payloads);
        }
        warnings.extend(manifest.miscount(&name));
        if manifest.is_window {
            warnings.push(format!(
                "{name} is a recorded window of {}, told apart by the order of their records; simpler does not \
                 count what a window loses",
                text::count(executions as u64, "execution")
            ));
        }
        if !manifest.nameless.is_empty() {
            warnings.push(format!(
                "the kernels of {} ({}) are unknown: a func id is past the limit of {}",
                text::count(manifest.nameless.len() as u64, "task"),
                text::list(&manifest.nameless, 4),
                MAX_FUNCS - 1
            ));
        }
    }

    fn shortfall(&self) -> String {
        let name = file_name(&self.payloads.path);
        match &self.manifest.bin_file {
            Some(None) => "the manifest names no payload file".into(),
            _ if self.payloads.exists() => format!("{name} ends at byte {}, too early", self.payloads.len),
            _ => format!("{name} is missing"),
        }
    }
}

/// The payloads that one fault costs.
#[derive(Default)]
struct Tally {
    count: u64,
    first: Option<(TaskId, Slot)>,
}

impl Tally {
    fn add(&mut self, row: &Row) {
        self.count += 1;
        self.first.get_or_insert((row.task, row.slot));
    }

    fn describe(&self, fault: &str) -> Option<String> {
        let (task, slot) = self.first?;
        let payloads = text::count(self.count, "payload");
        Some(format!("{fault}: {payloads} cannot be read, the first at task {task} slot {slot}"))
    }
}
