//! From a line of a kernel that pypto generated to the user's Python line.
//!
//! The C++ does not say where it came from, but the `.pto` file that it was translated from does, for each
//! operation. The nth `TSTORE` of a function is its nth `pto.tstore`, provided that the two files have the same loads
//! and stores in the same order.

use std::fs;
use std::path::Path;

use argtape_model::{SourceLine, text};

/// `code` is the text of `source`, which lies in a build folder's `kernels/aic` or `kernels/aiv`. `line` is from 0.
pub(super) fn python_line(source: &Path, code: &str, line: usize) -> Option<SourceLine> {
    let folder = source.ancestors().nth(3)?.join("ptoas");
    let mut modules = Vec::new();
    for file in fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path()) {
        if file.extension().is_some_and(|ending| ending == "pto") && file.is_file() {
            modules.extend(text::read(&file, text::MAX_FILE_BYTES));
        }
    }
    matching(code, line, &modules)
}

fn matching(code: &str, line: usize, modules: &[String]) -> Option<SourceLine> {
    let lines: Vec<&str> = code.lines().collect();
    let start = lines.get(..=line)?.iter().rposition(|text| function_name(text).is_some())?;
    let end = start + lines[start..].iter().position(|text| text.starts_with('}'))?;
    let calls: Vec<(usize, String)> =
        (start..end).filter_map(|at| Some((at, instruction(lines[at])?))).collect();
    let (first_line, wanted) = calls.iter().rfind(|(at, _)| *at <= line)?;
    if lines[*first_line..line].iter().any(|text| text.contains(';')) {
        return None;
    }
    let head = format!("@{}(", function_name(lines[start])?);
    let defining: Vec<_> = modules.iter().filter_map(|module| operations(module, &head)).collect();
    let [operations] = &defining[..] else { return None };

    let counts = |name: &str| name == wanted || name == "tload" || name == "tstore";
    let calls: Vec<_> = calls.iter().filter(|(_, name)| counts(name)).collect();
    let operations: Vec<_> = operations.iter().filter(|(name, _)| counts(name)).collect();
    if !calls.iter().map(|(_, name)| name).eq(operations.iter().map(|(name, _)| name)) {
        return None;
    }
    operations[calls.iter().position(|(at, _)| at == first_line)?].1.clone()
}

fn is_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// The function whose definition starts on this line.
fn function_name(line: &str) -> Option<&str> {
    if !line.starts_with(is_word) {
        return None;
    }
    let (_, rest) = line.split_once("void ")?;
    Some(rest.split_once('(')?.0.trim())
}

/// `tstore` for a line that starts with `TSTORE(` or `TSTORE<`.
fn instruction(line: &str) -> Option<String> {
    let (name, _) = line.trim_start().split_once(['(', '<'])?;
    let is_instruction =
        name.starts_with('T') && name.chars().all(|it| is_word(it) && !it.is_ascii_lowercase());
    is_instruction.then(|| name.to_ascii_lowercase())
}

/// The `pto` operations of the function that `head` names, each with its location.
fn operations<'a>(module: &'a str, head: &str) -> Option<Vec<(&'a str, Option<SourceLine>)>> {
    let is_function = |line: &str| line.starts_with("func.func");
    let mut lines = module.lines().map(str::trim);
    lines.find(|line| is_function(line) && line.contains(head))?;
    let mut operations = Vec::new();
    let mut goes_on = false;
    for line in lines.take_while(|line| !is_function(line)) {
        let operation = match line.split_once(" = ") {
            Some((_, assigned)) if line.starts_with('%') => assigned,
            _ => line,
        };
        if let Some(rest) = operation.strip_prefix("pto.") {
            operations.push((rest.split(|it| !is_word(it)).next()?, None));
            goes_on = true;
        } else if !["ins(", "outs(", ":", "{"].iter().any(|start| line.starts_with(start)) {
            goes_on = false;
        }
        if goes_on && let Some((_, place)) = operations.last_mut() {
            *place = location(line);
        }
    }
    Some(operations)
}

/// Reads `loc("kernels/attn.py":41:9)` at the end of a line.
fn location(line: &str) -> Option<SourceLine> {
    let (file, numbers) = line.rsplit_once(" loc(\"")?.1.rsplit_once("\":")?;
    let file = file.replace("\\\"", "\"").replace("\\\\", "\\");
    Some(SourceLine::new(text::printable(&file), numbers.split(':').next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODE: &str = "static __aicore__ void scale(\n    float *v1) {\n    TLOAD(v2, v3);\n    TSTORE(v3, v2);\n    \
                        TSTORE<A,\n        B>(v4, v2);\n    v1[0] = 1;\n}\n";
    const MODULE: &str = r#"module {
  func.func @other(%arg0: !pto.ptr<f32>) {
    pto.tstore ins(%0) outs(%1) loc("k.py":3:1)
  }
  func.func @scale(%arg0: !pto.ptr<f32>) {
    %1 = pto.alloc_tile : !pto.tile_buf<loc=vec> loc("k.py":10:5)
    pto.tload ins(%0) outs(%1) loc("k.py":11:5)
    pto.tstore ins(%1) outs(%0)
    %2 = arith.addi %3, %4 : index loc("k.py":12:5)
    pto.tstore ins(%1)
               outs(%2) loc("k.py":13:5)
  }
}"#;

    #[test]
    fn an_instruction_gets_the_location_of_its_own_operation() {
        let lines = [1, 2, 3, 4, 5, 6].map(|line| matching(CODE, line, &[MODULE.into()]).map(|it| it.line));
        assert_eq!(lines, [None, Some(11), None, Some(13), Some(13), None]);
    }

    #[test]
    fn files_that_do_not_agree_give_no_line() {
        assert_eq!(matching(&CODE.replace("TSTORE(v3, v2)", "TLOAD(v2, v3)"), 4, &[MODULE.into()]), None);
        assert_eq!(matching(CODE, 2, &[MODULE.into(), MODULE.into()]), None);
    }
}
