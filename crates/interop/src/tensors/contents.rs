//! Tells a file's format by its first bytes, and reads its table of contents.

use std::io::{BufReader, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use argtape_model::{Error, Result, text};

use super::entry::Origin;
use super::input::{Parsed, open, read_error};
use super::layout::Contents;
use super::{npy, npz, safetensors, torch};

/// The contents of `origin`, and where their bytes can be read.
pub(super) fn parse(
    input: &mut (impl Read + Seek),
    mut len: u64,
    mut origin: Origin,
) -> Parsed<(Origin, Contents)> {
    let mut head = Vec::new();
    input.by_ref().take(32).read_to_end(&mut head).and_then(|_| input.rewind()).map_err(read_error)?;
    let contents = match head.as_slice() {
        [] => return Err("the file is empty".into()),
        head if head.starts_with(npy::MAGIC) => vec![(String::new(), Ok(npy::parse(input)?))],
        [b'P', b'K', 5, 6, ..] => Vec::new(),
        [b'P', b'K', 3, 4, ..] if npz::recognises(input) => {
            let (contents, unpacked) = npz::parse(input)?;
            if let Some(file) = unpacked {
                len = file.metadata().map_err(read_error)?.len();
                origin = Origin::Unpacked(origin.path().into(), Arc::new(file));
            }
            contents
        }
        [b'P', b'K', 3, 4, ..] => torch::parse_zip(input)?,
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => safetensors::parse(input)?,
        [0x80, 2..=5, ..] => torch::parse_legacy(input)?,
        head if head.starts_with(b"version https://git-lfs") => {
            return Err("this is a Git LFS pointer, not the tensor; run git lfs pull".into());
        }
        _ => return Err("not a .npy, .pt or .safetensors file".into()),
    };
    for (name, layout) in &contents {
        let named = |why| if name.is_empty() { why } else { format!("tensor {}: {why}", text::name(name)) };
        if let Ok(layout) = layout {
            layout.check(len).map_err(named)?;
        }
    }
    Ok((origin, contents))
}

pub(super) fn contents_of(path: &Path) -> Result<(Origin, Contents)> {
    let (file, len) = open(path)?;
    parse(&mut BufReader::new(file), len, Origin::File(path.into())).map_err(|why| Error::invalid(path, why))
}
