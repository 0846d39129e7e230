//! A scene's values as a tree that remembers its lines, and typed reading of it.

use std::fmt::Display;
use std::str::FromStr;

use argtape_abi::spelling::suggestion;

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
    pub value: Value,
}

#[derive(Debug)]
pub(super) enum Value {
    /// A string, or a number or a truth value as it is spelled, so that no digit is lost.
    Text(String),
    Null,
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

/// Whether `spelled` is `key`, in any letter case.
pub(super) fn is_key(spelled: &str, key: &str) -> bool {
    spelled.trim().eq_ignore_ascii_case(key)
}

/// Some JSON writers spell every number as a float: `4.0`, `1E3`.
fn whole_float(text: &str) -> Option<u64> {
    let float = text.parse::<f64>().ok()?;
    (float.fract() == 0.0 && (0.0..(1u64 << 53) as f64).contains(&float)).then_some(float as u64)
}

impl Node {
    pub fn fault(&self, message: impl Display) -> Fault {
        Fault { line: self.line, message: message.to_string() }
    }

    /// Works out the formulas under this table's `keys`, and returns whether there were any.
    pub fn fill_under(&mut self, keys: &[&str], place: Place) -> Parsed<bool> {
        let Value::Table(entries) = &mut self.value else { return Ok(false) };
        let mut wanted = entries.iter_mut().filter(|(key, _)| keys.iter().any(|it| is_key(key, it)));
        wanted.try_fold(false, |any, (_, node)| Ok(node.fill(place)? || any))
    }

    /// The same for all of this node.
    pub fn fill(&mut self, place: Place) -> Parsed<bool> {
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
        read(text).map_err(|why| self.fault(format_args!("{:?}: {why}", argtape_model::text::name(text))))
    }

    pub fn parse<T: FromStr<Err: Display>>(&self) -> Parsed<T> {
        let as_whole = |text| whole_float(text)?.to_string().parse().ok();
        let text = self.text()?;
        self.read(|_| text.parse().or_else(|why| as_whole(text).ok_or(why)))
    }

    /// A whole number that fits `T`. `4.0` is one too.
    pub fn number<T: TryFrom<u64>>(&self) -> Parsed<T> {
        self.read(|text| {
            let text = text.trim();
            let whole = text.parse().ok().or_else(|| whole_float(text));
            let whole: u64 = whole.ok_or("expected a whole number, 0 or more")?;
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
                    argtape_model::text::name(key),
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
