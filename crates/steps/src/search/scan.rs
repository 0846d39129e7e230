//! Looks up every window of every step in one table of the run's windows. The steps are read once, a block at a time.

use argtape_model::Progress;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::probes::{CODE_BITS, PRECISIONS, WIDTH, Window, code};
use crate::Result;
use crate::reference::Step;

/// The values that are scanned at once.
const BLOCK_VALUES: usize = 1 << 18;
/// The blocks whose hits are held at once.
const BATCH: usize = 64;
/// The most different windows with one key. It bounds the work for each value of a step.
const BUCKET: usize = 8;
/// The most places that are kept for one window.
const HITS: usize = 8;
/// The most values that are also scanned down their columns, smallest steps first.
const COLUMN_VALUES: usize = 8 << 20;
/// How far a value may be from the window's, relative to the window's range.
const FURTHEST: f32 = 0.06;
/// Past this many pairs of a window and a step's value, chance gives more hits than there are windows.
const MANY_PAIRS: usize = 1 << 38;
/// A hit this near is no accident even then.
const NEAR: f32 = 0.008;

/// A window of a tensor, and a place in a step with nearly the same values.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Seed {
    pub own: usize,
    pub own_stride: usize,
    pub step: usize,
    pub theirs: usize,
    pub their_stride: usize,
    pub distance: f32,
}

#[derive(Debug, Clone, Copy)]
struct Hit {
    step: u32,
    stride: u32,
    at: usize,
    distance: f32,
}

/// Values that some tensors have in a window.
struct Probe {
    values: [f32; WIDTH],
    range: f32,
    /// The probe that had the same key before it.
    previous: Option<u32>,
    /// Nearest first.
    hits: Vec<Hit>,
}

/// The windows that are looked for, and after [`Probes::scan`] where they are.
#[derive(Default)]
pub(crate) struct Probes {
    probes: Vec<Probe>,
    /// For each precision, the last probe with each key.
    tables: [FxHashMap<u64, u32>; PRECISIONS.len()],
    /// For each tensor, its windows: a start, a stride and a probe.
    asked: FxHashMap<usize, Vec<(usize, usize, u32)>>,
    has_chance_hits: bool,
}

/// One bit for each hash of a key. It fits a cache where the table does not.
struct KeyFilter {
    bits: Vec<u64>,
    shift: u32,
}

impl KeyFilter {
    fn of(table: &FxHashMap<u64, u32>) -> Self {
        let len = (32 * table.len()).next_power_of_two().max(1 << 16);
        let mut key_filter = Self { bits: vec![0; len / 64], shift: 64 - len.ilog2() };
        for &key in table.keys() {
            let bit = key_filter.bit(key);
            key_filter.bits[bit / 64] |= 1 << (bit % 64);
        }
        key_filter
    }

    #[inline]
    fn bit(&self, key: u64) -> usize {
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize
    }

    #[inline]
    fn may_have(&self, key: u64) -> bool {
        let bit = self.bit(key);
        self.bits[bit / 64] >> (bit % 64) & 1 == 1
    }
}

/// One block of one step.
struct Job {
    step: usize,
    block: usize,
    down_columns: bool,
}

impl Probes {
    pub fn is_empty(&self) -> bool {
        self.probes.is_empty()
    }

    /// Asks for the windows of the tensor with this number.
    pub fn add(&mut self, tensor: usize, windows: &[Window]) {
        for window in windows {
            let mut finer = window.precision..PRECISIONS.len();
            if let Some(probe) = finer.find_map(|precision| self.enter(Window { precision, ..*window })) {
                self.asked.entry(tensor).or_default().push((window.start, window.stride, probe));
            }
        }
    }

    fn bucket(&self, last: Option<u32>) -> impl Iterator<Item = u32> {
        std::iter::successors(last, |&probe| self.probes[probe as usize].previous)
    }

    /// The window's probe; `None` if its key is too common.
    fn enter(&mut self, window: Window) -> Option<u32> {
        let key = window.key();
        let previous = self.tables[window.precision].get(&key).copied();
        if let Some(same) =
            self.bucket(previous).find(|&probe| self.probes[probe as usize].values == window.values)
        {
            return Some(same);
        }
        if self.bucket(previous).count() == BUCKET {
            return None;
        }
        let probe = self.probes.len() as u32;
        self.probes.push(Probe { values: window.values, range: window.range(), previous, hits: Vec::new() });
        self.tables[window.precision].insert(key, probe);
        Some(probe)
    }

    pub fn scan(&mut self, steps: &[Step], progress: &Progress) -> Result<()> {
        let filters = self.tables.each_ref().map(KeyFilter::of);
        let values: usize = steps.iter().map(|step| step.len).sum();
        self.has_chance_hits = values.saturating_mul(self.probes.len()) > MANY_PAIRS;
        let jobs = jobs(steps);
        progress.expect(jobs.len() as u64);
        for batch in jobs.chunks(BATCH) {
            let found: Result<Vec<_>> =
                batch.par_iter().map(|job| self.scan_block(steps, job, &filters)).collect();
            for (probe, hit) in found?.into_iter().flatten() {
                let hits = &mut self.probes[probe as usize].hits;
                hits.reserve_exact(1);
                hits.insert(hits.partition_point(|known| known.distance <= hit.distance), hit);
                hits.truncate(HITS);
            }
            progress.advance(batch.len() as u64)?;
        }
        Ok(())
    }

    /// The nearest hit of each probe in the block.
    fn scan_block(&self, steps: &[Step], job: &Job, filters: &[KeyFilter]) -> Result<FxHashMap<u32, Hit>> {
        let step = &steps[job.step];
        let block_len = step.block_len(BLOCK_VALUES);
        let values = step.read_block(job.block, block_len)?;
        let mut nearest = FxHashMap::default();
        let mut scan_line = |line: &[f32], first: usize, stride: usize| {
            self.scan_line(line, filters, |probe, at, distance| {
                let at = job.block * block_len + first + at * stride;
                let hit = Hit { step: job.step as u32, stride: stride as u32, at, distance };
                let known = nearest.entry(probe).or_insert(hit);
                if distance < known.distance {
                    *known = hit;
                }
            });
        };
        scan_line(&values, 0, 1);
        if job.down_columns {
            let row = step.dims[step.dims.len() - 1];
            for first in 0..row.min(values.len()) {
                scan_line(&values[first..].iter().copied().step_by(row).collect::<Vec<_>>(), first, row);
            }
        }
        Ok(nearest)
    }

    /// Calls `hit` with a probe, the place of its window in `line`, and their distance.
    fn scan_line(&self, line: &[f32], filters: &[KeyFilter], mut hit: impl FnMut(u32, usize, f32)) {
        const KEY_MASK: u64 = (1 << (CODE_BITS as usize * WIDTH)) - 1;
        for ((table, key_filter), precision) in self.tables.iter().zip(filters).zip(PRECISIONS) {
            if table.is_empty() {
                continue;
            }
            let mut key = 0;
            for (last, &value) in line.iter().enumerate() {
                key = (key << CODE_BITS | code(value, precision)) & KEY_MASK;
                if !key_filter.may_have(key) || last + 1 < WIDTH {
                    continue;
                }
                let first = last + 1 - WIDTH;
                for number in self.bucket(table.get(&key).copied()) {
                    let probe = &self.probes[number as usize];
                    let apart =
                        probe.values.iter().zip(&line[first..]).map(|(own, theirs)| (own - theirs).abs());
                    let distance = apart.sum::<f32>() / (WIDTH as f32 * probe.range);
                    if distance <= FURTHEST {
                        hit(number, first, distance);
                    }
                }
            }
        }
    }

    /// The places that were found for a tensor's windows, nearest first.
    pub fn seeds(&self, tensor: usize) -> Vec<Seed> {
        let mut seeds = Vec::new();
        for &(own, own_stride, probe) in self.asked.get(&tensor).into_iter().flatten() {
            seeds.extend(self.probes[probe as usize].hits.iter().map(|hit| Seed {
                own,
                own_stride,
                step: hit.step as usize,
                theirs: hit.at,
                their_stride: hit.stride as usize,
                distance: hit.distance,
            }));
        }
        if self.has_chance_hits {
            // Chance hits grow with the square of the size, and each would cost reads all over the steps.
            let mut windows_in: FxHashMap<usize, usize> = FxHashMap::default();
            for seed in &seeds {
                *windows_in.entry(seed.step).or_default() += 1;
            }
            seeds.retain(|seed| seed.distance <= NEAR || windows_in[&seed.step] >= 3);
        }
        seeds.sort_by(|a, b| a.distance.total_cmp(&b.distance).then(a.step.cmp(&b.step)));
        seeds
    }
}

fn jobs(steps: &[Step]) -> Vec<Job> {
    let mut by_size: Vec<usize> = (0..steps.len()).filter(|&step| steps[step].dims.len() > 1).collect();
    by_size.sort_by_key(|&step| steps[step].len);
    let mut down_columns = vec![false; steps.len()];
    let mut total = 0;
    for number in by_size {
        let step = &steps[number];
        total += step.len;
        // Short rows hold no window, so their columns are all there is.
        down_columns[number] = total <= COLUMN_VALUES || step.dims[step.dims.len() - 1] < WIDTH;
    }
    let mut jobs = Vec::new();
    for (step, down_columns) in down_columns.into_iter().enumerate() {
        let blocks = steps[step].len.div_ceil(steps[step].block_len(BLOCK_VALUES));
        jobs.extend((0..blocks).map(|block| Job { step, block, down_columns }));
    }
    jobs
}
