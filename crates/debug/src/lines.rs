//! Gives each fault in a kernel the line at which it shows, whichever pass found it.

use argtape_abi::Stage;
use argtape_flow::{AccessIx, Flow, Index};
use argtape_model::Progress;
use argtape_numeric::Number;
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
        if let Some((flow, write)) = slot_of(finding, flows) {
            let has_no_step = matches!(finding.reason, Reason::Step(Step::Differs { step: None, .. }));
            if finding.kind == Kind::NanOrigin {
                elements.splice(..0, first_nan(flow, write)?);
            } else if elements.is_empty() && has_no_step {
                // An output that resembles no step has no first wrong element but its first.
                elements.push(element(flow, write, 0));
            }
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

/// The finding's slot, in its run.
fn slot_of<'a>(finding: &Finding, flows: &'a Flows) -> Option<(&'a Flow, AccessIx)> {
    let flow = flows.at(finding.place)?;
    Some((flow, flow.find(finding.task?, finding.slot?)?))
}

fn element(flow: &Flow, write: AccessIx, index: u64) -> Element {
    let view = flow.view(write);
    Element {
        slot: flow.access(write).slot,
        index,
        of: view.numel() * view.dtype().values_per_element() as u64,
    }
}

/// An output's first NaN; where it has none, its first infinity.
fn first_nan(flow: &Flow, write: AccessIx) -> Result<Option<Element>> {
    let Some(bytes) = flow.recorded(write, Stage::After)? else { return Ok(None) };
    let values = || Number::all(flow.view(write).dtype(), &bytes).map(Number::to_f64);
    let index = values().position(f64::is_nan).or_else(|| values().position(|value| value == f64::INFINITY));
    Ok(index.map(|index| element(flow, write, index as u64)))
}
