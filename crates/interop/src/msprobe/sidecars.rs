//! `construct.json`, which has the module around each entry, and `stack.json`, which has its call stack.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use argtape_model::{Error, SourceLine, text};

use super::document::MAX_BYTES;
use super::label::Label;
use super::node::Node;
use crate::sidecar::usable;

/// The packages that only pass a call on.
const FRAMEWORKS: [&str; 4] = ["torch", "torch_npu", "msprobe", "mindspore"];

/// By the names of the entries.
#[derive(Default)]
pub(super) struct Sidecars {
    modules: HashMap<String, Arc<str>>,
    sources: HashMap<String, SourceLine>,
    pub(super) paths: Vec<PathBuf>,
    pub(super) warnings: Vec<String>,
}

impl Sidecars {
    pub(super) fn beside(dump: &Path) -> Self {
        let mut sidecars = Self::default();
        for (name, around) in sidecars.read(dump, "construct.json", "module paths").members() {
            // With pipeline stages, the module comes in a list with the micro-batch.
            let around = around.list().and_then(<[Node]>::first).unwrap_or(around);
            if let Some(path) = around.text().and_then(|around| Label::of(around).module) {
                sidecars.modules.insert(name.clone(), text::name(path).into());
            }
        }
        for (key, stack) in sidecars.read(dump, "stack.json", "source lines").members() {
            let (names, frames) = match stack.list().unwrap_or_default() {
                [Node::List(names), Node::List(frames)] => {
                    (names.iter().filter_map(Node::text).collect(), &frames[..])
                }
                // Older releases have a stack for each entry.
                frames => (vec![key.as_str()], frames),
            };
            if let Some(line) = frames.iter().filter_map(Node::text).find_map(users_line) {
                sidecars.sources.extend(names.into_iter().map(|name| (name.to_owned(), line.clone())));
            }
        }
        sidecars
    }

    fn read(&mut self, dump: &Path, name: &str, what: &str) -> Node {
        let path = dump.with_file_name(name);
        if !path.is_file() {
            return Node::Null;
        }
        let parse = |json: String| serde_json::from_str(&json).map_err(|error| Error::invalid(&path, error));
        let node = usable(text::read(&path, MAX_BYTES).and_then(parse), what, &mut self.warnings);
        self.paths.push(path);
        node.unwrap_or(Node::Null)
    }

    /// A backward call belongs where its forward call was made.
    pub(super) fn module(&self, name: &str, label: &Label<'_>) -> Option<Arc<str>> {
        let around = || self.modules.get(label.forward.as_deref().unwrap_or(name)).or(self.modules.get(name));
        label.module.map(|own| text::name(own).into()).or_else(|| around().cloned())
    }

    pub(super) fn source(&self, name: &str, label: &Label<'_>) -> Option<SourceLine> {
        self.sources.get(label.forward.as_deref().unwrap_or(name)).or(self.sources.get(name)).cloned()
    }
}

/// Reads `File <path>, line <n>, in <function>, …`, unless the file is the framework's. A model that is installed
/// as a package, such as one of `transformers`, counts as the user's.
fn users_line(frame: &str) -> Option<SourceLine> {
    let (file, rest) = frame.strip_prefix("File ")?.split_once(", line ")?;
    let line = rest.split(',').next()?.trim().parse().ok()?;
    let folders: Vec<&str> = file.split(['/', '\\']).collect();
    let is_framework = folders.windows(2).any(|pair| match *pair {
        [outer, package] if outer.ends_with("-packages") => FRAMEWORKS.contains(&package),
        // Installed from source.
        ["torch", inner] => ["nn", "autograd", "_tensor.py", "functional.py"].contains(&inner),
        ["msprobe", inner] => ["core", "pytorch"].contains(&inner),
        _ => false,
    });
    (!is_framework).then(|| SourceLine::new(text::name(file), line))
}
