//! What sets a task's arguments apart from those of its kernel's other tasks.

use std::mem::{Discriminant, discriminant};

use argtape_abi::Slot;
use argtape_flow::{Flow, TaskIx};
use argtape_render::reason::{Aspect, Oddity};
use rustc_hash::FxHashMap;

use super::trace::Trace;
use crate::Result;
use crate::matching::State;
use crate::outputs::{KernelKey, is_unwritten, kernel_key, scalars_of};

/// The longest inner loop that is looked for in a sequence of offsets.
const LONGEST_PERIOD: usize = 32;

type Key = (Slot, Discriminant<Aspect>);

/// For each argument, how many tasks have each value.
type Counts = FxHashMap<Key, FxHashMap<Aspect, usize>>;

/// An oddity, and what it is worth.
#[derive(Debug, Clone)]
pub(crate) struct ScoredOddity {
    pub oddity: Oddity,
    /// From 0 to 2.
    pub weight: f32,
    /// The argument is wrong, and does not merely bring out a fault of the kernel.
    pub is_wrong: bool,
}

struct Sibling {
    task: TaskIx,
    /// For each tensor, whether it holds earlier work, and whether its new contents are read. The first and the last
    /// task of a chain rightly have arguments of their own.
    context: Vec<(bool, bool)>,
    aspects: Vec<(Slot, Aspect)>,
    is_healthy: bool,
}

/// The odd tasks of each kernel that was asked about.
pub(crate) struct Arguments<'a> {
    trace: &'a Trace<'a>,
    tasks: FxHashMap<(usize, KernelKey), Vec<TaskIx>>,
    odd: FxHashMap<(usize, TaskIx), ScoredOddity>,
}

impl<'a> Arguments<'a> {
    pub fn new(trace: &'a Trace<'a>) -> Self {
        let mut tasks: FxHashMap<_, Vec<TaskIx>> = FxHashMap::default();
        for (run, flow) in trace.outputs.flows.iter().enumerate() {
            for task in TaskIx::range(0..flow.task_count()) {
                tasks.entry((run, kernel_key(flow.order.task(task)))).or_default().push(task);
            }
        }
        Self { trace, tasks, odd: FxHashMap::default() }
    }

    pub fn of(&mut self, run: usize, task: TaskIx) -> Result<Option<ScoredOddity>> {
        let flow = &self.trace.outputs.flows[run];
        if let Some(tasks) = self.tasks.remove(&(run, kernel_key(flow.order.task(task)))) {
            let siblings =
                tasks.into_iter().map(|task| self.sibling(run, task)).collect::<Result<Vec<_>>>()?;
            let odd = rare_values(&siblings).into_iter().chain(broken_sequences(&siblings));
            self.odd.extend(odd.map(|(task, odd)| ((run, task), odd)));
        }
        Ok(self.odd.get(&(run, task)).cloned())
    }

    fn sibling(&self, run: usize, task: TaskIx) -> Result<Sibling> {
        let outputs = self.trace.outputs;
        let flow = &outputs.flows[run];
        let context = |access| {
            let has_past = flow.access(access).role.reads() && !is_unwritten(flow, access);
            let is_read = outputs.of_write(run, access).is_some_and(|output| {
                self.trace.found[output].state != State::Ignored && self.trace.graph.has_users(output)
            });
            (has_past, is_read)
        };
        let context = flow.of_task(task).map(context).collect();
        let is_healthy = self.trace.is_healthy(run, task);
        Ok(Sibling { task, context, aspects: aspects(flow, task)?, is_healthy })
    }
}

pub(super) fn aspects(flow: &Flow, task: TaskIx) -> Result<Vec<(Slot, Aspect)>> {
    let scalars = scalars_of(flow, task)?.into_iter();
    let mut aspects: Vec<_> = scalars.map(|(slot, scalar)| (slot, Aspect::Scalar(scalar.bits()))).collect();
    for access in flow.of_task(task) {
        let slot = flow.access(access).slot;
        let view = flow.view(access);
        aspects.push((slot, Aspect::Shape(view.shape().to_vec())));
        aspects.push((slot, Aspect::Strides(view.strides().to_vec())));
        if view.numel() > 0 {
            aspects.push((slot, Aspect::Offset(view.offset_of(0) / view.dtype().size() as u64)));
        }
    }
    Ok(aspects)
}

fn count<'a>(siblings: impl Iterator<Item = &'a Sibling>) -> Counts {
    let mut counts = Counts::default();
    for (slot, aspect) in siblings.flat_map(|sibling| &sibling.aspects) {
        let values = counts.entry((*slot, discriminant(aspect))).or_default();
        *values.entry(aspect.clone()).or_default() += 1;
    }
    counts
}

/// The unhealthy tasks that have a value which the healthy ones in their context lack. The fewer values those have,
/// the more it weighs. Where none is healthy, a value that few have is odd.
fn rare_values(siblings: &[Sibling]) -> Vec<(TaskIx, ScoredOddity)> {
    let all_healthy = count(siblings.iter().filter(|sibling| sibling.is_healthy));
    let mut contexts: FxHashMap<&[(bool, bool)], Vec<&Sibling>> = FxHashMap::default();
    for sibling in siblings {
        contexts.entry(&sibling.context).or_default().push(sibling);
    }
    let mut found = Vec::new();
    for alike in contexts.values() {
        let healthy = count(alike.iter().copied().filter(|sibling| sibling.is_healthy));
        let all = count(alike.iter().copied());
        for sibling in alike.iter().filter(|sibling| !sibling.is_healthy) {
            let odd = sibling.aspects.iter().filter_map(|(slot, own)| {
                let key = (*slot, discriminant(own));
                let is_healthy_elsewhere =
                    all_healthy.get(&key).is_some_and(|values| values.contains_key(own));
                rare_value(*slot, own, healthy.get(&key), &all[&key], is_healthy_elsewhere)
            });
            found.extend(odd.max_by(|a, b| a.weight.total_cmp(&b.weight)).map(|odd| (sibling.task, odd)));
        }
    }
    found
}

fn rare_value(
    slot: Slot,
    own: &Aspect,
    healthy: Option<&FxHashMap<Aspect, usize>>,
    all: &FxHashMap<Aspect, usize>,
    is_healthy_elsewhere: bool,
) -> Option<ScoredOddity> {
    if all.len() > 8 {
        return None;
    }
    let tasks: usize = all.values().sum();
    let is_few = 4 * all[own] <= tasks && all.values().any(|&count| count >= 3 * all[own]);
    if healthy.map_or(!is_few, |healthy| healthy.contains_key(own)) {
        return None;
    }
    let others = all.len() - 1;
    // Offsets differ from task to task as a rule.
    if others > 1 && matches!(own, Aspect::Offset(_)) || others == 0 {
        return None;
    }
    let usual = if others == 1 { all.keys().find(|&other| other != own).cloned() } else { None };
    // A length can bring out a kernel's fault. A factor cannot, nor can a flag that works in other tasks.
    let is_no_length = matches!(own, Aspect::Scalar(bits) if bits >> 24 != 0 || is_healthy_elsewhere);
    let is_wrong = is_no_length && usual.is_some() && tasks - all[own] >= 2 * all[own];
    let weight = 1.0 / others as f32 + if is_wrong { 0.5 } else { 0.0 };
    Some(ScoredOddity { oddity: Oddity { slot, own: own.clone(), usual }, weight, is_wrong })
}

/// The tasks whose scalar or offset alone breaks the loops in which the others were submitted.
fn broken_sequences(siblings: &[Sibling]) -> Vec<(TaskIx, ScoredOddity)> {
    let mut sequences: FxHashMap<Key, Vec<(&Sibling, &Aspect, i128)>> = FxHashMap::default();
    for sibling in siblings {
        for (slot, aspect) in &sibling.aspects {
            if let Aspect::Scalar(value) | Aspect::Offset(value) = *aspect {
                let sequence = sequences.entry((*slot, discriminant(aspect))).or_default();
                sequence.push((sibling, aspect, value.into()));
            }
        }
    }
    let mut found = Vec::new();
    for ((slot, _), sequence) in sequences {
        let values: Vec<i128> = sequence.iter().map(|&(_, _, value)| value).collect();
        let Some((at, usual)) = outlier(&values) else { continue };
        let (sibling, own, _) = sequence[at];
        if sibling.is_healthy {
            continue;
        }
        let Ok(usual) = u64::try_from(usual) else { continue };
        let usual =
            if matches!(own, Aspect::Scalar(_)) { Aspect::Scalar(usual) } else { Aspect::Offset(usual) };
        // The last tile is often pulled back to fit.
        let is_wrong = at + 1 < values.len() || values[..at].contains(&values[at]);
        let oddity = Oddity { slot, own: own.clone(), usual: Some(usual) };
        let weight = if is_wrong { 2.0 } else { 0.5 };
        found.push((sibling.task, ScoredOddity { oddity, weight, is_wrong }));
    }
    found.sort_by(|a, b| a.1.weight.total_cmp(&b.1.weight).then(b.1.oddity.slot.cmp(&a.1.oddity.slot)));
    found
}

/// The place of the one value without which each value is the one a period before plus a constant, and what it would
/// have to be. A constant sequence has none, since one odd length in it is usual.
fn outlier(values: &[i128]) -> Option<(usize, i128)> {
    for period in 1..=LONGEST_PERIOD.min(values.len().saturating_sub(3) / 2) {
        let steps: Vec<i128> =
            values.iter().zip(&values[period..]).map(|(earlier, later)| later - earlier).collect();
        let mut sorted = steps.clone();
        let usual = *sorted.select_nth_unstable(steps.len() / 2).1;
        let broken: Vec<usize> = (0..steps.len()).filter(|&at| steps[at] != usual).take(3).collect();
        let outlier = match broken[..] {
            [] => return None,
            [at] if at < period => (at, values[at + period] - usual),
            [at] if at + 2 * period >= values.len() => (at + period, values[at] + usual),
            [at, next] if next == at + period && steps[at] + steps[next] == 2 * usual => {
                (next, values[at] + usual)
            }
            _ => continue,
        };
        return (period > 1 || usual != 0).then_some(outlier);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::outlier;

    #[test]
    fn one_value_that_breaks_nested_loops_is_found() {
        let inner: Vec<i128> = (0..26).map(|task| task % 5 * 1024).collect();
        let outer: Vec<i128> = (0..26).map(|task| task / 5 * 512).collect();
        for regular in [inner, outer] {
            assert_eq!(outlier(&regular), None);
            for at in [0, 7, 22] {
                let mut values = regular.clone();
                values[at] += 100;
                assert_eq!(outlier(&values), Some((at, regular[at])));
            }
        }
        assert_eq!(outlier(&[16, 16, 16, 9, 16, 16, 16]), None);
    }
}
