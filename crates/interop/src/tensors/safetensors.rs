//! `.safetensors`: a JSON header, then the tensors' bytes back to back.

use std::collections::HashSet;
use std::io::{self, Read};

use argtape_abi::DType;
use argtape_model::text;
use argtape_numeric::{Array, value_shape};
use safetensors::tensor::{Dtype, Metadata, TensorInfo};

use super::input::{Parsed, read_array, read_bytes};
use super::layout::{Contents, Layout};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

const DTYPES: &[(Dtype, DType)] = &[
    (Dtype::F64, DType::Float64),
    (Dtype::F32, DType::Float32),
    (Dtype::F16, DType::Float16),
    (Dtype::BF16, DType::Bfloat16),
    (Dtype::F8_E4M3, DType::Fp8E4M3Fn),
    (Dtype::F8_E8M0, DType::Fp8E8M0),
    (Dtype::F4, DType::Fp4E2M1),
    (Dtype::I64, DType::Int64),
    (Dtype::I32, DType::Int32),
    (Dtype::I16, DType::Int16),
    (Dtype::I8, DType::Int8),
    (Dtype::U64, DType::Uint64),
    (Dtype::U32, DType::Uint32),
    (Dtype::U16, DType::Uint16),
    (Dtype::U8, DType::Uint8),
    (Dtype::BOOL, DType::Bool),
];

pub(super) fn parse(input: &mut impl Read) -> Parsed<Contents> {
    let len = u64::from_le_bytes(read_array(input)?);
    if len > MAX_HEADER_BYTES {
        return Err(format!("the safetensors header is longer than the limit of {MAX_HEADER_BYTES} bytes"));
    }
    let header: Metadata = serde_json::from_slice(&read_bytes(input, len)?)
        .map_err(|error| format!("the safetensors header is not valid: {error}"))?;
    let mut tensors: Vec<_> = header.tensors().into_iter().collect();
    tensors.sort_by(|a, b| (a.1.data_offsets, &a.0).cmp(&(b.1.data_offsets, &b.0)));
    Ok(tensors.into_iter().map(|(name, info)| (name, layout(info, 8 + len))).collect())
}

fn layout(info: &TensorInfo, data_start: u64) -> Parsed<Layout> {
    let found = DTYPES.iter().find(|(theirs, _)| *theirs == info.dtype);
    let &(_, dtype) = found.ok_or_else(|| format!("the dtype {} is not supported", info.dtype))?;
    let mut shape: Vec<u64> = info.shape.iter().map(|&len| len as u64).collect();
    // The format counts FP4 in values, not in bytes.
    match shape.last_mut() {
        _ if dtype != DType::Fp4E2M1 => {}
        Some(last) if last.is_multiple_of(2) => *last /= 2,
        _ => return Err("an FP4 tensor's last dimension must be even".into()),
    }
    let [start, end] =
        [info.data_offsets.0, info.data_offsets.1].map(|at| data_start.saturating_add(at as u64));
    Ok(Layout { end: Some(end), ..Layout::row_major(dtype, shape, start) })
}

/// The start of a `.safetensors` file of these tensors, each a name, a dtype and a shape.
///
/// Write each one's row-major bytes after it, in the same order. Putting wider dtypes first keeps
/// every tensor aligned. An unknown dtype is written as `U8`.
pub(crate) fn safetensors_header(
    tensors: impl IntoIterator<Item = (String, DType, Vec<u64>)>,
) -> io::Result<Vec<u8>> {
    let mut infos = Vec::new();
    let mut names = HashSet::from(["__metadata__".to_owned()]);
    let mut end = 0usize;
    for (name, dtype, shape) in tensors {
        if !names.insert(name.clone()) {
            return Err(io::Error::other(format!("the tensor name {} is taken", text::name(&name))));
        }
        let start = end;
        end = end.saturating_add(Array::size_of(dtype, &shape).map_err(io::Error::other)? as usize);
        let shape = value_shape(dtype, &shape).into_iter().map(|len| len as usize).collect();
        let dtype = DTYPES.iter().find(|&&(_, ours)| ours == dtype).map_or(Dtype::U8, |&(theirs, _)| theirs);
        infos.push((name, TensorInfo { dtype, shape, data_offsets: (start, end) }));
    }
    // Through a `Value`, whose keys are sorted, so that equal inputs give equal files.
    let mut header =
        serde_json::to_vec(&serde_json::to_value(Metadata::new(None, infos).map_err(io::Error::other)?)?)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    if header.len() as u64 > MAX_HEADER_BYTES {
        let why = format!(
            "too many tensors for one safetensors file, whose header is at most {MAX_HEADER_BYTES} bytes"
        );
        return Err(io::Error::other(why));
    }
    Ok([&(header.len() as u64).to_le_bytes()[..], &header].concat())
}
