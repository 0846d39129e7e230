//! Records a case, and puts its captures to each command.

use std::fmt;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use argtape::analysis::{check, diff, diff_against, open_against};
use argtape::replay::replay;
use argtape::{DType, Progress, Status, open};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

use super::answer::{Answer, Ending};
use super::case::Case;
use super::grade::Outcome;
use super::kind::Kind;
use super::oracle::{Evaluated, Expected};
use crate::graph::{export_dump, replay_kernels};

const GOLDEN: &str = "golden.safetensors";

/// A question that each case is put to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Command {
    /// `diff` against the good run.
    Diff,
    /// `diff` against a golden of the result.
    Golden,
    /// `check`.
    Check,
    /// `replay`, with the other run's kernels.
    Replay,
}

impl Command {
    /// Every command.
    pub const ALL: [Self; 4] = [Self::Diff, Self::Golden, Self::Check, Self::Replay];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Diff => "diff",
            Self::Golden => "golden",
            Self::Check => "check",
            Self::Replay => "replay",
        }
    }
}

/// One answer, with its grade.
#[derive(Debug, Clone)]
pub struct Graded {
    pub(super) case: u64,
    pub(super) kind: Kind,
    pub(super) command: Command,
    /// `tape` or `dump`.
    pub(super) form: &'static str,
    pub(super) outcome: Outcome,
    answer: Answer,
    expected: Expected,
}

/// What a command returned, and how it prints.
struct Said {
    status: Status,
    json: Value,
    text: String,
}

impl Case {
    /// Writes the captures `run.tape`, `good.tape`, `run.dump` and `good.dump`, the golden, and each command's text
    /// and JSON into `folder`.
    pub fn put_to_commands(&self, folder: &Path) -> Vec<Graded> {
        record(&self.good, &folder.join("good"));
        record(&self.run, &folder.join("run"));
        save_golden(&self.good, &folder.join(GOLDEN));
        let mut results = Vec::new();
        for command in Command::ALL {
            let expected = match command {
                Command::Diff => &self.truth.diff,
                Command::Golden => &self.truth.golden,
                Command::Check => &self.truth.check,
                Command::Replay => &self.truth.replay,
            };
            for form in ["tape", "dump"] {
                let answer = self.answer(command, folder, form);
                let outcome = Outcome::of(&answer, expected);
                let expected = expected.clone();
                results.push(Graded {
                    case: self.number,
                    kind: self.kind,
                    command,
                    form,
                    outcome,
                    answer,
                    expected,
                });
            }
        }
        results
    }

    fn answer(&self, command: Command, folder: &Path, form: &str) -> Answer {
        let save = |ending: &str, text: String| {
            fs::write(folder.join(format!("{}-{form}.{ending}", command.name())), text)
                .expect("the answer's file");
        };
        match catch_unwind(AssertUnwindSafe(|| self.ask(command, folder, form))) {
            Ok(Ok(said)) => {
                save("txt", said.text);
                save("json", said.json.to_string());
                Answer::new(said.status, &said.json)
            }
            Ok(Err(error)) => {
                save("txt", format!("error: {error}\n"));
                Answer::without_json(Ending::NoVerdict)
            }
            Err(_) => Answer::without_json(Ending::Panic),
        }
    }

    fn ask(&self, command: Command, folder: &Path, form: &str) -> argtape::Result<Said> {
        let run = folder.join("run").with_extension(form);
        let good = folder.join("good").with_extension(form);
        let progress = Progress::default();
        Ok(match command {
            Command::Diff => {
                let found = diff(&open(run)?, &open(good)?, &Default::default(), &progress)?;
                Said { status: found.status(), json: json!(found), text: found.to_string() }
            }
            Command::Golden => {
                let golden = open_against(folder.join(GOLDEN))?;
                let found = diff_against(&open(run)?, &golden, &Default::default(), &progress)?;
                Said { status: found.status(), json: json!(found), text: found.to_string() }
            }
            Command::Check => {
                let found = check(&open(run)?, &Default::default(), &progress)?;
                Said { status: found.status(), json: json!(found), text: found.to_string() }
            }
            Command::Replay => {
                let (capture, other) =
                    if self.truth.replays_good_run { (good, &self.run) } else { (run, &self.good) };
                let kernels = replay_kernels(&other.execution.graph.kernels);
                let found = replay(&open(capture)?, &kernels, &Default::default(), &progress)?;
                Said { status: found.status(), json: json!(found), text: found.to_string() }
            }
        })
    }
}

/// The oracle speaks of the plain evaluation, so the simulator must have done the very same.
fn record(run: &Evaluated, stem: &Path) {
    let tape = stem.with_extension("tape");
    let buffers = run.execution.record(&tape).expect("the run is recorded");
    for (index, bytes) in buffers.iter().enumerate() {
        let evaluated = &run.evaluation.memory[run.execution.span(index)];
        assert!(bytes == evaluated, "buffer {index} on the simulator is not what the plain evaluation gives");
    }
    export_dump(&tape, &stem.with_extension("dump")).expect("the tape is exported");
}

fn save_golden(good: &Evaluated, path: &Path) {
    let buffers = &good.execution.graph.buffers;
    let index = buffers.len() - 1;
    let dtype = match buffers[index].dtype {
        DType::Float64 => Dtype::F64,
        DType::Float16 => Dtype::F16,
        DType::Bfloat16 => Dtype::BF16,
        _ => Dtype::F32,
    };
    let bytes = &good.evaluation.memory[good.execution.span(index)];
    let tensor = TensorView::new(dtype, buffers[index].shape.into(), bytes).expect("the result's size");
    safetensors::serialize_to_file([(&buffers[index].name, tensor)], None, path).expect("the golden's file");
}

impl fmt::Display for Graded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Expected { demand, guilty, naming } = &self.expected;
        let mut blamed = Vec::from_iter(self.answer.blames.iter().map(|blame| blame.task));
        blamed.dedup();
        writeln!(f, "{} on the {}: {}", self.command.name(), self.form, self.outcome.words())?;
        writeln!(f, "  expected: {demand:?}, with {guilty:x?} at fault, named as {naming:x?}")?;
        write!(
            f,
            "  got: {:?}, which blames {blamed:x?} and suspects {:x?}",
            self.answer.ending, self.answer.suspects
        )
    }
}
