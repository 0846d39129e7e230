//! A task's kernels: their sources, copied, and the code that calls each on its lane.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Component, Path, PathBuf};

use argtape_abi::{CoreKind, FuncId, Lane, Lanes};
use argtape_model::{KernelRef, Kernels, Run, Task, text};

use super::options::Msprof;
use crate::export::job::Job;
use crate::export::out::Out;
use crate::{Error, Result};

const MAX_SOURCE_BYTES: u64 = 16 << 20;
/// The first words of a declaration.
const STARTERS: &[&str] =
    &["static", "inline", "const", "constexpr", "struct", "class", "enum", "void", "__aicore__", "AICORE"];

struct Source {
    func: FuncId,
    path: PathBuf,
    text: String,
}

/// Copies the sources into `kernels/`, and returns the lines that include them and those that call them.
pub(super) fn write(
    folder: &Path,
    run: &Run,
    task: &Task,
    options: &Msprof,
    job: &mut Job<'_>,
) -> Result<(String, String)> {
    let sources = sources(run, task, options)?;
    let lanes = match task.kernels {
        Kernels::Placed(lanes) => lanes,
        _ => guess_lanes(run, &sources, job),
    };
    let mut included: Vec<(CoreKind, &Source)> = Vec::new();
    let mut includes = String::new();
    let mut calls = String::new();
    for (lane, func) in lanes.iter() {
        let Some(source) = sources.iter().find(|source| source.func == func) else { continue };
        let guard = if lane.kind() == CoreKind::Aic { "__DAV_CUBE__" } else { "__DAV_VEC__" };
        // Both vector kernels are compiled in one unit: the same text only once, else with its names changed.
        let neighbour = included.iter().find(|(kind, _)| *kind == lane.kind()).map(|&(_, other)| other);
        let same_text = neighbour.filter(|other| other.text == source.text);
        if same_text.is_none() {
            includes += &include_lines(source, neighbour, guard);
            copy(&folder.join(format!("kernels/func_{func}")), source, options, job)?;
            included.push((lane.kind(), source));
        }
        let entry = same_text.unwrap_or(source).func;
        let call = format!("kernel_entry_{entry}(args + {} * ARG_WORDS);", lane as usize);
        calls += &match lane {
            Lane::Aic => format!("#ifdef {guard}\n    {call}\n#endif\n"),
            _ => format!(
                "#ifdef {guard}\n    if (get_subblockid() == {})\n        {call}\n#endif\n",
                lane.sub_block()
            ),
        };
    }
    Ok((includes.trim_end().into(), calls.trim_end().into()))
}

/// The lines that include `source`, with the names that it shares with its `neighbour` changed.
fn include_lines(source: &Source, neighbour: Option<&Source>, guard: &str) -> String {
    let func = source.func;
    let taken = neighbour.map(|other| top_level_names(&other.text)).unwrap_or_default();
    let mut names: BTreeSet<&str> = top_level_names(&source.text).intersection(&taken).copied().collect();
    names.insert("kernel_entry");
    let mut lines = format!("#ifdef {guard}\n");
    lines.extend(names.iter().map(|name| format!("#define {name} {name}_{func}\n")));
    // A generated mixed kernel makes this name a variable of its own, and leaves it so.
    lines += "#pragma push_macro(\"get_subblockid\")\n";
    lines += &format!("#include \"kernels/func_{func}/replay_source.cpp\"\n");
    lines += "#pragma pop_macro(\"get_subblockid\")\n";
    lines.extend(names.iter().map(|name| format!("#undef {name}\n")));
    lines + "#endif\n"
}

/// One for each busy lane, in lane order.
fn sources(run: &Run, task: &Task, options: &Msprof) -> Result<Vec<Source>> {
    if task.funcs().next().is_none() {
        let [(kernel, path)] = &options.kernels[..] else {
            return Err(Error::Request(format!(
                "the capture does not tell which kernel task {} runs; give exactly one --kernel ID=SOURCE",
                task.id
            )));
        };
        let func = if let KernelRef::Id(func) = kernel { *func } else { FuncId::default() };
        return Ok(vec![Source { func, path: path.clone(), text: read_source(path)? }]);
    }
    let source = |func| match options.kernels.iter().rfind(|(kernel, _)| kernel.names(func, run.meta())) {
        Some((_, path)) => Ok(Source { func, path: path.clone(), text: read_source(path)? }),
        None => Err(Error::Request(format!(
            "task {} runs {}; give its source with --kernel {func}=SOURCE",
            task.id,
            run.meta().describe(task.kernels)
        ))),
    };
    task.funcs().map(source).collect()
}

fn read_source(path: &Path) -> Result<String> {
    use argtape_model::Error;
    let found = fs::metadata(path).map_err(Error::io(path))?;
    if !found.is_file() || found.len() > MAX_SOURCE_BYTES {
        let reason = format!("not a source file of at most {}", text::size(MAX_SOURCE_BYTES));
        return Err(Error::invalid(path, reason).into());
    }
    let bytes = fs::read(path).map_err(Error::io(path))?;
    let source = text::decode(&bytes).map_err(Error::io(path))?;
    if source.contains('\0') {
        return Err(Error::invalid(path, "a built kernel, but the vendor's compiler needs its source").into());
    }
    Ok(source)
}

/// Without `deps.json` a dump lists a task's kernels but not their lanes.
fn guess_lanes(run: &Run, sources: &[Source], job: &mut Job<'_>) -> Lanes {
    let Some(first) = sources.first() else { return Lanes::default() };
    let known = run.meta().kernels.get(&first.func).and_then(|info| info.core);
    let looks_like_cube = || first.path.iter().any(|part| part == "aic") || first.text.contains("TMATMUL");
    let on_cube =
        sources.len() == Lane::ALL.len() || known.map_or_else(looks_like_cube, |kind| kind == CoreKind::Aic);
    if known.is_none() {
        job.warn(format!(
            "the capture does not tell which core runs func {}; from its source it is taken for a {} kernel (see replay_kernel.cpp)",
            first.func,
            if on_cube { "cube" } else { "vector" }
        ));
    }
    let mut lanes = Lanes::default();
    let first_lane = if on_cube { Lane::Aic } else { Lane::Aiv0 };
    for (lane, source) in lanes.0[first_lane as usize..].iter_mut().zip(sources) {
        *lane = Some(source.func);
    }
    lanes
}

/// The functions, constants and types that a source declares at the start of a line.
fn top_level_names(source: &str) -> BTreeSet<&str> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let lines = source.lines().map(|line| line.strip_prefix("[[block_local]] ").unwrap_or(line));
    let declarations =
        lines.filter(|line| STARTERS.contains(&line.split(|c| !is_word(c)).next().unwrap_or_default()));
    let names = declarations.filter_map(|line| {
        let line = line
            .rsplit_once("__attribute__((")
            .and_then(|(_, rest)| rest.split_once("))"))
            .map_or(line, |(_, rest)| rest);
        let (head, _) = line.split_once(['(', '=', '{', '[', ';'])?;
        head.trim_end().rsplit(|c| !is_word(c)).next()
    });
    names.filter(|name| name.starts_with(|c: char| c.is_ascii_alphabetic())).collect()
}

fn quoted_includes(source: &str) -> impl Iterator<Item = &Path> {
    source.lines().filter_map(|line| {
        let name = line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?.trim_start();
        Some(Path::new(name.strip_prefix('"')?.split_once('"')?.0))
    })
}

/// Copies a source, and the headers that it includes from its own folder or below.
fn copy(folder: &Path, source: &Source, options: &Msprof, job: &mut Job<'_>) -> Result<()> {
    Out::save(&folder.join("replay_source.cpp"), &source.text)?;
    let source_folder = source.path.parent().unwrap_or(Path::new(""));
    let mut pending: Vec<PathBuf> = quoted_includes(&source.text).map(Path::to_owned).collect();
    let mut seen = HashSet::new();
    let mut for_cpu = source.text.contains("argtape.h");
    while let Some(name) = pending.pop() {
        let path = source_folder.join(&name);
        if !path.is_file() || !seen.insert(path.clone()) {
            continue;
        }
        if !name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            let source = source.path.display();
            let name = name.display();
            job.warn(format!(
                "{source} includes {name}, which lies outside its folder and is not copied; add that folder to KERNEL_INCLUDES when you build"
            ));
            continue;
        }
        job.inputs.add(&path);
        let header = read_source(&path)?;
        for_cpu |= header.contains("argtape.h");
        pending.extend(quoted_includes(&header).map(|inner| name.with_file_name(inner)));
        Out::save(&folder.join(&name), header)?;
    }
    if for_cpu {
        if let Some(header) = options.header {
            Out::save(&folder.with_file_name("argtape.h"), header)?;
        }
        job.warn(format!(
            "{} includes argtape.h, so it is written for a CPU; the vendor's compiler needs device code",
            source.path.display()
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn top_level_names_are_found_and_local_ones_are_not() {
        let source = "template <int N>\nstatic __aicore__ inline int tiles(int n) {\n    const int local = 1;\n}\n\
                      constexpr int ROWS = 16;\nstruct Tile {\nstatic __attribute__((unused)) float table[4];\n";
        assert_eq!(Vec::from_iter(top_level_names(source)), ["ROWS", "Tile", "table", "tiles"]);
    }
}
