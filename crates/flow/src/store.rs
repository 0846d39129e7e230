//! A sparse image of one buffer.

use std::collections::HashMap;
use std::ops::Range;

use argtape_abi::DeviceAddr;
use argtape_model::View;
use rangemap::RangeSet;

const PAGE: u64 = 1024;

/// What two records of one buffer have in common.
pub type Identity = (DeviceAddr, u32);

/// Those bytes of a buffer that are known.
#[derive(Debug, Default)]
pub struct Store {
    pages: HashMap<u64, Box<[u8; PAGE as usize]>>,
    known: RangeSet<u64>,
}

/// Cuts `bytes` at page borders: each page's number, the range in it, and the range in `bytes`.
fn by_page(bytes: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    (bytes.start / PAGE..bytes.end.div_ceil(PAGE)).map(move |page| {
        let part = bytes.start.max(page * PAGE)..bytes.end.min((page + 1) * PAGE);
        let from = |origin: u64| (part.start - origin) as usize..(part.end - origin) as usize;
        (page, from(page * PAGE), from(bytes.start))
    })
}

impl Store {
    /// Sets bytes `part` of the view from the same bytes of its `payload`.
    pub fn write(&mut self, view: &View, payload: &[u8], part: Range<usize>) {
        let mut rest = &payload[part.clone()];
        for run in view.runs_of(part.start as u64, part.len() as u64) {
            for (page, inside, from) in by_page(run.clone()) {
                let page = self.pages.entry(page).or_insert_with(|| Box::new([0; PAGE as usize]));
                page[inside].copy_from_slice(&rest[from]);
            }
            rest = &rest[(run.end - run.start) as usize..];
            self.known.insert(run);
        }
    }

    /// Makes the view's bytes unknown.
    pub fn forget(&mut self, view: &View) {
        for run in view.footprint().runs() {
            self.known.remove(run);
        }
    }

    /// Copies what is known of the view into `payload`, and adds those bytes to `filled`.
    pub fn read(&self, view: &View, payload: &mut [u8], filled: &mut RangeSet<usize>) {
        let mut at = 0;
        for run in view.runs() {
            for known in self.known.overlapping(&run) {
                let known = known.start.max(run.start)..known.end.min(run.end);
                let start = at + (known.start - run.start) as usize;
                filled.insert(start..start + (known.end - known.start) as usize);
                for (page, inside, to) in by_page(known) {
                    payload[start..][to].copy_from_slice(&self.pages[&page][inside]);
                }
            }
            at += (run.end - run.start) as usize;
        }
    }
}

/// Whether `filled` holds all of `bytes`.
pub fn covers(filled: &RangeSet<usize>, bytes: Range<usize>) -> bool {
    bytes.is_empty() || filled.get(&bytes.start).is_some_and(|held| held.end >= bytes.end)
}

#[cfg(test)]
mod tests {
    use argtape_abi::DType;

    use super::*;
    use crate::overlap;

    #[test]
    fn a_read_gives_what_strided_writes_left_across_pages() {
        let view = |shape: &[u32], strides: &[u32], at| View::new(DType::Uint8, shape, strides, at).unwrap();
        let mut store = Store::default();
        let mut payload = [9; 6];
        let mut filled = RangeSet::new();
        store.write(&view(&[2, 2], &[3, 1], 1023), &[1, 2, 3, 4], 0..4);
        store.forget(&view(&[1], &[1], 1027));
        store.read(&view(&[6], &[1], 1022), &mut payload, &mut filled);
        assert_eq!(payload, [9, 1, 2, 9, 3, 9]);
        assert_eq!(filled.into_iter().collect::<Vec<_>>(), [1..3, 4..5]);
        assert!(!overlap(&view(&[4], &[2], 0), &view(&[4], &[2], 1)));
        assert!(overlap(&view(&[4], &[2], 0), &view(&[2], &[3], 1)));
    }
}
