//! The kernels to replay with.

use std::collections::BTreeMap;

use argtape_abi::{CoreKind, FuncId, Lanes};
use argtape_analysis::BuildDifference;
use argtape_kernel::Kernel;
use argtape_model::{self as format, Build, KernelRef, Meta, Task};

/// Kernels, each for a func id or a kernel's name. Of two for one func, the later counts.
#[derive(Debug, Clone, Default)]
pub struct Kernels(pub(crate) Vec<(KernelRef, Kernel)>);

impl Kernels {
    /// No kernel.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses `kernel` for `func`, an id or a name.
    pub fn insert(&mut self, func: impl ToString, kernel: Kernel) {
        let Ok(func) = func.to_string().parse();
        self.0.push((func, kernel));
    }

    /// As [`Kernels::insert`].
    #[must_use]
    pub fn with(mut self, func: impl ToString, kernel: Kernel) -> Self {
        self.insert(func, kernel);
        self
    }

    /// Adds all of `others`, which win over those that are there.
    pub fn append(&mut self, others: Self) {
        self.0.extend(others.0);
    }

    pub(crate) fn resolve(&self, meta: &Meta) -> Resolved {
        let mut by_id = BTreeMap::new();
        for (func, kernel) in &self.0 {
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
        self.0.extend(kernels.into_iter().map(|(func, kernel)| (KernelRef::Id(func), kernel)));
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

    /// The func of the one kernel, if there is no other.
    pub fn only(&self) -> Option<FuncId> {
        self.0.keys().next().copied().filter(|_| self.0.len() == 1)
    }

    pub fn on(&self, lanes: Lanes) -> [Option<Kernel>; 3] {
        lanes.0.map(|func| self.0.get(&func?).cloned())
    }

    /// How these builds differ from those that the run recorded.
    pub fn differences(&self, meta: &Meta) -> Vec<BuildDifference> {
        let differences = |(&func, kernel): (&FuncId, &Kernel)| {
            let (ours, mut build) = (kernel.build().clone(), Build::default());
            (build.hash, build.compiler, build.version, build.flags) =
                (ours.hash, ours.compiler, ours.version, ours.flags);
            let recorded = meta.kernels.get(&func)?;
            Some(BuildDifference::of_kernel(func, recorded.name.as_deref(), &recorded.build, &build))
        };
        self.0.iter().filter_map(differences).flatten().collect()
    }
}

/// The task's lanes; and a second reading, where the capture does not say which two cores ran.
pub(crate) fn lanes(task: &Task, meta: &Meta) -> (Lanes, Option<Lanes>) {
    if let format::Kernels::Placed(lanes) = task.kernels {
        return (lanes, None);
    }
    let core = |func: FuncId| meta.kernels.get(&func).and_then(|kernel| kernel.core);
    let mut funcs = task.funcs();
    match [funcs.next(), funcs.next(), funcs.next()] {
        [Some(only), None, _] if core(only) == Some(CoreKind::Aic) => (Lanes([Some(only), None, None]), None),
        [only, None, _] => (Lanes([None, only, None]), None),
        [Some(first), second, None] => {
            let (cube, vectors) = (Lanes([Some(first), second, None]), Lanes([None, Some(first), second]));
            match core(first) {
                Some(CoreKind::Aic) => (cube, None),
                None if second != Some(first) => (cube, Some(vectors)),
                _ => (vectors, None),
            }
        }
        all => (Lanes(all), None),
    }
}
