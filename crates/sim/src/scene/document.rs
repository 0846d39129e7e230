//! TOML and JSON as one tree that remembers its lines, and typed reading of it.

use std::fmt::{self, Display};
use std::str::FromStr;

use argtape_abi::spelling::suggestion;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::formula::{self, Place};

/// What is wrong with a scene, and where.
#[derive(Debug)]
pub(super) struct Fault {
    pub line: Option<usize>,
    pub message: String,
}

impl Fault {
    /// Says which part of the scene it is in.
    pub fn within(self, part: impl Display) -> Self {
        Self { message: format!("{part}: {}", self.message), ..self }
    }
}

pub(super) type Parsed<T> = Result<T, Fault>;

#[derive(Debug)]
pub(super) struct Node {
    pub line: Option<usize>,
    value: Value,
}

#[derive(Debug)]
enum Value {
    /// A string, or a number or a truth value as it is spelled, so that no digit is lost.
    Text(String),
    Null,
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

pub(super) fn parse(text: &str) -> Parsed<Node> {
    // No TOML document starts with a brace.
    if text.trim_start().starts_with('{') {
        return serde_json::from_str(text).map_err(|error| Fault {
            line: Some(error.line()),
            message: format!("not valid JSON: {error}"),
        });
    }
    let line_ends: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
    let line = |offset: usize| line_ends.partition_point(|&end| end < offset) + 1;
    if let Some(entries) = parse_in_parts(text, &line) {
        return Ok(Node { line: None, value: Value::Table(entries) });
    }
    match DeTable::parse(text) {
        Ok(table) => Ok(Node { line: None, value: Value::Table(from_table(table.into_inner(), &line)) }),
        Err(error) => Err(Fault {
            line: error.span().map(|span| line(span.start)),
            message: format!("not valid TOML: {}", error.message().trim()),
        }),
    }
}

/// Parses a long list of `[[task]]` tables a few hundred at a time, since the TOML parser needs some
/// sixty times its text. `None` if the parts may not mean what the whole does, or one is not valid.
fn parse_in_parts(text: &str, line: &impl Fn(usize) -> usize) -> Option<Vec<(String, Node)>> {
    let headers = || text.match_indices("\n[[task]]\n").map(|(at, _)| at + 1);
    let starts: Vec<usize> =
        [0].into_iter().chain(headers().step_by(256).skip(1)).chain([text.len()]).collect();
    let mut entries: Vec<(String, Node)> = Vec::new();
    for part in starts.windows(2).filter(|_| starts.len() > 2) {
        let table = DeTable::parse(&text[part[0]..part[1]]).ok()?.into_inner();
        for (key, node) in from_table(table, &|offset| line(part[0] + offset)) {
            // No scene has more keys; this keeps the search below short.
            if entries.len() > 8 {
                return None;
            }
            match (entries.iter_mut().find(|(known, _)| *known == key), node) {
                (None, node) => entries.push((key, node)),
                (Some((_, Node { value: Value::List(all), .. })), Node { value: Value::List(more), .. }) => {
                    all.extend(more)
                }
                _ => return None,
            }
        }
    }
    (!entries.is_empty()).then_some(entries)
}

/// Collects into exactly the room needed, which `collect` does not.
fn tight<T>(items: impl ExactSizeIterator<Item = T>) -> Vec<T> {
    let mut all = Vec::with_capacity(items.len());
    all.extend(items);
    all
}

fn from_table(table: DeTable<'_>, line: &impl Fn(usize) -> usize) -> Vec<(String, Node)> {
    tight(table.into_iter().map(|(key, value)| (key.into_inner().into_owned(), from_toml(value, line))))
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
        DeValue::Array(items) => Value::List(tight(items.into_iter().map(|item| from_toml(item, line)))),
        DeValue::Table(table) => Value::Table(from_table(table, line)),
    };
    Node { line: at, value }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(JsonVisitor).map(|value| Self { line: None, value })
    }
}

struct JsonVisitor;

impl<'de> Visitor<'de> for JsonVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(Value::Text(format!("{value:?}")))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(Value::Text(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Value::Table)
    }
}

impl Node {
    pub fn fault(&self, message: impl Display) -> Fault {
        Fault { line: self.line, message: message.to_string() }
    }

    /// Works out the formulas under this table's `keys`, and returns whether there were any.
    pub fn fill_under(&mut self, keys: &[&str], place: Place) -> Parsed<bool> {
        let Value::Table(entries) = &mut self.value else { return Ok(false) };
        let mut wanted =
            entries.iter_mut().filter(|(key, _)| keys.iter().any(|it| key.trim().eq_ignore_ascii_case(it)));
        wanted.try_fold(false, |any, (_, node)| Ok(node.fill(place)? || any))
    }

    fn fill(&mut self, place: Place) -> Parsed<bool> {
        match &mut self.value {
            Value::Text(text) if text.contains('{') => {
                let filled =
                    formula::fill(text, place).map_err(|message| Fault { line: self.line, message })?;
                Ok(std::mem::replace(text, filled) != *text)
            }
            Value::List(items) => items.iter_mut().try_fold(false, |any, item| Ok(item.fill(place)? || any)),
            Value::Table(entries) => {
                entries.iter_mut().try_fold(false, |any, (_, node)| Ok(node.fill(place)? || any))
            }
            _ => Ok(false),
        }
    }

    pub fn text(&self) -> Parsed<&str> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.fault("expected one value here")),
        }
    }

    pub fn read<T, E: Display>(&self, read: impl FnOnce(&str) -> Result<T, E>) -> Parsed<T> {
        let text = self.text()?;
        read(text).map_err(|why| self.fault(format_args!("{:?}: {why}", argtape_format::text::name(text))))
    }

    pub fn parse<T: FromStr<Err: Display>>(&self) -> Parsed<T> {
        // Some JSON writers spell every number as a float.
        self.read(|text| {
            text.parse()
                .or_else(|why| text.strip_suffix(".0").and_then(|whole| whole.parse().ok()).ok_or(why))
        })
    }

    /// A whole number that fits `T`. `4.0` is one too: some JSON writers know no other.
    pub fn number<T: TryFrom<u64>>(&self) -> Parsed<T> {
        self.read(|text| {
            let text = text.trim();
            let whole = text
                .strip_suffix(".0")
                .unwrap_or(text)
                .parse::<u64>()
                .map_err(|_| "expected a whole number, 0 or more")?;
            T::try_from(whole)
                .map_err(|_| if whole == 0 { "expected a number above 0" } else { "the number is too large" })
        })
    }

    pub fn truth(&self) -> Parsed<bool> {
        self.read(|text| text.trim().to_ascii_lowercase().parse().map_err(|_| "expected true or false"))
    }

    /// The items of a list; any other value is a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn list<T>(&self, read: impl Fn(&Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.items().iter().map(read).collect()
    }

    pub fn entries(&self) -> Parsed<&[(String, Self)]> {
        match &self.value {
            Value::Table(entries) => Ok(entries),
            _ => Err(self.fault("expected a table of keys here")),
        }
    }

    /// A table whose keys are among `known`, in any letter case, and with `-` for `_`.
    pub fn table(&self, known: &[&'static str]) -> Parsed<Table<'_>> {
        let mut table = Table { line: self.line, entries: Vec::new() };
        for (key, node) in self.entries()? {
            let spelled = key.trim().to_ascii_lowercase().replace('-', "_");
            let Some(&name) = known.iter().find(|&&name| name == spelled) else {
                return Err(node.fault(format_args!(
                    "unknown key {:?}; {}",
                    argtape_format::text::name(key),
                    suggestion(key, known.iter().copied())
                )));
            };
            if table.node(name).is_some() {
                return Err(node.fault(format_args!("the key {name:?} is given twice")));
            }
            if !matches!(node.value, Value::Null) {
                table.entries.push((name, node));
            }
        }
        Ok(table)
    }
}

pub(super) struct Table<'a> {
    line: Option<usize>,
    entries: Vec<(&'static str, &'a Node)>,
}

impl<'a> Table<'a> {
    pub fn fault(&self, message: impl Display) -> Fault {
        Fault { line: self.line, message: message.to_string() }
    }

    pub fn node(&self, key: &str) -> Option<&'a Node> {
        self.entries.iter().find(|(name, _)| *name == key).map(|&(_, node)| node)
    }

    pub fn get<T>(&self, key: &str, read: impl FnOnce(&'a Node) -> Parsed<T>) -> Parsed<Option<T>> {
        self.node(key).map(|node| read(node).map_err(|fault| fault.within(key))).transpose()
    }

    pub fn require<T>(&self, key: &str, read: impl FnOnce(&'a Node) -> Parsed<T>) -> Parsed<T> {
        self.get(key, read)?.ok_or_else(|| self.fault(format_args!("the key {key:?} is missing")))
    }

    /// The one of `keys` that is there, if any is.
    pub fn one_of(&self, keys: &[&'static str]) -> Parsed<Option<(&'static str, &'a Node)>> {
        let mut present = self.entries.iter().filter(|(name, _)| keys.contains(name));
        match (present.next(), present.next()) {
            (Some((first, _)), Some((second, _))) => {
                Err(self.fault(format_args!("{first:?} and {second:?} exclude each other")))
            }
            (only, _) => Ok(only.copied()),
        }
    }
}
