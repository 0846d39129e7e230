//! The message for a deadlock between ranks.

use argtape_abi::comm::Event;
use argtape_model::{Meta, text};

use super::fabric::Caller;

/// A deadlock in words. `meta` names the windows.
pub(crate) fn describe(waits: &[(Caller, Event)], meta: &Meta) -> String {
    const SHOWN: usize = 8;
    let mut tasks: Vec<_> = waits.iter().collect();
    tasks.dedup_by_key(|(caller, _)| (caller.rank, caller.task));
    let one = |(caller, wait): &&(Caller, Event)| {
        format!("rank {}, task {}, {}", caller.rank, caller.task, meta.describe_wait(wait))
    };
    let mut parts: Vec<String> = tasks.iter().take(SHOWN).map(one).collect();
    if tasks.len() > SHOWN {
        parts.push(format!("{} more wait", tasks.len() - SHOWN));
    }
    let (waiting, owing) = waits.iter().fold((0u64, 0), |(waiting, owing), (caller, wait)| {
        (waiting | 1 << caller.rank, owing | wait.origin)
    });
    let done: Vec<u32> = (0..u64::BITS).filter(|rank| (owing & !waiting) >> rank & 1 == 1).collect();
    match done.len() {
        0 => {}
        1 => parts.push(format!("rank {} has finished", done[0])),
        _ => parts.push(format!("ranks {} have finished", text::list(done, SHOWN))),
    }
    format!("deadlock: {}", parts.join("; "))
}
