//! A scene's `[run]` table.

use std::num::NonZeroU32;

use argtape_model::text::parse_size;

use super::node::{Node, Parsed};
use crate::{RunOptions, parse_seconds};

const KEYS: &[&str] = &[
    "platform",
    "dump_args",
    "dump_args_payload_func_id",
    "dump_args_payload_kernel",
    "dump_args_payload_slot",
    "dump_args_payload_tasks",
    "dump_args_payload_every",
    "dump_args_payload_first",
    "dump_inputs",
    "dump_outputs_before",
    "dump_selective",
    "fingerprint",
    "budget",
    "keep_last",
    "ranks",
    "rounds",
    "dump_round",
    "runtime_profiling",
    "enable_profiling",
    "timeout",
    "deadline",
    "ring_size",
    "pins",
];

/// The settings, and whether the scene turns selective mode on.
pub(super) fn read(node: &Node) -> Parsed<(RunOptions, bool)> {
    let table = node.table(KEYS)?;
    let flag = |key| Ok(table.get(key, Node::truth)?.unwrap_or(false));
    // As on the command line, the bare flag is level 1.
    let level = |node: &Node| {
        node.truth().map_or_else(
            |_| node.parse(),
            |on| Ok(argtape_abi::Level::from_number(on.into()).unwrap_or_default()),
        )
    };
    let pin = |(name, pin): &(String, Node)| Ok((name.clone(), pin.text()?.to_owned()));
    let options = RunOptions {
        platform: table.get("platform", Node::parse)?,
        dump_args: table.get("dump_args", level)?,
        payload_funcs: table
            .get("dump_args_payload_func_id", |node| node.list(Node::parse))?
            .unwrap_or_default(),
        payload_kernels: table
            .get("dump_args_payload_kernel", |node| node.list(Node::parse))?
            .unwrap_or_default(),
        payload_slots: table
            .get("dump_args_payload_slot", |node| node.list(Node::parse))?
            .unwrap_or_default(),
        payload_tasks: table.get("dump_args_payload_tasks", Node::parse)?,
        payload_every: table.get("dump_args_payload_every", Node::number)?,
        payload_first: table.get("dump_args_payload_first", Node::number)?,
        dump_inputs: flag("dump_inputs")?,
        dump_outputs_before: flag("dump_outputs_before")?,
        fingerprint: flag("fingerprint")?,
        budget: table.get("budget", |node| node.read(parse_size))?,
        keep_last: table.get("keep_last", Node::number)?,
        rounds: table.get("rounds", |node| {
            NonZeroU32::new(node.number()?).ok_or_else(|| node.fault("expected a number above 0"))
        })?,
        ranks: table.get("ranks", |node| {
            let ranks = node.number()?;
            crate::ranks::check_count(ranks).map(|()| ranks).map_err(|why| node.fault(why))
        })?,
        dump_round: table.get("dump_round", Node::number)?,
        runtime_profiling: table.get("runtime_profiling", Node::truth)?,
        enable_profiling: table.get("enable_profiling", Node::truth)?,
        timeout: table.get("timeout", |node| node.read(parse_seconds))?,
        deadline: table.get("deadline", |node| node.read(parse_seconds))?,
        ring_size: table.get("ring_size", |node| node.read(parse_size))?,
        pins: table.get("pins", |node| node.entries()?.iter().map(pin).collect())?.unwrap_or_default(),
        ..RunOptions::default()
    };
    Ok((options, flag("dump_selective")?))
}
