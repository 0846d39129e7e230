//! Expected values: a file or a folder of named tensors.

use std::path::{Path, PathBuf};

use argtape_model::{Error, Result, text};

use super::contents::contents_of;
use super::entry::{Entry, Side};
use crate::paths::{entries, has_extension};

const EXTENSIONS: &[&str] = &["pt", "pth", "npy", "npz", "safetensors"];

/// The tensors of one file, or of a folder's files and those in its `data`, `in` and `out` folders.
///
/// A bare tensor has its file's name without the extension. One in a container has its key, and in a
/// folder the file's name and a dot before that. No values are read until [`Entry::read`].
#[derive(Debug, Clone)]
pub struct Goldens {
    path: PathBuf,
    files: Vec<PathBuf>,
    entries: Vec<Entry>,
    warnings: Vec<String>,
}

/// The tensor files in `folder`, and in the folders of the layout below it.
fn find_files(folder: &Path, found: &mut Vec<PathBuf>, depth: usize) -> Result<()> {
    for path in entries(folder)? {
        let name = path.file_name().unwrap_or_default();
        // macOS leaves a `._name` beside each file that it copies.
        if has_extension(&path, EXTENSIONS) && !name.as_encoded_bytes().starts_with(b".") && !path.is_dir() {
            found.push(path);
        } else if depth < 2
            && (name.eq_ignore_ascii_case("data") || Side::of(&path).is_some())
            && path.is_dir()
        {
            find_files(&path, found, depth + 1)?;
        }
    }
    Ok(())
}

impl Goldens {
    /// Whether `path` is named as a tensor file is, or is a folder with such files.
    pub fn recognises(path: impl AsRef<Path>) -> bool {
        let path = path.as_ref();
        let mut found = Vec::new();
        if path.is_dir() {
            find_files(path, &mut found, 0).is_ok() && !found.is_empty()
        } else {
            has_extension(path, EXTENSIONS)
        }
    }

    /// Lists the tensors. It is an error if a file is unreadable, or if there is no tensor.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let is_folder = path.is_dir();
        let mut files = Vec::new();
        if is_folder {
            find_files(path, &mut files, 0)?;
        } else {
            files.push(path.into());
        }
        let mut goldens = Self { path: path.into(), files, entries: Vec::new(), warnings: Vec::new() };
        for file in &goldens.files {
            let stem = file.file_stem().unwrap_or_default().to_string_lossy();
            let side = file.parent().and_then(Side::of);
            let (origin, contents) = contents_of(file)?;
            for (key, layout) in contents {
                let name = match key {
                    key if key.is_empty() => stem.to_string(),
                    key if is_folder => format!("{stem}.{key}"),
                    key => key,
                };
                match layout {
                    Ok(layout) => {
                        let mut entry = Entry::new(&name, origin.clone(), layout);
                        entry.side = side;
                        goldens.entries.push(entry);
                    }
                    Err(why) => goldens.warnings.push(format!("{} is left out: {why}", text::name(&name))),
                }
            }
        }
        match goldens.warnings.first() {
            _ if !goldens.entries.is_empty() => Ok(goldens),
            Some(why) => Err(Error::invalid(path, format!("no tensor can be read; {why}"))),
            None if is_folder => {
                Err(Error::invalid(path, "the folder has no tensor in a .pt, .npy or .safetensors file"))
            }
            None => Err(Error::invalid(path, "the file holds no tensor")),
        }
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The files that it reads.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The tensors, by file name and then in their file's order.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// A sentence for each tensor that is of a kind that cannot be read.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The tensor that a user means by `y`, `in/y`, `y.pt` or, for a key in a folder's file, the key alone.
    ///
    /// Of an in-out's two, a plain name means the one in `out`. Otherwise it refuses to choose.
    pub fn find(&self, name: &str) -> Result<&Entry> {
        let matching = |matches: &dyn Fn(&Entry) -> bool| {
            let found: Vec<&Entry> = self.entries.iter().filter(|entry| matches(entry)).collect();
            (!found.is_empty()).then_some(found)
        };
        let by_key = |entry: &Entry| {
            let stem = entry.path().file_stem().unwrap_or_default().to_string_lossy();
            entry.name() == format!("{stem}.{name}")
        };
        let found = matching(&|entry| entry.name() == name || qualified(entry) == name)
            .or_else(|| matching(&|entry| !name.is_empty() && entry.path().ends_with(name)))
            .or_else(|| matching(&by_key));
        let path = self.path.display();
        let name = text::name(name);
        match found.as_deref().unwrap_or_default() {
            [entry] => Ok(entry),
            [before, after] if (before.side, after.side) == (Some(Side::In), Some(Side::Out)) => Ok(after),
            [] => {
                let names = text::list(self.entries.iter().map(qualified), 16);
                Err(Error::NoMatch(format!("{path} has no tensor {name}; it has {names}")))
            }
            several => {
                let each =
                    several.iter().map(|entry| format!("{} in {}", entry.name(), entry.path().display()));
                Err(Error::NoMatch(format!("{name} could be {}; name one", text::list(each, 8))))
            }
        }
    }
}

fn qualified(entry: &Entry) -> String {
    entry.side.map_or_else(|| entry.name().into(), |side| format!("{side}/{}", entry.name()))
}
