//! Reads a pickle as data. A call is only noted, never made.

use std::collections::HashMap;
use std::io::{Read, Take};

use argtape_model::text;

use super::input::{Parsed, read_array, read_bytes, read_error};

const MAX_BYTES: u64 = 64 << 20;
/// The most opcodes in one pickle; a tensor takes about thirty.
const MAX_OPCODES: usize = 4 << 20;

/// An index into a [`Pickle`]. Objects refer to each other by it, so cycles and depth are harmless.
pub(super) type Id = usize;

#[derive(Debug)]
pub(super) enum Object {
    Int(i128),
    Text(String),
    /// A tuple, a list or a set.
    Sequence(Vec<Id>),
    /// Keys and values by turns.
    Dict(Vec<Id>),
    /// A class or a function, as `module.name`.
    Global(String),
    /// A callable and the tuple of its arguments.
    Call(Id, Id),
    Persistent(Id),
    /// `None`, a float or bytes, which no tensor is built from.
    Other,
}

#[derive(Debug)]
pub(super) struct Pickle {
    objects: Vec<Object>,
    pub(super) root: Id,
}

impl std::ops::Index<Id> for Pickle {
    type Output = Object;

    fn index(&self, id: Id) -> &Object {
        &self.objects[id]
    }
}

impl Pickle {
    /// Reads up to and including the pickle's last opcode. Any global that is not `allowed` is an error.
    pub(super) fn read(input: &mut impl Read, allowed: fn(&str) -> bool) -> Parsed<Self> {
        let mut machine = Machine {
            input: input.take(MAX_BYTES),
            allowed,
            objects: Vec::new(),
            stack: Vec::new(),
            marks: Vec::new(),
            memo: HashMap::new(),
        };
        for _ in 0..MAX_OPCODES {
            match machine.step() {
                Ok(Some(root)) => return Ok(Self { objects: machine.objects, root }),
                Ok(None) => {}
                Err(_) if machine.input.limit() == 0 => break,
                Err(why) => return Err(why),
            }
        }
        Err(format!("the pickle is past the limit of {} or {MAX_OPCODES} opcodes", text::size(MAX_BYTES)))
    }

    pub(super) fn ids(&self) -> std::ops::Range<Id> {
        0..self.objects.len()
    }

    pub(super) fn sequence(&self, id: Id) -> Option<&[Id]> {
        if let Object::Sequence(items) = &self[id] { Some(items) } else { None }
    }

    pub(super) fn text(&self, id: Id) -> Option<&str> {
        if let Object::Text(text) = &self[id] { Some(text) } else { None }
    }

    pub(super) fn global(&self, id: Id) -> Option<&str> {
        if let Object::Global(name) = &self[id] { Some(name) } else { None }
    }

    pub(super) fn count(&self, id: Id) -> Option<u64> {
        if let Object::Int(value) = self[id] { value.try_into().ok() } else { None }
    }
}

struct Machine<R> {
    input: Take<R>,
    allowed: fn(&str) -> bool,
    objects: Vec<Object>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

fn malformed() -> String {
    "the pickle is malformed".into()
}

impl<R: Read> Machine<R> {
    /// Does one opcode, and gives the result after the last.
    fn step(&mut self) -> Parsed<Option<Id>> {
        let [opcode] = read_array(&mut self.input)?;
        match opcode {
            b'.' => return self.pop().map(Some),       // STOP
            0x80 => _ = self.unsigned(1)?,             // PROTO
            0x95 => _ = self.unsigned(8)?,             // FRAME
            b'(' => self.marks.push(self.stack.len()), // MARK
            b'0' | b'b' => _ = self.pop()?,            // POP, and BUILD: attributes hold no values
            b'1' => _ = self.pop_to_mark()?,           // POP_MARK
            b'2' => self.stack.push(self.top()?),      // DUP
            // BINPUT, LONG_BINPUT, MEMOIZE
            b'q' | b'r' | 0x94 => {
                let key = if opcode == 0x94 {
                    self.memo.len() as u64
                } else {
                    self.unsigned(if opcode == b'q' { 1 } else { 4 })?
                };
                self.memo.insert(key, self.top()?);
            }
            // BINGET, LONG_BINGET
            b'h' | b'j' => {
                let key = self.unsigned(if opcode == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).ok_or_else(malformed)?);
            }
            // APPEND, SETITEM, APPENDS, SETITEMS, ADDITEMS
            b'a' | b's' | b'e' | b'u' | 0x90 => {
                let new = match opcode {
                    b'a' => self.pop_many(1)?,
                    b's' => self.pop_many(2)?,
                    _ => self.pop_to_mark()?,
                };
                let target = self.top()?;
                match (&mut self.objects[target], matches!(opcode, b's' | b'u')) {
                    (Object::Sequence(items), false) => items.extend(new),
                    (Object::Dict(items), true) if new.len() % 2 == 0 => items.extend(new),
                    _ => return Err(malformed()),
                }
            }
            _ => {
                let object = self.object(opcode)?;
                self.stack.push(self.objects.len());
                self.objects.push(object);
            }
        }
        Ok(None)
    }

    /// The opcodes that push a new object.
    fn object(&mut self, opcode: u8) -> Parsed<Object> {
        Ok(match opcode {
            b'N' => Object::Other,                                  // NONE
            0x88 | 0x89 => Object::Int((opcode == 0x88).into()),    // NEWTRUE, NEWFALSE
            b'K' => Object::Int(self.unsigned(1)?.into()),          // BININT1
            b'M' => Object::Int(self.unsigned(2)?.into()),          // BININT2
            b'J' => Object::Int((self.unsigned(4)? as i32).into()), // BININT
            // LONG1, LONG4
            0x8a | 0x8b => match self.counted(if opcode == 0x8a { 1 } else { 4 })? {
                bytes if bytes.len() > 16 => Object::Other,
                bytes => {
                    let sign = if bytes.last().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
                    Object::Int(bytes.iter().rfold(sign, |value, &byte| value << 8 | i128::from(byte)))
                }
            },
            b'G' => self.unsigned(8).map(|_| Object::Other)?, // BINFLOAT
            0x8c | b'U' => self.text(1)?,                     // SHORT_BINUNICODE, SHORT_BINSTRING
            b'X' | b'T' => self.text(4)?,                     // BINUNICODE, BINSTRING
            0x8d => self.text(8)?,                            // BINUNICODE8
            b'C' => self.counted(1).map(|_| Object::Other)?,  // SHORT_BINBYTES
            b'B' => self.counted(4).map(|_| Object::Other)?,  // BINBYTES
            0x8e | 0x96 => self.counted(8).map(|_| Object::Other)?, // BINBYTES8, BYTEARRAY8
            b')' | b']' | 0x8f => Object::Sequence(Vec::new()), // EMPTY_TUPLE, EMPTY_LIST, EMPTY_SET
            0x85..=0x87 => Object::Sequence(self.pop_many(usize::from(opcode - 0x84))?), // TUPLE1 to TUPLE3
            b't' | b'l' | 0x91 => Object::Sequence(self.pop_to_mark()?), // TUPLE, LIST, FROZENSET
            b'}' => Object::Dict(Vec::new()),                 // EMPTY_DICT
            b'Q' => Object::Persistent(self.pop()?),          // BINPERSID
            // GLOBAL
            b'c' => {
                let module = self.line()?;
                let name = self.line()?;
                self.global(&module, &name)?
            }
            // STACK_GLOBAL
            0x93 => {
                let name = self.pop()?;
                let module = self.pop()?;
                match (&self.objects[module], &self.objects[name]) {
                    (Object::Text(module), Object::Text(name)) => self.global(module, name)?,
                    _ => return Err(malformed()),
                }
            }
            // REDUCE, NEWOBJ
            b'R' | 0x81 => {
                let arguments = self.pop()?;
                let callable = self.pop()?;
                match &self.objects[callable] {
                    // Their items follow, as a list's or a dict's do.
                    Object::Global(name) if name == "collections.deque" => Object::Sequence(Vec::new()),
                    Object::Global(name) if name.starts_with("collections.") => Object::Dict(Vec::new()),
                    _ => Object::Call(callable, arguments),
                }
            }
            _ => return Err(format!("the pickle has opcode {opcode:#04x}, which torch.save does not write")),
        })
    }

    fn global(&self, module: &str, name: &str) -> Parsed<Object> {
        let name = text::name(&format!("{}.{}", text::name(module), text::name(name)));
        if name.len() <= 100 && (self.allowed)(&name) {
            return Ok(Object::Global(name));
        }
        Err(format!(
            "the pickle asks for {name}, and no code in a file is run; save only tensors, bare or in dicts and lists"
        ))
    }

    fn unsigned(&mut self, width: usize) -> Parsed<u64> {
        let mut bytes = [0; 8];
        self.input.read_exact(&mut bytes[..width]).map_err(read_error)?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// Bytes after a length of `width` bytes.
    fn counted(&mut self, width: usize) -> Parsed<Vec<u8>> {
        let len = self.unsigned(width)?;
        read_bytes(&mut self.input, len)
    }

    fn text(&mut self, width: usize) -> Parsed<Object> {
        let bytes = self.counted(width)?;
        // Only names matter here, and a name is cut anyway.
        Ok(Object::Text(String::from_utf8_lossy(&bytes[..bytes.len().min(text::MAX_NAME_CHARS)]).into()))
    }

    fn line(&mut self) -> Parsed<String> {
        let mut line = Vec::new();
        while line.len() < text::MAX_NAME_CHARS {
            match read_array(&mut self.input)? {
                [b'\n'] => return Ok(String::from_utf8_lossy(&line).into()),
                [byte] => line.push(byte),
            }
        }
        Err(malformed())
    }

    fn top(&self) -> Parsed<Id> {
        self.stack.last().copied().ok_or_else(malformed)
    }

    fn pop(&mut self) -> Parsed<Id> {
        self.stack.pop().ok_or_else(malformed)
    }

    fn pop_many(&mut self, count: usize) -> Parsed<Vec<Id>> {
        let start = self.stack.len().checked_sub(count).ok_or_else(malformed)?;
        Ok(self.stack.split_off(start))
    }

    fn pop_to_mark(&mut self) -> Parsed<Vec<Id>> {
        let start = self.marks.pop().filter(|&start| start <= self.stack.len()).ok_or_else(malformed)?;
        Ok(self.stack.split_off(start))
    }
}
