//! The large inputs that several tasks take unchanged, such as weights. Each is read once, for all workers.

use std::collections::HashSet;
use std::ops::Range;

use argtape_abi::Role;
use argtape_flow::Identity;
use argtape_flow::payloads::{digest, intact};
use argtape_kernel::worker::{Kept, Unfinished};
use argtape_model::{Digest, Run, Stored};
use parking_lot::Mutex;

use crate::Result;
use crate::operand::Operand;

/// A smaller input is quicker copied than mapped.
const SMALLEST_BYTES: u64 = 256 << 10;
/// What is kept at least. A task that takes more raises it, so that one's inputs never push each other out.
const LEAST_ROOM: u64 = 128 << 20;
/// Each is an open file.
const MAX_KEPT: usize = 128;
const MAX_SEEN: usize = 1 << 12;

#[derive(Default)]
pub(crate) struct KeptInputs(Mutex<State>);

#[derive(Default)]
struct State {
    /// An input is kept when it comes a second time.
    seen: HashSet<(Option<Digest>, Option<Identity>, Range<u64>)>,
    /// By digest and offset in a page. The most recently used is last.
    kept: Vec<((Digest, u64), Kept)>,
    largest_task: u64,
}

impl KeptInputs {
    /// The recorded bytes of `tensor`, of a task that takes `task_bytes`, if they are worth keeping and can be had.
    pub fn get(
        &self,
        run: &Run,
        tensor: &Operand,
        task_bytes: u64,
        page_offset: u64,
    ) -> Result<Option<Kept>> {
        let bytes = tensor.view.bytes();
        if bytes < SMALLEST_BYTES || tensor.role != Role::Input || tensor.given.is_some() {
            return Ok(None);
        }
        let is_dense = tensor.view.runs().next().is_some_and(|run| run.end - run.start == bytes);
        if !is_dense {
            return Ok(None);
        }
        let Some(record) = tensor.before.first() else { return Ok(None) };
        let Some(stored) = Run::whole(record).ok().filter(|stored| stored.bytes() == bytes) else {
            return Ok(None);
        };

        let known = record.tensor().and_then(|tensor| tensor.payload.digest());
        if self.0.lock().is_new((known, tensor.identity(), tensor.view.span())) {
            return Ok(None);
        }
        let Some(digest) = digest(run, record)? else { return Ok(None) };

        let mut state = self.0.lock();
        state.largest_task = state.largest_task.max(task_bytes);
        let key = (digest, page_offset);
        let kept = match state.kept.iter().position(|(known, _)| *known == key) {
            Some(at) => Some(state.kept.remove(at).1),
            None => {
                state.make_room(bytes);
                load(run, stored, page_offset)?
            }
        };
        if let Some(kept) = &kept {
            state.kept.push((key, kept.clone()));
        }
        Ok(kept)
    }
}

impl State {
    fn is_new(&mut self, input: (Option<Digest>, Option<Identity>, Range<u64>)) -> bool {
        if self.seen.len() == MAX_SEEN {
            self.seen.clear();
        }
        self.seen.insert(input)
    }

    fn make_room(&mut self, mut bytes: u64) {
        let room = LEAST_ROOM.max(2 * self.largest_task);
        let fits = |(_, kept): &&(_, Kept)| {
            bytes += kept.bytes().len() as u64;
            bytes <= room
        };
        let staying = self.kept.iter().rev().take(MAX_KEPT - 1).take_while(fits).count();
        self.kept.drain(..self.kept.len() - staying);
    }
}

/// `None` if the payload is damaged or finds no room. Reading it as any other input then says which.
fn load(run: &Run, stored: &Stored, page_offset: u64) -> Result<Option<Kept>> {
    let Ok(mut file) = Unfinished::new(page_offset, stored.bytes()) else { return Ok(None) };
    let mut is_written = true;
    let read = run.for_each_piece(stored, |at, piece| {
        is_written = is_written && file.write(at, piece).is_ok();
        Ok(())
    });
    if intact(read)?.is_none() || !is_written {
        return Ok(None);
    }
    Ok(file.finish().ok())
}
