//! The folder of built kernels.
//!
//! A file is named by a hash of all that went into it and appears by renaming, so processes share
//! the folder without locks, and any of it can be deleted between runs.

use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

use twox_hash::XxHash3_128;

use crate::{Error, HEADER, Result};

/// Takes the place of a header of pto-isa's, and includes it.
pub(crate) const BARRIER_HEADER: &str = include_str!("../include/first/pto/common/cpu_stub.hpp");

#[derive(Debug)]
pub(crate) struct Cache(PathBuf);

impl Cache {
    /// `chosen`, else `$ARGTAPE_CACHE`, else the user's cache folder, else a private temporary one.
    pub fn open(chosen: Option<&Path>) -> Result<Self> {
        let var = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        if let Some(root) = chosen.map(Path::to_owned).or_else(|| var("ARGTAPE_CACHE")) {
            return Self::at(&root);
        }
        let user = var("XDG_CACHE_HOME").or_else(|| Some(var("HOME")?.join(".cache")));
        if let Some(user) = user
            && let Ok(cache) = Self::at(&user.join("argtape"))
            && tempfile::tempfile_in(&cache.0).is_ok()
        {
            return Ok(cache);
        }
        Self::temporary()
    }

    fn at(root: &Path) -> Result<Self> {
        let folder = std::path::absolute(root.join("kernels")).map_err(Error::io(root))?;
        fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
        Ok(Self(folder))
    }

    fn temporary() -> Result<Self> {
        let user = rustix::process::geteuid().as_raw();
        let root = env::temp_dir().join(format!("argtape-{user}"));
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&root).map_err(Error::io(&root))?;
        let found = fs::symlink_metadata(&root).map_err(Error::io(&root))?;
        if found.uid() != user || found.mode() & 0o022 != 0 {
            return Err(Error::invalid(
                &root,
                "others can write to it; set ARGTAPE_CACHE to a folder of yours",
            ));
        }
        Self::at(&root)
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn path(&self, key: u128, extension: &str) -> PathBuf {
        self.0.join(format!("{key:032x}.{extension}"))
    }

    /// Makes sure that the file at `path` holds `bytes`.
    pub fn put(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        if fs::read(path).is_ok_and(|held| held == bytes) {
            return Ok(());
        }
        let mut file = tempfile::NamedTempFile::new_in(&self.0).map_err(Error::io(&self.0))?;
        file.write_all(bytes).map_err(Error::io(path))?;
        file.persist(path).map(drop).map_err(|failed| Error::io(path)(failed.error))
    }

    /// The folder that holds this release's `argtape.h`, and in `first`, the headers that go before the user's.
    pub fn include_folder(&self) -> Result<PathBuf> {
        let folder = self.path(XxHash3_128::oneshot([HEADER, BARRIER_HEADER].concat().as_bytes()), "include");
        let deepest = folder.join("first/pto/common");
        fs::create_dir_all(&deepest).map_err(Error::io(&deepest))?;
        self.put(&folder.join("argtape.h"), HEADER.as_bytes())?;
        self.put(&deepest.join("cpu_stub.hpp"), BARRIER_HEADER.as_bytes())?;
        Ok(folder)
    }
}
