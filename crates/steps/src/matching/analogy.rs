//! Foretells an output's tile from a sibling's: if two tasks read tiles of one step, they write tiles of one step too,
//! and as far apart.

use rustc_hash::FxHashMap;

use super::found::{Found, Matches, State};
use crate::graph::Graph;
use crate::outputs::Outputs;
use crate::reference::Step;
use crate::search::Patch;

/// The most siblings that are learnt from.
const MOST_SIBLINGS: usize = 1 << 12;

/// For an input's class and step: where one sibling's input starts in that step, and the tile that it wrote.
type Examples = FxHashMap<(usize, usize), (usize, Patch)>;

/// The examples of each class that was asked about.
#[derive(Default)]
pub(super) struct Analogies(FxHashMap<usize, Examples>);

fn is_example(found: &Found) -> bool {
    found.state == State::Matches && found.distinctive >= 8
}

/// The class of each matched input of `output`, with each place that has that input.
fn inputs<'a>(
    outputs: &Outputs,
    graph: &Graph,
    found: &'a [Found],
    output: usize,
) -> Vec<(usize, &'a Patch)> {
    let mut places = Vec::new();
    for input in graph.inputs_of(output) {
        let placement = &found[input].placement;
        if is_example(&found[input]) && placement.patches.len() == 1 {
            places.extend(placement.places().map(|patch| (outputs.list[input].class, patch)));
        }
    }
    places
}

impl Analogies {
    /// The tile that the output should be, if nothing else has claimed it.
    pub fn place_of(
        &mut self,
        outputs: &Outputs,
        graph: &Graph,
        matches: &Matches,
        output: usize,
        steps: &[Step],
    ) -> Option<Patch> {
        let found = &matches.outputs;
        let examples = self.0.entry(outputs.list[output].class).or_insert_with(|| {
            let mut examples = Examples::default();
            let siblings = outputs.siblings_of(output).iter().filter(|&&sibling| is_example(&found[sibling]));
            for &sibling in siblings.take(MOST_SIBLINGS) {
                let Some(written) = found[sibling].whole_patch() else { continue };
                for (class, read) in inputs(outputs, graph, found, sibling) {
                    examples.entry((class, read.step)).or_insert((read.their_start, written.clone()));
                }
            }
            examples
        });
        let foretell = |(class, read): (usize, &Patch)| {
            let (sibling_start, written) = examples.get(&(class, read.step))?;
            let [from, to] = [read.step, written.step].map(|step| steps[step].len as i128);
            let apart = (read.their_start as i128 - *sibling_start as i128) * to;
            let patch = written.moved_to(usize::try_from(written.their_start as i128 + apart / from).ok()?);
            // Both steps must be cut into as many tiles.
            let is_alike = apart % from == 0 && from * written.len() as i128 == to * read.len() as i128;
            let fits = patch.len() == found[output].len && (patch.their_last() as i128) < to;
            (is_alike && fits && !matches.claimed.has(&patch)).then_some(patch)
        };
        inputs(outputs, graph, found, output).into_iter().find_map(foretell)
    }
}
