//! Building a C or C++ kernel with the system's compiler.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::SystemTime;
use std::{env, fs};

use parking_lot::Mutex;
use twox_hash::XxHash3_128;

use crate::cache::{BARRIER_HEADER, Cache};
use crate::library::Library;
use crate::source_text::SourceText;
use crate::{Error, HEADER, Result, Target, simpler};

/// Each operation rounds on its own, so results do not depend on the machine. The user's flags follow.
const DEFAULT_FLAGS: [&str; 3] = ["-O2", "-g", "-ffp-contract=off"];

/// How sources are built. The default is `$CC` or `cc`, `$CXX` or `c++`, and the user's cache.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Toolchain {
    /// The C compiler's command.
    pub cc: Option<String>,
    /// The C++ compiler's command.
    pub cxx: Option<String>,
    /// Flags that follow `-O2 -g -ffp-contract=off`, and so override them.
    pub flags: Vec<String>,
    /// The cache's folder.
    pub cache: Option<PathBuf>,
    /// A checkout of simpler, or its installed `simpler_setup` package. C++ sources are then built as simpler builds
    /// them for its simulator: by `g++-15`, with its headers and pto-isa's.
    pub simpler: Option<PathBuf>,
    /// What they are then built for.
    pub target: Target,
}

/// What built a kernel, as far as is known.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Build {
    /// A hash of the library's code and data, in hex.
    pub hash: Option<String>,
    /// The compiler's command.
    pub compiler: Option<String>,
    /// The first line of the compiler's `--version`.
    pub version: Option<String>,
    /// The compiler's flags.
    pub flags: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Language {
    C,
    Cpp,
}

impl Language {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "c" => Some(Self::C),
            "C" => Some(Self::Cpp),
            other => ["cpp", "cc", "cxx", "c++"].contains(&&*other.to_ascii_lowercase()).then_some(Self::Cpp),
        }
    }
}

impl Toolchain {
    /// Adds flags, split into words as a shell would.
    pub fn with_flags(mut self, flags: &str) -> Result<Self> {
        self.flags.extend(words(flags)?);
        Ok(self)
    }

    pub(crate) fn build(&self, source: &Path, language: Language) -> Result<(Library, Build)> {
        let text = SourceText(fs::read(source).map_err(Error::io(source))?);
        let absolute = std::path::absolute(source).map_err(Error::io(source))?;
        let of_simpler = match (&self.simpler, language) {
            (Some(folder), Language::Cpp) => {
                simpler::flags(folder, &self.target, &absolute, &text, &self.flags)?
            }
            _ => Vec::new(),
        };
        let compiler = self.compiler(language)?;
        let flags: Vec<&str> = DEFAULT_FLAGS
            .into_iter()
            .chain(of_simpler.iter().chain(&self.flags).map(String::as_str))
            .collect();
        let cache = Cache::open(self.cache.as_deref())?;

        let key = compiler.cache_key(&absolute, &text, &flags);
        let includes = fs::read(cache.path(key, "d")).map(|rule| prerequisites(&rule));
        let cached = includes.ok().and_then(|files| {
            let library = Library::inspect(source, &product(&cache, key, &files)).ok()?;
            Some((library, files))
        });
        let (mut library, mut files) = match cached {
            Some(cached) => cached,
            None => {
                let (path, files) = compiler.compile(source, &absolute, &flags, &cache, key)?;
                (Library::inspect(source, &path)?, files)
            }
        };
        let words = compiler.words.iter().chain(&self.flags).map(PathBuf::from);
        files.extend(words.filter(|word| word.is_file()));
        library.made_from(absolute, files);
        let build = Build {
            hash: None,
            compiler: Some(compiler.words.join(" ")),
            version: compiler.version.lines().next().map(str::to_owned),
            flags: Some(flags.join(" ")),
        };
        Ok((library, build))
    }

    fn compiler(&self, language: Language) -> Result<Compiler> {
        static VERSIONS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
        let (chosen, variable, usual) = match language {
            Language::C => (&self.cc, "CC", "cc"),
            Language::Cpp => (&self.cxx, "CXX", "c++"),
        };
        let is_for_simpler = self.simpler.is_some() && language == Language::Cpp;
        let of_simpler = || if is_for_simpler { simpler::compiler() } else { None };
        let command = chosen.clone().or_else(of_simpler).or_else(|| env::var(variable).ok());
        let command = command.filter(|command| !command.trim().is_empty()).unwrap_or_else(|| usual.into());
        let words = if Path::new(&command).is_file() { vec![command.clone()] } else { words(&command)? };
        let mut compiler = Compiler { words, variable, language, is_for_simpler, version: String::new() };
        let mut versions = VERSIONS.lock();
        if !versions.contains_key(&command) {
            let printed = compiler.run(|command| command.arg("--version").env("LC_ALL", "C"))?.stdout;
            versions.insert(command.clone(), String::from_utf8_lossy(&printed).into_owned());
        }
        compiler.version.clone_from(&versions[&command]);
        Ok(compiler)
    }
}

fn words(text: &str) -> Result<Vec<String>> {
    shlex::split(text).ok_or_else(|| Error::Toolchain(format!("a quote is not closed in {text:?}")))
}

struct Compiler {
    words: Vec<String>,
    variable: &'static str,
    language: Language,
    is_for_simpler: bool,
    version: String,
}

impl Compiler {
    /// A hash of all that goes into a build, but for the files that the source includes.
    fn cache_key(&self, source: &Path, text: &SourceText, flags: &[&str]) -> u128 {
        let mut key = XxHash3_128::new();
        let mut add = |bytes: &[u8]| key.write(&XxHash3_128::oneshot(bytes).to_le_bytes());
        add(source.as_os_str().as_bytes());
        add(&text.0);
        for part in [HEADER, BARRIER_HEADER, env!("CARGO_PKG_VERSION"), &self.version] {
            add(part.as_bytes());
        }
        for word in self.words.iter().map(String::as_str).chain(flags.iter().copied()) {
            add(word.as_bytes());
            // A wrapper script, or a further source or archive to link.
            if Path::new(word).is_file() {
                add(&fs::read(word).unwrap_or_default());
            }
        }
        for name in ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"] {
            add(env::var_os(name).unwrap_or_default().as_bytes());
        }
        key.finish_128()
    }

    fn run(&self, arguments: impl FnOnce(&mut Command) -> &mut Command) -> Result<Output> {
        let program = self.words.first().map_or("", String::as_str);
        let mut command = Command::new(program);
        arguments(command.args(self.words.iter().skip(1)).stdin(Stdio::null())).output().map_err(|error| {
            Error::Toolchain(format!(
                "cannot run the compiler {program:?}: {error}; install one, or name it in {}",
                self.variable
            ))
        })
    }

    /// Returns the library, and the files that went into it.
    fn compile(
        &self,
        name: &Path,
        source: &Path,
        flags: &[&str],
        cache: &Cache,
        key: u128,
    ) -> Result<(PathBuf, Vec<PathBuf>)> {
        tracing::debug!(source = %name.display(), "compiling");
        let scratch = tempfile::tempdir_in(cache.folder()).map_err(Error::io(cache.folder()))?;
        let built = scratch.path().join("kernel.so");
        let rule = scratch.path().join("kernel.d");
        let include = cache.include_folder()?;
        // The linker wants libraries after the code that uses them.
        let (libraries, flags): (Vec<&str>, Vec<&str>) = flags
            .iter()
            .partition(|flag| flag.starts_with("-l") || flag.ends_with(".a") || flag.ends_with(".so"));
        let cpp = self.language == Language::Cpp;
        let started = SystemTime::now();
        let output = self.run(|command| {
            // These keep a kernel's functions and statics its own, whatever else the process holds.
            command.args(["-shared", "-fPIC", "-Wl,-Bsymbolic"]);
            if cpp && self.version.contains("Free Software Foundation") {
                command.arg("-fno-gnu-unique");
            }
            command.arg("-I").arg(include.join("first"));
            command.args(flags).arg("-I").arg(&include).args(["-MD", "-MT", "kernel", "-MF"]).arg(&rule);
            command.args(["-x", if cpp { "c++" } else { "c" }]).arg(source).args(["-x", "none"]);
            command.args(libraries).args(["-lm", "-pthread", "-o"]).arg(&built)
        })?;
        let message = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim_end().to_owned();
        if !output.status.success() {
            let message = if message.is_empty() {
                format!("the compiler ended with {}", output.status)
            } else {
                message
            };
            let needs_simpler = !self.is_for_simpler && simpler::is_missed_in(&message);
            return Err(Error::Compile { path: name.to_owned(), message, needs_simpler });
        }
        if !message.is_empty() {
            tracing::warn!("the compiler says of {}:\n{message}", name.display());
        }
        let rule = fs::read(&rule).unwrap_or_default();
        let files = prerequisites(&rule);
        let image = fs::read(&built).map_err(|_| Error::invalid(name, "the compiler wrote no library"))?;
        let during = started..=SystemTime::now();
        let edited = |file: &PathBuf| {
            !file.starts_with(&include)
                && fs::metadata(file).and_then(|file| file.modified()).is_ok_and(|at| during.contains(&at))
        };
        // A build whose inputs are unknown, or changed under it, is used once and never found again.
        if files.is_empty() || files.iter().any(edited) {
            let path = cache.path(XxHash3_128::oneshot(&image), "so");
            return cache.put(&path, &image).map(|()| (path, files));
        }
        let path = product(cache, key, &files);
        cache.put(&path, &image)?;
        cache.put(&cache.path(key, "d"), &rule)?;
        Ok((path, files))
    }
}

/// Where the build of `key` lies, given what its included files hold now.
fn product(cache: &Cache, key: u128, files: &[PathBuf]) -> PathBuf {
    let mut hasher = XxHash3_128::new();
    hasher.write(&key.to_le_bytes());
    for file in files {
        hasher.write(&fs::read(file).map_or(0, |bytes| XxHash3_128::oneshot(&bytes)).to_le_bytes());
    }
    cache.path(hasher.finish_128(), "so")
}

/// The files in a make rule, as `-MD` writes it.
fn prerequisites(rule: &[u8]) -> Vec<PathBuf> {
    let mut words = vec![Vec::new()];
    let mut bytes = rule.iter().copied().skip_while(|&byte| byte != b':').skip(1).peekable();
    while let Some(byte) = bytes.next() {
        let literal = match (byte, bytes.peek()) {
            (b'\\', Some(b' ' | b'\t' | b'#')) | (b'$', Some(b'$')) => bytes.next(),
            (b'\\', Some(b'\n')) | (b' ' | b'\n', _) => None,
            _ => Some(byte),
        };
        match (literal, words.last_mut()) {
            (Some(byte), Some(word)) => word.push(byte),
            _ => words.push(Vec::new()),
        }
    }
    words.into_iter().filter(|word| !word.is_empty()).map(|word| OsString::from_vec(word).into()).collect()
}
