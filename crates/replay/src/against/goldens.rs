//! Holds what a chain leaves against goldens.

use std::collections::HashMap;

use argtape_abi::{Slot, Stage, TaskId, View};
use argtape_analysis::{Golden, GoldenMatch};
use argtape_flow::{AccessIx, Flow};
use argtape_format::{Task, text};
use argtape_numeric::{Array, compare};
use argtape_render::reason::replay::Ground;

use crate::case::Operand;
use crate::expected::Expected;
use crate::ruling::{Ruling, Verdict};
use crate::{Error, Options, Report, Result, TaskReport};

pub(crate) struct Goldens<'a> {
    flow: &'a Flow,
    placed: Vec<(&'a Golden, GoldenMatch)>,
    kept: HashMap<(TaskId, Slot), Option<Array>>,
}

impl<'a> Goldens<'a> {
    pub fn place(
        flow: &'a Flow,
        goldens: &'a [Golden],
        options: &Options,
        report: &mut Report,
    ) -> Result<Self> {
        let found = GoldenMatch::find(flow, goldens, &options.mappings)?;
        let (mut placed, mut unmatched) = (Vec::new(), Vec::new());
        for (golden, found) in goldens.iter().zip(found) {
            match found {
                Some(found) if found.stage == Stage::After => placed.push((golden, found)),
                None if golden.stage == Stage::After => unmatched.push(&golden.name),
                _ => {}
            }
        }
        if placed.is_empty() {
            let path = flow.run.path().display();
            return Err(Error::Usage(format!(
                "no golden fits an output of {path}; place one with --map NAME=TASK:SLOT"
            )));
        }
        if !unmatched.is_empty() {
            report.lacks_goldens = true;
            report.notes.push(format!(
                "{}no output fits the golden {}",
                flow.run.place(),
                text::list(unmatched, 12)
            ));
        }
        let parts = placed.iter().flat_map(|(_, found)| &found.parts);
        let kept = parts.map(|part| ((part.task, part.slot), None)).collect();
        Ok(Self { flow, placed, kept })
    }

    /// Keeps an output that a golden is waiting for.
    pub fn offer(&mut self, write: AccessIx, bytes: impl FnOnce() -> Vec<u8>) -> Result<()> {
        let slot = self.flow.access(write).slot;
        if let Some(kept) = self.kept.get_mut(&(self.flow.task_of(write).id, slot)) {
            *kept = Some(Operand::described(slot, *self.flow.view(write)).array(bytes())?);
        }
        Ok(())
    }

    /// Judges each golden as a whole, and gives the verdict to the tasks that wrote its parts.
    pub fn conclude(&self, options: &Options, tasks: &mut [TaskReport], report: &mut Report) -> Result<()> {
        let run = &self.flow.run;
        let mut rulings = HashMap::<TaskId, Ruling>::new();
        for (golden, found) in &self.placed {
            let parts: Option<Vec<_>> = found
                .parts
                .iter()
                .map(|part| Some((part, self.kept[&(part.task, part.slot)].as_ref()?)))
                .collect();
            let (Some(parts), Some(last)) = (parts, found.parts.last()) else {
                report.notes.push(format!(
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
            report.notes.push(format!("{}the golden {}: {}", run.place(), golden.name, whole.verdict));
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
                    Verdict::Differs => Ruling::new(Verdict::Close, Some(part.slot), Ground::PartIsClose),
                    _ => whole.clone(),
                };
                blamed |= ruling.verdict == Verdict::Differs;
                let ruling = if ruling.grounds.first().is_some() {
                    ruling.and(Ground::AgainstGolden(golden.name.clone()))
                } else {
                    ruling
                };
                let earlier = rulings.remove(&part.task).unwrap_or(Ruling::EXACT);
                rulings.insert(part.task, earlier.or_worse(ruling));
            }
        }
        for task in tasks.iter_mut().filter(|task| task.has_no_golden()) {
            if let Some(ruling) = rulings.remove(&task.task) {
                task.set(ruling);
            }
        }
        Ok(())
    }
}
