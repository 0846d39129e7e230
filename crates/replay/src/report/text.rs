//! A report in words.

use std::fmt;

use argtape_format::text;

use super::{Report, TaskReport, Verdict};

const MAX_LISTED: usize = 10;

impl Report {
    fn name(&self, task: &TaskReport) -> String {
        let kernel = self.names.get(&(task.place, task.func)).map_or("", String::as_str);
        format!("{}task {}, {kernel}", task.place, task.task)
    }

    fn headline(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let good = self.count(Verdict::Exact) + self.count(Verdict::Close);
        match self.bad().next() {
            Some(first) => {
                let slot = first.slot.map(|slot| format!(", slot {slot}")).unwrap_or_default();
                writeln!(f, "First bad: {}{slot}: {}", self.name(first), first.verdict)?;
                let other = format!("the {}", self.basis.word());
                let sides = ["the output", &other];
                let patterns = first.difference.as_ref().and_then(|it| it.pattern_text_with(sides));
                first.reason.iter().chain(&patterns).try_for_each(|line| writeln!(f, "  {line}"))?;
                writeln!(f)
            }
            None if self.idle_shard => writeln!(f, "This shard has no task to run."),
            None if self.none_ran() => writeln!(f, "No task could run."),
            None if good == 0 => writeln!(f, "Nothing could be compared, so nothing has passed."),
            None if self.passed() => writeln!(f, "No bad task: {} passed.", text::count(good, "task")),
            None if good == self.tasks.len() as u64 => {
                writeln!(f, "No bad task among the {good} that the capture holds, but it may lack others.")
            }
            None => {
                writeln!(f, "No bad task among the {good} of {} that could be checked.", self.tasks.len())
            }
        }
    }

    /// Tasks with the same kernels, verdict and reason share a line; so do a kernel's close ones.
    fn list<'a>(
        &self,
        f: &mut fmt::Formatter<'_>,
        tasks: impl Iterator<Item = &'a TaskReport>,
    ) -> fmt::Result {
        let (mut groups, mut unlisted) = (Vec::<(&TaskReport, u64)>::new(), 0);
        for task in tasks {
            let alike = |seen: &TaskReport| {
                (seen.func, seen.verdict) == (task.func, task.verdict)
                    && (seen.reason == task.reason || task.verdict == Verdict::Close)
            };
            match groups.iter().position(|(seen, _)| !task.verdict.is_bad() && alike(seen)) {
                Some(group) => groups[group].1 += 1,
                None if groups.len() < MAX_LISTED => groups.push((task, 0)),
                None => unlisted += 1,
            }
        }
        for (task, others) in groups {
            let others = match others {
                0 => String::new(),
                _ if task.verdict == Verdict::Close => format!(" and {others} more; the first"),
                _ => format!(" and {others} more"),
            };
            write!(
                f,
                "\n  {}: {}{others}: {}",
                task.verdict,
                self.name(task),
                task.reason.as_deref().unwrap_or("")
            )?;
        }
        if unlisted > 0 { write!(f, "\n  and {unlisted} more, which --json lists") } else { Ok(()) }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.headline(f)?;
        write!(f, "{}", text::count(self.tasks.len() as u64, "task"))?;
        if !self.counts.is_empty() {
            write!(
                f,
                ": {}",
                text::list(self.counts.iter().map(|(verdict, n)| format!("{n} {verdict}")), 8)
            )?;
        }
        if self.skipped > 0 {
            let funcs = text::list(&self.missing_kernels, 12);
            write!(f, "; {} more skipped, with nothing given for func {funcs}", self.skipped)?;
        }
        self.list(f, self.bad().skip(1))?;
        // What could not be checked comes first, so that tasks that passed cannot crowd it out.
        let explained = || self.tasks.iter().filter(|task| !task.verdict.is_bad() && task.reason.is_some());
        self.list(f, explained().filter(|task| !task.verdict.is_good()))?;
        self.list(f, explained().filter(|task| task.verdict.is_good()))?;
        for build in self.builds.iter().take(MAX_LISTED) {
            write!(f, "\nnote: recorded against replayed: {build}")?;
        }
        if let Some(more) = self.builds.len().checked_sub(MAX_LISTED).filter(|&more| more > 0) {
            write!(f, "\nnote: the builds differ in {more} more ways, which --json lists")?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\nnote: {note}"))
    }
}
