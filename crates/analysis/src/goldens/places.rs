//! Which output of a run each golden stands for.

use std::collections::HashSet;

use argtape_abi::{Slot, Stage, TaskId};
use argtape_flow::{AccessIx, Flow};
use argtape_model::text;

use super::candidates::Candidates;
use super::distance::{Distance, distances};
use super::matched::GoldenMatch;
use crate::{Error, Golden, Mapping, Result};

type Taken = HashSet<Option<(TaskId, Slot, Stage)>>;

impl GoldenMatch {
    /// For each golden, its place in the run: by `mappings`, else by a buffer of its name, else by shape, and by value
    /// among several of that shape. `None` where nothing fits; an error where nothing tells two places apart.
    pub fn find(flow: &Flow, goldens: &[Golden], mappings: &[Mapping]) -> Result<Vec<Option<Self>>> {
        if let Some(stray) = mappings.iter().find(|map| !goldens.iter().any(|golden| map.names(golden))) {
            let names = text::list(goldens.iter().map(|golden| &golden.name), 12);
            return Err(Error::Goldens(format!("--map names {:?}, but the goldens are {names}", stray.name)));
        }
        let candidates = Candidates::of(flow);
        let mut matches = Vec::new();
        for golden in goldens {
            matches.push(match mappings.iter().rev().find(|map| map.names(golden)) {
                Some(map) => Some(mapped(&candidates, golden, map)?),
                None => named(&candidates, golden)?,
            });
        }
        let taken: Taken = matches.iter().flatten().map(Self::end).collect();
        let open = |stage| {
            Vec::from_iter(
                (0..goldens.len()).filter(|&at| matches[at].is_none() && goldens[at].stage == stage),
            )
        };
        let [inputs, results] = [Stage::Before, Stage::After].map(open);
        place_inputs(&candidates, goldens, &inputs, &taken, &mut matches);
        place_results(&candidates, goldens, &results, taken, &mut matches)?;
        Ok(matches)
    }
}

/// The golden that is nearest to a place chooses first, and leaves the others to look further.
fn place_results(
    candidates: &Candidates<'_>,
    goldens: &[Golden],
    open: &[usize],
    mut taken: Taken,
    matches: &mut [Option<GoldenMatch>],
) -> Result<()> {
    let mut choosers = Vec::new();
    for &at in open {
        let choice = by_shape(candidates, &goldens[at], &taken);
        let distance = match &choice {
            Ok(Some(fit)) if open.len() > 1 => {
                distances(candidates.flow, &goldens[at], std::slice::from_ref(fit))?[0]
            }
            _ => None,
        };
        choosers.push((distance.map_or(f32::INFINITY, |distance| distance.mean), at, choice));
    }
    choosers.sort_by(|a, b| a.0.total_cmp(&b.0));
    for (position, (distance, at, mut choice)) in choosers.into_iter().enumerate() {
        if let Ok(Some(fit)) = &choice
            && let Some(rival) =
                matches.iter().position(|other| other.as_ref().is_some_and(|it| it.end() == fit.end()))
        {
            if distance.is_infinite() {
                return Err(ambiguous(&goldens[at], std::slice::from_ref(fit), Some(&goldens[rival])));
            }
            choice = by_shape(candidates, &goldens[at], &taken);
        } else if choice.is_err() && position > 0 {
            choice = by_shape(candidates, &goldens[at], &taken);
        }
        matches[at] = choice?;
        taken.extend(matches[at].iter().map(GoldenMatch::end));
    }
    Ok(())
}

/// Inputs are a courtesy: one that fits two places, or shares its place, is left out.
fn place_inputs(
    candidates: &Candidates<'_>,
    goldens: &[Golden],
    open: &[usize],
    taken: &Taken,
    matches: &mut [Option<GoldenMatch>],
) {
    let mut found = Vec::new();
    for &at in open {
        let mut places = candidates.inputs(&goldens[at]);
        places.retain(|place| !taken.contains(&place.end()));
        if let [only] = places.as_slice() {
            found.push((at, only.clone()));
        }
    }
    for (at, place) in &found {
        if found.iter().filter(|(_, other)| other == place).count() == 1 {
            matches[*at] = Some(place.clone());
        }
    }
}

fn ambiguous(golden: &Golden, fits: &[GoldenMatch], rival: Option<&Golden>) -> Error {
    let flag = |(task, slot, _): (TaskId, Slot, Stage)| {
        format!("--map {}", text::shell_word(format_args!("{}={:#x}:{slot}", golden.name, task.0)))
    };
    let flags = text::list(fits.iter().filter_map(GoldenMatch::end).map(flag), 6);
    Error::Goldens(match rival {
        Some(rival) => {
            format!(
                "the goldens {rival:?} and {golden:?} fit the same output; say which it is, as in {flags}"
            )
        }
        None => format!("the golden {golden:?} fits {} outputs; choose one of {flags}", fits.len()),
    })
}

/// Places with their distances from a golden, nearest first. Of two as near, the later in the run is first.
struct Ranking(Vec<(GoldenMatch, Option<Distance>)>);

impl Ranking {
    fn of(flow: &Flow, golden: &Golden, mut places: Vec<GoldenMatch>, taken: &Taken) -> Result<Self> {
        places.retain(|place| !taken.contains(&place.end()));
        let distances = distances(flow, golden, &places)?;
        let mut ranked: Vec<_> = places.into_iter().zip(distances).rev().collect();
        let mean = |distance: &Option<Distance>| distance.map_or(f32::INFINITY, |distance| distance.mean);
        ranked.sort_by(|a, b| mean(&a.1).total_cmp(&mean(&b.1)));
        Ok(Self(ranked))
    }

    fn nearest_if(&self, test: fn(Distance) -> bool) -> Option<GoldenMatch> {
        let (place, distance) = self.0.first()?;
        distance.is_some_and(test).then(|| GoldenMatch { rivals: self.0.len() - 1, ..place.clone() })
    }

    /// The places that a fault may have made out of the nearest one's values.
    fn faulty_copies_of_nearest(&self) -> Vec<GoldenMatch> {
        let Some((nearest, Some(least))) = self.0.first() else { return Vec::new() };
        let copies = self.0.iter().filter(|(place, distance)| {
            place.dtype() == nearest.dtype() && distance.is_some_and(|it| it.could_be_faulty_copy_of(*least))
        });
        copies.map(|(place, _)| place.clone()).collect()
    }

    fn places(&self) -> Vec<GoldenMatch> {
        self.0.iter().map(|(place, _)| place.clone()).collect()
    }

    fn of_dtype(&self, golden: &Golden) -> Vec<GoldenMatch> {
        self.places().into_iter().filter(|place| place.dtype() == Some(golden.dtype)).collect()
    }
}

/// Results go before other outputs, whatever their values: a faulty last task may have a right input.
fn by_shape(candidates: &Candidates<'_>, golden: &Golden, taken: &Taken) -> Result<Option<GoldenMatch>> {
    let rank = |places| Ranking::of(candidates.flow, golden, places, taken);
    let guess = |place: &GoldenMatch| Some(GoldenMatch { is_guess: true, ..place.clone() });
    let results = rank(candidates.results(golden))?;

    if let Some(nearest) = results.nearest_if(Distance::is_close) {
        let copies = results.faulty_copies_of_nearest();
        if copies.is_empty() {
            return Ok(Some(nearest));
        }
        return Err(ambiguous(golden, &[vec![nearest], copies].concat(), None));
    }
    // People keep a test's inputs beside its results.
    let mut inputs = candidates.inputs(golden);
    inputs.retain(|input| !candidates.flow.access(input.parts[0].access).role.writes());
    if let Some(input) = rank(inputs)?.nearest_if(Distance::is_zero) {
        return Ok(Some(GoldenMatch { rivals: 0, ..input }));
    }
    let same_dtype = results.of_dtype(golden);
    if let ([only], [_]) = (same_dtype.as_slice(), results.0.as_slice()) {
        // Without addresses, tiles that are nothing like the golden may as well lie in different buffers.
        let is_unfounded = only.parts.len() > 1 && only.buffer.is_none();
        return Ok(if is_unfounded { results.nearest_if(Distance::is_related) } else { Some(only.clone()) });
    }
    if let Some(piece) = rank(candidates.pieces(golden))?.nearest_if(Distance::is_close) {
        return Ok(Some(piece));
    }

    let others = rank(candidates.intermediates(golden))?;
    let close = others.nearest_if(Distance::is_close);
    if results.0.is_empty() {
        return match (others.nearest_if(Distance::is_related), others.of_dtype(golden).as_slice()) {
            // One of many outputs is bound to be somewhat like a golden that stands for none of them.
            (Some(nearest), _) if close.is_some() || nearest.rivals == 0 => Ok(Some(nearest)),
            (Some(_), _) => Err(ambiguous(golden, &others.places(), None)),
            (None, []) => Ok(rank(candidates.pieces(golden))?.nearest_if(Distance::is_related)),
            (None, [only]) => Ok(guess(only)),
            (None, several) => Err(ambiguous(golden, several, None)),
        };
    }
    let all_seen = results.0.iter().all(|(_, distance)| distance.is_some());
    match (
        results.nearest_if(Distance::is_related),
        close.filter(|close| close.dtype() == Some(golden.dtype)),
    ) {
        (Some(nearest), _) if all_seen => Ok(Some(nearest)),
        (_, Some(close)) => Err(ambiguous(golden, &[vec![close], results.places()].concat(), None)),
        _ => match (same_dtype.as_slice(), results.places().as_slice()) {
            ([only], _) | ([], [only]) => Ok(guess(only)),
            (_, several) => Err(ambiguous(golden, several, None)),
        },
    }
}

fn mapped(candidates: &Candidates<'_>, golden: &Golden, map: &Mapping) -> Result<GoldenMatch> {
    let flow = candidates.flow;
    let Mapping { name, task, slot } = map;
    let wrong = |why: String| Error::Goldens(format!("--map {name}={:#x}:{slot}: {why}", task.0));
    if flow.order.position(*task).is_none() {
        return Err(wrong(format!("{} has no such task", flow.run.path().display())));
    }
    let access = flow.find(*task, *slot).ok_or_else(|| wrong("no tensor is recorded in that slot".into()))?;
    let role = flow.access(access).role;
    let view = flow.view(access);
    let is_input = !role.writes() || (role.reads() && golden.stage == Stage::Before);
    if view.numel() == golden.elements() {
        return Ok(GoldenMatch::of_slot(flow, access, if is_input { Stage::Before } else { Stage::After }));
    }
    let tiles = candidates.tiles_beside(access);
    if !is_input && candidates.spans(tiles, golden) {
        return Ok(GoldenMatch::of_tiles(flow, tiles, Stage::After));
    }
    Err(wrong(format!("the slot has shape {:?}, and the golden {:?}", view.shape(), golden.shape)))
}

fn named(candidates: &Candidates<'_>, golden: &Golden) -> Result<Option<GoldenMatch>> {
    let flow = candidates.flow;
    let Some(named) = flow.run.meta().buffers.iter().find(|buffer| buffer.name == golden.name) else {
        return Ok(None);
    };
    if named.view.numel() != golden.elements() {
        let shape = named.view.shape();
        return Err(Error::Goldens(format!(
            "the golden {golden:?} does not fit the buffer of that name, whose shape is {shape:?}"
        )));
    }
    let in_buffer = |&access: &AccessIx| {
        flow.buffer_of(access).is_some_and(|buffer| buffer.identity() == named.buffer.identity())
    };
    let inside = |&access: &AccessIx| {
        flow.view(access).dtype() == named.view.dtype() && flow.view(access).span().end <= named.view.bytes()
    };
    let mut accesses: Vec<AccessIx> = flow.in_order().filter(in_buffer).collect();
    let buffer = accesses.first().and_then(|&access| flow.access(access).buffer);
    let writes = candidates.final_writes(buffer);
    let found = if golden.stage == Stage::After && (accesses.is_empty() || !writes.is_empty()) {
        GoldenMatch::of_tiles(flow, &writes.iter().copied().filter(inside).collect::<Vec<_>>(), Stage::After)
    } else {
        let mut seen = HashSet::new();
        accesses.retain(|read| {
            inside(read) && candidates.is_run_input(*read) && seen.insert(flow.access(*read).view)
        });
        GoldenMatch::of_tiles(flow, &accesses, Stage::Before)
    };
    Ok(Some(GoldenMatch { buffer, is_named: true, ..found }))
}
