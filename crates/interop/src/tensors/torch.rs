//! `.pt` files as `torch.save` writes them: a zip, or the older run of pickles.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use argtape_abi::DType;
use argtape_model::text;
use zip::{CompressionMethod, ZipArchive};

use super::input::{Parsed, read_array, read_bytes, read_error, zip_error};
use super::layout::{Contents, Layout, MAX_DIMS, MAX_TENSORS};
use super::pickle::{Id, Object, Pickle};

const LEGACY_MAGIC: i128 = 0x1950_a86a_20f9_469c_fc6c;
/// How deeply dicts and lists may nest.
const MAX_DEPTH: usize = 32;
/// The most objects visited. A pickle can share one list many times over.
const MAX_VISITS: usize = 4 << 20;
/// The most bytes in all the tensors' names.
const MAX_NAME_BYTES: usize = 64 << 20;

/// Each storage class, its dtype if we have it, and its element's size.
const STORAGES: &[(&str, Option<DType>, u64)] = &[
    ("DoubleStorage", Some(DType::Float64), 8),
    ("FloatStorage", Some(DType::Float32), 4),
    ("HalfStorage", Some(DType::Float16), 2),
    ("BFloat16Storage", Some(DType::Bfloat16), 2),
    ("LongStorage", Some(DType::Int64), 8),
    ("IntStorage", Some(DType::Int32), 4),
    ("ShortStorage", Some(DType::Int16), 2),
    ("CharStorage", Some(DType::Int8), 1),
    ("ByteStorage", Some(DType::Uint8), 1),
    ("BoolStorage", Some(DType::Bool), 1),
    ("UntypedStorage", Some(DType::Uint8), 1),
    ("ComplexFloatStorage", None, 8),
    ("ComplexDoubleStorage", None, 16),
    ("QInt8Storage", None, 1),
    ("QUInt8Storage", None, 1),
    ("QInt32Storage", None, 4),
];

/// The functions whose result is a pair of `values` and `indices`.
const VALUES_AND_INDICES: &[&str] =
    &["cummax", "cummin", "kthvalue", "max", "median", "min", "mode", "nanmedian", "sort", "topk"];

/// What tensors and plain containers are made of. Nothing is called either way; refusing the rest
/// keeps a file from seeming complete when an unknown class holds some of its tensors.
fn allowed(global: &str) -> bool {
    let (module, name) = global.rsplit_once('.').unwrap_or_default();
    match module {
        "torch" | "torch.cuda" | "torch.storage" => {
            !name.starts_with('_') && !matches!(name, "load" | "save")
        }
        "torch.npu" | "torch_npu.npu" => name.ends_with("Storage"),
        "torch.return_types" => true,
        "torch._utils" | "torch._tensor" | "torch_npu.utils.storage" => name.starts_with("_rebuild_"),
        "torch.nn.parameter" => name == "Parameter",
        "torch.serialization" => name == "_get_layout",
        "collections" => matches!(name, "OrderedDict" | "Counter" | "defaultdict" | "deque"),
        "builtins" | "__builtin__" => matches!(
            name,
            "set"
                | "frozenset"
                | "bytearray"
                | "complex"
                | "list"
                | "dict"
                | "tuple"
                | "int"
                | "long"
                | "float"
                | "bool"
                | "str"
                | "unicode"
        ),
        "numpy" => matches!(name, "dtype" | "ndarray"),
        "numpy.core.multiarray" | "numpy._core.multiarray" => matches!(name, "scalar" | "_reconstruct"),
        _ => global == "_codecs.encode",
    }
}

pub(super) fn parse_zip(input: &mut (impl Read + Seek)) -> Parsed<Contents> {
    let mut archive = ZipArchive::new(&mut *input).map_err(zip_error)?;
    let pickles = archive.file_names().filter_map(|name| name.strip_suffix("data.pkl"));
    let folder = pickles.min_by_key(|folder| folder.len()).map(str::to_owned);
    let folder = folder.ok_or("a zip archive without data.pkl, so from neither torch.save nor np.savez")?;
    let mut members = HashMap::new();
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index).map_err(zip_error)?;
        let Some(name) = member.name().strip_prefix(&folder) else { continue };
        let needed = name == "data.pkl" || name == "byteorder" || name.starts_with("data/");
        if needed && member.is_file() && member.compression() != CompressionMethod::Stored {
            return Err(
                "the archive is compressed, which torch.save never does; load it and save it again".into()
            );
        }
        let start = member.data_start();
        members.insert(name.to_owned(), start..start.saturating_add(member.compressed_size()));
    }
    let mut big_endian = false;
    if let Some(order) = members.get("byteorder") {
        input.seek(SeekFrom::Start(order.start)).map_err(read_error)?;
        big_endian = read_bytes(input, (order.end - order.start).min(3))? == b"big";
    }
    let bytes = members.get("data.pkl").cloned().unwrap_or_default();
    input.seek(SeekFrom::Start(bytes.start)).map_err(read_error)?;
    let pickle = Pickle::read(&mut input.take(bytes.end - bytes.start), allowed)?;
    let storages =
        members.into_iter().filter_map(|(name, bytes)| Some((name.strip_prefix("data/")?.into(), bytes)));
    Walk::new(&pickle, storages.collect(), big_endian).contents()
}

/// Five pickles (a magic number, a version, the machine, the object, the storages' keys), then each
/// storage as its count of elements and their little-endian bytes.
pub(super) fn parse_legacy(input: &mut (impl Read + Seek)) -> Parsed<Contents> {
    let magic = Pickle::read(input, allowed)?;
    if !matches!(magic[magic.root], Object::Int(LEGACY_MAGIC)) {
        return Err("a pickle, but not one that torch.save wrote".into());
    }
    let mut next = || Pickle::read(input, allowed);
    let _version = next()?;
    let _machine = next()?;
    let pickle = next()?;
    let keys = next()?;
    let declared = pickle.ids().filter_map(|id| storage(&pickle, id));
    let sizes: HashMap<&str, u64> = declared.map(|storage| (storage.key, storage.element)).collect();
    let mut storages = HashMap::new();
    for &key in keys.sequence(keys.root).unwrap_or_default() {
        let (key, size) =
            keys.text(key).and_then(|key| sizes.get_key_value(key)).ok_or("a storage has an unknown type")?;
        let elements = u64::from_le_bytes(read_array(input)?);
        let start = input.stream_position().map_err(read_error)?;
        let end = start.saturating_add(elements.saturating_mul(*size));
        input.seek(SeekFrom::Start(end)).map_err(|_| "a storage is larger than the file")?;
        storages.insert((*key).to_owned(), start..end);
    }
    Walk::new(&pickle, storages, false).contents()
}

struct Storage<'a> {
    class: &'a str,
    dtype: Option<DType>,
    element: u64,
    key: &'a str,
    /// Elements before the part that is meant, in files from before torch 0.4.
    skipped: u64,
}

/// Reads `('storage', class, key, device, count[, view])`.
fn storage(pickle: &Pickle, id: Id) -> Option<Storage<'_>> {
    let Object::Persistent(tuple) = pickle[id] else { return None };
    let [_, class, key, _, _, view @ ..] = pickle.sequence(tuple)? else { return None };
    let class = pickle.global(*class)?.rsplit('.').next()?;
    let &(_, dtype, element) = STORAGES.iter().find(|(known, ..)| *known == class)?;
    let skipped = view.first().and_then(|&view| pickle.count(*pickle.sequence(view)?.get(1)?)).unwrap_or(0);
    Some(Storage { class, dtype, element, key: pickle.text(*key)?, skipped })
}

/// Finds the tensors under a pickle's root.
struct Walk<'a> {
    pickle: &'a Pickle,
    storages: HashMap<String, Range<u64>>,
    big_endian: bool,
    /// The keys from the root to the object in hand; a list's are its positions.
    path: Vec<Key<'a>>,
    visits: usize,
    name_bytes: usize,
    found: Contents,
}

enum Key<'a> {
    Text(&'a str),
    Number(i128),
}

impl<'a> Walk<'a> {
    fn new(pickle: &'a Pickle, storages: HashMap<String, Range<u64>>, big_endian: bool) -> Self {
        Self { pickle, storages, big_endian, path: Vec::new(), visits: 0, name_bytes: 0, found: Vec::new() }
    }

    fn contents(mut self) -> Parsed<Contents> {
        self.visit(self.pickle.root, 0).map(|()| self.found)
    }

    fn visit(&mut self, id: Id, depth: usize) -> Parsed<()> {
        self.visits += 1;
        if depth > MAX_DEPTH {
            return Err(format!("the pickle nests deeper than the limit of {MAX_DEPTH}"));
        }
        if self.visits > MAX_VISITS || self.found.len() > MAX_TENSORS || self.name_bytes > MAX_NAME_BYTES {
            return Err(format!(
                "the pickle is past the limit of {MAX_VISITS} objects or {MAX_TENSORS} tensors"
            ));
        }
        let pickle = self.pickle;
        let mut child = |key, id| {
            self.path.push(key);
            self.visit(id, depth + 1).map(|()| _ = self.path.pop())
        };
        match &pickle[id] {
            Object::Sequence(items) => {
                (0..).zip(items).try_for_each(|(at, &item)| child(Key::Number(at), item))
            }
            Object::Dict(items) => {
                (0..).zip(items.chunks_exact(2)).try_for_each(|(at, pair)| match &pickle[pair[0]] {
                    Object::Text(key) => child(Key::Text(key), pair[1]),
                    Object::Int(key) => child(Key::Number(*key), pair[1]),
                    _ => child(Key::Number(at), pair[1]),
                })
            }
            Object::Call(callable, arguments) => self.call(*callable, *arguments, depth),
            _ => Ok(()),
        }
    }

    fn call(&mut self, callable: Id, arguments: Id, depth: usize) -> Parsed<()> {
        let global = self.pickle.global(callable).unwrap_or_default();
        if let Some(function) = global.strip_prefix("torch.return_types.") {
            return self.named_tuple(function, arguments, depth);
        }
        let function = global.split_once("._rebuild_").map(|(_, function)| function);
        let layout = match (function, self.pickle.sequence(arguments).unwrap_or_default()) {
            (None, _) if global.ends_with("._reconstruct") => {
                Err("it is a numpy array; save torch.from_numpy of it".into())
            }
            (None, _) => return Ok(()),
            // Wrappers. A device without storages, such as an NPU, saves a copy made on the CPU.
            (Some("parameter" | "parameter_with_state" | "device_tensor_from_cpu_tensor"), [tensor, ..]) => {
                return self.visit(*tensor, depth + 1);
            }
            (Some("from_type" | "from_type_v2"), [callable, _, arguments, ..]) if depth < MAX_DEPTH => {
                return self.call(*callable, *arguments, depth + 1);
            }
            (Some(version @ ("tensor" | "tensor_v2" | "tensor_v3" | "npu_tensor")), arguments) => self
                .tensor(arguments, version == "tensor_v3")
                .ok_or("the pickle describes a tensor wrongly")?,
            (Some(kind), _) => Err(format!("a {kind} is not supported; save a dense tensor")),
        };
        let keys = self.path.iter().map(|key| match key {
            Key::Text(text) => (*text).to_owned(),
            Key::Number(number) => number.to_string(),
        });
        let name = keys.collect::<Vec<_>>().join(".");
        self.name_bytes += name.len();
        self.found.push((name, layout));
        Ok(())
    }

    /// The result of a torch `function`, whose fields are the first of its `arguments`.
    fn named_tuple(&mut self, function: &str, arguments: Id, depth: usize) -> Parsed<()> {
        let Some(&[fields, ..]) = self.pickle.sequence(arguments) else { return Ok(()) };
        match self.pickle.sequence(fields) {
            Some(&[values, indices]) if VALUES_AND_INDICES.contains(&function) => {
                for (name, field) in [("values", values), ("indices", indices)] {
                    self.path.push(Key::Text(name));
                    self.visit(field, depth + 1)?;
                    self.path.pop();
                }
                Ok(())
            }
            _ => self.visit(fields, depth + 1),
        }
    }

    /// Reads `(storage, offset, shape, strides, requires_grad, hooks[, dtype][, flags])`. `None` is a
    /// malformed file, and an error a tensor that cannot be read.
    fn tensor(&self, arguments: &[Id], has_dtype: bool) -> Option<Parsed<Layout>> {
        let pickle = self.pickle;
        let counts = |id: Id| -> Option<Vec<u64>> {
            pickle.sequence(id)?.iter().take(MAX_DIMS + 1).map(|&item| pickle.count(item)).collect()
        };
        let [stored, offset, shape, strides, rest @ ..] = arguments else { return None };
        let stored = storage(pickle, *stored)?;
        let (name, dtype) = if has_dtype {
            pickle.global(*rest.get(2)?).map(|name| (name, name.parse().ok()))?
        } else {
            (stored.class, stored.dtype)
        };
        let Some(dtype) = dtype else { return Some(Err(format!("the dtype {name} is not supported"))) };
        let flags = rest.get(if has_dtype { 3 } else { 2 });
        if let Some(Object::Dict(flags)) = flags.map(|&flags| &pickle[flags])
            && flags.iter().take(16).any(|&flag| pickle.text(flag) == Some("neg"))
        {
            return Some(Err("the tensor is a negated view; save its resolve_neg()".into()));
        }
        let Some(bytes) = self.storages.get(stored.key) else {
            return Some(Err(format!("its storage {} is missing from the file", text::name(stored.key))));
        };
        let skipped = pickle.count(*offset)?.checked_add(stored.skipped)?.checked_mul(dtype.size() as u64)?;
        Some(Ok(Layout {
            dtype,
            shape: counts(*shape)?,
            strides: Some(counts(*strides)?),
            offset: bytes.start.checked_add(skipped)?,
            end: Some(bytes.end),
            big_endian: self.big_endian,
        }))
    }
}
