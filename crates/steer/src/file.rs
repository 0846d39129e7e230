//! The steering file.

use std::collections::HashSet;
use std::path::Path;
use std::str::FromStr;

use argtape_abi::spelling::{parse_size, suggestion};
use argtape_abi::{ParseError, Slot};
use serde_json::{Map, Value};

use crate::Point;
use crate::rules::Rule;

const KEYS: [&str; 12] =
    ["at", "task", "func", "slot", "buffer", "nth", "min_bytes", "fail", "offset", "align", "bytes", "alias"];

pub(crate) fn parse(text: &str, path: &Path) -> Result<Vec<Rule>, String> {
    let text = text.trim_start_matches('\u{feff}');
    let named_json = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
    let file: Map<String, Value> = if named_json || text.trim_start().starts_with('{') {
        serde_json::from_str(text).map_err(|error| format!("not valid JSON: {error}"))?
    } else {
        toml::from_str(text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = before.filter(|&byte| byte == b'\n').count() + 1;
            format!("line {line}: not valid TOML: {}", error.message().trim())
        })?
    };
    let mut rules = Vec::new();
    for (key, value) in &file {
        if !key.eq_ignore_ascii_case("rule") {
            return Err(format!("unknown key {key:?}; each rule starts with [[rule]]"));
        }
        for table in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            rules.push(rule(table).map_err(|reason| format!("rule {}: {reason}", rules.len() + 1))?);
        }
    }
    if rules.is_empty() { Err("it holds no [[rule]]".into()) } else { Ok(rules) }
}

fn rule(table: &Value) -> Result<Rule, String> {
    let table = table.as_object().ok_or("expected a table of keys")?;
    let (mut rule, mut seen) = (Rule::default(), HashSet::new());
    let given = || table.iter().filter(|(_, value)| !value.is_null());
    for (key, value) in given() {
        let name = key.trim().to_ascii_lowercase().replace('-', "_");
        if !KEYS.contains(&&*name) {
            return Err(format!("unknown key {key:?}; {}", suggestion(key, KEYS)));
        } else if !seen.insert(name.clone()) {
            return Err(format!("the key {name:?} is given twice"));
        }
        set(&mut rule, &name, value).map_err(|reason| format!("{name} = {value}: {reason}"))?;
    }
    let keys: Vec<String> = given().map(|(key, value)| format!("{} = {value}", key.trim())).collect();
    rule.text = keys.join(", ");
    match rule.at {
        None => Err("it needs at = \"arena\", \"alloc\" or \"placement\"".into()),
        Some(at) if rule.alias.is_some() && at != Point::Placement => {
            Err("alias applies only at = \"placement\"".into())
        }
        _ if !rule.fail && !rule.changes_request() => {
            Err("it changes nothing; give fail = true, offset, align, bytes or alias".into())
        }
        _ => Ok(rule),
    }
}

fn set(rule: &mut Rule, key: &str, value: &Value) -> Result<(), String> {
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Array(_) | Value::Object(_) => return Err("expected one value; write a rule for each".into()),
        // Some JSON writers spell every number as a float.
        _ => value.to_string().trim_end_matches(".0").into(),
    };
    let lower = text.trim().to_ascii_lowercase();
    match key {
        "at" => {
            let points = [("arena", Point::Arena), ("alloc", Point::Alloc), ("placement", Point::Placement)];
            let point = points.into_iter().find(|(name, _)| *name == lower);
            rule.at = Some(point.ok_or("expected arena, alloc or placement")?.1);
        }
        "task" => rule.task = Some(id(&text)?),
        "func" => rule.func = Some(id(&text)?),
        "slot" => rule.slot = Some(slot(&text)?),
        "alias" => rule.alias = Some(slot(&text)?),
        "buffer" => rule.buffer = Some(text),
        "nth" => rule.nth = Some(lower.parse().ok().filter(|&nth| nth > 0).ok_or("nth counts from 1")?),
        "fail" => rule.fail = lower.parse().map_err(|_| "expected true or false")?,
        "min_bytes" => rule.min_bytes = size(&lower)?,
        "offset" => rule.offset = Some(size(&lower)?),
        "bytes" => rule.bytes = Some(size(&lower)?),
        _ => {
            rule.align =
                Some(size(&lower).ok().filter(|n| n.is_power_of_two()).ok_or("expected a power of two")?)
        }
    }
    Ok(())
}

fn id<T: FromStr<Err = ParseError>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: ParseError| error.to_string())
}

fn slot(text: &str) -> Result<Slot, String> {
    Slot::parse_on_device(text).map_err(|error| error.to_string())
}

fn size(text: &str) -> Result<u64, String> {
    parse_size(text).map_err(|error| error.to_string())
}
