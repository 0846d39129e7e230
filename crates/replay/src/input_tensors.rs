//! The tensors that a run was given, for records that lack their bytes.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use argtape_abi::DType;
use argtape_interop::pypto::BuildFolder;
use argtape_interop::tensors::{Entry, Goldens, Side};
use argtape_model::{Capture, InputFiles, text};
use argtape_numeric::Array;

use crate::Result;

/// A run's inputs and weights, by name. Clones share them.
#[derive(Debug, Clone)]
pub struct InputTensors {
    pub(crate) path: PathBuf,
    pub(crate) tensors: Arc<[InputTensor]>,
    pub(crate) warnings: Vec<String>,
}

pub(crate) struct InputTensor {
    /// Without the name of a file that holds many.
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<u64>,
    entry: Option<Entry>,
    /// All its values, where they cannot be read in parts.
    whole: OnceLock<Array>,
}

impl fmt::Debug for InputTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {:?}", self.name, self.dtype, self.shape)
    }
}

impl InputTensors {
    /// Those of a tensor file or a folder of them, but for the goldens in an `out` folder. No values are read yet.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = Goldens::open(path)?;
        let is_folder = path.is_dir();
        let has_inputs = file.entries().iter().any(|entry| entry.side() != Some(Side::Out));
        let tensor = |entry: &Entry| {
            let stem = entry.path().file_stem().unwrap_or_default().to_string_lossy();
            let key = if is_folder { entry.name().strip_prefix(&format!("{stem}.")) } else { None };
            InputTensor {
                name: key.unwrap_or(entry.name()).into(),
                dtype: entry.dtype(),
                shape: entry.shape().into(),
                entry: Some(entry.clone()),
                whole: OnceLock::new(),
            }
        };
        let inputs = file.entries().iter().filter(|entry| !has_inputs || entry.side() != Some(Side::Out));
        Ok(Self {
            path: path.into(),
            tensors: inputs.map(tensor).collect(),
            warnings: file.warnings().into(),
        })
    }

    /// Those in `data/in` of the folder that `capture` lies in, if there are any.
    pub fn beside(capture: &Capture) -> Result<Option<Self>> {
        BuildFolder::of(capture).and_then(|folder| folder.inputs()).map(Self::open).transpose()
    }

    /// These arrays, which messages call `title`.
    pub fn new(title: impl Into<PathBuf>, arrays: impl IntoIterator<Item = (String, Array)>) -> Self {
        let tensor = |(name, array): (String, Array)| InputTensor {
            name: text::name(&name),
            dtype: array.dtype(),
            shape: array.shape().into(),
            entry: None,
            whole: array.into(),
        };
        Self { path: title.into(), tensors: arrays.into_iter().map(tensor).collect(), warnings: Vec::new() }
    }

    /// The files that it reads from.
    pub fn files(&self) -> InputFiles {
        let mut files = InputFiles::default();
        files.extend(self.tensors.iter().filter_map(InputTensor::file));
        files
    }
}

impl InputTensor {
    pub fn file(&self) -> Option<&Path> {
        self.entry.as_ref().map(Entry::path)
    }

    /// Whether its file may hold `dtype` as another type, as numpy's do for the types that numpy lacks.
    pub fn may_stand_for(&self, dtype: DType) -> bool {
        let is_numpy = |end: &std::ffi::OsStr| ["npy", "npz"].iter().any(|it| end.eq_ignore_ascii_case(it));
        matches!(dtype, DType::Bfloat16 | DType::Fp8E4M3Fn | DType::Fp8E8M0)
            && (self.dtype == DType::Float32 || !self.dtype.is_float() && self.dtype.size() == dtype.size())
            && self.file().and_then(Path::extension).is_some_and(is_numpy)
    }

    /// The bytes in `range` of its row-major values, as `dtype`.
    pub fn part(&self, dtype: DType, range: Range<u64>) -> Result<Vec<u8>> {
        let of =
            |array: &Array| array.bytes().get(range.start as usize..range.end as usize).map(<[u8]>::to_vec);
        let bytes = match (&self.entry, self.whole.get().filter(|array| array.dtype() == dtype)) {
            (_, Some(array)) => of(array),
            (Some(entry), None) if entry.is_read_in_parts() && entry.dtype() == dtype => {
                Some(entry.read_part(range.clone())?)
            }
            (Some(entry), None) => {
                let array = entry.read_as(dtype)?;
                let bytes = of(&array);
                self.whole.get_or_init(|| array);
                bytes
            }
            (None, None) => None,
        };
        let bytes = bytes.filter(|bytes| bytes.len() as u64 == range.end - range.start);
        bytes.ok_or_else(|| {
            crate::Error::Usage(format!("the input {} is smaller than a view of it", self.name))
        })
    }
}
