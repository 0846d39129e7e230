//! What is known of a run as a whole.

use std::collections::BTreeMap;

use argtape_abi::comm::{Event, Until};
use argtape_abi::{CoreKind, DumpConfig, FuncId, Slot};
use serde::Serialize;

use crate::{Buffer, Facts, Kernels, Task, Unconfirmed, View, text};

/// Where and how a run was recorded. `None`, or empty, means that the source does not tell.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct Meta {
    /// Whose recorder saw the run.
    pub origin: Origin,
    /// What the source guarantees.
    pub facts: Facts,
    /// The chip.
    pub platform: Option<String>,
    /// The chip's place among several.
    pub rank: Option<u32>,
    /// How many ranks the job had.
    pub ranks: Option<u32>,
    /// Which of the chip's runs this is.
    pub dispatch: Option<u32>,
    /// What was selected.
    pub config: Option<DumpConfig>,
    /// The kernels.
    pub kernels: BTreeMap<FuncId, KernelInfo>,
    /// The buffers that have names.
    pub buffers: Vec<BufferInfo>,
    /// This rank's copy of each buffer that other ranks can reach, by the window's number.
    pub windows: Vec<BufferInfo>,
    /// The buffers that were taken once, and that changed or were not checked again.
    pub unconfirmed: Vec<Unconfirmed>,
    /// The kind of each core, by number.
    pub cores: Vec<CoreKind>,
    /// Toolchain versions that the user pinned, by name.
    pub pins: BTreeMap<String, String>,
    /// What a reader should know of this run that is no fault, such as an injected failure.
    pub notes: Vec<String>,
    /// Why the run ended before its program did: an interrupt, a timeout, a crash, another rank.
    pub stopped: Option<String>,
}

impl Meta {
    /// Whether a buffer that was taken once is known to have changed.
    pub fn has_changed_buffer(&self) -> bool {
        self.unconfirmed.iter().any(|buffer| buffer.changed.is_some())
    }

    /// The kernel's name.
    pub fn kernel_name(&self, func: FuncId) -> Option<&str> {
        self.kernels.get(&func)?.name.as_deref()
    }

    /// The id here of the kernel that is `func` in another run: by its name if both runs have that, else the same.
    pub fn same_kernel(&self, other: &Self, func: FuncId) -> FuncId {
        let name = other.kernel_name(func);
        if name.is_none() || self.kernel_name(func) == name {
            return func;
        }
        self.kernels.keys().copied().find(|&own| self.kernel_name(own) == name).unwrap_or(func)
    }

    /// A task's kernels in words: `SF (func 1)`, `func 0+1+1` or `unknown kernel`.
    pub fn describe(&self, kernels: Kernels) -> String {
        let ids: Vec<String> = kernels.funcs().map(|func| func.to_string()).collect();
        let names: Option<Vec<&str>> = kernels.funcs().map(|func| self.kernel_name(func)).collect();
        match names {
            _ if ids.is_empty() => "unknown kernel".into(),
            Some(names) => format!("{} (func {})", names.join("+"), ids.join("+")),
            None => format!("func {}", ids.join("+")),
        }
    }

    /// What a task runs, in words: its operator's name if it has one, else as [`Meta::describe`].
    pub fn describe_task(&self, task: &Task) -> String {
        task.operator().map_or_else(|| self.describe(task.kernels), str::to_owned)
    }

    /// The number of the window that `buffer` is. Other ranks may change its bytes at any time.
    pub fn window_of(&self, buffer: &Buffer) -> Option<usize> {
        self.windows.iter().position(|window| window.buffer.identity() == buffer.identity())
    }

    /// The name of the window with this number.
    pub fn window_name(&self, window: u16) -> String {
        let named = self.windows.get(usize::from(window)).filter(|info| !info.name.is_empty());
        named.map_or_else(|| format!("window {window}"), |info| info.name.clone())
    }

    /// An unanswered wait in words: `waits for rank 1 to make flags[0] >= 2 (it holds 1)`.
    pub fn describe_wait(&self, wait: &Event) -> String {
        let ranks = text::list((0..u64::BITS).filter(|rank| wait.origin >> rank & 1 == 1), 8);
        let noun = if wait.origin.count_ones() == 1 { "rank" } else { "one of ranks" };
        let until = Until::from_code(wait.mode).unwrap_or(Until::Equal);
        let name = self.window_name(wait.window);
        let index = wait.offset / 4;
        let expected = wait.value as i32;
        let held = (wait.value >> 32) as i32;
        format!("waits for {noun} {ranks} to make {name}[{index}] {until} {expected} (it holds {held})")
    }

    /// Makes every string safe to print. A source calls this on what it read from a file.
    pub fn sanitize(&mut self) {
        let clean = |name: &mut String| *name = text::name(name);
        self.platform.iter_mut().for_each(clean);
        self.buffers.iter_mut().chain(&mut self.windows).map(|buffer| &mut buffer.name).for_each(clean);
        self.notes.iter_mut().chain(&mut self.stopped).for_each(clean);
        self.pins = self.pins.iter().map(|(name, pin)| (text::name(name), text::name(pin))).collect();
        for KernelInfo { name, arguments, build, .. } in self.kernels.values_mut() {
            arguments.values_mut().for_each(clean);
            let Build { hash, compiler, version, flags } = build;
            [name, hash, compiler, version, flags].into_iter().flatten().for_each(clean);
        }
    }
}

/// Whose recorder saw a run. A tape converted from a dump keeps the dump's origin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Origin {
    /// argtape's collectors.
    #[default]
    Argtape,
    /// simpler's args dump.
    Simpler,
    /// The Python package's recorder of torch operators.
    Torch,
    /// Huawei's msprobe.
    Msprobe,
}

/// What is known of one kernel.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize)]
#[non_exhaustive]
pub struct KernelInfo {
    /// Its name.
    pub name: Option<String>,
    /// The kind of core that runs it.
    pub core: Option<CoreKind>,
    /// The names of its arguments.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub arguments: BTreeMap<Slot, String>,
    /// What built it.
    #[serde(flatten)]
    pub build: Build,
}

/// What built a kernel.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize)]
#[non_exhaustive]
pub struct Build {
    /// A hash of the built library, in hex.
    pub hash: Option<String>,
    /// The compiler's command.
    pub compiler: Option<String>,
    /// The compiler's version line.
    pub version: Option<String>,
    /// The compiler's flags.
    pub flags: Option<String>,
}

/// A buffer that the program named.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BufferInfo {
    /// The name.
    pub name: String,
    /// The memory.
    pub buffer: Buffer,
    /// The whole buffer as a tensor.
    pub view: View,
}

impl BufferInfo {
    /// A named buffer from its parts.
    pub fn new(name: impl Into<String>, buffer: Buffer, view: impl Into<View>) -> Self {
        Self { name: name.into(), buffer, view: view.into() }
    }
}
