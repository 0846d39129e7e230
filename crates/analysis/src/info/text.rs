//! [`Info`] as text.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use argtape_model::text::{count, list, size};

use super::{Info, RunInfo};

/// With more runs than this, each gets one line.
const DETAILED_RUNS: usize = 4;

fn time(nanoseconds: u64) -> String {
    format!("{:.1?}", Duration::from_nanos(nanoseconds))
}

fn row(f: &mut Formatter<'_>, label: &str, text: impl Display) -> fmt::Result {
    write!(f, "\n  {label:<14} {text}")
}

impl Display for Info {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let totals = &self.totals;
        write!(f, "{}: {}, {}", self.path, count(totals.tasks, "task"), count(totals.records, "record"))?;
        if self.runs.len() > 1 {
            let runs = count(self.runs.len() as u64, "run");
            write!(f, " in {runs} on {}", count(self.ranks as u64, "rank"))?;
        }
        write!(f, "; {}", if totals.complete { "complete" } else { "incomplete" })?;
        if totals.stopped {
            f.write_str("; the run stopped early")?;
        }
        if totals.lost.any() {
            write!(f, "; lost {}", totals.lost)?;
        }
        if !self.missing_ranks.is_empty() {
            write!(f, "; missing rank {}", list(&self.missing_ranks, 8))?;
        }
        f.write_str(".")?;
        for run in &self.runs {
            let tasks = count(run.totals.tasks, "task");
            let records = count(run.totals.records, "record");
            match self.runs.len() {
                1 => write!(f, "\n{run}"),
                2..=DETAILED_RUNS => write!(f, "\n\n{}{tasks}, {records}{run}", run.place),
                _ => write!(f, "\n  {}{tasks}, {records}, {} replayable", run.place, run.totals.replayable),
            }?;
        }
        Ok(())
    }
}

impl Display for RunInfo {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let totals = &self.totals;
        let platform = self.platform.as_ref().map(|platform| format!(" from {platform}")).unwrap_or_default();
        let rank = self.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
        row(f, "format", format_args!("{}{platform}{rank}", self.format))?;
        if let Some(flags) = &self.selection {
            row(f, "selection", flags)?;
        }
        if !totals.payloads.is_empty() {
            let states =
                list(totals.payloads.iter().map(|(state, number)| format!("{number} {state}")), usize::MAX);
            let [bytes, stored] = [totals.payload_bytes, totals.stored_bytes].map(size);
            row(f, "payloads", format_args!("{states}; {bytes} ({stored} stored)"))?;
        }
        row(f, "replayable", self.replayable_in_words())?;
        if let Some(advice) = &self.capture_the_rest {
            row(f, "for the rest", advice)?;
        }
        if totals.unfinished > 0 {
            row(f, "unfinished", count(totals.unfinished, "task"))?;
        }
        if self.waited_seconds >= 0.001 {
            row(f, "waited", format_args!("{:.3} s for the host", self.waited_seconds))?;
        }
        if let Some(path) = &self.critical_path {
            let tasks = count(path.tasks.len() as u64, "task");
            let own = time(path.nanoseconds);
            let all = time(path.run_nanoseconds);
            let first = list(&path.tasks, 3);
            row(f, "critical path", format_args!("{own} of {all}, through {tasks}: {first}"))?;
            if path.recording_nanoseconds > 0 {
                let recording = time(path.recording_nanoseconds);
                row(f, "recording", format_args!("{recording} on schedulers, apart from kernel time"))?;
            }
        }
        let compilers: BTreeSet<_> =
            self.builds.values().filter_map(|kernel| kernel.build.version.as_ref()).collect();
        for version in compilers {
            row(f, "compiler", version)?;
        }
        for (name, pin) in &self.pins {
            row(f, "pin", format_args!("{name} = {pin}"))?;
        }
        for damage in self.damage.iter().take(5) {
            row(f, "damage", damage)?;
        }
        for note in &self.notes {
            row(f, "note", note)?;
        }
        self.kernel_table(f)
    }
}

impl RunInfo {
    fn replayable_in_words(&self) -> String {
        let stretch = |&(first, last): &(_, _)| {
            if first == last { format!("{first}") } else { format!("{first}..{last}") }
        };
        let tasks = self.totals.tasks;
        match self.totals.replayable {
            0 if self.runs_operators && self.totals.payload_bytes > 0 => {
                "by torch, with the argtape command of the Python package".into()
            }
            0 => "no task".into(),
            all if all == tasks => "every task".into(),
            some => format!("{some} of {tasks}: {}", list(self.replayable_tasks.iter().map(stretch), 4)),
        }
    }

    fn kernel_table(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(width) = self.kernels.iter().map(|kernel| kernel.name.chars().count().max(6)).max() else {
            return Ok(());
        };
        let timed = self.critical_path.is_some();
        write!(f, "\n\n  {:<width$}  {:>8}", "kernel", "tasks")?;
        if !self.runs_operators {
            write!(f, "  {:>10}", "replayable")?;
        }
        if timed {
            write!(f, "  {:>10}  {:>10}", "time", "mean")?;
        }
        for kernel in &self.kernels {
            write!(f, "\n  {:<width$}  {:>8}", kernel.name, kernel.tasks)?;
            if !self.runs_operators {
                write!(f, "  {:>10}", kernel.replayable)?;
            }
            if timed {
                let mean = time(kernel.nanoseconds / kernel.tasks.max(1));
                write!(f, "  {:>10}  {mean:>10}", time(kernel.nanoseconds))?;
            }
        }
        Ok(())
    }
}
