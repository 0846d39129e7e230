//! Following the bytes of a window from rank to rank, by the calls that moved them.

use std::collections::{BTreeMap, BTreeSet};

use argtape_abi::Stage;
use argtape_flow::locate;
use rangemap::RangeSet;

use super::answer::RunInput;
use super::step::Step;
use super::tracer::Tracer;
use super::windows::{Read, Windows, Write};
use crate::calls::Calls;
use crate::{Evidence, Result};

impl Tracer<'_> {
    fn index_windows(&mut self, dispatch: u32) -> Result<Windows> {
        if let Some(windows) = self.windows.remove(&dispatch) {
            return Ok(windows);
        }
        for at in (0..self.runs.len()).filter(|&at| self.runs[at].dispatch() == dispatch) {
            self.load(at)?;
        }
        let calls = Calls::of(self.runs, dispatch, self.progress)?;
        if !calls.whole {
            self.why.notes.push("calls of some rank are missing, so writers of windows may be too".into());
        }
        Ok(Windows::of(&calls, self.flows))
    }

    /// Follows a step whose slot is a view of `window`.
    pub(super) fn follow_window(&mut self, step: &Step, window: u16) -> Result<()> {
        let (run, slot) = step.read;
        let mut windows = self.index_windows(self.runs[run].dispatch())?;
        let flow = self.flow(run);
        let access = flow.access(slot);
        let view = flow.view(slot);
        // Only the question itself is at depth 1. Any other whole slot is one that a producer read.
        let asked_after = step.depth == 1 && self.why.stage == Stage::After;
        let by_producer = step.depth > 1 && step.element.is_none();
        let [start, end] = windows.spans.get(&(run, access.task)).copied().unwrap_or_default();
        let calls = if asked_after || by_producer { end } else { start };
        let own_step = flow.order.step(access.task);
        let moment = (2 * calls, if asked_after { own_step + 1 } else { own_step });
        let key = (run, access.task, window);
        let byte = step.element.map(|flat| view.offset_of(flat));
        let reads = if by_producer && let Some(by_calls) = windows.reads.get_mut(&key) {
            std::mem::take(by_calls)
        } else {
            let bytes: RangeSet<u64> = match byte {
                _ if by_producer && !access.role.reads() => RangeSet::new(),
                Some(byte) => std::iter::once(byte..byte + 1).collect(),
                None => view.footprint().runs().collect(),
            };
            let copy = (flow.run.rank() as u16, window);
            bytes.into_iter().map(|bytes| Read { copy, bytes, moment, call: None }).collect()
        };
        let own = |write: &Write| write.at.0 == run && flow.access(write.at.1).task == access.task;
        let mut found = BTreeMap::new();
        let mut inputs = BTreeSet::new();
        for read in &reads {
            let keep = |write: Write| {
                found.entry(write.at).or_insert((write.call.or(read.call), write.call.is_none()));
            };
            if windows.sources(read, |write| own(write) && !asked_after, keep) {
                inputs.insert(read.copy.0);
            }
        }
        if !asked_after {
            found.retain(|&(other, slot), _| other != run || flow.access(slot).task != access.task);
        }
        self.windows.insert(self.runs[run].dispatch(), windows);

        for (write, (call, declared)) in found {
            let theirs = self.flow(write.0).view(write.1);
            let element = match byte {
                Some(byte) if declared => locate(theirs, byte).map(|at| at / theirs.dtype().size() as u64),
                _ => None,
            };
            let reader = if step.read == write { None } else { Some(step.read) };
            let listed = self.why.producers.len();
            self.wrote(write, reader, Evidence::Address, element, step.depth)?;
            if let Some(producer) = self.why.producers.get_mut(listed) {
                producer.via = call.map(|call| call.to_string());
                if write.0 != run {
                    producer.read_on_rank = Some(self.runs[run].rank());
                }
            }
        }
        for rank in inputs {
            let name = flow.run.meta().window_name(window);
            let buffer =
                if flow.run.rank() == u32::from(rank) { name } else { format!("{name} of rank {rank}") };
            self.why.inputs.push(RunInput::new(flow, slot, Some(buffer), Vec::new()));
        }
        Ok(())
    }
}
