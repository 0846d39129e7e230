//! A kernel of any kind, and one call of it.

use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::{fmt, fs, ptr};

use argtape_abi::{
    ARG_WORDS, BLOCK_CONTEXT_WORD, BlockContext, CORE_CONTEXT_WORD, CoreContext, Lane, MAX_SCALARS,
    MAX_TENSORS, TensorDescriptor,
};
use twox_hash::XxHash3_128;

use crate::cache::Cache;
use crate::compile::Language;
use crate::layout::Layout;
use crate::library::Library;
use crate::{Args, Build, Error, Launch, Result, Toolchain, hooks};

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

/// The most conditions on which simpler lets a task defer its completion.
const MAX_COMPLETIONS: usize = 64;

/// Where a kernel lists those conditions. Nothing waits for them here: a task ends when its kernels return.
#[repr(C, align(64))]
struct Completions {
    count_and_error: [u32; 2],
    entries: [MaybeUninit<[u64; 4]>; MAX_COMPLETIONS],
}

enum Code {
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
    /// For a closure, only [`Launch::is_at_barrier`] tells.
    pub fn uses_barrier(&self) -> bool {
        self.library().is_some_and(|library| library.uses_barrier)
    }

    /// Loads a library into this process now, so that [`Kernel::call`] cannot fail to.
    pub fn load(&self) -> Result<()> {
        self.library().map_or(Ok(()), |library| library.entry().map(drop))
    }

    /// Runs one block on one lane, on this thread. A closure's panic is [`Error::Panicked`].
    ///
    /// All calls of one task share one `launch`. The kernels of a block may wait for each other, so
    /// give each lane its own thread.
    ///
    /// ```
    /// use argtape_abi::{DType, DeviceAddr, Lane, TensorDescriptor, View};
    /// use argtape_kernel::{Kernel, Launch};
    ///
    /// let scale = Kernel::from_fn(|args| {
    ///     let x = args.tensor::<f32>(0);
    ///     x.write(x.iter().map(|value| value * args.scalar::<f32>(1)));
    /// });
    ///
    /// let mut x = [1.0f32, 2.0];
    /// let view = View::contiguous(DType::Float32, &[2])?;
    /// let tensor = TensorDescriptor::new(DeviceAddr(x.as_mut_ptr() as u64), 8, &view);
    /// // SAFETY: the descriptor describes `x`, which nothing else uses during the call.
    /// unsafe { scale.call(&Launch::new(1, 1), &[tensor], &[3.0f32.to_bits().into()], 0, Lane::Aiv0) }?;
    /// assert_eq!(x, [3.0, 6.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Safety
    ///
    /// Each descriptor's buffer must be memory of this process that stays valid, and that no Rust
    /// reference is used to reach, until the call returns. A native kernel can do anything.
    pub unsafe fn call(
        &self,
        launch: &Launch,
        tensors: &[TensorDescriptor],
        scalars: &[u64],
        block: u32,
        lane: Lane,
    ) -> Result<()> {
        let compact: Vec<TensorDescriptor>;
        let mut tensors = tensors;
        if self.library().is_some_and(|library| library.layout.get() == Some(&Layout::Compact)) {
            compact = tensors.iter().map(|&tensor| Layout::Compact.apply(tensor)).collect();
            tensors = &compact;
        }
        // SAFETY: the caller's promise is the same.
        unsafe {
            self.enter(&Args { launch, tensors, scalars, block, lane, asked_for_more: false.into() }, |_| 0)
        }
    }

    /// As [`Kernel::call`]; `unused_slot` gives the word in each slot past the last argument.
    pub(crate) unsafe fn enter(&self, args: &Args<'_>, unused_slot: impl Fn(usize) -> u64) -> Result<()> {
        let Args { launch, tensors, scalars, block, lane, .. } = *args;
        let result = match &self.0.code {
            _ if tensors.len() > MAX_TENSORS || scalars.len() > MAX_SCALARS => Err(Error::TooManyArguments),
            Code::Closure(kernel) => catch_unwind(AssertUnwindSafe(|| kernel(args))).map_err(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                Error::Panicked(text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message").into())
            }),
            Code::Native(library) => library.entry().map(|entry| {
                let mut completions = Completions {
                    count_and_error: [0; 2],
                    entries: [MaybeUninit::uninit(); MAX_COMPLETIONS],
                };
                let mut block = BlockContext::new(block, launch.blocks())
                    .with_completions(&raw mut completions as u64, MAX_COMPLETIONS as u32);
                let mut core = CoreContext::new(lane.sub_block());
                let mut words: [u64; ARG_WORDS] = std::array::from_fn(unused_slot);
                let slots =
                    tensors.iter().map(|tensor| ptr::from_ref(tensor) as u64).chain(scalars.iter().copied());
                words.iter_mut().zip(slots).for_each(|(word, slot)| *word = slot);
                words[BLOCK_CONTEXT_WORD] = &raw mut block as u64;
                words[CORE_CONTEXT_WORD] = &raw mut core as u64;
                // SAFETY: the words are laid out as the ABI says; the caller vouches for the rest.
                hooks::during(args, || unsafe { entry(words.as_mut_ptr()) });
            }),
        };
        launch.leave(lane);
        result
    }
}
