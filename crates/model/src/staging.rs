//! The hidden folder in which an output is written, and the removal of those that killed processes left.
//!
//! A process holds a lock on a file in its folder, which the system lets go however the process ends.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tempfile::TempDir;

const PREFIX: &str = ".argtape-";
const OUTPUT: &str = "output";
const CLAIM: &str = "claim";

/// A process looks through a folder once, however many outputs it writes there.
static SWEPT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

#[derive(Debug)]
pub(crate) struct Staging {
    /// Closed first: NFS keeps a folder that holds an open file.
    _claim: Option<File>,
    folder: TempDir,
}

impl Staging {
    pub(crate) fn new(parent: &Path) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        let user = fs::metadata(&folder)?.uid();
        // Where nothing can be locked the folder stays unclaimed, and so is never taken for abandoned.
        let claim = claim(folder.path()).ok();
        if SWEPT.lock().insert(parent.to_owned()) {
            sweep(parent, user);
        }
        Ok(Self { _claim: claim, folder })
    }

    pub(crate) fn output(&self) -> PathBuf {
        self.folder.path().join(OUTPUT)
    }
}

/// It names the machine, since a network's file system may keep each machine's locks apart.
fn claim_text() -> String {
    let machine = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    format!("an unfinished output of argtape on {machine}")
}

/// The text is written under the lock, so a claim that has its text and no lock is a dead process's.
fn claim(folder: &Path) -> io::Result<File> {
    let mut file = File::create_new(folder.join(CLAIM))?;
    file.lock()?;
    file.write_all(claim_text().as_bytes())?;
    Ok(file)
}

fn sweep(parent: &Path, user: u32) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())) {
        if is_abandoned(&entry.path(), user).unwrap_or(false) {
            // The claim goes last, so that a removal which is cut short is finished later.
            let _ = fs::remove_dir_all(entry.path().join(OUTPUT));
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn is_abandoned(folder: &Path, user: u32) -> io::Result<bool> {
    let found = fs::symlink_metadata(folder)?;
    if !found.is_dir() || found.uid() != user || !fs::symlink_metadata(folder.join(CLAIM))?.is_file() {
        return Ok(false);
    }
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        if name != CLAIM && name != OUTPUT {
            return Ok(false);
        }
    }
    let claim = File::open(folder.join(CLAIM))?;
    let text = io::read_to_string((&claim).take(1024))?;
    Ok(text == claim_text() && claim.try_lock_shared().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_dead_process_of_this_user_and_machine_left_is_removed() {
        let dir = tempfile::tempdir().unwrap();
        let live = Staging::new(dir.path()).unwrap();
        fs::write(live.output(), "half").unwrap();
        let left = |name: &str| {
            let folder = dir.path().join(name);
            fs::create_dir_all(folder.join(OUTPUT)).unwrap();
            fs::write(folder.join(CLAIM), claim_text()).unwrap();
            folder
        };
        let dead = left(".argtape-dead");
        let kept = ["rescued", ".argtape-added-to", ".argtape-elsewhere", ".argtape-unclaimed"].map(left);
        fs::write(kept[1].join("notes"), "mine").unwrap();
        fs::write(kept[2].join(CLAIM), "an unfinished output of argtape on another machine").unwrap();
        fs::remove_file(kept[3].join(CLAIM)).unwrap();
        std::os::unix::fs::symlink(&kept[0], dir.path().join(".argtape-link")).unwrap();

        let user = fs::metadata(&dead).unwrap().uid();
        sweep(dir.path(), user + 1);
        assert!(dead.exists());
        sweep(dir.path(), user);
        assert!(!dead.exists() && live.output().exists());
        assert!(kept.iter().all(|folder| folder.join(OUTPUT).exists()));
    }
}
