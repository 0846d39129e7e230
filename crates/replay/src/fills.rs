//! What two runs on different fills show: elements never written, and results that depend on bytes
//! which are no input.

use argtape_abi::{Role, Slot};
use argtape_format::Origin;
use argtape_kernel::worker::{Fill, Outcome};
use argtape_numeric::Array;
use rangemap::RangeSet;

use crate::Result;
use crate::case::{Operand, read_into};
use crate::expected::{Expected, patch};
use crate::judge::Bench;
use crate::report::{Ruling, Verdict};
use argtape_flow::covers;

/// How one element of an output came about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Inputs,
    Unwritten,
    Fill,
}

/// The fills that tell sources apart.
pub(crate) fn probes() -> [Fill; 3] {
    [Fill::default(), Fill::OTHER, Fill { zero_outputs: true, ..Fill::default() }]
}

/// By element, given the output after a run on each of the [`probes`]. Empty if they are all equal.
pub(crate) fn sources(output: &Operand, results: [&Array; 3]) -> Vec<Source> {
    if results.iter().all(|&result| result == results[0]) {
        return Vec::new();
    }
    let size = output.view.dtype().size();
    let poisons = probes().map(|fill| fill.poison(output.slot.index()));
    let source = |at: usize| {
        let element = results.map(|result| &result.bytes()[at * size..][..size]);
        let untouched =
            element.iter().zip(poisons).all(|(bytes, poison)| bytes.iter().all(|&byte| byte == poison));
        match element.iter().all(|&bytes| bytes == element[0]) {
            true => Source::Inputs,
            false if untouched && output.role == Role::Output => Source::Unwritten,
            false => Source::Fill,
        }
    };
    (0..output.view.numel() as usize).map(source).collect()
}

/// `4 of 32 elements of slot 1 (first: [0, 7])`.
fn count(output: &Operand, sources: &[Source], which: Source) -> String {
    let first = sources.iter().position(|&source| source == which).unwrap_or(0);
    let count = sources.iter().filter(|&&source| source == which).count();
    format!(
        "{count} of {} elements of slot {} (first: {})",
        sources.len(),
        output.slot,
        output.position(first as u64)
    )
}

impl Bench<'_> {
    /// Rules on an output of which some elements are unwritten, or depend on the fill.
    pub fn rule_on_sources(
        &mut self,
        output: &Operand,
        mut sources: Vec<Source>,
        result: &Array,
        expected: &Expected,
        rule_on: &dyn Fn(&Array) -> Ruling,
    ) -> Result<Ruling> {
        let (case, size) = (self.case, output.view.dtype().size());
        let mut bytes = result.bytes().to_vec();
        let partial =
            case.options.partial.iter().any(|target| target.names(case.task, output.slot, case.run.meta()));
        let mut stale = false;
        if sources.contains(&Source::Unwritten) {
            let (mut held, mut known) = (vec![0; bytes.len()], RangeSet::new());
            if !output.before.is_empty() && read_into(case.run, output.before.first(), &mut held)?.is_ok() {
                known.insert(0..held.len());
            } else if let Some(buffer) = output.identity() {
                case.history.before(case.task.id, buffer, &output.view, &mut held, &mut known);
            }
            (self.overlay)(output, &mut held, &mut known);
            for (at, source) in
                sources.iter_mut().enumerate().filter(|(_, source)| **source == Source::Unwritten)
            {
                let element = at * size..(at + 1) * size;
                let wanted = expected.bytes().map(|bytes| &bytes[element.clone()]);
                let was = Some(&held[element.clone()]).filter(|_| covers(&known, element.clone()));
                match wanted
                    .filter(|_| partial)
                    .or(was.filter(|&was| wanted.is_none_or(|wanted| wanted == was)))
                {
                    Some(value) => bytes[element].copy_from_slice(value),
                    None if partial => {}
                    None => {
                        stale |= was.is_some();
                        continue;
                    }
                }
                *source = Source::Inputs;
            }
        }
        let (unwritten, dependent) = (sources.contains(&Source::Unwritten), sources.contains(&Source::Fill));
        let mut whole = rule_on(&output.array(bytes.clone())?);
        if let Some(wanted) = expected.bytes() {
            // An element that holds the expected value by chance must not pass for that.
            let unlike: Vec<u8> = wanted.iter().map(|&byte| if byte == 0xff { 0x45 } else { 0xff }).collect();
            let same: Vec<bool> =
                bytes.chunks(size).zip(wanted.chunks(size)).map(|(ours, theirs)| ours == theirs).collect();
            let mut spoiled = bytes.clone();
            patch(&mut spoiled, &unlike, size, |at| {
                sources[at] != Source::Inputs && (same[at] || sources[at] == Source::Fill)
            });
            let spoiled = rule_on(&output.array(spoiled)?);
            if !(unwritten || dependent) || spoiled.verdict.is_good() {
                return Ok(spoiled);
            }
            patch(&mut bytes, wanted, size, |at| sources[at] != Source::Inputs);
            let rest = rule_on(&output.array(bytes)?);
            if rest.verdict == Verdict::Differs {
                let which = if unwritten {
                    (Source::Unwritten, "are never written")
                } else {
                    (Source::Fill, "depend on bytes that are no input")
                };
                return Ok(rest.and(format_args!(
                    "besides, {} {}",
                    count(output, &sources, which.0),
                    which.1
                )));
            }
        } else if !(unwritten || dependent) {
            let unknowable = partial && whole.verdict == Verdict::Differs;
            return Ok(if unknowable {
                Ruling { verdict: Verdict::Unchecked, ..whole.and("but part of it is left unwritten") }
            } else {
                whole
            });
        }
        let mut ruling = Ruling::EXACT;
        if dependent {
            ruling = self.rule_on_dependence(output, &sources, result)?;
        }
        // Adding zero to what is there looks like leaving it.
        if unwritten && !(ruling.verdict == Verdict::NotReplayable && ruling.slot == Some(output.slot)) {
            let func = case.task.funcs().next().unwrap_or_default();
            let why = match stale {
                true => "and what they held before is not the recorded result".to_owned(),
                false => format!(
                    "and the capture lacks what they held before the task; if the kernel may leave them, pass --partial {func}:{}",
                    output.slot
                ),
            };
            let reason = format!("{} are left unwritten, {why}", count(output, &sources, Source::Unwritten));
            ruling = ruling.or_worse(Ruling::new(Verdict::Differs, Some(output.slot), reason));
        }
        ruling.difference = whole.difference.take().filter(|_| ruling.verdict == Verdict::Differs);
        Ok(ruling)
    }

    /// Finds which unrecorded bytes reach the output, by changing one kind of them at a time.
    fn rule_on_dependence(&mut self, output: &Operand, sources: &[Source], result: &Array) -> Result<Ruling> {
        let (case, job) = (self.case, self.job);
        let elements = count(output, sources, Source::Fill);
        let size = output.view.dtype().size();
        let mut matters = |fill: Fill| {
            let (outcome, results) = self.rerun(|job| job.trials[0].fill = fill)?;
            let Some(moved) = results[output.slot.index()].as_ref().filter(|_| outcome == Outcome::Returned)
            else {
                return Ok(true);
            };
            let mut pairs = moved.bytes().chunks(size).zip(result.bytes().chunks(size)).zip(sources);
            Ok::<_, crate::Error>(pairs.any(|((moved, was), &source)| source == Source::Fill && moved != was))
        };
        // A dump's directions are its author's unchecked word, and its kernels may load whole tiles.
        // A tape's directions and views are those that the run's dependencies came from.
        let dump = case.run.meta().origin == Origin::Simpler;
        let rule = |excused: bool, slot: Slot, reason: String| match excused {
            true => Ruling::lacking(Some(slot), reason),
            false => Ruling::new(Verdict::Differs, Some(output.slot), reason),
        };
        for read in case.tensors.iter().filter(|tensor| job.tensors[tensor.slot.index()].input.is_none()) {
            if matters(Fill { outputs: 1 << read.slot.index(), ..Fill::default() })? {
                let reason = format!(
                    "it reads the output in slot {} before writing it, and {elements} depend on that; the capture \
                     lacks the slot as an input (is it an in-out that is declared as an output?)",
                    read.slot
                );
                return Ok(rule(dump, read.slot, reason));
            }
        }
        for outside in [true, false] {
            for region in 0..job.regions.len() {
                let (slack, gaps) = if outside { (1 << region, 0) } else { (0, 1 << region) };
                let members =
                    case.tensors.iter().filter(|tensor| job.tensors[tensor.slot.index()].region == region);
                let Some(near) = members.min_by_key(|tensor| !tensor.role.reads()) else { continue };
                if !matters(Fill { gaps, slack, ..Fill::default() })? {
                    continue;
                }
                let overrun = outside && near.buffer.is_some_and(|buffer| buffer.bytes.is_some());
                let (what, lack) =
                    if overrun { ("buffer", "") } else { ("view", "; the capture lacks those bytes") };
                let reason = format!(
                    "it reads outside the {what} of slot {}, and {elements} depend on that{lack}",
                    near.slot
                );
                return Ok(rule(dump && !overrun, near.slot, reason));
            }
        }
        Ok(rule(
            dump,
            output.slot,
            format!("{elements} depend on bytes outside its inputs, which the capture lacks"),
        ))
    }
}
