//! A kernel is not to blame for a result if it may have read other bytes than its records have.

use argtape_model::Capture;
use argtape_render::reason::Once;
use argtape_render::reason::replay::Ground;

use crate::review::rests_on_records;
use crate::ruling::Ruling;
use crate::{Report, Result};

/// Takes back the verdicts on values of tasks that read a buffer which was taken once, and which changed or was not
/// checked again. In a chain, those that then get other inputs are not judged either.
pub(crate) fn excuse(capture: &Capture, report: &mut Report) -> Result<()> {
    for run in capture.runs().iter().filter(|run| !run.meta().unconfirmed.is_empty()) {
        let mut has_parted = false;
        let wrong = report.tasks.iter_mut().filter(|task| task.place == run.place() && task.verdict.is_bad());
        for task in wrong.filter(|task| rests_on_records(task.grounds.first())) {
            let inherited = task.grounds.0.iter().find(|ground| matches!(ground, Ground::InputDiffers(_)));
            let doubt = match (run.unconfirmed_input(task.task)?, inherited) {
                (Some((slot, buffer)), _) => {
                    let reads = Once::Reads { slot, has_changed: buffer.changed.is_some() };
                    Ruling::lacking(Some(slot), Ground::TakenOnce(reads)).over(task.ruling())
                }
                (None, Some(ground)) if has_parted => Ruling::lacking(task.slot, ground.clone()),
                (None, _) => continue,
            };
            task.set(doubt);
            has_parted = true;
        }
    }
    Ok(())
}
