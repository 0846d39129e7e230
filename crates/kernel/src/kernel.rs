//! A kernel of any kind, and what it was built from.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::{fmt, fs};

use twox_hash::XxHash3_128;

use crate::cache::Cache;
use crate::compile::Language;
use crate::library::Library;
use crate::{Args, Build, Error, Result, Toolchain};

/// A Rust closure, or a library that exports `kernel_entry`. Clones share it.
#[derive(Clone)]
pub struct Kernel(Arc<Inner>);

struct Inner {
    code: Code,
    build: Build,
    /// Present if it was built here, from a source.
    recipe: Option<Recipe>,
}

/// How a source was built.
struct Recipe {
    toolchain: Toolchain,
    for_lines: OnceLock<Option<Kernel>>,
}

pub(crate) enum Code {
    Closure(Box<dyn Fn(&Args<'_>) + Send + Sync>),
    Native(Library),
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({})", self.path().unwrap_or(Path::new("closure")).display())
    }
}

impl Kernel {
    /// A kernel written in Rust.
    pub fn from_fn(kernel: impl Fn(&Args<'_>) + Send + Sync + 'static) -> Self {
        Self(Arc::new(Inner { code: Code::Closure(Box::new(kernel)), build: Build::default(), recipe: None }))
    }

    /// The kernel in a `.so`, `.c` or `.cpp` file, built with the default [`Toolchain`] if need be.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &Toolchain::default())
    }

    /// As [`Kernel::open`], with this toolchain. None of the kernel's code runs yet.
    pub fn open_with(path: impl AsRef<Path>, toolchain: &Toolchain) -> Result<Self> {
        let path = path.as_ref();
        if !fs::metadata(path).map_err(Error::io(path))?.is_file() {
            return Err(Error::invalid(path, "not a file; a kernel is a .so, .c or .cpp"));
        }
        let Some(language) = Language::of(path) else {
            return Ok(Self::native(Library::inspect(path, path)?));
        };
        let (library, build) = toolchain.build(path, language)?;
        let recipe = Recipe { toolchain: toolchain.clone(), for_lines: OnceLock::new() };
        Ok(Self::built(library, build, Some(recipe)))
    }

    /// The kernel whose shared library is `image`. Messages call it `name`.
    pub(crate) fn from_image(name: impl AsRef<Path>, image: &[u8], toolchain: &Toolchain) -> Result<Self> {
        let cache = Cache::open(toolchain.cache.as_deref())?;
        let path = cache.path(XxHash3_128::oneshot(image), "so");
        cache.put(&path, image)?;
        Ok(Self::native(Library::inspect(name.as_ref(), &path)?))
    }

    /// Whether `path` is named as a kernel's source or library is.
    pub fn is_kernel_file(path: &Path) -> bool {
        Language::of(path).is_some() || path.extension().is_some_and(|end| end.eq_ignore_ascii_case("so"))
    }

    pub(crate) fn native(library: Library) -> Self {
        Self::built(library, Build::default(), None)
    }

    fn built(library: Library, build: Build, recipe: Option<Recipe>) -> Self {
        let build = Build { hash: Some(format!("{:032x}", library.hash)), ..build };
        Self(Arc::new(Inner { code: Code::Native(library), build, recipe }))
    }

    /// The same source, built so that each instruction has its own line. An optimiser makes one store of two
    /// branches' stores, and drops a caller's frame from the stack. `None` unless it was built here.
    pub(crate) fn for_lines(&self) -> Option<Self> {
        let recipe = self.0.recipe.as_ref()?;
        let build = || {
            let toolchain = recipe.toolchain.clone().with_flags("-Og -g1").ok()?;
            Self::open_with(self.path()?, &toolchain).ok()
        };
        recipe.for_lines.get_or_init(build).clone()
    }

    pub(crate) fn code(&self) -> &Code {
        &self.0.code
    }

    pub(crate) fn library(&self) -> Option<&Library> {
        match &self.0.code {
            Code::Native(library) => Some(library),
            Code::Closure(_) => None,
        }
    }

    /// The file that it was opened by; `None` for a closure.
    pub fn path(&self) -> Option<&Path> {
        self.library().map(|library| &*library.name)
    }

    /// The files that it was made from: its own, and any that the compiler read for it.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let ingredients = self.library().into_iter().flat_map(|library| &library.ingredients);
        self.path().into_iter().chain(ingredients.map(|file| file.as_path()))
    }

    /// Whether it is a library that was built without line tables.
    pub fn lacks_lines(&self) -> bool {
        self.library().is_some_and(|library| !library.has_lines)
    }

    /// Its hash, compiler, version and flags.
    pub fn build(&self) -> &Build {
        &self.0.build
    }

    /// Whether it is a library that calls `argtape_barrier`, and so needs all its blocks at once.
    pub fn uses_barrier(&self) -> bool {
        self.library().is_some_and(|library| library.uses_barrier)
    }

    /// Loads a library into this process now, so that no call of it can fail to.
    pub fn load(&self) -> Result<()> {
        if let Some(library) = self.library() {
            library.entry()?;
        }
        Ok(())
    }
}
