//! What a dump holds and lacks, and what the user is told on opening it.

use argtape_abi::{DType, Level, MAX_FUNCS, Selector, Slot, TaskId};
use argtape_model::{Kernels, Payload, PayloadState, Result, Summary, Task, text};

use super::manifest::{Manifest, PARTIAL_LEVEL};
use super::records::Records;
use super::row::Row;
use crate::paths::file_name;

/// What a pass over all records finds, beside their counts.
#[derive(Default)]
struct Survey {
    past_end: Tally,
    wrong_size: Tally,
    unknown_dtypes: u64,
    /// Where the last payload ends in its file.
    end: u64,
}

impl Survey {
    fn of(summary: &mut Summary, records: &Records, tasks: &[Task]) -> Self {
        let mut survey = Self::default();
        let mut expanded = Vec::new();
        let mut rest = &records.rows[..];
        for task in tasks {
            let rows;
            (rows, rest) = rest.split_at(rest.iter().take_while(|row| row.task == task.id).count());
            records.expand(rows, &mut expanded);
            summary.counts.add(task, &expanded);
            for (row, record) in rows.iter().zip(&expanded) {
                survey.unknown_dtypes += u64::from(record.dtype() == DType::Unknown);
                let Some((held, payload)) = row.tensor().zip(record.payload()) else { continue };
                match payload {
                    Payload::Damaged if records.payloads.holds(held) => survey.wrong_size.add(row),
                    Payload::Damaged => survey.past_end.add(row),
                    payload if payload.stored().is_some_and(|stored| stored.bytes() > 0) => {
                        survey.end = survey.end.max(held.bin_offset + held.bin_size);
                    }
                    _ => {}
                }
            }
        }
        survey
    }
}

/// Fills in the summary of `tasks`, which are sorted by id. `name` is the manifest's.
pub(super) fn count(summary: &mut Summary, records: &Records, tasks: &[Task], name: &str) -> Result<()> {
    let Records { manifest, payloads, .. } = records;
    let survey = Survey::of(summary, records, tasks);
    for kernels in summary.counts.kernels.keys() {
        let Kernels::Placed(lanes) = kernels else { continue };
        for (lane, func) in lanes.iter() {
            summary.meta.kernels.entry(func).or_default().core = Some(lane.kind());
        }
    }

    let counts = &summary.counts;
    summary.complete = !manifest.cut && manifest.losses.doubt_in(name).is_none();
    summary.stored_bytes = counts.payload_bytes.min(payloads.len);
    summary.lost.payloads = counts.lost_payloads();
    // Levels 2 and 3 have swapped meanings, so only the records tell them apart.
    let level = match manifest.level {
        Some(PARTIAL_LEVEL) => Some(Level::Partial),
        _ if counts.payloads(PayloadState::None) > survey.unknown_dtypes => {
            Some(Level::Hybrid(Selector::default()))
        }
        level => level.map(|_| Level::Full),
    };
    summary.meta.config = level.map(Into::into);

    let mut damage = manifest.damage(name);
    damage.extend(survey.past_end.describe(&shortfall(records)));
    damage.extend(survey.wrong_size.describe(&format!("{name} gives sizes that do not fit their shapes")));
    damage.into_iter().for_each(|message| summary.add_damage(message));
    if survey.unknown_dtypes > 0 {
        let records = text::count(survey.unknown_dtypes, "record");
        summary.warnings.push(format!("the values of {records} cannot be read: their dtype is unknown"));
    }
    summary.warnings.extend(payloads.all_zero(survey.end)?);
    Ok(())
}

/// Counts the records of a window that no execution could be given.
pub(super) fn add_uneven(summary: &mut Summary, tasks: &[TaskId], records: u64) {
    if tasks.is_empty() {
        return;
    }
    summary.lost.records += records;
    summary.add_damage(format!(
        "the records of {} ({}) do not divide among the window's executions, and are left out",
        text::count(tasks.len() as u64, "task"),
        text::list(tasks, 4)
    ));
}

/// Adds what the manifest says of all its `executions` together.
pub(super) fn add_manifest_warnings(
    summary: &mut Summary,
    manifest: &Manifest,
    name: &str,
    executions: usize,
) {
    let Summary { lost, warnings, .. } = summary;
    lost.records = lost.records.saturating_add(manifest.losses.records).saturating_add(manifest.unread());
    if executions == 1 {
        lost.payloads = lost.payloads.max(manifest.losses.payloads);
    }
    warnings.extend(manifest.miscount(name));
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

fn shortfall(Records { manifest, payloads, .. }: &Records) -> String {
    let name = file_name(&payloads.path);
    match &manifest.bin_file {
        Some(None) => "the manifest names no payload file".into(),
        _ if payloads.exists() => format!("{name} ends at byte {}, too early", payloads.len),
        _ => format!("{name} is missing"),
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
