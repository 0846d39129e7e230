//! `argtape debug`.

use std::path::PathBuf;

use argtape_model::text;

use crate::analysis::Mapping;
use crate::cli::comparison::ComparisonFlags;
use crate::cli::console::{Console, Failure, Outcome};
use crate::cli::kernels::KernelFlags;
use crate::cli::progress::with_progress;
use crate::cli::signals;
use crate::debug::{Options, Steps, debug, debug_operators};
use crate::replay::has_operators;

/// Find out why a run is wrong: every check that what you give allows, and one answer
///
/// It always looks for NaNs, races and damage. Each flag gives it something to judge the values by, and
/// any of them can be combined. On a torch tape or an msprobe dump, the argtape command of the Python
/// package also judges each operator by torch itself.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  argtape debug build_output/decode
  argtape debug outputs/run --against out.pt
  argtape debug outputs/run --steps reference.tape -o answer.html
  argtape debug bug.tape --against good.tape --kernels scene.toml

Exit codes: 0 clean; 1 a fault, or suspects; 2 wrong usage or unreadable input; 3 nothing was found, but
there was nothing to judge the values by, or not all could be judged.")]
pub(in crate::cli) struct Args {
    /// A tape, a dump of simpler or msprobe, a folder of ranks, or a folder above one of those
    capture: PathBuf,
    /// A good run, or goldens of results: a tensor file, or a folder of them [default: the folder's data/out]
    #[arg(long, value_name = "CAPTURE|GOLDENS")]
    against: Option<PathBuf>,
    /// The slot that a golden stands for; repeatable [default: by buffer name, else shape and values]
    #[arg(long, value_name = "NAME=TASK:SLOT")]
    map: Vec<Mapping>,
    /// Take two runs' 64-bit scalars as equal if both could be addresses
    #[arg(long, requires = "against")]
    ignore_pointers: bool,
    /// A reference's intermediate values, under any names: tensor files, or a tape from argtape.record
    /// [default: the folder's steps.tape]
    #[arg(long, value_name = "FILE|DIR|TAPE")]
    steps: Option<PathBuf>,
    #[command(flatten)]
    kernel_flags: KernelFlags,
    /// Each kernel's maths as numpy or torch functions, as in replay; needs the Python package
    #[arg(long, value_name = "FILE.py")]
    reference: Option<PathBuf>,
    /// Whose arrays the references get [default: the file's FRAMEWORK, else numpy]
    #[arg(long, value_name = "NAME", value_parser = ["numpy", "torch"], requires = "reference")]
    framework: Option<String>,
    /// Also write the answer as a page, with heat maps
    #[arg(short, long, value_name = "FILE.html")]
    output: Option<PathBuf>,
    /// Replace the page if it exists
    #[arg(long, requires = "output")]
    force: bool,
    #[command(flatten)]
    comparison: ComparisonFlags,
}

fn options(args: &Args, capture: &crate::Capture, console: &mut Console) -> Result<Options, Failure> {
    let mut options = Options::default();
    options.rules = args.comparison.rules()?;
    options.against = args.against.as_ref().map(|path| console.open_against(path)).transpose()?;
    options.mappings = args.map.clone();
    options.ignore_pointers = args.ignore_pointers;
    options.steps = args.steps.as_ref().map(Steps::open).transpose()?;
    for warning in options.steps.iter().flat_map(Steps::warnings) {
        console.warn(warning);
    }
    if args.kernel_flags.names_any() {
        options.kernels = Some(args.kernel_flags.load(capture)?);
    }
    options.output = args.output.clone();
    options.force = args.force;
    options.inputs = args.kernel_flags.open_inputs()?;
    options.read_files.extend(args.comparison.file().into_iter().chain(&args.reference));
    for path in args.kernel_flags.kernels.iter().chain(args.kernel_flags.kernel.iter().map(|(_, path)| path))
    {
        options.add_source(path);
    }
    Ok(options)
}

pub(super) fn run(args: Args, console: &mut Console) -> Outcome {
    let capture = console.open(&args.capture)?;
    let reference = match &args.reference {
        Some(file) => Some((file, console.reference_loader()?)),
        None => None,
    };
    let options = options(&args, &capture, console)?;
    let python = if has_operators(&capture) { console.python } else { None };
    let answer = with_progress("debugging", |progress| match (python, reference) {
        (Some(python), _) => signals::diverting_stdout(|| {
            let mut judge = (python.load_judge)(args.reference.as_deref(), &capture, progress)?;
            Ok(debug_operators(&capture, &options, judge.as_mut().map(|judge| &mut **judge as _), progress)?)
        }),
        (None, Some((file, load))) => signals::diverting_stdout(|| {
            let mut reference = load(file, args.framework.as_deref(), &capture, progress)?;
            Ok::<_, crate::Error>(debug(&capture, &options, Some(&mut *reference), progress)?)
        }),
        (None, None) => Ok(debug(&capture, &options, None, progress)?),
    })?;
    console.print(&answer)?;
    if let Some(site) = answer.first.iter().chain(&answer.suspects).find_map(|finding| finding.site()) {
        let path = text::shell_word(args.capture.display());
        console.next(format_args!("show {path} --task {}{}", site.task, site.place.flags()))?;
    }
    Ok(answer.status())
}
