//! `argtape replay`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use argtape_model::{KernelRef, SlotRef, text};
use argtape_sim::parse_seconds;

use crate::analysis::Mapping;
use crate::cli::comparison::ComparisonFlags;
use crate::cli::console::{Console, Exit, Outcome};
use crate::cli::filters::Filters;
use crate::cli::kernels::BuildFlags;
use crate::cli::pairs::{ARGUMENT, KERNEL, pair};
use crate::cli::{kernels, signals};
use crate::replay::{self, InputTensors, Options, Override, Report, Shard, Target};
use crate::{Capture, steer};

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
    /// The .so, .c or .cpp for a func id or a kernel's name; repeatable, and wins over --kernels
    #[arg(long, value_name = "ID=PATH", value_parser = pair::<KernelRef, PathBuf>(KERNEL))]
    kernel: Vec<(KernelRef, PathBuf)>,
    /// A scene, pypto's build folder, simpler's callable.bin, or a folder of files named by id or kernel name; repeatable
    #[arg(long, value_name = "FILE|DIR")]
    kernels: Vec<PathBuf>,
    /// The run's inputs and weights, for tasks whose records lack them [default: the folder's data/in]
    #[arg(long, value_name = "FILE|DIR")]
    inputs: Option<PathBuf>,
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
    #[command(flatten)]
    build: BuildFlags,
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
        let lists = self.kernels.iter().map(|path| ("kernels", path.display().to_string()));
        let single = self.kernel.iter().map(|(func, path)| ("kernel", format!("{func}={}", path.display())));
        let cflags = self.build.cflags.iter().map(|flags| ("cflags", flags.clone()));
        let simpler = self.build.simpler.iter().map(|path| ("simpler", path.display().to_string()));
        let steer = self.steer.iter().map(|path| ("steer", path.display().to_string()));
        let inputs = self.inputs.iter().map(|path| ("inputs", path.display().to_string()));
        let set = self.set_arg.iter().map(|(slot, value)| ("set-arg", format!("{slot}={value}")));
        let repeat = (self.repeat > 1).then(|| ("repeat", self.repeat.to_string()));
        let flags = lists
            .chain(single)
            .chain(cflags)
            .chain(simpler)
            .chain(inputs)
            .chain(steer)
            .chain(set)
            .chain(repeat);
        let switches = [(self.zero_fill, " --zero-fill"), (self.strict, " --strict")];
        let flags = flags.map(|(flag, value)| format!(" --{flag} {}", text::shell_word(value)));
        flags.chain(switches.into_iter().filter(|(on, _)| *on).map(|(_, switch)| switch.into())).collect()
    }
}

pub(super) fn run(args: Args, console: &mut Console) -> Outcome {
    let capture = console.open(&args.capture)?;
    let has_kernels = !args.kernel.is_empty() || !args.kernels.is_empty();
    let by_torch = !has_kernels && replay::has_operators(&capture);
    if !has_kernels && !by_torch && args.reference.is_none() {
        let usage = "there is nothing to run the tasks with; give --kernel, --kernels or --reference";
        return Err(crate::Error::Usage(usage.into()).into());
    }
    let mut options = Options::default();
    options.rules = args.comparison.rules()?;
    let rules = args.steer.as_ref().map(steer::open).transpose()?.map(Arc::new);
    options.steer = rules.clone().map(|rules| rules as _);
    let kernels = kernels::load(&args.kernels, &args.kernel, &args.build, &capture)?;
    let setup = args.setup_flags();
    options.against = args.against.map(|path| console.open_against(&path)).transpose()?;
    options.inputs = args.inputs.map(InputTensors::open).transpose()?;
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
        return Ok(if replay::debug(&capture, &kernels, &options)?.success() {
            Exit::Clean
        } else {
            Exit::Failed
        });
    }

    let mut report = console
        .with_progress("replaying", |progress| replay::replay(&capture, &kernels, &options, progress))?;
    let unfired = rules.map(|rules| rules.unfired()).unwrap_or_default();
    unfired.iter().for_each(|rule| console.warn(rule));
    report.notes.extend(unfired.into_iter().filter(|_| console.is_json()));
    console.print(&report)?;
    console.next(next(&report, &text::shell_word(args.capture.display()), &setup, options.chains()))?;
    Ok(report.status().into())
}

fn verify(
    capture: &Capture,
    file: &Path,
    framework: Option<&str>,
    options: &Options,
    console: &mut Console,
) -> Outcome {
    let load = console.reference_loader()?;
    let report = console.with_progress("verifying", |progress| {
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
    let report = console.with_progress("judging", |progress| {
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
    Ok(report.status().into())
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
