//! Which parts of a tensor a rule judges, and what it asks of the rest.

use crate::rules::{Kind, ValidRows};
use crate::{Array, Error, Number, Result, Rule, decoded};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Zone {
    /// The rule's own test holds.
    Judged,
    /// Anything passes.
    Free,
    /// The actual side must be zero.
    Zero,
    /// Both sides must have the same value.
    Equal,
}

#[derive(Debug, Clone)]
pub(super) struct Zones {
    /// Of every `period` values the first `kept` are valid, and the others are this zone.
    valid: Option<(u64, u64, Zone)>,
    /// The length of a row, the rows that are judged in ascending order, and the zone of the others.
    rows: Option<(u64, Vec<u64>, Zone)>,
    /// Why the rule fails whatever the values are.
    pub(super) failure: Option<String>,
}

pub(super) fn axis_of(shape: &[u64], key: &str, axis: i64) -> Result<usize> {
    let from_start = if axis < 0 { axis + shape.len() as i64 } else { axis };
    let found = usize::try_from(from_start).ok().filter(|&axis| axis < shape.len());
    found.ok_or_else(|| Error::Rule(format!("{key} is {axis}, but the shape is {shape:?}")))
}

impl Zones {
    pub(super) fn new(rule: &Rule, shape: &[u64], other: Option<&Array>) -> Result<Self> {
        let mut zones = Self { valid: None, rows: None, failure: None };
        if let Some(valid) = rule.valid {
            zones.cut(valid, shape)?;
        }
        let other =
            |slot| other.ok_or_else(|| Error::Rule(format!("{rule} needs the values of slot {slot}")));
        match &rule.kind {
            Kind::Ignore => zones.rows = Some((1, Vec::new(), Zone::Free)),
            Kind::TopK { scores, dim, descending } => {
                zones.out_of_order(shape, other(scores)?, *dim, *descending)?
            }
            Kind::MappedPool { mapping, leading_rank_axis, .. } => {
                zones.pool(shape, other(mapping)?, *leading_rank_axis)?;
            }
            Kind::Cosine { rows: Some(rows), .. } => {
                let (&len, outer) = shape.split_last().unwrap_or((&1, &[]));
                let count: u64 = outer.iter().product();
                if let Some(row) = rows.last().filter(|&&row| row >= count) {
                    return Err(Error::Rule(format!(
                        "rows has {row}, but the shape {shape:?} has {count} rows"
                    )));
                }
                zones.rows = Some((len, rows.clone(), Zone::Free));
            }
            _ => {}
        }
        Ok(zones)
    }

    fn cut(&mut self, ValidRows { rows, axis, zero_tail }: ValidRows, shape: &[u64]) -> Result<()> {
        let axis = axis_of(shape, "valid_axis", axis)?;
        let len = shape[axis];
        let inner = shape[axis + 1..].iter().product::<u64>();
        match u64::try_from(rows).ok().filter(|&rows| rows <= len) {
            Some(rows) => {
                self.valid =
                    Some((len * inner, rows * inner, if zero_tail { Zone::Zero } else { Zone::Free }));
            }
            None => self.failure = Some(format!("valid_rows is {rows}, but axis {axis} has {len} entries")),
        }
        Ok(())
    }

    /// An index may differ wherever its score is in order with both neighbours.
    fn out_of_order(&mut self, shape: &[u64], scores: &Array, dim: i64, descending: bool) -> Result<()> {
        let values = decoded(scores.dtype(), scores.bytes());
        if scores.shape() != shape || values.len() as u64 != shape.iter().product::<u64>() {
            let dtype = scores.dtype();
            let theirs = scores.shape();
            return Err(Error::Rule(format!(
                "the scores are {dtype} {theirs:?}, but the indices are {shape:?}"
            )));
        }
        let axis = axis_of(shape, "dim", dim)?;
        let len = shape[axis] as usize;
        let step = shape[axis + 1..].iter().product::<u64>() as usize;
        let ordered = |at: usize| {
            if descending { values[at] >= values[at + step] } else { values[at] <= values[at + step] }
        };
        let judged = (0..values.len()).filter(|&at| {
            let along = at / step % len;
            (along > 0 && !ordered(at - step)) || (along + 1 < len && !ordered(at))
        });
        self.rows = Some((1, judged.map(|at| at as u64).collect(), Zone::Free));
        Ok(())
    }

    fn pool(&mut self, shape: &[u64], mapping: &Array, by_rank: bool) -> Result<()> {
        let (ranks, pool) = match shape {
            [ranks, pool @ ..] if by_rank => (*ranks, pool),
            _ => (1, shape),
        };
        let [blocks, block_size, row @ ..] = pool else {
            let form = if by_rank { "[ranks, blocks, block_size, ...]" } else { "[blocks, block_size, ...]" };
            return Err(Error::Rule(format!("a pool is {form}, but the shape is {shape:?}")));
        };
        let entries: Vec<i128> = mapping.values().filter_map(Number::to_integer).collect();
        if entries.len() * mapping.dtype().size() != mapping.bytes().len() {
            return Err(Error::Rule(format!(
                "the mapping must hold integers, but it is {}",
                mapping.dtype()
            )));
        }
        if by_rank && mapping.shape().first() != Some(&ranks) {
            return Err(Error::Rule(format!(
                "the pool has {ranks} ranks, but the mapping is {:?}",
                mapping.shape()
            )));
        }
        let rows = blocks * block_size;
        let per_rank = (entries.len() as u64 / ranks.max(1)).max(1);
        let mut listed = Vec::new();
        for (at, &entry) in (0..).zip(&entries).filter(|&(_, &entry)| entry != -1) {
            match u64::try_from(entry).ok().filter(|&row| row < rows) {
                Some(row) => listed.push(at / per_rank * rows + row),
                None => {
                    let why =
                        || format!("entry {at} of the mapping is {entry}, but the pool has {rows} rows");
                    self.failure.get_or_insert_with(why);
                }
            }
        }
        listed.sort_unstable();
        if let Some(pair) = listed.windows(2).find(|pair| pair[0] == pair[1]) {
            self.failure.get_or_insert(format!("the mapping lists row {} twice", pair[0] % rows));
        }
        listed.dedup();
        self.rows = Some((row.iter().product(), listed, Zone::Equal));
        Ok(())
    }

    /// The zone of value `index`, and how many values from there, `most` at most, are in it too.
    pub(super) fn at(&self, index: u64, mut most: u64) -> (Zone, u64) {
        if let Some((period, kept, tail)) = self.valid {
            let along = index % period;
            if along >= kept {
                return (tail, most.min(period - along));
            }
            most = most.min(kept - along);
        }
        let Some((len, rows, others)) = &self.rows else { return (Zone::Judged, most) };
        match rows.get(rows.partition_point(|&row| row < index / len)) {
            Some(&row) if row == index / len => (Zone::Judged, most.min(len - index % len)),
            Some(&row) => (*others, most.min(row * len - index)),
            None => (*others, most),
        }
    }
}
