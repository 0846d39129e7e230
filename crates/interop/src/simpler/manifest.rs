//! Reading a manifest, as far as it can be read.

use std::path::Path;

use argtape_abi::TaskId;
use argtape_model::{Error, Result, text};

use super::fields::Number;
use super::json::{Fault, Json};
use super::row::{Entry, KernelClue, Layouts, Row};

/// A file that has this many unreadable records, and more of them than readable ones, is refused.
const MAX_UNREADABLE: u64 = 1000;

#[derive(Debug, Default)]
pub(super) struct Manifest {
    /// By task, stage and slot; repeats stay in the file's order.
    pub(super) rows: Vec<Row>,
    pub(super) layouts: Layouts,
    /// By task.
    pub(super) kernels: Vec<(TaskId, KernelClue)>,
    /// `None` without the key, `Some(None)` for a dump that has no payload file.
    pub(super) bin_file: Option<Option<String>>,
    pub(super) level: Option<u64>,
    pub(super) dropped: u64,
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
    pub(super) fn read(path: &Path) -> Result<Self> {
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
            Err(Fault::Malformed(_)) if !manifest.rows.is_empty() => manifest.cut = true,
            Err(fault) => return Err(json.error(path, fault)),
        }
        if !manifest.has_records {
            return Err(Error::invalid(path, "not the manifest of a simpler dump: it has no `args` array"));
        }
        if let Some(first) = manifest.first_unreadable.as_ref().filter(|_| manifest.rows.is_empty()) {
            return Err(Error::invalid(path, format_args!("no record can be read; {first}")));
        }
        let order = |row: &Row| (row.task, row.stage, row.slot);
        if !manifest.rows.is_sorted_by_key(order) {
            manifest.rows.sort_by_key(order);
            manifest.kernels.sort_by_key(|&(task, _)| task);
        }
        manifest.rows.shrink_to_fit();
        manifest.layouts.finish();
        Ok(manifest)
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
            "dropped_records" => self.dropped = number(json)?.unwrap_or(0),
            "total_args" | "total_tensors" => self.total = number(json)?,
            _ => json.skip()?,
        }
        Ok(())
    }

    fn record(&mut self, json: &mut Json) -> Result<(), Fault> {
        let (number, start) = (self.rows.len() as u64 + self.unreadable, json.position());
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
        if self.unreadable >= MAX_UNREADABLE.max(self.rows.len() as u64) {
            return Err(Fault::Refused(format!("most records cannot be read; {first}")));
        }
        if parsed { Ok(()) } else { json.abandon_record() }
    }

    fn keep(&mut self, entry: &Entry) -> Result<(), Fault> {
        let kernels = (entry.task(), entry.kernels()?);
        self.rows.push(entry.row(&mut self.layouts)?);
        if self.kernels.last() != Some(&kernels) {
            self.kernels.push(kernels);
        }
        Ok(())
    }

    /// Records that the writer had and that cannot be read from the file.
    pub(super) fn unread(&self) -> u64 {
        if !self.cut {
            return self.unreadable;
        }
        self.total.unwrap_or(0).saturating_sub(self.rows.len() as u64).max(self.unreadable)
    }

    /// Whether counting a record's repeats gives its task's block count: not if any could be missing.
    pub(super) fn repeats_are_blocks(&self) -> bool {
        !self.repeats_mislead && !self.cut && self.dropped == 0 && self.unreadable == 0
    }

    /// What is wrong with the file, whose name is `name`.
    pub(super) fn damage(&self, name: &str) -> Vec<String> {
        let mut damage = Vec::new();
        if self.cut {
            let read = self.rows.len();
            let total = self.total.map(|total| format!(" of its {total}")).unwrap_or_default();
            let last = self.rows.last().map(|row| format!(", and task {} may lack some", row.task));
            damage.push(format!(
                "{name} is cut short: {read}{total} records are whole; any after them are lost{}",
                last.unwrap_or_default()
            ));
        }
        if let Some(first) = &self.first_unreadable {
            let records = text::count(self.unreadable, "record");
            damage.push(format!("{records} of {name} cannot be read; the first is {first}"));
        }
        damage
    }

    /// A remark if the file is whole and its own count is not what it lists.
    pub(super) fn miscount(&self, name: &str) -> Option<String> {
        let listed = self.rows.len() as u64 + self.unreadable;
        let total = self.total.filter(|&total| !self.cut && self.unreadable == 0 && total != listed)?;
        Some(format!("{name} counts {total} records and lists {listed}: it was changed after it was written"))
    }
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
