//! numpy's `.npz`: a zip of `.npy` files, as `np.savez` and `np.savez_compressed` write it.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use flate2 as _;
use zip::{CompressionMethod, ZipArchive};

use super::input::{Parsed, read_array, read_error, zip_error};
use super::layout::{Contents, Layout, MAX_TENSORS};
use super::npy;

const SUFFIX: &str = ".npy";

/// Each array's name, and where its `.npy` file lies.
type Members = Vec<(String, Range<u64>)>;

pub(super) fn recognises(input: &mut (impl Read + Seek)) -> bool {
    ZipArchive::new(input).is_ok_and(|archive| archive.file_names().any(|name| name.ends_with(SUFFIX)))
}

/// The arrays. If the archive is compressed, their layouts are in the temporary file that comes with them.
pub(super) fn parse(input: &mut (impl Read + Seek)) -> Parsed<(Contents, Option<File>)> {
    let mut archive = ZipArchive::new(&mut *input).map_err(zip_error)?;
    if archive.len() > MAX_TENSORS {
        return Err(format!("the archive has more than the limit of {MAX_TENSORS} arrays"));
    }
    let mut members = Members::new();
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index).map_err(zip_error)?;
        let Some(name) = member.name().strip_suffix(SUFFIX) else { continue };
        if member.compression() != CompressionMethod::Stored {
            drop(member);
            let (file, members) = unpack(&mut archive)?;
            let contents = layouts(&mut BufReader::new(&file), members);
            return Ok((contents, Some(file)));
        }
        let start = member.data_start();
        members.push((name.into(), start..start.saturating_add(member.compressed_size())));
    }
    Ok((layouts(input, members), None))
}

fn unpack(archive: &mut ZipArchive<impl Read + Seek>) -> Parsed<(File, Members)> {
    let mut file =
        tempfile::tempfile().map_err(|error| format!("no temporary file to unpack it into: {error}"))?;
    let mut members = Members::new();
    let mut start = 0;
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(zip_error)?;
        let Some(name) = member.name().strip_suffix(SUFFIX).map(str::to_owned) else { continue };
        let len =
            io::copy(&mut member, &mut file).map_err(|error| format!("it cannot be unpacked: {error}"))?;
        members.push((name, start..start + len));
        start += len;
    }
    Ok((file, members))
}

/// A function's locals hold strings and objects too, so each array fails by itself.
fn layouts(input: &mut (impl Read + Seek), members: Members) -> Contents {
    members.into_iter().map(|(name, bytes)| (name, layout(input, bytes))).collect()
}

fn layout(input: &mut (impl Read + Seek), bytes: Range<u64>) -> Parsed<Layout> {
    input.seek(SeekFrom::Start(bytes.start)).map_err(read_error)?;
    let head = read_array::<8>(input)?;
    if !head.starts_with(npy::MAGIC) {
        return Err("it is not a .npy file".into());
    }
    let layout = npy::parse(&mut head.chain(input))?;
    Ok(Layout { offset: bytes.start.saturating_add(layout.offset), end: Some(bytes.end), ..layout })
}
