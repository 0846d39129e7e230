//! A scene's kernels, buffers and tasks, read and checked.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use argtape_abi::comm::MAX_WINDOWS;
use argtape_abi::spelling::suggestion;
use argtape_abi::{CoreKind, DType, FuncId, Role, Scalar, Slot, SlotSet, TaskId, View};
use argtape_model::text;
use argtape_numeric::{natural_dtype, parse_scalar};

use super::contents::Contents;
use super::document::Document;
use super::formula::Place;
use super::node::{Node, Parsed, Table};
use super::{Scene, SceneBuffer, SceneKernel, SceneTask, settings};
use crate::heap::DEVICE_BYTES;
use crate::{arg, tensor};

/// The most tasks that a scene submits, repeats included.
const MAX_TASKS: u64 = 1 << 31;
/// Leaves room in a file's name for `.npy`.
const MAX_BUFFER_NAME_BYTES: usize = 250;

const TABLES: &[&str] = &["run", "kernel", "buffer", "task"];

/// The scene as one rank runs it; by default, rank 0 of as many as its `[run]` table says.
pub(super) fn scene(text: &str, path: &Path, place: Option<Place>) -> Parsed<Scene> {
    let mut document = Document::parse(text, path)?;
    let top = document.top.table(TABLES)?;
    if ["kernel", "buffer", "task"].iter().all(|key| top.node(key).is_none()) {
        return Err(top.fault("not a scene: it has no [[kernel]], [[buffer]] or [[task]]"));
    }
    let (options, selective) = top
        .node("run")
        .map(settings::read)
        .transpose()
        .map_err(|fault| fault.within("[run]"))?
        .unwrap_or_default();
    let place = place.unwrap_or((0, options.ranks.unwrap_or(1)));
    let has_formulas = document.top.fill_under(&["buffer", "task"], place)?;
    let top = document.top.table(TABLES)?;
    let scene = Scene {
        text: None,
        path: path.to_owned(),
        options,
        selective,
        kernels: Vec::new(),
        buffers: Vec::new(),
        tasks: Vec::new(),
    };
    let mut reader = Reader {
        scene,
        folder: path.parent().unwrap_or(Path::new("")),
        buffers: HashMap::new(),
        bytes: 0,
        windows: 0,
        submitted: 0,
        rank: place.0,
        varies: has_formulas,
    };
    let tables = |key| top.node(key).map_or(&[][..], Node::items).iter().enumerate();
    for (index, node) in tables("kernel") {
        reader.kernel(node).map_err(|fault| fault.within(format_args!("kernel {index}")))?;
    }
    for (index, node) in tables("buffer") {
        reader.buffer(node).map_err(|fault| fault.within(format_args!("buffer {index}")))?;
    }
    top.node("task").map(|tasks| reader.tasks(tasks)).transpose()?;
    for tasks in document.later_tasks() {
        let mut tasks = tasks?;
        reader.varies |= tasks.fill(place)?;
        reader.tasks(&tasks)?;
    }
    Ok(Scene { text: reader.varies.then(|| text.into()), ..reader.scene })
}

pub(super) fn kernel_named(kernels: &[SceneKernel], name: &str) -> Result<FuncId, String> {
    let (name, id) = (name.trim(), name.parse::<FuncId>().ok());
    let found = kernels.iter().find(|kernel| kernel.name == name && !name.is_empty());
    let found = found.or_else(|| kernels.iter().find(|kernel| Some(kernel.id) == id));
    let found = found
        .or_else(|| kernels.iter().find(|kernel| kernel.name.eq_ignore_ascii_case(name) && !name.is_empty()));
    found.map(|kernel| kernel.id).ok_or_else(|| match id {
        Some(id) => format!(
            "no kernel has the id {id}; the ids are {}",
            text::list(kernels.iter().map(|kernel| kernel.id), 24)
        ),
        None => format!(
            "no kernel is named {name:?}; {}",
            suggestion(name, kernels.iter().map(|kernel| kernel.name.as_str()))
        ),
    })
}

struct Reader<'a> {
    scene: Scene,
    folder: &'a Path,
    buffers: HashMap<String, usize>,
    bytes: u64,
    windows: usize,
    submitted: u64,
    rank: u32,
    /// Another rank would read another scene.
    varies: bool,
}

fn dims(node: &Node) -> Parsed<Vec<u32>> {
    node.list(Node::number)
}

impl Reader<'_> {
    fn file(&self, node: &Node) -> Parsed<PathBuf> {
        Ok(self.folder.join(node.text()?))
    }

    fn kernel(&mut self, node: &Node) -> Parsed<()> {
        let table = node.table(&["id", "name", "core", "source", "cflags"])?;
        let core = |text: &str| match text.trim().to_ascii_lowercase().as_str() {
            "aic" => Ok(CoreKind::Aic),
            "aiv" => Ok(CoreKind::Aiv),
            _ => Err("expected aic or aiv"),
        };
        let kernel = SceneKernel {
            id: table.require("id", Node::parse)?,
            name: table.get("name", Node::text)?.unwrap_or_default().trim().to_owned(),
            core: table.get("core", |node| node.read(core))?.unwrap_or(CoreKind::Aiv),
            source: table.require("source", |node| self.file(node))?,
            cflags: table
                .get("cflags", |node| node.list(Node::parse::<String>))?
                .unwrap_or_default()
                .join(" "),
        };
        if kernel.name.chars().count() > text::MAX_NAME_CHARS {
            return Err(
                table.fault(format_args!("the name is longer than {} characters", text::MAX_NAME_CHARS))
            );
        }
        for other in &self.scene.kernels {
            if other.id == kernel.id {
                return Err(table.fault(format_args!("an earlier kernel has the id {} too", kernel.id)));
            } else if other.name == kernel.name && !kernel.name.is_empty() {
                return Err(table.fault(format_args!("an earlier kernel is named {:?} too", kernel.name)));
            }
        }
        self.scene.kernels.push(kernel);
        Ok(())
    }

    fn buffer(&mut self, node: &Node) -> Parsed<()> {
        let table = node.table(&["name", "dtype", "shape", "seed", "fill", "file", "values", "window"])?;
        let name = table.require("name", Node::text)?.trim().to_owned();
        if name.is_empty() || name.len() > MAX_BUFFER_NAME_BYTES {
            return Err(table.fault(format_args!("a buffer's name has 1 to {MAX_BUFFER_NAME_BYTES} bytes")));
        }
        let dtype: DType = table.require("dtype", Node::parse)?;
        let view = table.require("shape", |node| {
            View::contiguous(dtype, &dims(node)?).map_err(|error| node.fault(error))
        })?;
        self.bytes += view.bytes();
        if self.bytes > DEVICE_BYTES {
            return Err(table.fault(format_args!(
                "with {name:?} the buffers need {}, but the device has {}",
                text::size(self.bytes),
                text::size(DEVICE_BYTES)
            )));
        }
        let value = |node: &Node| parse_scalar(dtype, node.text()?).map_err(|error| node.fault(error));
        let count = view.numel() * dtype.values_per_element() as u64;
        let contents = match table.one_of(&["seed", "fill", "file", "values"])? {
            None => Contents::Zeros,
            Some(("seed", _)) => Contents::Seed(table.require("seed", Node::number)?),
            Some(("fill", _)) => Contents::Fill(table.require("fill", value)?),
            Some(("file", node)) => Contents::File(self.file(node)?),
            Some((_, node)) if node.items().len() as u64 != count => {
                return Err(node.fault(format_args!(
                    "values: the flat list has {}, but the shape has {count}",
                    node.items().len()
                )));
            }
            Some(_) => Contents::Values(table.require("values", |node| node.list(value))?),
        };
        if self.buffers.insert(name.clone(), self.scene.buffers.len()).is_some() {
            return Err(table.fault(format_args!("an earlier buffer is named {name:?} too")));
        }
        let window = table.get("window", Node::truth)?.unwrap_or(false);
        self.windows += usize::from(window);
        if self.windows > MAX_WINDOWS {
            return Err(table.fault(format_args!("a scene has at most {MAX_WINDOWS} windows")));
        }
        self.scene.buffers.push(SceneBuffer { name, view, contents, window });
        Ok(())
    }

    fn tasks(&mut self, list: &Node) -> Parsed<()> {
        list.items().iter().try_for_each(|node| {
            let id = self.submitted;
            self.task(node).map_err(|fault| fault.within(format_args!("task {id}")))
        })
    }

    fn task(&mut self, node: &Node) -> Parsed<()> {
        let table = node.table(&["kernel", "blocks", "repeat", "dump", "args", "after", "ranks"])?;
        let ranks = table.get("ranks", |node| node.list(Node::number::<u32>))?;
        self.varies |= ranks.is_some();
        if ranks.is_some_and(|ranks| !ranks.contains(&self.rank)) {
            return Ok(());
        }
        let func = |node: &Node| {
            kernel_named(&self.scene.kernels, node.text()?).map(FuncId::get).map_err(|why| node.fault(why))
        };
        let earlier = |node: &Node| match node.parse::<TaskId>()? {
            task if task.0 < self.submitted => Ok(task),
            task => Err(node
                .fault(format_args!("task {} is not submitted before this one; tasks count from 0", task.0))),
        };
        let mut task = SceneTask {
            line: node.line,
            kernels: table.require("kernel", |node| node.list(func))?,
            blocks: table.get("blocks", Node::number)?.unwrap_or(1),
            repeat: table.get("repeat", Node::number)?.unwrap_or(1),
            tensors: Vec::new(),
            scalars: Vec::new(),
            marks: if table.get("dump", Node::truth)? == Some(true) { SlotSet::ALL } else { SlotSet::EMPTY },
            after: table.get("after", |node| node.list(earlier))?,
        };
        for (slot, node) in (0..).zip(table.node("args").map_or(&[][..], Node::items)) {
            let marked = self
                .argument(node, &mut task)
                .map_err(|fault| fault.within(format_args!("argument {slot}")))?;
            task.marks = task.marks.union(Slot::new(slot).filter(|_| marked).into_iter().collect());
        }
        arg::check_counts(task.tensors.len(), task.scalars.len(), task.blocks)
            .map_err(|why| table.fault(why))?;
        self.submitted = self.submitted.saturating_add(task.repeat);
        if self.submitted > MAX_TASKS {
            return Err(table.fault(format_args!("a scene submits at most {MAX_TASKS} tasks")));
        }
        task.tensors.shrink_to_fit();
        task.scalars.shrink_to_fit();
        self.scene.tasks.push(task);
        Ok(())
    }

    /// Adds an argument to `task`, and returns whether it is marked.
    fn argument(&self, node: &Node, task: &mut SceneTask) -> Parsed<bool> {
        let table =
            node.table(&["in", "out", "inout", "scalar", "offset", "shape", "strides", "dtype", "dump"])?;
        match table.one_of(&["in", "out", "inout", "scalar"])? {
            None => return Err(table.fault("it needs one of the keys in, out, inout and scalar")),
            Some(("scalar", node)) => task.scalars.push(scalar(&table, node)?),
            Some(_) if !task.scalars.is_empty() => return Err(table.fault(arg::TENSOR_AFTER_SCALAR)),
            Some((role, name)) => {
                let (buffer, view) = self.tensor(&table, name)?;
                task.tensors.push((buffer, view, role.parse::<Role>().map_err(|why| table.fault(why))?));
            }
        }
        Ok(table.get("dump", Node::truth)?.unwrap_or(false))
    }

    fn tensor(&self, table: &Table<'_>, node: &Node) -> Parsed<(usize, View)> {
        let name = node.text()?.trim();
        let names = || self.scene.buffers.iter().map(|buffer| buffer.name.as_str());
        let unknown =
            || node.fault(format_args!("no buffer is named {name:?}; {}", suggestion(name, names())));
        let index = self.buffers.get(name).copied().ok_or_else(unknown)?;
        let whole = &self.scene.buffers[index].view;

        let dtype = table.get("dtype", Node::parse)?.unwrap_or(whole.dtype());
        let shape = table.get("shape", dims)?.unwrap_or_else(|| whole.shape().to_vec());
        let offset = table.get("offset", Node::number)?.unwrap_or(0);
        let view = match table.get("strides", dims)? {
            Some(strides) => View::new(dtype, &shape, &strides, offset),
            None => View::contiguous(dtype, &shape)
                .and_then(|dense| View::new(dtype, &shape, dense.strides(), offset)),
        };
        let view = view
            .map_err(|error| error.to_string())
            .and_then(|view| tensor::check_within(&view, whole.bytes()).map(|()| view));
        Ok((index, view.map_err(|why| table.fault(format_args!("buffer {name:?}: {why}")))?))
    }
}

fn scalar(table: &Table<'_>, node: &Node) -> Parsed<Scalar> {
    if let Some(key) = ["offset", "shape", "strides"].into_iter().find(|key| table.node(key).is_some()) {
        return Err(table.fault(format_args!("a scalar has no {key}")));
    }
    let text = node.text()?;
    let dtype = table.get("dtype", Node::parse)?.unwrap_or_else(|| natural_dtype(text));
    parse_scalar(dtype, text).map_err(|error| node.fault(error))
}
