//! `argtape export`.

use std::path::PathBuf;

use argtape_abi::Platform;
use argtape_model::{KernelRef, SlotRef, text};

use crate::cli::console::{Console, Outcome, found_if};
use crate::cli::filters::Filters;
use crate::cli::pairs::{ARGUMENT, KERNEL, pair};
use crate::cli::progress::with_progress;
use crate::export::{Format, Msprof, Options, export};
use crate::replay::Override;

/// Write a capture, or a part of it, in another format
///
/// A payload that is damaged, lost or truncated is skipped and reported, and the exit code is then 1.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  argtape export run.tape --format npy --task 2 -o tensors
  argtape export outputs/run --format tape -o run.tape
  argtape export run.tape --format perfetto -o trace.json
  argtape export run.tape --format msprof --task 2 --kernel 0=qk.cpp -o case")]
pub(in crate::cli) struct Args {
    /// A tape, a dump of simpler or msprobe, or a folder of ranks
    capture: PathBuf,
    /// What to write
    #[arg(long, ignore_case = true)]
    format: Kind,
    /// The file or folder to write
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Replace an existing output
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    msprof: MsprofFlags,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// A folder with one .npy file a payload
    Npy,
    /// A folder with one .bin file a payload: the bare elements
    Raw,
    /// One file with one tensor a payload
    Safetensors,
    /// A run folder as simpler writes it
    Simpler,
    /// A tape
    Tape,
    /// A workspace that runs one task under `msprof op simulator`
    Msprof,
    /// The timeline, as a JSON trace for Perfetto
    Perfetto,
}

#[derive(Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "For --format msprof")]
struct MsprofFlags {
    /// The source of a kernel that the task runs; repeatable
    #[arg(long, value_name = "ID=SOURCE", value_parser = pair::<KernelRef, PathBuf>(KERNEL))]
    kernel: Vec<(KernelRef, PathBuf)>,
    /// Override a scalar, or a tensor with @file.npy or one value for all its elements; SLOT may be a name; repeatable
    #[arg(long, value_name = "SLOT=VALUE", value_parser = pair::<SlotRef, Override>(ARGUMENT))]
    set_arg: Vec<(SlotRef, Override)>,
    /// Use zeros for inputs that were not captured whole
    #[arg(long)]
    zero_fill: bool,
    /// When the vendor's simulator gives up, 1 to 2880 [default: 120]
    #[arg(long, value_name = "MINUTES")]
    msprof_timeout: Option<u32>,
    /// The chip to simulate [default: the capture's, else a2a3]
    #[arg(short, long, value_name = "a2a3|a5")]
    platform: Option<Platform>,
    /// Which of the task's blocks runs [default: 0]
    #[arg(long, value_name = "N")]
    block: Option<u32>,
}

impl Kind {
    fn with(self, flags: MsprofFlags) -> crate::Result<Format> {
        Ok(match self {
            Self::Msprof => {
                let mut msprof = Msprof::default();
                msprof.kernels = flags.kernel;
                msprof.set_args = flags.set_arg;
                msprof.zero_fill = flags.zero_fill;
                msprof.timeout_minutes = flags.msprof_timeout.unwrap_or(msprof.timeout_minutes);
                msprof.platform = flags.platform;
                msprof.block = flags.block.unwrap_or(0);
                Format::Msprof(msprof)
            }
            _ if flags != MsprofFlags::default() => {
                let flags = "--kernel, --set-arg, --zero-fill, --msprof-timeout, --platform and --block";
                return Err(crate::Error::Usage(format!("{flags} go only with --format msprof")));
            }
            Self::Npy => Format::Npy,
            Self::Raw => Format::Raw,
            Self::Safetensors => Format::Safetensors,
            Self::Simpler => Format::Simpler,
            Self::Tape => Format::Tape,
            Self::Perfetto => Format::Perfetto,
        })
    }
}

pub(super) fn run(args: Args, console: &mut Console) -> Outcome {
    let mut options = Options::new(args.format.with(args.msprof)?);
    options.filter = args.filters.into();
    options.force = args.force;
    let capture = console.open(&args.capture)?;
    let exported = with_progress("exporting", |progress| export(&capture, &args.output, &options, progress))?;
    exported.warnings.iter().for_each(|warning| console.warn(warning));
    console.print(&exported)?;

    let source = text::shell_word(args.capture.display());
    let output = text::shell_word(args.output.display());
    match args.format {
        _ if exported.has_findings() => console.next(format_args!("check {source}"))?,
        Kind::Tape | Kind::Simpler => console.next(format_args!("info {output}"))?,
        Kind::Msprof => {
            console.say(format_args!("\nNext: CANN_HOME=/path/to/toolkit bash {output}/run_collect.sh"))?
        }
        Kind::Perfetto => console.say(format_args!("\nNext: open {output} at https://ui.perfetto.dev"))?,
        Kind::Npy | Kind::Raw | Kind::Safetensors => console.next(format_args!("ls {source}"))?,
    }
    Ok(found_if(exported.has_findings()))
}
