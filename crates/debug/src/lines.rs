//! Gives each fault in a kernel the line at which it shows, whichever pass found it.

use argtape_abi::Stage;
use argtape_flow::Index;
use argtape_model::Progress;
use argtape_numeric::Array;
use argtape_render::reason::Step;
use argtape_render::{Finding, KernelLine, Kind, Reason};
use argtape_replay::{Element, line_of_store};

use crate::causes::Fault;
use crate::flows::Flows;
use crate::outcome::Pass;
use crate::passes::Evidence;
use crate::{Options, Result};

/// How many faults get a line, which costs a build and some runs.
const MAX_FAULTS: usize = 3;

/// What it takes to run a task again.
pub(crate) struct Lines<'a> {
    pub index: &'a Index,
    pub options: &'a Options,
    pub progress: &'a Progress,
}

impl Lines<'_> {
    pub fn add(&self, faults: &mut [Fault], evidence: &[Evidence], flows: &Flows) -> Result<()> {
        // Kernels that could judge no task may be another program's.
        let has_judged =
            |one: &Evidence| !(one.agreeing.is_empty() && one.causes.is_empty() && one.suspects.is_empty());
        if !evidence.iter().any(|one| one.pass() == Pass::Replay && has_judged(one)) {
            return Ok(());
        }
        let findings = faults.iter_mut().map(|fault| &mut fault.finding);
        let in_kernels = findings.filter(|finding| matches!(finding.kind, Kind::Kernel | Kind::NanOrigin));
        for finding in in_kernels.take(MAX_FAULTS).filter(|finding| finding.line.is_none()) {
            if let Some(line) = self.line(finding, evidence, flows)? {
                finding.place_at(line);
            } else if let Some((kernels, flow)) = self.options.kernels.as_ref().zip(flows.at(finding.place)) {
                finding.evidence.extend(kernels.advice_on_lines(&flow.run, finding.func));
            }
        }
        Ok(())
    }

    fn line(
        &self,
        finding: &Finding,
        evidence: &[Evidence],
        flows: &Flows,
    ) -> Result<Option<Box<KernelLine>>> {
        let Some((kernels, site)) = self.options.kernels.as_ref().zip(finding.site()) else {
            return Ok(None);
        };
        // What a replay saw the kernel do, such as a bad read, is nearer to the fault than the store that follows.
        let causes = evidence.iter().flat_map(|one| &one.causes);
        if let Some(line) =
            causes.filter(|other| other.site() == Some(site)).find_map(|other| other.line.clone())
        {
            return Ok(Some(line));
        }
        let compared = evidence.iter().flat_map(|one| &one.wrong_elements);
        let mut elements: Vec<Element> = compared
            .filter(|(key, _)| *key == (site.place, site.task))
            .map(|&(_, element)| element)
            .collect();
        if finding.kind == Kind::NanOrigin {
            elements.splice(..0, first_nan(finding, flows)?);
        }
        if elements.is_empty() && finding.kind == Kind::Kernel {
            elements.extend(first_of_output(finding, flows));
        }
        elements.sort_by_key(|element| Some(element.slot) != finding.slot);
        elements.dedup();
        let mut running = argtape_replay::Options::default();
        running.inputs = self.options.inputs.clone();
        for element in elements {
            if let Some(line) = line_of_store(self.index, kernels, site, element, &running, self.progress)? {
                return Ok(Some(line));
            }
        }
        Ok(None)
    }
}

/// An output that resembles no step has no first wrong element but its first.
fn first_of_output(finding: &Finding, flows: &Flows) -> Option<Element> {
    let flow = flows.at(finding.place)?;
    let slot = finding.slot?;
    let view = flow.view(flow.find(finding.task?, slot)?);
    let has_no_step = matches!(finding.reason, Reason::Step(Step::Differs { step: None, .. }));
    let of = view.numel() * view.dtype().values_per_element() as u64;
    has_no_step.then_some(Element { slot, index: 0, of })
}

/// In the finding's output; where it has none, its first infinity.
fn first_nan(finding: &Finding, flows: &Flows) -> Result<Option<Element>> {
    let Some((flow, (task, slot))) = flows.at(finding.place).zip(finding.task.zip(finding.slot)) else {
        return Ok(None);
    };
    let Some(write) = flow.find(task, slot) else { return Ok(None) };
    let view = flow.view(write);
    let recorded = flow.recorded(write, Stage::After)?;
    let Some(array) = recorded.and_then(|bytes| Array::new(view.dtype(), &[view.numel()], bytes).ok()) else {
        return Ok(None);
    };
    let first = |is_it: fn(f64) -> bool| array.values().position(|value| is_it(value.to_f64()));
    let index = first(f64::is_nan).or_else(|| first(|value| value == f64::INFINITY));
    let of = view.numel() * view.dtype().values_per_element() as u64;
    Ok(index.map(|index| Element { slot, index: index as u64, of }))
}
