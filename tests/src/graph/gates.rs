//! Holds kernels on their cores until the orchestration lets them run, and again until it lets them return.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use super::memory::Call;

/// Only a fault in the simulator makes anything wait this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// A func id and its arguments, which tell a task from the others in flight.
pub(super) type Key = (usize, Call);

/// A block that waits on its core.
struct Held {
    go: Sender<()>,
    done: Receiver<()>,
}

/// The kernels' side.
#[derive(Clone)]
pub(super) struct Entrance(Sender<(Key, Held)>);

/// The orchestration's side. Dropping it lets every kernel go.
pub(super) struct Gates {
    arrivals: Receiver<(Key, Held)>,
    held: HashMap<Key, Vec<Held>>,
}

pub(super) fn gates() -> (Entrance, Gates) {
    let (entrance, arrivals) = channel();
    (Entrance(entrance), Gates { arrivals, held: HashMap::new() })
}

impl Entrance {
    /// Calls `body` when its turn comes. If the gates are gone, the run has failed and it is left out.
    pub fn pass(&self, key: Key, body: impl FnOnce()) {
        let (go, turn) = channel();
        let (report, done) = channel();
        if self.0.send((key, Held { go, done })).is_ok() && turn.recv().is_ok() {
            body();
            _ = report.send(());
            _ = turn.recv();
        }
    }
}

impl Gates {
    /// Waits until every block of a task is on its core.
    pub fn await_blocks(&mut self, key: &Key) {
        while self.held.get(key).map_or(0, Vec::len) < key.1.blocks {
            let (arrived, held) = self.arrivals.recv_timeout(PATIENCE).expect("a ready task is dispatched");
            self.held.entry(arrived).or_default().push(held);
        }
    }

    /// Runs a task's blocks, one at a time.
    pub fn run(&self, key: &Key) {
        for held in &self.held[key] {
            held.go.send(()).expect("the block waits");
            held.done.recv_timeout(PATIENCE).expect("the kernel does not panic");
        }
    }

    /// Lets a task's blocks return.
    pub fn release(&mut self, key: &Key) {
        self.held.remove(key);
    }
}
