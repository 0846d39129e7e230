//! The files that a scene's run writes: where they may go, and the saved buffers.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use argtape_interop::tensors::NpyWriter;
use argtape_model::{Error, InputFiles, Output};

use super::Scene;
use crate::tensor::wide;
use crate::{Result, Tensor};

impl Scene {
    /// The files that a run reads.
    pub(super) fn inputs(&self) -> impl Iterator<Item = &Path> {
        let files = self.buffers.iter().filter_map(|buffer| buffer.contents.file());
        self.kernels.iter().map(|kernel| kernel.source.as_path()).chain(files).chain([self.path()])
    }

    fn saved_files(&self, folder: &Path) -> impl Iterator<Item = PathBuf> {
        self.buffers.iter().map(|buffer| folder.join(file_name(&buffer.name)))
    }

    /// Refuses a tape that would clash with the buffers that the run saves.
    pub(super) fn check_tape_path(&self, tape: &Path, save: Option<&Path>) -> Result<()> {
        let Some(folder) = save else { return Ok(()) };
        let resolved = |path: &Path| fs::canonicalize(path).or_else(|_| std::path::absolute(path)).ok();
        let target = resolved(tape);
        if self.saved_files(folder).chain([folder.to_owned()]).any(|path| resolved(&path) == target) {
            return Err(Error::invalid(tape, "the run saves this itself; record to another path").into());
        }
        Ok(())
    }

    /// Refuses to save over a file without `force`, and over one that the run reads even with it.
    pub(super) fn check_savable(
        &self,
        root: &Path,
        folder: &Path,
        force: bool,
        inputs: &InputFiles,
    ) -> Result<()> {
        if let Some(file) = [root, folder].into_iter().find(|path| path.exists() && !path.is_dir()) {
            return Err(Error::invalid(file, "--save needs a folder, and this is a file").into());
        }
        self.saved_files(folder).try_for_each(|path| inputs.check_output(&path))?;
        if !force && let Some(taken) = self.saved_files(folder).find(|path| path.exists()) {
            return Err(Error::Exists(taken).into());
        }
        Ok(())
    }

    pub(super) fn save(&self, folder: &Path, buffers: &[Tensor]) -> Result<()> {
        // The folder may hold other files, such as the tape; `check_savable` has looked at ours.
        let output = Output::new(folder, true)?;
        fs::create_dir(output.path()).map_err(Error::io(folder))?;
        for (buffer, tensor) in self.buffers.iter().zip(buffers) {
            let name = file_name(&buffer.name);
            write_npy(&output.path().join(&name), tensor).map_err(Error::io(&folder.join(name)))?;
        }
        Ok(output.commit()?)
    }
}

fn write_npy(path: &Path, tensor: &Tensor) -> io::Result<()> {
    let view = tensor.layout();
    let mut writer = NpyWriter::new(BufWriter::new(File::create(path)?), view.dtype(), &wide(view.shape()))?;
    tensor.read_pieces(|piece| writer.write(piece))?;
    writer.finish()?.flush()
}

/// `<name>.npy`, with `%XX` for whatever could lead out of the folder.
fn file_name(name: &str) -> String {
    let spelled = |c: char| {
        if c.is_ascii_control() || "/\\%".contains(c) { format!("%{:02X}", c as u8) } else { c.to_string() }
    };
    name.chars().map(spelled).chain([".npy".into()]).collect()
}
