//! Where in a tensor the errors are. A cell has the worst of the elements that it covers.

use argtape_abi::DType;
use argtape_numeric::{decode, value_shape};

/// A tensor's errors, shrunk to a grid.
#[derive(Debug, Clone, PartialEq)]
pub struct Heat {
    /// The tensor's dtype.
    pub dtype: DType,
    /// Its shape.
    pub shape: Vec<u64>,
    /// The grid's height and width.
    pub size: (u64, u64),
    /// Row by row; infinite for NaN or Inf.
    pub cells: Vec<f32>,
    /// The tensor as a matrix.
    rows: u64,
    columns: u64,
}

impl Heat {
    /// A grid with no error in it, of at most `side` cells each way.
    pub fn new(dtype: DType, shape: &[u64], side: u64) -> Self {
        let values = value_shape(dtype, shape);
        let count = values.iter().product::<u64>().max(1);
        let columns = match *values {
            [len] if len > side => len.isqrt().next_power_of_two(),
            _ => values.last().map_or(1, |&len| len.max(1)),
        };
        let rows = count.div_ceil(columns);
        let size = (rows.min(side), columns.min(side));
        Self {
            dtype,
            shape: shape.to_vec(),
            size,
            cells: vec![0.0; (size.0 * size.1) as usize],
            rows,
            columns,
        }
    }

    /// Adds the elements that start `offset` bytes into the tensor. Without `b`, NaN and Inf are the errors.
    pub fn add(&mut self, offset: u64, a: &[u8], b: Option<&[u8]>) {
        const BLOCK: usize = 1 << 14;
        let mut ours = Vec::new();
        let mut theirs = Vec::new();
        let (high, wide) = self.size;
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
                let flat = first + at as u64;
                let cell =
                    flat / self.columns * high / self.rows * wide + flat % self.columns * wide / self.columns;
                if let Some(cell) = self.cells.get_mut(cell as usize) {
                    *cell = if error.is_finite() {
                        cell.max(error.min(f32::MAX.into()) as f32)
                    } else {
                        f32::INFINITY
                    };
                }
            }
        }
    }
}
