//! Makes one list of the passes' suspects.

use std::collections::{HashMap, HashSet};

use argtape_render::reason::Golden;
use argtape_render::reason::sibling::Oddity;
use argtape_render::{Finding, Kind, Reason};

use crate::flows::{Key, keys};
use crate::outcome::Pass;
use crate::passes::Evidence;

/// The suspects, and whether some were left out because they agree with their references.
pub(crate) fn merge(evidence: &[Evidence], causes: &HashSet<Key>) -> (Vec<Finding>, bool) {
    let mut scored: Vec<(f64, &Finding)> = Vec::new();
    let mut positions = HashMap::<Key, usize>::new();
    let mut trusts_references = false;
    for one in evidence {
        // A cause among a pass's suspects is what that pass was looking for.
        let is_explained = one.suspects.iter().flat_map(keys).any(|key| causes.contains(&key));
        if is_explained && one.causes.is_empty() {
            continue;
        }
        let others = || evidence.iter().filter(|other| other.pass() != one.pass());
        let mut left: Vec<&Finding> =
            one.suspects.iter().filter(|it| !keys(it).all(|key| causes.contains(&key))).collect();
        // A stray write leaves its task's own outputs right.
        if one.pass() != Pass::Check {
            narrow(&mut left, |suspect| {
                keys(suspect).all(|key| others().any(|other| other.right.contains(&key)))
            });
            let agrees =
                |key| others().any(|other| other.pass().recomputes_tasks() && other.agreeing.contains(&key));
            trusts_references |=
                narrow(&mut left, |suspect| !has_odd_argument(suspect) && keys(suspect).all(agrees));
        }
        for (rank, suspect) in left.into_iter().enumerate() {
            let Some(key) = keys(suspect).next() else { continue };
            let position = *positions.entry(key).or_insert(scored.len());
            if position == scored.len() {
                scored.push((0.0, suspect));
            }
            // The top of any list stays near the top, and what two lists share goes before what one has.
            scored[position].0 += 1.0 / (rank + 2) as f64;
        }
    }
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    (scored.into_iter().map(|(_, suspect)| suspect.clone()).collect(), trusts_references)
}

/// Leaves out those that are cleared, unless all are: something is wrong, so then the clearing is. Returns whether
/// any were left out.
fn narrow(suspects: &mut Vec<&Finding>, is_cleared: impl Fn(&Finding) -> bool) -> bool {
    let before = suspects.len();
    if !suspects.iter().all(|suspect| is_cleared(suspect)) {
        suspects.retain(|suspect| !is_cleared(suspect));
    }
    suspects.len() < before
}

/// A reference is handed the same arguments as the kernel, so it says nothing of them.
fn has_odd_argument(suspect: &Finding) -> bool {
    match &suspect.reason {
        Reason::Golden(Golden::Suspect(_, _, Some(oddity))) => !matches!(oddity, Oddity::Output { .. }),
        _ => suspect.kind == Kind::Argument,
    }
}
