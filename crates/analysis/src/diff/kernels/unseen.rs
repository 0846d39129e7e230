//! Lists the suspects where an input comes from outputs that could not be compared.

use argtape_abi::Slot;
use argtape_flow::TaskIx;
use argtape_render::reason::Parting;

use super::inputs::Inputs;
use super::pair::TaskPair;
use super::sweep::{MAX_LISTED, Sweep};
use super::written::Flags;
use crate::Result;
use crate::accesses::argument;
use crate::diff::Mark;

/// The most tasks behind an output that was not compared which become suspects.
const MAX_BEHIND: usize = 32;

impl Sweep<'_> {
    /// For outputs that differ, where some input could not be compared.
    pub(super) fn doubt(&mut self, pair: &TaskPair<'_>, slot: Slot, inputs: &Inputs) -> Result<()> {
        let task = pair.task();
        self.suspect(task, Some(slot), Parting::InputsUnknown);
        self.follow(task);
        for &(slot, _) in &inputs.unseen {
            self.blame_unseen(pair, slot, false)?;
        }
        Ok(())
    }

    /// Looks behind an input whose writers were not compared. With `differs`, the input is seen to.
    pub(super) fn blame_unseen(&mut self, pair: &TaskPair<'_>, slot: Slot, differs: bool) -> Result<()> {
        let flow = self.flows[0];
        let task = pair.task();
        if self.suspected.len() >= MAX_LISTED {
            return Ok(());
        }
        let writers = self.written.writers(0, task, slot, Flags::UNSEEN);
        let is_lossy = self.flows.iter().any(|flow| flow.has_losses());
        if let [only] = *writers
            && differs
            && !is_lossy
            && self.has_equal_inputs[flow.access(only).task]
            && let Some(read) = flow.at(task, slot)
            && !flow.sets.has_unwritten(flow.access(read).past)
        {
            return self.add_earlier_cause(only, Parting::SeenLater(argument(flow, read)));
        }
        let mut behind: Vec<TaskIx> = writers.iter().rev().map(|&write| flow.access(write).task).collect();
        if behind.is_empty() {
            behind.extend(flow.order.deps(task).iter().filter(|&&dep| flow.hides_tensors(dep)));
        }
        let mut next = 0;
        while next < MAX_BEHIND
            && let Some(&earlier) = behind.get(next)
        {
            self.suspect(earlier, None, Parting::Uncompared(self.site(task)));
            let is_open = |dep: &&TaskIx| self.marks[**dep] == Mark::Unchecked || flow.hides_tensors(**dep);
            let deps = flow.order.deps(earlier);
            let open: Vec<TaskIx> =
                deps.iter().filter(is_open).filter(|dep| !behind.contains(dep)).copied().collect();
            behind.extend(open);
            next += 1;
        }
        if differs && behind.is_empty() {
            self.suspect(task, Some(slot), Parting::RunInputs(true));
        }
        Ok(())
    }
}
