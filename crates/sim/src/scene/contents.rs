//! What a scene's buffer holds at first.

use std::path::PathBuf;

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
    pub fn file(&self) -> Option<&std::path::Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    /// Reads the file, if there is one, so that a bad one is refused before anything is written.
    pub fn check(&self, view: &View) -> Result<()> {
        if let Self::File(path) = self {
            tensors::load_as(path, view.dtype(), &wide(view.shape()))?;
        }
        Ok(())
    }

    /// Fills `buffer`, which is all zeros, a piece at a time.
    pub fn upload(&self, buffer: &Tensor) -> Result<()> {
        let view = buffer.layout();
        let size = buffer.layout().dtype().size();
        // A packed element holds two values: a list gives them in turn, and a fill gives both.
        let element = |values: &[Scalar]| match (values, view.dtype().values_per_element()) {
            ([first, ..], 2) => first.bits() | values[values.len() - 1].bits() << 4,
            _ => values.first().map_or(0, |value| value.bits()),
        };
        let bytes_of = |values: &[Scalar]| element(values).to_le_bytes().into_iter().take(size);
        let mut pieces = (0..view.bytes())
            .step_by(PIECE_BYTES)
            .map(|from| (from, (view.bytes() - from).min(PIECE_BYTES as u64) as usize));
        match self {
            Self::Zeros => Ok(()),
            Self::File(path) => {
                Ok(buffer.upload(0, tensors::load_as(path, view.dtype(), &wide(view.shape()))?.bytes())?)
            }
            Self::Values(values) => Ok(buffer.upload(
                0,
                &values.chunks(view.dtype().values_per_element()).flat_map(bytes_of).collect::<Vec<u8>>(),
            )?),
            Self::Fill(value) => {
                let piece = bytes_of(&[*value])
                    .collect::<Vec<u8>>()
                    .repeat(view.numel().min((PIECE_BYTES / size) as u64) as usize);
                Ok(pieces.try_for_each(|(from, len)| buffer.upload(from, &piece[..len]))?)
            }
            Self::Seed(seed) => {
                let mut state = mix(*seed);
                pieces.try_for_each(|(from, len)| {
                    Ok(buffer.upload(from, &random(view.dtype(), len / size, &mut state)?)?)
                })
            }
        }
    }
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
