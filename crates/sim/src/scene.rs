//! Scene files: a workload for the simulator, in TOML or JSON.

mod contents;
mod formula;
mod once;
mod outputs;
mod parse;
mod play;
mod tables;

use std::path::{Path, PathBuf};

use argtape_abi::comm::MAX_RANKS;
use argtape_abi::{CoreKind, FuncId, Role, Scalar, SlotSet, TaskId, View};
use argtape_kernel::{Kernel, Toolchain};
use argtape_model::text;

use self::contents::Contents;
use crate::{Error, Result, RunOptions};

/// Kernels, buffers and tasks, checked. Opening a scene builds and runs nothing.
#[derive(Debug)]
pub struct Scene {
    path: PathBuf,
    /// The file's text, if ranks read it differently.
    text: Option<String>,
    pub(crate) options: RunOptions,
    selective: bool,
    kernels: Vec<SceneKernel>,
    buffers: Vec<SceneBuffer>,
    tasks: Vec<SceneTask>,
}

#[derive(Debug)]
struct SceneKernel {
    id: FuncId,
    name: String,
    core: CoreKind,
    source: PathBuf,
    cflags: String,
    /// The names of its arguments, in slot order.
    args: Vec<String>,
}

#[derive(Debug)]
struct SceneBuffer {
    name: String,
    view: View,
    contents: Contents,
    window: bool,
}

#[derive(Debug)]
struct SceneTask {
    /// Where it stands in the file, for messages.
    line: Option<usize>,
    kernels: Vec<u16>,
    blocks: u32,
    repeat: u64,
    /// Each a buffer's position, a view of it and a role.
    tensors: Vec<(usize, View, Role)>,
    scalars: Vec<Scalar>,
    marks: SlotSet,
    after: Option<Vec<TaskId>>,
}

impl Scene {
    /// Reads and checks a scene file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::parse(&text::read(path.as_ref(), text::MAX_FILE_BYTES)?, path)
    }

    /// Checks the text of a scene. Its paths are relative to `path`.
    pub fn parse(text: &str, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        // A scene with formulas may fit only several ranks. It is read again for each that runs it.
        let of_many =
            || parse::scene(text, path, Some((0, MAX_RANKS))).ok().filter(|scene| scene.text.is_some());
        let scene = parse::scene(text, path, None).or_else(|fault| of_many().ok_or(fault));
        scene.map_err(|fault| located(path, fault.line, &fault.message))
    }

    /// The scene as `rank` of `ranks` reads it, unless all read the same.
    fn on_rank(&self, rank: u32, ranks: u32) -> Result<Option<Self>> {
        let scene =
            self.text.as_ref().map(|text| parse::scene(text, &self.path, Some((rank, ranks)))).transpose();
        scene.map_err(|fault| {
            located(&self.path, fault.line, &format!("rank {rank} of {ranks}: {}", fault.message))
        })
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How many tasks one round submits, on rank 0.
    pub fn task_count(&self) -> u64 {
        self.tasks.iter().map(|task| task.repeat).sum()
    }

    /// Builds the scene's kernels, or takes them from the cache, without loading them.
    pub fn build_kernels(&self, toolchain: &Toolchain) -> Result<Vec<(FuncId, Kernel)>> {
        let build = |kernel: &SceneKernel| {
            let mut toolchain = toolchain.clone().with_flags(&kernel.cflags)?;
            toolchain.target.core = Some(kernel.core);
            Kernel::open_with(&kernel.source, &toolchain)
        };
        self.kernels
            .iter()
            .map(|kernel| Ok((kernel.id, build(kernel).map_err(|error| self.kernel_error(kernel, error))?)))
            .collect()
    }

    fn kernel_error(&self, kernel: &SceneKernel, error: impl std::fmt::Display) -> Error {
        located(&self.path, None, &format!("kernel {}: {error}", kernel.id))
    }

    pub(crate) fn kernel_named(&self, name: &str) -> Result<FuncId, String> {
        parse::kernel_named(&self.kernels, name)
    }
}

fn located(path: &Path, line: Option<usize>, message: &str) -> Error {
    Error::Invalid(match line {
        Some(line) => format!("{}:{line}: {message}", path.display()),
        None => format!("{}: {message}", path.display()),
    })
}
