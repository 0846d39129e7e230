//! The state of one trace.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet, VecDeque};

use argtape_flow::payloads::Pieces;
use argtape_flow::{Flow, Set, TaskIx, Unordered};
use argtape_model::{Digest, Progress, Run};

use super::answer::Why;
use super::step::{At, Step};
use super::windows::Windows;
use crate::Result;

pub(super) struct Tracer<'a> {
    pub runs: &'a [Run],
    pub progress: &'a Progress,
    /// For each run, once the trace has reached it.
    pub flows: &'a [OnceCell<Flow>],
    /// Every run's writes by digest, once bytes have to be looked for in another run.
    pub elsewhere: Option<HashMap<Digest, Vec<At>>>,
    /// By dispatch, once a window is reached.
    pub windows: HashMap<u32, Windows>,
    pub queue: VecDeque<Step>,
    /// Where each write is among the producers.
    pub listed: HashMap<At, usize>,
    pub changes: ChangeSearch,
    pub expanded: HashSet<(usize, TaskIx)>,
    pub entered: HashSet<(usize, Set)>,
    pub why: Why,
}

/// The search for changes, so far.
#[derive(Default)]
pub(super) struct ChangeSearch {
    pub bytes: u64,
    pub pieces: HashMap<usize, Pieces>,
    /// By run: the writers, view and digest of each whole read that was compared. Its like would say nothing new.
    pub compared: HashSet<(usize, Set, u32, u64)>,
    /// By run, once it has a change.
    pub unordered: HashMap<usize, Vec<Unordered>>,
}

impl<'a> Tracer<'a> {
    pub fn new(runs: &'a [Run], flows: &'a [OnceCell<Flow>], why: Why, progress: &'a Progress) -> Self {
        Self {
            runs,
            progress,
            flows,
            elsewhere: None,
            windows: HashMap::new(),
            queue: VecDeque::new(),
            listed: HashMap::new(),
            changes: ChangeSearch::default(),
            expanded: HashSet::new(),
            entered: HashSet::new(),
            why,
        }
    }

    /// The flow of a run that the trace may not have reached yet.
    pub fn load(&self, run: usize) -> Result<&'a Flow> {
        if let Some(flow) = self.flows[run].get() {
            return Ok(flow);
        }
        let flow = Flow::of(&self.runs[run], self.progress)?;
        Ok(self.flows[run].get_or_init(|| flow))
    }

    pub fn flow(&self, run: usize) -> &'a Flow {
        self.flows[run].get().expect("a run is followed before any of its accesses is named")
    }

    pub fn note(&mut self, note: &str) {
        if !self.why.notes.iter().any(|known| known == note) {
            self.why.notes.push(note.into());
        }
    }
}
