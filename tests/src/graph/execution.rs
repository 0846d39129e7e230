//! One run of a graph, with all that chance decides: the order of events, and what unfilled memory holds.

use argtape::Role;
use fastrand::Rng;

use super::memory::{Call, Memory, Place};
use super::model::{Graph, Rest, Task, View};

/// The simulator puts each buffer at the next multiple of this.
const ALIGNMENT: usize = 64;
/// Room for an overrun of the last buffer.
const SLACK_BYTES: usize = 4096;
/// Few enough that every block in flight has a core.
const MOST_IN_FLIGHT: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Event {
    Submit(usize),
    /// Its inputs are recorded. The simulator does that as soon as it is ready.
    Dispatch(usize),
    /// Its kernel reads and writes.
    Run(usize),
    /// Its outputs are recorded.
    Complete(usize),
}

/// One run of a graph.
#[derive(Debug, Clone)]
pub struct Execution {
    /// What runs.
    pub graph: Graph,
    pub(super) events: Vec<Event>,
    /// Where each buffer starts in `memory`.
    pub(super) addresses: Vec<usize>,
    /// The device's memory before the first task.
    pub(super) memory: Vec<u8>,
}

impl Execution {
    /// The run that this seed picks.
    pub fn new(graph: Graph, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut addresses = Vec::new();
        let mut end = 0;
        for buffer in &graph.buffers {
            addresses.push(end);
            end += buffer.bytes().next_multiple_of(ALIGNMENT);
        }
        let events = schedule(&graph.tasks, &mut rng);
        let mut execution = Self { graph, events, addresses, memory: vec![0; end + SLACK_BYTES] };
        (0..execution.graph.buffers.len()).for_each(|buffer| execution.fill(buffer, &mut rng));
        execution
    }

    fn fill(&mut self, index: usize, rng: &mut Rng) {
        let place = self.place(self.graph.whole(index));
        let buffer = &self.graph.buffers[index];
        for flat in 0..place.rows() * place.columns() {
            let row = flat / place.columns();
            let column = flat % place.columns();
            match (buffer.values.get(flat), buffer.rest) {
                (Some(&value), _) => place.set(&mut self.memory, row, column, value),
                (None, Rest::Zeros) => break,
                (None, Rest::Stale) => place.set(&mut self.memory, row, column, rng.f64() * 4.0 - 2.0),
                (None, Rest::Junk) => {
                    let bits = if rng.usize(..8) == 0 { u64::MAX } else { rng.u64(..) };
                    self.memory.store(place.bytes_of(row, column).start, place.dtype.size(), bits);
                }
            }
        }
    }

    pub(super) fn place(&self, view: View) -> Place {
        let dtype = self.graph.dtype(view);
        let address = self.addresses[view.buffer] + view.offset * dtype.size();
        Place { dtype, address, shape: view.shape, strides: view.strides }
    }

    pub(super) fn call(&self, task: usize) -> Call {
        let task = &self.graph.tasks[task];
        Call {
            tensors: task.tensors.iter().map(|argument| self.place(argument.view)).collect(),
            scalars: task.scalars.iter().map(|scalar| scalar.bits()).collect(),
            blocks: task.blocks,
        }
    }

    /// The events in order, such as `[3 (3) 3]` for a task's dispatch, kernel and completion.
    pub(crate) fn timeline(&self) -> String {
        let word = |event: &Event| match event {
            Event::Submit(_) => None,
            Event::Dispatch(task) => Some(format!("[{task:x}")),
            Event::Run(task) => Some(format!("({task:x})")),
            Event::Complete(task) => Some(format!("{task:x}]")),
        };
        Vec::from_iter(self.events.iter().filter_map(word)).join(" ")
    }
}

/// A kernel is not told its task, so two that look alike to it must not be in flight together.
fn look_alike(a: &Task, b: &Task) -> bool {
    let views = |task: &Task| Vec::<(Role, View)>::from_iter(task.tensors.iter().map(|a| (a.role, a.view)));
    a.func == b.func && a.scalars == b.scalars && views(a) == views(b)
}

fn schedule(tasks: &[Task], rng: &mut Rng) -> Vec<Event> {
    let window = rng.usize(3..=MOST_IN_FLIGHT);
    let mut events = Vec::new();
    let mut completed = vec![false; tasks.len()];
    let mut next = 0;
    let mut waiting = Vec::new();
    let mut dispatched = Vec::new();
    let mut ran = Vec::new();
    while completed.contains(&false) {
        let in_flight = Vec::from_iter((0..next).filter(|&task| !completed[task]));
        let can_submit = next < tasks.len()
            && in_flight.len() < window
            && !in_flight.iter().any(|&task| look_alike(&tasks[task], &tasks[next]));
        // A task completes soon after its kernel, and the host is mostly ahead of the cores.
        match rng.usize(..10) {
            0..5 if !ran.is_empty() => {
                let task = ran.swap_remove(rng.usize(..ran.len()));
                completed[task] = true;
                events.push(Event::Complete(task));
            }
            5..8 if can_submit => {
                waiting.push(next);
                events.push(Event::Submit(next));
                next += 1;
            }
            8.. if !dispatched.is_empty() => {
                let task = dispatched.swap_remove(rng.usize(..dispatched.len()));
                ran.push(task);
                events.push(Event::Run(task));
            }
            _ => {}
        }
        for task in waiting.extract_if(.., |task| tasks[*task].after.iter().all(|&before| completed[before]))
        {
            dispatched.push(task);
            events.push(Event::Dispatch(task));
        }
    }
    events
}
