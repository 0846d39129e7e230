//! `argtape replay`.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use argtape_model::{SlotRef, text};
use argtape_sim::parse_seconds;

use crate::analysis::Mapping;
use crate::cli::comparison::ComparisonFlags;
use crate::cli::console::{Console, Failure, Outcome};
use crate::cli::filters::Filters;
use crate::cli::kernels::KernelFlags;
use crate::cli::pairs::{ARGUMENT, pair};
use crate::cli::progress::with_progress;
use crate::cli::signals;
use crate::replay::{self, Options, Override, Report, Shard, Target};
use crate::{Capture, Status, steer};

/// Run recorded tasks again on this CPU, and name the first that goes wrong
///
/// Each task gets its recorded inputs, at their real strides and offsets and between guard pages, and
/// a verdict: exact, close, differs, crashed, timeout, unchecked (nothing to compare to) or
/// not-replayable (the capture lacks something). What a kernel prints goes to standard error.
///
/// A torch tape or an msprobe dump needs no kernels: the argtape command of the Python package judges each
/// operator by torch itself.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  argtape replay run.tape --kernels scene.toml
  argtape replay outputs/run --kernels build/cache/kernels/HASH/callable.bin
  argtape replay run.tape --kernel softmax=softmax.c --strict --repeat 4
  argtape replay run.tape --kernel 1=softmax.c --task 0x19 --gdb
  argtape replay outputs/run --reference ref.py --rtol 1e-3
  argtape replay bad.tape --kernels fixed/ --chain --against good.tape

Exit codes: 0 every task that was asked for passed; 1 a fault was found, or the capture is damaged or
cut; 2 no task was given a kernel; 3 nothing was found, but a task could not be run or compared.")]
pub(in crate::cli) struct Args {
    /// A tape, a dump of simpler or msprobe, or a folder of ranks
    capture: PathBuf,
    #[command(flatten)]
    kernel_flags: KernelFlags,
    /// Judge the recorded outputs by this file's numpy or torch functions; needs the Python package
    ///
    /// The file has a dict REFERENCES from kernel names or func ids to functions; or functions that are
    /// named as the kernels, or func_0, func_1 and so on. Each gets a task's inputs and scalars in slot
    /// order, and returns its outputs. If one fails and no task is bad, the exit code is 2.
    #[arg(long, value_name = "FILE.py", conflicts_with_all = KERNELS_ONLY)]
    reference: Option<PathBuf>,
    /// Whose arrays the references get [default: the file's FRAMEWORK, else numpy]
    #[arg(long, value_name = "NAME", value_parser = ["numpy", "torch"], conflicts_with_all = KERNELS_ONLY)]
    framework: Option<String>,
    /// This output may rightly be left partly unwritten; repeatable
    #[arg(long, value_name = "FUNC:SLOT", value_delimiter = ',')]
    partial: Vec<Target>,
    /// Override a scalar, or a tensor with SLOT=@file.npy; SLOT may be a name; repeatable
    #[arg(long, value_name = "SLOT=VALUE", value_parser = pair::<SlotRef, Override>(ARGUMENT))]
    set_arg: Vec<(SlotRef, Override)>,
    /// Run with zeros for inputs that were not captured; the verdict is then unchecked at best
    #[arg(long)]
    zero_fill: bool,
    /// Also run with each buffer's start against a guard page, to catch reads before it
    #[arg(long)]
    strict: bool,
    /// Run each task N times, its blocks in another order each time, and require the same bits
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Feed replayed outputs to later tasks, instead of the recorded ones
    #[arg(long)]
    chain: bool,
    /// Judge the chain by another run, or by golden tensors; implies --chain
    #[arg(long, value_name = "CAPTURE|GOLDENS")]
    against: Option<PathBuf>,
    /// The slot that a golden stands for; repeatable
    #[arg(long, value_name = "NAME=TASK:SLOT", requires = "against")]
    map: Vec<Mapping>,
    /// Chain in another order that the dependencies allow, to find a missing one
    #[arg(long, value_name = "SEED")]
    shuffle: Option<u64>,
    /// Replay one share of the tasks, I from 0
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Replay the N tasks that took longest in the recorded run
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    slowest: Option<u32>,
    /// The time that one task may take
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_seconds)]
    timeout: Duration,
    /// How many tasks run at once [default: one a core, up to 8]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: Option<u16>,
    /// A file of rules that change where tensors are placed
    #[arg(long, value_name = "RULES")]
    steer: Option<PathBuf>,
    /// Start one task under gdb, stopped at its kernel
    #[arg(long, conflicts_with = "json")]
    gdb: bool,
    #[command(flatten)]
    comparison: ComparisonFlags,
    #[command(flatten)]
    filters: Filters,
}

/// The flags that mean nothing when no kernel runs.
const KERNELS_ONLY: [&str; 16] = [
    "kernel",
    "kernels",
    "cflags",
    "simpler",
    "partial",
    "zero_fill",
    "strict",
    "repeat",
    "chain",
    "against",
    "map",
    "shuffle",
    "timeout",
    "jobs",
    "steer",
    "gdb",
];

impl Args {
    /// The flags that rebuild a task as this replay did, each after a space.
    fn setup_flags(&self) -> String {
        let mut flags = String::new();
        let mut add =
            |flag: &str, value: &dyn Display| flags += &format!(" --{flag} {}", text::shell_word(value));
        let KernelFlags { kernel, kernels, inputs, build } = &self.kernel_flags;
        kernels.iter().for_each(|path| add("kernels", &path.display()));
        kernel.iter().for_each(|(func, path)| add("kernel", &format_args!("{func}={}", path.display())));
        build.cflags.iter().for_each(|cflags| add("cflags", cflags));
        for (flag, path) in [("simpler", &build.simpler), ("inputs", inputs), ("steer", &self.steer)] {
            path.iter().for_each(|path| add(flag, &path.display()));
        }
        self.set_arg.iter().for_each(|(slot, value)| add("set-arg", &format_args!("{slot}={value}")));
        if self.repeat > 1 {
            add("repeat", &self.repeat);
        }
        if self.zero_fill {
            flags += " --zero-fill";
        }
        if self.strict {
            flags += " --strict";
        }
        flags
    }
}

pub(super) fn run(args: Args, console: &mut Console) -> Outcome {
    let capture = console.open(&args.capture)?;
    let has_kernels = args.kernel_flags.names_any();
    let by_torch = !has_kernels && replay::has_operators(&capture);
    if !has_kernels && !by_torch && args.reference.is_none() {
        let usage = "there is nothing to run the tasks with; give --kernel, --kernels or --reference";
        return Err(Failure::usage(usage));
    }
    let mut options = Options::default();
    options.rules = args.comparison.rules()?;
    let rules = args.steer.as_ref().map(steer::open).transpose()?.map(Arc::new);
    options.steer = rules.clone().map(|rules| rules as _);
    let kernels = args.kernel_flags.load(&capture)?;
    let setup = args.setup_flags();
    options.against = args.against.map(|path| console.open_against(&path)).transpose()?;
    options.inputs = args.kernel_flags.open_inputs()?;
    options.mappings = args.map;
    options.filter = args.filters.into();
    options.partial = args.partial;
    for (slot, value) in &args.set_arg {
        let slot = options.filter.slot_of(&kernels.naming_arguments(&capture), slot)?;
        options.overrides.insert(slot, value.clone());
    }
    options.zero_fill = args.zero_fill;
    options.strict = args.strict;
    options.repeat = args.repeat;
    options.chain = args.chain;
    options.shuffle = args.shuffle;
    options.shard = args.shard;
    options.slowest = args.slowest.map(|count| count as usize);
    options.timeout = args.timeout;
    options.jobs = args.jobs.map(usize::from);
    if by_torch {
        return judge_operators(&capture, args.reference.as_deref(), &options, console);
    }
    if let Some(file) = &args.reference {
        return verify(&capture, file, args.framework.as_deref(), &options, console);
    }
    if args.gdb {
        let gdb = replay::debug(&capture, &kernels, &options)?;
        return Ok(if gdb.success() { Status::NothingFound } else { Status::Unable });
    }

    let mut report =
        with_progress("replaying", |progress| replay::replay(&capture, &kernels, &options, progress))?;
    let unfired = rules.map(|rules| rules.unfired()).unwrap_or_default();
    unfired.iter().for_each(|rule| console.warn(rule));
    if console.is_json() {
        report.notes.extend(unfired);
    }
    console.print(&report)?;
    console.next(next(&report, &text::shell_word(args.capture.display()), &setup, options.chains()))?;
    Ok(report.status())
}

fn verify(
    capture: &Capture,
    file: &Path,
    framework: Option<&str>,
    options: &Options,
    console: &mut Console,
) -> Outcome {
    let load = console.reference_loader()?;
    let report = with_progress("verifying", |progress| {
        signals::diverting_stdout(|| {
            let mut reference = load(file, framework, capture, progress)?;
            Ok::<_, crate::Error>(replay::verify(capture, &mut *reference, options, progress)?)
        })
    })?;
    print_judged(capture, &report, console)
}

fn judge_operators(
    capture: &Capture,
    file: Option<&Path>,
    options: &Options,
    console: &mut Console,
) -> Outcome {
    let lacks = |what: &str| {
        crate::Error::Usage(format!(
            "{} holds operators, which only torch can run; {what}",
            capture.path().display()
        ))
    };
    let python = console.python.ok_or_else(|| lacks("use the argtape command of the Python package"))?;
    let report = with_progress("judging", |progress| {
        signals::diverting_stdout(|| {
            let mut judge =
                (python.load_judge)(file, capture, progress)?.ok_or_else(|| lacks("install torch"))?;
            Ok::<_, crate::Error>(replay::judge_operators(capture, &mut *judge, options, progress)?)
        })
    })?;
    print_judged(capture, &report, console)
}

fn print_judged(capture: &Capture, report: &Report, console: &mut Console) -> Outcome {
    console.print(report)?;
    let path = text::shell_word(capture.path().display());
    let failed = report.tasks.iter().find(|task| task.reference_failed);
    console.next(match report.bad().next().or(failed) {
        Some(task) => format!("show {path} --task {}{}", task.task, task.place.flags()),
        None => next(report, &path, "", false),
    })?;
    Ok(report.status())
}

fn next(report: &Report, capture: &str, setup: &str, chained: bool) -> String {
    match &report.first_bad {
        Some(bad) if chained => format!("show {capture} --task {}{}", bad.task, bad.place.flags()),
        Some(bad) => format!("replay {capture}{setup} --task {}{} --gdb", bad.task, bad.place.flags()),
        None if report.has_fault() || report.passed() || report.damaged || report.incomplete => {
            format!("check {capture}")
        }
        None => format!("info {capture}"),
    }
}
