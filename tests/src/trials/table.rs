//! Runs many cases, and counts the grades.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use super::case::Case;
use super::commands::{Command, Graded};
use super::grade::{Grade, Outcome};
use super::kind::Kind;

/// How many case numbers are printed for each command and outcome.
const EXAMPLES: usize = 15;

/// The grades of many cases.
pub struct Table {
    results: Vec<Graded>,
}

impl Table {
    /// Runs the first `cases` cases of a seed.
    pub fn of_cases(seed: u64, cases: u64) -> Self {
        let next = AtomicU64::new(0);
        let run_cases = || {
            let numbers =
                std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&number| number < cases);
            let run_case = |number| {
                let folder = tempfile::tempdir().expect("a scratch folder");
                Case::new(seed, number).put_to_commands(folder.path())
            };
            Vec::from_iter(numbers.flat_map(run_case))
        };
        let results = thread::scope(|scope| {
            let count = thread::available_parallelism().map_or(1, usize::from);
            let threads = Vec::from_iter((0..count).map(|_| scope.spawn(run_cases)));
            threads.into_iter().flat_map(|thread| thread.join().expect("every case runs")).collect()
        });
        Self { results }
    }

    /// The share of a command's answers that got this grade, from 0 to 1.
    pub fn share(&self, command: Command, grade: Grade) -> f64 {
        let counts = self.counts(|result| result.command == command);
        counts[grade as usize] as f64 / counts.iter().sum::<usize>() as f64
    }

    fn counts(&self, is_counted: impl Fn(&Graded) -> bool) -> [usize; 3] {
        let mut counts = [0; 3];
        for result in self.results.iter().filter(|result| is_counted(result)) {
            counts[result.outcome.grade() as usize] += 1;
        }
        counts
    }

    fn row_of_counts(
        &self,
        f: &mut fmt::Formatter<'_>,
        title: &str,
        is_counted: impl Fn(&Graded) -> bool,
    ) -> fmt::Result {
        row(f, title, |command| {
            let counts = self.counts(|result| result.command == command && is_counted(result));
            counts.map(|count| count.to_string()).join(" / ")
        })
    }
}

fn row(f: &mut fmt::Formatter<'_>, title: &str, cell: impl Fn(Command) -> String) -> fmt::Result {
    writeln!(
        f,
        "| {title:18} | {} |",
        Command::ALL.map(|command| format!("{:18}", cell(command))).join(" | ")
    )
}

/// Markdown, and then the cases to look at.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Right / cannot tell / wrong. Each case is judged as a tape and as a dump.\n")?;
        row(f, "Kind", |command| command.name().into())?;
        row(f, &"-".repeat(18), |_| "-".repeat(18))?;
        for kind in Kind::ALL {
            self.row_of_counts(f, kind.name(), |result| result.kind == kind)?;
        }
        self.row_of_counts(f, "all tapes", |result| result.form == "tape")?;
        self.row_of_counts(f, "all dumps", |result| result.form == "dump")?;
        row(f, "all, in percent", |command| {
            let grades = [Grade::Right, Grade::CannotTell, Grade::Wrong];
            grades.map(|grade| format!("{:.1}", 100.0 * self.share(command, grade))).join(" / ")
        })?;

        let mut cases: BTreeMap<(Command, Outcome), BTreeSet<u64>> = BTreeMap::new();
        for result in self.results.iter().filter(|result| result.outcome != Outcome::Right) {
            cases.entry((result.command, result.outcome)).or_default().insert(result.case);
        }
        for ((command, outcome), numbers) in cases {
            let first = Vec::from_iter(numbers.iter().take(EXAMPLES).map(u64::to_string)).join(" ");
            write!(f, "\n{}, {} ({} cases): {first}", command.name(), outcome.words(), numbers.len())?;
        }
        Ok(())
    }
}
