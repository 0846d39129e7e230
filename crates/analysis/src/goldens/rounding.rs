//! How much rounding lies behind each task.

use std::collections::HashSet;

use argtape_abi::DType;
use argtape_flow::{AccessIx, Flow, Fold};
use argtape_numeric::{Deviation, Rounding, coarser};

/// A correct golden may round anywhere that the run does, or nowhere. So a result may be as far from it as the
/// narrowest float on its way allows.
#[derive(Debug)]
pub(super) struct UpstreamRounding {
    by_task: Vec<Path>,
}

#[derive(Debug, Clone, Copy)]
struct Path {
    narrowest: DType,
    /// The same without the quantised types, of 8 bits or fewer.
    unquantised: DType,
    /// The terms of all sums along the way, whose errors add up as those of one long sum do.
    terms: u64,
}

impl Path {
    const START: Self = Self { narrowest: DType::Int64, unquantised: DType::Int64, terms: 0 };

    fn through(self, dtype: DType) -> Self {
        let unquantised = if dtype.size() > 1 { dtype } else { DType::Int64 };
        self.max(Self { narrowest: dtype, unquantised, terms: 0 })
    }

    fn rounding_to(self, dtype: DType) -> Rounding {
        let mut rounding = Rounding::default().after(Deviation::of_rounding_to(dtype));
        rounding.terms = rounding.terms.max(self.terms);
        rounding
    }

    fn max(self, other: Self) -> Self {
        Self {
            narrowest: coarser(self.narrowest, other.narrowest),
            unquantised: coarser(self.unquantised, other.unquantised),
            terms: self.terms.max(other.terms),
        }
    }
}

impl UpstreamRounding {
    /// Follows every task's inputs back.
    pub fn of(flow: &Flow) -> Self {
        let mut by_task = vec![Path::START; flow.task_count()];
        let mut fold = Fold::new(&flow.sets, Path::START, Path::max);
        let mut all_before = Path::START;
        let has_blind_spots = flow.has_blind_spots();
        for &task in flow.order.sequence() {
            let mut path = Path::START;
            for read in flow.reads_of(task) {
                path = path.max(fold.sum(flow.access(read).past, &|write| by_task[flow.access(write).task]));
            }
            // Where producers may have been missed, any earlier task could be one.
            let is_unplaced = flow.reads_of(task).any(|read| flow.access(read).buffer.is_none());
            if has_blind_spots || is_unplaced || flow.hides_tensors(task) {
                path = path.max(Path { terms: 0, ..all_before });
            }
            let inputs = || flow.reads_of(task).map(|read| flow.view(read).shape());
            let terms = flow
                .writes_of(task)
                .map(|write| Rounding::of_kernel(flow.view(write).shape(), inputs()).terms);
            path.terms = path.terms.saturating_add(terms.max().unwrap_or(0));
            path = flow.of_task(task).map(|access| flow.view(access).dtype()).fold(path, Path::through);
            by_task[task] = path;
            all_before = all_before.max(path);
        }
        Self { by_task }
    }

    /// What the rule `auto` should allow for in the bytes that these writes left.
    pub fn rounding(&self, flow: &Flow, writes: impl IntoIterator<Item = AccessIx>) -> Rounding {
        let path = self.path(flow, writes);
        path.rounding_to(path.narrowest)
    }

    /// The same for a golden that quantises just as the run does; `None` if nothing on the way is quantised.
    pub fn without_quantiser_steps(
        &self,
        flow: &Flow,
        writes: impl IntoIterator<Item = AccessIx>,
    ) -> Option<Rounding> {
        let path = self.path(flow, writes);
        (path.narrowest != path.unquantised).then(|| path.rounding_to(path.unquantised))
    }

    fn path(&self, flow: &Flow, writes: impl IntoIterator<Item = AccessIx>) -> Path {
        let mut path = Path::START;
        let mut seen = HashSet::new();
        for write in writes {
            let members = flow
                .group_of(write)
                .filter(|&group| seen.insert(group))
                .map(|group| flow.groups()[group].members.as_slice());
            for &member in members.unwrap_or(&[write]) {
                path = path.max(self.by_task[flow.access(member).task]);
            }
        }
        path
    }
}
