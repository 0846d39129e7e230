//! Where in a tensor the errors are. A cell shows the worst of the elements that it covers.

use std::fmt;

use argtape_abi::DType;
use argtape_format::{PIECE_BYTES, Record, Run};
use argtape_numeric::{Number, decode, value_shape};

use super::Escaped;
use crate::Result;
use argtape_flow::payloads::{Scratch, intact};

const MAX_SIDE: u64 = 64;
/// From a small error to the largest, then NaN or Inf.
const COLOURS: [&str; 7] = ["#fff3c4", "#fdd779", "#f9ae4a", "#ee7b32", "#d9452b", "#a3161f", "#4b1d8f"];

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct HeatMap {
    title: String,
    dtype: DType,
    shape: Vec<u64>,
    /// The tensor as a matrix.
    rows: u64,
    columns: u64,
    /// Infinite for NaN or Inf.
    cells: Vec<f64>,
}

impl HeatMap {
    pub(crate) fn new(title: String, dtype: DType, shape: &[u64]) -> Self {
        let values = value_shape(dtype, shape);
        let count = values.iter().product::<u64>().max(1);
        let columns = match *values {
            [len] if len > MAX_SIDE => len.isqrt().next_power_of_two(),
            _ => values.last().map_or(1, |&len| len.max(1)),
        };
        let rows = count.div_ceil(columns);
        let cells = vec![0.0; (rows.min(MAX_SIDE) * columns.min(MAX_SIDE)) as usize];
        Self { title, dtype, shape: shape.to_vec(), rows, columns, cells }
    }

    /// The map of a record against another, or of its NaNs and Infs; `None` without whole payloads.
    pub(super) fn of(
        title: String,
        ours: (&Run, &Record),
        theirs: Option<(&Run, &Record)>,
    ) -> Result<Option<Self>> {
        let (Some(tensor), Ok(stored)) = (ours.1.tensor(), Run::whole(ours.1)) else { return Ok(None) };
        let other = theirs.map(|(run, record)| {
            let alike = Run::whole(record)
                .ok()
                .filter(|other| other.bytes() == stored.bytes() && record.dtype() == ours.1.dtype());
            alike.map(|other| (run, other)).ok_or(())
        });
        let Ok(other) = other.transpose() else { return Ok(None) };
        let shape: Vec<u64> = tensor.view.shape().iter().map(|&len| len.into()).collect();
        let mut map = Self::new(title, tensor.view.dtype(), &shape);
        for index in 0..stored.piece_count() {
            let other = other.map(|(run, other)| Scratch::read(run, other, index)).transpose();
            let Some((a, b)) = intact(Scratch::read(ours.0, stored, index))?.zip(intact(other)?) else {
                return Ok(None);
            };
            map.add(index * PIECE_BYTES as u64, &a, b.as_deref());
        }
        Ok(Some(map))
    }

    /// Adds the elements that start `offset` bytes into the tensor.
    pub(crate) fn add(&mut self, offset: u64, a: &[u8], b: Option<&[u8]>) {
        const BLOCK: usize = 1 << 14;
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for (at, block) in a.chunks(BLOCK).enumerate() {
            let other = b.and_then(|b| b.get(at * BLOCK..at * BLOCK + block.len()));
            if other == Some(block) {
                continue;
            }
            ours.clear();
            theirs.clear();
            decode(self.dtype, block, &mut ours);
            decode(self.dtype, other.unwrap_or_default(), &mut theirs);
            let first = (offset + (at * BLOCK) as u64) / self.dtype.size() as u64
                * self.dtype.values_per_element() as u64;
            for (at, &value) in ours.iter().enumerate() {
                let error = match theirs.get(at) {
                    Some(other) if other.to_bits() == value.to_bits() => continue,
                    Some(other) => (value - other).abs(),
                    None if value.is_finite() => continue,
                    None => f64::INFINITY,
                };
                let (flat, (high, wide)) = (first + at as u64, self.size());
                let cell =
                    flat / self.columns * high / self.rows * wide + flat % self.columns * wide / self.columns;
                if let Some(cell) = self.cells.get_mut(cell as usize) {
                    *cell = if error.is_nan() { f64::INFINITY } else { cell.max(error) };
                }
            }
        }
    }

    fn size(&self) -> (u64, u64) {
        (self.rows.min(MAX_SIDE), self.columns.min(MAX_SIDE))
    }
}

impl fmt::Display for HeatMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (high, wide) = self.size();
        let largest = self.cells.iter().copied().filter(|error| error.is_finite()).fold(0.0, f64::max);
        // Each colour is a factor of four below the next.
        let colour = |error: f64| match error {
            0.0 => None,
            f64::INFINITY => Some(6),
            _ => Some(5usize.saturating_sub(((largest / error).log2() / 2.0) as usize)),
        };
        let height = (198 * high / wide).clamp(16, 198);
        write!(
            f,
            r#"<figure><svg width="198" height="{height}" viewBox="0 0 {wide} {high}" preserveAspectRatio="none" role="img" aria-label="heat map">"#
        )?;
        for (level, fill) in COLOURS.iter().enumerate() {
            let cells = (0..).zip(&self.cells).filter(|&(_, &error)| colour(error) == Some(level));
            let squares: String =
                cells.map(|(at, _)| format!("M{} {}h1v1h-1z", at % wide, at / wide)).collect();
            if !squares.is_empty() {
                write!(f, r#"<path fill="{fill}" d="{squares}"/>"#)?;
            }
        }
        write!(f, "</svg><figcaption><b>{}</b><br>{} {:?}", Escaped(&self.title), self.dtype, self.shape)?;
        if largest > 0.0 {
            write!(f, "; darkest: {:.3}", Number::from(largest))?;
        }
        f.write_str(if self.cells.contains(&f64::INFINITY) { "; violet: NaN or Inf" } else { "" })?;
        f.write_str("</figcaption></figure>\n")
    }
}
