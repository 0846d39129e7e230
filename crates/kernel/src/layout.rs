//! The two layouts of a tensor's descriptor.

use std::path::{Path, PathBuf};

use argtape_abi::TensorDescriptor;
use serde::{Deserialize, Serialize};

use crate::source_text::SourceText;

/// Where a kernel looks for the fields between a descriptor's version and its shape.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    /// As [`TensorDescriptor`] has them.
    #[default]
    Usual,
    /// As simpler's `host_build_graph` has them since its number of dimensions became one byte.
    Compact,
}

impl Layout {
    /// As `source` or one of the `headers` that it includes declares it.
    pub(crate) fn declared_in(source: &Path, headers: &[PathBuf]) -> Option<Self> {
        let says = |file: &Path, words| SourceText::of(file).contains(words);
        let has = |name, words| headers.iter().any(|file| file.ends_with(name) && says(file, words));
        if has("host_build_graph/tensor.h", "uint8_t ndims;") || says(source, "uint8_t ndims;") {
            Some(Self::Compact)
        } else if has("tensor.h", "uint32_t ndims;") || has("argtape.h", "ndim") {
            Some(Self::Usual)
        } else {
            None
        }
    }

    pub(crate) fn apply(self, mut tensor: TensorDescriptor) -> TensorDescriptor {
        if self == Self::Compact {
            tensor.ndim =
                u32::from_le_bytes([tensor.ndim as u8, tensor.dtype, tensor.manual_dep, tensor.contiguous]);
            tensor.dtype = tensor.address_space;
            tensor.manual_dep = 0;
            tensor.contiguous = 0;
            tensor.address_space = 0;
        }
        tensor
    }
}
