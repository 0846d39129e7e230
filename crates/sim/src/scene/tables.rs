//! The keys of a scene's tables.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::str::FromStr;
use std::time::Duration;

use argtape_abi::{CoreKind, DType, FuncId, Level, ParseError, Platform, Slot, TaskId};
use argtape_spelling::{Parsed, Size, folded};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::config::EVERY_READ_ONLY_BUFFER;
use crate::{RunOptions, TaskRange, parse_seconds};

/// The tables are read one at a time, since formulas depend on `[run]`, and tasks may be very many.
#[derive(Deserialize)]
#[expect(dead_code, reason = "it only checks the keys")]
pub(super) struct TopTable {
    run: Option<IgnoredAny>,
    kernel: Option<IgnoredAny>,
    buffer: Option<IgnoredAny>,
    task: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RunTable {
    platform: Option<Parsed<Platform>>,
    dump_args: Option<Parsed<LevelOrFlag>>,
    dump_args_payload_func_id: Vec<Parsed<FuncId>>,
    dump_args_payload_kernel: Vec<String>,
    dump_args_payload_slot: Vec<Parsed<Slot>>,
    dump_args_payload_tasks: Option<Parsed<TaskRange>>,
    dump_args_payload_every: Option<NonZeroU64>,
    dump_args_payload_first: Option<NonZeroU64>,
    dump_inputs: bool,
    dump_outputs_before: bool,
    dump_once: Vec<String>,
    pub dump_selective: bool,
    fingerprint: bool,
    budget: Option<Size>,
    keep_last: Option<NonZeroU64>,
    pub ranks: Option<u32>,
    rounds: Option<NonZeroU32>,
    dump_round: Option<u32>,
    runtime_profiling: Option<bool>,
    timeout: Option<Parsed<Seconds>>,
    deadline: Option<Parsed<Seconds>>,
    ring_size: Option<Size>,
    pins: BTreeMap<String, String>,
}

impl From<RunTable> for RunOptions {
    fn from(table: RunTable) -> Self {
        Self {
            platform: table.platform.map(Parsed::value),
            dump_args: table.dump_args.map(|Parsed(LevelOrFlag(level))| level),
            payload_funcs: table.dump_args_payload_func_id.into_iter().map(Parsed::value).collect(),
            payload_kernels: table.dump_args_payload_kernel,
            payload_slots: table.dump_args_payload_slot.into_iter().map(Parsed::value).collect(),
            payload_tasks: table.dump_args_payload_tasks.map(Parsed::value),
            payload_every: table.dump_args_payload_every,
            payload_first: table.dump_args_payload_first,
            dump_inputs: table.dump_inputs,
            dump_outputs_before: table.dump_outputs_before,
            dump_once: table.dump_once.into_iter().filter_map(buffer_taken_once).collect(),
            fingerprint: table.fingerprint,
            budget: table.budget.map(Size::bytes),
            keep_last: table.keep_last,
            rounds: table.rounds,
            ranks: table.ranks,
            dump_round: table.dump_round,
            runtime_profiling: table.runtime_profiling,
            timeout: table.timeout.map(|Parsed(Seconds(time))| time),
            deadline: table.deadline.map(|Parsed(Seconds(time))| time),
            ring_size: table.ring_size.map(Size::bytes),
            pins: table.pins.into_iter().collect(),
            ..Self::default()
        }
    }
}

/// An item of `dump_once` is a buffer's name. As on the command line, the bare flag is every read-only buffer.
fn buffer_taken_once(item: String) -> Option<String> {
    match folded(&item).as_str() {
        "true" => Some(EVERY_READ_ONLY_BUFFER.to_owned()),
        "false" => None,
        _ => Some(item),
    }
}

/// As on the command line, the bare flag is level 1.
struct LevelOrFlag(Level);

impl FromStr for LevelOrFlag {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match folded(text).as_str() {
            "true" => Ok(Self(Level::Partial)),
            "false" => Ok(Self(Level::Off)),
            _ => text.parse().map(Self),
        }
    }
}

struct Seconds(Duration);

impl FromStr for Seconds {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse_seconds(text).map(Self)
    }
}

#[derive(Deserialize)]
pub(super) struct KernelTable<'a> {
    pub id: Parsed<FuncId>,
    #[serde(default)]
    pub name: &'a str,
    #[serde(default)]
    pub core: Core,
    pub source: &'a str,
    #[serde(default)]
    pub cflags: Vec<String>,
    #[serde(default)]
    pub args: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct BufferTable<'a> {
    pub name: &'a str,
    pub dtype: Parsed<DType>,
    pub shape: Vec<u32>,
    pub seed: Option<u64>,
    pub fill: Option<&'a str>,
    pub file: Option<&'a str>,
    pub values: Option<Vec<&'a str>>,
    #[serde(default)]
    pub window: bool,
}

#[derive(Deserialize)]
pub(super) struct TaskTable<'a> {
    #[serde(borrow)]
    pub kernel: Vec<&'a str>,
    pub blocks: Option<u32>,
    pub repeat: Option<u64>,
    #[serde(default)]
    pub dump: bool,
    /// Each is an [`ArgumentTable`].
    #[serde(rename = "args")]
    _args: Option<IgnoredAny>,
    pub after: Option<Vec<Parsed<TaskId>>>,
    #[serde(rename = "ranks")]
    _ranks: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub(super) struct ArgumentTable<'a> {
    pub r#in: Option<&'a str>,
    pub out: Option<&'a str>,
    pub inout: Option<&'a str>,
    pub scalar: Option<&'a str>,
    pub offset: Option<u64>,
    pub shape: Option<Vec<u32>>,
    pub strides: Option<Vec<u32>>,
    pub dtype: Option<Parsed<DType>>,
    #[serde(default)]
    pub dump: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Core {
    Aic,
    #[default]
    Aiv,
}

impl From<Core> for CoreKind {
    fn from(core: Core) -> Self {
        match core {
            Core::Aic => Self::Aic,
            Core::Aiv => Self::Aiv,
        }
    }
}
