//! A tape as a [`Source`].

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use argtape_abi::TaskId;
use argtape_abi::comm::Event;
use parking_lot::Mutex;

use super::assemble::{RecordParts, TaskParts};
use super::chunk::{ChunkFile, HEADER_BYTES, Start, VERSION, kind, recognize};
use super::entry::Entry;
use super::index::{BatchRef, PageRef};
use super::scan::scan;
use super::table::{Missing, Table, TableBuilder};
use super::wire::{MetaChunk, SummaryChunk};
use super::{codec, create};
use crate::{Counts, Damage, Error, Progress, Record, Result, Run, Source, Summary, Task, TaskTable};

const CACHE_BYTES: usize = 16 << 20;
/// After this many look-ups through the index, loading every task is the cheaper way.
const INDEX_LOOKUPS: u32 = 256;

/// Opens a tape, whole, cut, damaged or still being written.
///
/// A closed tape costs only its summary. Any other is read through once.
pub fn open(path: &Path) -> Result<Run> {
    Tape::open(path).map(Run::new)
}

enum Batches {
    Indexed(Vec<PageRef>),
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
    cache: Mutex<Cache>,
    damage_seen: Mutex<Vec<Damage>>,
}

/// Checked batch bodies; the oldest goes first.
#[derive(Default)]
struct Cache {
    bodies: HashMap<u64, Arc<Vec<u8>>>,
    order: VecDeque<u64>,
    bytes: usize,
}

impl Cache {
    fn insert(&mut self, offset: u64, body: Arc<Vec<u8>>) {
        self.bytes += body.len();
        match self.bodies.insert(offset, body) {
            Some(same) => self.bytes -= same.len(),
            None => self.order.push_back(offset),
        }
        while self.bytes > CACHE_BYTES
            && let Some(oldest) = self.order.pop_front()
        {
            self.bytes -= self.bodies.remove(&oldest).map_or(0, |body| body.len());
        }
    }
}

impl Tape {
    fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(Error::io(path))?;
        let mut summary = Summary { format: "tape", checksums: true, ..Summary::default() };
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
        let live = create::is_being_written(&file);
        let len = file.metadata().map_err(Error::io(path))?.len();
        let mut tape = Self {
            path: path.to_owned(),
            file: ChunkFile { file, len },
            summary,
            batches: Batches::Scanned(Vec::new()),
            missing: Missing::None,
            table: OnceLock::new(),
            loading: Mutex::new(()),
            lookups: AtomicU32::new(0),
            cache: Mutex::default(),
            damage_seen: Mutex::default(),
        };
        if tape.read_summary().map_err(Error::io(path))?.is_none() {
            tracing::info!(path = %path.display(), "the tape has no usable index; reading it through");
            tape.rebuild(live)?;
        }
        tape.conclude(live);
        Ok(tape)
    }

    /// Takes the short cut at the end of a closed tape, if every part of it is sound.
    fn read_summary(&mut self) -> io::Result<Option<()>> {
        let end = self.file.read(self.file.len.saturating_sub(HEADER_BYTES + 8), kind::END)?;
        let Some(offset) = end.and_then(|body| body.try_into().ok()).map(u64::from_le_bytes) else {
            return Ok(None);
        };
        let Some(summary) = self.decoded::<SummaryChunk>(offset, kind::SUMMARY)? else { return Ok(None) };
        let Some(meta) = self.decoded::<MetaChunk>(summary.meta, kind::META)? else { return Ok(None) };
        meta.apply(&mut self.summary.meta);
        summary.apply(&mut self.summary);
        self.batches = Batches::Indexed(summary.pages);
        Ok(Some(()))
    }

    fn decoded<T: serde::de::DeserializeOwned>(&self, offset: u64, kind: u32) -> io::Result<Option<T>> {
        Ok(self.file.read(offset, kind)?.and_then(|body| codec::decode(&mut &body[..])))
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
            } else if self
                .file
                .header(cut)
                .map_err(Error::io(&self.path))?
                .is_none_or(|header| header.kind == kind::PIECES)
            {
                // That batch's pieces are on their way.
                found.batches.pop();
            }
        }
        self.batches = Batches::Scanned(found.batches);
        let table = self.table()?;
        let mut counts = Counts::default();
        for task in table.tasks.iter() {
            counts.add(task, &self.records(task.id)?);
        }
        let mut summary = self.summary.clone();
        summary
            .damage
            .extend(found.damage.into_iter().chain(table.totals.damage.clone()).chain(self.damage_seen()));
        (summary.lost.records, summary.lost.events) = (table.totals.lost_records, table.totals.lost_events);
        summary.waited = table.totals.waited;
        summary.complete = found.closed && found.summary.is_none_or(|summary| summary.complete);
        summary.stored_bytes = found.piece_bytes.min(counts.payload_bytes);
        self.summary = Summary { meta: found.meta, counts, ..summary };
        self.damage_seen.get_mut().clear();
        Ok(())
    }

    fn conclude(&mut self, live: bool) {
        let (summary, path) = (&mut self.summary, self.path.display());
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
        if let Some(first) = summary.damage.first() {
            summary.warnings.push(format!("{path} is damaged: {}", first.message));
        }
    }

    fn note_damage(&self, message: String) {
        let (mut seen, damage) = (self.damage_seen.lock(), Damage::new(message));
        if seen.len() < 1000 && !seen.contains(&damage) {
            seen.push(damage);
        }
    }

    fn read_batch(&self, offset: u64) -> Result<Option<Arc<Vec<u8>>>> {
        if let Some(body) = self.cache.lock().bodies.get(&offset) {
            return Ok(Some(body.clone()));
        }
        let body = self.file.read(offset, kind::BATCH).map_err(Error::io(&self.path))?.map(Arc::new);
        match &body {
            Some(body) => self.cache.lock().insert(offset, body.clone()),
            None => self.note_damage(format!(
                "the batch at byte {offset} fails its checksum; its records and events are lost"
            )),
        }
        Ok(body)
    }

    /// The offsets of the batches that may tell of `task`, or of all.
    fn batch_offsets(&self, task: Option<TaskId>) -> io::Result<Vec<u64>> {
        let pages = match &self.batches {
            Batches::Scanned(offsets) => return Ok(offsets.clone()),
            Batches::Indexed(pages) => pages,
        };
        let wanted = |entry: &&PageRef| task.is_none_or(|task| entry.tasks.may_hold(task));
        let mut offsets = Vec::new();
        for page in pages.iter().filter(wanted) {
            match self.decoded::<Vec<BatchRef>>(page.offset, kind::INDEX_PAGE)? {
                Some(batches) if (offsets.len() + batches.len()) as u64 <= self.file.len / HEADER_BYTES => {
                    offsets.extend(batches.iter().filter(wanted).map(|batch| batch.offset));
                }
                _ => {
                    let found = scan(&self.file)?;
                    found
                        .damage
                        .into_iter()
                        .filter(|_| found.skipped)
                        .for_each(|damage| self.note_damage(damage.message));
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
        let mut builder = TableBuilder::default();
        for offset in self.batch_offsets(None).map_err(Error::io(&self.path))? {
            if self.read_batch(offset)?.is_some_and(|body| !builder.add(offset, &body)) {
                self.note_damage(format!(
                    "the batch at byte {offset} has an entry that cannot be read; the rest of it is lost"
                ));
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

    /// As [`Tape::search`], by the cheaper way. Entries of records and of calls are sure to come.
    fn entries(&self, task: TaskId, mut visit: impl FnMut(&Entry, u64)) -> Result<()> {
        let Some(table) = self.table_if_worthwhile()? else { return self.search(task, visit) };
        for group in table.groups(task) {
            let Some(body) = self.read_batch(group.batch)? else { continue };
            let mut rest = body.get(group.start as usize..).unwrap_or_default();
            while let Some(entry) = codec::decode(&mut rest).filter(|entry| !matches!(entry, Entry::Task(_)))
            {
                visit(&entry, pieces_start(group.batch, &body));
            }
        }
        Ok(())
    }

    /// Calls `visit` with each entry of `task`, found through the index, and where its batch's pieces start.
    fn search(&self, task: TaskId, mut visit: impl FnMut(&Entry, u64)) -> Result<()> {
        for offset in self.batch_offsets(Some(task)).map_err(Error::io(&self.path))? {
            let Some(body) = self.read_batch(offset)? else { continue };
            let (mut rest, mut ours) = (&body[..], false);
            while let Some(entry) = codec::decode(&mut rest) {
                if let Entry::Task(id) = entry {
                    ours = id == task.0;
                }
                if ours {
                    visit(&entry, pieces_start(offset, &body));
                }
            }
        }
        Ok(())
    }
}

fn pieces_start(batch: u64, body: &[u8]) -> u64 {
    batch + 2 * HEADER_BYTES + body.len() as u64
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
            return Ok(table.tasks.find(id).cloned());
        }
        let mut parts = None;
        self.search(id, |entry, _| parts.get_or_insert_with(|| TaskParts::new(id)).apply(entry))?;
        let task = parts.map(TaskParts::finish);
        let in_doubt = self.summary.lost.events > 0 || !self.damage_seen.lock().is_empty();
        Ok(if in_doubt { self.table()?.tasks.find(id).cloned() } else { task })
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
        if self.file.fill(offset, piece).map_err(Error::io(&self.path))? {
            return Ok(());
        }
        Err(Error::damaged(&self.path, format!("the payload at byte {offset} lies past the end of the file")))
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
