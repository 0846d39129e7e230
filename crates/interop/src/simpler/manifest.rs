//! Reading a manifest, as far as it can be read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use argtape_abi::TaskId;
use argtape_model::{Error, Result, text};

use super::entry::Entry;
use super::executions::{Execution, MAX_EXECUTIONS};
use super::fields::Number;
use super::json::{Fault, Json};
use super::losses::Losses;
use super::row::{KernelHint, Layouts};

/// The one level whose number has kept its meaning.
pub(super) const PARTIAL_LEVEL: u64 = 1;
/// A file that has this many unreadable records, and more of them than readable ones, is refused.
const MAX_UNREADABLE: u64 = 1000;

#[derive(Debug, Default)]
pub(super) struct Manifest {
    /// By `run_epoch`, until they are taken.
    epochs: BTreeMap<Option<u64>, Execution>,
    /// How many records were read, and the last one's task.
    kept: u64,
    last_task: Option<TaskId>,
    pub(super) layouts: Layouts,
    /// `None` without the key, `Some(None)` for a dump that has no payload file.
    pub(super) bin_file: Option<Option<String>>,
    pub(super) level: Option<u64>,
    pub(super) losses: Losses,
    /// It holds every execution of a recorded graph.
    pub(super) is_window: bool,
    /// The tasks with a func id past the limit.
    pub(super) nameless: BTreeSet<TaskId>,
    /// How many records the writer meant to list.
    total: Option<u64>,
    has_records: bool,
    /// Our own addition: the writer did not repeat records once a block.
    repeats_mislead: bool,
    /// The file ends before its last brace.
    pub(super) cut: bool,
    unreadable: u64,
    first_unreadable: Option<String>,
}

impl Manifest {
    /// The manifest, and its records for each execution; there is at least one.
    pub(super) fn read(path: &Path) -> Result<(Self, Vec<Execution>)> {
        let mut json = Json::open(path)?;
        match json.peek() {
            Ok(b'{') => {}
            Ok(_) => return Err(Error::invalid(path, "neither a tape nor the manifest of a simpler dump")),
            Err(Fault::Cut) => return Err(Error::invalid(path, "the file is empty")),
            Err(fault) => return Err(json.error(path, fault)),
        }
        let mut manifest = Self::default();
        match json.object(|json, key| manifest.member(json, key)) {
            Ok(()) => {}
            Err(Fault::Cut) if manifest.has_records => manifest.cut = true,
            // What follows a damaged record can be out of step to the end; the records before it stand.
            Err(Fault::Malformed(_)) if manifest.kept > 0 => manifest.cut = true,
            Err(fault) => return Err(json.error(path, fault)),
        }
        if !manifest.has_records {
            return Err(Error::invalid(path, "not the manifest of a simpler dump: it has no `args` array"));
        }
        if manifest.kept == 0
            && let Some(first) = &manifest.first_unreadable
        {
            return Err(Error::invalid(path, format_args!("no record can be read; {first}")));
        }
        manifest.layouts.finish();
        if manifest.is_window {
            manifest.losses.expect_no_counts();
        }
        let mut executions = Vec::new();
        for mut epoch in std::mem::take(&mut manifest.epochs).into_values() {
            epoch.sort();
            let count = if manifest.is_window { epoch.count_in_window() } else { 1 };
            if executions.len() + count > MAX_EXECUTIONS {
                return Err(Error::invalid(path, too_many()));
            }
            if manifest.is_window {
                executions.extend(epoch.split_window(count));
            } else {
                executions.push(epoch);
            }
        }
        if executions.is_empty() {
            executions.push(Execution::default());
        }
        Ok((manifest, executions))
    }

    fn member(&mut self, json: &mut Json, key: &str) -> Result<(), Fault> {
        let number = |json: &mut Json| Ok::<_, Fault>(json.value::<Option<Number>>()?.map(|number| number.0));
        match key {
            "args" | "tensors" if !self.has_records => {
                json.expect(b'[')?;
                self.has_records = true;
                while json.more(b']')? {
                    self.record(json)?;
                }
            }
            "bin_file" => self.bin_file = Some(json.value()?),
            "bin_format" => json.object(check_format)?,
            "dump_args_level" => self.level = number(json)?,
            "repeats_are_blocks" => self.repeats_mislead = !json.value::<bool>()?,
            "recorded_window" => self.is_window = json.value::<Option<bool>>()? == Some(true),
            "total_args" | "total_tensors" => self.total = number(json)?,
            _ => self.losses.member(json, key)?,
        }
        Ok(())
    }

    fn record(&mut self, json: &mut Json) -> Result<(), Fault> {
        let number = self.kept + self.unreadable;
        let start = json.position();
        let entry = json.record::<Entry>();
        let parsed = entry.is_ok();
        let reason = match entry.and_then(|entry| self.keep(&entry)) {
            Err(Fault::Malformed(reason)) => reason,
            Err(Fault::Refused(reason)) => return Err(Fault::Refused(format!("record {number}: {reason}"))),
            other => return other,
        };
        self.unreadable += 1;
        let first = self
            .first_unreadable
            .get_or_insert_with(|| format!("record {number}, at byte {start}: {reason}"));
        if self.unreadable >= MAX_UNREADABLE.max(self.kept) {
            return Err(Fault::Refused(format!("most records cannot be read; {first}")));
        }
        if parsed { Ok(()) } else { json.abandon_record() }
    }

    fn keep(&mut self, entry: &Entry) -> Result<(), Fault> {
        let hint = entry.kernels()?;
        let row = entry.row(&mut self.layouts)?;
        if hint.is_none() {
            self.nameless.insert(row.task);
        }
        let lacks_bytes = row.tensor().is_some_and(|tensor| tensor.bin_size == 0);
        for (key, value) in &entry.unknown {
            self.losses.unknown_key(key, value, lacks_bytes);
        }
        let epoch = entry.run_epoch.map(|number| number.0);
        let execution = self.epochs.entry(epoch).or_default();
        execution.epoch = epoch;
        execution.push(row, hint.unwrap_or(KernelHint::Nothing));
        self.kept += 1;
        self.last_task = Some(row.task);
        if self.epochs.len() > MAX_EXECUTIONS {
            return Err(Fault::Refused(too_many()));
        }
        Ok(())
    }

    /// Records that the writer had and that cannot be read from the file.
    pub(super) fn unread(&self) -> u64 {
        if !self.cut {
            return self.unreadable;
        }
        self.total.unwrap_or(0).saturating_sub(self.kept).max(self.unreadable)
    }

    /// Whether counting a record's repeats gives its task's block count: not if any could be missing.
    pub(super) fn repeats_are_blocks(&self) -> bool {
        !self.repeats_mislead && !self.may_lack_records()
    }

    pub(super) fn may_lack_records(&self) -> bool {
        self.cut || self.unreadable > 0 || self.losses.may_lack_records()
    }

    /// What is wrong with the file, whose name is `name`.
    pub(super) fn damage(&self, name: &str) -> Vec<String> {
        let mut damage = Vec::new();
        if self.cut {
            let read = self.kept;
            let total = self.total.map(|total| format!(" of its {total}")).unwrap_or_default();
            let last = self.last_task.map(|task| format!(", and task {task} may lack some"));
            damage.push(format!(
                "{name} is cut short: {read}{total} records are whole; any after them are lost{}",
                last.unwrap_or_default()
            ));
        }
        if let Some(first) = &self.first_unreadable {
            let records = text::count(self.unreadable, "record");
            damage.push(format!("{records} of {name} cannot be read; the first is {first}"));
        }
        damage.extend(self.losses.doubt_in(name));
        damage
    }

    /// A remark if the file is whole and its own count is not what it lists.
    pub(super) fn miscount(&self, name: &str) -> Option<String> {
        let listed = self.kept + self.unreadable;
        let total = self.total?;
        if self.cut || self.unreadable > 0 || total == listed {
            return None;
        }
        Some(format!("{name} counts {total} records and lists {listed}: it was changed after it was written"))
    }
}

fn too_many() -> String {
    format!("it holds more executions than the limit of {MAX_EXECUTIONS}")
}

fn check_format(json: &mut Json, key: &str) -> Result<(), Fault> {
    let known = match key {
        "type" => "logical_contiguous",
        "byte_order" => "little_endian",
        _ => return json.skip(),
    };
    match json.value::<String>()? {
        found if found.eq_ignore_ascii_case(known) => Ok(()),
        found => Err(Fault::Refused(format!(
            "`bin_format` has {key} `{}`; only `{known}` can be read",
            text::name(&found)
        ))),
    }
}
