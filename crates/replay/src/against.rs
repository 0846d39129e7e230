//! What a chain is judged by, in place of its own records.

use std::collections::HashMap;

use argtape_abi::{Slot, Stage, TaskId, View};
use argtape_analysis::{Against, Golden, GoldenMatch};
use argtape_flow::{Flow, Pairing};
use argtape_format::{Progress, Run, Task, text};
use argtape_numeric::{Array, compare};

use crate::case::Operand;
use crate::expected::Expected;
use crate::judge::Standard;
use crate::report::{Ruling, Verdict};
use crate::{Error, Options, Report, Result, TaskReport};

/// An [`Against`], fitted to one run.
pub(crate) enum Yardstick<'a> {
    Recorded,
    Run(&'a Run, HashMap<TaskId, TaskId>),
    Goldens(Vec<(&'a Golden, GoldenMatch)>, HashMap<(TaskId, Slot), Option<Array>>),
}

impl<'a> Yardstick<'a> {
    pub fn new(run: &Run, options: &'a Options, progress: &Progress, report: &mut Report) -> Result<Self> {
        match &options.against {
            None => Ok(Self::Recorded),
            Some(Against::Capture(capture)) => {
                let same = |other: &&Run| (other.rank(), other.dispatch()) == (run.rank(), run.dispatch());
                let only = capture
                    .runs()
                    .first()
                    .filter(|_| capture.runs().len() == 1 && run.place().rank.is_none());
                let other = capture.runs().iter().find(same).or(only).ok_or_else(|| {
                    Error::Usage(format!(
                        "{} has no rank {} dispatch {}",
                        capture.path().display(),
                        run.rank(),
                        run.dispatch()
                    ))
                })?;
                let (ours, theirs) = (Flow::of(run, progress)?, Flow::of(other, progress)?);
                let pairing = Pairing::of(&ours, &theirs, progress)?;
                Ok(Self::Run(
                    other,
                    run.tasks()?
                        .iter()
                        .filter_map(|task| Some((task.id, pairing.partner(task.id)?)))
                        .collect(),
                ))
            }
            Some(Against::Goldens { goldens, .. }) => {
                let found = GoldenMatch::find(&Flow::of(run, progress)?, goldens, &options.mappings)?;
                let (mut matched, mut unmatched) = (Vec::new(), Vec::new());
                for (golden, found) in goldens.iter().zip(found) {
                    match found {
                        Some(found) if found.stage == Stage::After => matched.push((golden, found)),
                        None if golden.stage == Stage::After => unmatched.push(&golden.name),
                        _ => {}
                    }
                }
                if matched.is_empty() {
                    let path = run.path().display();
                    return Err(Error::Usage(format!(
                        "no golden fits an output of {path}; place one with --map NAME=TASK:SLOT"
                    )));
                }
                if !unmatched.is_empty() {
                    report.notes.push(format!(
                        "{}no output fits the golden {}",
                        run.place(),
                        text::list(unmatched, 12)
                    ));
                }
                let wanted = matched
                    .iter()
                    .flat_map(|(_, found)| &found.parts)
                    .map(|part| ((part.task, part.slot), None))
                    .collect();
                Ok(Self::Goldens(matched, wanted))
            }
            Some(other) => Err(Error::Usage(format!("a chain cannot be judged by {other:?}"))),
        }
    }

    pub fn standard(&self, task: &Task) -> Result<Standard<'a>> {
        Ok(match self {
            Self::Recorded => Standard::Recorded,
            Self::Goldens(..) => Standard::None("no golden stands for it"),
            Self::Run(run, partners) => match partners.get(&task.id) {
                None => Standard::None("the other run has no such task"),
                Some(&partner) => Standard::Other(run, run.records(partner)?),
            },
        })
    }

    /// Keeps an output that a golden is waiting for.
    pub fn offer(&mut self, task: TaskId, output: &Operand, bytes: impl FnOnce() -> Vec<u8>) -> Result<()> {
        if let Self::Goldens(_, wanted) = self
            && let Some(kept) = wanted.get_mut(&(task, output.slot))
        {
            *kept = Some(output.array(bytes())?);
        }
        Ok(())
    }

    /// Judges each golden as a whole, and gives the verdict to the tasks that wrote its parts.
    pub fn conclude(
        &self,
        run: &Run,
        options: &Options,
        tasks: &mut [TaskReport],
        notes: &mut Vec<String>,
    ) -> Result<()> {
        let Self::Goldens(goldens, kept) = self else { return Ok(()) };
        let mut rulings = HashMap::<TaskId, Ruling>::new();
        for (golden, found) in goldens {
            let parts: Option<Vec<_>> = found
                .parts
                .iter()
                .map(|part| Some((part, kept[&(part.task, part.slot)].as_ref()?)))
                .collect();
            let (Some(parts), Some(last)) = (parts, found.parts.last()) else {
                notes.push(format!(
                    "{}the golden {} was not checked: a task that writes it was not replayed",
                    run.place(),
                    golden.name
                ));
                continue;
            };
            let funcs: Vec<_> = run.task(last.task)?.iter().flat_map(Task::funcs).collect();
            let rule = options
                .rules
                .rule_for(funcs.iter().map(|&func| (func, run.meta().kernel_name(func))), last.slot);
            if rule.is_ignore() {
                continue;
            }
            let (dtype, wanted) = (last.view.dtype(), golden.read()?);
            let right = wanted.cast(dtype)?;
            let misfit = |error| Error::Usage(format!("the golden {}: {error}", golden.name));
            let mut ours = right.bytes().to_vec();
            parts
                .iter()
                .try_for_each(|(part, array)| part.view.scatter(array.bytes(), 0, &mut ours))
                .map_err(misfit)?;
            let output = Operand::described(last.slot, last.view);
            let whole = Expected::Values(wanted).rule_on(
                &output,
                &rule,
                &Array::new(dtype, right.shape(), ours.clone())?,
                None,
            );
            notes.push(format!("{}the golden {}: {}", run.place(), golden.name, whole.verdict));
            // Later parts cover earlier ones, so each is judged and then put right, the last first.
            let mut blamed = false;
            for (nth, (part, array)) in parts.iter().enumerate().rev() {
                let cut = |bytes: &[u8], view: &View| {
                    let mut payload = vec![0; array.bytes().len()];
                    view.gather(bytes, 0, &mut payload).map_err(misfit)?;
                    Ok::<_, Error>(Array::new(dtype, array.shape(), payload)?)
                };
                let (own, theirs) = (cut(&ours, &part.view)?, cut(right.bytes(), &part.view)?);
                part.view.scatter(theirs.bytes(), 0, &mut ours).map_err(misfit)?;
                let fails = compare(&rule, &own, &theirs, None).map_or(own != theirs, |it| !it.passed)
                    || nth == 0 && !blamed;
                let ruling = match whole.verdict {
                    Verdict::Differs if fails && parts.len() > 1 && own != theirs => Expected::Values(theirs)
                        .rule_on(&Operand::described(part.slot, part.view), &rule, &own, None)
                        .or_worse(whole.clone()),
                    Verdict::Differs if fails => whole.clone(),
                    Verdict::Differs | Verdict::Close if own == theirs && parts.len() > 1 => Ruling::EXACT,
                    Verdict::Differs => {
                        Ruling::new(Verdict::Close, Some(part.slot), "its part is within tolerance")
                    }
                    _ => whole.clone(),
                };
                blamed |= ruling.verdict == Verdict::Differs;
                let ruling = if ruling.reason.is_some() {
                    ruling.and(format_args!("against the golden {}", golden.name))
                } else {
                    ruling
                };
                let earlier = rulings.remove(&part.task).unwrap_or(Ruling::EXACT);
                rulings.insert(part.task, earlier.or_worse(ruling));
            }
        }
        for task in
            tasks.iter_mut().filter(|task| task.verdict == Verdict::Unchecked && task.zero_filled.is_empty())
        {
            if let Some(Ruling { verdict, slot, reason, difference }) = rulings.remove(&task.task) {
                (task.verdict, task.slot, task.reason, task.difference) = (verdict, slot, reason, difference);
            }
        }
        Ok(())
    }
}
