//! A payload's values, read when they are needed with one piece in memory.

use std::cell::RefCell;

use argtape_abi::DType;
use argtape_model::{Error, PIECE_BYTES, Progress, Result, Run, Stored};
use argtape_numeric::Number;
use serde::ser::{self, Serialize, Serializer};

use super::slice::Selection;

/// The chosen values of one payload.
#[derive(Debug, Clone)]
pub(super) struct Values {
    pub(super) run: Run,
    pub(super) stored: Stored,
    pub(super) dtype: DType,
    pub(super) selection: Selection,
}

/// Reads values by their flat index.
pub(super) struct Cursor<'a> {
    values: &'a Values,
    index: Option<u64>,
    /// Empty when the piece is damaged.
    piece: Vec<u8>,
    /// What is wrong with the first damaged piece that was met.
    pub(super) damage: Option<String>,
}

impl Values {
    pub(super) fn cursor(&self) -> Cursor<'_> {
        Cursor { values: self, index: None, piece: Vec::new(), damage: None }
    }

    fn per_piece(&self) -> u64 {
        (PIECE_BYTES / self.dtype.size() * self.dtype.values_per_element()) as u64
    }

    /// The dtype of what [`Cursor::for_each_chunk`] gives. A slice can split a byte of FP4, so that
    /// is widened.
    pub(super) fn chunk_dtype(&self) -> DType {
        if self.dtype == DType::Fp4E2M1 { DType::Fp8E4M3Fn } else { self.dtype }
    }
}

impl Cursor<'_> {
    /// Loads the piece that holds value `index`, and gives the value's place in it.
    fn seek(&mut self, index: u64) -> Result<usize> {
        let Values { run, stored, .. } = self.values;
        let wanted = index / self.values.per_piece();
        if self.index != Some(wanted) {
            if wanted >= stored.piece_count() {
                self.piece.clear();
            } else if let Err(error) = run.read_piece(stored, wanted, &mut self.piece) {
                let Error::Damaged { reason, .. } = error else { return Err(error) };
                self.damage.get_or_insert(reason);
                self.piece.clear();
            }
            self.index = Some(wanted);
        }
        Ok((index % self.values.per_piece()) as usize)
    }

    /// `None` where the payload is truncated or damaged.
    pub(super) fn get(&mut self, index: u64) -> Result<Option<Number>> {
        let within = self.seek(index)?;
        Ok(Number::at(self.values.dtype, &self.piece, within))
    }

    /// Calls `visit` with the bytes of all the chosen values that the capture holds.
    pub(super) fn for_each_chunk(&mut self, progress: &Progress, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let values = self.values;
        let size = values.dtype.size();
        let per_piece = values.per_piece();
        let held = values.stored.bytes() / size as u64 * values.dtype.values_per_element() as u64;
        let mut chunk = Vec::new();
        for (mut start, len) in values.selection.runs().take_while(|&(start, _)| start < held) {
            let end = (start + len).min(held);
            while start < end {
                let from = self.seek(start)?;
                let to = from + (end - start).min(per_piece - from as u64) as usize;
                if values.dtype == values.chunk_dtype() {
                    chunk.extend_from_slice(self.piece.get(from * size..to * size).unwrap_or_default());
                } else {
                    let widened = (from..to).map_while(|at| {
                        Number::at(values.dtype, &self.piece, at)?.cast(values.chunk_dtype())
                    });
                    chunk.extend(widened.map(|value| value.bits() as u8));
                }
                start += (to - from) as u64;
                if chunk.len() >= PIECE_BYTES {
                    visit(&chunk);
                    progress.advance((chunk.len() / size) as u64)?;
                    chunk.clear();
                }
            }
        }
        visit(&chunk);
        progress.advance((chunk.len() / size) as u64)
    }
}

/// Nested arrays, with null for a value that is missing. A tensor without values is `[]`.
impl Serialize for Values {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let axes = if self.selection.count() == 0 { &[(0, 0)] } else { self.selection.axes.as_slice() };
        Nested { cursor: &RefCell::new(self.cursor()), first: self.selection.first, axes }
            .serialize(serializer)
    }
}

struct Nested<'a, 'b> {
    cursor: &'a RefCell<Cursor<'b>>,
    first: u64,
    axes: &'a [(u64, i64)],
}

impl Serialize for Nested<'_, '_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let [(len, step), axes @ ..] = self.axes else {
            let value = self.cursor.borrow_mut().get(self.first).map_err(ser::Error::custom)?;
            return value.serialize(serializer);
        };
        let inner = |at: u64| Nested {
            cursor: self.cursor,
            first: self.first.wrapping_add_signed(at as i64 * step),
            axes,
        };
        serializer.collect_seq((0..*len).map(inner))
    }
}
