//! One tensor of a file, read when it is asked for.

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use argtape_abi::DType;
use argtape_model::{Error, Result, text};
use argtape_numeric::Array;

use super::input::open;
use super::layout::Layout;
use super::npy;

/// How much larger than its stored bytes a view with overlapping strides may be.
const MAX_EXPANSION_BYTES: u64 = 256 << 20;

#[derive(Debug, Clone)]
pub(super) enum Origin {
    File(Arc<Path>),
    /// A compressed file, and a temporary one with its members unpacked.
    Unpacked(Arc<Path>, Arc<File>),
    Memory(Arc<[u8]>),
}

impl Origin {
    pub(super) fn path(&self) -> &Path {
        match self {
            Self::File(path) | Self::Unpacked(path, _) => path,
            Self::Memory(_) => Path::new("<bytes>"),
        }
    }
}

/// Which folder of a `data/in`, `data/out` layout a tensor lies in. An in-out is in both.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    /// A value that the program was given.
    In,
    /// A value that it should produce.
    Out,
}

impl Side {
    pub(super) fn of(folder: &Path) -> Option<Self> {
        let name = folder.file_name()?;
        [Self::In, Self::Out].into_iter().find(|side| name.eq_ignore_ascii_case(side.to_string()))
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::In { "in" } else { "out" })
    }
}

/// A named tensor in a file. It holds none of the values, and keeps no file open.
#[derive(Debug, Clone)]
pub struct Entry {
    name: String,
    pub(super) side: Option<Side>,
    origin: Origin,
    layout: Layout,
}

impl Entry {
    pub(super) fn new(name: &str, origin: Origin, layout: Layout) -> Self {
        Self { name: text::name(name), side: None, origin, layout }
    }

    /// The name. The keys of nested containers are joined by dots.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it lies in an `in` or an `out` folder.
    pub fn side(&self) -> Option<Side> {
        self.side
    }

    /// The file.
    pub fn path(&self) -> &Path {
        self.origin.path()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.layout.dtype
    }

    /// The length of each dimension.
    pub fn shape(&self) -> &[u64] {
        &self.layout.shape
    }

    /// The size of the elements, in bytes.
    pub fn bytes(&self) -> u64 {
        self.shape().iter().product::<u64>() * self.dtype().size() as u64
    }

    /// Reads the whole tensor.
    pub fn read(&self) -> Result<Array> {
        let mut bytes = match self.layout.strides_unless_row_major() {
            Some(strides) => self.gathered(strides)?,
            None => self.stored(0, self.bytes())?,
        };
        if self.layout.big_endian {
            bytes.chunks_exact_mut(self.dtype().size()).for_each(<[u8]>::reverse);
        }
        Array::new(self.dtype(), self.shape(), bytes).map_err(|error| Error::invalid(self.path(), error))
    }

    /// Whether [`Entry::read_part`] reads no more than it is asked for.
    pub fn is_read_in_parts(&self) -> bool {
        self.layout.strides_unless_row_major().is_none() && !self.layout.big_endian
    }

    /// Where in its file the row-major bytes start, if they lie there as they are.
    pub(crate) fn plain_offset(&self) -> Option<u64> {
        (self.is_read_in_parts() && matches!(self.origin, Origin::File(_))).then_some(self.layout.offset)
    }

    /// The row-major bytes in `range`, as far as the tensor goes.
    pub fn read_part(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let end = range.end.min(self.bytes());
        let start = range.start.min(end);
        if self.is_read_in_parts() {
            return self.stored(start, end - start);
        }
        Ok(self.read()?.bytes()[start as usize..end as usize].to_vec())
    }

    /// Reads the whole tensor as `dtype`, which must lose nothing.
    ///
    /// For bfloat16, FP8 and FP4, which numpy lacks, the file may hold the values as `float32`, or
    /// their bits as unsigned integers or void. Any other dtype must be the file's own.
    pub fn read_as(&self, dtype: DType) -> Result<Array> {
        npy::restore(self.read()?, dtype).map_err(|why| Error::invalid(self.path(), why))
    }

    /// The elements of a tensor that is not stored row-major.
    fn gathered(&self, strides: &[u64]) -> Result<Vec<u8>> {
        let span = self.layout.span().map_err(|why| Error::invalid(self.path(), why))?;
        if self.bytes().saturating_sub(span) > MAX_EXPANSION_BYTES {
            let [stored, expanded, limit] = [span, self.bytes(), MAX_EXPANSION_BYTES].map(text::size);
            let why = format!("a view expands {stored} to {expanded}, more than the limit of {limit}");
            return Err(Error::invalid(self.path(), why));
        }
        let mut gathered = self.allocate(self.bytes())?;
        self.layout.gather(strides, 0, &self.stored(0, span)?, &mut gathered);
        Ok(gathered)
    }

    /// `len` bytes of the file, from `skip` bytes after the first element on.
    fn stored(&self, skip: u64, len: u64) -> Result<Vec<u8>> {
        let mut bytes = self.allocate(len)?;
        let offset = self.layout.offset + skip;
        match &self.origin {
            _ if len == 0 => {}
            Origin::File(path) => {
                bytes.resize(len as usize, 0);
                open(path)?.0.read_exact_at(&mut bytes, offset).map_err(Error::io(path))?;
            }
            Origin::Unpacked(path, file) => {
                bytes.resize(len as usize, 0);
                file.read_exact_at(&mut bytes, offset).map_err(Error::io(path))?;
            }
            Origin::Memory(file) => bytes.extend_from_slice(&file[offset as usize..][..len as usize]),
        }
        Ok(bytes)
    }

    fn allocate(&self, len: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len as usize).map_err(|error| Error::io(self.path())(error.into()))?;
        Ok(bytes)
    }
}
