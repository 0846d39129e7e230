//! Where in a kernel's code a fault shows.

use std::fmt;

use argtape_model::SourceLine;
use serde::Serialize;

/// The most frames of a backtrace that text shows.
const MAX_SHOWN: usize = 4;

/// What a kernel did at a line.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Act {
    /// It crashed.
    Crash,
    /// It made the last store to the first wrong element.
    Store,
    /// It wrote outside its outputs.
    StrayWrite,
    /// It read bytes that are no input, and they reach its result.
    Read,
}

/// One call on a kernel's stack.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Frame {
    /// The function, without its parameters.
    pub function: Option<String>,
    /// Its `file` and `line`, if the kernel has line tables.
    #[serde(flatten)]
    pub source: Option<SourceLine>,
    /// It is in a header that lies outside the kernel's folder.
    #[serde(skip)]
    pub is_foreign: bool,
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.function.as_deref().unwrap_or("an unknown function"))?;
        if let Some(source) = &self.source {
            write!(f, " at {source}")?;
        }
        Ok(())
    }
}

/// Where in a kernel's code a fault shows. Its fields become keys of the task's or the finding's JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct KernelLine {
    /// The innermost line that is not a header's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceLine>,
    /// What that line says.
    #[serde(rename = "source_text", skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// What it did.
    #[serde(rename = "source_act")]
    pub act: Act,
    /// The line of Python that pypto generated it from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub python_source: Option<SourceLine>,
    /// The calls within the kernel's library, the innermost first.
    pub backtrace: Vec<Frame>,
}

/// One sentence, or one frame, a line.
impl fmt::Display for KernelLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.act {
            Act::Crash => "It crashes",
            Act::Store => "The first wrong element is stored",
            Act::StrayWrite => "It writes outside its outputs",
            Act::Read => "The bad read is",
        })?;
        match (&self.source, self.backtrace.first()) {
            (Some(source), _) => write!(f, " at {source}")?,
            (None, Some(frame)) => write!(f, " in {frame}")?,
            (None, None) => {}
        }
        if let Some(text) = &self.text {
            write!(f, ": {text}")?;
        }
        if let Some(python) = &self.python_source {
            write!(f, "\nThat line comes from {python}")?;
        }

        // A library's templates can be ten deep, and only the one that the kernel calls means something to its author.
        let is_called_by_own = |at: usize| self.backtrace.get(at + 1).is_none_or(|caller| !caller.is_foreign);
        let frames = self.backtrace.iter().enumerate();
        let shown: Vec<&Frame> = frames
            .filter(|&(at, frame)| !frame.is_foreign || is_called_by_own(at))
            .map(|(_, frame)| frame)
            .collect();
        let is_in_own_header =
            shown.iter().find(|frame| !frame.is_foreign).is_some_and(|own| own.source != self.source);
        if shown.len() < 2 || self.act != Act::Crash && !is_in_own_header {
            return Ok(());
        }
        for (nth, frame) in shown.iter().take(MAX_SHOWN).enumerate() {
            write!(f, "\n  {} {frame}", if nth == 0 { "in" } else { "called from" })?;
        }
        if shown.len() > MAX_SHOWN {
            f.write_str(", and so on")?;
        }
        Ok(())
    }
}
