//! Looks every output up by value.

use argtape_abi::Role;
use argtape_model::Progress;

use super::found::{Found, Matches, State};
use crate::Result;
use crate::outputs::Outputs;
use crate::reference::Reader;
use crate::search::{Mark, Placement, Probes, Values, place, windows};

/// The windows of one round, over all tensors. Each tensor gets a few whatever this says.
const WINDOWS: usize = 1 << 18;
/// The passes over the steps. The later ones are for outputs that the reference computes in many pieces.
const ROUNDS: usize = 3;
/// The values from which each window is picked.
const PLACES_PER_WINDOW: usize = 8;

fn window_count(values: usize, per_window: usize, tensors: usize) -> usize {
    (values / per_window).clamp(8, 1024).min(WINDOWS / tensors.max(1)).max(4)
}

fn ask(probes: &mut Probes, tensor: usize, values: &Values, tensors: usize) {
    let count = window_count(values.distinctive, 512, tensors);
    probes.add(tensor, &windows(values, &values.sample(count * PLACES_PER_WINDOW), count));
}

pub(super) fn by_value(outputs: &Outputs, reader: &mut Reader<'_>, progress: &Progress) -> Result<Matches> {
    let count = outputs.list.len();
    let mut matches = Matches::default();
    let mut probes = Probes::default();
    progress.expect(2 * count as u64);
    for output in 0..count {
        let last = outputs.last_writers(output)?.first().copied();
        let mut found = Found { last, ..Found::default() };
        if let Some(values) = outputs.load(output, last)? {
            describe(&mut found, &values);
            ask(&mut probes, output, &values, count);
        }
        matches.outputs.push(found);
        progress.advance(1)?;
    }
    separate_fills_from_blanks(outputs, &mut matches.outputs);
    for input in 0..outputs.inputs.len() {
        if let Some(values) = outputs.load_input(input)?
            && values.distinctive >= 8
            && values.dtype.is_float()
        {
            ask(&mut probes, count + input, &values, count);
            matches.inputs.push(Some(Placement::default()));
        } else {
            matches.inputs.push(None);
        }
    }

    probes.scan(reader.steps, progress)?;
    for (input, placement) in matches.inputs.iter_mut().enumerate() {
        let seeds = probes.seeds(count + input);
        if !seeds.is_empty()
            && let Some(values) = outputs.load_input(input)?
        {
            *placement = Some(place(&values, &seeds, Placement::default(), reader)?);
        }
    }
    place_outputs(outputs, probes, &mut matches.outputs, reader, progress)?;
    Ok(matches)
}

/// Grows the seeds of `probes`, which have been scanned for. What an output's pieces leave is looked up again.
fn place_outputs(
    outputs: &Outputs,
    mut probes: Probes,
    found: &mut [Found],
    reader: &mut Reader<'_>,
    progress: &Progress,
) -> Result<()> {
    let mut pending: Vec<usize> = (0..found.len()).collect();
    for round in 1..=ROUNDS {
        let mut next = Probes::default();
        let mut unfinished = Vec::new();
        for &output in &pending {
            // Each output counts once. Later rounds only look for a cancellation.
            progress.advance(if round == 1 { 1 } else { 0 })?;
            let found = &mut found[output];
            let seeds = probes.seeds(output);
            if seeds.is_empty() {
                continue;
            }
            let Some(values) = outputs.load(output, found.last)? else { continue };
            let pieces = found.placement.patches.len();
            found.placement = place(&values, &seeds, std::mem::take(&mut found.placement), reader)?;
            let placement = &found.placement;
            if placement.patches.len() > pieces && placement.unexplained >= 8 && !placement.is_whole(&values)
            {
                let explained = placement.explained(&values, reader)?;
                let rest: Vec<usize> =
                    (0..values.len()).filter(|&at| values.is_distinctive_at(at) && !explained[at]).collect();
                next.add(output, &windows(&values, &rest, window_count(rest.len(), 16, pending.len())));
                unfinished.push(output);
            }
        }
        if next.is_empty() || round == ROUNDS {
            break;
        }
        probes = next;
        pending = unfinished;
        probes.scan(reader.steps, progress)?;
    }
    Ok(())
}

fn describe(found: &mut Found, values: &Values) {
    found.len = values.len();
    found.distinctive = values.distinctive;
    found.size = values.size;
    found.state = if values.distinctive > 0 {
        State::NoStep
    } else if values.count(Mark::Unchanged) == values.len() {
        State::Unchanged
    } else {
        State::Blank
    };
}

/// A task that clears a buffer does its job. One that has inputs and leaves nothing to show for them may not.
fn separate_fills_from_blanks(outputs: &Outputs, found: &mut [Found]) {
    let states: Vec<State> = found.iter().map(|found| found.state).collect();
    for (output, found) in found.iter_mut().enumerate() {
        let flow = outputs.flow(output);
        let has_inputs = outputs.reads(output).any(|read| flow.access(read).role == Role::Input);
        let mut own = outputs.of_first_task(output);
        found.state = match found.state {
            State::Blank if !has_inputs => State::Fill,
            State::Unchanged if has_inputs && own.all(|other| states[other] == State::Unchanged) => {
                State::Blank
            }
            state => state,
        };
    }
}
