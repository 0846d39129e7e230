//! The swimlane sidecar: when and where each task ran.

use std::collections::HashMap;
use std::path::Path;

use argtape_abi::{CoreKind, TaskId};
use argtape_model::{Error, Result, Span, Timing};
use serde::Deserialize;

use super::fields::{Number, Short};
use super::json::{Fault, Json};

#[derive(Debug, Default)]
pub(super) struct Swimlane {
    pub(super) cores: Vec<CoreKind>,
    pub(super) timings: HashMap<TaskId, Timing>,
}

#[derive(Default, Deserialize)]
struct Metadata {
    clock_freq_hz: Number,
    #[serde(default)]
    core_types: Vec<String>,
    #[serde(default)]
    core_to_thread: Vec<i64>,
}

/// The first `N` columns of a row. Later writers add more.
fn columns<const N: usize>(json: &mut Json) -> Result<[u64; N], Fault> {
    let row: Short<Number, N> = json.value()?;
    let numbers: [Number; N] =
        row.kept().try_into().map_err(|_| Fault::Malformed(format!("a row has fewer than {N} columns")))?;
    Ok(numbers.map(|number| number.0))
}

/// When a scheduler dispatched a call and when it saw it finish, by core and register value.
fn read_handovers(json: &mut Json, handovers: &mut HashMap<(u64, u64), (u64, u64)>) -> Result<(), Fault> {
    json.array(|json| {
        let [core, register, dispatch, finish] = columns(json)?;
        handovers.insert((core, register), (dispatch, finish));
        Ok(())
    })
}

impl Swimlane {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut metadata = Metadata::default();
        let mut calls = Vec::new();
        let mut handovers = HashMap::new();
        Json::read_file(path, |json, key| match key {
            "metadata" => json.record().map(|read| metadata = read),
            "aicore_tasks" => json.array(|json| columns::<5>(json).map(|row| calls.push(row))),
            "aicpu_tasks" => read_handovers(json, &mut handovers),
            "scheduler_tasks" if json.peek()? == b'{' => json.object(|json, key| match key {
                "records" => read_handovers(json, &mut handovers),
                _ => json.skip(),
            }),
            _ => json.skip(),
        })?;
        let Number(hertz @ 1..) = metadata.clock_freq_hz else {
            return Err(Error::invalid(path, "it gives no `clock_freq_hz`, so its layout is not known"));
        };
        let nanoseconds = |cycles: u64| {
            u64::try_from(u128::from(cycles) * 1_000_000_000 / u128::from(hertz)).unwrap_or(u64::MAX)
        };

        let mut timings = HashMap::<TaskId, Timing>::new();
        for [core, task, register, start, end] in calls {
            // A core that never finished the call leaves its end at zero.
            if end < start {
                continue;
            }
            let Ok(index) = u16::try_from(core) else { continue };
            let timing = timings.entry(TaskId(task)).or_default();
            if timing.spans.is_empty() {
                timing.spans.reserve_exact(1);
            }
            timing.spans.push(Span::new(index, nanoseconds(start), nanoseconds(end)));
            let Some(&(dispatch, finish)) = handovers.get(&(core, register)) else { continue };
            let dispatch = nanoseconds(dispatch);
            if timing.dispatch.is_none_or(|earliest| dispatch < earliest) {
                timing.dispatch = Some(dispatch);
                let thread = metadata.core_to_thread.get(usize::from(index));
                timing.scheduler = thread.and_then(|&thread| thread.try_into().ok());
            }
            timing.finish = timing.finish.max(Some(nanoseconds(finish)));
        }
        let kind = |name: &String| match name.to_ascii_lowercase().as_str() {
            "aic" => Some(CoreKind::Aic),
            "aiv" => Some(CoreKind::Aiv),
            _ => None,
        };
        Ok(Self { cores: metadata.core_types.iter().map_while(kind).collect(), timings })
    }
}
