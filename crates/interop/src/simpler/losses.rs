//! What a manifest says of the records that it lacks, also under keys that this release does not know.

use std::collections::BTreeSet;

use argtape_model::text;
use serde_json::Value;

use super::fields::Number;
use super::json::{Fault, Json};

/// Beginnings of words. An unknown key with one of them tells of a loss unless its value is zero, false or empty.
const LOSS_WORDS: &[&str] = &[
    "abandon",
    "abort",
    "corrupt",
    "damage",
    "discard",
    "drop",
    "error",
    "evict",
    "exhaust",
    "fail",
    "incomplete",
    "invalid",
    "loss",
    "lost",
    "missed",
    "missing",
    "omit",
    "overflow",
    "overrun",
    "overwrit",
    "partial",
    "reject",
    "sampled",
    "skip",
    "stale",
    "torn",
    "trunc",
    "unknown",
    "unread",
    "unwritten",
];
/// An unknown key with one of these tells of a loss when it is false.
const WHOLE_WORDS: &[&str] =
    &["captured", "complete", "flushed", "intact", "ok", "success", "valid", "whole", "written"];
/// Objects under an unknown key are searched this deep.
const MAX_DEPTH: usize = 4;
const MAX_DOUBTS: usize = 4;

#[derive(Debug, Clone, Default)]
pub(super) struct Losses {
    /// Records that the device dropped or the host discarded.
    pub(super) records: u64,
    /// Payloads that the host discarded.
    pub(super) payloads: u64,
    /// The writer could not count what it lost.
    is_uncounted: bool,
    /// Keys and their values that tell of a loss, or may.
    doubts: BTreeSet<String>,
}

impl Losses {
    /// Reads the value of a key of the manifest's head that says nothing of the records' layout.
    pub(super) fn member(&mut self, json: &mut Json, key: &str) -> Result<(), Fault> {
        match key {
            "dropped_records" | "metadata_discarded_records" => match json.value::<Option<Number>>()? {
                Some(Number(records)) => self.records = self.records.saturating_add(records),
                None => self.is_uncounted = true,
            },
            "host_discarded_args" => self.payloads = json.value::<Option<Number>>()?.unwrap_or_default().0,
            "counts_unknown" => self.is_uncounted |= is_set(&json.value()?),
            "dropped_records_complete" => self.is_uncounted |= !is_set(&json.value()?),
            "collection_verdict" => match json.value::<Value>()? {
                Value::Null => {}
                Value::String(verdict)
                    if matches!(&*verdict.to_ascii_lowercase(), "published" | "published_empty") => {}
                Value::String(verdict) if verdict.to_ascii_lowercase().ends_with("counts_unknown") => {
                    self.is_uncounted = true
                }
                verdict => self.doubt(key, &verdict),
            },
            // Each record has a flag for these.
            "dropped_overwrite" | "truncated_args" | "truncated_tensors" => json.skip()?,
            _ => self.unknown_member(json, key, MAX_DEPTH)?,
        }
        Ok(())
    }

    fn unknown_member(&mut self, json: &mut Json, key: &str, depth: usize) -> Result<(), Fault> {
        match json.peek()? {
            b'{' if depth == 0 => json.skip(),
            b'{' => json.object(|json, inner| {
                self.unknown_member(json, &text::name(&format!("{key}.{inner}")), depth - 1)
            }),
            b'[' => {
                let mut entries = 0u64;
                json.array(|json| json.skip().map(|()| entries += 1))?;
                self.unknown_key(key, &entries.into(), false);
                Ok(())
            }
            _ => json.value().map(|value| self.unknown_key(key, &value, false)),
        }
    }

    /// Notes a key that this release does not know, if it may mean loss. On a tensor's record that `lacks_bytes`,
    /// any flag may be the reason.
    pub(super) fn unknown_key(&mut self, key: &str, value: &Value, lacks_bytes: bool) {
        let lower = key.to_ascii_lowercase();
        let words = || lower.split(|c: char| !c.is_ascii_alphabetic());
        let names_loss = words().any(|word| LOSS_WORDS.iter().any(|start| word.starts_with(start)));
        let names_wholeness = words().any(|word| WHOLE_WORDS.contains(&word));
        let may_mean_loss = match value {
            Value::Bool(flag) if names_wholeness && !names_loss => !flag,
            Value::Bool(true) if lacks_bytes => true,
            value => names_loss && is_set(value),
        };
        if may_mean_loss {
            self.doubt(key, value);
        }
    }

    fn doubt(&mut self, key: &str, value: &Value) {
        if self.doubts.len() < MAX_DOUBTS {
            self.doubts.insert(format!("`{}`", text::name(&format!("{key}: {value}"))));
        }
    }

    /// A recorded window never counts its losses, so there that says nothing about this run.
    pub(super) fn expect_no_counts(&mut self) {
        self.is_uncounted = false;
    }

    /// Why the manifest `name` cannot be taken for whole, whatever its counts say.
    pub(super) fn doubt_in(&self, name: &str) -> Option<String> {
        if !self.doubts.is_empty() {
            let keys = text::list(&self.doubts, MAX_DOUBTS);
            return Some(format!("{name} has {keys}, so it may lack more than is counted"));
        }
        self.is_uncounted
            .then(|| format!("{name} says that its losses could not be counted, so it may lack records"))
    }

    pub(super) fn may_lack_records(&self) -> bool {
        self.records > 0 || self.is_uncounted || !self.doubts.is_empty()
    }
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !matches!(&*text.to_ascii_lowercase(), "" | "0" | "false" | "no" | "none"),
        Value::Array(items) => !items.is_empty(),
        Value::Object(members) => !members.is_empty(),
    }
}
