//! A scene's kernels, buffers and tasks, read and checked.

use std::collections::HashMap;
use std::path::Path;

use argtape_abi::comm::{MAX_RANKS, MAX_WINDOWS};
use argtape_abi::{FuncId, Role, Scalar, Slot, SlotSet, TaskId, View};
use argtape_model::text;
use argtape_numeric::{natural_dtype, parse_scalar};
use argtape_spelling::{Document, Fault, Node, Parsed, suggestion};

use super::contents::Contents;
use super::formula::{Place, fill_all};
use super::tables::{ArgumentTable, BufferTable, KernelTable, RunTable, TaskTable, TopTable};
use super::{Scene, SceneBuffer, SceneKernel, SceneTask, located};
use crate::heap::DEVICE_BYTES;
use crate::{arg, tensor};

/// The most tasks that a scene submits, repeats included.
const MAX_TASKS: u64 = 1 << 31;
/// Leaves room in a file's name for `.npy`.
const MAX_BUFFER_NAME_BYTES: usize = 250;

type Result<T, E = Fault> = std::result::Result<T, E>;

impl Scene {
    /// Reads and checks a scene file.
    pub fn open(path: impl AsRef<Path>) -> crate::Result<Self> {
        Self::parse(&text::read(path.as_ref(), text::MAX_FILE_BYTES)?, path)
    }

    /// Checks the text of a scene. Its paths are relative to `path`.
    pub fn parse(text: &str, path: impl AsRef<Path>) -> crate::Result<Self> {
        let path = path.as_ref();
        // A scene with formulas may fit only several ranks. It is read again for each that runs it.
        let of_many =
            || read_scene(text, path, Some((0, MAX_RANKS))).ok().filter(|scene| scene.text.is_some());
        let scene = read_scene(text, path, None).or_else(|fault| of_many().ok_or(fault));
        scene.map_err(|fault| located(path, fault.line, &fault.message))
    }

    /// The scene as `rank` of `ranks` reads it, unless all read the same.
    pub(super) fn on_rank(&self, rank: u32, ranks: u32) -> crate::Result<Option<Self>> {
        let Some(text) = &self.text else { return Ok(None) };
        read_scene(text, &self.path, Some((rank, ranks))).map(Some).map_err(|fault| {
            located(&self.path, fault.line, &format!("rank {rank} of {ranks}: {}", fault.message))
        })
    }
}

/// The scene as one rank runs it; by default, rank 0 of as many as its `[run]` table says.
fn read_scene(text: &str, path: &Path, place: Option<Place>) -> Result<Scene> {
    let mut document = Document::parse(text, path, "task")?;
    let top = &mut document.top;
    top.read::<TopTable>()?;
    if ["kernel", "buffer", "task"].iter().all(|key| top.get(key).is_none()) {
        return Err(top.fault("not a scene: it has no [[kernel]], [[buffer]] or [[task]]"));
    }
    let run = match top.get("run") {
        Some(node) => run_table(node).map_err(|fault| fault.within("[run]"))?,
        None => RunTable::default(),
    };
    let place = place.unwrap_or((0, run.ranks.unwrap_or(1)));
    let mut has_formulas = false;
    for key in ["buffer", "task"] {
        if let Some(tables) = top.get_mut(key) {
            has_formulas |= fill_all(tables, place)?;
        }
    }
    let scene = Scene {
        text: None,
        path: path.to_owned(),
        selective: run.dump_selective,
        options: run.into(),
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
    let tables = |key| document.top.items_at(key).iter().enumerate();
    for (index, node) in tables("kernel") {
        reader.kernel(node).map_err(|fault| fault.within(format_args!("kernel {index}")))?;
    }
    for (index, node) in tables("buffer") {
        reader.buffer(node).map_err(|fault| fault.within(format_args!("buffer {index}")))?;
    }
    reader.tasks(document.top.items_at("task"))?;
    for tasks in document.later_parts() {
        let mut tasks = tasks?;
        reader.varies |= fill_all(&mut tasks, place)?;
        reader.tasks(tasks.items())?;
    }
    Ok(Scene { text: reader.varies.then(|| text.into()), ..reader.scene })
}

fn run_table(node: &Node) -> Result<RunTable> {
    let run: RunTable = node.read()?;
    if let Some(ranks) = run.ranks {
        crate::config::check_rank_count(ranks).map_err(|why| node.fault_at("ranks", why))?;
    }
    Ok(run)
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

/// Refuses a table that has two of `keys`.
fn at_most_one(node: &Node, keys: [&str; 4], are_given: [bool; 4]) -> Result<()> {
    let mut given = keys.into_iter().zip(are_given).filter_map(|(key, is_given)| is_given.then_some(key));
    match given.next().zip(given.next()) {
        Some((first, second)) => Err(node.fault(format_args!("{first:?} and {second:?} exclude each other"))),
        None => Ok(()),
    }
}

impl Reader<'_> {
    fn kernel(&mut self, node: &Node) -> Result<()> {
        let table: KernelTable<'_> = node.read()?;
        let kernel = SceneKernel {
            id: table.id.value(),
            name: table.name.trim().to_owned(),
            core: table.core.into(),
            args: table.args,
            source: self.folder.join(table.source),
            cflags: table.cflags.join(" "),
        };
        if kernel.name.chars().count() > text::MAX_NAME_CHARS {
            return Err(
                node.fault(format_args!("the name is longer than {} characters", text::MAX_NAME_CHARS))
            );
        }
        for other in &self.scene.kernels {
            if other.id == kernel.id {
                return Err(node.fault(format_args!("an earlier kernel has the id {} too", kernel.id)));
            } else if other.name == kernel.name && !kernel.name.is_empty() {
                return Err(node.fault(format_args!("an earlier kernel is named {:?} too", kernel.name)));
            }
        }
        self.scene.kernels.push(kernel);
        Ok(())
    }

    fn buffer(&mut self, node: &Node) -> Result<()> {
        let table: BufferTable<'_> = node.read()?;
        let name = table.name.trim().to_owned();
        if name.is_empty() || name.len() > MAX_BUFFER_NAME_BYTES {
            return Err(node.fault(format_args!("a buffer's name has 1 to {MAX_BUFFER_NAME_BYTES} bytes")));
        }
        let view =
            View::contiguous(table.dtype.value(), &table.shape).map_err(|why| node.fault_at("shape", why))?;
        self.bytes += view.bytes();
        if self.bytes > DEVICE_BYTES {
            return Err(node.fault(format_args!(
                "with {name:?} the buffers need {}, but the device has {}",
                text::size(self.bytes),
                text::size(DEVICE_BYTES)
            )));
        }
        let contents = self.contents(node, &table, &view)?;
        if self.buffers.insert(name.clone(), self.scene.buffers.len()).is_some() {
            return Err(node.fault(format_args!("an earlier buffer is named {name:?} too")));
        }
        let window = table.window;
        self.windows += usize::from(window);
        if self.windows > MAX_WINDOWS {
            return Err(node.fault(format_args!("a scene has at most {MAX_WINDOWS} windows")));
        }
        self.scene.buffers.push(SceneBuffer { name, view, contents, window });
        Ok(())
    }

    fn contents(&self, node: &Node, table: &BufferTable<'_>, view: &View) -> Result<Contents> {
        let BufferTable { seed, fill, file, ref values, .. } = *table;
        let given = [seed.is_some(), fill.is_some(), file.is_some(), values.is_some()];
        at_most_one(node, ["seed", "fill", "file", "values"], given)?;
        if let Some(seed) = seed {
            return Ok(Contents::Seed(seed));
        }
        if let Some(fill) = fill {
            return parse_scalar(view.dtype(), fill)
                .map(Contents::Fill)
                .map_err(|why| node.fault_at("fill", why));
        }
        if let Some(file) = file {
            return Ok(Contents::File(self.folder.join(file)));
        }
        let Some(values) = values else { return Ok(Contents::Zeros) };
        let count = view.numel() * view.dtype().values_per_element() as u64;
        if values.len() as u64 != count {
            let why = format_args!("the flat list has {}, but the shape has {count}", values.len());
            return Err(node.fault_at("values", why));
        }
        let value = |(text, item): (&&str, &Node)| {
            parse_scalar(view.dtype(), text).map_err(|why| item.fault(why).within("values"))
        };
        values.iter().zip(node.items_at("values")).map(value).collect::<Result<_>>().map(Contents::Values)
    }

    fn tasks(&mut self, list: &[Node]) -> Result<()> {
        list.iter().try_for_each(|node| {
            let id = self.submitted;
            self.task(node).map_err(|fault| fault.within(format_args!("task {id}")))
        })
    }

    fn task(&mut self, node: &Node) -> Result<()> {
        if let Some(ranks) = node.get("ranks") {
            let ranks: Vec<u32> = ranks.read().map_err(|fault| fault.within("ranks"))?;
            self.varies = true;
            // Another rank's task may hold a formula that makes no sense on this one.
            if !ranks.contains(&self.rank) {
                return Ok(());
            }
        }
        let table: TaskTable<'_> = node.read()?;
        let funcs = table.kernel.iter().map(|name| self.scene.kernel_named(name).map(FuncId::get));
        let after: Option<Vec<TaskId>> = table.after.map(|ids| ids.into_iter().map(Parsed::value).collect());
        if let Some(TaskId(later)) = after.iter().flatten().find(|task| task.0 >= self.submitted) {
            let why = format_args!("task {later} is not submitted before this one; tasks count from 0");
            return Err(node.fault_at("after", why));
        }
        let mut task = SceneTask {
            line: node.line(),
            kernels: funcs.collect::<Result<_, _>>().map_err(|why| node.fault_at("kernel", why))?,
            blocks: table.blocks.unwrap_or(1),
            repeat: table.repeat.unwrap_or(1),
            tensors: Vec::new(),
            scalars: Vec::new(),
            marks: if table.dump { SlotSet::ALL } else { SlotSet::EMPTY },
            after,
        };
        for (slot, node) in (0..).zip(node.items_at("args")) {
            let marked = self
                .argument(node, &mut task)
                .map_err(|fault| fault.within(format_args!("argument {slot}")))?;
            if marked && let Some(slot) = Slot::on_device(slot) {
                task.marks.insert(slot);
            }
        }
        arg::check_counts(task.tensors.len(), task.scalars.len(), task.blocks)
            .map_err(|why| node.fault(why))?;
        self.submitted = self.submitted.saturating_add(task.repeat);
        if self.submitted > MAX_TASKS {
            return Err(node.fault(format_args!("a scene submits at most {MAX_TASKS} tasks")));
        }
        task.tensors.shrink_to_fit();
        task.scalars.shrink_to_fit();
        self.scene.tasks.push(task);
        Ok(())
    }

    /// Adds an argument to `task`, and returns whether it is marked.
    fn argument(&self, node: &Node, task: &mut SceneTask) -> Result<bool> {
        let table: ArgumentTable<'_> = node.read()?;
        let ArgumentTable { r#in, out, inout, scalar, .. } = table;
        at_most_one(
            node,
            ["in", "out", "inout", "scalar"],
            [r#in, out, inout, scalar].map(|it| it.is_some()),
        )?;
        if let Some(text) = scalar {
            task.scalars.push(scalar_of(&table, text).map_err(|why| node.fault(why))?);
            return Ok(table.dump);
        }
        let (role, name) = match (r#in, out, inout) {
            (Some(name), _, _) => (Role::Input, name),
            (_, Some(name), _) => (Role::Output, name),
            (_, _, Some(name)) => (Role::Inout, name),
            _ => return Err(node.fault("it needs one of the keys in, out, inout and scalar")),
        };
        if !task.scalars.is_empty() {
            return Err(node.fault(arg::TENSOR_AFTER_SCALAR));
        }
        let (buffer, view) = self.tensor(&table, name.trim()).map_err(|why| node.fault(why))?;
        task.tensors.push((buffer, view, role));
        Ok(table.dump)
    }

    fn tensor(&self, table: &ArgumentTable<'_>, name: &str) -> Result<(usize, View), String> {
        let Some(&index) = self.buffers.get(name) else {
            let names = self.scene.buffers.iter().map(|buffer| buffer.name.as_str());
            return Err(format!("no buffer is named {name:?}; {}", suggestion(name, names)));
        };
        let whole = &self.scene.buffers[index].view;
        let dtype = table.dtype.map_or(whole.dtype(), Parsed::value);
        let shape = table.shape.as_deref().unwrap_or(whole.shape());
        let offset = table.offset.unwrap_or(0);
        let view = match &table.strides {
            Some(strides) => View::new(dtype, shape, strides, offset),
            None => View::contiguous(dtype, shape)
                .and_then(|dense| View::new(dtype, shape, dense.strides(), offset)),
        };
        let view = view.map_err(|why| format!("buffer {name:?}: {why}"))?;
        tensor::check_within(&view, whole.bytes()).map_err(|why| format!("buffer {name:?}: {why}"))?;
        Ok((index, view))
    }
}

fn scalar_of(table: &ArgumentTable<'_>, text: &str) -> Result<Scalar, String> {
    if table.offset.is_some() || table.shape.is_some() || table.strides.is_some() {
        return Err("a scalar has no offset, shape or strides".into());
    }
    let dtype = table.dtype.map_or_else(|| natural_dtype(text), Parsed::value);
    parse_scalar(dtype, text).map_err(|why| why.to_string())
}

#[cfg(test)]
mod tests {
    use crate::Scene;

    const HEAD: &str = "[[kernel]]\nid = 0\nsource = 'k.c'\n";
    const BUFFER: &str = "[[buffer]]\nname = 'x'\ndtype = 'int8'\nshape = [1]\n";

    fn tasks(count: usize) -> String {
        "[[task]] # one\nkernel = 0\nargs = [{ in = 'x' }]\n".repeat(count)
    }

    #[test]
    fn a_long_scene_means_the_same_wherever_its_other_tables_stand() {
        let many = tasks(300);
        let in_a_string = format!("{HEAD}cflags = '''\n{}'''\n", "[[task]]\n".repeat(600));
        for text in [
            format!("{HEAD}{BUFFER}{many}{many}"),
            format!("{many}{BUFFER}{many}{HEAD}"),
            format!("[run]\nrounds = 1\n{HEAD}{many}{BUFFER}{many}[run.pins]\na = 'b'\n"),
            format!("{in_a_string}{BUFFER}{many}{many}"),
        ] {
            assert_eq!(Scene::parse(&text, "s.toml").unwrap().task_count(), 600);
        }
        let last = format!("[run]\nranks = 3\n{HEAD}{BUFFER}{many}repeat = '{{ranks}}'\n");
        let scene = Scene::parse(&last, "s.toml").unwrap();
        assert_eq!((scene.task_count(), scene.on_rank(0, 5).unwrap().unwrap().task_count()), (302, 304));
    }

    #[test]
    fn a_fault_in_a_late_task_has_its_line_in_toml_and_in_json() {
        let refusal = |text: String, name| Scene::parse(&text, name).unwrap_err().to_string();
        let toml = |last| refusal(format!("{HEAD}{BUFFER}{}{last}", tasks(300)), "s.toml");
        assert!(toml("blocks = ").starts_with("s.toml:908: not valid TOML"));
        assert!(toml("blocks = -1").starts_with("s.toml:908: task 299: blocks"));

        let head = r#"{"kernel": [{"id": 0, "source": "k.c"}], "task": ["#;
        let json = |last: &str| refusal(format!("{head}\n{{\"kernel\": 0}},\n{last}]}}"), "s.json");
        assert!(json("{\"kernel\": 0,\n\"blocks\": -1}").starts_with("s.json:4: task 1: blocks"));
        assert!(json("{\"kernel\": 0, \"kernel\": 0}").ends_with("is given twice"));
        assert!(json("{,}").starts_with("s.json:3: not valid JSON"));
        assert!(json(&format!("{}{}", "[".repeat(9999), "]".repeat(9999))).ends_with("128 deep"));
        assert!(refusal("// A scene\n{}".into(), "s.json").starts_with("s.json:1: not valid JSON"));
    }
}
