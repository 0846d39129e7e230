//! The kernels to replay with.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use argtape_abi::{CoreKind, FuncId, Lanes};
use argtape_analysis::BuildDifference;
use argtape_interop::pypto::Parameters;
use argtape_kernel::Kernel;
use argtape_model::{self as model, Build, Capture, KernelRef, Meta, Run, Task};

/// Kernels, each for a func id or a kernel's name. Of two for one func, the later counts.
#[derive(Debug, Clone, Default)]
pub struct Kernels {
    given: Vec<Given>,
    /// Those of a folder that could not be built, each with the reason.
    unbuilt: Vec<(FuncId, String)>,
}

#[derive(Debug, Clone)]
struct Given {
    func: KernelRef,
    kernel: Kernel,
    /// The path of the one run that it is for. Each program of a build numbers its kernels from 0.
    run: Option<PathBuf>,
}

impl Kernels {
    /// No kernel.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses `kernel` for `func`, an id or a name.
    pub fn insert(&mut self, func: impl ToString, kernel: Kernel) {
        let Ok(func) = func.to_string().parse();
        self.given.push(Given { func, kernel, run: None });
    }

    /// As [`Kernels::insert`].
    #[must_use]
    pub fn with(mut self, func: impl ToString, kernel: Kernel) -> Self {
        self.insert(func, kernel);
        self
    }

    /// Adds all of `others`, which win over those that are there.
    pub fn append(&mut self, others: Self) {
        self.given.extend(others.given);
        self.unbuilt.extend(others.unbuilt);
    }

    /// `capture`, with the names that these kernels' sources give their arguments.
    pub fn naming_arguments(&self, capture: &Capture) -> Capture {
        capture.clone().naming_arguments(|run| {
            let kernels = self.resolve(run);
            kernels.0.keys().filter_map(|&func| Some((func, kernels.parameters(func)?.1.names))).collect()
        })
    }

    /// What to do for a line in one of these `funcs` of `run`, if its library cannot give one.
    pub fn advice_on_lines(&self, run: &Run, funcs: model::Kernels) -> Option<String> {
        let kernels = self.resolve(run);
        let library = funcs.funcs().filter_map(|func| kernels.0.get(&func)).find(|it| it.lacks_lines())?;
        Some(format!(
            "{} has no line tables; for the line, build it with -g, or have its source built (pto-isa's by --simpler DIR)",
            library.path()?.display()
        ))
    }

    pub(crate) fn insert_for(&mut self, run: Option<&Run>, func: FuncId, kernel: Kernel) {
        self.given.push(Given { func: KernelRef::Id(func), kernel, run: run.map(|run| run.path().into()) });
    }

    pub(crate) fn leave_out(&mut self, func: FuncId, why: String) {
        self.unbuilt.push((func, why));
    }

    pub(crate) fn unbuilt(&self) -> impl Iterator<Item = &(FuncId, String)> {
        self.unbuilt.iter()
    }

    pub(crate) fn funcs(&self) -> impl Iterator<Item = &KernelRef> {
        self.given.iter().map(|given| &given.func)
    }

    pub(crate) fn resolve(&self, run: &Run) -> Resolved {
        let meta = run.meta();
        let mut by_id = BTreeMap::new();
        let is_for_run = |given: &&Given| given.run.as_ref().is_none_or(|path| path == run.path());
        for Given { func, kernel, .. } in self.given.iter().filter(is_for_run) {
            let ids: Vec<FuncId> = match func {
                KernelRef::Id(id) => vec![*id],
                name => meta.kernels.keys().copied().filter(|&id| name.names(id, meta)).collect(),
            };
            by_id.extend(ids.into_iter().map(|id| (id, kernel.clone())));
        }
        Resolved(by_id)
    }
}

impl Extend<(FuncId, Kernel)> for Kernels {
    fn extend<I: IntoIterator<Item = (FuncId, Kernel)>>(&mut self, kernels: I) {
        kernels.into_iter().for_each(|(func, kernel)| self.insert_for(None, func, kernel));
    }
}

impl FromIterator<(FuncId, Kernel)> for Kernels {
    fn from_iter<I: IntoIterator<Item = (FuncId, Kernel)>>(kernels: I) -> Self {
        let mut all = Self::new();
        all.extend(kernels);
        all
    }
}

/// The kernels of one run, by func id.
#[derive(Debug)]
pub(crate) struct Resolved(BTreeMap<FuncId, Kernel>);

impl Resolved {
    pub fn has(&self, func: FuncId) -> bool {
        self.0.contains_key(&func)
    }

    pub fn covers(&self, task: &Task) -> bool {
        task.funcs().all(|func| self.has(func))
    }

    /// A native kernel's file, and what its source says of its arguments.
    pub fn parameters(&self, func: FuncId) -> Option<(&Path, Parameters)> {
        let path = self.0.get(&func)?.path()?;
        Some((path, Parameters::of_file(path)))
    }

    /// The func of the one kernel, if there is no other.
    pub fn only(&self) -> Option<FuncId> {
        if self.0.len() == 1 { self.0.keys().next().copied() } else { None }
    }

    pub fn on(&self, lanes: Lanes) -> [Option<Kernel>; 3] {
        lanes.0.map(|func| self.0.get(&func?).cloned())
    }

    /// How these builds differ from those that the run recorded.
    pub fn differences(&self, meta: &Meta) -> Vec<BuildDifference> {
        let differences = |(&func, kernel): (&FuncId, &Kernel)| {
            let ours = kernel.build().clone();
            let mut build = Build::default();
            build.hash = ours.hash;
            build.compiler = ours.compiler;
            build.version = ours.version;
            build.flags = ours.flags;
            let recorded = meta.kernels.get(&func)?;
            Some(BuildDifference::of_kernel(func, recorded.name.as_deref(), &recorded.build, &build))
        };
        self.0.iter().filter_map(differences).flatten().collect()
    }
}

/// The task's lanes; and a second reading, where the capture does not say which two cores ran.
pub(crate) fn lanes(task: &Task, meta: &Meta) -> (Lanes, Option<Lanes>) {
    if let model::Kernels::Placed(lanes) = task.kernels {
        return (lanes, None);
    }
    let core = |func: FuncId| meta.kernels.get(&func).and_then(|kernel| kernel.core);
    let mut funcs = task.funcs();
    match [funcs.next(), funcs.next(), funcs.next()] {
        [Some(only), None, _] if core(only) == Some(CoreKind::Aic) => (Lanes([Some(only), None, None]), None),
        [only, None, _] => (Lanes([None, only, None]), None),
        [Some(first), second, None] => {
            let cube = Lanes([Some(first), second, None]);
            let vectors = Lanes([None, Some(first), second]);
            match core(first) {
                Some(CoreKind::Aic) => (cube, None),
                None if second != Some(first) => (cube, Some(vectors)),
                _ => (vectors, None),
            }
        }
        all => (Lanes(all), None),
    }
}
