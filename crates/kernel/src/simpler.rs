//! The compiler and the flags with which simpler builds a pto-isa kernel for its simulator.

use std::env;
use std::path::{Path, PathBuf};

use argtape_abi::{CoreKind, Platform};

use crate::source_text::SourceText;
use crate::{Error, Result};

const COMPILER: &str = "g++-15";
const USUAL_RUNTIME: &str = "tensormap_and_ringbuffer";
const CUBE: &str = "__DAV_CUBE__";
const VECTOR: &str = "__DAV_VEC__";

/// `-g1` is line tables alone. The types of pto-isa's templates would add much to each build.
const FLAGS: [&str; 7] = [
    "-g1",
    "-std=c++23",
    "-fpermissive",
    "-Wno-ignored-attributes",
    "-D__CPU_SIM",
    "-DPTO_CPU_MAX_THREADS=1",
    "-DNDEBUG",
];

/// What a pto-isa kernel is built for. What is `None` is read from the source's path.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// Cube or vector.
    pub core: Option<CoreKind>,
    /// The chip; a2a3 if nothing tells.
    pub platform: Option<Platform>,
    /// The name of simpler's runtime; `tensormap_and_ringbuffer` if nothing tells.
    pub runtime: Option<String>,
}

/// simpler's compiler, unless it is not installed and `$CXX` names another.
pub(crate) fn compiler() -> Option<String> {
    let folders = env::var_os("PATH").unwrap_or_default();
    let is_installed = env::split_paths(&folders).any(|folder| folder.join(COMPILER).is_file());
    let has_other = env::var("CXX").is_ok_and(|command| !command.trim().is_empty());
    (is_installed || !has_other).then(|| COMPILER.into())
}

/// Whether a compiler's `message` says that it stopped at one of the headers that simpler's kernels start with.
pub(crate) fn is_missed_in(message: &str) -> bool {
    let names_one =
        |line: &str| ["pto/", "tensor.h", "intrinsic.h"].iter().any(|header| line.contains(header));
    message.lines().filter_map(|line| line.split_once("fatal error:")).any(|(_, cause)| names_one(cause))
}

/// The flags for `source`, which holds `text`. `given` are the user's own.
pub(crate) fn flags(
    simpler: &Path,
    target: &Target,
    source: &Path,
    text: &SourceText,
    given: &[String],
) -> Result<Vec<String>> {
    let mut flags = Vec::from(FLAGS.map(String::from));
    for folder in include_folders(simpler, target, source)? {
        flags.push(format!("-I{}", folder.display()));
    }
    if !given.iter().any(|flag| flag.contains(CUBE) || flag.contains(VECTOR)) {
        let core = match target.core {
            Some(core) => core,
            None => core_of(source, text)?,
        };
        flags.push(format!("-D{}", if core == CoreKind::Aic { CUBE } else { VECTOR }));
    }
    Ok(flags)
}

/// The names of the folders above `source`, the nearest first.
fn folders_above(source: &Path) -> impl Iterator<Item = &str> {
    source.ancestors().skip(1).filter_map(|folder| folder.file_name()?.to_str())
}

fn core_of(source: &Path, text: &SourceText) -> Result<CoreKind> {
    match (folders_above(source).next(), text.contains(CUBE), text.contains(VECTOR)) {
        (Some("aic"), ..) => Ok(CoreKind::Aic),
        (Some("aiv"), ..) => Ok(CoreKind::Aiv),
        (_, true, true) => Err(Error::invalid(
            source,
            format!(
                "it has code for both kinds of core, and the capture does not tell which ran it; \
                 give --cflags -D{CUBE} or --cflags -D{VECTOR}"
            ),
        )),
        (_, true, false) => Ok(CoreKind::Aic),
        (_, false, true) => Ok(CoreKind::Aiv),
        _ if text.contains("TMATMUL") => Ok(CoreKind::Aic),
        _ => Ok(CoreKind::Aiv),
    }
}

fn include_folders(simpler: &Path, target: &Target, source: &Path) -> Result<Vec<PathBuf>> {
    let root = root_of(simpler)?;
    let isa = pto_isa(&root)?;
    let named = || folders_above(source).find_map(|name| name.parse::<Platform>().ok());
    let chip = root.join("src").join(target.platform.or_else(named).unwrap_or_default().to_string());
    let runtimes = chip.join("runtime");
    let named = || folders_above(source).find(|name| runtimes.join(name).is_dir());
    let runtime = runtimes.join(target.runtime.as_deref().or_else(named).unwrap_or(USUAL_RUNTIME));
    let incore = if root.ends_with("_assets") {
        root.with_file_name("incore")
    } else {
        root.join("simpler_setup/incore")
    };
    let common = root.join("src/common");
    Ok(vec![
        isa.join("include"),
        isa.join("include/pto"),
        incore,
        common.join("platform/include"),
        runtime.join("runtime"),
        runtime.join("common"),
        common.join("task_interface"),
        common,
        chip.join("platform/include"),
    ])
}

/// The folder that holds `src`: a checkout, or the assets of an installed `simpler_setup`.
fn root_of(simpler: &Path) -> Result<PathBuf> {
    let given = simpler.canonicalize().map_err(Error::io(simpler))?;
    let mut roots = vec![given.join("simpler_setup/_assets"), given.join("_assets"), given.clone()];
    if given.ends_with("simpler_setup") {
        roots.extend(given.parent().map(Path::to_owned));
    }
    let reason = "it has no src/common, so it is neither a checkout of simpler nor its installed simpler_setup package";
    roots
        .into_iter()
        .find(|root| root.join("src/common").is_dir())
        .ok_or_else(|| Error::invalid(simpler, reason))
}

fn pto_isa(root: &Path) -> Result<PathBuf> {
    let managed = root.join("build/pto-isa");
    let named = env::var_os("PTO_ISA_ROOT").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let found =
        [Some(managed.clone()), named].into_iter().flatten().find(|isa| isa.join("include/pto").is_dir());
    let reason = "pto-isa is not there; simpler fetches it when it first builds a kernel, or name a checkout in PTO_ISA_ROOT";
    let found = found.ok_or_else(|| Error::invalid(&managed, reason))?;
    std::path::absolute(&found).map_err(Error::io(&found))
}
