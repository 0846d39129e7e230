//! Walks a JSON file of any size through a small window, and hands its small values to serde.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use argtape_model::{Error, text};
use serde::de::{DeserializeOwned, IgnoredAny};

/// The most bytes of text in one record, or in any other value that is read whole.
const MAX_VALUE_BYTES: usize = 4 << 20;
/// How deeply the value of an unknown key may nest.
const MAX_DEPTH: usize = 64;
const READ_BYTES: usize = 256 << 10;
/// The window is topped up before it gets shorter than this, so few values meet its end.
const LOOKAHEAD_BYTES: usize = 4 << 10;

/// Why a value could not be read.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("the file ends too early")]
    Cut,
    /// Not JSON, or not the JSON that belongs here.
    #[error("{0}")]
    Malformed(String),
    /// Past a limit: no attempt is made to go on.
    #[error("{0}")]
    Refused(String),
}

/// A position in a JSON file.
pub(super) struct Json {
    text: Box<dyn Read>,
    /// Text that is read and not yet in the window: the start of a character.
    pending: Vec<u8>,
    window: String,
    at: usize,
    /// Text dropped from the front of the window.
    dropped: u64,
    ended: bool,
}

impl Json {
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(Error::io(path))?;
        Ok(Self {
            text: Box::new(text::decoder(BufReader::with_capacity(READ_BYTES, file))),
            pending: Vec::with_capacity(READ_BYTES),
            window: String::new(),
            at: 0,
            dropped: 0,
            ended: false,
        })
    }

    /// Reads a file that is one object, as [`Json::object`] does. Any fault is an error.
    pub(super) fn read_file(
        path: &Path,
        member: impl FnMut(&mut Self, &str) -> Result<(), Fault>,
    ) -> Result<(), Error> {
        let mut json = Self::open(path)?;
        json.object(member).map_err(|fault| json.error(path, fault))
    }

    /// How far into the text the walk is.
    pub(super) fn position(&self) -> u64 {
        self.dropped + self.at as u64
    }

    /// The error for a fault at the current position.
    pub(super) fn error(&self, path: &Path, fault: Fault) -> Error {
        match fault {
            Fault::Io(cause) => Error::io(path)(cause),
            fault => Error::invalid(path, format_args!("at byte {}: {fault}", self.position())),
        }
    }

    fn rest(&self) -> &str {
        &self.window[self.at..]
    }

    fn fill(&mut self) -> io::Result<()> {
        self.dropped += self.at as u64;
        self.window.drain(..self.at);
        self.at = 0;
        self.ended = self.text.by_ref().take(READ_BYTES as u64).read_to_end(&mut self.pending)? < READ_BYTES;
        let whole = str::from_utf8(&self.pending)
            .or_else(|split| str::from_utf8(&self.pending[..split.valid_up_to()]))
            .unwrap_or_default();
        self.window.push_str(whole);
        self.pending.drain(..whole.len());
        Ok(())
    }

    /// Moves to the next byte for which `wanted` holds, which must be the first of a character.
    fn seek(&mut self, wanted: impl Fn(u8) -> bool) -> Result<u8, Fault> {
        loop {
            if let Some(skipped) = self.rest().bytes().position(&wanted) {
                self.at += skipped;
                return Ok(self.window.as_bytes()[self.at]);
            }
            self.at = self.window.len();
            if self.ended {
                return Err(Fault::Cut);
            }
            self.fill()?;
        }
    }

    /// The next byte that is not white space.
    pub(super) fn peek(&mut self) -> Result<u8, Fault> {
        self.seek(|byte| !byte.is_ascii_whitespace())
    }

    fn eat(&mut self, byte: u8) -> Result<bool, Fault> {
        let found = self.peek()? == byte;
        if found {
            self.at += 1;
        }
        Ok(found)
    }

    /// Steps over `byte`, which must come next.
    pub(super) fn expect(&mut self, byte: u8) -> Result<(), Fault> {
        if self.eat(byte)? { Ok(()) } else { Err(Fault::Malformed(format!("expected `{}`", byte as char))) }
    }

    /// Whether the open array or object has another entry; if not, steps over `close`.
    pub(super) fn more(&mut self, close: u8) -> Result<bool, Fault> {
        self.eat(b',')?;
        Ok(!self.eat(close)?)
    }

    /// Reads one small value. After a fault the position is still the value's start.
    pub(super) fn value<T: DeserializeOwned>(&mut self) -> Result<T, Fault> {
        self.peek()?;
        if self.rest().len() < LOOKAHEAD_BYTES && !self.ended {
            self.fill()?;
        }
        loop {
            let mut values = serde_json::Deserializer::from_str(self.rest()).into_iter();
            match values.next() {
                // A number that touches the window's end may go on.
                Some(Ok(value)) if self.ended || values.byte_offset() < self.rest().len() => {
                    self.at += values.byte_offset();
                    return Ok(value);
                }
                Some(Err(error)) if !error.is_eof() => return Err(malformed(&error)),
                _ if self.ended => return Err(Fault::Cut),
                _ if self.rest().len() > MAX_VALUE_BYTES => {
                    let limit = text::size(MAX_VALUE_BYTES as u64);
                    return Err(Fault::Refused(format!("one value is longer than the limit of {limit}")));
                }
                _ => self.fill()?,
            }
        }
    }

    /// As [`Json::value`], for an object whose keys may be in any letter case.
    pub(super) fn record<T: DeserializeOwned>(&mut self) -> Result<T, Fault> {
        let fault = match self.value() {
            Err(fault @ Fault::Malformed(_)) => fault,
            other => return other,
        };
        let mut values = serde_json::Deserializer::from_str(self.rest()).into_iter::<IgnoredAny>();
        let Some(Ok(_)) = values.next() else { return Err(fault) };
        let len = values.byte_offset();
        let value = serde_json::from_str(&self.rest()[..len].to_ascii_lowercase()).map_err(|_| fault)?;
        self.at += len;
        Ok(value)
    }

    /// Leaves a record that could not be read, for whatever follows it in its array.
    pub(super) fn abandon_record(&mut self) -> Result<(), Fault> {
        if self.peek()? == b'{' {
            match self.value::<IgnoredAny>() {
                Err(Fault::Malformed(_)) => self.at += 1,
                other => return other.map(drop),
            }
        }
        self.seek(|byte| byte == b'{').map(drop)
    }

    /// Calls `member` with each key of an object, in lower case, to read or skip its value.
    pub(super) fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, &str) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.expect(b'{')?;
        while self.more(b'}')? {
            let key = self.value::<String>()?.to_ascii_lowercase();
            self.expect(b':')?;
            member(self, &key)?;
        }
        Ok(())
    }

    /// Calls `element` to read or skip each element of an array.
    pub(super) fn array(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.expect(b'[')?;
        while self.more(b']')? {
            element(self)?;
        }
        Ok(())
    }

    /// Steps over a value of any size.
    pub(super) fn skip(&mut self) -> Result<(), Fault> {
        self.skip_within(MAX_DEPTH)
    }

    fn skip_within(&mut self, depth: usize) -> Result<(), Fault> {
        match self.peek()? {
            b'{' | b'[' if depth == 0 => {
                Err(Fault::Refused(format!("values nest deeper than the limit of {MAX_DEPTH}")))
            }
            b'{' => self.object(|json, _| json.skip_within(depth - 1)),
            b'[' => self.array(|json| json.skip_within(depth - 1)),
            _ => self.value::<IgnoredAny>().map(drop),
        }
    }
}

/// serde's line and column count from the value, not from the file, so they are left out.
fn malformed(error: &serde_json::Error) -> Fault {
    let message = error.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    Fault::Malformed(text::name(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn strings_in(bytes: &[u8]) -> Result<Vec<String>, Fault> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let mut strings = Vec::new();
        Json::open(file.path()).unwrap().array(|json| json.value().map(|string| strings.push(string)))?;
        Ok(strings)
    }

    #[test]
    fn a_character_that_straddles_two_reads_survives_in_each_encoding() {
        for padding in 0..4 {
            let strings = ["x".repeat(padding), "\u{1f600}".repeat(READ_BYTES / 3)];
            let text = format!("\u{feff}{}", serde_json::to_string(&strings).unwrap());
            let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            assert!(strings_in(text.as_bytes()).unwrap() == strings);
            assert!(strings_in(&utf16).unwrap() == strings);
        }
    }

    #[test]
    fn a_value_past_the_limit_is_refused() {
        let text = format!("[\"{}\"]", "x".repeat(2 * MAX_VALUE_BYTES));
        assert!(matches!(strings_in(text.as_bytes()), Err(Fault::Refused(_))));
    }
}
