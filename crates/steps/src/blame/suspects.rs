//! Brackets a fault between the last match and the first mismatch, and ranks the tasks in between.

use argtape_flow::AccessIx;
use argtape_render::reason::{Step, Support};
use argtape_render::{Argument, Finding, Kind, Site};
use rustc_hash::{FxHashMap, FxHashSet};

use super::arguments::Arguments;
use super::cause::{Causes, finding_at, step_name};
use super::evidence::Tally;
use super::trace::Trace;
use crate::Result;
use crate::graph::Node;
use crate::matching::State;
use crate::outputs::kernel_key;
use crate::reference::Reader;

/// The most suspects that are listed.
const MOST: usize = 256;

/// One task of a bracket.
struct Suspect {
    /// Its output that leads to the mismatch, and its write of that.
    output: usize,
    write: AccessIx,
    mismatch: usize,
    weight: f32,
    /// The number of its kernel's tasks that come earlier in its bracket.
    rank_in_kernel: usize,
}

/// The wrong outputs that no cause explains, and for each node whether it comes after one that counts.
fn mismatches(trace: &Trace<'_>, tallies: &[Tally], causes: &Causes) -> (Vec<usize>, Vec<bool>) {
    let counts = |output: usize| {
        trace.is_result[output] || !tallies[trace.outputs.list[output].class].is_computed_differently()
    };
    let mut wrong: Vec<usize> =
        (0..trace.found.len()).filter(|&it| trace.is_wrong(it) && counts(it)).collect();
    wrong.extend(&causes.accused);
    let follows_wrong = trace.downstream_of(&wrong);
    let settled: FxHashSet<usize> = causes.certain.iter().map(|blamed| blamed.output).collect();
    let beside_causes: Vec<usize> = settled.iter().flat_map(|&output| trace.outputs.beside(output)).collect();
    let is_explained = trace.downstream_of(&beside_causes);
    wrong.retain(|&output| !is_explained[output]);
    (wrong, follows_wrong)
}

/// For each node, the first mismatch that it leads to without a match on the way.
fn brackets(trace: &Trace<'_>, mismatches: &[usize]) -> Vec<Option<usize>> {
    let mut leads_to: Vec<Option<usize>> = vec![None; trace.graph.len()];
    for &output in mismatches {
        leads_to[output] = Some(output);
    }
    let is_right = |output: usize| {
        let found = &trace.found[output];
        found.state == State::Matches && found.is_distinctive() && !found.is_doubtful_match()
            || trace.is_cleared(output)
    };
    for (number, node) in trace.graph.in_order().rev() {
        if leads_to[number].is_none() && !matches!(node, Node::Output(output) if is_right(output)) {
            leads_to[number] = trace.graph.users(number).filter_map(|user| leads_to[user]).min();
        }
    }
    leads_to
}

/// The suspects beyond `causes.likely`, likeliest first.
pub(crate) fn suspects(
    trace: &Trace<'_>,
    tallies: &[Tally],
    causes: &Causes,
    arguments: &mut Arguments<'_>,
    reader: &Reader<'_>,
) -> Result<Vec<Finding>> {
    let outputs = trace.outputs;
    let mut named = causes.named.clone();
    let (mismatches, follows_wrong) = mismatches(trace, tallies, causes);
    let leads_to = brackets(trace, &mismatches);

    let mut ranks = FxHashMap::default();
    let mut suspects = Vec::new();
    for (output, entry) in outputs.list.iter().enumerate() {
        if causes.accused.contains(&output) || trace.found[output].state == State::Unchanged {
            continue;
        }
        let Some(mismatch) = leads_to[output] else { continue };
        for &write in &entry.writes {
            let run = entry.run;
            let task = outputs.flow(output).access(write).task;
            if named.insert((run, task)) {
                let rank =
                    ranks.entry((mismatch, kernel_key(outputs.flow(output).task_of(write)))).or_insert(0);
                let mut weight = match arguments.of(run, task)? {
                    Some(odd) => odd.weight,
                    None if trace.found[output].state == State::Fill => -1.0,
                    None => 0.0,
                };
                // A mismatch upstream explains this task's too, though it may be the reference's own way.
                if follows_wrong[trace.graph.task(run, task)] {
                    weight -= 0.75;
                }
                suspects.push(Suspect { output, write, mismatch, weight, rank_in_kernel: *rank });
                *rank += 1;
            }
        }
    }
    // With nothing else to go by, a fault is likelier to be in every task of a kernel than in a later one alone.
    suspects.sort_by(|a, b| b.weight.total_cmp(&a.weight).then(a.rank_in_kernel.cmp(&b.rank_in_kernel)));
    suspects.truncate(MOST);

    suspects.iter().map(|suspect| finding(trace, suspect, arguments, reader)).collect()
}

fn finding(
    trace: &Trace<'_>,
    suspect: &Suspect,
    arguments: &mut Arguments<'_>,
    reader: &Reader<'_>,
) -> Result<Finding> {
    let Suspect { output, write, mismatch, .. } = *suspect;
    let outputs = trace.outputs;
    let flow = outputs.flow(output);
    let run = outputs.list[output].run;
    let own = flow.access(write);
    let slot = outputs.access(mismatch).slot;
    let step = step_name(&trace.found[mismatch], reader);
    let mut finding = if outputs.of_task(run, own.task).any(|output| output == mismatch) {
        finding_at(flow, write, Some(slot), Kind::Kernel, Step::Mismatch { slot, step })
    } else {
        let site = Site::new(&flow.run, flow.task_of(outputs.write(mismatch)));
        finding_at(flow, write, Some(own.slot), Kind::Kernel, Step::LeadsTo(Argument { site, slot }))
            .because(format_args!("there, {}", Support::Output(slot, step)))
    };
    if let Some(odd) = arguments.of(run, own.task)? {
        finding.kind = if odd.is_wrong { Kind::Argument } else { Kind::Kernel };
        finding = finding.because(Support::Odd(odd.oddity));
    }
    Ok(finding)
}
