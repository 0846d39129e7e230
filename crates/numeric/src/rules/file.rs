//! The rules file.

use argtape_abi::spelling::suggestion;
use toml::de::{DeTable, DeValue};

use super::{Rule, Rules, syntax};
use crate::{Error, Result};

pub(super) fn read(text: &str) -> Result<Rules> {
    let text = text.trim_start_matches('\u{feff}');
    let at = |offset: usize, why: &dyn std::fmt::Display| {
        let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        Error::Rule(format!("line {line}: {why}"))
    };
    let table = DeTable::parse(text)
        .map_err(|error| at(error.span().map_or(0, |span| span.start), &error.message()))?;
    let mut entries: Vec<_> = table.get_ref().iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);

    let mut rules = Rules::default();
    for (key, value) in entries {
        let is_tolerance = ["rtol", "atol"].contains(&syntax::normal(key.get_ref()).as_str());
        let list = value.get_ref().as_array().filter(|_| !is_tolerance);
        let items = list.map_or(std::slice::from_ref(value), |array| array);
        for item in items {
            add(&mut rules, key.get_ref(), item.get_ref()).map_err(|error| at(item.span().start, &error))?;
        }
    }
    Ok(rules)
}

fn add(rules: &mut Rules, key: &str, value: &DeValue<'_>) -> Result<()> {
    let number = || {
        let number = syntax::number(&spell(key, value)?);
        number.map(Some).ok_or_else(|| Error::Rule(format!("{key} must be a number")))
    };
    match (syntax::normal(key).as_str(), value) {
        ("rtol", _) => rules.set_tolerance(number()?, None),
        ("atol", _) => rules.set_tolerance(None, number()?),
        ("ignore", _) => rules.ignore(&spell(key, value)?),
        ("compare", _) => rules.add(&spell(key, value)?),
        ("rule", DeValue::Table(table)) => add_table(rules, table),
        ("rule", _) => {
            Err(Error::Rule("rule must be a [[rule]] table; a rule in one line goes under compare".into()))
        }
        _ => {
            let known = ["rtol", "atol", "compare", "ignore", "rule"];
            Err(Error::Rule(format!("unknown key {key:?}; {}", suggestion(key, known))))
        }
    }
}

fn add_table(rules: &mut Rules, table: &DeTable<'_>) -> Result<()> {
    let (mut func, mut slot, mut compare) = ("*".to_owned(), "*".to_owned(), "allclose".to_owned());
    let mut pairs = Vec::new();
    for (key, value) in table {
        let text = spell(key.get_ref(), value.get_ref())?;
        match syntax::normal(key.get_ref()).as_str() {
            "func" | "kernel" => func = text,
            "slot" => slot = text,
            "compare" => compare = text,
            key => pairs.push((key.to_owned(), text)),
        }
    }
    let (name, inline) = syntax::split_rule(&compare)?;
    let rule = Rule::build(name, [inline, pairs].concat(), &["func", "slot", "compare"])?;
    rules.insert(&format!("{func}:{slot}"), rule)
}

/// A value as it would be written in a rule's text.
fn spell(key: &str, value: &DeValue<'_>) -> Result<String> {
    let wrong = || Error::Rule(format!("{key:?} must be a number, a string or a boolean"));
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Boolean(value) => Ok(value.to_string()),
        DeValue::Float(value) => Ok(value.as_str().into()),
        DeValue::Integer(value) => i128::from_str_radix(value.as_str(), value.radix())
            .map(|value| value.to_string())
            .map_err(|_| wrong()),
        DeValue::Array(items) => {
            let items: Result<Vec<String>> = items.iter().map(|item| spell(key, item.get_ref())).collect();
            Ok(format!("[{}]", items?.join(", ")))
        }
        _ => Err(wrong()),
    }
}
