//! Writing a capture, or a part of it, in another format.
//!
//! An output appears whole or not at all. Its files are named by numbers alone, never by text from
//! the capture, and payloads pass through one piece at a time.

mod deps;
mod job;
mod msprof;
mod out;
mod outcome;
mod payload_files;
mod perfetto;
mod safetensors;
mod sidecars;
mod simpler;
mod sink;
mod tape;

use std::path::Path;

use argtape_model::{Capture, Filter, Output, Progress, Run, text};

use self::job::Job;
pub use self::msprof::Msprof;
pub use self::outcome::{Exported, Skipped};
use self::sink::each_run;
use crate::{Error, Result};

/// What to write.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Format {
    /// A folder with one `.npy` file a payload.
    Npy,
    /// A folder with one `.bin` file a payload: the bare elements, row-major and little-endian.
    Raw,
    /// One file with one tensor a payload.
    Safetensors,
    /// A run folder as simpler writes it.
    Simpler,
    /// A tape.
    Tape,
    /// A folder that builds one task and runs it under `msprof op simulator`.
    Msprof(Msprof),
    /// A timeline, as a JSON trace that Perfetto opens.
    Perfetto,
}

impl Format {
    /// The name that the command line uses.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Npy => "npy",
            Self::Raw => "raw",
            Self::Safetensors => "safetensors",
            Self::Simpler => "simpler",
            Self::Tape => "tape",
            Self::Msprof(_) => "msprof",
            Self::Perfetto => "perfetto",
        }
    }
}

/// How to export.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// The format.
    pub format: Format,
    /// The part of the capture to write.
    pub filter: Filter,
    /// Replace an existing output. In a folder, only files of the same names are replaced.
    pub force: bool,
}

impl Options {
    /// The whole capture, to a path that is free.
    pub fn new(format: Format) -> Self {
        Self { format, filter: Filter::default(), force: false }
    }
}

/// Writes `capture` to `path`. Each of several runs goes into a folder `rank<r>/d<k>`, except on a
/// timeline, which shows them all.
///
/// A payload that is damaged, lost or truncated is no error: it is listed in [`Exported::skipped`].
pub fn export(capture: &Capture, path: &Path, options: &Options, progress: &Progress) -> Result<Exported> {
    refuse_to_write_into_source(capture, path, &options.format)?;
    let mut output = Output::protecting(path, options.force, capture.files())?;
    let exported = Exported { format: options.format.name(), path: path.into(), ..Exported::default() };
    let mut job = Job::new(&options.filter, progress, exported);
    let staged = output.path();
    let written = match &options.format {
        Format::Npy => each_run::<payload_files::Npy>(capture, &staged, &mut job),
        Format::Raw => each_run::<payload_files::Raw>(capture, &staged, &mut job),
        Format::Safetensors => each_run::<safetensors::Safetensors>(capture, &staged, &mut job),
        Format::Simpler => each_run::<simpler::Simpler>(capture, &staged, &mut job),
        Format::Tape => each_run::<tape::Tape>(capture, &staged, &mut job),
        Format::Msprof(msprof) => msprof::write(capture, &staged, msprof, &mut job),
        Format::Perfetto => perfetto::write(capture, &staged, &mut job),
    };
    written.map_err(|error| with_final_path(error, &staged, path))?;
    if matches!(options.format, Format::Simpler | Format::Tape) && staged.is_dir() {
        refuse_to_mix(&staged, path)?;
    }
    output.protect(&job.inputs);
    output.commit()?;
    for run in capture.runs().iter().filter(|run| options.filter.allows_run(run)) {
        // Tasks that were named have been found, so damage elsewhere in the file does not touch them.
        let mut damage =
            if options.filter.tasks.is_empty() { run.summary().damage.clone() } else { Vec::new() };
        damage.extend(run.damage_seen().into_iter().filter(|seen| !run.summary().damage.contains(seen)));
        let damage = damage.into_iter().filter(|damage| damage.record.is_none());
        job.exported.damage.extend(damage.map(|damage| format!("{}{}", run.place(), damage.message)));
    }
    Ok(job.exported)
}

/// Refuses to write a capture into the folder that the one being read lies in, where the two would mix.
fn refuse_to_write_into_source(capture: &Capture, path: &Path, format: &Format) -> Result<()> {
    let Ok(destination) = path.canonicalize() else { return Ok(()) };
    let replaced = |run: &Run| {
        let Ok(source) = run.path().canonicalize() else { return false };
        let is_dump = run.summary().format == crate::simpler::Dump::FORMAT;
        let within = source.starts_with(&destination);
        within && matches!((format, is_dump), (Format::Simpler, true) | (Format::Tape, false))
    };
    if capture.runs().iter().any(replaced) {
        let path = path.display();
        return Err(Error::Request(format!(
            "{path} holds the capture that is being read; choose another output"
        )));
    }
    Ok(())
}

/// Refuses a folder in which files of another capture would stay, and be read as part of the new one.
fn refuse_to_mix(staged: &Path, destination: &Path) -> Result<()> {
    let mut parts = crate::folder::parts_in(destination);
    parts.retain(|part| part.strip_prefix(destination).is_ok_and(|inner| !staged.join(inner).exists()));
    if parts.is_empty() {
        return Ok(());
    }
    Err(Error::Request(format!(
        "another capture has left {}, which would be read as part of this one; remove that, or choose another output",
        text::list(parts.iter().map(|part| part.display()), 4)
    )))
}

/// The staging folder is gone by the time that anyone reads the error.
fn with_final_path(mut error: Error, staged: &Path, destination: &Path) -> Error {
    use argtape_model::Error::{Invalid, Io};
    if let Error::File(Io { path, .. } | Invalid { path, .. }) = &mut error
        && let Ok(inner) = path.strip_prefix(staged)
    {
        *path = destination.iter().chain(inner).collect();
    }
    error
}
