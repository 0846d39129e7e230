//! The steering file.

use std::num::NonZeroU64;
use std::path::Path;

use argtape_abi::{FuncId, MAX_SLOTS, Slot, TaskId};
use argtape_spelling::{Fault, Node, Parsed, Size};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Point;
use crate::rule::Rule;

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    rule: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct RuleTable {
    at: Option<At>,
    task: Option<Parsed<TaskId>>,
    func: Option<Parsed<FuncId>>,
    slot: Option<Parsed<Slot>>,
    buffer: Option<String>,
    nth: Option<NonZeroU64>,
    min_bytes: Option<Size>,
    #[serde(default)]
    fail: bool,
    offset: Option<Size>,
    align: Option<Size>,
    bytes: Option<Size>,
    alias: Option<Parsed<Slot>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum At {
    Arena,
    Alloc,
    Placement,
}

pub(crate) fn parse(text: &str, path: &Path) -> Result<Vec<Rule>, Fault> {
    let file = argtape_spelling::parse(text, path)?;
    if file.read::<File>()?.rule.is_empty() {
        return Err(file.fault("it holds no [[rule]]"));
    }
    let numbered = (1..).zip(file.items_at("rule"));
    numbered
        .map(|(number, node)| rule(node).map_err(|fault| fault.within(format_args!("rule {number}"))))
        .collect()
}

fn rule(node: &Node) -> Result<Rule, Fault> {
    let table: RuleTable = node.read()?;
    let at = match table.at {
        Some(At::Arena) => Point::Arena,
        Some(At::Alloc) => Point::Alloc,
        Some(At::Placement) => Point::Placement,
        None => return Err(node.fault("it needs at = \"arena\", \"alloc\" or \"placement\"")),
    };
    let mut keys = Vec::new();
    for (key, value) in node.entries()? {
        keys.push(format!("{} = {}", key.trim(), value.read::<&str>()?.escape_debug()));
    }
    let rule = Rule {
        text: keys.join(", "),
        at,
        task: table.task.map(Parsed::value),
        func: table.func.map(Parsed::value),
        slot: table.slot.map(Parsed::value),
        buffer: table.buffer,
        min_bytes: table.min_bytes.map_or(0, Size::bytes),
        nth: table.nth.map(NonZeroU64::get),
        bytes: table.bytes.map(Size::bytes),
        align: table.align.map(Size::bytes),
        offset: table.offset.map(Size::bytes),
        alias: table.alias.map(Parsed::value),
        fail: table.fail,
        seen: Default::default(),
    };
    if rule.slot.max(rule.alias).is_some_and(|slot| slot.index() >= MAX_SLOTS) {
        return Err(node.fault(format_args!("expected a slot from 0 to {}", MAX_SLOTS - 1)));
    }
    if rule.align.is_some_and(|align| !align.is_power_of_two()) {
        return Err(node.fault_at("align", "expected a power of two"));
    }
    if rule.alias.is_some() && at != Point::Placement {
        return Err(node.fault("alias applies only at = \"placement\""));
    }
    if !rule.fail && !rule.changes_request() {
        return Err(node.fault("it changes nothing; give fail = true, offset, align, bytes or alias"));
    }
    Ok(rule)
}
