//! Whether a given tensor can be a buffer, and the reading of views from it.

use std::collections::BTreeSet;

use argtape_abi::DType;
use argtape_model::{PIECE_BYTES, Run, View};

use super::needs::Need;
use crate::Result;
use crate::input_tensors::InputTensor;

/// A tensor, or one rank's part of it, in the place of a buffer.
#[derive(Clone, Copy)]
pub(super) struct Fit<'a> {
    /// Its position among the given tensors.
    pub number: usize,
    pub tensor: &'a InputTensor,
    shape: &'a [u64],
    dtype: DType,
    /// Where the buffer starts in the tensor, in bytes.
    base: u64,
}

fn squeezed(shape: impl IntoIterator<Item = u64>) -> Vec<u64> {
    shape.into_iter().filter(|&len| len != 1).collect()
}

impl<'a> Fit<'a> {
    /// `None` unless the dtype and size are the buffer's. A first axis with an entry for each of several ranks is split.
    pub fn new(number: usize, tensor: &'a InputTensor, need: &Need, rank: u32, ranks: u64) -> Option<Self> {
        if tensor.dtype != need.dtype && !tensor.may_stand_for(need.dtype) {
            return None;
        }
        let whole = Self { number, tensor, shape: &tensor.shape, dtype: need.dtype, base: 0 };
        let mut fits = vec![whole];
        if ranks > 1 && u64::from(rank) < ranks && tensor.shape.first() == Some(&ranks) {
            let part = Self { shape: &tensor.shape[1..], ..whole };
            fits.insert(0, Self { base: part.bytes() * u64::from(rank), ..part });
        }
        let size = need.buffer.and_then(|buffer| buffer.bytes);
        fits.into_iter().find(|fit| {
            size.is_none_or(|size| size == fit.bytes())
                && need.views.iter().all(|view| view.span().end <= fit.bytes())
        })
    }

    fn bytes(&self) -> u64 {
        self.shape.iter().product::<u64>() * self.dtype.size() as u64
    }

    /// Whether `view` is all of it, in its shape.
    pub fn has_shape_of(&self, view: &View) -> bool {
        let shape = view.shape().iter().map(|&len| u64::from(len));
        view.is_contiguous() && squeezed(shape) == squeezed(self.shape.iter().copied())
    }

    /// Whether `view` steps along its axes, some of which may be merged or split.
    pub fn has_axes_of(&self, view: &View) -> bool {
        let mut ours = BTreeSet::from([1]);
        let mut step = 1;
        for &len in self.shape.iter().rev().filter(|&&len| len > 1) {
            ours.insert(step);
            step *= len;
        }
        let steps = view.shape().iter().zip(view.strides()).filter(|&(&len, &stride)| len > 1 && stride > 0);
        let theirs: BTreeSet<u64> = steps.map(|(_, &stride)| stride.into()).chain([1]).collect();
        ours.is_subset(&theirs) || theirs.is_subset(&ours)
    }

    /// Fills `payload` with the bytes of `view`.
    pub fn read(&self, view: &View, payload: &mut [u8]) -> Result<()> {
        // The pieces of a strided view may each reach over all of the tensor.
        let piece_bytes = if view.is_contiguous() { PIECE_BYTES } else { payload.len().max(1) };
        for (nth, piece) in payload.chunks_mut(piece_bytes).enumerate() {
            self.read_piece(view, (nth * piece_bytes) as u64, piece)?;
        }
        Ok(())
    }

    fn read_piece(&self, view: &View, from: u64, piece: &mut [u8]) -> Result<()> {
        let runs = || view.runs_of(from, piece.len() as u64);
        let Some(span) = runs().reduce(|all, run| all.start.min(run.start)..all.end.max(run.end)) else {
            return Ok(());
        };
        let bytes = self.tensor.part(self.dtype, self.base + span.start..self.base + span.end)?;
        let mut at = 0;
        for run in runs() {
            let run = &bytes[(run.start - span.start) as usize..(run.end - span.start) as usize];
            piece[at..at + run.len()].copy_from_slice(run);
            at += run.len();
        }
        Ok(())
    }

    /// Whether it has the bytes that the capture holds of the buffer. `None` if there are none to go by.
    pub fn agrees_with(&self, run: &Run, need: &Need) -> Result<Option<bool>> {
        let Some((view, stored)) = &need.recorded else { return Ok(None) };
        let mut recorded = Vec::new();
        for index in 0..stored.piece_count() {
            if run.read_piece(stored, index, &mut recorded).is_err() {
                return Ok(None);
            }
            let mut given = vec![0; recorded.len()];
            self.read_piece(view, index * PIECE_BYTES as u64, &mut given)?;
            if given != recorded {
                return Ok(Some(false));
            }
        }
        Ok(Some(true))
    }
}
