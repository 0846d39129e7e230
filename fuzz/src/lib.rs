//! What the targets share: where inputs are put, how they are wrapped, and how they are then read.

use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use argtape::Progress;
// Links the coverage hooks into `seeds` too, which is no target.
use libfuzzer_sys as _;
use twox_hash::XxHash3_64;

/// Larger tensors are valid, and would only spend the fuzzer's time and memory.
const MAX_READ_BYTES: u64 = 4 << 20;

/// The files that make up the manifest target's input, in order, with [`SEPARATOR`] between them.
pub const DUMP_FILES: [&str; 4] =
    ["args_dump.json", "deps.json", "chip_swimlane_records.json", "name_map.json"];
/// A byte that no JSON text holds.
pub const SEPARATOR: u8 = 0x1e;

/// The one storage that a fuzzed pickle can name: twelve `float32`, with the key `0`.
const STORAGE: [u8; 48] = [0x3f; 48];

/// This process's own folder, in the one that `cargo xtask fuzz` removes afterwards.
pub fn scratch() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| tempfile::tempdir().unwrap().keep());
    &FOLDER
}

/// Writes a file in [`scratch`].
pub fn put(name: &str, bytes: &[u8]) -> PathBuf {
    let path = scratch().join(name);
    // Some file systems wait for the disk when a file is cut and written again.
    let _ = std::fs::remove_file(&path);
    std::fs::write(&path, bytes).unwrap();
    path
}

/// Writes an msprobe dump whose three JSON files are `input`, with [`SEPARATOR`] between them. Its one tensor
/// file, `x.pt`, holds `float32` of shape 3 x 4.
pub fn put_msprobe(input: &[u8]) -> PathBuf {
    const PICKLE: &[u8] = b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n((X\x07\0\0\0storagectorch\nFloatStorage\n\
        X\x01\0\0\x000X\x03\0\0\0cpuK\x0ctQK\0K\x03K\x04\x86K\x04K\x01\x86\x89ccollections\nOrderedDict\n)RtR.";
    let folder = scratch().join("step0");
    if !folder.exists() {
        std::fs::create_dir_all(folder.join("dump_tensor_data")).unwrap();
        put("step0/dump_tensor_data/x.pt", &zipped_pt(PICKLE));
    }
    let mut parts = input.splitn(3, |&byte| byte == SEPARATOR);
    for name in ["dump", "stack", "construct"] {
        put(&format!("step0/{name}.json"), parts.next().unwrap_or(b"{}"));
    }
    folder
}

/// Opens a capture and reads all of it. An error is fine; a panic or a payload of the wrong size is not.
pub fn read_capture(path: &Path) {
    let Ok(capture) = argtape::open(path) else { return };
    capture.warnings();
    for run in capture.runs() {
        let _ = run.verify_structure(&Progress::default());
        let Ok(tasks) = run.tasks() else { continue };
        for task in tasks.iter() {
            let _ = run.task(task.id);
            for record in run.records(task.id).unwrap_or_default() {
                let Some(tensor) = record.tensor().filter(|tensor| tensor.view.bytes() <= MAX_READ_BYTES)
                else {
                    continue;
                };
                let _ = run.content_key(&record);
                if let Ok(bytes) = run.read(&record) {
                    assert_eq!(bytes.len() as u64, tensor.view.bytes());
                }
            }
        }
    }
}

/// Parses a tensor file of any kind, and reads its tensors.
pub fn read_tensors(file: &[u8]) {
    for entry in argtape_interop::tensors::from_bytes(file).unwrap_or_default().iter().take(16) {
        if entry.bytes() <= MAX_READ_BYTES
            && let Ok(array) = entry.read()
        {
            assert_eq!(array.bytes().len() as u64, entry.bytes());
        }
    }
}

/// Makes the checksums right again, of every chunk and of a recipe that ends one, so that changed bytes reach the
/// decoders behind them.
pub fn reseal(tape: &mut [u8]) {
    const PIECES: u32 = 3;
    let starts: Vec<usize> = (0..tape.len()).filter(|&at| tape[at..].starts_with(b"\xa7chunk\r\n")).collect();
    for at in starts.into_iter().rev() {
        let Some((header, rest)) = tape[at..].split_first_chunk_mut::<32>() else { continue };
        let [kind, len] = [2, 3].map(|word| u32::from_le_bytes(header.as_chunks().0[word]));
        let checksum = match rest.get_mut(..len as usize) {
            Some(pieces) if kind == PIECES => {
                reseal_recipe(pieces);
                0
            }
            Some(body) => XxHash3_64::oneshot(body),
            None => 0,
        };
        header[16..24].copy_from_slice(&checksum.to_le_bytes());
        let own = XxHash3_64::oneshot_with_seed(at as u64, &header[..24]);
        header[24..].copy_from_slice(&own.to_le_bytes());
    }
}

fn reseal_recipe(pieces: &mut [u8]) {
    let Some((before, trailer)) = pieces.split_last_chunk_mut::<12>() else { return };
    let len = u32::from_le_bytes(trailer.as_chunks().0[0]) as usize;
    if (1..=before.len()).contains(&len) {
        trailer[4..].copy_from_slice(&XxHash3_64::oneshot(&before[before.len() - len..]).to_le_bytes());
    }
}

/// A `.pt` file around `pickle`, as torch writes them today.
pub fn zipped_pt(pickle: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in [("archive/data.pkl", pickle), ("archive/data/0", &STORAGE)] {
        let stored =
            zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        archive.start_file(name, stored).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// A `.pt` file around `pickle` in the older form: five pickles in a row, then the storages.
pub fn legacy_pt(pickle: &[u8]) -> Vec<u8> {
    let magic = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.";
    let version = b"\x80\x02M\xe9\x03.";
    let system = b"\x80\x02}.";
    let keys = b"\x80\x02]U\x010a.";
    [&magic[..], version, system, pickle, keys, &12u64.to_le_bytes(), &STORAGE].concat()
}
