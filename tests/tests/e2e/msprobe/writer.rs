//! Writes a dump as msprobe does.

use std::io::{Cursor, Write};

use argtape::DType;
use argtape::numeric::Array;
use argtape_tests::Sandbox;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Tensor,
    Statistics,
    Md5,
    Xor,
}

pub struct Writer<'a> {
    sandbox: &'a Sandbox,
    folder: String,
    mode: Mode,
    files: usize,
    entries: Vec<String>,
    construct: Value,
    stack: Value,
}

/// `torch.save` of a contiguous tensor on an NPU.
fn saved(array: &Array) -> Vec<u8> {
    let class = if array.dtype() == DType::Bfloat16 { "BFloat16Storage" } else { "FloatStorage" };
    let int = |value: u64| [&b"J"[..], &(value as u32).to_le_bytes()].concat();
    let tuple = |values: &[u64]| {
        [b"(".to_vec(), values.iter().flat_map(|&it| int(it)).collect(), b"t".to_vec()].concat()
    };
    let shape = array.shape();
    let strides: Vec<u64> = (1..=shape.len()).map(|dim| shape[dim..].iter().product()).collect();
    let pickle = [
        &b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n((X\x07\0\0\0storagectorch\n"[..],
        class.as_bytes(),
        b"\nX\x01\0\0\x000X\x05\0\0\0npu:0",
        &int(shape.iter().product()),
        b"tQK\0",
        &tuple(shape),
        &tuple(&strides),
        b"\x89ccollections\nOrderedDict\n)RtR.",
    ]
    .concat();
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, bytes) in [("t/data.pkl", &pickle[..]), ("t/data/0", array.bytes())] {
        archive.start_file(name, stored).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Python writes these as bare words; [`Writer::entry`] takes the marks and quotes off.
fn number(value: f64) -> Value {
    match value {
        f64::INFINITY => "<Infinity>".into(),
        f64::NEG_INFINITY => "<-Infinity>".into(),
        _ if value.is_nan() => "<NaN>".into(),
        _ => value.into(),
    }
}

impl<'a> Writer<'a> {
    pub fn new(sandbox: &'a Sandbox, folder: &str, mode: Mode) -> Self {
        Self {
            sandbox,
            folder: folder.into(),
            mode,
            files: 0,
            entries: Vec::new(),
            construct: json!({}),
            stack: json!({}),
        }
    }

    /// Describes a tensor. Its file is `<n>.pt`, counted from 0.
    pub fn tensor(&mut self, array: &Array) -> Value {
        let mut tensor = json!({"type": "torch.Tensor", "dtype": format!("torch.{}", array.dtype()), "shape": array.shape()});
        if self.mode == Mode::Xor {
            let words = array.bytes().as_chunks().0.iter().map(|&word| i64::from_le_bytes(word));
            tensor["md5"] = words.fold(0, |sum, word| sum ^ word).into();
            return tensor;
        }
        let values = || array.values().map(|value| value.to_f64());
        let norm = values().map(|value| value * value).sum::<f64>().sqrt();
        let end =
            |pick: fn(f64, f64) -> f64| if norm.is_nan() { norm } else { values().reduce(pick).unwrap() };
        tensor["Max"] = number(end(f64::max));
        tensor["Min"] = number(end(f64::min));
        tensor["Norm"] = number(norm);
        if self.mode == Mode::Md5 {
            tensor["md5"] = format!("{:08x}", crc32fast::hash(array.bytes())).into();
        }
        if self.mode == Mode::Tensor {
            tensor["data_name"] = format!("{}.pt", self.files).into();
            self.sandbox.write(&format!("{}/dump_tensor_data/{}.pt", self.folder, self.files), saved(array));
            self.files += 1;
        }
        tensor
    }

    /// Adds an entry that the module call `around` makes at this line of `net.py`.
    pub fn entry(&mut self, name: &str, around: Option<&str>, line: u32, entry: Value) {
        self.entries.push(format!("\"{name}\": {entry}").replace("\"<", "").replace(">\"", ""));
        self.construct[name] = around.into();
        let frames = [
            "File /lib/site-packages/torch/nn/functional.py, line 9, in f, \n pass".to_owned(),
            format!("File net.py, line {line}, in forward, \n pass"),
        ];
        self.stack[self.entries.len().to_string()] = json!([[name], frames]);
    }

    pub fn finish(self) {
        let task = if self.mode == Mode::Tensor { "tensor" } else { "statistics" };
        let entries = self.entries.join(",\n");
        let dump =
            format!(r#"{{"task": "{task}", "level": "mix", "dump_data_dir": null, "data": {{{entries}}}}}"#);
        for (name, text) in
            [("dump", dump), ("construct", self.construct.to_string()), ("stack", self.stack.to_string())]
        {
            self.sandbox.write(&format!("{}/{name}.json", self.folder), text);
        }
    }
}
