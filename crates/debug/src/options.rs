//! What a run can be judged by.

use std::path::{Path, PathBuf};

use argtape_analysis::{Against, Mapping};
use argtape_model::InputFiles;
use argtape_numeric::Rules;
use argtape_replay::{InputTensors, Kernels};
use argtape_steps::Steps;

/// What [`debug`](crate::debug) is given. Each thing allows one more pass.
///
/// Where `against`, `steps` or `inputs` is `None`, the capture's folder gives it: `data/out`, `steps.tape`, `data/in`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Another run, or goldens of results.
    pub against: Option<Against>,
    /// The intermediate values of a reference.
    pub steps: Option<Steps>,
    /// The goldens and the steps come from one call, so if the steps are of other inputs, the goldens are too.
    pub goldens_come_with_steps: bool,
    /// Kernels to replay the tasks with.
    pub kernels: Option<Kernels>,
    /// The run's inputs and weights, for the kernels and the reference, where records lack their bytes.
    pub inputs: Option<InputTensors>,
    /// When two tensors count as equal.
    pub rules: Rules,
    /// The slots that goldens stand for.
    pub mappings: Vec<Mapping>,
    /// Take two 64-bit scalars as equal if both could be addresses.
    pub ignore_pointers: bool,
    /// Where to write the answer as a page.
    pub output: Option<PathBuf>,
    /// Replace that file if it exists.
    pub force: bool,
    /// Other files that were read, such as kernels and rules. The page never replaces them.
    pub read_files: InputFiles,
}

impl Options {
    /// Adds a file to `read_files`, or the files of a folder.
    pub fn add_source(&mut self, path: &Path) {
        self.read_files.add(path);
        if let Ok(entries) = std::fs::read_dir(path) {
            self.read_files.extend(entries.flatten().map(|entry| entry.path()));
        }
    }
}
