//! A selection as the flags that make it, and the flags that would capture what it left out.

use std::collections::BTreeSet;

use argtape_abi::{DumpConfig, FuncId, Level};
use argtape_model::{Counts, Origin, PayloadState, Summary};

pub(super) fn flags(config: &DumpConfig) -> String {
    let mut flags = vec![format!("--dump-args {}", config.level.name())];
    if let Level::Hybrid(selector) = &config.level {
        flags.extend(selector.funcs.iter().map(|func| format!("--dump-args-payload-func-id {func}")));
        flags.extend(selector.slots.iter().map(|slot| format!("--dump-args-payload-slot {slot}")));
        flags.extend(
            selector
                .tasks
                .as_ref()
                .map(|ids| format!("--dump-args-payload-tasks {}..{}", ids.start().0, ids.end().0)),
        );
        flags.extend(selector.every.map(|every| format!("--dump-args-payload-every {every}")));
        flags.extend(selector.first.map(|first| format!("--dump-args-payload-first {first}")));
        flags.extend(selector.run_inputs.then(|| "--dump-inputs".into()));
    }
    flags.extend(config.outputs_before.then(|| "--dump-outputs-before".into()));
    flags.extend(config.fingerprint.then(|| "--fingerprint".into()));
    flags.extend(config.budget.map(|budget| format!("--budget {budget}")));
    flags.extend(config.keep_last.map(|tasks| format!("--keep-last {tasks}")));
    flags.join(" ")
}

pub(super) fn the_rest(summary: &Summary, counts: &Counts) -> Option<String> {
    if counts.replayable() >= counts.tasks {
        return None;
    }
    let config = summary.meta.config.clone().unwrap_or_default();
    if summary.meta.origin == Origin::Simpler {
        return Some(match config.level {
            Level::Full if !summary.lost.any() && summary.damage.is_empty() => {
                "declare every argument in the kernels' signatures, and dump again".into()
            }
            _ => "dump again with simpler's --dump-args full".into(),
        });
    }
    let lacking = counts.kernels.iter().filter(|(_, n)| n.replayable < n.tasks);
    let funcs: BTreeSet<FuncId> = lacking.filter_map(|(kernels, _)| kernels.funcs().next()).collect();
    let mut advice = Vec::new();
    if config.level != Level::Full && !funcs.is_empty() {
        let funcs = funcs.iter().map(|func| format!(" --dump-args-payload-func-id {func}"));
        advice.push(format!("with --dump-args hybrid{}", funcs.collect::<String>()));
    }
    if config.budget.is_some() && counts.payloads(PayloadState::Fingerprint) > 0 {
        advice.push("with a larger --budget".into());
    }
    if counts.payloads(PayloadState::Evicted) > 0 {
        advice.push("without --keep-last".into());
    }
    if summary.lost.any() && !summary.waited.is_zero() {
        advice.push("with a longer --deadline".into());
    }
    (!advice.is_empty()).then(|| format!("run again {}", advice.join(", and ")))
}
