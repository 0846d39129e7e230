//! Values that JSON gives in another form than the text does.

use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

/// `silu` of `silu (func 33)`.
pub fn without_ids(kernel: &str) -> &str {
    kernel.rsplit_once(" (func ").map_or(kernel, |(name, _)| name)
}

/// Serializes a kernel in words as its name.
pub fn name_alone<S: Serializer>(kernel: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(without_ids(kernel))
}

/// Serializes a path of any bytes, though JSON has no place for a name that is not UTF-8.
pub fn lossy_path<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(serializer)
}
