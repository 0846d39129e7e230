//! One core's data cache. The runtime drops all of it before every task, so each kernel starts with none.

use std::collections::{BTreeMap, HashMap};

use super::memory::{LINE, Spot, Transfer};

struct Line {
    at: Spot,
    bytes: [u8; LINE],
    /// A bit for each byte that the core has stored.
    stored: u64,
    /// The number of the call that fetched it.
    fetched: u64,
}

#[derive(Default)]
pub(super) struct Cache {
    lines: BTreeMap<u64, Line>,
    /// Stores that were written back since the last fence. The core itself sees them at once.
    leaving: HashMap<u64, ([u8; LINE], u64)>,
}

fn copy_masked(from: &[u8; LINE], mask: u64, to: &mut [u8; LINE]) {
    (0..LINE).filter(|byte| mask >> byte & 1 == 1).for_each(|byte| to[byte] = from[byte]);
}

impl Cache {
    /// The line that holds `addr` and the byte's place in it. Call `seq` fetches it if need be.
    fn line(&mut self, at: Spot, byte: usize, seq: u64) -> (&mut Line, usize) {
        let addr = at.addr + byte as u64;
        let at = Spot { addr, ..at }.line();
        let line = self.lines.entry(at.addr).or_insert_with(|| {
            let mut bytes = [0; LINE];
            at.read(&mut bytes);
            if let Some((own, mask)) = self.leaving.get(&at.addr) {
                copy_masked(own, *mask, &mut bytes);
            }
            Line { at, bytes, stored: 0, fetched: seq }
        });
        (line, (addr - at.addr) as usize)
    }

    /// Returns when the line was fetched, and whether memory holds something newer.
    pub fn load(&mut self, at: Spot, into: &mut [u8], seq: u64) -> (u64, bool) {
        let mut held = [0; 8];
        let mut fetched = seq;
        let mut stale = false;
        at.read(&mut held[..into.len()]);
        for (byte, into) in into.iter_mut().enumerate() {
            let (line, place) = self.line(at, byte, seq);
            *into = line.bytes[place];
            fetched = fetched.min(line.fetched);
            let addr = line.at.addr;
            let stored = line.stored;
            let own = stored | self.leaving.get(&addr).map_or(0, |&(_, mask)| mask);
            stale |= own >> place & 1 == 0 && *into != held[byte];
        }
        (fetched, stale)
    }

    /// Returns when the line was fetched.
    pub fn store(&mut self, at: Spot, bytes: &[u8], seq: u64) -> u64 {
        let mut fetched = seq;
        for (byte, &value) in bytes.iter().enumerate() {
            let (line, place) = self.line(at, byte, seq);
            line.bytes[place] = value;
            fetched = fetched.min(line.fetched);
            line.stored |= 1 << place;
        }
        fetched
    }

    /// Drops the line that holds `at`, or every line, and returns the write-backs.
    pub fn invalidate(&mut self, at: Option<Spot>) -> Vec<Transfer> {
        let dropped: Vec<Line> = match at {
            Some(at) => self.lines.remove(&at.line().addr).into_iter().collect(),
            None => std::mem::take(&mut self.lines).into_values().collect(),
        };
        let write_back = |Line { at, bytes, stored, .. }| {
            let (own, mask) = self.leaving.entry(at.addr).or_insert((bytes, 0));
            copy_masked(&bytes, stored, own);
            *mask |= stored;
            Transfer::WriteBack(at, bytes, stored)
        };
        dropped.into_iter().filter(|line| line.stored != 0).map(write_back).collect()
    }

    pub fn fenced(&mut self) {
        self.leaving = HashMap::new();
    }
}
