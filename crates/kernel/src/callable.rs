//! simpler's `callable.bin`: all the kernels of one program, with their func ids.
//!
//! The file is a memory image with no magic number or version, so every field is checked.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use argtape_abi::FuncId;

use crate::{Error, Kernel, Result, Toolchain};

/// Where one release of simpler keeps the fields.
struct Layout {
    orchestration_bytes: usize,
    func_ids: usize,
    offsets: usize,
    count: usize,
    /// The offset and the size of modules that follow the kernels.
    modules: Option<usize>,
    /// Where the orchestration library starts; kernel offsets count from here.
    body: usize,
    /// Within a kernel's record.
    image_bytes: usize,
}

/// With room for 1,024 kernels; for 2,048; and for 2,048 after a prefix of 16 bytes.
const LAYOUTS: [Layout; 3] = [
    Layout {
        orchestration_bytes: 1028,
        func_ids: 1100,
        offsets: 5196,
        count: 9292,
        modules: None,
        body: 9376,
        image_bytes: 132,
    },
    Layout {
        orchestration_bytes: 1028,
        func_ids: 1100,
        offsets: 9292,
        count: 17484,
        modules: Some(17560),
        body: 17568,
        image_bytes: 132,
    },
    Layout {
        orchestration_bytes: 1044,
        func_ids: 1116,
        offsets: 9308,
        count: 17500,
        modules: None,
        body: 17584,
        image_bytes: 164,
    },
];
/// Within a kernel's record.
const IMAGE: usize = 192;
const ELF: &[u8] = b"\x7fELF";
const MAX_FILE_BYTES: u64 = 1 << 30;

impl Kernel {
    /// Whether `path` is named as a `callable.bin` is, or starts with a small 32-bit number, as no text does.
    pub fn is_callable_file(path: &Path) -> bool {
        let mut start = [0; 4];
        let read =
            path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
        read && start[1..] == [0; 3] || path.extension().is_some_and(|end| end.eq_ignore_ascii_case("bin"))
    }

    /// The kernels in a `callable.bin` from simpler's build cache, built for its simulator.
    pub fn open_callable(path: impl AsRef<Path>, toolchain: &Toolchain) -> Result<Vec<(FuncId, Self)>> {
        let path = path.as_ref();
        if fs::metadata(path).map_err(Error::io(path))?.len() > MAX_FILE_BYTES {
            return Err(Error::invalid(path, "larger than 1 GiB, so not a callable.bin"));
        }
        let file = fs::read(path).map_err(Error::io(path))?;
        let open = |(func, image)| {
            Ok((func, Self::from_image(format!("{} (func {func})", path.display()), image, toolchain)?))
        };
        images(&file).map_err(|reason| Error::invalid(path, reason))?.into_iter().map(open).collect()
    }
}

fn images(file: &[u8]) -> Result<Vec<(FuncId, &[u8])>, String> {
    let wrong =
        |what: String| format!("not a callable.bin in the layout of simpler since August 2026: {what}");
    let short = || wrong(format!("it ends early, at byte {}", file.len()));
    let word = |at: usize| {
        let bytes = file.get(at..).and_then(<[u8]>::first_chunk).ok_or_else(short)?;
        Ok::<_, String>(u32::from_le_bytes(*bytes) as usize)
    };
    let has_body = |layout: &&Layout| file.get(layout.body..).is_some_and(|body| body.starts_with(ELF));
    let layout = LAYOUTS.iter().find(has_body);
    let layout = layout.ok_or_else(|| wrong("no ELF library starts where any release puts it".into()))?;
    let body = layout.body;
    let count = word(layout.count)?;
    if count > (layout.offsets - layout.func_ids) / 4 {
        return Err(wrong(format!("it has no room for the {count} kernels that it counts")));
    }
    let mut end = word(layout.orchestration_bytes)?;
    let mut kernels: Vec<(FuncId, &[u8])> = Vec::new();
    for index in 0..count {
        let func = FuncId::new(word(layout.func_ids + 4 * index)? as u64);
        let func = func.filter(|func| kernels.iter().all(|(seen, _)| seen != func));
        let func =
            func.ok_or_else(|| wrong(format!("kernel {index} has a repeated or impossible func id")))?;
        let offset = word(layout.offsets + 4 * index)?;
        if offset != end.next_multiple_of(64) {
            return Err(wrong(format!("func {func} does not follow the item before it")));
        }
        end = offset + IMAGE + word(body + offset + layout.image_bytes)?;
        let image = file.get(body + offset + IMAGE..body + end).ok_or_else(short)?;
        if !image.starts_with(ELF) {
            return Err(format!(
                "func {func} is device code, which a CPU cannot run; build the program for a2a3sim or a5sim"
            ));
        }
        kernels.push((func, image));
    }
    if let Some(modules) = layout.modules
        && let bytes @ 1.. = word(modules + 4)?
    {
        end = end.max(word(modules)?) + bytes;
    }
    if body + end == file.len() { Ok(kernels) } else { Err(wrong("bytes follow its last kernel".into())) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A 100-byte orchestration library, and func 7.
    fn callable(image: &[u8]) -> Vec<u8> {
        let mut file = vec![0; 9376 + 128 + 192];
        for (at, value) in
            [(1028, 100), (1100, 7), (5196, 128), (9292, 1), (9376 + 128 + 132, image.len() as u32)]
        {
            file[at..at + 4].copy_from_slice(&value.to_le_bytes());
        }
        file[9376..9380].copy_from_slice(ELF);
        [&file, image].concat()
    }

    #[test]
    fn kernels_are_cut_out_with_their_ids() {
        assert_eq!(images(&callable(b"\x7fELF!")), Ok(vec![(FuncId::new(7).unwrap(), &b"\x7fELF!"[..])]));
    }

    #[test]
    fn the_layouts_for_2048_kernels_are_read_too() {
        let plain = [(1028, 100), (1100, 2047), (9292, 128), (17484, 1), (17568 + 128 + 132, 5)];
        let with_modules = [&plain[..], &[(17560, 328), (17564, 4)]].concat();
        let prefixed = [(1044, 100), (1116, 2047), (9308, 128), (17500, 1), (17584 + 128 + 164, 5)];
        for (body, words, rest) in [(17568, &plain[..], 0), (17568, &with_modules, 7), (17584, &prefixed, 0)]
        {
            let mut file = vec![0; body + 128 + 192];
            for &(at, value) in words {
                file[at..at + 4].copy_from_slice(&u32::to_le_bytes(value));
            }
            file[body..body + 4].copy_from_slice(ELF);
            file.extend(b"\x7fELF!");
            file.resize(file.len() + rest, 0);
            assert_eq!(images(&file), Ok(vec![(FuncId::new(2047).unwrap(), &b"\x7fELF!"[..])]));
        }
    }

    #[test]
    fn device_code_and_every_cut_are_refused() {
        assert!(images(&callable(b"code")).unwrap_err().contains("func 7 is device code"));
        let file = callable(b"\x7fELF!");
        assert!((0..file.len()).all(|len| images(&file[..len]).is_err()));
    }
}
