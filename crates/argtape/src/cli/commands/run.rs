//! `argtape run`.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use argtape_model::text::shell_word;
use argtape_sim::parse_seconds;
use argtape_spelling::parse_size;
use clap::builder::BoolishValueParser;

use crate::cli::console::{Console, Outcome, found_if};
use crate::cli::kernels::BuildFlags;
use crate::cli::pairs::pair;
use crate::cli::progress::with_progress;
use crate::cli::signals;
use crate::sim::{self, Level, Platform, RunOptions, Scene, TaskRange};
use crate::{FuncId, Slot};

const HYBRID: &str = "Payloads at the hybrid level (beside the marked ones; all that are given must match)";
const KEPT: &str = "What is kept";
const RECORDER: &str = "The recorder";

/// Run a scene on the simulator, and record it
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  argtape run scene.toml -o run.tape
  argtape run scene.toml -o run.tape --dump-args hybrid --dump-args-payload-kernel softmax
  argtape run scene.toml -o run.tape --keep-last 100 --timeout 10
  argtape run scene.toml -o job --ranks 4")]
pub(in crate::cli) struct Args {
    /// The scene file, TOML or JSON
    scene: PathBuf,
    /// The tape to record; with several ranks, their folder [default: SCENE's name with .tape, if anything is recorded]
    #[arg(short, long, value_name = "TAPE")]
    output: Option<PathBuf>,
    /// Replace an existing tape and saved buffers
    #[arg(long)]
    force: bool,
    /// The chip [default: a2a3]
    #[arg(short, long, value_name = "a2a3|a5")]
    platform: Option<Platform>,
    /// 0 or off; 1 or partial (the bare flag): marked arguments; 2 or full; 3 or hybrid: every descriptor and scalar, and chosen payloads [default: full with -o, else off]
    #[arg(long, value_name = "LEVEL", num_args = 0..=1, default_missing_value = "1")]
    dump_args: Option<Level>,
    /// Run the scene on N simulated chips, which share its windows; -o is then a folder of rank0.tape, rank1.tape and so on
    #[arg(long, value_name = "N")]
    ranks: Option<u32>,
    /// Write every buffer's final contents to DIR as NAME.npy; with several ranks, to DIR/rank0 and so on
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Stop once no task has completed for this long
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// Repeat the run; above 1 this turns dumping off, unless --dump-round is given
    #[arg(long, value_name = "N")]
    rounds: Option<NonZeroU32>,
    /// Record only this round, counted from 0
    #[arg(long, value_name = "K")]
    dump_round: Option<u32>,
    /// Also record each task's times and cores
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    runtime_profiling: Option<bool>,
    /// Steer the collector's space and the device's allocator by this rules file
    #[arg(long, value_name = "RULES")]
    steer: Option<PathBuf>,
    #[command(flatten)]
    build: BuildFlags,

    /// Tasks that run this kernel; repeatable
    #[arg(long, value_name = "ID", value_delimiter = ',', help_heading = HYBRID)]
    dump_args_payload_func_id: Vec<FuncId>,
    /// The same, by the kernel's name
    #[arg(long, value_name = "NAME", help_heading = HYBRID)]
    dump_args_payload_kernel: Vec<String>,
    /// This slot; repeatable
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = Slot::parse_on_device, help_heading = HYBRID)]
    dump_args_payload_slot: Vec<Slot>,
    /// Tasks with these ids, both ends included
    #[arg(long, value_name = "FIRST..LAST", help_heading = HYBRID)]
    dump_args_payload_tasks: Option<TaskRange>,
    /// Every Nth task, starting with the first
    #[arg(long, value_name = "N", help_heading = HYBRID)]
    dump_args_payload_every: Option<NonZeroU64>,
    /// The first N tasks of each kernel
    #[arg(long, value_name = "N", help_heading = HYBRID)]
    dump_args_payload_first: Option<NonZeroU64>,

    /// At the hybrid level, also every read that no earlier task wholly produced: enough for replay --chain
    #[arg(long, help_heading = KEPT)]
    dump_inputs: bool,
    /// Also record pure outputs before dispatch
    #[arg(long, help_heading = KEPT)]
    dump_outputs_before: bool,
    /// Copy this read-only buffer once, let its records refer to that copy, and check it again at the end; repeatable. The bare flag takes every buffer that tasks only read
    #[arg(long, value_name = "BUFFER", num_args = 0..=1, default_missing_value = "*", help_heading = KEPT)]
    dump_once: Vec<String>,
    /// Where a payload is not kept, keep its hash and statistics
    #[arg(long, help_heading = KEPT)]
    fingerprint: bool,
    /// Store at most this many payload bytes, such as 512MiB, then fingerprints
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = KEPT)]
    budget: Option<u64>,
    /// Keep only the payloads of the last N completed tasks, and of unfinished ones
    #[arg(long, value_name = "N", help_heading = KEPT)]
    keep_last: Option<NonZeroU64>,

    /// This process's rank [default: the launcher's]
    #[arg(long, value_name = "N", help_heading = RECORDER)]
    rank: Option<u32>,
    /// Note a toolchain version in the tape; repeatable
    #[arg(long, value_name = "NAME=VERSION", value_parser = pair::<String, String>("NAME=VERSION"), help_heading = RECORDER)]
    pin: Vec<(String, String)>,
    /// How long a scheduler waits for a host that does not drain [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds, help_heading = RECORDER)]
    deadline: Option<Duration>,
    /// The size of each AICPU thread's ring, a power of two [default: 2MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = RECORDER)]
    ring_size: Option<u64>,
}

impl Args {
    fn into_options(self) -> RunOptions {
        let mut options = RunOptions::default();
        options.platform = self.platform;
        options.output = self.output;
        options.force = self.force;
        options.dump_args = self.dump_args;
        options.dump_once = self.dump_once;
        options.payload_funcs = self.dump_args_payload_func_id;
        options.payload_kernels = self.dump_args_payload_kernel;
        options.payload_slots = self.dump_args_payload_slot;
        options.payload_tasks = self.dump_args_payload_tasks;
        options.payload_every = self.dump_args_payload_every;
        options.payload_first = self.dump_args_payload_first;
        options.dump_inputs = self.dump_inputs;
        options.dump_outputs_before = self.dump_outputs_before;
        options.fingerprint = self.fingerprint;
        options.budget = self.budget;
        options.keep_last = self.keep_last;
        options.rounds = self.rounds;
        options.dump_round = self.dump_round;
        options.runtime_profiling = self.runtime_profiling;
        options.timeout = self.timeout;
        options.deadline = self.deadline;
        options.ring_size = self.ring_size;
        options.rank = self.rank;
        options.ranks = self.ranks;
        options.pins = self.pin;
        options
    }
}

pub(super) fn run(mut args: Args, console: &mut Console) -> Outcome {
    let scene = Scene::open(&args.scene)?;
    let rules = args.steer.as_ref().map(crate::steer::open).transpose()?.map(Arc::new);
    let toolchain = args.build.toolchain()?;
    let save = args.save.take();
    let steering = args.steer.take();
    let (mut config, warnings) = args.into_options().resolve(&scene)?;
    warnings.iter().for_each(|warning| console.warn(warning));
    config.inputs.extend(steering);
    config.steer = rules.clone().map(|rules| rules as _);
    config.catch_faults = true;

    let mut simulator = sim::simulator(config)?;
    let report = with_progress("running", |progress| {
        simulator.report_to(progress);
        signals::diverting_stdout(|| scene.run(simulator, &toolchain, save.as_deref()))
    })?;
    let unfired = rules.iter().flat_map(|rules| rules.unfired());
    report.warnings.iter().cloned().chain(unfired).for_each(|warning| console.warn(warning));
    report.failure.iter().for_each(|failure| console.error(format_args!("the tape is not whole: {failure}")));
    console.print(&report)?;

    let scene = shell_word(scene.path().display());
    let crashed = report.stop.as_ref().filter(|stop| stop.kind == sim::StopKind::Crashed);
    let rank = crashed.and_then(|stop| stop.rank).map(|rank| format!(" --rank {rank}")).unwrap_or_default();
    let crashed = crashed.and_then(|stop| stop.task);
    match (report.tape.as_ref().map(|tape| shell_word(tape.display())), crashed) {
        (None, _) => console.next(format_args!("run {scene} -o run.tape")),
        (Some(tape), Some(task)) => {
            console.next(format_args!("replay {tape} --kernels {scene} --task {task}{rank}"))
        }
        (Some(tape), None) => console.next(format_args!("check {tape}")),
    }?;
    Ok(found_if(!report.is_clean()))
}
