//! A tape as a [`Source`].

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use argtape_abi::TaskId;
use argtape_abi::comm::Event;
use argtape_model::{Counts, Damage, Error, Progress, Record, Result, Run, Source, Summary, Task, TaskTable};
use parking_lot::Mutex;

use super::assemble::{self, RecordParts};
use super::batch_cache::BatchCache;
use super::gather::Gatherer;
use super::scan::scan;
use super::table::{Missing, Table, TableBuilder};
use crate::layout::chunk::{ChunkFile, HEADER_BYTES, Start, VERSION, kind, recognize};
use crate::layout::codec;
use crate::layout::entry::Entry;
use crate::layout::framing::Batch;
use crate::layout::index::ChunkRef;
use crate::layout::meta::MetaChunk;
use crate::layout::names::NameReader;
use crate::layout::recipe::{self, Recipe};
use crate::layout::summary::SummaryChunk;

const MAX_EXPECTED_TASKS: u64 = 1 << 22;
/// After this many look-ups through the index, loading every task is the cheaper way.
const INDEX_LOOKUPS: u32 = 256;

/// Opens a tape, whole, cut, damaged or still being written.
///
/// A closed tape costs only its summary. Any other is read through once.
pub fn open(path: &Path) -> Result<Run> {
    Tape::open(path).map(Run::new)
}

enum Batches {
    Indexed(Vec<ChunkRef>),
    Scanned(Vec<u64>),
}

struct Tape {
    path: PathBuf,
    file: ChunkFile,
    summary: Summary,
    batches: Batches,
    /// What the file's structure says; a damaged batch or a counted loss can make it more.
    missing: Missing,
    table: OnceLock<Table>,
    /// Held while the table loads, so that it loads once.
    loading: Mutex<()>,
    lookups: AtomicU32,
    cache: Mutex<BatchCache>,
    gatherer: Gatherer,
    damage_seen: Mutex<Vec<Damage>>,
}

impl Tape {
    fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(Error::io(path))?;
        let mut summary = Summary::default();
        summary.format = "tape";
        summary.checksums = true;
        match recognize(&file).map_err(Error::io(path))? {
            Start::Tape => {}
            Start::DamagedTape => {
                summary.damage.push(Damage::new("the file's header, bytes 0..16, is damaged"))
            }
            Start::NoTape => return Err(Error::invalid(path, "not a tape")),
            Start::OtherVersion(version) => {
                let reason = format!(
                    "a tape of format version {version}, but this argtape reads up to version {VERSION}; upgrade it"
                );
                return Err(Error::invalid(path, reason));
            }
        }
        let live = argtape_model::is_being_written(&file);
        let len = file.metadata().map_err(Error::io(path))?.len();
        let mut tape = Self {
            path: path.to_owned(),
            file: ChunkFile::new(file, len),
            summary,
            batches: Batches::Scanned(Vec::new()),
            missing: Missing::None,
            table: OnceLock::new(),
            loading: Mutex::new(()),
            lookups: AtomicU32::new(0),
            cache: Mutex::default(),
            gatherer: Gatherer::new(live),
            damage_seen: Mutex::default(),
        };
        if !tape.read_summary().map_err(Error::io(path))? {
            tracing::info!(path = %path.display(), "the tape has no usable index; reading it through");
            tape.rebuild(live)?;
        }
        tape.conclude(live);
        Ok(tape)
    }

    /// Reads the summary and index at the end of a closed tape; false unless every part is sound.
    fn read_summary(&mut self) -> io::Result<bool> {
        let end = self.file.read(self.file.len.saturating_sub(HEADER_BYTES + 8), kind::END)?;
        let Some(offset) = end.and_then(|body| body.try_into().ok()).map(u64::from_le_bytes) else {
            return Ok(false);
        };
        let Some(summary) = self.decoded::<SummaryChunk>(offset, kind::SUMMARY)? else { return Ok(false) };
        if !summary.has_every_total() {
            return Ok(false);
        }
        let Some(meta) = self.decoded::<MetaChunk>(summary.meta, kind::META)? else { return Ok(false) };
        meta.apply(&mut self.summary.meta);
        summary.apply(&mut self.summary);
        self.batches = Batches::Indexed(summary.pages);
        Ok(true)
    }

    fn decoded<T: serde::de::DeserializeOwned>(&self, offset: u64, kind: u32) -> io::Result<Option<T>> {
        Ok(self.file.read(offset, kind)?.and_then(|body| codec::decode(&body)))
    }

    fn rebuild(&mut self, live: bool) -> Result<()> {
        let mut found = scan(&self.file).map_err(Error::io(&self.path))?;
        self.missing = match (found.skipped, found.closed) {
            (true, _) => Missing::Any,
            (false, false) => Missing::TheLast,
            (false, true) => Missing::None,
        };
        if let Some(cut) = found.cut_at {
            if !live {
                found.damage.push(Damage::new(format!(
                    "the file ends at byte {}, inside the chunk that starts at byte {cut}",
                    self.file.len
                )));
            } else if self.may_be_pieces(cut)? {
                // That batch's pieces are on their way.
                found.batches.pop();
            }
        }
        self.batches = Batches::Scanned(found.batches);
        let table = self.table()?;
        let mut counts = Counts::default();
        for task in table.tasks.peek_all() {
            counts.add(&task, &self.records(task.id)?);
        }
        let mut summary = self.summary.clone();
        summary.damage.extend([found.damage, table.totals.damage.clone(), self.damage_seen()].concat());
        summary.lost.records = table.totals.lost_records;
        summary.lost.events = table.totals.lost_events;
        summary.waited = table.totals.waited;
        summary.complete = found.closed && found.summary.is_none_or(|summary| summary.complete);
        summary.stored_bytes = found.piece_bytes.min(counts.payload_bytes);
        summary.meta = found.meta;
        // A recorder puts them in its last meta only.
        if summary.meta.unconfirmed.is_empty() {
            summary.meta.unconfirmed = table.totals.unconfirmed.list();
        }
        summary.counts = counts;
        self.summary = summary;
        self.damage_seen.get_mut().clear();
        Ok(())
    }

    /// Whether the chunk at `offset` holds pieces, or has no whole header to tell.
    fn may_be_pieces(&self, offset: u64) -> Result<bool> {
        let header = self.file.header(offset).map_err(Error::io(&self.path))?;
        Ok(header.is_none_or(|header| header.kind == kind::PIECES))
    }

    fn conclude(&mut self, live: bool) {
        let summary = &mut self.summary;
        let path = self.path.display();
        summary.meta.sanitize();
        summary.lost.payloads = summary.counts.lost_payloads();
        if !summary.complete {
            let why = if live {
                "is still being recorded; this is the run so far"
            } else {
                "is incomplete: its run did not close it"
            };
            summary.warnings.push(format!("{path} {why}"));
        }
        if summary.meta.has_changed_buffer() {
            summary.warnings.push(format!(
                "{path} took a buffer once that then changed, so its records may not be what tasks read"
            ));
        }
        if let Some(first) = summary.damage.first() {
            summary.warnings.push(format!("{path} is damaged: {}", first.message));
        }
    }

    fn note_damage(&self, message: String) {
        let mut seen = self.damage_seen.lock();
        let damage = Damage::new(message);
        if seen.len() < 1000 && !seen.contains(&damage) {
            seen.push(damage);
        }
    }

    fn note_unreadable_entry(&self, batch: &Batch) {
        self.note_damage(format!(
            "the batch at byte {} has entries that cannot be read; if a later argtape wrote the tape, upgrade this one",
            batch.offset
        ));
    }

    fn read_batch(&self, offset: u64) -> Result<Option<Arc<Batch>>> {
        if let Some(batch) = self.cache.lock().get(offset) {
            return Ok(Some(batch));
        }
        let Some(body) = self.file.read(offset, kind::BATCH).map_err(Error::io(&self.path))? else {
            self.note_damage(format!(
                "the batch at byte {offset} fails its checksum; its records and events are lost"
            ));
            return Ok(None);
        };
        let batch = Arc::new(Batch { offset, body });
        self.cache.lock().insert(batch.clone());
        Ok(Some(batch))
    }

    /// The offsets of the batches that may tell of `task`, or of all.
    fn batch_offsets(&self, task: Option<TaskId>) -> io::Result<Vec<u64>> {
        let pages = match &self.batches {
            Batches::Scanned(offsets) => return Ok(offsets.clone()),
            Batches::Indexed(pages) => pages,
        };
        let wanted = |entry: &&ChunkRef| task.is_none_or(|task| entry.tasks.may_hold(task));
        let mut offsets = Vec::new();
        for page in pages.iter().filter(wanted) {
            match self.decoded::<Vec<ChunkRef>>(page.offset, kind::INDEX_PAGE)? {
                Some(batches) if (offsets.len() + batches.len()) as u64 <= self.file.len / HEADER_BYTES => {
                    offsets.extend(batches.iter().filter(wanted).map(|batch| batch.offset));
                }
                _ => {
                    let found = scan(&self.file)?;
                    if found.skipped {
                        for damage in found.damage {
                            self.note_damage(damage.message);
                        }
                    }
                    return Ok(found.batches);
                }
            }
        }
        offsets.sort_unstable();
        offsets.dedup();
        Ok(offsets)
    }

    fn table(&self) -> Result<&Table> {
        if let Some(table) = self.table.get() {
            return Ok(table);
        }
        let _loading = self.loading.lock();
        if let Some(table) = self.table.get() {
            return Ok(table);
        }
        // The summary is not trusted with more room than the file could fill.
        let tasks = self.summary.counts.tasks.min(self.file.len / HEADER_BYTES).min(MAX_EXPECTED_TASKS);
        let mut builder = TableBuilder::expecting(tasks as usize);
        for offset in self.batch_offsets(None).map_err(Error::io(&self.path))? {
            if let Some(batch) = self.read_batch(offset)?
                && !builder.add(&batch)
            {
                self.note_unreadable_entry(&batch);
            }
        }
        let missing = if self.damage_seen.lock().is_empty() { self.missing } else { Missing::Any };
        Ok(self.table.get_or_init(|| builder.finish(missing)))
    }

    /// The table, unless a look-up through the index is cheaper than loading it.
    fn table_if_worthwhile(&self) -> Result<Option<&Table>> {
        let through_index = self.table.get().is_none() && self.lookups.fetch_add(1, Relaxed) < INDEX_LOOKUPS;
        if through_index { Ok(None) } else { self.table().map(Some) }
    }

    /// Calls `visit` with entries of `task`, and where their batches' pieces start. Those of records and
    /// of calls are sure to come.
    fn entries(&self, task: TaskId, mut visit: impl FnMut(&Entry, u64)) -> Result<()> {
        let Some(table) = self.table_if_worthwhile()? else {
            return self
                .search(task, |batch, entries| entries.for_each(|it| visit(&it, batch.pieces_start())));
        };
        for (offset, start) in table.groups(task) {
            let Some(batch) = self.read_batch(offset)? else { continue };
            let entries = batch.entries_from(start);
            for entry in entries.take_while(|entry| !matches!(entry, Entry::Task(_))) {
                visit(&entry, batch.pieces_start());
            }
        }
        Ok(())
    }

    /// Goes through each batch that, by the index, may tell of `task`. `read` gets the task's entries there, and
    /// the strings that they may name.
    fn search(
        &self,
        task: TaskId,
        mut read: impl FnMut(&Batch, &mut dyn Iterator<Item = Entry>),
    ) -> Result<()> {
        for offset in self.batch_offsets(Some(task)).map_err(Error::io(&self.path))? {
            let Some(batch) = self.read_batch(offset)? else { continue };
            let mut entries = batch.entries();
            let mut is_ours = false;
            let is_wanted = |entry: &Entry| {
                if let Entry::Task(id) = *entry {
                    is_ours = id == task.0;
                }
                is_ours || matches!(entry, Entry::Text { .. })
            };
            read(&batch, &mut entries.by_ref().filter(is_wanted));
            if entries.skipped_needed() {
                self.note_unreadable_entry(&batch);
            }
        }
        Ok(())
    }

    fn search_task(&self, id: TaskId) -> Result<Option<Task>> {
        let mut task = None;
        let mut more_deps = Vec::new();
        let mut has_joins = false;
        let mut names = NameReader::default();
        self.search(id, |_, entries| {
            names.start_batch();
            for entry in entries {
                if let Entry::Text { number, text } = &entry {
                    names.define(*number, text);
                    continue;
                }
                has_joins |= matches!(entry, Entry::Waits(_));
                let task = task.get_or_insert_with(|| Task::new(id));
                assemble::apply(task, &entry, &mut names, &mut more_deps);
            }
        })?;
        // Their members lie with other tasks.
        if has_joins {
            return Ok(self.table()?.task(id));
        }
        if let Some(task) = &mut task {
            assemble::add_deps(task, &more_deps);
        }
        Ok(task)
    }

    /// Reads a piece of any form; false if the file does not hold it. Only a gathered one is checked here.
    fn fill(&self, offset: u64, piece: &mut [u8]) -> io::Result<bool> {
        let Some(trailer) = recipe::trailer_of(offset) else { return self.file.fill(offset, piece) };
        match Recipe::read(&self.file, trailer)? {
            Some((Recipe::Patch(stretches), start)) => recipe::patch(&self.file, &stretches, start, piece),
            Some((Recipe::Gather(gather), _)) => self.gatherer.read(&self.file, &gather, piece),
            None => Ok(false),
        }
    }
}

impl Source for Tape {
    fn path(&self) -> &Path {
        &self.path
    }

    fn summary(&self) -> &Summary {
        &self.summary
    }

    fn tasks(&self) -> Result<Arc<TaskTable>> {
        Ok(self.table()?.tasks.clone())
    }

    fn task(&self, id: TaskId) -> Result<Option<Task>> {
        if let Some(table) = self.table_if_worthwhile()? {
            return Ok(table.task(id));
        }
        let task = self.search_task(id)?;
        let in_doubt = self.summary.lost.events > 0 || !self.damage_seen.lock().is_empty();
        Ok(if in_doubt { self.table()?.task(id) } else { task })
    }

    fn records(&self, id: TaskId) -> Result<Vec<Record>> {
        let mut parts = RecordParts::new(id, self.file.len);
        self.entries(id, |entry, pieces_at| parts.apply(entry, pieces_at))?;
        Ok(parts.finish())
    }

    fn comm_events(&self, id: TaskId) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        self.entries(id, |entry, _| {
            if let Entry::Comm(codes) = *entry {
                events.push(codes.into());
            }
        })?;
        Ok(events)
    }

    fn read_at(&self, offset: u64, piece: &mut [u8]) -> Result<()> {
        if self.fill(offset, piece).map_err(Error::io(&self.path))? {
            return Ok(());
        }
        let place = self.place_of(offset);
        let end = recipe::end_of(offset, piece.len());
        let why = if end > self.file.len { "lies past the end of the file" } else { "is damaged" };
        Err(Error::damaged(&self.path, format!("the payload {place} {why}")))
    }

    fn parts(&self, offset: u64, len: usize) -> Result<Option<Vec<Range<u64>>>> {
        recipe::parts_of(&self.file, offset, len).map_err(Error::io(&self.path))
    }

    fn place_of(&self, offset: u64) -> String {
        match recipe::trailer_of(offset) {
            Some(trailer) => format!("listed at byte {trailer}"),
            None => format!("at byte {offset}"),
        }
    }

    fn verify_structure(&self, _progress: &Progress) -> Result<Vec<Damage>> {
        if matches!(self.batches, Batches::Scanned(_)) {
            return Ok(Vec::new());
        }
        self.table()?;
        let mut damage = scan(&self.file).map_err(Error::io(&self.path))?.damage;
        damage.extend(self.damage_seen());
        Ok(damage)
    }

    fn damage_seen(&self) -> Vec<Damage> {
        self.damage_seen.lock().clone()
    }
}
