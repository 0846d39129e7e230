//! A tensor in memory, and conversions between dtypes.

use argtape_abi::DType;

use crate::element::{Element, Real, for_element, unpacked};
use crate::{Error, Number, Result, Stats};

/// A dtype, a shape and row-major bytes that fill it exactly.
///
/// ```
/// use argtape_abi::DType;
/// use argtape_numeric::Array;
///
/// let wide = Array::from_f64(DType::Float32, &[3], [1.0, 1.001, f64::NAN])?;
/// let narrow = wide.cast(DType::Bfloat16)?;
/// assert_eq!(narrow.get(1).map(|value| value.to_f64()), Some(1.0));
/// assert_eq!((narrow.bytes().len(), narrow.stats().nan()), (6, 1));
/// # Ok::<(), argtape_numeric::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Array {
    dtype: DType,
    shape: Vec<u64>,
    bytes: Vec<u8>,
}

impl Array {
    /// Fails unless `bytes` has the shape's size. An empty shape is one element.
    pub fn new(dtype: DType, shape: &[u64], bytes: Vec<u8>) -> Result<Self> {
        let needed = Self::size_of(dtype, shape)?;
        if needed != bytes.len() as u64 {
            return Err(Error::Shape(format!("{dtype} {shape:?} takes {needed} bytes, not {}", bytes.len())));
        }
        Ok(Self { dtype, shape: shape.into(), bytes })
    }

    /// The bytes that such an array takes; an error if that overflows.
    pub fn size_of(dtype: DType, shape: &[u64]) -> Result<u64> {
        let size = shape.iter().try_fold(dtype.size() as u64, |size, &len| size.checked_mul(len.max(1)));
        match size.filter(|&size| size <= i64::MAX as u64) {
            Some(size) => Ok(if shape.contains(&0) { 0 } else { size }),
            None => Err(Error::Shape(format!("the shape {shape:?} is too large"))),
        }
    }

    /// An array of these values, each rounded as in [`Number::from_f64`].
    pub fn from_f64(dtype: DType, shape: &[u64], values: impl IntoIterator<Item = f64>) -> Result<Self> {
        Self::new(dtype, shape, encode(dtype, values.into_iter().map(Number::from))?)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each dimension, in elements.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// The elements, row-major.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The elements, row-major.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// The value at a flat index.
    pub fn get(&self, index: usize) -> Option<Number> {
        Number::at(self.dtype, &self.bytes, index)
    }

    /// Every value; none for [`DType::Unknown`].
    pub fn values(&self) -> impl Iterator<Item = Number> + '_ {
        Number::all(self.dtype, &self.bytes)
    }

    /// The statistics of the values.
    pub fn stats(&self) -> Stats {
        Stats::of(self.dtype, &self.bytes)
    }

    /// The same values in another dtype, each rounded as in [`Number::cast`].
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        let mut shape = value_shape(self.dtype, &self.shape);
        if let Some(last) = shape.last_mut() {
            *last /= dtype.values_per_element() as u64;
        }
        Self::new(dtype, &shape, convert(self.dtype, &self.bytes, dtype)?)
    }

    /// The FP4 array that this is, if it is untyped and has one FP4 code in each byte, as `ml_dtypes` saves one.
    pub fn packed_as_fp4(&self) -> Option<Self> {
        let (&last, outer) = self.shape.split_last()?;
        if self.dtype != DType::Unknown
            || !last.is_multiple_of(2)
            || self.bytes.iter().any(|&code| code > 0xf)
        {
            return None;
        }
        let bytes = self.bytes.chunks_exact(2).map(|pair| pair[0] | pair[1] << 4).collect();
        Self::new(DType::Fp4E2M1, &[outer, &[last / 2]].concat(), bytes).ok()
    }
}

fn encode(dtype: DType, values: impl Iterator<Item = Number>) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(values.size_hint().0 * dtype.size());
    for (index, value) in values.enumerate() {
        let bits = value.cast(dtype).ok_or_else(unreadable)?.bits();
        match bytes.last_mut() {
            Some(low) if dtype == DType::Fp4E2M1 && index % 2 == 1 => *low |= (bits as u8) << 4,
            _ => bytes.extend_from_slice(&bits.to_le_bytes()[..dtype.size()]),
        }
    }
    Ok(bytes)
}

fn unreadable() -> Error {
    Error::Value("the dtype is unknown, so its values cannot be read or written".into())
}

/// The values of `bytes` in another dtype, each rounded as in [`Number::cast`].
pub fn convert(from: DType, bytes: &[u8], to: DType) -> Result<Vec<u8>> {
    fn widen<T: Element>(bytes: &[u8]) -> Vec<u8> {
        let values: Vec<[u8; 4]> = T::all(bytes).map(|value| value.real().to_f32().to_le_bytes()).collect();
        values.into_flattened()
    }
    match (from, to) {
        _ if from == to => Ok(bytes.to_vec()),
        (DType::Unknown, _) | (_, DType::Unknown) => Err(unreadable()),
        (_, DType::Float32) => Ok(for_element!(from, widen(&unpacked(from, bytes)))),
        _ => encode(to, Number::all(from, bytes)),
    }
}

/// The values of `bytes`, as [`decode`] gives them.
pub fn decoded(dtype: DType, bytes: &[u8]) -> Vec<f64> {
    let mut values = Vec::new();
    decode(dtype, bytes, &mut values);
    values
}

/// Appends the values of `bytes` to `values`, as [`Number::to_f64`] gives them but much faster.
pub fn decode(dtype: DType, bytes: &[u8], values: &mut Vec<f64>) {
    fn append<T: Element>(bytes: &[u8], values: &mut Vec<f64>) {
        values.extend(T::all(bytes).map(|value| value.real().to_f64()));
    }
    if dtype != DType::Unknown {
        for_element!(dtype, append(&unpacked(dtype, bytes), values));
    }
}

/// A shape in elements as a shape in values: packed FP4 doubles its last dimension.
pub fn value_shape(dtype: DType, shape: &[u64]) -> Vec<u64> {
    let per_element = dtype.values_per_element() as u64;
    match shape {
        [] if per_element > 1 => vec![per_element],
        [] => Vec::new(),
        [outer @ .., last] => [outer, &[last.saturating_mul(per_element)]].concat(),
    }
}

/// The coordinates of a flat, row-major index.
pub fn position(shape: &[u64], mut index: u64) -> Vec<u64> {
    let mut position = vec![0; shape.len()];
    for (coordinate, &len) in position.iter_mut().zip(shape).rev() {
        *coordinate = index % len.max(1);
        index /= len.max(1);
    }
    position
}
