//! A report in words.

use std::collections::HashMap;
use std::fmt;
use std::mem::discriminant;

use argtape_model::text;
use argtape_render::reason::replay::Basis;

use super::Report;
use crate::ruling::Verdict;
use crate::task_report::TaskReport;

/// The most lines for tasks, and the most for builds.
const MAX_LISTED: usize = 10;

/// Tasks of one kernel that fared alike.
struct Alike<'a> {
    first: &'a TaskReport,
    others: Vec<&'a TaskReport>,
}

fn gather<'a>(tasks: impl Iterator<Item = &'a TaskReport>) -> Vec<Alike<'a>> {
    let mut groups: Vec<Alike<'a>> = Vec::new();
    let mut known = HashMap::new();
    for task in tasks {
        let slot = if task.verdict.is_good() { None } else { task.slot };
        let key = (task.func, task.name(), task.verdict, slot, task.grounds.first().map(discriminant));
        let at = *known.entry(key).or_insert(groups.len());
        match groups.get_mut(at) {
            Some(group) => group.others.push(task),
            None => groups.push(Alike { first: task, others: Vec::new() }),
        }
    }
    groups
}

fn name(task: &TaskReport) -> String {
    format!("{}{}{}", task.place, task.in_its_run(), task.source_location())
}

impl Alike<'_> {
    /// The reason, the patterns and the other tasks, a line each.
    fn explain(&self, f: &mut fmt::Formatter<'_>, basis: Basis) -> fmt::Result {
        for line in self.first.reason.iter().chain(&self.first.patterns(basis)) {
            writeln!(f, "  {}", self.first.naming_slots(line))?;
        }
        if let Some(kernel_line) = &self.first.line {
            for line in kernel_line.to_string().lines() {
                writeln!(f, "  {line}")?;
            }
        }
        if !self.others.is_empty() {
            let others = if self.first.is_suspect() { "also suspect are" } else { "and so for" };
            let ids = self.others.iter().map(|task| format!("{}{}", task.place, task.task));
            let count = text::count(self.others.len() as u64, "more task");
            writeln!(f, "  {others} {count} of this kernel: {}", text::list(ids, 4))?;
        }
        writeln!(f)
    }

    fn line(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = self.first;
        let verdict = if first.is_suspect() { "suspect".into() } else { first.verdict.to_string() };
        write!(f, "\n  {verdict}: {}", name(first))?;
        if !self.others.is_empty() {
            write!(f, " and {} more", self.others.len())?;
        }
        if self.others.iter().any(|other| other.reason != first.reason) {
            f.write_str("; the first")?;
        }
        write!(f, ": {}", first.naming_slots(first.reason.as_deref().unwrap_or("")))?;
        if let Some(line) = &first.line
            && let Some(source) = &line.source
        {
            write!(f, " (at {source})")?;
        }
        Ok(())
    }
}

impl Report {
    /// Explains the fault that comes first, and takes it out of `faults`.
    fn lead(&self, f: &mut fmt::Formatter<'_>, faults: &mut Vec<Alike<'_>>) -> fmt::Result {
        let is_first = |alike: &Alike<'_>| match &self.first_bad {
            Some(first) => alike.first.site == first.site,
            None => !alike.first.verdict.is_bad(),
        };
        let Some(alike) = faults.iter().position(is_first).map(|at| faults.remove(at)) else {
            return self.headline(f);
        };
        let first = alike.first;
        let slot = first.slot.map(|slot| format!(", {}", first.site.slot(slot))).unwrap_or_default();
        if first.verdict.is_bad() {
            writeln!(f, "First bad: {}{slot}: {}", name(first), first.verdict)?;
        } else if first.is_suspect() {
            writeln!(
                f,
                "A result is wrong, and no single task is shown to be the cause. First suspect: {}{slot}",
                name(first)
            )?;
        } else {
            writeln!(f, "A signature does not fit its kernel: {}{slot}", name(first))?;
        }
        alike.explain(f, self.basis)
    }

    /// The answer, where no task has a fault.
    fn headline(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let good = self.count(Verdict::Exact) + self.count(Verdict::Close);
        let all = self.tasks.len() as u64;
        if self.has_fault() {
            writeln!(f, "A result is wrong, though no task that ran is bad.")
        } else if self.idle_shard {
            writeln!(f, "This shard has no task to run.")
        } else if self.count(Verdict::NotReplayable) == all {
            writeln!(f, "No task could run.")
        } else if good == 0 {
            writeln!(f, "Nothing could be compared, so nothing has passed.")
        } else if self.passed() {
            writeln!(f, "No bad task: {} passed.", text::count(good, "task"))
        } else if good == all && self.may_lack_tasks {
            writeln!(f, "No bad task among the {good} that the capture holds, but it may lack others.")
        } else if self.tasks.iter().any(TaskReport::is_unjudged) {
            writeln!(f, "No bad task among the {good} of {all} that could be checked.")
        } else {
            writeln!(f, "No bad task, but not all that was asked for could be checked.")
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_fault = |task: &&TaskReport| task.has_fault() || task.is_suspect();
        let mut listed = gather(self.tasks.iter().filter(is_fault));
        self.lead(f, &mut listed)?;
        write!(f, "{}", text::count(self.tasks.len() as u64, "task"))?;
        if !self.counts.is_empty() {
            write!(
                f,
                ": {}",
                text::list(self.counts.iter().map(|(verdict, n)| format!("{n} {verdict}")), 8)
            )?;
        }
        if self.skipped > 0 {
            write!(f, "; {} more skipped", self.skipped)?;
        }
        if !self.missing_kernels.is_empty() && self.skipped > 0 {
            write!(f, ", with nothing given for func {}", text::list(&self.missing_kernels, 12))?;
        }
        for finding in self.findings.iter().filter(|finding| finding.task.is_none()) {
            write!(f, "\n  {}{}", finding.place, finding.message)?;
        }
        // What could not be checked comes first, so that tasks that passed cannot crowd it out.
        let explained = || {
            self.tasks.iter().filter(|task| !is_fault(task) && !task.has_no_golden() && task.reason.is_some())
        };
        listed.extend(gather(explained().filter(|task| !task.verdict.is_good())));
        listed.extend(gather(explained().filter(|task| task.verdict.is_good())));
        listed.iter().take(MAX_LISTED).try_for_each(|alike| alike.line(f))?;
        let unlisted: usize = listed.iter().skip(MAX_LISTED).map(|alike| 1 + alike.others.len()).sum();
        if unlisted > 0 {
            write!(f, "\n  and {unlisted} more, which --json lists")?;
        }
        for build in self.builds.iter().take(MAX_LISTED) {
            write!(f, "\nnote: recorded against replayed: {build}")?;
        }
        if self.builds.len() > MAX_LISTED {
            let more = self.builds.len() - MAX_LISTED;
            write!(f, "\nnote: the builds differ in {more} more ways, which --json lists")?;
        }
        self.inputs_in_words().iter().chain(&self.notes).try_for_each(|note| write!(f, "\nnote: {note}"))
    }
}
