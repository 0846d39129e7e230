//! Finds the step of each output, and says whether the two agree.

mod analogy;
mod compare;
mod found;
mod judge;
mod locate;
mod misplaced;
mod nearest;
mod operands;
mod repeats;

use argtape_model::Progress;
use argtape_numeric::Rules;

pub(crate) use self::compare::Pair;
pub(crate) use self::found::{Distance, Found, Matches, Repeat, State};
pub(crate) use self::judge::Judge;
pub(crate) use self::operands::matched_inputs;
use crate::Result;
use crate::graph::Graph;
use crate::outputs::Outputs;
use crate::reference::Reader;

/// Returns what was found, and the graph that follows from what each task changed.
pub(crate) fn run(
    outputs: &Outputs,
    reader: &mut Reader<'_>,
    rules: &Rules,
    progress: &Progress,
) -> Result<(Matches, Graph)> {
    let mut matches = locate::by_value(outputs, reader, progress)?;
    let graph = Graph::of(outputs, |output| matches.outputs[output].state == State::Unchanged);
    misplaced::match_by_place(outputs, &mut matches, reader)?;

    let judge = Judge { outputs, graph: &graph, rules };
    judge.all(&mut matches, reader, progress)?;
    repeats::question(outputs, &graph, &mut matches);
    nearest::search(outputs, &graph, &mut matches, reader, progress)?;
    judge.all(&mut matches, reader, progress)?;
    operands::keep_steps_with_their_makers(outputs, &graph, &mut matches, reader.steps);
    nearest::settle(outputs, &mut matches, reader)?;
    Ok((matches, graph))
}
