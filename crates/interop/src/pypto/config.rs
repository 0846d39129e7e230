//! `kernel_config.py`: which func id is which kernel, and where its source lies.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use argtape_abi::{CoreKind, FuncId};
use argtape_model::{Error, Meta, Result, text};

use super::tokens;
use super::values::{Scope, Value};

/// Ample for 2,048 kernels.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// The `KERNELS` of one program.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelConfig {
    /// The file.
    pub path: PathBuf,
    /// Its kernels, each func id once.
    pub kernels: Vec<ListedKernel>,
    /// The runtime of simpler's that `RUNTIME_CONFIG` names.
    pub runtime: Option<String>,
}

/// One entry of `KERNELS`. What only running the file would tell is `None`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListedKernel {
    /// Its func id.
    pub func: FuncId,
    /// Its name, else that of its source without the extension.
    pub name: Option<String>,
    /// Its source.
    pub source: Option<PathBuf>,
    /// The kind of core that runs it.
    pub core: Option<CoreKind>,
    /// More folders in which its headers lie.
    pub include_folders: Vec<PathBuf>,
    has_own_name: bool,
}

impl KernelConfig {
    /// Reads the file at `path`, and runs none of it.
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(&text::read(path, MAX_FILE_BYTES)?, path)
    }

    /// The same from its text, whose line ends are `\n`.
    pub fn parse(source: &str, path: &Path) -> Result<Self> {
        let invalid = |why: String| Error::invalid(path, why);
        let absolute = std::path::absolute(path).map_err(Error::io(path))?;
        let folder = absolute.parent().unwrap_or(&absolute);
        let scope = Scope::of(&tokens::lines(source).map_err(invalid)?, &absolute);
        let entries = match scope.get("KERNELS") {
            Some(Value::List(entries)) => entries,
            Some(_) => return Err(invalid("KERNELS is not a plain list, and the file is never run".into())),
            None => return Err(invalid("it assigns no KERNELS".into())),
        };
        let mut kernels = Vec::new();
        let mut seen = BTreeSet::new();
        for (nth, entry) in (1..).zip(entries) {
            let kernel = ListedKernel::of(entry, folder).ok_or_else(|| {
                invalid(format!(
                    "entry {nth} of KERNELS has no plain func_id from 0 to {}",
                    argtape_abi::MAX_FUNCS - 1
                ))
            })?;
            if !seen.insert(kernel.func) {
                return Err(invalid(format!("KERNELS lists func {} twice", kernel.func)));
            }
            kernels.push(kernel);
        }
        let runtime =
            scope.get("RUNTIME_CONFIG").and_then(|config| Some(config.get("runtime")?.text()?.to_owned()));
        Ok(Self { path: path.into(), kernels, runtime })
    }

    /// Where it calls a kernel otherwise than a run does.
    pub fn contradiction(&self, meta: &Meta) -> Option<String> {
        self.kernels.iter().filter(|kernel| kernel.has_own_name).find_map(|kernel| {
            let ours = kernel.name.as_deref()?;
            let theirs = meta.kernel_name(kernel.func).filter(|theirs| !theirs.eq_ignore_ascii_case(ours))?;
            Some(format!("func {} is {ours} there, and {theirs} in the run", kernel.func))
        })
    }
}

impl ListedKernel {
    fn of(entry: &Value, folder: &Path) -> Option<Self> {
        let &Value::Number(id) = entry.get("func_id")? else { return None };
        let string = |key| entry.get(key).and_then(Value::text).filter(|text| !text.is_empty());
        let source = string("source").map(|source| folder.join(source));
        let stem = source.as_deref().and_then(Path::file_stem).and_then(|stem| stem.to_str());
        let core = match string("core_type").map(str::to_ascii_lowercase).as_deref() {
            Some("aic") => Some(CoreKind::Aic),
            Some("aiv") => Some(CoreKind::Aiv),
            _ => None,
        };
        let include_folders = match entry.get("extra_include_dirs") {
            Some(Value::List(all)) => {
                all.iter().filter_map(Value::text).map(|one| folder.join(one)).collect()
            }
            _ => Vec::new(),
        };
        let name = string("name").or(stem).map(text::name);
        Some(Self {
            func: FuncId::new(id)?,
            name,
            source,
            core,
            include_folders,
            has_own_name: string("name").is_some(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(source: &str) -> Result<Vec<ListedKernel>, String> {
        let config = KernelConfig::parse(source, Path::new("/a/b/kernel_config.py"));
        config.map(|config| config.kernels).map_err(|error| error.to_string())
    }

    #[test]
    fn a_path_is_the_same_however_it_is_spelled() {
        let head =
            "'''KERNELS = [\n'''\nimport os\nROOT: Path = Path(__file__).parent  # it's (here\nK = 'k'\n";
        for spelled in [
            r#"str(ROOT / "k" / "x.cpp")"#,
            "'k/x.cpp'",
            r#"r"/a/b/" 'k/x.cpp'"#,
            r#"f"{ROOT}/{K}/x.cpp""#,
            r#"str(ROOT) + "/k/x.cpp""#,
            "os.path.join(os.path.dirname(os.path.abspath(__file__)), K, 'x.cpp')",
            "(Path(__file__).resolve().parents[1] / 'b').joinpath(K, 'x.cpp').as_posix()",
        ] {
            let kernels = parse(&format!(
                "{head}KERNELS = [\n\t{{'func_id': 7, # ]\n 'source': {spelled}, 'signature': [D.IN], 'core_type': 'AIC'}},\n]"
            ));
            let expected = ListedKernel {
                func: FuncId::new(7).unwrap(),
                name: Some("x".into()),
                source: Some("/a/b/k/x.cpp".into()),
                core: Some(CoreKind::Aic),
                include_folders: Vec::new(),
                has_own_name: false,
            };
            assert_eq!(kernels, Ok(vec![expected]), "{spelled}");
        }
    }

    #[test]
    fn what_only_running_would_tell_is_not_guessed() {
        let kernels =
            parse("KERNELS = []; KERNELS.append(dict(func_id=1, name='a', source='x' if y else 'z'))");
        assert_eq!(
            kernels.map(|it| (it[0].name.clone(), it[0].source.clone())),
            Ok((Some("a".into()), None))
        );
        for (source, why) in [
            ("KERNELS = []\nfor k in all:\n    KERNELS.append({'func_id': 1})", "not a plain list"),
            ("KERNELS = [{'func_id': i} for i in range(3)]", "entry 1 of KERNELS"),
            ("KERNELS = [{'func_id': 2048}]", "entry 1 of KERNELS"),
            ("KERNELS = [{'func_id': 1}, {'func_id': 1}]", "func 1 twice"),
            ("\nKERNELS = [{'func_id': 1},", "line 2: a bracket"),
            ("x = 'a\n'", "line 1: a string"),
            ("# KERNELS = []", "no KERNELS"),
        ] {
            assert!(parse(source).unwrap_err().contains(why), "{source}");
        }
    }

    #[test]
    fn a_file_that_nests_or_doubles_without_end_is_refused() {
        let nested = format!("KERNELS = {}{}", "[".repeat(50_000), "]".repeat(50_000));
        let doubled = format!("KERNELS = ['x']\n{}", "KERNELS = KERNELS + KERNELS\n".repeat(80));
        let wrapped = format!("KERNELS = []\n{}", "KERNELS = [KERNELS]\n".repeat(5_000));
        assert!([nested, doubled, wrapped].iter().all(|source| parse(source).is_err()));
    }
}
