//! The body of a meta chunk: the run's names and settings. The order of fields is the format: only append.

use std::num::NonZeroU64;

use argtape_abi::{CoreKind, DumpConfig, FuncId, Level, Slot, SlotSet, TaskId};
use argtape_model::{BufferInfo, Build, Facts, KernelInfo, Meta, Origin, Unconfirmed, text};
use serde::{Deserialize, Serialize};

use super::entry::{BufferCodes, ViewCodes};
use super::sections::Sections;

/// The tags of a meta chunk's sections.
const FACTS: u64 = 1;
const ORIGIN: u64 = 2;
const STOPPED: u64 = 3;
const UNCONFIRMED: u64 = 4;
const ARGUMENT_NAMES: u64 = 8;

/// Codes are positions in this table.
const ORIGINS: [Origin; 4] = [Origin::Argtape, Origin::Simpler, Origin::Torch, Origin::Msprobe];

/// A buffer, and the start and end of the bytes that changed in it.
type UnconfirmedCodes = (BufferCodes, Option<(u64, u64)>);

#[derive(Serialize, Deserialize)]
pub(crate) struct MetaChunk {
    from_simpler: bool,
    platform: Option<String>,
    rank: Option<u32>,
    ranks: Option<u32>,
    dispatch: Option<u32>,
    config: Option<Config>,
    kernels: Vec<Kernel>,
    /// True for a vector core.
    cores: Vec<bool>,
    pins: Vec<(String, String)>,
    notes: Vec<String>,
    /// How many buffers of earlier meta chunks come before these.
    earlier_buffers: u64,
    buffers: Vec<(String, BufferCodes, ViewCodes)>,
    windows: Vec<(String, BufferCodes, ViewCodes)>,
    sections: Sections,
}

#[derive(Serialize, Deserialize)]
struct Config {
    level: u8,
    funcs: Vec<u16>,
    slots: u64,
    tasks: Option<(u64, u64)>,
    /// 0 for not set, as are `first` and `keep_last`.
    every: u64,
    first: u64,
    run_inputs: bool,
    outputs_before: bool,
    fingerprint: bool,
    budget: Option<u64>,
    keep_last: u64,
}

#[derive(Serialize, Deserialize)]
struct Kernel {
    func: u16,
    name: Option<String>,
    vector_core: Option<bool>,
    /// Hash, compiler, version and flags.
    build: [Option<String>; 4],
}

fn core_kind(vector: bool) -> CoreKind {
    if vector { CoreKind::Aiv } else { CoreKind::Aic }
}

/// The facts in the order of the format. A new one is appended, and earlier tapes get the default of their source.
fn fact_fields(facts: &mut Facts) -> impl Iterator<Item = &mut bool> {
    [
        &mut facts.roles_are_reliable,
        &mut facts.lists_write_after_read,
        &mut facts.lists_every_task,
        &mut facts.is_written_as_it_runs,
        &mut facts.is_subset,
        &mut facts.lists_last_tasks,
        &mut facts.ended_in_a_hang,
        &mut facts.shows_every_move,
        &mut facts.has_every_rank,
        &mut facts.only_tasks_write,
    ]
    .into_iter()
}

impl Config {
    fn of(config: &DumpConfig) -> Self {
        let selector =
            if let Level::Hybrid(selector) = &config.level { selector.clone() } else { Default::default() };
        let number = |value: Option<NonZeroU64>| value.map_or(0, NonZeroU64::get);
        Self {
            level: config.level.number(),
            funcs: selector.funcs.iter().map(FuncId::get).collect(),
            slots: selector.slots.bits(),
            tasks: selector.tasks.map(|tasks| (tasks.start().0, tasks.end().0)),
            every: number(selector.every),
            first: number(selector.first),
            run_inputs: selector.run_inputs,
            outputs_before: config.outputs_before,
            fingerprint: config.fingerprint,
            budget: config.budget,
            keep_last: number(config.keep_last),
        }
    }

    fn config(self) -> Option<DumpConfig> {
        let mut config = DumpConfig::from(Level::from_number(self.level)?);
        if let Level::Hybrid(selector) = &mut config.level {
            selector.funcs = self.funcs.into_iter().filter_map(|func| FuncId::new(func.into())).collect();
            selector.slots = SlotSet::from_bits(self.slots);
            selector.tasks = self.tasks.map(|(first, last)| TaskId(first)..=TaskId(last));
            selector.every = NonZeroU64::new(self.every);
            selector.first = NonZeroU64::new(self.first);
            selector.run_inputs = self.run_inputs;
        }
        config.outputs_before = self.outputs_before;
        config.fingerprint = self.fingerprint;
        config.budget = self.budget;
        config.keep_last = NonZeroU64::new(self.keep_last);
        Some(config)
    }
}

impl MetaChunk {
    /// All of `meta` but its first `earlier_buffers` buffers.
    pub fn of(meta: &Meta, earlier_buffers: usize) -> Self {
        let kernel = |(func, info): (&FuncId, &KernelInfo)| {
            let Build { hash, compiler, version, flags, .. } = info.build.clone();
            let vector_core = info.core.map(|core| core == CoreKind::Aiv);
            let build = [hash, compiler, version, flags];
            Kernel { func: func.get(), name: info.name.clone(), vector_core, build }
        };
        let buffer =
            |info: &BufferInfo| (text::name(&info.name), info.buffer.into(), ViewCodes::of(&info.view));
        let mut sections = Sections::default();
        let mut facts = meta.facts;
        sections.add(FACTS, &fact_fields(&mut facts).map(|fact| *fact).collect::<Vec<bool>>());
        sections.add(ORIGIN, &ORIGINS.iter().position(|&origin| origin == meta.origin).unwrap_or_default());
        if let Some(why) = &meta.stopped {
            sections.add(STOPPED, why);
        }
        let mut names = Vec::new();
        for (func, info) in &meta.kernels {
            names.extend(info.arguments.iter().map(|(slot, name)| (func.get(), slot.get(), name)));
        }
        if !names.is_empty() {
            sections.add(ARGUMENT_NAMES, &names);
        }
        if !meta.unconfirmed.is_empty() {
            let codes = |it: &Unconfirmed| {
                (it.buffer.into(), it.changed.clone().map(|bytes| (bytes.start, bytes.end)))
            };
            sections.add(UNCONFIRMED, &meta.unconfirmed.iter().map(codes).collect::<Vec<UnconfirmedCodes>>());
        }
        Self {
            sections,
            from_simpler: meta.origin == Origin::Simpler,
            platform: meta.platform.clone(),
            rank: meta.rank,
            ranks: meta.ranks,
            dispatch: meta.dispatch,
            config: meta.config.as_ref().map(Config::of),
            kernels: meta.kernels.iter().map(kernel).collect(),
            cores: meta.cores.iter().map(|&core| core == CoreKind::Aiv).collect(),
            pins: meta.pins.clone().into_iter().collect(),
            notes: meta.notes.clone(),
            earlier_buffers: earlier_buffers as u64,
            buffers: meta.buffers.iter().skip(earlier_buffers).map(buffer).collect(),
            windows: meta.windows.iter().map(buffer).collect(),
        }
    }

    fn facts(&self) -> Facts {
        let mut facts = if self.from_simpler { Facts::DUMPED } else { Facts::RECORDED };
        let Some(stated) = self.sections.get::<Vec<bool>>(FACTS) else {
            // Version 1 has no facts, and its packs are known by a note.
            facts.is_subset = self.notes.iter().any(|note| note.starts_with("a pack of "));
            return facts;
        };
        fact_fields(&mut facts).zip(stated).for_each(|(fact, stated)| *fact = stated);
        facts
    }

    fn origin(&self) -> Origin {
        match self.sections.get::<usize>(ORIGIN) {
            Some(code) => ORIGINS.get(code).copied().unwrap_or_default(),
            None if self.from_simpler => Origin::Simpler,
            None => Origin::Argtape,
        }
    }

    /// Replaces `meta`, but for the buffers that this chunk builds on. The strings are not yet safe.
    pub fn apply(self, meta: &mut Meta) {
        let facts = self.facts();
        let origin = self.origin();
        let kernel = |kernel: Kernel| {
            let mut info = KernelInfo::default();
            info.name = kernel.name;
            info.core = kernel.vector_core.map(core_kind);
            [info.build.hash, info.build.compiler, info.build.version, info.build.flags] = kernel.build;
            Some((FuncId::new(kernel.func.into())?, info))
        };
        let mut buffers = std::mem::take(&mut meta.buffers);
        buffers.truncate(usize::try_from(self.earlier_buffers).unwrap_or(usize::MAX));
        let named = |(name, buffer, view): (String, BufferCodes, ViewCodes)| {
            Some(BufferInfo::new(name, buffer.into(), view.view()?))
        };
        buffers.extend(self.buffers.into_iter().filter_map(named));
        let mut notes = self.notes;
        let stopped = self.sections.get(STOPPED).or_else(|| take_stop(&mut notes));
        meta.facts = facts;
        meta.origin = origin;
        meta.platform = self.platform;
        meta.rank = self.rank;
        meta.ranks = self.ranks;
        meta.dispatch = self.dispatch;
        meta.config = self.config.and_then(Config::config);
        meta.kernels = self.kernels.into_iter().filter_map(kernel).collect();
        for (func, slot, name) in
            self.sections.get::<Vec<(u64, u64, String)>>(ARGUMENT_NAMES).unwrap_or_default()
        {
            let kernel = FuncId::new(func).and_then(|func| meta.kernels.get_mut(&func));
            if let Some((kernel, slot)) = kernel.zip(Slot::new(slot)) {
                kernel.arguments.insert(slot, name);
            }
        }
        meta.buffers = buffers;
        meta.windows = self.windows.into_iter().map_while(named).collect();
        meta.cores = self.cores.into_iter().map(core_kind).collect();
        meta.pins = self.pins.into_iter().collect();
        meta.notes = notes;
        meta.stopped = stopped;
        let unconfirmed = self.sections.get::<Vec<UnconfirmedCodes>>(UNCONFIRMED).into_iter().flatten();
        meta.unconfirmed = unconfirmed
            .map(|(buffer, changed)| Unconfirmed::new(buffer.into(), changed.map(|(start, end)| start..end)))
            .collect();
    }
}

/// Format 1 tells in a note why its run stopped.
fn take_stop(notes: &mut Vec<String>) -> Option<String> {
    const LEAD: &str = "the run stopped: ";
    let at = notes.iter().position(|note| note.starts_with(LEAD))?;
    Some(notes.remove(at).split_off(LEAD.len()))
}
