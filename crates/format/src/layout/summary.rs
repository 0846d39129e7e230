//! The body of the summary chunk: a closed tape's totals, and where its index is. The order of fields is the
//! format: only append.

use std::time::Duration;

use argtape_model::{Counts, Damage, KernelCounts, Summary, text};
use serde::{Deserialize, Serialize};

use super::entry::KernelCodes;
use super::index::ChunkRef;
use super::sections::Sections;

/// The tag of the section with the operators.
const OPERATORS: u64 = 1;
/// Operators whose names take more than this are left out of the summary, which must fit a chunk.
const MAX_OPERATOR_BYTES: usize = 1 << 20;

/// `None` if there are too many.
type OperatorTotals = Option<Vec<(String, Totals)>>;

#[derive(Serialize, Deserialize)]
pub(crate) struct SummaryChunk {
    /// The offset of a meta chunk that builds on no other.
    pub meta: u64,
    pub pages: Vec<ChunkRef>,
    pub complete: bool,
    tasks: u64,
    records: u64,
    payload_bytes: u64,
    stored_bytes: u64,
    unfinished: u64,
    payloads: [u64; 7],
    kernels: Vec<(KernelCodes, Totals)>,
    replayable_ids: Vec<(u64, u64)>,
    lost_records: u64,
    lost_events: u64,
    waited_ns: u64,
    damage: Vec<String>,
    sections: Sections,
}

/// Tasks, replayable tasks and nanoseconds.
type Totals = [u64; 3];

fn totals(counts: &KernelCounts) -> Totals {
    [counts.tasks, counts.replayable, counts.nanoseconds]
}

fn counts_of([tasks, replayable, nanoseconds]: Totals) -> KernelCounts {
    KernelCounts::new(tasks, replayable, nanoseconds)
}

fn operator_totals(counts: &Counts) -> OperatorTotals {
    let bytes: usize = counts.operators.keys().map(|name| name.len()).sum();
    if bytes > MAX_OPERATOR_BYTES {
        return None;
    }
    Some(counts.operators.iter().map(|(name, counts)| (name.to_string(), totals(counts))).collect())
}

impl SummaryChunk {
    pub fn of(summary: &Summary, meta: u64, pages: Vec<ChunkRef>) -> Self {
        let counts = &summary.counts;
        let kernels = counts.kernels.iter().map(|(&kernels, counts)| (kernels.into(), totals(counts)));
        let mut sections = Sections::default();
        if !counts.operators.is_empty() {
            sections.add(OPERATORS, &operator_totals(counts));
        }
        Self {
            sections,
            meta,
            pages,
            complete: summary.complete,
            tasks: counts.tasks,
            records: counts.records,
            payload_bytes: counts.payload_bytes,
            stored_bytes: summary.stored_bytes,
            unfinished: counts.unfinished,
            payloads: counts.payloads,
            kernels: kernels.collect(),
            replayable_ids: counts.replayable_ids().map(|(first, last)| (first.0, last.0)).collect(),
            lost_records: summary.lost.records,
            lost_events: summary.lost.events,
            waited_ns: summary.waited.as_nanos() as u64,
            damage: summary.damage.iter().map(|damage| damage.message.clone()).collect(),
        }
    }

    fn operators(&self) -> OperatorTotals {
        self.sections.get(OPERATORS).unwrap_or(Some(Vec::new()))
    }

    /// If not, the totals come from reading the tape through.
    pub fn has_every_total(&self) -> bool {
        self.operators().is_some()
    }

    pub fn apply(&self, summary: &mut Summary) {
        let operators = self.operators().into_iter().flatten();
        let operators = operators.map(|(name, totals)| (text::name(&name).into(), counts_of(totals)));
        let kernels = self.kernels.iter().map(|&(kernels, totals)| (kernels.into(), counts_of(totals)));
        let ids = self.replayable_ids.iter().map(|&(first, last)| first..=last).filter(|ids| !ids.is_empty());
        summary.counts.tasks = self.tasks;
        summary.counts.records = self.records;
        summary.counts.payload_bytes = self.payload_bytes;
        summary.counts.unfinished = self.unfinished;
        summary.counts.kernels = kernels.collect();
        summary.counts.operators = operators.collect();
        summary.counts.payloads = self.payloads;
        summary.counts.replayable_ids = ids.collect();
        summary.complete = self.complete;
        summary.stored_bytes = self.stored_bytes;
        summary.lost.records = self.lost_records;
        summary.lost.events = self.lost_events;
        summary.waited = Duration::from_nanos(self.waited_ns);
        summary.damage.extend(self.damage.iter().map(|message| Damage::new(text::name(message))));
    }
}
