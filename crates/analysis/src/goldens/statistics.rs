//! Measures of what a task wrote.

use argtape_abi::{Slot, Stage};
use argtape_flow::{AccessIx, Flow, Seen, TaskIx, payloads};
use argtape_numeric::decoded;
use argtape_render::reason::sibling::Statistic;

use crate::Result;

/// How much of each output is measured.
const BYTES: u64 = 256 << 10;

/// Of an in-out, only the values that the task changed count: the rest may be junk. A slot that it shares with a
/// group holds its siblings' work too, and is left out.
pub(super) fn statistics(flow: &Flow, task: TaskIx) -> Result<Vec<(Slot, Statistic, f64)>> {
    let mut found = Vec::new();
    for write in flow.writes_of(task) {
        let access = flow.access(write);
        if access.seen == Seen::Shared {
            continue;
        }
        let Some(mut values) = start_of(flow, write, Stage::After)?.filter(|values| !values.is_empty())
        else {
            continue;
        };
        if access.role.reads() {
            let Some(before) = start_of(flow, write, Stage::Before)? else { continue };
            let all = values.len();
            let mut old = before.into_iter();
            values.retain(|value| old.next().is_none_or(|old| old.to_bits() != value.to_bits()));
            found.push((access.slot, Statistic::Changed, values.len() as f64 / all as f64));
        }
        if values.is_empty() {
            continue;
        }
        let share = |test: fn(f64) -> bool| {
            values.iter().filter(|&&value| test(value)).count() as f64 / values.len() as f64
        };
        found.push((access.slot, Statistic::NonFinite, share(|value| !value.is_finite())));
        found.push((access.slot, Statistic::Zeros, share(|value| value == 0.0)));
        found.push((access.slot, Statistic::Negative, share(|value| value < 0.0)));
        values.retain(|value| value.is_normal());
        let size = (values.iter().map(|value| value * value).sum::<f64>() / values.len() as f64).sqrt();
        if size.is_normal() {
            found.push((access.slot, Statistic::Size, size));
        }
    }
    Ok(found)
}

fn start_of(flow: &Flow, access: AccessIx, stage: Stage) -> Result<Option<Vec<f64>>> {
    let Some(stored) = flow.stored(access, stage)? else { return Ok(None) };
    Ok(payloads::window(&flow.run, &stored, 0, BYTES)?
        .map(|bytes| decoded(flow.view(access).dtype(), &bytes)))
}
