//! The terminal: results on standard output; warnings and logs on standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, Stdout, Write};
use std::path::Path;

use anstyle::AnsiColor;
use argtape_model::text;
use serde::Serialize;
use tracing::Level;

use super::python::{LoadReference, Python};
use crate::analysis::{Against, open_against};
use crate::{Capture, Status};

/// How a command ended.
pub(super) type Outcome = Result<Status, Failure>;

/// The status of a command that always has something to work on.
pub(super) fn found_if(found: bool) -> Status {
    if found { Status::Found } else { Status::NothingFound }
}

/// Why a command stopped early.
#[derive(Debug)]
pub(super) enum Failure {
    Error(crate::Error),
    Stdout(io::Error),
}

impl Failure {
    pub(super) fn usage(message: impl Into<String>) -> Self {
        Self::Error(crate::Error::Usage(message.into()))
    }
}

impl<E: Into<crate::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

pub(super) struct Console {
    out: BufWriter<Stdout>,
    json: bool,
    /// The captures opened, which may come across damage as they are read.
    opened: Vec<Capture>,
    pub(super) python: Option<Python>,
}

/// Keeps line breaks and tabs, and spells out anything else that a terminal would obey.
fn escaped(message: impl Display) -> String {
    let line = |line: &str| line.split('\t').map(text::printable).collect::<Vec<_>>().join("\t");
    message.to_string().lines().map(line).collect::<Vec<_>>().join("\n")
}

impl Console {
    pub(super) fn new(json: bool, verbose: u8) -> Self {
        let level = match verbose {
            0 => Level::ERROR,
            1 => Level::INFO,
            _ => Level::DEBUG,
        };
        // A program that embeds the command line may have a subscriber already.
        let _ = tracing_subscriber::fmt().with_max_level(level).with_writer(io::stderr).try_init();
        Self { out: BufWriter::new(io::stdout()), json, opened: Vec::new(), python: None }
    }

    pub(super) fn is_json(&self) -> bool {
        self.json
    }

    /// Prints `value` as one line of JSON or as text, whichever was asked for. A command that prints
    /// once keeps its exit code when the reader has gone.
    pub(super) fn print(&mut self, value: &(impl Serialize + Display)) -> Result<(), Failure> {
        match self.stream(value) {
            Err(Failure::Stdout(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            other => other,
        }
    }

    /// As [`Console::print`], for one of many values: a closed pipe ends the command.
    pub(super) fn stream(&mut self, value: &(impl Serialize + Display)) -> Result<(), Failure> {
        let written = if self.json {
            serde_json::to_writer(&mut self.out, value)
                .map_err(io::Error::from)
                .and_then(|()| writeln!(self.out))
        } else {
            writeln!(self.out, "{}", escaped(value))
        };
        written.map_err(Failure::Stdout)
    }

    /// Prints a line of text output; nothing under `--json`.
    pub(super) fn say(&mut self, line: impl Display) -> Result<(), Failure> {
        if self.json { Ok(()) } else { self.print(&line.to_string()) }
    }

    /// Ends text output with the command to run next. Quote its words with `text::shell_word`.
    pub(super) fn next(&mut self, command: impl Display) -> Result<(), Failure> {
        self.say(format_args!("\nNext: argtape {command}"))
    }

    pub(super) fn warn(&self, warning: impl Display) {
        report("warning", AnsiColor::Yellow, warning);
    }

    /// For an error that does not end the command.
    pub(super) fn error(&self, error: impl Display) {
        report("error", AnsiColor::Red, error);
    }

    /// Opens a capture, and passes on its warnings.
    pub(super) fn open(&mut self, path: &Path) -> Result<Capture, Failure> {
        let capture = crate::open(path)?;
        capture.warnings().iter().for_each(|warning| self.warn(warning));
        self.opened.push(capture.clone());
        Ok(capture)
    }

    /// As [`Console::open`], for a capture or goldens.
    pub(super) fn open_against(&mut self, path: &Path) -> Result<Against, Failure> {
        let against = open_against(path)?;
        if let Against::Capture(capture) = &against {
            // Two dumps have files of the same names.
            capture
                .warnings()
                .iter()
                .for_each(|warning| self.warn(format_args!("{}: {warning}", path.display())));
            self.opened.push(capture.clone());
        } else {
            against.warnings().iter().for_each(|warning| self.warn(warning));
        }
        Ok(against)
    }

    /// What loads the file of `--reference`, in a program that has Python.
    pub(super) fn reference_loader(&self) -> crate::Result<LoadReference> {
        self.python.map(|python| python.load_reference).ok_or_else(|| {
            let how = "install argtape's Python wheel, and use the argtape command that it brings";
            crate::Error::Usage(format!("--reference runs Python, and this program has none; {how}"))
        })
    }

    /// Reports how the command ended, and gives its status. Damage in what it read is a finding.
    pub(super) fn finish(mut self, result: Outcome) -> Status {
        let flushed = self.out.flush().or_else(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Ok(()),
            _ => Err(Failure::Stdout(error)),
        });
        self.opened.iter().flat_map(Capture::damage_warnings).for_each(|warning| self.warn(warning));
        let mut runs = self.opened.iter().flat_map(Capture::runs);
        let damaged = runs.any(|run| run.summary().is_cut() || run.met_damage());
        match result.and_then(|status| flushed.map(|()| status)) {
            Ok(status) if damaged && status != Status::Unable => return Status::Found,
            Ok(status) => return status,
            Err(Failure::Stdout(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
                return found_if(damaged);
            }
            Err(Failure::Stdout(error)) => self.error(format_args!("standard output: {error}")),
            Err(Failure::Error(error)) => self.error(error),
        }
        Status::Unable
    }
}

fn report(label: &str, colour: AnsiColor, message: impl Display) {
    let style = colour.on_default().bold();
    // Standard error may be closed too, and `eprintln!` would panic.
    let _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {}", escaped(message));
}
