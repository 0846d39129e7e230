use argtape_numeric::Number;

use super::*;

fn npy(version: u8, header: &str, data: &[u8]) -> Vec<u8> {
    let len = &(header.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
    [npy::MAGIC, &[version, 0], len, header.as_bytes(), data].concat()
}

fn values(entry: &Entry) -> Vec<f64> {
    entry.read().unwrap().values().map(Number::to_f64).collect()
}

/// The pickle of a view of a storage of six `int16`. `view` pushes the offset, shape and strides.
fn tensor(view: &[u8], legacy: bool) -> Vec<u8> {
    let storage =
        b"ctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nShortStorage\nU\x010U\x03cpuK\x06";
    [&storage[..], if legacy { &b"NtQ"[..] } else { b"tQ" }, view, b"\x89}tR"].concat()
}

const STORAGE: &[u8] = &[0, 0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0];
const TRANSPOSED: &[u8] = b"K\x00K\x03K\x02\x86K\x01K\x03\x86";

fn zipped(pickle: &[u8]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, bytes) in
        [("any/data.pkl", &[b"\x80\x02", pickle, b"."].concat()[..]), ("any/data/0", STORAGE)]
    {
        zip.start_file(name, stored).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn legacy(pickle: &[u8]) -> Vec<u8> {
    let head =
        b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.\x80\x02}.\x80\x02";
    [head, pickle, b".\x80\x02]U\x010a.", &6u64.to_le_bytes(), STORAGE].concat()
}

fn safetensors_file() -> Vec<u8> {
    let tensors = [("b".into(), DType::Int16, vec![2, 3]), ("a".into(), DType::Fp4E2M1, vec![1])];
    [&safetensors_header(tensors).unwrap(), STORAGE, &[0xf1]].concat()
}

#[test]
fn a_big_endian_fortran_array_is_read_row_major_in_every_version() {
    for version in 1..=3 {
        let header = "{\"shape\": (2L, 3L), 'fortran_order':True, 'descr': '>i2'}\n";
        let entries = from_bytes(&npy(version, header, &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 0])).unwrap();
        assert_eq!(values(&entries[0]), [1.0, 2.0, 3.0, 4.0, 5.0, 256.0]);
    }
}

#[test]
fn the_npy_header_is_the_one_that_numpy_writes() {
    let mut writer = NpyWriter::new(Vec::new(), DType::Bfloat16, &[1]).unwrap();
    writer.write(&[0xc0, 0x3f]).unwrap();
    let header = format!("{:<117}\n", "{'descr': '<f4', 'fortran_order': False, 'shape': (1,), }");
    assert_eq!(writer.finish().unwrap(), npy(1, &header, &1.5f32.to_le_bytes()));
    assert!(NpyWriter::new(Vec::new(), DType::Int8, &[1]).unwrap().finish().is_err());
}

#[test]
fn every_bit_pattern_of_every_dtype_survives_npy() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a.npy");
    let bytes: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    for &dtype in DType::ALL {
        let bytes = if dtype.size() == 1 { &bytes[..512] } else { &bytes };
        let array = Array::new(dtype, &[2, (bytes.len() / 2 / dtype.size()) as u64], bytes.into()).unwrap();
        save_npy(&path, &array).unwrap();
        assert!(load_as(&path, dtype, array.shape()).unwrap() == array, "{dtype}");
    }
}

#[test]
fn a_file_of_another_dtype_or_shape_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a.npy");
    save_npy(&path, &Array::from_f64(DType::Float32, &[2, 3], [1.0, 0.1, 0.0, 0.0, 0.0, 0.0]).unwrap())
        .unwrap();
    let why = |dtype, shape: &[u64]| load_as(&path, dtype, shape).unwrap_err().to_string();
    assert!(why(DType::Int32, &[2, 3]).contains("a.npy: the file holds float32, but int32 is needed"));
    assert!(why(DType::Bfloat16, &[2, 3]).contains("0.1 at [0, 1] is not exactly a bfloat16"));
    assert!(why(DType::Float32, &[3, 2]).contains("shape is [2, 3]"));
    assert_eq!(load_as(&path, DType::Float32, &[6]).unwrap().shape(), [6]);

    let raw = dir.path().join("a.BIN");
    std::fs::write(&raw, STORAGE).unwrap();
    assert_eq!(load_as(&raw, DType::Int16, &[6]).unwrap().bytes(), STORAGE);
    assert!(load_as(&raw, DType::Int16, &[5]).unwrap_err().to_string().contains("has 12 bytes"));
}

#[test]
fn safetensors_that_we_write_are_read_by_its_own_library_and_by_us() {
    let file = safetensors_file();
    let theirs = ::safetensors::SafeTensors::deserialize(&file).unwrap();
    assert_eq!(
        (theirs.tensor("b").unwrap().data(), theirs.tensor("a").unwrap().shape()),
        (STORAGE, &[2][..])
    );
    let ours = from_bytes(&file).unwrap();
    assert_eq!((ours[1].name(), values(&ours[1])), ("a", vec![0.5, -6.0]));
}

#[test]
fn nested_views_are_named_by_their_keys_in_both_torch_formats() {
    for (is_legacy, wrap) in [(false, zipped as fn(&[u8]) -> Vec<u8>), (true, legacy)] {
        let pickle = [b"}U\x05layer](K\x07", &tensor(TRANSPOSED, is_legacy)[..], b"es"].concat();
        let entries = from_bytes(&wrap(&pickle)).unwrap();
        assert_eq!((entries.len(), entries[0].name()), (1, "layer.1"));
        assert_eq!(values(&entries[0]), [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
    }
}

#[test]
fn pickles_that_call_code_or_pass_a_limit_are_refused() {
    let why =
        |pickle: &[u8]| from_bytes(&zipped(pickle)).and_then(|all| all[0].read()).unwrap_err().to_string();
    assert!(why(b"cbuiltins\nprint\nU\x02hi\x85R").contains("asks for builtins.print"));
    assert!(why(b"]q\x00h\x00a").contains("nests deeper"));
    assert!(why(&tensor(b"K\x01K\x06\x85K\x01\x85", false)).contains("needs 12 bytes, but only 10"));
    assert!(why(&tensor(b"K\x00J\xff\xff\xff\x7f\x85K\x00\x85", false)).contains("expands 2 B to 4.0 GiB"));
}

#[test]
fn a_cut_file_is_an_error_and_a_changed_byte_is_no_panic() {
    let array = npy(1, "{'descr': '<i2', 'fortran_order': True, 'shape': (2, 3)}", STORAGE);
    for file in
        [array, safetensors_file(), zipped(&tensor(TRANSPOSED, false)), legacy(&tensor(TRANSPOSED, true))]
    {
        for at in 0..file.len() {
            assert!(from_bytes(&file[..at]).is_err(), "cut at {at} of {}", file.len());
            for byte in [0, b'9', 0xff] {
                let mut changed = file.clone();
                changed[at] = byte;
                for entry in from_bytes(&changed).unwrap_or_default() {
                    assert!(entry.read().map_or(true, |array| array.bytes().len() as u64 == entry.bytes()));
                }
            }
        }
    }
}

#[test]
fn goldens_are_found_in_the_data_layout_and_a_plain_name_means_the_output() {
    let dir = tempfile::tempdir().unwrap();
    for (name, value) in [("in/x.npy", 1.0), ("in/acc.npy", 2.0), ("out/acc.NPY", 3.0)] {
        let path = dir.path().join("data").join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        save_npy(&path, &Array::from_f64(DType::Int8, &[], [value]).unwrap()).unwrap();
    }
    std::fs::write(dir.path().join("data/out/._acc.npy"), "junk").unwrap();
    std::fs::write(dir.path().join("more.safetensors"), safetensors_file()).unwrap();
    let goldens = Goldens::open(dir.path()).unwrap();
    let found = ["x", "in/acc", "acc", "x.npy", "a"].map(|name| values(goldens.find(name).unwrap())[0]);
    assert_eq!(found, [1.0, 2.0, 3.0, 1.0, 0.5]);
    assert!(
        goldens.find("y").unwrap_err().to_string().ends_with("it has in/acc, in/x, out/acc, more.b, more.a")
    );
}

#[test]
fn an_npz_is_read_whether_compressed_or_not_and_its_objects_are_left_out() {
    let header = |descr| format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': (2, 3), }}");
    for method in [zip::CompressionMethod::Stored, zip::CompressionMethod::Deflated] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("steps.npz");
        let mut zip = zip::ZipWriter::new(File::create(&path).unwrap());
        for (name, descr) in [("inputs.npy", "|O"), ("scores.npy", "<i2")] {
            zip.start_file(name, zip::write::SimpleFileOptions::default().compression_method(method))
                .unwrap();
            zip.write_all(&npy(1, &header(descr), STORAGE)).unwrap();
        }
        zip.finish().unwrap();

        let goldens = Goldens::open(&path).unwrap();
        let scores = goldens.find("scores").unwrap();
        assert_eq!(values(scores), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
        assert_eq!(scores.read_part(8..100).unwrap(), [4, 0, 5, 0]);
        assert!(goldens.warnings()[0].starts_with("inputs is left out"));
    }
}

#[test]
fn tensors_of_an_npu_and_in_torch_and_python_containers_are_found() {
    let plain = tensor(TRANSPOSED, false);
    let of_npu = [b"ctorch_npu.utils.storage\n_rebuild_npu_tensor\n", &plain[33..]].concat();
    let pickle = [
        &b"ccollections\ndefaultdict\nc__builtin__\nlist\n\x85R(U\x03npu"[..],
        &of_npu,
        b"U\x03topctorch.return_types\ntopk\n",
        &plain,
        &plain,
        b"\x86}\x86RU\x04losscnumpy._core.multiarray\nscalar\ncnumpy\ndtype\n)RNbC\x01x\x86Ru",
    ];
    let entries = from_bytes(&zipped(&pickle.concat())).unwrap();
    assert_eq!(Vec::from_iter(entries.iter().map(Entry::name)), ["npu", "top.values", "top.indices"]);
    assert!(entries.iter().all(|entry| values(entry) == [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]));
}
