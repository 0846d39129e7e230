//! A kernel's shared library: what can be told without running it, and loading it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::os::unix::{self as loader, RTLD_LOCAL, RTLD_NOW};
use object::read::elf::{Dyn, ElfFile64, FileHeader, SectionHeader};
use object::{LittleEndian, Object, ObjectSymbol, elf};
use parking_lot::Mutex;
use twox_hash::XxHash3_128;

use crate::layout::Layout;
use crate::symbol_library::MACHINE;
use crate::{Error, Result, hooks, memory_file};

const RUNTIMES: [&str; 2] = ["libgcc_s.so.1", "libstdc++.so.6"];

pub(crate) type Entry = unsafe extern "C" fn(*mut u64);
type RegisterHooks = unsafe extern "C" fn(extern "C" fn() -> u32, extern "C" fn(u64, usize) -> *mut u8);

#[derive(Debug)]
pub(crate) struct Library {
    /// What the user named, for messages.
    pub name: PathBuf,
    pub path: PathBuf,
    /// Of its code and data, without debug information: where it was built does not matter.
    pub hash: u128,
    pub uses_barrier: bool,
    /// It could clash with another library in one process: over statics, or over a C++ runtime.
    pub needs_own_process: bool,
    /// The compiler runtimes that its own search path finds. A process that holds the system's
    /// already, as every Rust program holds `libgcc_s`, would not look there.
    pub runtimes: Vec<PathBuf>,
    /// The other files that its compiler read: headers, archives, further sources.
    pub ingredients: Vec<PathBuf>,
    /// The file that it was built from here, by its absolute path.
    pub source: Option<PathBuf>,
    /// Set once its headers, or a run, have shown it.
    pub layout: OnceLock<Layout>,
    pub has_lines: bool,
    /// It holds code of pto-isa's.
    pub uses_pto: bool,
    entry: OnceLock<Entry>,
}

impl Library {
    pub fn inspect(name: &Path, path: &Path) -> Result<Self> {
        let image = fs::read(path).map_err(Error::io(name))?;
        let file = ElfFile64::<LittleEndian>::parse(&*image)
            .map_err(|_| Error::invalid(name, "not a 64-bit ELF shared library, or one that is cut short"))?;
        let header = file.elf_header();
        if header.e_machine(LittleEndian) != MACHINE {
            let reason = format!("built for {:?}, which this machine cannot run", file.architecture());
            return Err(Error::invalid(name, reason));
        }
        if header.e_type(LittleEndian) != elf::ET_DYN {
            return Err(Error::invalid(name, "not a shared library; link it with -shared -fPIC"));
        }
        let has = |name: &str, defined: bool| {
            file.dynamic_symbols().any(|symbol| symbol.name() == Ok(name) && symbol.is_undefined() != defined)
        };
        // With its section table stripped, only the loader can tell what a library holds.
        let opaque = file.elf_section_table().is_empty();
        if !opaque && !has("kernel_entry", true) {
            return Err(Error::NoEntry(name.to_owned()));
        }
        let cpp = file.dynamic_symbols().any(|symbol| {
            symbol.elf_symbol().st_bind() == elf::STB_GNU_UNIQUE
                || symbol.is_undefined() && symbol.name().is_ok_and(|name| name.starts_with("_Z"))
        });
        let mut hasher = XxHash3_128::new();
        for section in file.elf_section_table().iter() {
            let loaded = section.sh_flags(LittleEndian) & u64::from(elf::SHF_ALLOC) != 0;
            if loaded && section.sh_type(LittleEndian) != elf::SHT_NOTE {
                hasher.write(section.data(LittleEndian, &*image).unwrap_or_default());
            }
        }
        let path = std::path::absolute(path).map_err(Error::io(name))?;
        let runtimes = runtimes(&file, &path).unwrap_or_default();
        Ok(Self {
            name: name.to_owned(),
            path,
            hash: if opaque { XxHash3_128::oneshot(&image) } else { hasher.finish_128() },
            uses_barrier: hooks::BARRIERS.iter().any(|barrier| has(barrier, false)),
            needs_own_process: cpp || opaque || !runtimes.is_empty(),
            runtimes,
            ingredients: Vec::new(),
            source: None,
            layout: OnceLock::new(),
            has_lines: file.section_by_name(".debug_line").is_some(),
            uses_pto: file
                .dynamic_symbols()
                .any(|symbol| symbol.name().is_ok_and(|name| name.contains("N3pto"))),
            entry: OnceLock::new(),
        })
    }

    /// Notes that it was built here, from `source` and the other `files`.
    pub fn made_from(&mut self, source: PathBuf, files: Vec<PathBuf>) {
        if let Some(layout) = Layout::declared_in(&source, &files) {
            self.layout = layout.into();
        }
        self.source = Some(source);
        self.ingredients = files;
    }

    /// Loads it into this process, for good: unloading would pull code from under a hung kernel.
    pub fn entry(&self) -> Result<Entry> {
        if let Some(&entry) = self.entry.get() {
            return Ok(entry);
        }
        let refused = |message: String| Error::Load { path: self.name.clone(), message };
        hooks::publish().map_err(refused)?;
        let path = self.unambiguous_path()?;
        // SAFETY: this runs the library's initialisers, which is what naming a kernel asks for.
        let library = unsafe { loader::Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) };
        let library = library.map_err(|error| refused(error.to_string()))?;
        // SAFETY: these are the types that the kernel ABI gives the two symbols.
        let entry = unsafe {
            if let Ok(register) = library.get::<RegisterHooks>(b"pto_sim_register_hooks") {
                register(hooks::lane, hooks::cluster_memory);
            }
            *library.get::<Entry>(b"kernel_entry").map_err(|_| Error::NoEntry(self.name.clone()))?
        };
        std::mem::forget(library);
        Ok(*self.entry.get_or_init(|| entry))
    }

    /// The loader knows a library by its path, so one that was rebuilt in place is loaded from a copy.
    fn unambiguous_path(&self) -> Result<PathBuf> {
        static LOADED: Mutex<BTreeMap<PathBuf, u128>> = Mutex::new(BTreeMap::new());
        if *LOADED.lock().entry(self.path.clone()).or_insert(self.hash) == self.hash {
            return Ok(self.path.clone());
        }
        let copy = fs::read(&self.path).and_then(|image| memory_file::holding(&image));
        copy.map_err(Error::io(&self.name))
    }
}

fn runtimes(file: &ElfFile64<'_, LittleEndian>, path: &Path) -> Option<Vec<PathBuf>> {
    let sections = file.elf_section_table();
    let (entries, link) = sections.dynamic(LittleEndian, file.data()).ok()??;
    let strings = sections.strings(LittleEndian, file.data(), link).ok()?;
    let texts = |tags: &'static [u32]| {
        let tagged = entries
            .iter()
            .filter(move |entry| entry.tag32(LittleEndian).is_some_and(|tag| tags.contains(&tag)));
        tagged.filter_map(move |entry| str::from_utf8(entry.string(LittleEndian, strings).ok()?).ok())
    };
    let origin = path.parent()?.to_string_lossy();
    let folders = texts(&[elf::DT_RPATH, elf::DT_RUNPATH]).flat_map(|list| list.split(':'));
    let folders: Vec<PathBuf> =
        folders.map(|it| it.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin).into()).collect();
    if !texts(&[elf::DT_NEEDED]).any(|name| RUNTIMES.contains(&name)) {
        return None;
    }
    let find = |name: &&str| {
        folders.iter().map(|folder| folder.join(name)).find(|file| file.is_absolute() && file.is_file())
    };
    Some(RUNTIMES.iter().filter_map(find).collect())
}
