//! The tasks of all of a capture's runs, by one key.

use std::collections::HashSet;
use std::sync::Arc;

use argtape_abi::TaskId;
use argtape_flow::{Flow, Fold};
use argtape_model::Place;
use argtape_render::{Finding, Site};

/// A task of some run.
pub(crate) type Key = (Place, TaskId);

/// Every task of a finding.
pub(crate) fn keys(finding: &Finding) -> impl Iterator<Item = Key> + '_ {
    finding.all_tasks().iter().map(|&task| (finding.place, task))
}

/// The flows of a capture's runs, in order.
pub(crate) struct Flows(pub Vec<Arc<Flow>>);

impl Flows {
    pub fn at(&self, place: Place) -> Option<&Flow> {
        self.0.iter().map(|flow| &**flow).find(|flow| flow.run.place() == place)
    }

    pub fn step(&self, (place, task): Key) -> Option<u32> {
        let order = &self.at(place)?.order;
        Some(order.step(order.position(task)?))
    }

    pub fn site(&self, (place, task): Key) -> Option<Site> {
        let flow = self.at(place)?;
        Some(Site::new(&flow.run, flow.order.task(flow.order.position(task)?)))
    }

    /// The tasks that read what one of `sources` wrote, directly or not.
    pub fn downstream(&self, sources: &HashSet<Key>) -> HashSet<Key> {
        let mut found = HashSet::new();
        if sources.is_empty() {
            return found;
        }
        for flow in &self.0 {
            let mut passes_on = vec![false; flow.task_count()];
            let mut fold = Fold::new(&flow.sets, false, |a, b| a || b);
            for &task in flow.order.sequence() {
                let key = (flow.run.place(), flow.order.task(task).id);
                let is_fed =
                    |read| fold.sum(flow.access(read).past, &|write| passes_on[flow.access(write).task]);
                if flow.reads_of(task).any(is_fed) {
                    found.insert(key);
                }
                passes_on[task] = found.contains(&key) || sources.contains(&key);
            }
        }
        found
    }
}
