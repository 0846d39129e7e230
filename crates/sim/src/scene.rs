//! Scene files: a workload for the simulator, in TOML or JSON.

mod contents;
mod formula;
mod once;
mod outputs;
mod parse;
mod play;
mod tables;

use std::path::{Path, PathBuf};

use argtape_abi::{CoreKind, FuncId, Role, Scalar, SlotSet, TaskId, View};
use argtape_kernel::{Kernel, Toolchain};
use argtape_model::text;
use argtape_spelling::suggestion;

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
        let kernels = &self.kernels;
        let id = name.parse::<FuncId>().ok();
        let name = name.trim();
        let found = kernels.iter().find(|kernel| kernel.name == name && !name.is_empty());
        let found = found.or_else(|| kernels.iter().find(|kernel| Some(kernel.id) == id));
        let found = found.or_else(|| {
            kernels.iter().find(|kernel| kernel.name.eq_ignore_ascii_case(name) && !name.is_empty())
        });
        found.map(|kernel| kernel.id).ok_or_else(|| match id {
            Some(id) => format!(
                "no kernel has the id {id}; the ids are {}",
                text::list(kernels.iter().map(|kernel| kernel.id), 24)
            ),
            None => format!(
                "no kernel is named {name:?}; {}",
                suggestion(name, kernels.iter().map(|kernel| kernel.name.as_str()))
            ),
        })
    }
}

fn located(path: &Path, line: Option<usize>, message: &str) -> Error {
    Error::Invalid(match line {
        Some(line) => format!("{}:{line}: {message}", path.display()),
        None => format!("{}: {message}", path.display()),
    })
}
