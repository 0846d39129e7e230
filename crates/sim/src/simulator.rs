//! A chip, its kernels and its settings.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use argtape_abi::{CoreKind, FuncId, Lane, Lanes, Level, MAX_SLOTS, SlotSet};
use argtape_kernel::Kernel;
use argtape_model::{KernelInfo, Meta, Progress, text};

use crate::{Chip, Error, Result, RunConfig, RunReport, cores, fault};

/// A simulated chip that is ready to run orchestrations.
#[derive(Clone)]
pub struct Simulator {
    pub(crate) chip: Arc<dyn Chip>,
    pub(crate) config: RunConfig,
    kernels: BTreeMap<u16, Loaded>,
    pub(crate) progress: Progress,
}

#[derive(Clone)]
struct Loaded {
    func: FuncId,
    kernel: Kernel,
    info: KernelInfo,
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Simulator");
        fields.field("config", &self.config).field("kernels", &self.kernels.keys()).finish_non_exhaustive()
    }
}

impl Simulator {
    /// A simulator of `chip`, which takes the place of `config.platform`.
    pub fn new(chip: Arc<dyn Chip>, config: RunConfig) -> Result<Self> {
        if !(1..=64).contains(&chip.clusters()) || chip.aicpu_threads() < 2 {
            return Err(Error::Invalid("a chip has 1 to 64 clusters and at least two AICPU threads".into()));
        }
        if let Some(round) = config.dump_round.filter(|&round| round >= config.rounds.get()) {
            let last = config.rounds.get() - 1;
            return Err(Error::Invalid(format!(
                "--dump-round {round}: rounds count from 0, and the last is {last}"
            )));
        }
        let config = RunConfig { platform: chip.platform(), ..config };
        Ok(Self { chip, config, kernels: BTreeMap::new(), progress: Progress::default() })
    }

    /// Loads `kernel` as func `id`, for cores of this kind. `name` may be empty.
    pub fn add_kernel(&mut self, id: u16, name: &str, core: CoreKind, kernel: Kernel) -> Result<()> {
        let func = FuncId::new(id.into())
            .ok_or_else(|| Error::Invalid(format!("func id {id} is not from 0 to 2047")))?;
        if self.kernels.contains_key(&id) {
            return Err(Error::Invalid(format!("func id {id} is taken")));
        }
        kernel.load()?;
        let build = kernel.build().clone();
        let mut info = KernelInfo::default();
        info.name = (!name.is_empty()).then(|| name.to_owned());
        info.core = Some(core);
        info.build.hash = build.hash;
        info.build.compiler = build.compiler;
        info.build.version = build.version;
        info.build.flags = build.flags;
        self.kernels.insert(id, Loaded { func, kernel, info });
        Ok(())
    }

    /// Names the arguments of func `id`, in slot order. An empty name leaves a slot without one.
    pub fn name_arguments(&mut self, id: u16, names: &[impl AsRef<str>]) -> Result<()> {
        let kernel =
            self.kernels.get_mut(&id).ok_or_else(|| Error::Invalid(format!("no kernel has the id {id}")))?;
        if names.len() > MAX_SLOTS {
            return Err(Error::Invalid(format!("{} names, for at most {MAX_SLOTS} arguments", names.len())));
        }
        let names = SlotSet::ALL.iter().zip(names.iter().map(|name| text::name(name.as_ref().trim())));
        kernel.info.arguments = names.filter(|(_, name)| !name.is_empty()).collect();
        Ok(())
    }

    /// Counts completed tasks in `progress`. Cancelling that stops the run as Ctrl-C does.
    pub fn report_to(&mut self, progress: &Progress) {
        self.progress = progress.clone();
    }

    /// Gets ready for the first round, and starts the report.
    pub(crate) fn begin(&self) -> Result<RunReport> {
        let config = &self.config;
        if config.catch_faults {
            fault::install();
        }
        let mut report = RunReport { platform: config.platform, ..RunReport::default() };
        if config.repeats_without_dump() && config.dump.level != Level::Off {
            report.warnings.push(format!(
                "--rounds {} turns off dumping and every selector; --dump-round K records one round",
                config.rounds
            ));
        }
        if let Some(tape) = &config.tape
            && tape.is_file()
            && !config.force
            && config.dump_round.is_some_and(|round| round > 0)
        {
            // Refuse now, and not after the rounds before the recorded one.
            return Err(argtape_model::Error::Exists(tape.clone()).into());
        }
        Ok(report)
    }

    /// Puts a task's kernels on a cluster's lanes.
    pub(crate) fn lanes(&self, funcs: &[u16], blocks: u32) -> Result<(Lanes, [Option<Kernel>; 3]), String> {
        let mut lanes = Lanes::default();
        let mut kernels = [None, None, None];
        for func in funcs {
            let loaded = self.kernels.get(func).ok_or_else(|| format!("no kernel has func id {func}"))?;
            let suits =
                |&lane: &Lane| Some(lane.kind()) == loaded.info.core && lanes.0[lane as usize].is_none();
            let lane = Lane::ALL.into_iter().find(suits);
            let lane = lane.ok_or("a cluster has one aic and two aiv cores, and these kernels need more")?;
            lanes.0[lane as usize] = Some(loaded.func);
            kernels[lane as usize] = Some(loaded.kernel.clone());
        }
        let at_once = cores::capacity(self.chip.clusters(), lanes);
        if funcs.is_empty() {
            Err("it has no kernel".into())
        } else if blocks > at_once && kernels.iter().flatten().any(Kernel::uses_barrier) {
            Err(format!(
                "its {blocks} blocks meet at a barrier, but {} runs only {at_once} of them at once",
                self.config.platform
            ))
        } else {
            Ok((lanes, kernels))
        }
    }

    pub(crate) fn meta(&self) -> Meta {
        let mut meta = Meta::default();
        meta.platform = Some(self.config.platform.to_string());
        meta.rank = self.config.rank;
        meta.ranks = self.config.ranks;
        meta.cores = cores::kinds(self.chip.clusters());
        meta.pins.clone_from(&self.config.pins);
        meta.kernels = self.kernels.values().map(|loaded| (loaded.func, loaded.info.clone())).collect();
        meta
    }
}
