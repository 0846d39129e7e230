//! One case: a good run, a run with something planted, and the right answers.

use std::fmt;

use argtape::DType;
use fastrand::Rng;

use super::kind::Kind;
use super::oracle::{Evaluated, Oracle, Truth};
use super::plant::plant;
use super::stages::{FLOATS, generate};
use crate::graph::{Execution, Graph};

/// How many plantings a graph gets before another graph is tried.
const ATTEMPTS: usize = 30;

/// A good run of a random graph, and another run with one fault or none.
pub struct Case {
    pub(super) number: u64,
    pub(super) kind: Kind,
    pub(super) good: Evaluated,
    pub(super) run: Evaluated,
    pub(super) truth: Truth,
    description: String,
}

fn evaluated(execution: Execution, other: &Graph) -> Evaluated {
    Evaluated { evaluation: execution.evaluate(&other.kernels), execution }
}

impl Case {
    /// The case with this number. Kinds take turns, and so do the float types.
    pub fn new(seed: u64, number: u64) -> Self {
        let kind = Kind::ALL[number as usize % Kind::ALL.len()];
        // In 16 bits, the result's own rounding would hide an amplified error.
        let dtype = if kind == Kind::AmplifiedError {
            DType::Float32
        } else {
            FLOATS[number as usize % FLOATS.len()]
        };
        let mut rng = Rng::with_seed(Rng::with_seed(seed).u64(..).wrapping_add(number));
        // Most races and overruns should do harm, and by chance few would.
        let needs_harm = matches!(kind, Kind::Overrun | Kind::MissingDependency) && rng.usize(..4) > 0;
        loop {
            let healthy = generate(&mut rng, dtype, kind);
            let mut good = evaluated(Execution::new(healthy.clone(), rng.u64(..)), &healthy);
            for _ in 0..ATTEMPTS {
                let Some(planted) = plant(&healthy, kind, &mut rng) else { continue };
                let run = evaluated(Execution::new(planted.graph.clone(), rng.u64(..)), &healthy);
                let oracle = Oracle { kind, planted: &planted, good: &good, run: &run };
                if !oracle.took_effect() || needs_harm && !oracle.did_harm() {
                    continue;
                }
                good = evaluated(good.execution, &planted.graph);
                let truth = Oracle { kind, planted: &planted, good: &good, run: &run }.truth(rng.bool());
                return Self { number, kind, good, run, truth, description: planted.description };
            }
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Case {}, {}: {}.\n", self.number, self.kind.name(), self.description)?;
        writeln!(f, "{}", self.run.execution.graph)?;
        writeln!(f, "Events, as [dispatch (kernel) completion], with ids in hex:")?;
        writeln!(f, "  run:  {}", self.run.execution.timeline())?;
        writeln!(f, "  good: {}\n", self.good.execution.timeline())?;
        if self.truth.replays_good_run {
            writeln!(f, "replay runs the flawed kernels on the good capture.")
        } else {
            writeln!(f, "replay runs the good kernels on the run's capture.")
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_graphs_hold_every_dtype() {
        let mut rng = Rng::with_seed(0);
        let graphs = FLOATS.repeat(10).into_iter().map(|dtype| generate(&mut rng, dtype, Kind::Healthy));
        let used = BTreeSet::from_iter(graphs.flat_map(|graph| graph.buffers).map(|buffer| buffer.dtype));
        let unused = Vec::from_iter(DType::ALL.iter().filter(|dtype| !used.contains(dtype)));
        assert_eq!(unused, [&DType::Unknown]);
    }

    #[test]
    fn a_case_records_the_same_bytes_each_time() {
        // Its tasks race, so any chance left in the schedule would show.
        let case = Case::new(0, Kind::MissingDependency as u64);
        let folder = tempfile::tempdir().unwrap();
        let payloads = |name: &str| {
            let tape = folder.path().join(name).with_extension("tape");
            case.run.execution.record(&tape).unwrap();
            crate::graph::export_dump(&tape, &folder.path().join(name)).unwrap();
            std::fs::read(folder.path().join(name).join("args_dump/args.bin")).unwrap()
        };
        assert!(payloads("first") == payloads("second"));
    }
}
