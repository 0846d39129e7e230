//! Ranks the tasks behind the wrong elements of goldens.

use std::collections::{HashMap, HashSet};

use argtape_flow::{Flow, Fold, TaskIx};
use argtape_model::Progress;
use argtape_render::reason::Trail;
use argtape_render::reason::sibling::Oddity;

use super::feeds::Feeds;
use super::siblings::anomalies;
use crate::Result;

/// What any task behind a wrong element starts with. One that stands out in every way has 1 more.
const BASE: f32 = 0.2;
/// How far a task stands out by being the one of a slot's writers that wrote wrong elements.
const SINGLED_OUT: f32 = 0.5;
/// An oddity below this weight is not worth the reader's time.
const WORTH_SAYING: f32 = 0.3;

/// A task that may be why a golden differs.
pub(crate) struct Suspect {
    pub task: TaskIx,
    /// The number of a golden that it may have spoilt.
    pub golden: usize,
    pub trail: Trail,
    pub oddity: Option<Oddity>,
    /// Only the order of scores means anything.
    score: f32,
}

/// Every task that feeds a wrong part, likeliest first. `wrote` tells those that wrote wrong elements themselves,
/// and `singled_out` those of them that share their slot with tasks that wrote none.
pub(crate) fn rank(
    flow: &Flow,
    feeds: &[Feeds],
    wrote: &[bool],
    singled_out: &HashSet<TaskIx>,
    progress: &Progress,
) -> Result<Vec<Suspect>> {
    let mut all = Feeds::default();
    for &own in feeds {
        all.add(own);
    }
    if all.wrong == 0 {
        return Ok(Vec::new());
    }
    let anomalies = anomalies(flow, feeds, progress)?;
    let share = |own: u64, all: u64| own.count_ones() as f32 / all.count_ones().max(1) as f32;

    // For each task, the most that it or any suspect before it stands out.
    let mut so_far = vec![0f32; flow.task_count()];
    let mut fold = Fold::new(&flow.sets, 0.0, f32::max);
    let mut suspects = Vec::new();
    for &task in flow.order.sequence().iter().filter(|&&task| feeds[task].wrong != 0) {
        let earlier = flow
            .reads_of(task)
            .map(|read| fold.sum(flow.access(read).past, &|write| so_far[flow.access(write).task]));
        let earlier = earlier.fold(0.0, f32::max);
        let own = anomalies[task];
        so_far[task] = earlier.max(own.weight);
        // An odd input makes odd outputs, but not odd arguments.
        let inherits = if matches!(own.oddity, Some(Oddity::Output { .. })) { 0.7 } else { 0.25 };
        let explained = (earlier / own.weight).min(1.0).powi(4);
        let mut stands_out = own.weight * (1.0 - inherits * explained);
        if singled_out.contains(&task) {
            stands_out = stands_out.max(SINGLED_OUT);
        }

        let wrong = share(feeds[task].wrong, all.wrong);
        let right = share(feeds[task].right, all.right);
        let trail = if wrote[task] {
            Trail::Wrote
        } else if right > 0.0 {
            Trail::Both
        } else if all.right != 0 {
            Trail::WrongOnly
        } else {
            Trail::Wrong
        };
        let exclusive = if trail == Trail::Both { 0.5 * wrong / (wrong + right) } else { 1.0 };
        // One fault that explains every wrong part is likelier than one for each.
        let score = exclusive * (0.6 + 0.4 * wrong) * (BASE + stands_out);
        let oddity = if own.weight >= WORTH_SAYING { own.oddity } else { None };
        suspects.push(Suspect { task, golden: feeds[task].golden as usize, trail, oddity, score });
    }

    // A faulty kernel shows in any of its tasks, so a second task of one kernel adds less than a first of another.
    suspects.sort_by(|a, b| b.score.total_cmp(&a.score));
    let mut listed = HashMap::<_, u32>::new();
    for suspect in &mut suspects {
        let entry = flow.order.task(suspect.task);
        let before = listed.entry((entry.kernels, entry.operator())).or_default();
        suspect.score *= 0.7 + 0.3 / (1 + *before) as f32;
        *before += 1;
    }
    suspects.sort_by(|a, b| b.score.total_cmp(&a.score));
    Ok(suspects)
}
