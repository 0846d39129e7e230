//! Which members of a group wrote its wrong elements.

use argtape_abi::Stage;
use argtape_flow::{AccessIx, Flow, spread};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Result;
use crate::matching::Pair;
use crate::outputs::kernel_key;
use crate::reference::widen;

/// The most members whose records are searched for the error.
const MOST_SEARCHED: usize = 32;

#[derive(Debug)]
pub(super) enum Members {
    /// Each of these is at fault.
    All(Vec<AccessIx>),
    /// At least one of these is, likeliest first.
    Some(Vec<AccessIx>),
}

/// The `count` elements with the largest errors, in order.
fn worst(pair: &Pair, count: usize) -> Vec<u64> {
    let error = |at: u64| {
        let own = pair.actual[at as usize];
        let theirs = pair.expected[at as usize];
        if own.to_bits() == theirs.to_bits() { 0.0 } else { (own - theirs).abs() }
    };
    let mut elements: Vec<u64> = (0..pair.actual.len() as u64).filter(|&at| error(at) != 0.0).collect();
    if count < elements.len() {
        elements.select_nth_unstable_by(count, |&a, &b| error(b).total_cmp(&error(a)));
        elements.truncate(count);
    }
    elements.sort_unstable();
    elements
}

/// `writes` are the members with one view. `wrong` is the number of `pair`'s wrong elements; with no pair, all are.
pub(super) fn at_fault(flow: &Flow, writes: &[AccessIx], pair: Option<(&Pair, usize)>) -> Result<Members> {
    // Only the worse half is sure to be more than rounding.
    let elements = match pair {
        Some((pair, wrong)) => worst(pair, wrong.div_ceil(2).max(1)),
        None => (0..flow.view(writes[0]).numel()).collect(),
    };
    let writers = flow.writers_of(writes[0], &elements)?;
    let in_order = |members: FxHashSet<AccessIx>| {
        let mut members: Vec<AccessIx> = members.into_iter().collect();
        members.sort_by_key(|&member| (flow.step_of(member), member));
        members
    };
    let mut possible = in_order(writers.iter().flat_map(|(_, writers)| writers).copied().collect());
    let alone: FxHashSet<AccessIx> =
        writers.iter().filter(|(_, it)| it.len() == 1).map(|(_, it)| it[0]).collect();
    if !alone.is_empty() && writers.iter().all(|(_, writers)| writers.iter().any(|it| alone.contains(it))) {
        return Ok(Members::All(in_order(alone)));
    }
    let pair = pair.map(|(pair, wrong)| (pair, worst(pair, wrong)));
    if let Some((pair, wrong)) = &pair {
        let confined = confined(flow, writes[0], &writers, wrong, pair.actual.len())?;
        if writers.iter().all(|(_, writers)| writers.iter().any(|member| confined.contains(member))) {
            possible = in_order(confined);
        }
    }
    let Some(&first) = possible.first() else { return Ok(Members::Some(writes.to_vec())) };

    let kernel = kernel_key(flow.task_of(first));
    let runs_it = |member: &&AccessIx| kernel_key(flow.task_of(**member)) == kernel;
    let is_one_kernel = possible.iter().all(|member| runs_it(&member));
    let is_whole_kernel = writes.iter().filter(runs_it).count() == possible.len();
    let mut shares = Vec::new();
    if let Some((pair, _)) = &pair
        && possible.len() <= MOST_SEARCHED
    {
        for &member in &possible {
            shares.push((share_of_error(flow, member, pair, &elements)?, member));
        }
        shares.sort_by(|a, b| b.0.total_cmp(&a.0));
    }
    let is_unrelated = pair.is_none_or(|(pair, wrong)| is_unrelated(pair, &wrong));
    Ok(match shares[..] {
        [(most, member), (next, _), ..] if most > 0.95 && next < 0.7 => Members::All(vec![member]),
        _ if is_one_kernel && (is_whole_kernel || is_unrelated) => Members::All(possible),
        [] => Members::Some(possible),
        _ => Members::Some(shares.into_iter().map(|(_, member)| member).collect()),
    })
}

/// The writers of wrong elements that write hardly any right ones. A member that merely ran at the same time seems to
/// have changed those elements too, but it has work of its own elsewhere.
fn confined(
    flow: &Flow,
    write: AccessIx,
    writers: &[(u64, Vec<AccessIx>)],
    wrong: &[u64],
    len: usize,
) -> Result<FxHashSet<AccessIx>> {
    let right: Vec<u64> = spread(len as u64, 1 << 14).filter(|at| wrong.binary_search(at).is_err()).collect();
    let elements_of = |writers: &[(u64, Vec<AccessIx>)], total: usize| {
        let mut elements: FxHashMap<AccessIx, f64> = FxHashMap::default();
        for &member in writers.iter().flat_map(|(_, members)| members) {
            *elements.entry(member).or_default() += total as f64 / writers.len() as f64;
        }
        elements
    };
    let in_right = elements_of(&flow.writers_of(write, &right)?, len - wrong.len());
    let is_confined =
        |(member, in_wrong): &(AccessIx, f64)| in_right.get(member).is_none_or(|it| 4.0 * it < *in_wrong);
    Ok(elements_of(writers, wrong.len()).into_iter().filter(is_confined).map(|(member, _)| member).collect())
}

/// A sum with one wrong term still resembles the right one. One that does not has no right term.
fn is_unrelated(pair: &Pair, elements: &[u64]) -> bool {
    let side = |values: &[f32]| elements.iter().map(|&at| f64::from(values[at as usize])).collect::<Vec<_>>();
    elements.len() >= 256 && cosine(&side(&pair.actual), &side(&pair.expected)).abs() < 0.12
}

fn cosine(one: &[f64], other: &[f64]) -> f64 {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    dot(one, other) / (dot(one, one) * dot(other, other)).sqrt()
}

/// How much the error looks like what changed between the member's two records.
fn share_of_error(flow: &Flow, member: AccessIx, pair: &Pair, elements: &[u64]) -> Result<f64> {
    let before = flow.recorded(member, Stage::Before)?;
    let after = flow.recorded(member, Stage::After)?;
    let Some((before, after)) = before.zip(after) else { return Ok(0.0) };
    let dtype = flow.view(member).dtype();
    let apart = |one: &[f32], other: &[f32]| -> Vec<f64> {
        let at = |&at: &u64| Some(f64::from(one.get(at as usize)? - other.get(at as usize)?));
        elements.iter().map(|element| at(element).unwrap_or(0.0)).collect()
    };
    let change = apart(&widen(dtype, &after), &widen(dtype, &before));
    let share = cosine(&change, &apart(&pair.actual, &pair.expected)).abs();
    Ok(if share.is_finite() && elements.len() >= 16 { share } else { 0.0 })
}
