//! Weighs an output that fails `auto` against what rounding can have done to it.

use argtape_abi::{DType, Slot, Stage};
use argtape_flow::AccessIx;
use argtape_numeric::{Comparison, Deviation, coarser};
use argtape_render::reason::{Jump, Parting, Skip};

use super::blame::Outcome;
use super::effects::{self, Effect};
use super::inputs::Inputs;
use super::pair::TaskPair;
use super::slots::SlotPair;
use super::sweep::Sweep;
use super::task_in_run::TaskInRun;
use super::written::{Birth, Flags};
use crate::Result;
use crate::diff::state::State;
use crate::diff::tensors::{TensorPair, root_mean_square};

/// Rounding that a badly conditioned task has blown up past this share of the values is no longer passed.
const MOST_BLOWN_UP: f32 = 0.05;

/// The dtypes of the task's tensors, in both runs.
fn dtypes(pair: &TaskPair<'_>) -> impl Iterator<Item = DType> {
    pair.in_runs
        .iter()
        .flat_map(|in_run| in_run.flow.of_task(in_run.at).map(|it| in_run.flow.view(it).dtype()))
}

/// Where the difference in an output that passed began: here, if the task added much to what it was handed.
pub(super) fn birth(
    pair: &TaskPair<'_>,
    output: &SlotPair,
    write: AccessIx,
    deviation: Deviation,
    inputs: &Inputs,
) -> Option<Birth> {
    let rounding = pair.rounding(output.slot);
    let step = dtypes(pair)
        .filter(|dtype| dtype.size() > 1)
        .reduce(coarser)
        .map_or(0.0, |it| Deviation::of_flips_in(it).peak);
    let plain = step * (4.0 + (rounding.terms as f32).sqrt());
    // A difference that cancellation lays bare grows beside the values, but not in itself.
    let is_odd =
        deviation.peak > plain.max(8.0 * inputs.deviation.peak) && output.after.error() > 8.0 * inputs.error;
    if is_odd && !output.has_cancelled {
        Some(Birth { is_odd, size: deviation.peak, write })
    } else {
        inputs.birth
    }
}

/// A kernel may round to the narrowest type that it is given, where the least difference can move a whole step.
pub(super) fn through_narrow_types(pair: &TaskPair<'_>, incoming: Deviation) -> Deviation {
    let narrowest = dtypes(pair).filter(|dtype| dtype.size() == 2).reduce(coarser);
    match narrowest {
        Some(dtype) if incoming != Deviation::NONE => incoming.max(Deviation::of_flips_in(dtype)),
        _ => incoming,
    }
}

/// For an output that is the small remainder of values far from zero, the size of a term whose rounding stays in it.
fn offset(pair: &TaskPair<'_>, output: Slot, terms: u64) -> Result<f64> {
    let TaskInRun { flow, at: task, .. } = pair.in_runs[0];
    let results = flow.at(task, output).map_or(0, |write| flow.view(write).numel());
    let is_alike =
        |&read: &AccessIx| flow.view(read).dtype().is_float() && flow.view(read).numel() == results;
    let mut offset = 0f64;
    for read in flow.reads_of(task).filter(is_alike) {
        if let Some(input) = pair.load(flow.access(read).slot, Stage::Before)? {
            offset = offset.max(effects::offset(&input.values()[0]));
        }
    }
    if offset == 0.0 {
        return Ok(0.0);
    }
    let Some(result) = pair.load(output, Stage::After)? else { return Ok(0.0) };
    let [result, _] = result.values();
    let terms = terms.max(1) as f64;
    let size = root_mean_square(result.into_iter());
    let noise = offset * terms.sqrt().max(4.0);
    // Values that are scaled down, and not what is left of a difference, can be smaller than that noise.
    let is_remainder = 4.0 * size < offset && noise * f64::from(f32::EPSILON) < 0.02 * size;
    Ok(if is_remainder { noise / terms } else { 0.0 })
}

/// For an output that reduces its inputs to a few values, the least that its terms can be in size; else 0.
fn term_size(pair: &TaskPair<'_>, output: &SlotPair) -> Result<f64> {
    let TaskInRun { flow, at: task, .. } = pair.in_runs[0];
    let results = flow.at(task, output.slot).map_or(0, |write| flow.view(write).numel());
    let is_long =
        |&read: &AccessIx| flow.view(read).dtype().is_float() && flow.view(read).numel() >= 8 * results;
    let mut least = f64::INFINITY;
    let mut product = 1.0;
    for read in flow.reads_of(task).filter(is_long) {
        let Some(both) = pair.load(flow.access(read).slot, Stage::Before)? else { return Ok(0.0) };
        let [values, _] = both.values();
        let size = root_mean_square(values.into_iter());
        least = least.min(size);
        product *= size;
    }
    Ok(if least.is_finite() { least.min(product) } else { 0.0 })
}

pub(super) fn effect_of_rounding(
    pair: &TaskPair<'_>,
    (output, comparison): (&TensorPair, &Comparison),
    inputs: &Inputs,
) -> Result<(Effect, f32)> {
    let mut rounded = Vec::new();
    for &slot in &inputs.rounded {
        rounded.extend(pair.load_as_seen(slot)?);
    }
    Ok(effects::effect(output, comparison, &rounded, inputs.deviation))
}

impl Sweep<'_> {
    /// Judges again the outputs that fail `auto`, now that more is known than their shapes.
    pub(super) fn allow_for_rounding(
        &mut self,
        pair: &TaskPair<'_>,
        slots: &mut [SlotPair],
        inputs: &Inputs,
    ) -> Result<()> {
        if inputs.unseen.iter().any(|&(_, differs)| !differs) && !self.flows[0].groups().is_empty() {
            for slot in slots.iter_mut().filter(|slot| slot.after.has_other_fingerprint()) {
                slot.after = State::Unknown(Skip::Fingerprints);
            }
        }
        if !slots.iter().any(|slot| slot.after.fails_auto()) {
            return Ok(());
        }
        // An output that was rounded to a narrow type may be what the next one is computed from.
        let siblings = slots.iter().filter_map(|slot| slot.after.rounding());
        let incoming = through_narrow_types(pair, siblings.fold(inputs.deviation, Deviation::max));
        for slot in slots.iter_mut().filter(|slot| slot.after.fails_auto()) {
            let mut rounding = pair.rounding(slot.slot).after(incoming);
            rounding.term_size = term_size(pair, slot)?.max(offset(pair, slot.slot, rounding.terms)?);
            slot.has_cancelled = rounding.term_size > 0.0;
            if incoming != Deviation::NONE || rounding.term_size > 0.0 {
                let rule = pair.rule(slot.slot).given(rounding);
                pair.judge_output(slot, &rule)?;
            }
        }
        Ok(())
    }

    /// For an output that fails `auto`, of a task whose inputs differ by rounding.
    pub(super) fn weigh_rounding(
        &mut self,
        pair: &TaskPair<'_>,
        slot: Slot,
        (output, comparison): (&TensorPair, &Comparison),
        inputs: &Inputs,
    ) -> Result<Outcome> {
        let task = pair.task();
        let (effect, size) = effect_of_rounding(pair, (output, comparison), inputs)?;
        if let Effect::Stepped(step, deviation) = effect {
            self.note_task(task, slot, Parting::Stepped(step, comparison.wrong));
            return Ok(Outcome::Rounding(
                if step == Jump::Choice { Flags::CHOSEN } else { Flags::empty() },
                deviation,
            ));
        }
        let origin = inputs.birth.map(|birth| self.flows[0].access(birth.write).task);
        let rebuilt = (self.is_rebuilt(task), origin.and_then(|origin| self.is_rebuilt(origin)));
        let effect = match rebuilt {
            _ if comparison.non_finite > 0 => Effect::Unrelated,
            (Some(false), Some(true)) => Effect::Amplified,
            (Some(true), Some(false)) if effect == Effect::Unclear => Effect::Unrelated,
            _ => effect,
        };
        if effect == Effect::Unrelated {
            return Ok(Outcome::Cause);
        }
        let Some(birth) = inputs.birth else {
            self.suspect(task, Some(slot), Parting::Grows([inputs.deviation.peak, size]));
            return Ok(Outcome::Explained);
        };
        let sizes = [birth.size, size];
        let origin = self.flows[0].access(birth.write);
        let born = Parting::Born { amplifier: self.site(task), sizes };
        if effect == Effect::Amplified && !birth.is_odd && size <= MOST_BLOWN_UP {
            self.note_task(task, slot, Parting::BlownUp { origin: self.site(origin.task), sizes });
            return Ok(Outcome::Rounding(Flags::empty(), Deviation { rms: size, peak: 3.0 * size }));
        }
        if effect == Effect::Amplified && birth.is_odd {
            self.add_earlier_cause(birth.write, born)?;
            self.note_task(task, slot, Parting::BlownUp { origin: self.site(origin.task), sizes });
        } else {
            self.suspect(task, Some(slot), Parting::Grows([inputs.deviation.peak, size]));
            self.suspect(origin.task, Some(origin.slot), born);
        }
        Ok(Outcome::Explained)
    }
}
