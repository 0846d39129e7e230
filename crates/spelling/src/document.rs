//! A TOML or JSON text as [`Node`]s.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::Fault;
use crate::node::{Node, Value};
use crate::words::folded;

const TABLES_A_PART: usize = 256;
const MAX_JSON_DEPTH: usize = 128;

type Parsed<T> = Result<T, Fault>;
type Entries = Vec<(String, Node)>;

/// Reads a whole file. It is JSON if `path` or its first character says so, and else TOML.
pub fn parse(text: &str, path: &Path) -> Result<Node, Fault> {
    let source = Source::new(text);
    let entries =
        if source.is_json(path) { source.json_top(None)?.0 } else { source.toml(0..source.text.len())? };
    Ok(Node { line: None, value: Value::Table(entries) })
}

/// A file with one list of tables that may be very long.
///
/// A tree takes ten times its text, and the TOML parser sixty, so that list is never held whole: it is parsed a
/// part at a time, when it is asked for.
#[derive(Debug)]
pub struct Document<'a> {
    /// Everything but the tables that [`Document::later_parts`] gives.
    pub top: Node,
    key: &'a str,
    source: Source<'a>,
    later: Vec<Part<'a>>,
}

#[derive(Debug)]
enum Part<'a> {
    /// Whole tables, the first of them of the list.
    Toml(Range<usize>),
    /// One table of the list.
    Json(&'a RawValue),
}

impl<'a> Document<'a> {
    /// As [`parse`], where the long list is under `key`.
    pub fn parse(text: &'a str, path: &Path, key: &'a str) -> Result<Self, Fault> {
        let source = Source::new(text);
        let (entries, later) = if source.is_json(path) {
            source.json_top(Some(key))?
        } else if let Some(in_parts) = source.toml_in_parts(key) {
            in_parts
        } else {
            (source.toml(0..source.text.len())?, Vec::new())
        };
        Ok(Self { top: Node { line: None, value: Value::Table(entries) }, key, source, later })
    }

    /// The tables that follow those in `top`, a list at a time.
    pub fn later_parts(&self) -> impl Iterator<Item = Result<Node, Fault>> {
        self.later.iter().map(|part| match part {
            Part::Toml(range) => {
                let list = self.source.toml(range.clone())?.into_iter().find(|(key, _)| key == self.key);
                Ok(list.map_or(Node { line: None, value: Value::List(Vec::new()) }, |(_, list)| list))
            }
            Part::Json(table) => {
                Ok(Node { line: None, value: Value::List(vec![self.source.json(table, 2)?]) })
            }
        })
    }
}

#[derive(Debug)]
struct Source<'a> {
    text: &'a str,
    line_ends: Vec<usize>,
}

impl<'a> Source<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, line_ends: text.match_indices('\n').map(|(at, _)| at).collect() }
    }

    fn is_json(&self, path: &Path) -> bool {
        // No TOML document starts with a brace.
        path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"))
            || self.text.trim_start().starts_with('{')
    }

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
    fn toml_in_parts(&self, long_key: &str) -> Option<(Entries, Vec<Part<'a>>)> {
        // Only in a string of several lines could a header be something else.
        if ["\"\"\"", "'''"].iter().any(|quotes| self.text.contains(quotes)) {
            return None;
        }
        let header = format!("[[{long_key}]]");
        let headers = self.text.lines().filter(|line| line.trim_start().starts_with(&header));
        let cuts = headers.step_by(TABLES_A_PART).skip(1).map(|line| self.offset(line));
        let ends: Vec<usize> = cuts.chain([self.text.len()]).collect();
        if ends.len() == 1 {
            return None;
        }
        let later = || ends.windows(2).map(|ends| ends[0]..ends[1]);
        let other_header = |line: &str| line.starts_with('[') && !line.starts_with(&header);

        let mut entries = self.toml(0..ends[0]).ok()?;
        for part in later().filter(|part| self.text[part.clone()].lines().map(str::trim).any(other_header)) {
            for (key, node) in self.toml(part).ok()?.into_iter().filter(|(key, _)| key != long_key) {
                // No file of ours has more keys; this keeps the search below short.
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

    fn json_top(&self, long_key: Option<&str>) -> Parsed<(Entries, Vec<Part<'a>>)> {
        let mut entries = Vec::new();
        let mut later = Vec::new();
        for (key, value) in self.decode::<Members<'a>>(self.text)?.0 {
            let node = if long_key == Some(&folded(&key)) && value.get().starts_with('[') {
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
        let text = value.get();
        let inner = |value| self.json(value, depth + 1);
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
            let words = error.to_string();
            let place = format!(" at line {} column", error.line());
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
