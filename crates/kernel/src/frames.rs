//! From addresses in a kernel's library to functions and lines.

use std::fs;
use std::path::PathBuf;

use addr2line::Context;
use addr2line::gimli::{self, Dwarf, EndianSlice};
use cpp_demangle::{DemangleOptions, Symbol};
use object::read::elf::ElfFile64;
use object::{CompressionFormat, LittleEndian, Object, ObjectSection, ObjectSymbol, SectionKind};

use crate::library::Library;

type Lines<'a> = Context<EndianSlice<'a, gimli::LittleEndian>>;

/// One call on a kernel's stack, inlined or not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame {
    /// Without parameters or template arguments.
    pub function: Option<String>,
    /// The file and the line, if the library has line tables.
    pub line: Option<(PathBuf, u32)>,
}

/// The frames of those `addresses` that are in `library`, in a process that had its `kernel_entry` at `entry`.
pub(crate) fn of(library: &Library, entry: u64, addresses: &[u64]) -> Option<Vec<Frame>> {
    let image = fs::read(&library.path).ok()?;
    let file = ElfFile64::<LittleEndian>::parse(&*image).ok()?;
    let linked = file.dynamic_symbols().find(|symbol| symbol.name() == Ok("kernel_entry"))?.address();
    let is_code = |address: &u64| {
        file.sections().any(|section| {
            section.kind() == SectionKind::Text && address.wrapping_sub(section.address()) < section.size()
        })
    };
    let lines = line_tables(&file);
    let mut frames = Vec::new();
    for address in addresses.iter().map(|at| at.wrapping_sub(entry).wrapping_add(linked)).filter(is_code) {
        let mut inlined = lines.as_ref().and_then(|lines| inlined_at(lines, address)).unwrap_or_default();
        if inlined.is_empty() {
            inlined.push(Frame { function: None, line: None });
        }
        if let Some(outermost) = inlined.last_mut().filter(|frame| frame.function.is_none()) {
            outermost.function = symbol_at(&file, address).map(short_name);
        }
        frames.extend(inlined.into_iter().filter(|frame| frame.function.is_some() || frame.line.is_some()));
    }
    Some(frames)
}

fn line_tables<'a>(file: &ElfFile64<'a, LittleEndian>) -> Option<Lines<'a>> {
    let section = |id: gimli::SectionId| {
        let data = file.section_by_name(id.name()).and_then(|section| section.compressed_data().ok());
        match data {
            Some(data) if data.format != CompressionFormat::None => Err(()),
            data => Ok(EndianSlice::new(data.map_or(&[], |data| data.data), gimli::LittleEndian)),
        }
    };
    Context::from_dwarf(Dwarf::load(section).ok()?).ok()
}

/// The innermost first.
fn inlined_at(lines: &Lines<'_>, address: u64) -> Option<Vec<Frame>> {
    let mut found = lines.find_frames(address).skip_all_loads().ok()?;
    let mut frames = Vec::new();
    while let Some(frame) = found.next().ok()? {
        let function = frame.function.and_then(|name| Some(short_name(&name.raw_name().ok()?)));
        let line = frame.location.and_then(|at| Some((at.file?.into(), at.line.filter(|&line| line > 0)?)));
        frames.push(Frame { function, line });
    }
    Some(frames)
}

fn symbol_at<'a>(file: &ElfFile64<'a, LittleEndian>, address: u64) -> Option<&'a str> {
    let mut symbols = file.symbols().chain(file.dynamic_symbols());
    symbols.find(|symbol| address.wrapping_sub(symbol.address()) < symbol.size())?.name().ok()
}

/// `pto::TSTORE` for the mangled name of `void pto::TSTORE<Tile<float>>(Tile<float> &)`.
fn short_name(name: &str) -> String {
    // The compiler's copies of a function end in `.cold`, `.isra.0` and the like.
    let name = name.split('.').next().unwrap_or(name);
    let options = DemangleOptions::new().no_params().no_return_type();
    if !name.starts_with("_Z") {
        return name.into();
    }
    let symbol = Symbol::new(name).ok();
    let Some(whole) = symbol.and_then(|symbol| symbol.demangle(&options).ok()) else { return name.into() };
    let mut short = String::new();
    let mut depth = 0u32;
    for letter in whole.chars() {
        let is_operator = short.trim_end_matches(['<', '-', '>']).ends_with("operator");
        match letter {
            '<' if !is_operator => depth += 1,
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => short.push(letter),
            _ => {}
        }
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_parameters_and_template_arguments() {
        assert_eq!(short_name("_ZN3pto6TSTOREINS_4TileIfEEEEvRT_.isra.0"), "pto::TSTORE");
        assert_eq!(["f", "kernel_entry.cold"].map(short_name), ["f", "kernel_entry"]);
    }
}
