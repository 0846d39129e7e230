//! A selection as the flags that make it, and the flags that would capture what it left out.

use std::collections::BTreeSet;

use argtape_abi::{DumpConfig, FuncId, Level};
use argtape_model::{Counts, Coverage, PayloadState, Record, Result, Run, Summary, text};

pub(super) fn flags(config: &DumpConfig) -> String {
    let mut flags = vec![format!("--dump-args {}", config.level.name())];
    if let Level::Hybrid(selector) = &config.level {
        flags.extend(selector.funcs.iter().map(|func| format!("--dump-args-payload-func-id {func}")));
        flags.extend(selector.slots.iter().map(|slot| format!("--dump-args-payload-slot {slot}")));
        if let Some(ids) = &selector.tasks {
            flags.push(format!("--dump-args-payload-tasks {}..{}", ids.start().0, ids.end().0));
        }
        flags.extend(selector.every.map(|every| format!("--dump-args-payload-every {every}")));
        flags.extend(selector.first.map(|first| format!("--dump-args-payload-first {first}")));
        if selector.run_inputs {
            flags.push("--dump-inputs".into());
        }
    }
    if config.outputs_before {
        flags.push("--dump-outputs-before".into());
    }
    if config.fingerprint {
        flags.push("--fingerprint".into());
    }
    flags.extend(config.budget.map(|budget| format!("--budget {budget}")));
    flags.extend(config.keep_last.map(|tasks| format!("--keep-last {tasks}")));
    flags.join(" ")
}

pub(super) fn advice_for_the_rest(run: &Run, counts: &Counts) -> Result<Option<String>> {
    if counts.replayable() >= counts.tasks {
        return Ok(None);
    }
    if run.meta().facts.is_selected_by_signatures {
        return rest_of_a_dump(run).map(Some);
    }
    Ok(rest_of_a_tape(run.summary(), counts))
}

/// A full dump of a model holds each weight once for every task that reads it, so it is never advised without its size.
/// simpler's flag takes a number, whose meaning differs between its releases, so levels go by their names.
fn rest_of_a_dump(run: &Run) -> Result<String> {
    let mut full_bytes = 0u64;
    let mut with_addresses = 0;
    let mut lacks_arguments = false;
    let mut lacks_bytes = false;
    for task in run.tasks()?.iter() {
        let records = run.records(task.id)?;
        let sizes = records.iter().filter_map(Record::tensor).map(|tensor| tensor.view.bytes());
        full_bytes = sizes.fold(full_bytes, u64::saturating_add);
        let coverage = Coverage::of(&records);
        if coverage.takes_address() {
            with_addresses += 1;
        } else if !coverage.is_replayable(task) {
            let has_arguments = coverage.has_arguments(task);
            lacks_arguments |= !has_arguments;
            lacks_bytes |= has_arguments;
        }
    }
    let summary = run.summary();
    let full = format!("simpler's level `full`, which writes {}", text::size(full_bytes));
    let mut advice = Vec::new();
    match summary.meta.config.as_ref().map(|config| &config.level) {
        _ if !lacks_arguments && !lacks_bytes => {}
        Some(Level::Off | Level::Partial) => advice.push(
            "dump again at simpler's level `hybrid`, which describes every argument, and give replay the weights with --inputs".into(),
        ),
        _ if summary.lost.any() || !summary.damage.is_empty() => {
            advice.push(format!("dump again: this dump has lost parts; all of it takes {} or more", text::size(full_bytes)));
        }
        Some(Level::Hybrid(_)) if lacks_bytes => {
            advice.push(format!("give replay the weights with --inputs, or dump again at {full}"));
        }
        _ => advice.push("declare every argument in the kernels' signatures, and dump again".into()),
    }
    if with_addresses > 0 {
        let tasks = text::count(with_addresses, "task");
        advice.push(format!(
            "a scalar of {tasks} looks like a device address, and no dump has the memory behind one"
        ));
    }
    Ok(advice.join("; "))
}

fn rest_of_a_tape(summary: &Summary, counts: &Counts) -> Option<String> {
    let config = summary.meta.config.clone().unwrap_or_default();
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
