//! Moves the blame for a NaN to the overflow that it came from.

use argtape_abi::Stage;
use argtape_numeric::Stats;
use argtape_render::reason::Nan;
use argtape_render::{Finding, Kind, Reason};

use crate::Result;
use crate::flows::Flows;

/// Masks are filled with minus infinity on purpose, and a kernel must cope with that. None is expected to cope with
/// plus infinity, so then the fault is where that was born.
pub(crate) fn trace(finding: &mut Finding, flows: &Flows) -> Result<()> {
    let Reason::Nan(Nan::Made { inf: Some(origin), .. }) = &finding.reason else { return Ok(()) };
    let Some((flow, reader)) = flows.at(finding.place).zip(finding.site()) else { return Ok(()) };
    if origin.task == reader.task {
        return Ok(());
    }
    let Some(task) = flow.order.position(origin.task) else { return Ok(()) };
    for write in flow.writes_of(task) {
        let Some(bytes) = flow.recorded(write, Stage::After)? else { continue };
        if Stats::of(flow.view(write).dtype(), &bytes).positive_inf() > 0 {
            let slot = flow.access(write).slot;
            let overflow = Finding::new(Kind::NanOrigin, Nan::Overflowed(slot, reader.clone()));
            *finding = overflow.at(origin.clone(), Some(slot), Some(Stage::After)).because(&finding.message);
            break;
        }
    }
    Ok(())
}
