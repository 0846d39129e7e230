//! The rules file.

use argtape_spelling::{Fault, Node, folded, parse_fraction};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Rule, Rules, syntax};
use crate::{Error, Result};

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    rtol: Option<String>,
    atol: Option<String>,
    compare: Vec<String>,
    ignore: Vec<String>,
    /// A table's keys are the parameters of the rule that it names.
    #[serde(rename = "rule")]
    _rule: IgnoredAny,
}

impl Rules {
    /// Reads the text of a rules file. An error gives the line.
    pub fn from_toml(text: &str) -> Result<Self> {
        read(text).map_err(|fault| Error::Rule(fault.to_string()))
    }
}

fn read(text: &str) -> Result<Rules, Fault> {
    let top = argtape_spelling::parse(text, "rules.toml".as_ref())?;
    let file: File = top.read()?;
    let number = |key: &str, text: Option<String>| {
        text.map(|text| parse_fraction(&text).map_err(|why| top.fault_at(key, why))).transpose()
    };
    let mut rules = Rules::default();
    rules.set_tolerance(number("rtol", file.rtol)?, None).map_err(|why| top.fault_at("rtol", why))?;
    rules.set_tolerance(None, number("atol", file.atol)?).map_err(|why| top.fault_at("atol", why))?;
    for (text, node) in file.compare.iter().zip(top.items_at("compare")) {
        rules.add(text).map_err(|why| node.fault(why))?;
    }
    for (target, node) in file.ignore.iter().zip(top.items_at("ignore")) {
        rules.ignore(target).map_err(|why| node.fault(why))?;
    }
    for table in top.items_at("rule") {
        add_table(&mut rules, pairs(table)?).map_err(|why| table.fault(why))?;
    }
    Ok(rules)
}

/// A table's keys, and its values as a rule's text would spell them.
fn pairs(table: &Node) -> Result<Vec<(String, String)>, Fault> {
    let entries = table
        .entries()
        .map_err(|_| table.fault("rule must be a [[rule]] table; a rule in one line goes under compare"))?;
    let as_list = |node: &Node| node.read::<Vec<&str>>().map(|items| format!("[{}]", items.join(", ")));
    entries.map(|(key, node)| Ok((folded(key), node.read().or_else(|_| as_list(node))?))).collect()
}

fn add_table(rules: &mut Rules, mut pairs: Vec<(String, String)>) -> Result<()> {
    let mut take = |keys: &[&str], default: &str| {
        let given = pairs.extract_if(.., |(key, _)| keys.contains(&key.as_str())).last();
        given.map_or(default.to_owned(), |(_, value)| value)
    };
    let target = format!("{}:{}", take(&["func", "kernel"], "*"), take(&["slot"], "*"));
    let compare = take(&["compare"], "allclose");
    let (name, inline) = syntax::split_rule(&compare)?;
    rules.insert(&target, Rule::build(name, [inline, pairs].concat(), &["func", "slot", "compare"])?)
}
