//! Compares two tensors: a piece at a time where their payloads lie alike, else whole.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use argtape_abi::DType;
use argtape_flow::payloads::{Scratch, intact};
use argtape_model::{PIECE_BYTES, Payload, PayloadState, Run, Stored, View};
use argtape_numeric::{Array, Comparator, Comparison, Rule, Tally, compare, decoded};
use argtape_render::reason::Skip;
use rayon::prelude::*;

use super::state::State;
use crate::{Difference, Result, Side};

/// A smaller piece is quicker read again than looked up.
const SHARED_BYTES: usize = 4096;
/// The most pieces that are remembered as intact at a time.
const REMEMBERED: usize = 1 << 17;

pub(super) fn shape_of(view: &View) -> Vec<u64> {
    view.shape().iter().map(|&len| len.into()).collect()
}

/// Why two payloads are not compared, of which one or both have neither bytes nor a fingerprint.
pub(super) fn why_skipped(payloads: [&Payload; 2]) -> Skip {
    match payloads.map(Payload::state) {
        [ours, theirs] if ours == theirs => Skip::Payload(None, ours),
        [PayloadState::Full | PayloadState::Fingerprint, theirs] => Skip::Payload(Some(Side::B), theirs),
        [ours, _] => Skip::Payload(Some(Side::A), ours),
    }
}

/// Whether each element is one number, so that it can be held against one of another dtype.
pub(super) fn is_plain(dtype: DType) -> bool {
    dtype != DType::Unknown && dtype.values_per_element() == 1
}

/// Reads the bytes behind hashes, since a hash that is equal says nothing of a byte that has flipped since.
#[derive(Default)]
pub(super) struct Verifier {
    intact: [Mutex<HashSet<u64>>; 2],
}

impl Verifier {
    pub fn is_intact(&self, side: usize, run: &Run, stored: &Stored) -> Result<bool> {
        let known = || self.intact[side].lock().unwrap_or_else(PoisonError::into_inner);
        let piece = |index| {
            let shared = match stored.piece(index) {
                Some((offset, _)) if stored.piece_len(index) >= SHARED_BYTES => Some(offset),
                _ => None,
            };
            if shared.is_some_and(|offset| known().contains(&offset)) {
                return Ok(());
            }
            Scratch::read(run, stored, index)?;
            if let Some(offset) = shared {
                let mut known = known();
                if known.len() == REMEMBERED {
                    known.clear();
                }
                known.insert(offset);
            }
            Ok(())
        };
        let pieces = stored.piece_count();
        let read = if pieces == 1 { piece(0) } else { (0..pieces).into_par_iter().try_for_each(piece) };
        Ok(intact(read)?.is_some())
    }
}

/// Two payloads of one dtype and shape.
pub(super) struct Streams<'a> {
    pub runs: [&'a Run; 2],
    pub view: &'a View,
    pub stored: [&'a Stored; 2],
    /// What they held before the task. Elements that both runs left so are not judged.
    pub starts: Option<[&'a Stored; 2]>,
}

impl Streams<'_> {
    fn read(&self, stored: [&Stored; 2], index: u64) -> argtape_model::Result<[Scratch; 2]> {
        Ok([Scratch::read(self.runs[0], stored[0], index)?, Scratch::read(self.runs[1], stored[1], index)?])
    }

    /// Most tensors are equal, and that is quicker to see than how they compare.
    pub fn are_equal(&self) -> bool {
        let equal = |index| self.read(self.stored, index).is_ok_and(|[a, b]| *a == *b);
        (0..self.stored[0].piece_count()).into_par_iter().all(equal)
    }

    /// The flag says whether elements that are not judged differ.
    pub fn compare(&self, rule: &Rule, other: Option<&Array>) -> Result<(State, bool)> {
        let comparator = match Comparator::new(rule, self.view.dtype(), &shape_of(self.view), other) {
            Ok(comparator) => comparator,
            Err(error) => return Ok((State::Unknown(Skip::Rule(error)), false)),
        };
        let piece = |index| {
            let [mut a, mut b] = self.read(self.stored, index)?;
            let old = self.starts.map(|starts| self.read(starts, index)).transpose()?;
            let size = self.view.dtype().size();
            let carried = old.is_some_and(|old| mask([&mut a, &mut b], [&old[0], &old[1]], size));
            let mut tally = Tally::default();
            comparator.update(&mut tally, index * PIECE_BYTES as u64, &a, &b);
            Ok((tally, carried))
        };
        let pieces = (0..self.stored[0].piece_count()).into_par_iter().map(piece);
        let merged =
            pieces.try_reduce(Default::default, |a: (Tally, bool), b| Ok((a.0.merge(b.0), a.1 || b.1)));
        let Some((tally, carried)) = intact(merged)? else { return Ok((State::Damaged, false)) };
        Ok((comparator.finish(tally).into(), carried))
    }
}

/// Two tensors in memory, widened to one dtype.
#[derive(Clone)]
pub(super) struct TensorPair {
    pub arrays: [Array; 2],
    /// What they were before that.
    dtypes: [DType; 2],
}

impl TensorPair {
    /// `None` unless they have equally many values, which can be read.
    pub fn new(views: [&View; 2], [a, b]: [Vec<u8>; 2]) -> Option<Self> {
        let dtypes = views.map(View::dtype);
        let common = Comparator::common_dtype(dtypes[0], dtypes[1]);
        let array = |view: &View, bytes| {
            let array = Array::new(view.dtype(), &shape_of(view), bytes).ok()?;
            if view.dtype() == common { Some(array) } else { array.cast(common).ok() }
        };
        let a = array(views[0], a)?;
        let b = array(views[1], b)?;
        let b = Array::new(common, a.shape(), b.into_bytes()).ok()?;
        Some(Self { arrays: [a, b], dtypes })
    }

    /// Zeroes the elements that differ and that both runs left as in `starts`. Returns whether there are any.
    pub fn mask(&mut self, starts: &Self) -> bool {
        let [mut a, mut b] = self.arrays.each_ref().map(|array| array.bytes().to_vec());
        let dtype = self.arrays[0].dtype();
        let shape = self.arrays[0].shape().to_vec();
        let carried = mask([&mut a, &mut b], starts.arrays.each_ref().map(Array::bytes), dtype.size());
        if let (Ok(a), Ok(b)) = (Array::new(dtype, &shape, a), Array::new(dtype, &shape, b)) {
            self.arrays = [a, b];
        }
        carried
    }

    pub fn compare(&self, rule: &Rule, other: Option<&Array>) -> State {
        let rule = rule.clone().between(self.dtypes[0], self.dtypes[1]);
        match compare(&rule, &self.arrays[0], &self.arrays[1], other) {
            Ok(comparison) => comparison.into(),
            Err(error) => State::Unknown(Skip::Rule(error)),
        }
    }

    pub fn difference(&self, comparison: &Comparison) -> Difference {
        let [a, b] = &self.arrays;
        Difference::of(comparison.clone(), a.dtype(), a.shape(), a.bytes(), b.bytes(), None)
    }

    pub fn values(&self) -> [Vec<f64>; 2] {
        self.arrays.each_ref().map(|array| decoded(array.dtype(), array.bytes()))
    }

    /// The flat indices of the values that `comparison` counts as wrong: those that are furthest apart.
    pub fn wrong(&self, comparison: &Comparison) -> Vec<usize> {
        let [a, b] = self.values();
        let mut wrong: Vec<usize> = (0..a.len()).filter(|&at| a[at].to_bits() != b[at].to_bits()).collect();
        let count = comparison.wrong as usize;
        if (1..wrong.len()).contains(&count) {
            let usual = root_mean_square(b.iter().copied());
            let error = |&at: &usize| ((a[at] - b[at]) / (usual + b[at].abs())).abs();
            wrong.select_nth_unstable_by(count, |x, y| error(y).total_cmp(&error(x)));
            wrong.truncate(count);
            wrong.sort_unstable();
        }
        wrong
    }
}

/// Of the finite values; 0 if there are none.
pub(super) fn root_mean_square(values: impl Iterator<Item = f64>) -> f64 {
    let finite = values.filter(|value| value.is_finite());
    let (squares, count) = finite.fold((0.0, 0u64), |(sum, count), value| (sum + value * value, count + 1));
    (squares / count.max(1) as f64).sqrt()
}

/// The cosine of the angle between two series, over their finite pairs; 0 if one is all zero.
pub(super) fn cosine(pairs: impl Iterator<Item = (f64, f64)>) -> f64 {
    let finite = pairs.filter(|(x, y)| x.is_finite() && y.is_finite());
    let [xy, xx, yy] = finite.fold([0.0; 3], |[xy, xx, yy], (x, y)| [xy + x * y, xx + x * x, yy + y * y]);
    let cosine = xy / (xx.sqrt() * yy.sqrt());
    if cosine.is_finite() { cosine } else { 0.0 }
}

/// Zeroes the elements that differ and that neither run changed. Returns whether there are any.
pub(super) fn mask([a, b]: [&mut [u8]; 2], [old_a, old_b]: [&[u8]; 2], size: usize) -> bool {
    fn sized<const N: usize>(a: &mut [u8], b: &mut [u8], old_a: &[u8], old_b: &[u8]) -> bool {
        let new = a.as_chunks_mut::<N>().0.iter_mut().zip(b.as_chunks_mut::<N>().0);
        let old = old_a.as_chunks::<N>().0.iter().zip(old_b.as_chunks::<N>().0);
        new.zip(old).fold(false, |any, ((a, b), (old_a, old_b))| {
            let carried = (a != b) & (a == old_a) & (b == old_b);
            (*a, *b) = if carried { ([0; N], [0; N]) } else { (*a, *b) };
            any | carried
        })
    }
    match size {
        8 => sized::<8>(a, b, old_a, old_b),
        4 => sized::<4>(a, b, old_a, old_b),
        2 => sized::<2>(a, b, old_a, old_b),
        _ => sized::<1>(a, b, old_a, old_b),
    }
}
