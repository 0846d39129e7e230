//! One rule of a steering file: its keys, and the decisions that it changes.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use argtape_abi::{FuncId, MAX_SLOTS, Slot, TaskId};
use argtape_spelling::{Fault, Node, Parsed, Size};
use serde::Deserialize;

use crate::{Point, Request, Site};

#[derive(Debug)]
pub(crate) struct Rule {
    /// Its keys, as the file has them.
    pub text: String,
    pub has_fired: AtomicBool,
    point: Point,
    keys: Keys,
    /// How many requests and how many outcomes have matched.
    requests: AtomicU64,
    outcomes: AtomicU64,
}

#[derive(Debug, Deserialize)]
struct Keys {
    at: Option<At>,
    task: Option<Parsed<TaskId>>,
    func: Option<Parsed<FuncId>>,
    slot: Option<Parsed<Slot>>,
    buffer: Option<String>,
    /// Counts from 1, among the decisions that match the other keys.
    nth: Option<NonZeroU64>,
    min_bytes: Option<Size>,
    #[serde(default)]
    fail: bool,
    offset: Option<Size>,
    align: Option<Size>,
    bytes: Option<Size>,
    alias: Option<Parsed<Slot>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum At {
    Arena,
    Alloc,
    Placement,
}

impl Keys {
    fn changes_request(&self) -> bool {
        self.bytes.or(self.align).or(self.offset).is_some() || self.alias.is_some()
    }
}

impl Rule {
    pub fn read(node: &Node) -> Result<Self, Fault> {
        let keys: Keys = node.read()?;
        let point = match keys.at {
            Some(At::Arena) => Point::Arena,
            Some(At::Alloc) => Point::Alloc,
            Some(At::Placement) => Point::Placement,
            None => return Err(node.fault("it needs at = \"arena\", \"alloc\" or \"placement\"")),
        };
        let mut entries = Vec::new();
        for (key, value) in node.entries()? {
            entries.push(format!("{} = {}", key.trim(), value.read::<&str>()?.escape_debug()));
        }
        if keys.slot.iter().chain(&keys.alias).any(|slot| slot.value().index() >= MAX_SLOTS) {
            return Err(node.fault(format_args!("expected a slot from 0 to {}", MAX_SLOTS - 1)));
        }
        if keys.align.is_some_and(|align| !align.bytes().is_power_of_two()) {
            return Err(node.fault_at("align", "expected a power of two"));
        }
        if keys.alias.is_some() && point != Point::Placement {
            return Err(node.fault("alias applies only at = \"placement\""));
        }
        if !keys.fail && !keys.changes_request() {
            return Err(node.fault("it changes nothing; give fail = true, offset, align, bytes or alias"));
        }
        let text = entries.join(", ");
        Ok(Self { text, has_fired: false.into(), point, keys, requests: 0.into(), outcomes: 0.into() })
    }

    /// Changes `request` if the rule matches what was `asked`, before any rule changed it.
    pub fn change(&self, site: &Site<'_>, asked: &Request, request: &mut Request) {
        let keys = &self.keys;
        if keys.changes_request() && self.fires(site, asked, &self.requests) {
            request.bytes = keys.bytes.map_or(request.bytes, Size::bytes);
            request.align = keys.align.map_or(request.align, Size::bytes);
            request.offset = keys.offset.map_or(request.offset, Size::bytes);
            request.alias = keys.alias.map(Parsed::value).or(request.alias);
        }
    }

    pub fn refuses(&self, site: &Site<'_>, request: &Request) -> bool {
        self.keys.fail && self.fires(site, request, &self.outcomes)
    }

    fn fires(&self, site: &Site<'_>, request: &Request, matched: &AtomicU64) -> bool {
        let keys = &self.keys;
        let fires = self.point == site.point
            && keys.task.is_none_or(|task| site.task == Some(task.value()))
            && keys.func.is_none_or(|func| site.lanes.funcs().any(|runs| runs == func.value()))
            && keys.slot.is_none_or(|slot| site.slot == Some(slot.value()))
            && keys.buffer.as_deref().is_none_or(|name| site.buffer == Some(name))
            && keys.min_bytes.is_none_or(|least| request.bytes >= least.bytes())
            && keys.nth.is_none_or(|nth| matched.fetch_add(1, Relaxed) + 1 == nth.get());
        if fires {
            self.has_fired.store(true, Relaxed);
        }
        fires
    }
}
