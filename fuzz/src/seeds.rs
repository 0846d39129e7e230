//! Writes each target's first inputs into `CORPUS/<target>/`. Each is checked to be valid, since a
//! seed that is refused at once leads the fuzzer nowhere.

use std::fs;
use std::path::PathBuf;

use argtape::capture::{Buffer, DeviceAddr, Digest, Meta, Payload, Tensor, View};
use argtape::export::{Format, Options, export};
use argtape::{DType, Record, Role, Slot, Stage, TaskId};
use argtape_format::{Members, Original, Writer};
use argtape_fuzz::{DUMP_FILES, SEPARATOR, legacy_pt, put, put_msprobe, reseal, scratch, zipped_pt};

const MANIFEST: &str = r#"{"bin_format": {"type": "logical_contiguous"}, "dump_args_level": 2, "total_args": 8,
"dropped_records": 0, "bin_file": "args.bin", "args": [
{"task_id": "0x0", "func_id": [0, 1], "arg_index": 0, "role": "output", "stage": "after_completion", "kind": "tensor", "dtype": "FLOAT32", "shape": [2], "strides": [1], "start_offset": 0, "bin_offset": 0, "bin_size": 8},
{"task_id": "0x0", "func_id": [0, 1], "arg_index": 1, "role": "output", "stage": "after_completion", "dtype": "FLOAT32", "shape": [2], "bin_offset": 8, "bin_size": 8},
{"task_id": "0x2", "func_id": 1, "subtask_id": 1, "arg_index": 0, "role": "inout", "stage": "before_dispatch", "dtype": "FLOAT32", "shape": [1, 2], "raw_shape": [1, 2], "offsets": [0, 0], "bin_offset": 0, "bin_size": 4, "truncated": true},
{"task_id": "0x2", "func_id": 1, "arg_index": 1, "role": "input", "stage": "before_dispatch", "dtype": "FLOAT32", "shape": [2], "bin_offset": 0, "bin_size": 0, "overwritten": true},
{"task_id": "0x2", "func_id": 1, "arg_index": 2, "role": "input", "stage": "before_dispatch", "kind": "scalar", "dtype": "FLOAT32", "value": "-$Inf"},
{"task_id": "0x2", "func_id": 1, "arg_index": 2, "role": "input", "stage": "before_dispatch", "kind": "scalar", "dtype": "FLOAT32", "value": 0.5, "exact_bits": "0x3f000000"},
{"task_id": "0x2", "func_id": 1, "arg_index": 3, "role": "input", "stage": "before_dispatch", "kind": "scalar", "dtype": "INT32", "value": -3, "arg_index_ambiguous": true},
{"task_id": "0x3", "func_id": [-1], "arg_index": 0, "role": "input", "stage": "before_dispatch", "dtype": "BFLOAT16", "shape": [2, 2], "strides": [8, 1], "start_offset": 3, "bin_offset": 16, "bin_size": 8}
]}"#;

const DEPS: &str = r#"{"tasks": [
{"task_id": "0", "scope": "auto", "early_dispatch": true, "kernel_ids": [0, 1, -1], "block_num": 2, "args": [{"idx": 0, "type": "OUTPUT"}, {"idx": 1, "type": "OUTPUT"}]},
{"task_id": "1", "scope": "manual", "kernel_ids": [-1, -1, -1], "args": []},
{"task_id": "2", "kernel_ids": [-1, 1, -1], "args": [{"idx": 0, "type": "INOUT", "tensor_id": "7", "dtype": "FLOAT32", "shape": [2], "strides": [1], "start_offset": "0"}, {"idx": 1, "type": "INPUT", "tensor_id": "8", "dtype": "FLOAT32", "shape": [2], "strides": [1]}]},
{"task_id": "3"}],
"tensors": [{"tensor_id": "7", "buffer_addr": "4096", "dtype": "FLOAT32", "buffer_numel": "2"}, {"tensor_id": "8", "buffer_addr": "5120", "generation": null}],
"edges": [{"pred": "0", "succ": "2", "arg": 0, "source": "creator", "flags": ["wait"]}, {"pred": "0", "succ": "1", "arg": -1}, {"pred": "1", "succ": "3", "source": "explicit"}]}"#;

const SWIMLANE: &str = r#"{"metadata": {"clock_freq_hz": 50000000, "core_types": ["aic", "aiv"], "core_to_thread": [0, 1]},
"aicore_tasks": [[0, 0, 1, 10, 20, 0], [1, 2, 1, 30, 40]], "aicpu_tasks": [[0, 1, 5, 25]], "phases": [[{"kind": "x"}]]}"#;

const NAMES: &str = r#"{"level": 2, "callable_id_to_name": {"0": "QK", "1": null}}"#;

const MSPROBE: [&str; 3] = [
    r#"{"task": "statistics", "level": "mix", "dump_data_dir": null, "data": {
"Torch.cat.0.forward": {"input_args": [[{"dtype": "torch.float32", "shape": [3, 4], "Max": 0.7, "Min": 0.7, "data_name": "x.pt"}, null],
  {"type": "slice", "value": [0, 5, null]}, [{"type": "float", "value": -Infinity}, {"type": "str", "value": "a'\n"}], {}],
  "input_kwargs": {"dim": {"type": "int", "value": -1}, "device": {"type": "torch.device", "value": "npu:0"}},
  "output": [{"dtype": "torch.bfloat16", "shape": [2], "Max": NaN, "Min": NaN, "Mean": NaN, "Norm": NaN, "md5": "6081b09f"}]},
"Module.a.0.Net.forward.0": {"parameters": {"w": {"dtype": "torch.int64", "shape": [], "md5": -3}}, "output": [{"logits": {"dtype": "torch.complex64", "shape": [0]}}]},
"Torch.cat.0.backward": {"input": [{"dtype": "torch.float16", "shape": [1, 1, 1, 1, 1, 2], "md5": 7}], "output": [null]},
"Module.a.0.Net.parameters_grad.0": {"w": [{"dtype": "torch.bool", "shape": [2], "Max": true, "Min": false}]}}}"#,
    r#"{"0": [["Torch.cat.0.forward"], ["File site-packages/torch/a.py, line 1, in f, \n x", "File net.py, line 3, in g, \n y"]]}"#,
    r#"{"Torch.cat.0.forward": "Module.a.0.Net.forward.0", "Module.a.0.Net.forward.0": null}"#,
];

const SCENE: &str = r#"[run]
platform = "a5"
runtime_profiling = true

[[kernel]]
id = 0
name = "scale"
core = "aiv"
source = "scale.c"

[[buffer]]
name = "x"
dtype = "fp32"
shape = [16, 16]
seed = 7

[[buffer]]
name = "y"
dtype = "bf16"
shape = [4, 4]
fill = 2.0

[[task]]
kernel = "scale"
blocks = 2
repeat = 3
args = [
  { in = "x", offset = 16, shape = [4, 4], strides = [16, 1], dump = true },
  { out = "y" },
  { scalar = 0.5, dtype = "float32" },
]

[[task]]
kernel = [0, "scale"]
dump = true
after = [0, 2]
args = [{ inout = "y" }, { scalar = "-0x7", dtype = "int8" }]
"#;

const JSON_SCENE: &str = r#"{"kernel": [{"id": 1, "name": "k", "core": "aic", "source": "scale.c"}],
"buffer": [{"name": "x", "dtype": "int32", "shape": [8]}],
"task": [{"kernel": 1, "args": [{"inout": "x"}, {"scalar": 3, "dtype": "uint64"}]}]}"#;

/// Pickle opcodes for a 3 x 4 view of storage `0`. The older container's storages have one more field.
fn pickled_tensor(legacy: bool) -> Vec<u8> {
    let call = b"ctorch._utils\n_rebuild_tensor_v2\nq\x01(";
    let storage = b"(X\x07\0\0\0storagectorch\nFloatStorage\nX\x01\0\0\x000X\x03\0\0\0cpuK\x0c";
    let view = b"tQK\0K\x03K\x04\x86K\x04K\x01\x86\x89ccollections\nOrderedDict\n)RtRq\x02";
    [&call[..], storage, if legacy { b"N" } else { b"" }, view].concat()
}

/// A tape with a join, a patch, and a gather from a buffer that was taken once and changed. Each recipe ends a chunk.
fn tape_with_recipes() -> Vec<u8> {
    let path = scratch().join("recipes.tape");
    let mut writer = Writer::create(&path, Meta::default(), false).unwrap();
    let buffer = |addr, bytes| Buffer::new(DeviceAddr(addr), 0, Some(bytes));
    let record = |task, role, buffer, shape: &[u32], strides: &[u32]| {
        let mut tensor = Tensor::new(View::new(DType::Uint8, shape, strides, 0).unwrap(), Payload::None);
        tensor.buffer = Some(buffer);
        Record::new(TaskId(task), Slot::default(), Stage::Before, role, tensor)
    };
    let mut bytes = vec![0; 8200];
    for task in 0..2 {
        bytes[8199] = task as u8;
        let record = record(task, Role::Inout, buffer(4096, 8200), &[8200], &[1]);
        writer.record_whole(&record, &bytes[..], Digest::of(&bytes));
        writer.flush();
    }
    let mut original = Original::new(1, buffer(64, 64));
    writer.extend_original(&mut original, &[7; 64][..]);
    writer.join(TaskId(2), 0, &Members::new(vec![TaskId(0), TaskId(1)], Vec::new()));
    writer.waits(TaskId(2), &Members::new(Vec::new(), vec![0]));
    writer.record_within(&record(2, Role::Input, buffer(64, 64), &[4, 2], &[16, 1]), &mut original);
    writer.checked_again(&mut original, Some(3..5));
    assert!(writer.close().unwrap().stored_bytes < 9000);
    assert_eq!(argtape_format::open(&path).unwrap().verify(&Default::default()).unwrap(), []);
    fs::read(path).unwrap()
}

fn main() {
    let corpus = PathBuf::from(std::env::args_os().nth(1).expect("usage: seeds CORPUS"));
    let seed = |target: &str, name: &str, bytes: &[u8]| {
        fs::create_dir_all(corpus.join(target)).unwrap();
        fs::write(corpus.join(target).join(format!("seed-{name}")), bytes).unwrap();
    };

    put("scale.c", b"");
    for (name, scene) in [("toml", SCENE), ("json", JSON_SCENE)] {
        argtape::sim::Scene::open(put(&format!("scene.{name}"), scene.as_bytes())).unwrap();
        seed("scene", name, scene.as_bytes());
    }
    let steering =
        "[[rule]]\nat = 'alloc'\nbuffer = 'x'\nalign = 4096\n[[rule]]\nat = 'arena'\ntask = 1\noffset = 64\n";
    argtape::steer::Rules::parse(steering, "steering.toml").unwrap();
    seed("scene", "steering", steering.as_bytes());
    let rules = "rtol = '1/128'\nignore = ['2:x']\ncompare = ['add:2=ratio_allclose(atol=1e-4)']\n\
                 [[rule]]\nfunc = 1\ncompare = 'ratio_reldiff'\ndiff_thd = 3e-3\n";
    argtape::numeric::Rules::from_toml(rules).unwrap();
    seed("scene", "rules", rules.as_bytes());

    let config = "ROOT = Path(__file__).resolve().parents[0]  # here\nKERNELS = [dict(func_id=1, name=f'{ROOT}')]\n\
                  KERNELS += [{'func_id': 0, 'source': str(ROOT / \"k.cpp\"), 'extra_include_dirs': ('a',)}]\n";
    argtape_interop::pypto::KernelConfig::parse(config, "kernel_config.py".as_ref()).unwrap();
    seed("kernel_config", "config", config.as_bytes());
    seed(
        "kernel_config",
        "kernel",
        b"// Unpack tensor: x_inline1__ssa_v0\nargs[0]\n// Unpack scalar: n\nargs[1]",
    );

    let dump = [MANIFEST, DEPS, SWIMLANE, NAMES].map(str::as_bytes);
    seed("manifest", "sidecars", &dump.join(&SEPARATOR));
    seed("manifest", "alone", MANIFEST.as_bytes());
    put("args.bin", &[1; 256]);
    for (name, bytes) in DUMP_FILES.into_iter().zip(dump) {
        put(name, bytes);
    }
    let capture = argtape::open(scratch()).unwrap();
    assert_eq!(capture.warnings(), Vec::<String>::new());
    let exported = |format: Format| {
        let path = scratch().join(format.name());
        export(&capture, &path, &Options::new(format), &Default::default()).unwrap();
        path
    };

    for (name, tape) in
        [("plain", fs::read(exported(Format::Tape)).unwrap()), ("recipes", tape_with_recipes())]
    {
        let mut sealed = tape.clone();
        reseal(&mut sealed);
        assert!(sealed == tape, "`reseal` no longer matches the tape format");
        seed("tape", &format!("{name}-closed"), &tape);
        seed("tape", &format!("{name}-cut"), &tape[..tape.len() - 1]);
    }
    seed("tape", "version-1", include_bytes!("../../tests/fixtures/tapes/v1/ranks/rank0.tape"));
    seed("tape", "named", include_bytes!("../../tests/fixtures/tapes/v2/named.tape"));

    let tensor_file = |name: &str, bytes: &[u8]| {
        argtape_interop::tensors::from_bytes(bytes).unwrap()[0].read().unwrap();
        seed("npy", name, bytes);
    };
    tensor_file("safetensors", &fs::read(exported(Format::Safetensors)).unwrap());
    tensor_file("npy", &fs::read(exported(Format::Npy).join("0x0000000000000003_before_0.npy")).unwrap());
    let header = b"{'descr': '>i2', 'fortran_order': True, 'shape': (2, 2), }\n";
    tensor_file(
        "fortran",
        &[&b"\x93NUMPY\x02\0"[..], &(header.len() as u32).to_le_bytes(), header, &[1; 8]].concat(),
    );
    for (name, legacy) in [("zipped", false), ("legacy", true)] {
        let pickle = [
            b"\x80\x02}(X\x01\0\0\0a",
            &pickled_tensor(legacy)[..],
            b"X\x01\0\0\0b](h\x02G\x3f\xf0\0\0\0\0\0\0eu.",
        ]
        .concat();
        tensor_file(name, &if legacy { legacy_pt(&pickle) } else { zipped_pt(&pickle) });
        seed("pickle", name, &pickle);
    }

    let dump = MSPROBE.map(str::as_bytes).join(&SEPARATOR);
    let capture = argtape::open(put_msprobe(&dump)).unwrap();
    assert_eq!(capture.warnings(), Vec::<String>::new());
    assert_eq!(capture.runs()[0].verify(&Default::default()).unwrap(), []);
    seed("msprobe", "sidecars", &dump);
    seed("msprobe", "alone", MSPROBE[0].as_bytes());
}
