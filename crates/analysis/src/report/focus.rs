//! The one run that a report draws, and what it marks there.

use argtape_abi::{Slot, Stage};
use argtape_flow::{Flow, TaskIx};
use argtape_model::{Progress, Record, Run};

use super::heat_map::HeatMap;
use super::markup::MAX_MAPS;
use crate::diff::{Mark, Trace};
use crate::{Check, Detail, Diff, Kind, Result, Site};

pub(super) struct Focus<'a> {
    pub flow: &'a Flow,
    pub marks: Vec<Mark>,
    /// The task that the verdict names.
    pub start: Option<TaskIx>,
    /// Its comparison with another run.
    pub trace: Option<&'a Trace>,
    /// For each task, its output that holds a NaN.
    carriers: &'a [Option<Slot>],
}

impl<'a> Focus<'a> {
    pub fn of(check: &'a Check, diff: Option<&'a Diff>) -> Option<Self> {
        diff.and_then(Self::of_two_runs).or_else(|| Self::of_one_run(check, diff))
    }

    fn of_two_runs(diff: &'a Diff) -> Option<Self> {
        let first = diff.first.as_ref().map(|first| &first.site);
        let trace =
            diff.traces.iter().find(|trace| first.is_none_or(|site| site.place == trace.flow.run.place()))?;
        let first = first.or(diff.first_error.as_ref().map(|growth| &growth.site));
        let start = first.and_then(|site| trace.flow.order.position(site.task));
        Some(Self { flow: &trace.flow, marks: trace.marks.clone(), start, trace: Some(trace), carriers: &[] })
    }

    fn of_one_run(check: &'a Check, diff: Option<&Diff>) -> Option<Self> {
        let causes = diff.iter().flat_map(|diff| diff.causes.iter().chain(&diff.inputs));
        let mut roots: Vec<_> = causes.map(|found| (found.site.place, found.site.task)).collect();
        for finding in &check.findings {
            let inf = if let Some(Detail::Nan { inf_task, .. }) = finding.detail { inf_task } else { None };
            roots.extend(inf.into_iter().chain(finding.task).map(|task| (finding.place, task)));
        }
        let place = roots.first().map(|&(place, _)| place);
        let trace =
            check.traces.iter().find(|trace| place.is_none_or(|place| place == trace.flow.run.place()))?;
        let flow = &trace.flow;
        roots.retain(|&(place, _)| place == flow.run.place());
        let roots: Vec<TaskIx> = roots.iter().filter_map(|&(_, task)| flow.order.position(task)).collect();

        let has_nan = check.findings.iter().any(|finding| finding.kind == Kind::NanOrigin);
        let carriers = if has_nan { trace.carriers.as_slice() } else { &[] };
        let mark =
            |task| if carriers.get(task).is_some_and(Option::is_some) { Mark::Follows } else { Mark::Fine };
        let mut marks: Vec<Mark> = (0..flow.task_count()).map(mark).collect();
        for &task in &roots {
            marks[task] = Mark::Root;
        }
        Some(Self { flow, marks, start: roots.first().copied(), trace: None, carriers })
    }

    /// The bad tensors: those of the causes, then those along the path, then the rest.
    pub fn heat_maps(
        &self,
        path: &[TaskIx],
        diff: Option<&Diff>,
        progress: &Progress,
    ) -> Result<Vec<HeatMap>> {
        let Flow { run, order, .. } = self.flow;
        let mut slots: Vec<(TaskIx, Slot, Stage)> = Vec::new();
        if self.trace.is_some()
            && let Some(diff) = diff
        {
            let roots = diff.inputs.iter().chain(&diff.causes).filter(|root| root.site.place == run.place());
            for root in roots.take(MAX_MAPS / 4) {
                let task = order.position(root.site.task);
                slots.extend(root.slots.iter().filter_map(|slot| Some((task?, slot.slot, slot.stage))));
            }
        }
        let marked = order.sequence().iter().filter(|&&task| self.marks[task] >= Mark::Follows);
        for &task in path.iter().chain(marked).take(4 * MAX_MAPS) {
            let wrong = self.trace.into_iter().flat_map(|trace| &trace.wrong[task]);
            for &slot in wrong.chain(self.carriers.get(task.position()).into_iter().flatten()) {
                if !slots.contains(&(task, slot, Stage::After)) {
                    slots.push((task, slot, Stage::After));
                }
            }
        }
        let mut maps = Vec::new();
        for (task, slot, stage) in slots.into_iter().take(MAX_MAPS) {
            maps.extend(self.heat_map(task, slot, stage)?);
            progress.advance(0)?;
        }
        Ok(maps)
    }

    fn heat_map(&self, task: TaskIx, slot: Slot, stage: Stage) -> Result<Option<HeatMap>> {
        let Flow { run, order, .. } = self.flow;
        let record = |run: &Run, id| -> Result<Option<Record>> {
            Ok(run.records(id)?.into_iter().find(|record| (record.slot, record.stage) == (slot, stage)))
        };
        let Some(ours) = record(run, order.id(task))? else { return Ok(None) };
        let mut theirs = None;
        if let Some(Trace { other, partners, .. }) = self.trace
            && let Some(partner) = partners[task]
        {
            theirs = record(&other.run, other.order.id(partner))?.map(|record| (&other.run, record));
        }
        let site = Site::new(run, order.task(task));
        let title = format!("{site}, {} ({stage})", site.slot(slot));
        HeatMap::of(title, (run, &ours), theirs.as_ref().map(|(run, record)| (*run, record)))
    }
}
