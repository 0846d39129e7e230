//! A task is no cause if it may have read other bytes than its records have.

use argtape_model::{Capture, Run};
use argtape_render::reason::Once;

use crate::{Finding, Kind, Result};

/// Why a finding of a wrong or a NaN output may not be its tasks' fault: each reads a buffer that was taken once.
fn doubt(run: &Run, finding: &Finding) -> Result<Option<Once>> {
    if !matches!(finding.kind, Kind::Kernel | Kind::NanOrigin) {
        return Ok(None);
    }
    let mut doubt = None;
    for &task in finding.all_tasks() {
        let Some((slot, buffer)) = run.unconfirmed_input(task)? else { return Ok(None) };
        // A suspect alone lets `check` pass, and the NaN is there whoever made it.
        if finding.kind == Kind::NanOrigin && buffer.changed.is_none() {
            return Ok(None);
        }
        doubt.get_or_insert(Once::Reads { slot, has_changed: buffer.changed.is_some() });
    }
    Ok(doubt)
}

/// Makes suspects of the `findings` that blame tasks for what they made of buffers which were taken once, and which
/// changed or were not checked again.
pub fn doubt_unconfirmed(
    capture: &Capture,
    findings: &mut Vec<Finding>,
    suspects: &mut Vec<Finding>,
) -> Result<()> {
    for run in capture.runs().iter().filter(|run| !run.meta().unconfirmed.is_empty()) {
        for finding in std::mem::take(findings) {
            if finding.place == run.place()
                && let Some(doubt) = doubt(run, &finding)?
            {
                suspects.push(finding.because(doubt));
            } else {
                findings.push(finding);
            }
        }
    }
    Ok(())
}
