//! A file's values as a tree that remembers its lines, and which serde can read.

use std::fmt::Display;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserialize, Deserializer, IntoDeserializer, Visitor};
use serde_path_to_error::Segment;

use crate::Fault;
use crate::values::whole;
use crate::words::{folded, shortened, suggestion};

/// One value of a file.
#[derive(Debug)]
pub struct Node {
    pub(crate) line: Option<usize>,
    pub(crate) value: Value,
}

#[derive(Debug)]
pub(crate) enum Value {
    /// A string, or a number or a truth value as it is spelled, so that no digit is lost.
    Text(String),
    Null,
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

impl Node {
    /// Reads the value into a type. A struct refuses the keys that it does not have.
    pub fn read<'de, T: Deserialize<'de>>(&'de self) -> Result<T, Fault> {
        // Following the path costs a string for each key, so only a value that fails is read that way.
        T::deserialize(self).or_else(|_| serde_path_to_error::deserialize(self)).map_err(|error| {
            let path = error.path().clone();
            let node = path.iter().fold(self, |node, segment| match segment {
                Segment::Seq { index } => node.items().get(*index).unwrap_or(node),
                Segment::Map { key } => node.at(key),
                _ => node,
            });
            let mut fault = error.into_inner();
            fault.line = fault.line.or(node.line);
            if std::ptr::eq(node, self) { fault } else { fault.within(path.to_string().escape_debug()) }
        })
    }

    /// Where it starts.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// A mistake in this value.
    pub fn fault(&self, message: impl Display) -> Fault {
        Fault::new(self.line, message)
    }

    /// A mistake in this table's value under `key`.
    pub fn fault_at(&self, key: &str, message: impl Display) -> Fault {
        self.at(key).fault(message).within(key)
    }

    /// This table's value under `key`, in any spelling.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let key = folded(key);
        self.entries().ok()?.find(|(spelled, _)| folded(spelled) == key).map(|(_, node)| node)
    }

    fn at(&self, key: &str) -> &Self {
        self.get(key).unwrap_or(self)
    }

    /// The items of a list; any other value is a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// The items under this table's `key`; none if it lacks the key.
    pub fn items_at(&self, key: &str) -> &[Self] {
        self.get(key).map_or(&[], Self::items)
    }

    /// A table's keys as they are spelled, and their values. A key whose value is null is not there.
    pub fn entries(&self) -> Result<impl Iterator<Item = (&str, &Self)>, Fault> {
        let Value::Table(entries) = &self.value else {
            return Err(self.fault("expected a table of keys here"));
        };
        let given = entries.iter().filter(|(_, node)| !matches!(node.value, Value::Null));
        Ok(given.map(|(key, node)| (key.as_str(), node)))
    }

    /// Lets `edit` change every text in this value.
    pub fn edit_texts(
        &mut self,
        edit: &mut impl FnMut(&mut String) -> Result<(), String>,
    ) -> Result<(), Fault> {
        match &mut self.value {
            Value::Text(text) => edit(text).map_err(|why| Fault::new(self.line, why)),
            Value::Null => Ok(()),
            Value::List(items) => items.iter_mut().try_for_each(|item| item.edit_texts(edit)),
            Value::Table(entries) => entries.iter_mut().try_for_each(|(_, node)| node.edit_texts(edit)),
        }
    }

    /// As [`Node::get`], to change it.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        let Value::Table(entries) = &mut self.value else { return None };
        entries.iter_mut().find(|(spelled, _)| folded(spelled) == key).map(|(_, node)| node)
    }

    fn text(&self) -> Result<&str, Fault> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.fault("expected one value here")),
        }
    }
}

/// The one of `known` that `word` spells.
fn spelled(word: &str, known: &[&'static str]) -> Option<&'static str> {
    let find = |word: &str| known.iter().copied().find(|&name| name == word);
    find(word).or_else(|| find(&folded(word)))
}

impl<'de> IntoDeserializer<'de, Fault> for &'de Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for &'de Node {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match &self.value {
            Value::Text(text) => visitor.visit_borrowed_str(text),
            Value::Null => visitor.visit_unit(),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Table(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_borrowed_str(self.text()?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let text = self.text()?;
        visitor.visit_bool(folded(text).parse().map_err(|_| Fault::of_value(text, "expected true or false"))?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let text = self.text()?;
        visitor.visit_u64(
            whole(text).ok_or_else(|| Fault::of_value(text, "expected a whole number, 0 or more"))?,
        )
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_u64(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_seq(SeqDeserializer::new(self.items().iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_map(MapDeserializer::new(self.entries()?))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let mut entries = Vec::new();
        for (key, node) in self.entries()? {
            let Some(known) = spelled(key, keys) else {
                let hint = suggestion(key, keys.iter().copied());
                return Err(node.fault(format_args!("unknown key {:?}; {hint}", shortened(key))));
            };
            entries.push((known, node));
        }
        visitor.visit_map(MapDeserializer::new(entries.into_iter()))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let text = self.text()?;
        let unknown = || Fault::of_value(text, suggestion(text, words.iter().copied()));
        visitor.visit_enum(spelled(text, words).ok_or_else(unknown)?.into_deserializer())
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 f32 f64 char bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct identifier
    }
}
