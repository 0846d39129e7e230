//! numpy's `.npy`, versions 1 to 3.

use std::collections::HashMap;
use std::io::{self, Read, Write};

use argtape_abi::DType;
use argtape_model::text;
use argtape_numeric::{Array, convert, position, value_shape};

use super::input::{Parsed, read_array, read_bytes};
use super::layout::Layout;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: u64 = 1 << 20;

const DESCRIPTORS: &[(&str, DType)] = &[
    ("f8", DType::Float64),
    ("f4", DType::Float32),
    ("f2", DType::Float16),
    ("i8", DType::Int64),
    ("i4", DType::Int32),
    ("i2", DType::Int16),
    ("i1", DType::Int8),
    ("u8", DType::Uint64),
    ("u4", DType::Uint32),
    ("u2", DType::Uint16),
    ("u1", DType::Uint8),
    ("b1", DType::Bool),
    // numpy saves the types of `ml_dtypes` as void, and only one of them has two bytes.
    ("V2", DType::Bfloat16),
    ("V1", DType::Unknown),
];

fn numpy_lacks(dtype: DType) -> bool {
    matches!(dtype, DType::Bfloat16 | DType::Fp8E4M3Fn | DType::Fp8E8M0 | DType::Fp4E2M1)
}

/// What follows `'key':` in the header, which is a Python dict with three known keys.
fn field<'a>(header: &'a str, key: &str) -> Parsed<&'a str> {
    let after =
        header.split_once(&format!("'{key}'")).and_then(|(_, rest)| rest.trim_start().strip_prefix(':'));
    after.map(str::trim_start).ok_or_else(|| format!("the .npy header has no {key}"))
}

pub(super) fn parse(input: &mut impl Read) -> Parsed<Layout> {
    let [.., major, minor] = read_array::<8>(input)?;
    let (len, before) = match major {
        1 => (u64::from(u16::from_le_bytes(read_array(input)?)), 10),
        2 | 3 => (u64::from(u32::from_le_bytes(read_array(input)?)), 12),
        _ => return Err(format!("the .npy version is {major}.{minor}; versions 1 to 3 can be read")),
    };
    if len > MAX_HEADER_BYTES {
        return Err(format!("the .npy header is longer than the limit of {}", text::size(MAX_HEADER_BYTES)));
    }
    let header = String::from_utf8_lossy(&read_bytes(input, len)?).replace('"', "'");

    let descriptor = field(&header, "descr")?.strip_prefix('\'').and_then(|rest| rest.split('\'').next());
    let descriptor = descriptor.ok_or("the array has a structured dtype; save one field of it")?;
    let code = descriptor.trim_start_matches(['<', '>', '|', '=']);
    let Some(&(_, dtype)) = DESCRIPTORS.iter().find(|(known, _)| *known == code) else {
        return Err(format!(
            "the dtype '{}' is not a real number, an integer or a boolean",
            text::name(descriptor)
        ));
    };

    let shape = field(&header, "shape")?.strip_prefix('(').and_then(|rest| rest.split_once(')'));
    let shape: Option<Vec<u64>> = shape.and_then(|(lens, _)| {
        // Python 2 wrote long integers as `3L`.
        lens.trim().split_terminator(',').map(|len| len.trim().trim_end_matches('L').parse().ok()).collect()
    });
    let shape = shape.ok_or("the .npy header's shape is not a tuple of lengths")?;

    let strides = match field(&header, "fortran_order")? {
        order if order.starts_with("False") => None,
        order if order.starts_with("True") => {
            let next = |stride: &mut u64, &len| Some(std::mem::replace(stride, stride.saturating_mul(len)));
            Some(shape.iter().scan(1, next).collect())
        }
        _ => return Err("the .npy header's fortran_order is neither True nor False".into()),
    };
    Ok(Layout {
        strides,
        big_endian: descriptor.starts_with('>'),
        ..Layout::row_major(dtype, shape, before + len)
    })
}

/// Writes a `.npy` file a piece at a time.
///
/// numpy has no bfloat16, FP8 or FP4, so these are widened to `float32`, which holds each of their
/// values and NaNs exactly; FP4's last dimension doubles. [`load`](super::load) narrows them back.
/// An unknown dtype is written as `uint8`.
#[derive(Debug)]
pub struct NpyWriter<W> {
    out: W,
    dtype: DType,
    /// Bytes still to come.
    missing: u64,
}

impl<W: Write> NpyWriter<W> {
    /// Writes the header.
    pub fn new(mut out: W, dtype: DType, shape: &[u64]) -> io::Result<Self> {
        let missing = Array::size_of(dtype, shape).map_err(io::Error::other)?;
        let stored = if numpy_lacks(dtype) { DType::Float32 } else { dtype };
        let found = DESCRIPTORS.iter().find(|&&(_, known)| known == stored && known != DType::Unknown);
        let order = if stored.size() == 1 { '|' } else { '<' };
        let code = found.map_or("u1", |&(code, _)| code);
        let lens: Vec<String> = value_shape(dtype, shape).iter().map(u64::to_string).collect();
        let shape = lens.join(", ") + if lens.len() == 1 { "," } else { "" };
        let dict = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape}), }}");
        // The data starts at a multiple of 64 bytes.
        let len = u16::try_from((10 + dict.len() + 1).next_multiple_of(64) - 10).map_err(io::Error::other)?;
        let header = format!("{dict:<0$}\n", usize::from(len) - 1);
        out.write_all(&[MAGIC, &[1, 0], &len.to_le_bytes(), header.as_bytes()].concat())?;
        Ok(Self { out, dtype, missing })
    }

    /// Writes the next whole elements, in row-major order.
    pub fn write(&mut self, piece: &[u8]) -> io::Result<()> {
        if piece.len() as u64 > self.missing || !piece.len().is_multiple_of(self.dtype.size()) {
            return Err(io::Error::other("the bytes do not fit the array's shape"));
        }
        self.missing -= piece.len() as u64;
        if !numpy_lacks(self.dtype) {
            return self.out.write_all(piece);
        }
        piece.chunks(1 << 18).try_for_each(|chunk| {
            self.out.write_all(&convert(self.dtype, chunk, DType::Float32).map_err(io::Error::other)?)
        })
    }

    /// Gives the output back, not flushed. Fails if elements are missing.
    pub fn finish(self) -> io::Result<W> {
        match self.missing {
            0 => Ok(self.out),
            missing => Err(io::Error::other(format!("{missing} bytes of the array were not written"))),
        }
    }
}

/// Undoes the ways in which a type that numpy lacks is saved.
pub(super) fn restore(array: Array, dtype: DType) -> Parsed<Array> {
    if dtype == DType::Fp4E2M1
        && let Some(packed) = array.packed_as_fp4()
    {
        return Ok(packed);
    }
    let found = array.dtype();
    let mut shape = array.shape().to_vec();
    let bits = matches!(found, DType::Uint8 | DType::Uint16 | DType::Unknown) && found.size() == dtype.size();
    let bytes = match found {
        _ if found == dtype => return Ok(array),
        _ if bits && (numpy_lacks(dtype) || dtype == DType::Unknown) => array.into_bytes(),
        DType::Float32 if numpy_lacks(dtype) => narrow(&array, dtype, &mut shape)?,
        _ => return Err(format!("the file holds {found}, but {dtype} is needed")),
    };
    Array::new(dtype, &shape, bytes).map_err(|error| error.to_string())
}

fn narrow(array: &Array, dtype: DType, shape: &mut [u64]) -> Parsed<Vec<u8>> {
    let wide = array.bytes().as_chunks::<4>().0;
    let inexact = |index: usize| {
        let at = position(array.shape(), index as u64);
        let value = f32::from_le_bytes(wide[index]);
        format!(
            "the file holds float32, and {value} at {at:?} is not exactly a {dtype}; round the values first"
        )
    };
    if dtype == DType::Bfloat16 {
        return match wide.iter().position(|value| value[..2] != [0, 0]) {
            Some(index) => Err(inexact(index)),
            None => Ok(wide.iter().flat_map(|value| [value[2], value[3]]).collect()),
        };
    }
    // Each code by its widened bits. A byte of FP4 widens to two values, its low half first.
    let per_byte = dtype.values_per_element();
    let codes: Vec<u8> = (0..=u8::MAX >> (4 * (per_byte - 1))).collect();
    let widened = convert(dtype, &codes, DType::Float32).map_err(|error| error.to_string())?;
    let codes: HashMap<&[u8; 4], u8> = widened.as_chunks().0.iter().step_by(per_byte).zip(codes).collect();
    let narrowed =
        wide.iter().enumerate().map(|(index, value)| codes.get(value).copied().ok_or_else(|| inexact(index)));
    let narrowed = narrowed.collect::<Parsed<Vec<u8>>>()?;
    match shape.last_mut() {
        _ if per_byte == 1 => Ok(narrowed),
        Some(last) if last.is_multiple_of(2) => {
            *last /= 2;
            Ok(narrowed.chunks_exact(2).map(|pair| pair[0] | pair[1] << 4).collect())
        }
        _ => Err(format!("{dtype} packs two values a byte, so the last dimension must be even")),
    }
}
