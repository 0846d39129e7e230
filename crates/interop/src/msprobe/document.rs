//! Reads `dump.json` an entry at a time. It is Python's JSON, with `NaN` and `Infinity` as bare words.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use argtape_model::{Error, Result, text};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, Visitor};

use super::node::Node;

/// The largest `dump.json` or sidecar.
pub(super) const MAX_BYTES: u64 = 2 << 30;

/// All of the file but its entries.
#[derive(Default)]
pub(super) struct Document {
    /// `tensor` or `statistics`.
    pub(super) task: Option<String>,
    /// `L0`, `L1` or `mix`.
    pub(super) level: Option<String>,
    /// Why the entries end before the file should.
    pub(super) fault: Option<String>,
    has_data: bool,
}

/// Whether the file starts as a dump does.
pub(super) fn recognises(path: &Path) -> bool {
    let mut head = Vec::new();
    if File::open(path).and_then(|file| text::decoder(file).take(4096).read_to_end(&mut head)).is_err() {
        return false;
    }
    head.retain(|byte| !byte.is_ascii_whitespace());
    let has = |key: &str| head.windows(key.len()).any(|bytes| bytes == key.as_bytes());
    has("\"dump_data_dir\"")
        // In simpler's manifest this key is a count.
        || has("\"input_args\":[")
        || has("\"task\"") && has("\"level\"") && has("\"data\"")
}

/// Calls `entry` with each entry that is whole. It is an error if there is a fault before the first.
pub(super) fn read(path: &Path, entry: &mut dyn FnMut(&str, &Node)) -> Result<Document> {
    let json = quote_bare_words(&text::read(path, MAX_BYTES)?);
    let mut document = Document::default();
    let mut entries = 0u64;
    let mut count = |name: &str, node: &Node| {
        entries += 1;
        entry(name, node);
    };
    let mut parser = serde_json::Deserializer::from_str(&json);
    let parsed = parser.deserialize_map(Top { document: &mut document, entry: &mut count });
    document.fault = parsed.and_then(|()| parser.end()).err().map(|error| {
        if error.is_eof() {
            "it is cut short".into()
        } else {
            text::name(&format!("it is not JSON: {error}"))
        }
    });
    match &document.fault {
        Some(fault) if entries == 0 => {
            Err(Error::invalid(path, format_args!("{fault}, before its first entry")))
        }
        None if !document.has_data => Err(Error::invalid(path, "it has no `data`, so it is no msprobe dump")),
        _ => Ok(document),
    }
}

fn quote_bare_words(json: &str) -> String {
    let mut quoted = String::with_capacity(json.len() + json.len() / 64);
    let mut copied = 0;
    let mut at = 0;
    let mut in_string = false;
    while let Some(&byte) = json.as_bytes().get(at) {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => at += 1,
            b'N' | b'I' | b'-' if !in_string => {
                if let Some(word) =
                    ["NaN", "Infinity", "-Infinity"].into_iter().find(|it| json[at..].starts_with(it))
                {
                    quoted.extend([&json[copied..at], "\"", word, "\""]);
                    copied = at + word.len();
                    at = copied - 1;
                }
            }
            _ => {}
        }
        at += 1;
    }
    quoted + &json[copied..]
}

struct Top<'a> {
    document: &'a mut Document,
    entry: &'a mut dyn FnMut(&str, &Node),
}

impl<'de> Visitor<'de> for Top<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        while let Some(key) = object.next_key::<String>()? {
            if key == "data" {
                self.document.has_data = true;
                object.next_value_seed(Entries(self.entry))?;
                continue;
            }
            let value = object.next_value::<Node>()?.text().map(text::name);
            match key.as_str() {
                "task" => self.document.task = value,
                "level" => self.document.level = value,
                _ => {}
            }
        }
        Ok(())
    }
}

struct Entries<'a>(&'a mut dyn FnMut(&str, &Node));

impl<'de> DeserializeSeed<'de> for Entries<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Entries<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of entries")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        while let Some((name, node)) = object.next_entry::<String, Node>()? {
            (self.0)(&name, &node);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_outside_strings_are_quoted() {
        let json = r#"["NaN \" Infinity é\\", NaN, -Infinity, -1, Infinity]"#;
        assert_eq!(quote_bare_words(json), r#"["NaN \" Infinity é\\", "NaN", "-Infinity", -1, "Infinity"]"#);
    }
}
