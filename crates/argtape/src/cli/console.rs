//! The terminal: results on standard output; warnings, logs and bars on standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anstyle::AnsiColor;
use argtape_model::{Progress, text};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tracing::Level;

use super::python::{LoadReference, Python};
use crate::Status;
use crate::analysis::{Against, open_against};

/// The process's exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Exit {
    /// Done, nothing found.
    Clean = 0,
    /// A finding.
    Found = 1,
    /// Wrong usage, unreadable input, or nothing to work on.
    Failed = 2,
    /// Nothing was found, but not all could be judged.
    Unchecked = 3,
}

impl Exit {
    pub(super) fn found_if(found: bool) -> Self {
        if found { Self::Found } else { Self::Clean }
    }
}

impl From<Status> for Exit {
    fn from(status: Status) -> Self {
        match status {
            Status::NothingFound => Self::Clean,
            Status::Found => Self::Found,
            Status::Unchecked => Self::Unchecked,
            _ => Self::Failed,
        }
    }
}

/// How a command ended.
pub(super) type Outcome = Result<Exit, Failure>;

/// Why a command stopped early.
#[derive(Debug)]
pub(super) enum Failure {
    Error(crate::Error),
    Stdout(io::Error),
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
    opened: std::cell::RefCell<Vec<crate::Capture>>,
    pub(super) python: Option<Python>,
}

/// Keeps line breaks and tabs, and spells out anything else that a terminal would obey.
fn escaped(message: impl Display) -> String {
    let line = |line: &str| line.split('\t').map(text::printable).collect::<Vec<_>>().join("\t");
    message.to_string().lines().map(line).collect::<Vec<_>>().join("\n")
}

impl Console {
    pub(super) fn new(json: bool, verbose: u8) -> Self {
        let level = [Level::ERROR, Level::INFO].get(usize::from(verbose)).copied().unwrap_or(Level::DEBUG);
        // A program that embeds the command line may have a subscriber already.
        let _ = tracing_subscriber::fmt().with_max_level(level).with_writer(io::stderr).try_init();
        Self { out: BufWriter::new(io::stdout()), json, opened: Default::default(), python: None }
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
    pub(super) fn open(&self, path: &std::path::Path) -> Result<crate::Capture, Failure> {
        let capture = crate::open(path)?;
        capture.warnings().iter().for_each(|warning| self.warn(warning));
        self.opened.borrow_mut().push(capture.clone());
        Ok(capture)
    }

    /// As [`Console::open`], for a capture or goldens.
    pub(super) fn open_against(&self, path: &std::path::Path) -> Result<Against, Failure> {
        let against = open_against(path)?;
        if let Against::Capture(capture) = &against {
            // Two dumps have files of the same names.
            capture
                .warnings()
                .iter()
                .for_each(|warning| self.warn(format_args!("{}: {warning}", path.display())));
            self.opened.borrow_mut().push(capture.clone());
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

    /// Does `work`, with a bar on a terminal if it takes long. Ctrl-C cancels it.
    pub(super) fn with_progress<T>(&self, label: &'static str, work: impl FnOnce(&Progress) -> T) -> T {
        let progress = Progress::default();
        let work = |progress| super::signals::cancelling(progress, || work(progress));
        if !io::stderr().is_terminal() {
            return work(&progress);
        }
        let (done, finished) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let progress = &progress;
            scope.spawn(move || draw_bar(label, progress, &finished));
            let _done = done;
            work(progress)
        })
    }

    /// Reports how the command ended, and gives the exit code.
    pub(super) fn finish(mut self, result: Result<Exit, Failure>) -> Exit {
        let flushed = self.out.flush().or_else(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Ok(()),
            _ => Err(Failure::Stdout(error)),
        });
        let opened = self.opened.take();
        opened.iter().flat_map(crate::Capture::damage_warnings).for_each(|warning| self.warn(warning));
        let mut runs = opened.iter().flat_map(crate::Capture::runs);
        let damaged = runs.any(|run| run.summary().is_cut() || run.met_damage());
        match result.and_then(|exit| flushed.map(|()| exit)) {
            Ok(exit) if damaged && exit != Exit::Failed => return Exit::Found,
            Ok(exit) => return exit,
            Err(Failure::Stdout(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Exit::found_if(damaged);
            }
            Err(Failure::Stdout(error)) => self.error(format_args!("standard output: {error}")),
            Err(Failure::Error(error)) => self.error(error),
        }
        Exit::Failed
    }
}

fn report(label: &str, colour: AnsiColor, message: impl Display) {
    let style = colour.on_default().bold();
    // Standard error may be closed too, and `eprintln!` would panic.
    let _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {}", escaped(message));
}

fn draw_bar(label: &'static str, progress: &Progress, finished: &mpsc::Receiver<()>) {
    let running =
        |millis| finished.recv_timeout(Duration::from_millis(millis)) == Err(RecvTimeoutError::Timeout);
    if !running(300) {
        return;
    }
    let style = ProgressStyle::with_template("{msg} [{bar:40}] {percent}% {elapsed}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    let bar = ProgressBar::new(1).with_style(style).with_message(label);
    loop {
        let (done, total) = progress.position();
        bar.set_length(total.max(1));
        bar.set_position(done);
        if !running(100) {
            return bar.finish_and_clear();
        }
    }
}
