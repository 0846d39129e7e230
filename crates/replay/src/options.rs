//! What to replay, and how.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use argtape_abi::Slot;
use argtape_abi::steer::Steer;
use argtape_analysis::{Against, Mapping};
use argtape_interop::Override;
use argtape_model::{Buffer, Filter, KernelRef, Run, SlotRef, Task};
use argtape_numeric::Rules;
use argtape_render::reason::replay::Basis;

use crate::input_tensors::InputTensors;
use crate::{Error, Result};

/// How to replay. The default runs every task from its recorded inputs, under the default rule.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Which tasks to judge. Slots and roles pick the outputs that are compared.
    pub filter: Filter,
    /// How outputs are compared.
    pub rules: Rules,
    /// Outputs that may rightly be left partly unwritten.
    pub partial: Vec<Target>,
    /// Arguments to use in place of the recorded ones, in every task that is judged.
    pub overrides: BTreeMap<Slot, Override>,
    /// The run's inputs and weights, for records that lack their bytes. By default those in the `data/in` of the
    /// capture's folder.
    pub inputs: Option<InputTensors>,
    /// Run with zeros for inputs that were not captured. Such a task is `unchecked` at best.
    pub zero_fill: bool,
    /// Also run with each buffer's start against a guard page.
    pub strict: bool,
    /// How many times to run each task, each with its blocks in another order.
    pub repeat: u32,
    /// Feed replayed outputs to later tasks, instead of the recorded ones.
    pub chain: bool,
    /// Judge a chain by this, instead of by the recorded outputs. Implies `chain`.
    pub against: Option<Against>,
    /// The slots of those goldens that cannot be placed by name or by shape.
    pub mappings: Vec<Mapping>,
    /// Chain in the order that this seed picks among those that the dependencies allow.
    pub shuffle: Option<u64>,
    /// Only this share of the tasks.
    pub shard: Option<Shard>,
    /// Only this many tasks, the slowest of the recorded run.
    pub slowest: Option<usize>,
    /// The time for one run of one task; a minute by default.
    pub timeout: Duration,
    /// How many tasks run at once; by default one a core, up to 8. A chain, and a steered replay, use one.
    pub jobs: Option<usize>,
    /// Hooks around the placement of each tensor.
    pub steer: Option<Arc<dyn Steer>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            filter: Filter::default(),
            rules: Rules::default(),
            partial: Vec::new(),
            overrides: BTreeMap::new(),
            inputs: None,
            zero_fill: false,
            strict: false,
            repeat: 1,
            chain: false,
            against: None,
            mappings: Vec::new(),
            shuffle: None,
            shard: None,
            slowest: None,
            timeout: Duration::from_secs(60),
            jobs: None,
            steer: None,
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("filter", &self.filter)
            .field("rules", &self.rules)
            .finish_non_exhaustive()
    }
}

impl Options {
    /// Whether replayed outputs are fed to later tasks: by `chain`, `against` or `shuffle`.
    pub fn chains(&self) -> bool {
        self.chain || self.against.is_some() || self.shuffle.is_some()
    }

    /// What the kernels' results are held against.
    pub(crate) fn basis(&self) -> Basis {
        if self.against.is_some() { Basis::Trusted } else { Basis::Recording }
    }
}

/// `FUNC:SLOT`: one slot, by number or name, of a kernel, which is an id, a name or `*`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    pub(crate) func: Option<KernelRef>,
    pub(crate) slot: SlotRef,
}

impl Target {
    /// `slot` of the kernel `func`, or of every kernel.
    pub fn new(func: Option<KernelRef>, slot: Slot) -> Self {
        Self { func, slot: SlotRef::Number(slot) }
    }

    pub(crate) fn names(&self, run: &Run, task: &Task, slot: Slot, buffer: Option<&Buffer>) -> bool {
        let is_slot = match &self.slot {
            SlotRef::Number(number) => *number == slot,
            SlotRef::Name(name) => run.is_named(task, slot, buffer, name),
        };
        is_slot && self.func.as_ref().is_none_or(|func| func.matches(task, run.meta()))
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.rsplit_once(':').filter(|(func, _)| !func.trim().is_empty());
        let (func, slot) =
            parts.ok_or_else(|| Error::Usage("expected FUNC:SLOT, such as 3:1 or softmax:1".into()))?;
        let slot = slot.parse::<SlotRef>().map_err(|error| Error::Usage(error.to_string()))?;
        let func = if func.trim() == "*" { None } else { func.parse().ok() };
        Ok(Self { func, slot })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.func.as_ref().map_or("*".into(), KernelRef::to_string), self.slot)
    }
}

/// `I/N`: every Nth task from the Ith on. The N shards together cover each task once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    /// `None` unless `index` is below `count`.
    pub fn new(index: usize, count: usize) -> Option<Self> {
        (index < count).then_some(Self { index, count })
    }

    pub(crate) fn holds(self, position: usize) -> bool {
        position % self.count == self.index
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse =
            |(index, count): (&str, &str)| Self::new(index.trim().parse().ok()?, count.trim().parse().ok()?);
        let wrong = || Error::Usage("expected I/N with I from 0 to N - 1, such as 0/4".into());
        text.split_once('/').and_then(parse).ok_or_else(wrong)
    }
}
