//! Tasks' names in a batch. Each batch spells its own strings, once each, so it can be read alone.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use argtape_abi::Slot;
use argtape_model::{Names, Parameter, Position, SourceLine, text};
use rustc_hash::FxHashMap;

use super::entry::{Entry, NameCodes, ParameterCode};

/// The strings of the batch that is being written, and their numbers.
#[derive(Default)]
pub(crate) struct NameWriter(FxHashMap<Arc<str>, u32>);

impl NameWriter {
    pub fn start_batch(&mut self) {
        self.0.clear();
    }

    /// The entries that say `names`: its new strings, and then the names. They must share a batch.
    pub fn entries(&mut self, names: &Names) -> Vec<Entry> {
        let mut entries = Vec::new();
        let mut number = |name: &Arc<str>| {
            let next = self.0.len() as u32;
            *self.0.entry(name.clone()).or_insert_with(|| {
                entries.push(Entry::Text { number: next, text: text::name(name) });
                next
            })
        };
        let mut positions = Vec::with_capacity(names.positions.len());
        for (slot, position) in &names.positions {
            let parameter = match &position.parameter {
                Parameter::Positional(index) => ParameterCode::Positional(*index),
                Parameter::Keyword(name) => ParameterCode::Keyword(number(name)),
                Parameter::Weight(name) => ParameterCode::Weight(number(name)),
                Parameter::Result(index) => ParameterCode::Result(*index),
            };
            positions.push((slot.get(), parameter, position.items.to_vec()));
        }
        let codes = NameCodes {
            positions,
            module: names.module.as_ref().map(&mut number),
            operator: names.operator.as_ref().map(&mut number),
            label: names.label.as_ref().map(&mut number),
            source: names.source.as_ref().map(|source| (number(&source.file), source.line)),
            arguments: names.arguments.iter().map(|(slot, name)| (slot.get(), number(name))).collect(),
        };
        entries.push(Entry::Names(codes));
        entries
    }
}

/// Turns numbers back into names, and keeps one copy of each string and of each set of names.
#[derive(Default)]
pub(crate) struct NameReader {
    in_batch: HashMap<u32, Arc<str>>,
    texts: HashSet<Arc<str>>,
    names: HashSet<Arc<Names>>,
}

impl NameReader {
    pub fn start_batch(&mut self) {
        self.in_batch.clear();
    }

    pub fn define(&mut self, number: u32, text: &str) {
        self.in_batch.insert(number, intern(&mut self.texts, text::name(text).into()));
    }

    pub fn names(&mut self, codes: &NameCodes) -> Arc<Names> {
        let text = |number: u32| self.in_batch.get(&number).cloned();
        let argument = |&(slot, name): &(u16, u32)| Slot::new(slot.into()).zip(text(name));
        let position = |(slot, parameter, items): &(u16, ParameterCode, Vec<u32>)| {
            let parameter = match *parameter {
                ParameterCode::Positional(index) => Parameter::Positional(index),
                ParameterCode::Keyword(name) => Parameter::Keyword(text(name)?),
                ParameterCode::Weight(name) => Parameter::Weight(text(name)?),
                ParameterCode::Result(index) => Parameter::Result(index),
            };
            Some((Slot::new((*slot).into())?, Position::new(parameter, items.as_slice())))
        };
        let mut names = Names::default();
        names.operator = codes.operator.and_then(text);
        names.label = codes.label.and_then(text);
        names.module = codes.module.and_then(text);
        names.source = codes.source.and_then(|(file, line)| Some(SourceLine::new(text(file)?, line)));
        names.arguments = codes.arguments.iter().filter_map(argument).collect();
        names.positions = codes.positions.iter().filter_map(position).collect();
        intern(&mut self.names, names.into())
    }
}

fn intern<T: Eq + Hash + ?Sized>(known: &mut HashSet<Arc<T>>, value: Arc<T>) -> Arc<T> {
    if let Some(same) = known.get(&value) {
        return same.clone();
    }
    known.insert(value.clone());
    value
}
