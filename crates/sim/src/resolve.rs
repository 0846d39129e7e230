//! The config that a user's flags and a scene's `[run]` table make together.

use std::path::Path;

use argtape_abi::{Level, Selector};
use argtape_host::{Launched, tape_path};

use crate::config::check_rank_count;
use crate::{Error, Result, RunConfig, RunOptions, Scene};

fn either<T: Clone>(first: Vec<T>, second: &[T]) -> Vec<T> {
    if first.is_empty() { second.to_vec() } else { first }
}

impl RunOptions {
    /// The config for running `scene` with these flags over its own `[run]` table, and what to warn of.
    pub fn resolve(self, scene: &Scene) -> Result<(RunConfig, Vec<String>)> {
        let mut warnings = Vec::new();
        let options = self.over(&scene.options);

        let defaults = RunConfig::default();
        let mut config = RunConfig {
            platform: options.platform.unwrap_or_default(),
            force: options.force,
            dump_once: options.dump_once.clone(),
            runtime_profiling: options.runtime_profiling.unwrap_or(false),
            rounds: options.rounds.unwrap_or(defaults.rounds),
            dump_round: options.dump_round,
            timeout: options.timeout,
            pins: options.pins.iter().cloned().collect(),
            ring_bytes: options.ring_size.unwrap_or(defaults.ring_bytes),
            deadline: options.deadline.unwrap_or(defaults.deadline),
            ..defaults
        };
        config.dump.level = options.level(scene, config.repeats_without_dump(), &mut warnings)?;
        config.dump.outputs_before = options.dump_outputs_before;
        config.dump.fingerprint = options.fingerprint;
        config.dump.budget = options.budget;
        config.dump.keep_last = options.keep_last;
        if config.dump.level == Level::Off && config.dump != Level::Off.into() {
            warnings.push("dumping is off, so --fingerprint, --budget, --keep-last and --dump-outputs-before do nothing; add -o TAPE".into());
        }
        if config.dump.level == Level::Off && !config.dump_once.is_empty() {
            warnings.push("dumping is off, so --dump-once does nothing; add -o TAPE".into());
        }
        options.place(scene, &mut config)?;
        Ok((config, warnings))
    }

    /// Sets the rank, the number of ranks, and the tape that follows from them.
    fn place(self, scene: &Scene, config: &mut RunConfig) -> Result<()> {
        let launched = Launched::from_env();
        let size = launched.and_then(|launched| launched.ranks);
        let has_peers = launched.is_some_and(|launched| launched.has_peers);
        // The scene's own number gives way to a launcher that has started several processes.
        let simulated =
            if self.rank.is_some() || has_peers { self.ranks } else { self.ranks.or(scene.options.ranks) };
        if let Some(ranks) = simulated {
            check_rank_count(ranks)?;
            if self.rank.is_some() {
                return Err(Error::Invalid(
                    "--ranks runs every rank and --rank one alone; give one of them".into(),
                ));
            }
            config.ranks = simulated;
        } else {
            config.rank = self.rank.or(launched.map(|launched| launched.rank));
            config.ranks = size.or(scene.options.ranks).filter(|&ranks| config.rank < Some(ranks));
        }
        let records = config.dump.level != Level::Off || config.runtime_profiling;
        let beside_scene =
            || Path::new(scene.path().file_stem().unwrap_or("run".as_ref())).with_added_extension("tape");
        config.tape = self.output.or_else(|| records.then(beside_scene)).map(|output| match launched {
            _ if simulated.is_some() => output,
            Some(launched) if self.rank.is_none() => launched.tape_path(&output, config.ranks),
            _ => tape_path(&output, config.rank, config.ranks),
        });
        Ok(())
    }

    fn over(self, scene: &Self) -> Self {
        // A flag that leaves level 3 leaves the scene's selectors behind too.
        let unset = Self::default();
        let selectors =
            if self.dump_args.as_ref().is_some_and(|level| level.number() != 3) { &unset } else { scene };
        let kernels =
            if self.payload_funcs.is_empty() && self.payload_kernels.is_empty() { selectors } else { &unset };
        Self {
            platform: self.platform.or(scene.platform),
            dump_args: self.dump_args.or(scene.dump_args.clone()),
            payload_funcs: either(self.payload_funcs, &kernels.payload_funcs),
            payload_kernels: either(self.payload_kernels, &kernels.payload_kernels),
            payload_slots: either(self.payload_slots, &selectors.payload_slots),
            payload_tasks: self.payload_tasks.or(selectors.payload_tasks.clone()),
            payload_every: self.payload_every.or(selectors.payload_every),
            payload_first: self.payload_first.or(selectors.payload_first),
            dump_inputs: self.dump_inputs || selectors.dump_inputs,
            dump_outputs_before: self.dump_outputs_before || scene.dump_outputs_before,
            dump_once: either(self.dump_once, &scene.dump_once),
            fingerprint: self.fingerprint || scene.fingerprint,
            budget: self.budget.or(scene.budget),
            keep_last: self.keep_last.or(scene.keep_last),
            rounds: self.rounds.or(scene.rounds),
            dump_round: self.dump_round.or(scene.dump_round),
            runtime_profiling: self.runtime_profiling.or(scene.runtime_profiling),
            timeout: self.timeout.or(scene.timeout),
            deadline: self.deadline.or(scene.deadline),
            ring_size: self.ring_size.or(scene.ring_size),
            pins: [&scene.pins[..], &self.pins].concat(),
            ..self
        }
    }

    /// The first selector that is set, as its flag.
    fn any_selector(&self) -> Option<&'static str> {
        let selectors = [
            ("--dump-args-payload-func-id", !self.payload_funcs.is_empty()),
            ("--dump-args-payload-kernel", !self.payload_kernels.is_empty()),
            ("--dump-args-payload-slot", !self.payload_slots.is_empty()),
            ("--dump-args-payload-tasks", self.payload_tasks.is_some()),
            ("--dump-args-payload-every", self.payload_every.is_some()),
            ("--dump-args-payload-first", self.payload_first.is_some()),
            ("--dump-inputs", self.dump_inputs),
        ];
        selectors.into_iter().find_map(|(flag, set)| set.then_some(flag))
    }

    /// With `unused`, the rounds will turn dumping off, so a selector at the wrong level is no error.
    fn level(&self, scene: &Scene, unused: bool, warnings: &mut Vec<String>) -> Result<Level> {
        let level =
            self.dump_args.clone().unwrap_or(if self.output.is_some() { Level::Full } else { Level::Off });
        match self.any_selector() {
            Some(_) if unused => return Ok(Level::Hybrid(Selector::default())),
            Some(flag) if level.number() != 3 => {
                let name = level.name();
                return Err(Error::Invalid(format!(
                    "{flag} selects payloads at the hybrid level, but the level is {name}; add --dump-args hybrid"
                )));
            }
            _ if level.number() != 3 => return Ok(level),
            _ => {}
        }
        if let Some(slot) = self.payload_slots.iter().find(|slot| slot.index() >= argtape_abi::MAX_SLOTS) {
            return Err(Error::Invalid(format!(
                "--dump-args-payload-slot is {slot}; expected a slot from 0 to 47"
            )));
        }
        let mut selector = Selector::default();
        selector.funcs = self.payload_funcs.iter().copied().collect();
        for name in &self.payload_kernels {
            match scene.kernel_named(name) {
                Ok(func) => selector.funcs.insert(func),
                Err(why) => warnings.push(format!("--dump-args-payload-kernel matched nothing: {why}")),
            }
        }
        // With no kernel left to match, the other criteria must not widen to every task.
        if self.payload_kernels.is_empty() || !selector.funcs.is_empty() {
            selector.slots = self.payload_slots.iter().copied().collect();
            selector.tasks = self.payload_tasks.clone().map(|range| range.0);
            selector.every = self.payload_every;
            selector.first = self.payload_first;
        }
        selector.run_inputs = self.dump_inputs;
        Ok(Level::Hybrid(selector))
    }
}
