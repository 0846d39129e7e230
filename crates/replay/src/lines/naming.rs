//! Picks the user's own line out of a kernel's stack.

use std::env;
use std::path::{self, Path};

use argtape_kernel::{Kernel, worker};
use argtape_model::{SourceLine, text};
use argtape_render::{Act, Frame, KernelLine};

use super::pto;

const HEADER_ENDINGS: [&str; 11] = ["h", "hh", "hpp", "hxx", "h++", "cuh", "inc", "inl", "ipp", "tcc", "tpp"];
const MAX_TEXT_CHARS: usize = 100;

/// C++'s own headers have no ending.
fn is_header(file: &Path) -> bool {
    file.extension()
        .is_none_or(|ending| HEADER_ENDINGS.iter().any(|header| ending.eq_ignore_ascii_case(header)))
}

pub(super) fn line(kernel: &Kernel, frames: Vec<worker::Frame>, act: Act) -> KernelLine {
    let given = kernel.path().unwrap_or(Path::new(""));
    let absolute = path::absolute(given).unwrap_or_default();
    let here = env::current_dir().unwrap_or_default();
    let source_line = |(file, line): &(path::PathBuf, u32)| {
        let shown = if *file == absolute { given } else { file.strip_prefix(&here).unwrap_or(file) };
        SourceLine::new(text::printable(&shown.to_string_lossy()), *line)
    };
    let own = frames.iter().filter_map(|frame| frame.line.as_ref()).find(|(file, _)| !is_header(file));
    let home = own.and_then(|(file, _)| file.parent());
    let is_foreign = |file: &Path| is_header(file) && home.is_some_and(|home| !file.starts_with(home));
    let frame = |frame: &worker::Frame| Frame {
        function: frame.function.as_deref().map(text::name),
        source: frame.line.as_ref().map(source_line),
        is_foreign: frame.line.as_ref().is_some_and(|(file, _)| is_foreign(file)),
    };
    let mut found = KernelLine {
        source: own.map(source_line),
        text: None,
        act,
        python_source: None,
        backtrace: frames.iter().map(frame).collect(),
    };
    // The source of a library that was built elsewhere may have changed since.
    if let Some((file, line)) = own.filter(|(file, _)| *file == absolute)
        && let Ok(code) = text::read(file, text::MAX_FILE_BYTES)
    {
        found.text = code.lines().nth(*line as usize - 1).map(excerpt);
        found.python_source = pto::python_line(file, &code, *line as usize - 1);
    }
    found
}

fn excerpt(line: &str) -> String {
    let words = line.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut shown: String = words.chars().take(MAX_TEXT_CHARS).collect();
    if shown.len() < words.len() {
        shown += "...";
    }
    text::printable(&shown).into_owned()
}
