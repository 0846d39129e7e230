//! The README, the pages under `docs/` and the examples' READMEs, cut into prose and blocks.

use std::fs;
use std::path::{Path, PathBuf};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// What is in a folder of the checkout, sorted.
pub fn entries(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(root().join(folder)).unwrap();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
}

pub struct Page {
    /// Its path in the checkout.
    pub name: String,
    text: String,
}

pub struct Block<'a> {
    pub language: &'a str,
    pub text: &'a str,
}

pub fn pages() -> Vec<Page> {
    let readmes =
        entries("examples").into_iter().chain([root().into()]).map(|folder| folder.join("README.md"));
    let paths = entries("docs").into_iter().chain(entries("docs/reference")).chain(readmes);
    let page = |path: PathBuf| Page {
        name: path.strip_prefix(root()).unwrap().display().to_string(),
        text: fs::read_to_string(path).unwrap(),
    };
    paths
        .filter(|path| path.is_file() && path.extension().is_some_and(|ending| ending == "md"))
        .map(page)
        .collect()
}

impl Page {
    /// The fenced blocks.
    pub fn blocks(&self) -> impl Iterator<Item = Block<'_>> {
        let parts = self.text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
        parts.map(|(language, text)| Block { language, text })
    }

    /// Everything outside them.
    pub fn prose(&self) -> String {
        self.text.split("```").step_by(2).collect()
    }
}

impl<'a> Block<'a> {
    /// The file that the reader is to save it in: a comment on its first line names that.
    pub fn file(&self) -> Option<&'a str> {
        let first = self.text.lines().next()?;
        let name = first.strip_prefix("# ").or(first.strip_prefix("/* "))?.split([' ', ',']).next()?;
        name.ends_with(&format!(".{}", self.language)).then_some(name)
    }
}
