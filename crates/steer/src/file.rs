//! The steering file.

use std::str::FromStr;

use argtape_abi::ParseError;
use serde_json::{Map, Value};

use crate::Point;
use crate::rules::Rule;

const KEYS: [&str; 12] =
    ["at", "task", "func", "slot", "buffer", "nth", "min_bytes", "fail", "offset", "align", "bytes", "alias"];

pub(crate) fn parse(text: &str) -> Result<Vec<Rule>, String> {
    let text = text.trim_start_matches('\u{feff}');
    let file: Map<String, Value> = if text.trim_start().starts_with('{') {
        serde_json::from_str(text).map_err(|error| error.to_string())?
    } else {
        toml::from_str(text).map_err(|error| error.to_string().trim_end().to_owned())?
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
    let mut rule = Rule::default();
    for (key, value) in table {
        let name = key.trim().to_ascii_lowercase().replace('-', "_");
        if !KEYS.contains(&&*name) {
            let nearest = KEYS.iter().min_by_key(|known| strsim::damerau_levenshtein(known, &name));
            return Err(format!("unknown key {key:?}; did you mean {}?", nearest.unwrap_or(&"at")));
        }
        set(&mut rule, &name, value).map_err(|reason| format!("{name} = {value}: {reason}"))?;
    }
    let keys: Vec<String> = table.iter().map(|(key, value)| format!("{} = {value}", key.trim())).collect();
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
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let lower = text.trim().to_ascii_lowercase();
    match key {
        "at" => {
            let points = [("arena", Point::Arena), ("alloc", Point::Alloc), ("placement", Point::Placement)];
            let point = points.into_iter().find(|(name, _)| *name == lower);
            rule.at = Some(point.ok_or("expected arena, alloc or placement")?.1);
        }
        "task" => rule.task = Some(id(&text)?),
        "func" => rule.func = Some(id(&text)?),
        "slot" => rule.slot = Some(id(&text)?),
        "alias" => rule.alias = Some(id(&text)?),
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

/// Every unit is a power of 1024, as on the command line.
fn size(text: &str) -> Result<u64, &'static str> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = text[number.len()..].trim_end_matches("ib").trim_end_matches('b');
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == unit);
    let bytes = power.zip(number.trim().replace('_', "").parse::<f64>().ok());
    let bytes = bytes.map(|(power, number)| number * (1u64 << (10 * power)) as f64);
    let whole = bytes.filter(|&bytes| {
        (0.0..=(1u64 << 53) as f64).contains(&bytes) && (bytes.fract() == 0.0 || !unit.is_empty())
    });
    whole.map(|bytes| bytes as u64).ok_or("expected a size in bytes, such as 4096 or \"64KiB\"")
}
