//! How far each task stands out among its siblings, the other tasks of its kernel.
//!
//! What a task shares with a sibling that feeds right elements has done no harm there, and counts for less.

use std::collections::{BTreeMap, HashMap};

use argtape_abi::Slot;
use argtape_flow::{Flow, Fold, TaskIx, hash};
use argtape_model::Progress;
use argtape_numeric::Number;
use argtape_render::reason::sibling::{Oddity, Property, Statistic};
use rayon::prelude::*;

use super::feeds::Feeds;
use super::statistics::statistics;
use crate::Result;
use crate::properties::properties;

// How much each kind of evidence weighs. What the host chose is surer than what depends on the data.
const CHOSEN: f32 = 1.0;
const WIRED: f32 = 0.9;
const REPEATED: f32 = 0.7;
const MEASURED: f32 = 0.7;
/// A value is an outlier from this many robust standard deviations on.
const OUTLIER: f64 = 4.0;

/// How much a task stands out, from 0 to 1, and in what.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Anomaly {
    pub weight: f32,
    pub oddity: Option<Oddity>,
}

/// For each task. Kernels that feed nothing wrong are not looked at.
pub(super) fn anomalies(flow: &Flow, feeds: &[Feeds], progress: &Progress) -> Result<Vec<Anomaly>> {
    let mut kernels = BTreeMap::<_, Vec<TaskIx>>::new();
    for &task in flow.order.sequence() {
        let entry = flow.order.task(task);
        kernels.entry((entry.funcs().collect::<Vec<_>>(), entry.operator())).or_default().push(task);
    }
    let mut producers = Fold::new(&flow.sets, 0, u64::max);
    let mut anomalies = vec![Anomaly::default(); flow.task_count()];
    for tasks in kernels.into_values().filter(|tasks| tasks.iter().any(|&task| feeds[task].wrong != 0)) {
        let mut siblings = Siblings { flow, feeds, tasks: &tasks, anomalies: &mut anomalies };
        siblings.weigh_arguments(&mut producers)?;
        siblings.weigh_outputs(progress)?;
    }
    Ok(anomalies)
}

struct Siblings<'a> {
    flow: &'a Flow,
    feeds: &'a [Feeds],
    tasks: &'a [TaskIx],
    anomalies: &'a mut [Anomaly],
}

impl Siblings<'_> {
    fn offer(&mut self, task: TaskIx, weight: f32, oddity: Oddity) {
        if weight > self.anomalies[task].weight {
            self.anomalies[task] = Anomaly { weight, oddity: Some(oddity) };
        }
    }

    fn weigh_arguments(&mut self, producers: &mut Fold<'_, u64>) -> Result<()> {
        let flow = self.flow;
        let kind_of = |write| {
            let task = flow.task_of(write);
            hash((task.kernels, task.operator(), flow.access(write).slot))
        };
        let mut chosen = BTreeMap::<Property, Vec<(TaskIx, Number)>>::new();
        let mut wired = BTreeMap::<Slot, Vec<(TaskIx, u64)>>::new();
        let mut wiring = HashMap::new();
        let mut arguments = Vec::new();
        for &task in self.tasks {
            let own = properties(flow, task)?;
            let buffers: Vec<_> = flow.reads_of(task).map(|read| flow.access(read).buffer).collect();
            arguments
                .push((task, hash((own.iter().map(|(_, value)| value.bits()).collect::<Vec<_>>(), buffers))));
            for (property, value) in own {
                chosen.entry(property).or_default().push((task, value));
            }
            let mut all = Vec::new();
            for read in flow.reads_of(task).map(|read| flow.access(read)) {
                let producer = producers.sum(read.past, &kind_of);
                all.push(producer);
                wired.entry(read.slot).or_default().push((task, producer));
            }
            wiring.insert(task, hash(all));
        }

        for (&property, values) in &chosen {
            self.weigh_property(property, values, &wiring);
        }
        for (slot, keys) in wired {
            let counts = Counts::of(&keys, self.feeds);
            for (task, key) in keys {
                self.offer(task, WIRED * counts.rarity(key), Oddity::Producer(slot));
            }
        }
        let counts = Counts::of(&arguments, self.feeds);
        for (task, key) in arguments {
            self.offer(task, REPEATED * counts.repetition(key), Oddity::Twin);
        }
        Ok(())
    }

    /// `wiring` has for each task a hash of the kernels that it reads from.
    fn weigh_property(
        &mut self,
        property: Property,
        values: &[(TaskIx, Number)],
        wiring: &HashMap<TaskIx, u64>,
    ) {
        let keys: Vec<(TaskIx, u64)> = values.iter().map(|&(task, value)| (task, value.bits())).collect();
        let counts = Counts::of(&keys, self.feeds);
        let usual = values.iter().map(|&(_, value)| value).max_by_key(|value| counts.of_key(value.bits()));
        for &(task, value) in values {
            let rare = Oddity::Rare { property, value, usual: usual.unwrap_or(value) };
            // Offsets mostly follow from the data or from a loop's count, so a rare one says less.
            let weight = if matches!(property, Property::Offset(_)) { CHOSEN / 4.0 } else { CHOSEN };
            self.offer(task, weight * counts.rarity(value.bits()), rare);
            self.offer(task, REPEATED * counts.repetition(value.bits()), Oddity::Repeated(property));
        }
        // A flag that is common, and a wiring that is common, can be rare together.
        if let Property::Scalar(slot) = property {
            let pairs: Vec<_> = keys.iter().map(|&(task, key)| (task, hash((key, wiring[&task])))).collect();
            let pair_counts = Counts::of(&pairs, self.feeds);
            for (&(task, value), &(_, pair)) in values.iter().zip(&pairs) {
                if pair_counts.of_key(pair) < counts.of_key(value.bits()) {
                    self.offer(task, WIRED * pair_counts.rarity(pair), Oddity::Misplaced(slot, value));
                }
            }
        }
    }

    fn weigh_outputs(&mut self, progress: &Progress) -> Result<()> {
        progress.expect(self.tasks.len() as u64);
        let flow = self.flow;
        let measure = |&task: &TaskIx| {
            progress.advance(1)?;
            statistics(flow, task)
        };
        let mut columns = BTreeMap::<_, Vec<(TaskIx, f64)>>::new();
        let measures = self.tasks.par_iter().map(measure).collect::<Result<Vec<_>>>()?;
        for (&task, measures) in self.tasks.iter().zip(measures) {
            for (slot, statistic, value) in measures {
                columns.entry((slot, statistic)).or_default().push((task, value));
            }
        }
        for ((slot, statistic), values) in columns {
            self.weigh_statistic(slot, statistic, &values);
        }
        Ok(())
    }

    fn weigh_statistic(&mut self, slot: Slot, statistic: Statistic, values: &[(TaskIx, f64)]) {
        // A NaN stands out even where the kernel has one task.
        if values.len() <= 2 && statistic != Statistic::NonFinite {
            return;
        }
        let scaled = |value: f64| if statistic == Statistic::Size { value.log2() } else { value };
        let usual =
            if statistic == Statistic::NonFinite { 0.0 } else { median(values.iter().map(|it| it.1)) };
        let apart = |value: f64| scaled(value) - scaled(usual);
        let spread = 1.48 * median(values.iter().map(|it| apart(it.1).abs()));
        // A few siblings can be more alike than such values usually are.
        let spread = match statistic {
            Statistic::NonFinite => f64::EPSILON,
            Statistic::Size => spread.max(0.2),
            Statistic::Negative => spread.max(0.08),
            Statistic::Zeros | Statistic::Changed => spread.max(0.01),
        };
        let harmless = values.iter().filter(|(task, _)| self.feeds[*task].is_harmless());
        let (low, high) =
            harmless.fold((0f64, 0f64), |(low, high), it| (low.min(apart(it.1)), high.max(apart(it.1))));
        for &(task, value) in values {
            let deviations = (apart(value) - apart(value).clamp(low, high)).abs() / spread;
            let weight = if statistic == Statistic::NonFinite { CHOSEN } else { MEASURED };
            let weight = weight * (1.0 - OUTLIER / deviations).max(0.0) as f32;
            self.offer(task, weight, Oddity::Output { slot, statistic, value, usual });
        }
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f64::total_cmp).1
}

/// How often the siblings have each value of something.
struct Counts {
    /// For each value: all tasks that have it, and those of them that feed only right parts.
    by_key: HashMap<u64, (u32, u32)>,
    /// For each count, the number of tasks whose value is that common.
    by_count: BTreeMap<u32, u32>,
    tasks: f32,
}

impl Counts {
    fn of(keys: &[(TaskIx, u64)], feeds: &[Feeds]) -> Self {
        let mut by_key = HashMap::<u64, (u32, u32)>::new();
        for &(task, key) in keys {
            let (all, harmless) = by_key.entry(key).or_default();
            *all += 1;
            if feeds[task].is_harmless() {
                *harmless += 1;
            }
        }
        let mut by_count = BTreeMap::new();
        for &(count, _) in by_key.values() {
            *by_count.entry(count).or_default() += count;
        }
        Self { by_key, by_count, tasks: keys.len() as f32 }
    }

    fn of_key(&self, key: u64) -> u32 {
        self.by_key[&key].0
    }

    /// The share of the tasks whose value is at least twice as common.
    fn rarity(&self, key: u64) -> f32 {
        let (count, harmless) = self.by_key[&key];
        let more_common: u32 = self.by_count.range(2 * count..).map(|(_, tasks)| tasks).sum();
        let harmful = (count - harmless) as f32;
        more_common as f32 / self.tasks * harmful / (harmful + 3.0 * harmless as f32)
    }

    /// For a value that several tasks have, the share of the tasks that have one of their own, if that is most.
    fn repetition(&self, key: u64) -> f32 {
        let unique = self.by_count.get(&1).map_or(0.0, |&tasks| tasks as f32 / self.tasks);
        if self.of_key(key) > 1 && unique >= 0.75 { unique * unique } else { 0.0 }
    }
}
