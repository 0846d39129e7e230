//! One run of a capture, and reading its tasks, records and payloads.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use argtape_abi::comm::Event;
use argtape_abi::{Slot, TaskId};
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::argument_names::ArgumentNames;
use crate::digest_cache::DigestCache;
use crate::{
    Buffer, Damage, Digest, Error, Meta, PIECE_BYTES, Payload, PayloadState, Place, Progress, Record, Result,
    Source, Stored, Summary, Task, TaskTable, Unconfirmed,
};

/// One run on one chip. Clones share the open files.
#[derive(Clone)]
pub struct Run {
    pub(crate) source: Arc<dyn Source>,
    rank: u32,
    dispatch: u32,
    pub(crate) one_of_several: bool,
    read_damaged_payload: Arc<AtomicBool>,
    pub(crate) names: Arc<ArgumentNames>,
    digests: Arc<DigestCache>,
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Run({}{})", self.place(), self.path().display())
    }
}

impl Run {
    /// The run that `source` holds, at the rank and dispatch that it gives, else 0.
    pub fn new(source: impl Source) -> Self {
        let meta = &source.summary().meta;
        let rank = meta.rank.unwrap_or(0);
        let dispatch = meta.dispatch.unwrap_or(0);
        Self {
            source: Arc::new(source),
            rank,
            dispatch,
            one_of_several: false,
            read_damaged_payload: Arc::default(),
            names: Arc::default(),
            digests: Arc::default(),
        }
    }

    /// The same run at another rank and dispatch, as its folder's name gives them.
    #[must_use]
    pub fn placed(self, rank: u32, dispatch: u32) -> Self {
        Self { rank, dispatch, ..self }
    }

    /// The rank.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// Which of its chip's runs this is.
    pub fn dispatch(&self) -> u32 {
        self.dispatch
    }

    /// The rank and dispatch, if the capture has other runs to tell this one from.
    pub fn place(&self) -> Place {
        Place {
            rank: self.one_of_several.then_some(self.rank),
            dispatch: self.one_of_several.then_some(self.dispatch),
        }
    }

    /// The file or folder.
    pub fn path(&self) -> &Path {
        self.source.path()
    }

    /// What the run holds and lacks.
    pub fn summary(&self) -> &Summary {
        self.source.summary()
    }

    /// Where and how it was recorded.
    pub fn meta(&self) -> &Meta {
        &self.summary().meta
    }

    /// What the task or its kernel calls a slot, else the name of `buffer`, which the slot holds.
    pub fn argument_name<'a>(
        &'a self,
        task: &'a Task,
        slot: Slot,
        buffer: Option<&Buffer>,
    ) -> Option<&'a str> {
        self.names.of_parameter(self.meta(), task, slot).or_else(|| self.buffer_name(buffer?))
    }

    /// Whether `name` is that of a slot, or of the `buffer` that it holds.
    pub fn is_named(&self, task: &Task, slot: Slot, buffer: Option<&Buffer>, name: &str) -> bool {
        self.argument_name(task, slot, None) == Some(name)
            || buffer.and_then(|buffer| self.buffer_name(buffer)) == Some(name)
    }

    /// The name that the program gave a buffer.
    pub fn buffer_name(&self, buffer: &Buffer) -> Option<&str> {
        self.names.of_buffer(self.meta(), buffer)
    }

    /// Every argument of `task` that has a name. Records that cannot be read give none.
    pub fn argument_names(&self, task: &Task) -> BTreeMap<Slot, String> {
        let mut slots: Vec<(Slot, Option<Buffer>)> = Vec::new();
        if !self.meta().buffers.is_empty() {
            let records = self.records(task.id).unwrap_or_default();
            slots.extend(records.iter().filter_map(|record| Some((record.slot, record.tensor()?.buffer))));
        }
        slots.extend(self.names.parameters(self.meta(), task).into_iter().map(|slot| (slot, None)));
        let named = |(slot, buffer): (Slot, Option<Buffer>)| {
            Some((slot, self.argument_name(task, slot, buffer.as_ref())?.to_owned()))
        };
        slots.into_iter().filter_map(named).collect()
    }

    /// Every task. The first call reads all the run's metadata.
    pub fn tasks(&self) -> Result<Arc<TaskTable>> {
        self.source.tasks()
    }

    /// One task. On a closed tape this reads only that task's part of the file.
    pub fn task(&self, id: TaskId) -> Result<Option<Task>> {
        self.source.task(id)
    }

    /// A task's records, ordered by stage, slot and copy.
    pub fn records(&self, id: TaskId) -> Result<Vec<Record>> {
        self.source.records(id)
    }

    /// A task's communication calls, each kernel's in the order made.
    pub fn comm_events(&self, id: TaskId) -> Result<Vec<Event>> {
        self.source.comm_events(id)
    }

    /// A slot in which the task may have read other bytes than its record has, and the reason. A buffer that did
    /// change goes before one that was not checked.
    pub fn unconfirmed_input(&self, task: TaskId) -> Result<Option<(Slot, &Unconfirmed)>> {
        let buffers = &self.meta().unconfirmed;
        if buffers.is_empty() {
            return Ok(None);
        }
        let mut found = Vec::new();
        for record in self.records(task)?.iter().filter(|record| record.role.reads()) {
            let touched =
                buffers.iter().filter(|buffer| record.tensor().is_some_and(|it| buffer.affects(it)));
            found.extend(touched.map(|buffer| (record.slot, buffer)));
        }
        Ok(found.into_iter().min_by_key(|(_, buffer)| buffer.changed.is_none()))
    }

    /// The whole payload of `record`, or the reason that it has none. Nothing is read.
    pub fn whole(record: &Record) -> Result<&Stored> {
        match record.payload() {
            Some(Payload::Full(stored)) => Ok(stored),
            other => {
                let state = other.map_or(PayloadState::None, Payload::state);
                Err(Error::NoPayload { task: record.task, slot: record.slot, stage: record.stage, state })
            }
        }
    }

    /// Reads a whole payload into memory. [`Run::for_each_piece`] needs only one piece's worth.
    pub fn read(&self, record: &Record) -> Result<Vec<u8>> {
        let stored = Self::whole(record)?;
        let mut bytes = Vec::new();
        for index in 0..stored.piece_count() {
            let start = bytes.len();
            let len = stored.piece_len(index);
            bytes.try_reserve(len).map_err(|error| Error::io(self.path())(error.into()))?;
            bytes.resize(start + len, 0);
            self.fill(stored, index, &mut bytes[start..])?;
        }
        Ok(bytes)
    }

    /// Replaces the contents of `piece` with piece `index` of `stored`, checked against its checksum.
    pub fn read_piece(&self, stored: &Stored, index: u64, piece: &mut Vec<u8>) -> Result<()> {
        piece.resize(stored.piece_len(index), 0);
        self.fill(stored, index, piece)
    }

    /// The stretches of the source that make up piece `index` of `stored`, if it can tell. Other pieces may have them too.
    pub fn parts(&self, stored: &Stored, index: u64) -> Result<Option<Vec<Range<u64>>>> {
        let Some((offset, _)) = stored.piece(index) else { return Ok(None) };
        self.source.parts(offset, stored.piece_len(index))
    }

    /// Calls `visit` with the position and the bytes of each of `parts`, unchecked. False if one cannot be read.
    pub fn read_parts(&self, parts: &[Range<u64>], mut visit: impl FnMut(usize, &[u8])) -> Result<bool> {
        let mut bytes = Vec::new();
        let mut position = 0;
        for adjoining in parts.chunk_by(|a, b| a.end == b.start) {
            let start = adjoining[0].start;
            bytes.resize((adjoining[adjoining.len() - 1].end - start) as usize, 0);
            match self.source.read_at(start, &mut bytes) {
                Err(Error::Damaged { .. }) => return Ok(false),
                other => other?,
            }
            for part in adjoining {
                visit(position, &bytes[(part.start - start) as usize..(part.end - start) as usize]);
                position += 1;
            }
        }
        Ok(true)
    }

    fn fill(&self, stored: &Stored, index: u64, piece: &mut [u8]) -> Result<()> {
        let read = self.read_and_check(stored, index, piece);
        if matches!(read, Err(Error::Damaged { .. })) {
            self.read_damaged_payload.store(true, Relaxed);
        }
        read
    }

    fn read_and_check(&self, stored: &Stored, index: u64, piece: &mut [u8]) -> Result<()> {
        let Some((offset, digest)) = stored.piece(index) else {
            return Err(Error::damaged(self.path(), format!("a payload has no piece {index}")));
        };
        self.source.read_at(offset, piece)?;
        if digest.is_some_and(|digest| digest != Digest::of(piece)) {
            let place = self.source.place_of(offset);
            let reason = format!("the {} payload bytes {place} fail their checksum", piece.len());
            return Err(Error::damaged(self.path(), reason));
        }
        Ok(())
    }

    /// Whether any reading so far has come across damage, in a payload or as in [`Run::damage_seen`].
    pub fn met_damage(&self) -> bool {
        self.read_damaged_payload.load(Relaxed) || !self.damage_seen().is_empty()
    }

    /// Calls `visit` with each piece of `stored` and the offset in the payload at which it starts.
    pub fn for_each_piece<E: From<Error>>(
        &self,
        stored: &Stored,
        mut visit: impl FnMut(u64, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut piece = Vec::new();
        for index in 0..stored.piece_count() {
            self.read_piece(stored, index, &mut piece)?;
            visit(index * PIECE_BYTES as u64, &piece)?;
        }
        Ok(())
    }

    /// The digest of a whole payload or a fingerprint. Reads the payload only if the source keeps none.
    pub fn digest(&self, record: &Record) -> Result<Digest> {
        if let Some(digest) = record.payload().and_then(Payload::digest) {
            return Ok(digest);
        }
        let stored = Self::whole(record)?;
        let mut piece = Vec::new();
        let digest = |index| {
            let mut hash = || self.read_piece(stored, index, &mut piece).map(|()| Digest::of(&piece));
            match stored.piece(index) {
                Some((_, Some(digest))) => Ok(digest),
                // Only a source with checksums shares pieces.
                Some((offset, None)) if self.summary().checksums => {
                    self.digests.get_or_hash(offset, stored.piece_len(index), hash)
                }
                _ => hash(),
            }
        };
        Ok(Digest::of_pieces((0..stored.piece_count()).map(digest).collect::<Result<Vec<_>>>()?))
    }

    /// A key that is equal for two of this run's records with the same bytes. It is their digest, unless the
    /// source has one that takes less reading.
    pub fn content_key(&self, record: &Record) -> Result<Digest> {
        self.source.content_key(record)?.map_or_else(|| self.digest(record), Ok)
    }

    /// Damage that reading has come across since the run was opened. Tasks and records that it took
    /// are simply absent, so a caller that reports on all of them should ask.
    pub fn damage_seen(&self) -> Vec<Damage> {
        self.source.damage_seen()
    }

    /// All damage that can be seen without reading payloads. Reading one checks it, so a caller
    /// that reads them all anyway needs no [`Run::verify`].
    pub fn verify_structure(&self, progress: &Progress) -> Result<Vec<Damage>> {
        let mut damage = self.summary().damage.clone();
        let more = self.source.verify_structure(progress)?;
        damage.extend(more.into_iter().filter(|found| !self.summary().damage.contains(found)));
        Ok(damage)
    }

    /// Reads everything that has a checksum, and lists all damage.
    pub fn verify(&self, progress: &Progress) -> Result<Vec<Damage>> {
        let damage = Mutex::new(self.verify_structure(progress)?);
        let tasks = self.tasks()?;
        progress.expect(tasks.len() as u64);
        let ids = (0..tasks.len()).into_par_iter().filter_map(|position| tasks.id(position));
        ids.try_for_each_init(Vec::new, |piece, id| {
            for record in self.records(id)? {
                if let Some(message) = self.payload_damage(&record, piece)? {
                    damage.lock().push(Damage::to_record(&record, message));
                }
            }
            progress.advance(1)
        })?;
        let mut damage = damage.into_inner();
        damage.sort_by_key(|found| found.record);
        Ok(damage)
    }

    fn payload_damage(&self, record: &Record, piece: &mut Vec<u8>) -> Result<Option<String>> {
        let Some(payload) = record.payload() else { return Ok(None) };
        if *payload == Payload::Damaged {
            return Ok(Some("the payload is missing from the file".into()));
        }
        if !self.summary().checksums {
            return Ok(None);
        }
        let Some(stored) = payload.stored() else { return Ok(None) };
        match (0..stored.piece_count()).try_for_each(|index| self.read_piece(stored, index, piece)) {
            Err(Error::Damaged { reason, .. }) => Ok(Some(reason)),
            other => other.map(|()| None),
        }
    }
}
