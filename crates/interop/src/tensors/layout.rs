//! Where the tensors of a file lie. Each format's parser gives this.

use argtape_abi::DType;
use argtape_numeric::Array;

use super::input::Parsed;

/// The most tensors in one file.
pub(super) const MAX_TENSORS: usize = 1 << 20;
/// The most dimensions of a tensor, as in numpy.
pub(super) const MAX_DIMS: usize = 64;

/// A file's tensors by name, each with its layout or the reason that it cannot be read. A file that
/// is one bare tensor gives it the empty name.
pub(super) type Contents = Vec<(String, Parsed<Layout>)>;

/// Where a tensor's elements lie in its file.
#[derive(Debug, Clone)]
pub(super) struct Layout {
    pub(super) dtype: DType,
    pub(super) shape: Vec<u64>,
    /// In elements; `None` is row-major.
    pub(super) strides: Option<Vec<u64>>,
    /// The first element's place in the file.
    pub(super) offset: u64,
    /// Where the bytes that the tensor may use end, if before the file does.
    pub(super) end: Option<u64>,
    pub(super) big_endian: bool,
}

impl Layout {
    pub(super) fn row_major(dtype: DType, shape: Vec<u64>, offset: u64) -> Self {
        Self { dtype, shape, strides: None, offset, end: None, big_endian: false }
    }

    /// The bytes from the first element to the end of the last.
    pub(super) fn span(&self) -> Parsed<u64> {
        let bytes = Array::size_of(self.dtype, &self.shape).map_err(|error| error.to_string())?;
        if bytes == 0 {
            return Ok(0);
        }
        let Some(strides) = &self.strides else { return Ok(bytes) };
        let elements = (self.shape.iter().zip(strides))
            .try_fold(1u64, |span, (len, stride)| span.checked_add((len - 1).checked_mul(*stride)?));
        let span = elements.and_then(|elements| elements.checked_mul(self.dtype.size() as u64));
        span.ok_or_else(|| format!("the strides {strides:?} are too large"))
    }

    /// Everything else here relies on this having passed.
    pub(super) fn check(&self, file_len: u64) -> Parsed<()> {
        if self.shape.len() > MAX_DIMS {
            return Err(format!("{} dimensions are more than the limit of {MAX_DIMS}", self.shape.len()));
        }
        if self.strides.as_ref().is_some_and(|strides| strides.len() != self.shape.len()) {
            return Err("the shape and the strides differ in length".into());
        }
        let span = self.span()?;
        let there = self.end.unwrap_or(file_len).min(file_len).saturating_sub(self.offset);
        if span > there {
            return Err(format!(
                "{} {:?} needs {span} bytes, but only {there} are there",
                self.dtype, self.shape
            ));
        }
        Ok(())
    }

    pub(super) fn strides_unless_row_major(&self) -> Option<&[u64]> {
        let strides = self.strides.as_deref()?;
        if self.shape.contains(&0) {
            return None;
        }
        let mut expected = 1;
        let row_major = self.shape.iter().zip(strides).rev().all(|(&len, &stride)| {
            let matches = len == 1 || stride == expected;
            expected *= len;
            matches
        });
        (!row_major).then_some(strides)
    }

    /// Appends the view's elements in row-major order. Dimensions before `dim` are fixed.
    pub(super) fn gather(&self, strides: &[u64], dim: usize, stored: &[u8], gathered: &mut Vec<u8>) {
        let size = self.dtype.size();
        let len = self.shape[dim] as usize;
        let step = (strides[dim] as usize).saturating_mul(size);
        if dim + 1 < self.shape.len() {
            for index in 0..len {
                self.gather(strides, dim + 1, &stored[index * step..], gathered);
            }
        } else if step == size {
            gathered.extend_from_slice(&stored[..len * size]);
        } else {
            for index in 0..len {
                gathered.extend_from_slice(&stored[index * step..][..size]);
            }
        }
    }
}
