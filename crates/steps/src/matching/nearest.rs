//! Finds the nearest step for the outputs that no lookup by value placed, with the help of their siblings.

use argtape_model::Progress;
use rustc_hash::{FxHashMap, FxHashSet};

use super::analogy::Analogies;
use super::found::{Found, Matches, Repeat, State, UnclaimedTiles};
use crate::Result;
use crate::graph::Graph;
use crate::outputs::Outputs;
use crate::reference::{Reader, Step};
use crate::search::{Claims, Family, Fit, Nearest, Patch, Placement, Relation, Tile, Tiles, Values};

/// The tiles that may be looked at in all, so that the work grows no faster than the run.
fn budget(outputs: &Outputs) -> usize {
    (1 << 18) + 2 * outputs.list.len()
}

/// The tiles for each kernel's slot and shape.
#[derive(Default)]
struct TileLists {
    families: FxHashMap<usize, Family>,
    tiles: FxHashMap<(usize, Vec<usize>), Tiles>,
    budget: usize,
}

impl TileLists {
    fn of(
        &mut self,
        outputs: &Outputs,
        output: usize,
        values: &Values,
        matches: &Matches,
        reader: &Reader<'_>,
    ) -> &Tiles {
        let class = outputs.list[output].class;
        let family =
            self.families.entry(class).or_insert_with(|| family(&outputs.siblings[class], matches, reader));
        self.tiles.entry((class, values.dims.clone())).or_insert_with(|| {
            Tiles::of(values, family, reader.steps, [&matches.claimed, &matches.echoed], &mut self.budget)
        })
    }
}

fn family(siblings: &[usize], matches: &Matches, reader: &Reader<'_>) -> Family {
    let mut family = Family::default();
    for found in
        siblings.iter().map(|&sibling| &matches.outputs[sibling]).filter(|found| found.state.is_match())
    {
        let Some(patch) = found.patch() else { continue };
        if family.steps.insert(patch.step) {
            family.dims.insert(reader.steps[patch.step].dims.clone());
        }
        family.is_transposed |= patch.is_transposed();
    }
    family
}

fn is_doubted(found: &Found) -> bool {
    found.state == State::Matches && matches!(found.repeats, Some(Repeat::LoneCopy | Repeat::OddCopy))
}

pub(super) fn search(
    outputs: &Outputs,
    graph: &Graph,
    matches: &mut Matches,
    reader: &mut Reader<'_>,
    progress: &Progress,
) -> Result<()> {
    let is_open = |found: &Found| match found.state {
        State::NoStep | State::Blank => found.patch().is_none(),
        State::Differs if found.is_misplaced => false,
        State::Differs => !found.fits() || found.lies_in(&matches.claimed),
        _ => is_doubted(found),
    };
    let mut open: Vec<usize> =
        (0..outputs.list.len()).filter(|&output| is_open(&matches.outputs[output])).collect();
    // The budget goes first to the outputs that can be causes, and then to the results.
    open.sort_by_key(|&output| (!matches.outputs[output].follows_matches, graph.has_users(output)));

    let mut lists = TileLists { budget: budget(outputs), ..TileLists::default() };
    let mut left = budget(outputs);
    let mut analogies = Analogies::default();
    for output in open {
        progress.advance(0)?;
        let mut nearest = Nearest::default();
        let values = if left > 0 { outputs.load(output, matches.outputs[output].last)? } else { None };
        if let Some(values) = &values {
            nearest =
                lists.of(outputs, output, values, matches, reader).nearest(values, reader, &mut left)?;
        }
        let found = &mut matches.outputs[output];
        let is_claimed = found.lies_in(&matches.claimed);
        found.is_near_a_match = nearest.is_near_claimed && !is_doubted(found);
        let better = if found.distinctive > 0 { choose(found, is_claimed, nearest) } else { None };
        if is_doubted(found) && (better.is_some() || found.repeats != Some(Repeat::LoneCopy)) {
            found.forget_step();
        }
        let Some(values) = values else { continue };
        if let Some((tile, fit)) = better {
            found.forget_step();
            found.placement = Placement::of(tile.patch, fit, &values);
        } else if found.patch().is_none()
            && let Some(patch) = analogies.place_of(outputs, graph, matches, output, reader.steps)
        {
            let fit = patch.fit(&values, reader)?;
            let found = &mut matches.outputs[output];
            found.placement = Placement::of(patch, fit, &values);
            found.is_foretold = true;
            // An in-out that was left as it was would match any step in the places where it changed.
            found.is_judged_whole |= found.distinctive == 0;
        }
    }
    Ok(())
}

/// A tile that explains the output better than its place so far.
fn choose(found: &Found, is_claimed: bool, nearest: Nearest) -> Option<(Tile, Fit)> {
    let unclaimed = nearest.unclaimed.filter(|(_, fit)| fit.resembles());
    if is_doubted(found) {
        let is_lone = found.repeats == Some(Repeat::LoneCopy);
        return unclaimed
            .filter(|(tile, fit)| !is_lone || fit.error() < 0.1 || tile.relation <= Relation::SameShape);
    }
    if found.patch().is_none() {
        let alike = nearest.alike.filter(|(_, fit)| fit.share() >= 0.9 && fit.error() < 0.005);
        return alike.or(unclaimed);
    }
    let is_fixed = found.is_foretold && !is_claimed || found.placement.patches.len() > 1;
    if is_fixed {
        return None;
    }
    unclaimed.filter(|(_, fit)| is_claimed || fit.score > found.placement.fit.score)
}

/// Takes back the steps that are better explained otherwise, and counts the steps that are left over.
pub(super) fn settle(outputs: &Outputs, matches: &mut Matches, reader: &mut Reader<'_>) -> Result<()> {
    for found in matches.outputs.iter_mut().filter(|found| found.state == State::Differs) {
        if !found.is_misplaced && found.lies_in(&matches.claimed) && found.measures.stale == 0 {
            found.forget_step();
        }
    }
    yield_to_later_outputs(outputs, &mut matches.outputs);
    for class in &outputs.siblings {
        drop_chance_resemblances(class, &mut matches.outputs);
    }
    accept_padded_pieces(matches, reader);
    for found in matches.outputs.iter().filter(|found| found.state == State::Differs) {
        for patch in found.placement.places() {
            matches.echoed.add(patch);
        }
    }
    count_unclaimed_tiles(outputs, matches, reader)
}

/// A partial sum resembles the whole one. A step belongs to the output that ends such a chain, or is much nearer.
fn yield_to_later_outputs(outputs: &Outputs, found: &mut [Found]) {
    let mut later: FxHashMap<Patch, (usize, f32)> = FxHashMap::default();
    for (output, found) in found.iter_mut().enumerate().rev() {
        if found.state != State::Differs || found.is_misplaced {
            continue;
        }
        let Some(patch) = found.patch() else { continue };
        let own_class = outputs.list[output].class;
        let own_distance = found.measures.distance.relative;
        let (class, distance) = *later.entry(patch.clone()).or_insert((usize::MAX, f32::INFINITY));
        let is_chain = class == own_class && outputs.access(output).role.reads();
        if distance < 0.7 * own_distance || is_chain && found.measures.exact_share < 0.5 {
            found.forget_step();
        } else {
            later.insert(patch.clone(), (own_class, own_distance));
        }
    }
}

/// If few of a kernel's unmatched outputs resemble a tile of their own, those that resemble one do so by accident.
fn drop_chance_resemblances(class: &[usize], found: &mut [Found]) {
    let is_open = |output: &usize| found[*output].state.is_unmatched() && found[*output].follows_matches;
    let open: Vec<usize> = class.iter().copied().filter(is_open).collect();
    let tiles: FxHashSet<&Patch> = open.iter().filter_map(|&output| found[output].patch()).collect();
    if open.len() < 4 || 10 * tiles.len() >= 9 * open.len() {
        return;
    }
    for &output in class {
        let found = &mut found[output];
        let is_certain = found.fits()
            || found.measures.distance.relative < 0.3
            || found.measures.factor.is_some()
            || found.is_foretold;
        if found.state == State::Differs && !is_certain {
            found.forget_step();
        }
    }
}

/// An output whose pieces all match has only padding between them, unless a step like those pieces is left over.
fn accept_padded_pieces(matches: &mut Matches, reader: &Reader<'_>) {
    let steps = reader.steps;
    let left_over = (0..steps.len()).filter(|&step| !matches.claimed.touches(step) && !steps[step].is_input);
    let left_over: FxHashSet<&[usize]> = left_over.map(|step| &steps[step].dims[..]).collect();
    for found in matches.outputs.iter_mut().filter(|found| found.state == State::NoStep) {
        let Some(patch) = found.patch() else { continue };
        if left_over.contains(&steps[patch.step].dims[..]) {
            found.unclaimed = UnclaimedTiles { anywhere: 1, ..UnclaimedTiles::default() };
        } else if found.placement.patches.len() > 1 {
            found.state = State::Matches;
        }
    }
}

fn count_unclaimed_tiles(outputs: &Outputs, matches: &mut Matches, reader: &mut Reader<'_>) -> Result<()> {
    let matched = matches.outputs.iter().filter(|found| found.state.is_match()).filter_map(Found::patch);
    let usual_parts: FxHashSet<usize> = matched.map(|patch| parts(patch, reader.steps)).chain([1]).collect();

    let mut open: Vec<usize> = (0..outputs.list.len()).collect();
    let is_open = |found: &Found| found.state.is_unmatched() || found.repeats == Some(Repeat::PlainCopy);
    open.retain(|&output| is_open(&matches.outputs[output]));
    open.sort_by_key(|&output| !matches.outputs[output].follows_matches);
    let mut lists = TileLists { budget: 4 * budget(outputs), ..TileLists::default() };
    let mut known: FxHashMap<(usize, usize), UnclaimedTiles> = FxHashMap::default();
    for output in open {
        let found = &matches.outputs[output];
        let key = (outputs.list[output].class, found.len);
        if found.state == State::NoStep && (found.patch().is_some() || found.is_near_a_match) {
            continue;
        }
        if !known.contains_key(&key)
            && let Some(values) = outputs.load(output, found.last)?
        {
            let tiles = lists.of(outputs, output, &values, matches, reader);
            let most = outputs.siblings_of(output).len().max(64);
            let unclaimed = unclaimed_tiles(tiles, &values, &matches.claimed, &usual_parts, most, reader)?;
            known.insert(key, unclaimed);
        }
        matches.outputs[output].unclaimed = known.get(&key).cloned().unwrap_or_default();
    }
    Ok(())
}

/// How many such patches its step holds.
fn parts(patch: &Patch, steps: &[Step]) -> usize {
    steps[patch.step].len / patch.len()
}

/// Counts up to `most`. `usual_parts` are the numbers of parts into which matches cut their steps.
fn unclaimed_tiles(
    tiles: &Tiles,
    values: &Values,
    claimed: &Claims,
    usual_parts: &FxHashSet<usize>,
    most: usize,
    reader: &mut Reader<'_>,
) -> Result<UnclaimedTiles> {
    let steps = reader.steps;
    let is_free = |tile: &Tile| !claimed.touches(tile.patch.step);
    let has_its_shape = |tile: &Tile| {
        let dims = &steps[tile.patch.step].dims;
        let parts = parts(&tile.patch, steps);
        let is_tile = parts > 1 && dims.len() <= values.dims.len().max(2);
        // A flat buffer has no shape of its own.
        let is_flat = parts == 1 && values.dims.len() == 1;
        is_free(tile) && usual_parts.contains(&parts) && (dims.ends_with(&values.dims) || is_tile || is_flat)
    };
    let beside_siblings = tiles.unclaimed(0.0, most, reader, |tile| tile.relation <= Relation::SameShape)?;
    let of_its_shape = tiles.unclaimed(values.size, most, reader, has_its_shape)?;
    Ok(UnclaimedTiles {
        beside_siblings: beside_siblings.len(),
        of_its_shape: of_its_shape.len(),
        anywhere: tiles.unclaimed(values.size, 1, reader, is_free)?.len(),
        first: of_its_shape.into_iter().chain(beside_siblings).next(),
    })
}
