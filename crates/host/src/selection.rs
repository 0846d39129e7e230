//! What the selection came to, and the warnings that it earns.

use argtape_abi::shared::frame::Submit;
use argtape_abi::{DumpConfig, FuncSet, Lanes, Level, SlotSet};
use argtape_model::text;

#[derive(Default)]
pub(crate) struct Selection {
    /// Whether the program asked for marked arguments only.
    pub selective: bool,
    marked: bool,
    funcs: FuncSet,
    slots: SlotSet,
}

impl Selection {
    pub fn add(&mut self, task: &Submit) {
        self.selective |= task.selective != 0;
        self.marked |= task.marked != 0;
        if task.selected != 0 {
            Lanes::from_codes(task.lanes).funcs().for_each(|func| self.funcs.insert(func));
            self.slots = self.slots.union(SlotSet::from_bits(task.selected));
        }
    }

    pub fn warnings(&self, config: &DumpConfig) -> Vec<String> {
        let mut warnings = Vec::new();
        if (self.selective || config.level == Level::Partial) && !self.marked {
            warnings.push(
                "the dump is partial and no argument was marked, so nothing was recorded of them; mark some with \
                 `dump = true` or Arg::dump, or describe every argument, with no bytes, by --dump-args hybrid"
                    .into(),
            );
        }
        let Level::Hybrid(selector) = &config.level else { return warnings };
        let funcs = text::list(selector.funcs.iter().filter(|&func| !self.funcs.contains(func)), 16);
        let slots = text::list(selector.slots.without(self.slots).iter(), 16);
        let unmatched =
            [("func id", funcs), ("slot", slots)].into_iter().filter(|(_, list)| !list.is_empty());
        let unmatched: Vec<String> = unmatched.map(|(what, list)| format!("{what} {list}")).collect();
        if !unmatched.is_empty() {
            warnings.push(format!("the payload selector matched no tensor for {}", unmatched.join(" and ")));
        } else if selector.has_criteria() && self.slots.is_empty() {
            warnings.push("the payload selector matched no tensor of any task".into());
        }
        warnings
    }
}
