//! Holds what a task read against what its writers left, byte by byte.

use argtape_abi::Stage;
use rangemap::RangeMap;

use crate::flow::Flow;
use crate::payloads::Pieces;
use crate::views::{MAX_HELD_RUNS, locate, run_count};
use crate::{AccessIx, Result};

/// How a read's bytes relate to what was written there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Held {
    /// This many bytes could be compared, perhaps none, and all are equal.
    Same {
        /// How many.
        bytes: u64,
    },
    /// The byte at this offset in the read's payload is not what `write` left.
    Changed {
        /// The write.
        write: AccessIx,
        /// The offset.
        at: u64,
    },
    /// The bytes are there, but the writers' views are too scattered to hold.
    Skipped,
}

impl Flow {
    /// Compares the payload of `read` before its task with those of `writes`, earliest first, after
    /// theirs. All views are taken to lie in one buffer.
    pub fn compare(&self, read: AccessIx, writes: &[AccessIx], pieces: &mut Pieces) -> Result<Held> {
        let Some(own) = self.stored(read, Stage::Before)? else {
            return Ok(Held::Same { bytes: 0 });
        };
        // Which record of a group is the last can be a guess, so its bytes are held against nothing.
        let left = |&write: &AccessIx| match self.group_of(write) {
            Some(_) => Ok(None),
            None => self.stored(write, Stage::After),
        };
        let left: Vec<_> = writes.iter().map(left).collect::<Result<_>>()?;
        if left.iter().all(Option::is_none) {
            return Ok(Held::Same { bytes: 0 });
        }
        if run_count(writes.iter().map(|&write| self.view(write))) > MAX_HELD_RUNS {
            return Ok(Held::Skipped);
        }
        let mut owners = RangeMap::new();
        for (at, &write) in writes.iter().enumerate() {
            owners.extend(self.view(write).footprint().runs().map(|run| (run, at)));
        }
        let mut offset = 0;
        let mut bytes = 0;
        for run in self.view(read).runs() {
            for (owned, &owner) in owners.overlapping(&run) {
                let Some(theirs) = &left[owner] else { continue };
                let view = self.view(writes[owner]);
                let mut byte = owned.start.max(run.start);
                let end = owned.end.min(run.end);
                while byte < end
                    && let Some(from) = locate(view, byte)
                {
                    let len = view.runs_of(from, end - byte).next().map_or(1, |run| run.end - run.start);
                    let at = offset + (byte - run.start);
                    let (Some(mine), Some(theirs)) =
                        (pieces.at(&self.run, &own, at)?, pieces.at(&self.run, theirs, from)?)
                    else {
                        return Ok(Held::Same { bytes });
                    };
                    let len = mine.len().min(theirs.len()).min(len as usize);
                    if mine[..len] != theirs[..len] {
                        let equal = mine.iter().zip(theirs.iter()).take_while(|(a, b)| a == b).count();
                        return Ok(Held::Changed { write: writes[owner], at: at + equal as u64 });
                    }
                    byte += len as u64;
                    bytes += len as u64;
                }
            }
            offset += run.end - run.start;
        }
        Ok(Held::Same { bytes })
    }
}
