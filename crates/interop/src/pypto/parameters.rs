//! What a kernel's source calls its arguments.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use argtape_abi::Slot;
use argtape_model::{Task, text};

use crate::paths::has_extension;

const MARKER: &str = "// Unpack ";

/// A kernel's arguments, from comments such as `// Unpack tensor: x__ssa_v0` and the `args[2]` after each. A
/// source without them has only names, from lines such as `Tensor *x = (Tensor *)args[2];`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Parameters {
    /// Their names, as the user wrote them.
    pub names: BTreeMap<Slot, String>,
    /// The number of slots up to its last tensor.
    tensors: usize,
    first_scalar: Option<Slot>,
}

impl Parameters {
    /// Those of a source, or of the `.cpp` beside a library. A file that cannot be read names none.
    pub fn of_file(kernel: &Path) -> Self {
        let source =
            if has_extension(kernel, &["so"]) { kernel.with_extension("cpp") } else { kernel.to_owned() };
        if !source.is_file() {
            return Self::default();
        }
        Self::parse(&text::read(&source, text::MAX_FILE_BYTES).unwrap_or_default())
    }

    /// Those of a source's text.
    pub fn parse(source: &str) -> Self {
        let mut found = Self::default();
        for (kind, name, slot) in source.split(MARKER).skip(1).filter_map(unpacked) {
            if kind == "tensor" {
                found.tensors = found.tensors.max(slot.index() + 1);
            } else {
                found.first_scalar = Some(found.first_scalar.map_or(slot, |first| first.min(slot)));
            }
            found.names.entry(slot).or_insert_with(|| text::name(without_suffixes(name)));
        }
        if found.names.is_empty() {
            found.names = variables(source);
        }
        found
    }

    /// Whether `task` could have been handed to this kernel, as far as its number of tensors tells.
    pub fn fit(&self, task: &Task) -> bool {
        task.tensors.map(usize::from).is_none_or(|tensors| {
            self.tensors <= tensors && self.first_scalar.is_none_or(|first| first.index() >= tensors)
        })
    }

    /// The number of tensors that it takes.
    pub fn tensors(&self) -> usize {
        self.tensors
    }
}

/// The kind, name and slot in what follows one marker.
fn unpacked(text: &str) -> Option<(&str, &str, Slot)> {
    let (comment, code) = text.split_once('\n')?;
    let (kind, rest) = comment.split_once(':')?;
    let name = rest.split_whitespace().next()?;
    let (_, index) = code.split_once("args[")?;
    let slot = Slot::parse_on_device(index.split_once(']')?.0).ok()?;
    ["tensor", "scalar", "CommContext"].contains(&kind).then_some((kind, name, slot))
}

/// The variable that each slot is read into, where there is just one.
fn variables(source: &str) -> BTreeMap<Slot, String> {
    let mut names: BTreeMap<Slot, BTreeSet<&str>> = BTreeMap::new();
    for (slot, name) in source.lines().filter_map(declared) {
        names.entry(slot).or_default().insert(name);
    }
    names.retain(|_, names| names.len() == 1);
    names.into_iter().filter_map(|(slot, names)| Some((slot, text::name(names.first()?)))).collect()
}

/// The slot and the variable of a line that declares one and only casts the argument.
fn declared(line: &str) -> Option<(Slot, &str)> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let is_type = |text: &str| text.chars().all(|c| is_word(c) || " \t*:<>()".contains(c));
    let (declaration, value) = line.split_once(';')?.0.split_once('=')?;
    let (kind, name) = declaration.trim().rsplit_once([' ', '*'])?;
    let (cast, rest) = value.split_once("args[")?;
    let (index, end) = rest.split_once(']')?;
    let is_plain = kind.starts_with(is_word)
        && is_type(kind)
        && name.starts_with(is_word)
        && name.chars().all(is_word)
        && is_type(cast)
        && !cast.ends_with(is_word)
        && end.chars().all(|c| c == ')');
    let slot = Slot::parse_on_device(index).ok()?;
    is_plain.then_some((slot, name))
}

/// pypto's passes add `_inline<n>` for each call that they inline, and all else after `__`, which users may not write.
fn without_suffixes(name: &str) -> &str {
    let mut base =
        name.split_once("__").map(|(base, _)| base).filter(|base| !base.is_empty()).unwrap_or(name);
    while let Some((start, number)) = base.rsplit_once("_inline")
        && !start.is_empty()
        && number.parse::<u64>().is_ok()
    {
        base = start;
    }
    base
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_compilers_suffixes_come_off() {
        for (generated, written) in [
            ("gate_acc_all_inline203__rv_v10", "gate_acc_all"),
            ("n0_inline1_inline22__ssa_v7", "n0"),
            ("w_v2__ssa_v0", "w_v2"),
            ("x_inline", "x_inline"),
            ("__gm_pipe_buffer", "__gm_pipe_buffer"),
        ] {
            assert_eq!(without_suffixes(generated), written);
        }
    }

    #[test]
    fn without_comments_a_slot_has_the_name_of_the_one_variable_that_it_is_read_into() {
        let source = "__gm__ Tensor *x = reinterpret_cast<__gm__ Tensor *>(args[0]);\n\
                      // Tensor *old = args[0];\n * Tensor *older = args[0];\n\
                      Tensor *a = (Tensor *)args[1];\nTensor *b = (Tensor *)args[1];\n\
                      bits.u = args[2];\nint end = args[3] + 1;\nint other = host_args[3];\n\
                      uint64_t is_first = args[4]; // 0 or 1";
        let parameters = Parameters::parse(source);
        let names: Vec<_> = parameters.names.iter().map(|(slot, name)| (slot.get(), name.as_str())).collect();
        assert_eq!((names, parameters.tensors()), (vec![(0, "x"), (4, "is_first")], 0));
    }

    #[test]
    fn a_name_goes_to_the_slot_that_the_code_reads() {
        let source = "// Unpack arguments (all of them)\nargs[0];\n// Unpack tensor: y (moved)\r\nf(args[1]);\n\
                      // Unpack tensor: unused\n// Unpack scalar: n__ssa_v1\nunion {} c;\nc.u64 = args[2];";
        let names = Parameters::parse(source).names;
        let names: Vec<_> = names.iter().map(|(slot, name)| (slot.get(), name.as_str())).collect();
        assert_eq!(names, [(1, "y"), (2, "n")]);
    }
}
