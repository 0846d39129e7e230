//! simpler's `callable.bin`: all the kernels of one program, with their func ids.
//!
//! The file is a memory image with no magic number or version, so every field is checked.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use argtape_abi::{FuncId, MAX_FUNCS};

use crate::{Error, Kernel, Result, Toolchain};

const FUNC_IDS: usize = 1100;
const OFFSETS: usize = 5196;
const COUNT: usize = 9292;
const ORCHESTRATION_BYTES: usize = 1028;
/// Where the orchestration library starts; kernel offsets count from here.
const BODY: usize = 9376;
/// Within a kernel's record.
const IMAGE_BYTES: usize = 132;
const IMAGE: usize = 192;
const ELF: &[u8] = b"\x7fELF";
const MAX_FILE_BYTES: u64 = 1 << 30;

impl Kernel {
    /// Whether `path` is named as a `callable.bin` is, or starts with a small 32-bit number, as no text does.
    #[doc(hidden)]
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
    let count = word(COUNT)?;
    if count > MAX_FUNCS || !file.get(BODY..).is_some_and(|body| body.starts_with(ELF)) {
        return Err(wrong(format!("no ELF library starts at byte {BODY}")));
    }
    let mut end = word(ORCHESTRATION_BYTES)?;
    let mut kernels: Vec<(FuncId, &[u8])> = Vec::new();
    for index in 0..count {
        let func = FuncId::new(word(FUNC_IDS + 4 * index)? as u64);
        let func = func.filter(|func| kernels.iter().all(|(seen, _)| seen != func));
        let func =
            func.ok_or_else(|| wrong(format!("kernel {index} has a repeated or impossible func id")))?;
        let offset = word(OFFSETS + 4 * index)?;
        if offset != end.next_multiple_of(64) {
            return Err(wrong(format!("func {func} does not follow the item before it")));
        }
        end = offset + IMAGE + word(BODY + offset + IMAGE_BYTES)?;
        let image = file.get(BODY + offset + IMAGE..BODY + end).ok_or_else(short)?;
        if !image.starts_with(ELF) {
            return Err(format!(
                "func {func} is device code, which a CPU cannot run; build the program for a2a3sim or a5sim"
            ));
        }
        kernels.push((func, image));
    }
    if BODY + end == file.len() { Ok(kernels) } else { Err(wrong("bytes follow its last kernel".into())) }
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
    fn device_code_and_every_cut_are_refused() {
        assert!(images(&callable(b"code")).unwrap_err().contains("func 7 is device code"));
        let file = callable(b"\x7fELF!");
        assert!((0..file.len()).all(|len| images(&file[..len]).is_err()));
    }
}
