//! Where a kernel's tasks fill a buffer with the tiles of one step, each tile's place in the buffer says which it
//! must be. That catches the right values in the wrong place, and a tile that was never written.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::found::{Found, Matches, State};
use crate::Result;
use crate::outputs::Outputs;
use crate::reference::Reader;
use crate::search::{Patch, Placement};

/// A step, and how far its places lie from the buffer's.
type Alignment = (usize, i64);

fn offset(outputs: &Outputs, output: usize) -> i64 {
    let view = outputs.view(output);
    (view.offset_of(0) / view.dtype().size() as u64) as i64
}

/// The places that have all of the output.
fn places(found: &Found) -> impl Iterator<Item = &Patch> {
    found.placement.best_places().filter(|patch| patch.len() == found.len)
}

/// The alignment that most of the tiles agree on, and the place of one that has it.
fn usual_alignment(outputs: &Outputs, found: &[Found], tiles: &[usize]) -> Option<(Alignment, Patch)> {
    let mut votes: FxHashMap<Alignment, (usize, &Patch)> = FxHashMap::default();
    let voters = tiles.iter().filter(|&&output| places(&found[output]).next().is_some()).count();
    for &output in tiles {
        for patch in places(&found[output]) {
            let alignment = (patch.step, patch.their_start as i64 - offset(outputs, output));
            votes.entry(alignment).or_insert((0, patch)).0 += 1;
        }
    }
    let (usual, (count, patch)) =
        votes.into_iter().max_by_key(|&(alignment, (count, _))| (count, Reverse(alignment)))?;
    (count >= 2 && 3 * count >= 2 * voters).then(|| (usual, patch.clone()))
}

pub(super) fn match_by_place(
    outputs: &Outputs,
    matches: &mut Matches,
    reader: &mut Reader<'_>,
) -> Result<()> {
    let mut tilings: FxHashMap<_, Vec<usize>> = FxHashMap::default();
    for (output, entry) in outputs.list.iter().enumerate() {
        let view = outputs.view(output);
        if let Some(buffer) = outputs.access(output).buffer
            && matches.outputs[output].state != State::NotCaptured
            && outputs.flow(output).lasts(outputs.write(output))
        {
            let key = (entry.run, entry.class, buffer, view.shape(), view.strides());
            tilings.entry(key).or_default().push(output);
        }
    }
    for tiles in tilings.values().filter(|tiles| tiles.len() >= 3) {
        let Some(((_, shift), model)) = usual_alignment(outputs, &matches.outputs, tiles) else { continue };
        for &output in tiles {
            let found = &mut matches.outputs[output];
            let Ok(start) = usize::try_from(shift + offset(outputs, output)) else { continue };
            let patch = model.moved_to(start);
            if places(found).any(|known| *known == patch)
                || patch.their_last() >= reader.steps[patch.step].len
            {
                continue;
            }
            let Some(values) = outputs.load(output, found.last)? else { continue };
            let fit = patch.fit(&values, reader)?;
            // Another step that it matches is one that the reference keeps apart.
            let is_elsewhere = found.placement.fit.share() >= 0.9 && fit.share() < 0.5;
            if is_elsewhere && places(found).all(|known| known.step != patch.step) {
                continue;
            }
            found.is_misplaced = is_elsewhere;
            found.is_judged_whole = true;
            found.is_foretold = true;
            found.placement = Placement::of(patch, fit, &values);
        }
    }
    Ok(())
}
