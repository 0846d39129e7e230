//! What a scene's buffer holds at first.

use std::path::{Path, PathBuf};

use argtape_abi::{DType, Scalar, View};
use argtape_interop::tensors;
use argtape_model::PIECE_BYTES;
use argtape_numeric::Array;

use crate::tensor::wide;
use crate::{Result, Tensor};

#[derive(Debug)]
pub(super) enum Contents {
    Zeros,
    Seed(u64),
    Fill(Scalar),
    Values(Vec<Scalar>),
    File(PathBuf),
}

impl Contents {
    pub fn file(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    /// Reads the file, if there is one, so that a bad one is refused before anything is written.
    pub fn check(&self, view: &View) -> Result<()> {
        if let Some(path) = self.file() {
            load(path, view)?;
        }
        Ok(())
    }

    /// Fills `buffer`, which is all zeros, a piece at a time.
    pub fn upload(&self, buffer: &Tensor) -> Result<()> {
        let view = buffer.layout();
        let dtype = view.dtype();
        let starts = (0..view.bytes()).step_by(PIECE_BYTES);
        let piece_len = |from: u64| (view.bytes() - from).min(PIECE_BYTES as u64) as usize;
        match self {
            Self::Zeros => {}
            Self::File(path) => buffer.upload(0, load(path, view)?.bytes())?,
            Self::Values(values) => buffer.upload(0, &bytes_of(dtype, values))?,
            Self::Fill(value) => {
                let element = bytes_of(dtype, &vec![*value; dtype.values_per_element()]);
                let piece = element.repeat(piece_len(0) / dtype.size());
                for from in starts {
                    buffer.upload(from, &piece[..piece_len(from)])?;
                }
            }
            Self::Seed(seed) => {
                let mut state = mix(*seed);
                for from in starts {
                    buffer.upload(from, &random(dtype, piece_len(from) / dtype.size(), &mut state)?)?;
                }
            }
        }
        Ok(())
    }
}

fn load(path: &Path, view: &View) -> Result<Array> {
    Ok(tensors::load_as(path, view.dtype(), &wide(view.shape()))?)
}

/// A packed element holds two values, the first in its low half.
fn bytes_of(dtype: DType, values: &[Scalar]) -> Vec<u8> {
    let element = |values: &[Scalar]| values.iter().rfold(0u64, |bits, value| bits << 4 | value.bits());
    let elements = values.chunks(dtype.values_per_element()).map(element);
    elements.flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.size())).collect()
}

/// SplitMix64's output function. Scenes rely on their values, so the generator is fixed here and not
/// taken from a library that may change it.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// Floats in [-1, 1), signed integers in [-100, 100), unsigned ones in [0, 100).
fn random(dtype: DType, elements: usize, state: &mut u64) -> Result<Vec<u8>> {
    let units = (0..elements * dtype.values_per_element()).map(|_| {
        *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        f64::from((mix(*state) >> 40) as u32) / f64::from(1 << 24)
    });
    if dtype == DType::Float32 {
        return Ok(units.flat_map(|unit| ((2.0 * unit - 1.0) as f32).to_le_bytes()).collect());
    }
    let value = |unit: f64| match dtype {
        DType::Bool => (2.0 * unit).floor(),
        DType::Fp8E8M0 => ((8.0 * unit).floor() - 4.0).exp2(),
        _ if dtype.is_float() => 2.0 * unit - 1.0,
        _ if dtype.is_signed_integer() => (200.0 * unit).floor() - 100.0,
        _ => (100.0 * unit).floor(),
    };
    Ok(Array::from_f64(dtype, &[elements as u64], units.map(value))?.into_bytes())
}
