//! The text of a scene, TOML or JSON, as [`Node`]s.
//!
//! A tree takes ten times its text, and the TOML parser sixty, so a long list of tasks is never
//! held whole: it is parsed a part at a time, when it is asked for.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::node::{Fault, Node, Parsed, Value, is_key};

const TASK_HEADER: &str = "[[task]]";
const TASKS_A_PART: usize = 256;
const MAX_JSON_DEPTH: usize = 128;

type Entries = Vec<(String, Node)>;

pub(super) struct Document<'a> {
    /// Everything but the tasks that [`Document::later_tasks`] gives.
    pub top: Node,
    source: Source<'a>,
    later: Vec<Part<'a>>,
}

enum Part<'a> {
    /// Whole tables, the first of them a task.
    Toml(Range<usize>),
    /// One task.
    Json(&'a RawValue),
}

impl<'a> Document<'a> {
    pub fn parse(text: &'a str, path: &Path) -> Parsed<Self> {
        let source = Source { text, line_ends: text.match_indices('\n').map(|(at, _)| at).collect() };
        let named_json = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        // No TOML document starts with a brace.
        let (entries, later) = if named_json || text.trim_start().starts_with('{') {
            source.json_top()?
        } else if let Some(in_parts) = source.toml_in_parts() {
            in_parts
        } else {
            (source.toml(0..text.len())?, Vec::new())
        };
        Ok(Self { top: Node { line: None, value: Value::Table(entries) }, source, later })
    }

    /// The tasks that follow those in `top`, a list at a time.
    pub fn later_tasks(&self) -> impl Iterator<Item = Parsed<Node>> {
        self.later.iter().map(|part| match part {
            Part::Toml(range) => {
                let tasks = self.source.toml(range.clone())?.into_iter().find(|(key, _)| key == "task");
                Ok(tasks.map_or(Node { line: None, value: Value::List(Vec::new()) }, |(_, tasks)| tasks))
            }
            Part::Json(task) => Ok(Node { line: None, value: Value::List(vec![self.source.json(task, 2)?]) }),
        })
    }
}

struct Source<'a> {
    text: &'a str,
    line_ends: Vec<usize>,
}

impl<'a> Source<'a> {
    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    /// Where `part`, a slice of the text, starts.
    fn offset(&self, part: &str) -> usize {
        part.as_ptr().addr() - self.text.as_ptr().addr()
    }

    fn toml(&self, range: Range<usize>) -> Parsed<Entries> {
        let line = |offset| self.line(range.start + offset);
        match DeTable::parse(&self.text[range.clone()]) {
            Ok(table) => Ok(from_table(table.into_inner(), &line)),
            Err(error) => Err(Fault {
                line: error.span().map(|span| line(span.start)),
                message: format!("not valid TOML: {}", error.message().trim()),
            }),
        }
    }

    /// `None` if the parts may not mean what the whole does, or one that is parsed now is not valid.
    fn toml_in_parts(&self) -> Option<(Entries, Vec<Part<'a>>)> {
        // Only in a string of several lines could a header be something else.
        if ["\"\"\"", "'''"].iter().any(|quotes| self.text.contains(quotes)) {
            return None;
        }
        let headers = self.text.lines().filter(|line| line.trim_start().starts_with(TASK_HEADER));
        let cuts = headers.step_by(TASKS_A_PART).skip(1).map(|line| self.offset(line));
        let ends: Vec<usize> = cuts.chain([self.text.len()]).collect();
        let later = || ends.windows(2).map(|ends| ends[0]..ends[1]);
        let other_header = |line: &str| line.starts_with('[') && !line.starts_with(TASK_HEADER);

        let mut entries = (ends.len() > 1).then(|| self.toml(0..ends[0]).ok())??;
        for part in later().filter(|part| self.text[part.clone()].lines().map(str::trim).any(other_header)) {
            for (key, node) in self.toml(part).ok()?.into_iter().filter(|(key, _)| key != "task") {
                // No scene has more keys; this keeps the search below short.
                if entries.len() > 8 {
                    return None;
                }
                let earlier = entries.iter_mut().find(|(known, _)| *known == key);
                match (earlier.map(|(_, earlier)| &mut earlier.value), node) {
                    (None, node) => entries.push((key, node)),
                    (Some(Value::List(all)), Node { value: Value::List(more), .. }) => all.extend(more),
                    _ => return None,
                }
            }
        }
        Some((entries, later().map(Part::Toml).collect()))
    }

    fn json_top(&self) -> Parsed<(Entries, Vec<Part<'a>>)> {
        let (mut entries, mut later) = (Vec::new(), Vec::new());
        for (key, value) in self.decode::<Members<'a>>(self.text)?.0 {
            let node = if is_key(&key, "task") && value.get().starts_with('[') {
                later.extend(self.decode::<Vec<_>>(value.get())?.into_iter().map(Part::Json));
                Node { line: Some(self.line(self.offset(value.get()))), value: Value::List(Vec::new()) }
            } else {
                self.json(value, 1)?
            };
            entries.push((key, node));
        }
        Ok((entries, later))
    }

    /// `depth` counts the lists and objects around `value`.
    fn json(&self, value: &'a RawValue, depth: usize) -> Parsed<Node> {
        let (text, inner) = (value.get(), |value| self.json(value, depth + 1));
        let line = Some(self.line(self.offset(text)));
        let value = match text.as_bytes() {
            [b'[' | b'{', ..] if depth == MAX_JSON_DEPTH => {
                return Err(Fault { line, message: format!("nested more than {MAX_JSON_DEPTH} deep") });
            }
            [b'[', ..] => {
                Value::List(self.decode::<Vec<_>>(text)?.into_iter().map(inner).collect::<Parsed<_>>()?)
            }
            [b'{', ..] => {
                let members = self.decode::<Members<'a>>(text)?.0.into_iter();
                Value::Table(members.map(|(key, value)| Ok((key, inner(value)?))).collect::<Parsed<_>>()?)
            }
            [b'"', ..] => Value::Text(self.decode(text)?),
            b"null" => Value::Null,
            _ => Value::Text(text.into()),
        };
        Ok(Node { line, value })
    }

    fn decode<T: Deserialize<'a>>(&self, part: &'a str) -> Parsed<T> {
        serde_json::from_str(part).map_err(|error| {
            let (words, place) = (error.to_string(), format!(" at line {} column", error.line()));
            Fault {
                line: Some(self.line(self.offset(part)) + error.line().saturating_sub(1)),
                message: format!("not valid JSON: {}", words.replace(&place, " at column")),
            }
        })
    }
}

fn from_table(table: DeTable<'_>, line: &impl Fn(usize) -> usize) -> Entries {
    table.into_iter().map(|(key, value)| (key.into_inner().into_owned(), from_toml(value, line))).collect()
}

fn from_toml(value: Spanned<DeValue<'_>>, line: &impl Fn(usize) -> usize) -> Node {
    let at = Some(line(value.span().start));
    let value = match value.into_inner() {
        DeValue::String(text) => Value::Text(text.into_owned()),
        DeValue::Integer(integer) => {
            let wide = i128::from_str_radix(integer.as_str(), integer.radix());
            Value::Text(wide.map_or_else(|_| integer.to_string(), |wide| wide.to_string()))
        }
        DeValue::Float(float) => Value::Text(float.as_str().into()),
        DeValue::Boolean(truth) => Value::Text(truth.to_string()),
        DeValue::Datetime(date) => Value::Text(date.to_string()),
        DeValue::Array(items) => Value::List(items.into_iter().map(|item| from_toml(item, line)).collect()),
        DeValue::Table(table) => Value::Table(from_table(table, line)),
    };
    Node { line: at, value }
}

/// A JSON object in the order written, a key that is given twice too.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect::<Result<_, _>>().map(Self)
    }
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
