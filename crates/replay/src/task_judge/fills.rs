//! What two runs on different fills show: elements never written, and results that depend on bytes
//! which are no input.

use argtape_abi::Role;
use argtape_flow::Contents;
use argtape_kernel::worker::{Fill, Outcome};
use argtape_numeric::Array;
use argtape_render::reason::replay::{Dependence, Elements, Ground, Unwritten};

use crate::Result;
use crate::elements::{is_known, patch, same};
use crate::expected::Expected;
use crate::operand::Operand;
use crate::payloads::read_into;
use crate::ruling::{Ruling, Verdict};
use crate::task_judge::{Baseline, Source, TaskJudge};
use crate::unwritten::look_written;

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
        let is_poison = |(bytes, poison): (&&[u8], u8)| bytes.iter().all(|&byte| byte == poison);
        if element.iter().all(|&bytes| bytes == element[0]) {
            Source::Inputs
        } else if output.role == Role::Output && element.iter().zip(poisons).all(is_poison) {
            Source::Unwritten
        } else {
            Source::Fill
        }
    };
    (0..output.view.numel() as usize).map(source).collect()
}

fn count(output: &Operand, sources: &[Source], which: Source) -> Elements {
    let first = sources.iter().position(|&source| source == which).unwrap_or(0);
    Elements {
        slot: output.slot,
        count: sources.iter().filter(|&&source| source == which).count() as u64,
        of: sources.len() as u64,
        first: output.position(first as u64),
    }
}

impl TaskJudge<'_> {
    /// Rules on an output of which some elements are unwritten, or depend on the fill.
    pub fn rule_on_sources(
        &mut self,
        output: &Operand,
        mut sources: Vec<Source>,
        result: &Array,
        expected: &Expected,
        rule_on: &dyn Fn(&Array) -> Ruling,
    ) -> Result<Ruling> {
        let size = output.view.dtype().size();
        let mut bytes = result.bytes().to_vec();
        let was_changed = self.restore_unwritten(output, &mut sources, &mut bytes, expected)?;
        let unwritten = sources.contains(&Source::Unwritten);
        let dependent = sources.contains(&Source::Fill);
        let whole = rule_on(&output.array(bytes.clone())?);
        if let Some(wanted) = expected.bytes() {
            // An element that holds the expected value by chance must not pass for that.
            let unlike: Vec<u8> = wanted.iter().map(|&byte| if byte == 0xff { 0x45 } else { 0xff }).collect();
            let mut spoiled = bytes.clone();
            patch(&mut spoiled, &unlike, size, |at| match sources[at] {
                Source::Inputs => false,
                Source::Unwritten => same(&bytes, wanted, size, at),
                Source::Fill => true,
            });
            let spoiled = rule_on(&output.array(spoiled)?);
            if !(unwritten || dependent) || spoiled.verdict.is_good() {
                return Ok(spoiled);
            }
            patch(&mut bytes, wanted, size, |at| sources[at] != Source::Inputs);
            let rest = rule_on(&output.array(bytes)?);
            if rest.verdict == Verdict::Differs && unwritten {
                return Ok(rest.and(Ground::AlsoUnwritten(count(output, &sources, Source::Unwritten))));
            }
            if rest.verdict == Verdict::Differs {
                return Ok(rest.and(Ground::AlsoDepends(count(output, &sources, Source::Fill))));
            }
        } else if !dependent {
            let is_unknowable = unwritten || self.case.may_leave(output);
            if is_unknowable && whole.verdict == Verdict::Differs {
                return Ok(Ruling { verdict: Verdict::Unchecked, ..whole.and(Ground::PartlyUnwritten) });
            }
            return Ok(whole);
        }
        let mut ruling = if dependent {
            self.rule_on_dependence(output, &sources, result)?
        } else {
            self.rule_on_unwritten(output, &sources, expected, was_changed)?
        };
        ruling.difference = if ruling.verdict == Verdict::Differs { whole.difference } else { None };
        Ok(ruling)
    }

    /// What the output held before the task, as far as the capture or the chain shows it.
    fn held(&self, output: &Operand) -> Result<Contents> {
        let case = self.case;
        let mut held = Contents { bytes: vec![0; output.view.bytes() as usize], ..Contents::default() };
        if !output.before.is_empty() && read_into(case.run, output.before.first(), &mut held.bytes)?.is_ok() {
            held.known.insert(0..held.bytes.len());
        } else if output.buffer.is_some() {
            held = case.context.shown_before(case.task.id, output.slot)?.unwrap_or(held);
        }
        (self.overlay)(output, &mut held.bytes, &mut held.known);
        Ok(held)
    }

    /// Puts right the unwritten elements that held their expected value already, or that the kernel may leave.
    /// Returns whether the run is seen to have changed any of the others.
    fn restore_unwritten(
        &self,
        output: &Operand,
        sources: &mut [Source],
        bytes: &mut [u8],
        expected: &Expected,
    ) -> Result<bool> {
        if !sources.contains(&Source::Unwritten) {
            return Ok(false);
        }
        let size = output.view.dtype().size();
        let may_leave = self.case.may_leave(output);
        let held =
            if may_leave && expected.bytes().is_some() { Contents::default() } else { self.held(output)? };
        let mut was_changed = false;
        for (at, source) in sources.iter_mut().enumerate().filter(|(_, it)| **it == Source::Unwritten) {
            let element = at * size..(at + 1) * size;
            let wanted = expected.bytes().map(|bytes| &bytes[element.clone()]);
            let was = if is_known(&held, size, at) { held.bytes.get(element.clone()) } else { None };
            match (wanted, was) {
                (Some(wanted), _) if may_leave => bytes[element].copy_from_slice(wanted),
                (Some(wanted), Some(was)) if wanted != was => {
                    was_changed = true;
                    continue;
                }
                (_, Some(was)) => bytes[element].copy_from_slice(was),
                (_, None) if may_leave => {}
                (_, None) => continue,
            }
            *source = Source::Inputs;
        }
        // A write of which the record was lost would look like this task's.
        if was_changed && output.before.is_empty() {
            return Ok(!self.case.context.flow()?.has_blind_spots());
        }
        Ok(was_changed)
    }

    /// Elements that are left unwritten are a fault if the recorded run wrote them. Otherwise nothing shows one.
    fn rule_on_unwritten(
        &mut self,
        output: &Operand,
        sources: &[Source],
        expected: &Expected,
        was_changed: bool,
    ) -> Result<Ruling> {
        let ground =
            |evidence| Ground::Unwritten { elements: count(output, sources, Source::Unwritten), evidence };
        if was_changed {
            return Ok(Ruling::differs(output.slot, ground(Unwritten::Changed)));
        }
        if let Some(recorded) = expected.bytes()
            && self.was_written(output, sources, recorded)?
        {
            return Ok(Ruling::differs(output.slot, ground(Unwritten::LookWritten)));
        }
        let func = self.case.task.funcs().next().unwrap_or_default();
        Ok(Ruling::unchecked(output.slot, ground(Unwritten::Unknown(func))))
    }

    /// Whether the `recorded` values of the unwritten elements are a kernel's work. Stale memory can look like that
    /// too, so it takes a kernel that is known to be another, that writes nothing, or that can be made to give them.
    fn was_written(&mut self, output: &Operand, sources: &[Source], recorded: &[u8]) -> Result<bool> {
        if !look_written(output.view.dtype(), recorded, |at| sources[at] == Source::Unwritten) {
            return Ok(false);
        }
        match self.is_recorded_build() {
            Some(is_recorded) => Ok(!is_recorded),
            None => Ok(!sources.contains(&Source::Inputs) || self.would_compute(output, sources, recorded)?),
        }
    }

    /// Whether the kernels are the very builds that wrote the expected values, if that is known.
    fn is_recorded_build(&self) -> Option<bool> {
        let meta = match self.baseline {
            Baseline::Other(run, _) => run.meta(),
            _ => self.case.run.meta(),
        };
        let recorded: Option<Vec<_>> =
            self.case.task.funcs().map(|func| meta.kernels.get(&func)?.build.hash.as_ref()).collect();
        let ours: Option<Vec<_>> =
            self.job.kernels.iter().flatten().map(|kernel| kernel.build().hash.as_ref()).collect();
        Some(recorded.filter(|hashes| !hashes.is_empty())? == ours?)
    }

    fn rule_on_dependence(&mut self, output: &Operand, sources: &[Source], result: &Array) -> Result<Ruling> {
        let on = self.find_dependence(output, sources, result)?;
        // Where roles and views are a declaration beside the run, they may be what is wrong.
        let blames_signature =
            !self.case.run.meta().facts.roles_are_reliable && !matches!(on, Dependence::OutsideBuffer(_));
        let ground = Ground::Depends { elements: count(output, sources, Source::Fill), on, blames_signature };
        Ok(match on {
            Dependence::UnrecordedInout(slot) => Ruling::lacking(Some(slot), ground),
            _ => Ruling::differs(output.slot, ground),
        })
    }

    /// Finds which unrecorded bytes reach the output, by changing one kind of them at a time.
    fn find_dependence(
        &mut self,
        output: &Operand,
        sources: &[Source],
        result: &Array,
    ) -> Result<Dependence> {
        let case = self.case;
        let job = self.job;
        let size = output.view.dtype().size();
        let mut matters = |fill: Fill| {
            let (outcome, results) = self.rerun(|job| job.trials[0].fill = fill)?;
            let (Outcome::Returned, Some(moved)) = (outcome, &results[output.slot.index()]) else {
                return Ok(true);
            };
            let is_moved =
                |at: usize| sources[at] == Source::Fill && !same(moved.bytes(), result.bytes(), size, at);
            Ok::<_, crate::Error>((0..sources.len()).any(is_moved))
        };
        for read in case.tensors.iter().filter(|tensor| !job.tensors[tensor.slot.index()].is_filled()) {
            if !matters(Fill { outputs: 1 << read.slot.index(), ..Fill::default() })? {
                continue;
            }
            if case.unrecorded_inouts.contains(read.slot) {
                return Ok(Dependence::UnrecordedInout(read.slot));
            }
            return Ok(Dependence::Output(read.slot));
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
                if outside && near.buffer.is_some_and(|buffer| buffer.bytes.is_some()) {
                    return Ok(Dependence::OutsideBuffer(near.slot));
                }
                return Ok(Dependence::OutsideView(near.slot));
            }
        }
        Ok(Dependence::Unknown)
    }
}
