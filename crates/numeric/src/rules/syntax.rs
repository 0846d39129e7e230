//! The text of a rule: `[FUNC[:SLOT]=]name[(key=value, ...)]`.

use argtape_abi::Slot;
use argtape_spelling::{folded, parse_fraction, suggestion};

use crate::{Error, Result};

/// Each rule's name, and the other names that it answers to.
pub(super) const NAMES: &[(&str, &[&str])] = &[
    ("auto", &["default"]),
    ("allclose", &["close"]),
    ("exact", &[]),
    ("ignore", &[]),
    ("ratio_allclose", &[]),
    ("ratio_reldiff", &[]),
    ("topk_pair_compare", &["topk_pair", "topk"]),
    ("mapped_pool_ratio_allclose", &["mapped_pool"]),
    ("cosine", &[]),
    ("rel_l2", &[]),
    ("error_distribution", &[]),
];

pub(super) fn rule_name(word: &str) -> Option<&'static str> {
    let word = folded(word);
    NAMES
        .iter()
        .find(|(name, others)| *name == word || others.contains(&word.as_str()))
        .map(|&(name, _)| name)
}

/// Splits off `FUNC:SLOT=` or `FUNC=`. Any other `=` belongs to a parameter.
pub(super) fn split_target(text: &str) -> (Option<&str>, &str) {
    let Some((head, rule)) = text.split_once('=') else { return (None, text) };
    let is_slot =
        |text: &str| text.trim_start().starts_with(|c: char| c.is_ascii_digit() || c == '*' || c == '-');
    // No parameter has a rule's name for its value.
    let is_rule = rule.trim_start().split(['(', ',', ':', ' ']).next().and_then(rule_name).is_some();
    let is_target = match head.trim().split_once(['(', ',', ':', ' ']) {
        Some((name, rest)) if rule_name(name).is_some() => is_slot(rest) || is_rule,
        _ => !head.contains(['(', ',']) && rule.trim_start().starts_with(char::is_alphabetic),
    };
    if is_target { (Some(head), rule) } else { (None, text) }
}

/// The name and the parameters. They may also follow a colon, a comma or a space, which need no
/// quotes in a shell.
pub(super) fn split_rule(text: &str) -> Result<(&str, Vec<(String, String)>)> {
    let text = text.trim();
    let wrong =
        || Error::Rule(format!("{text:?} is not a rule; write it as name or name(key=value, key=value)"));
    let (name, rest) = text.split_at(text.find(['(', ':', ',', ' ']).unwrap_or(text.len()));
    let rest = match rest.trim_start().strip_prefix('(') {
        Some(inner) => inner.strip_suffix(')').ok_or_else(wrong)?,
        None => rest.trim_start().trim_start_matches(':'),
    };
    let mut pairs = Vec::new();
    let separator = |c: char| c == ',' || c.is_whitespace();
    let mut rest = rest.trim_start_matches(separator);
    while !rest.is_empty() {
        let (key, after) = rest.split_once('=').ok_or_else(wrong)?;
        let after = after.trim_start();
        let end = if after.starts_with('[') {
            after.find(']').ok_or_else(wrong)? + 1
        } else {
            after.find(separator).unwrap_or(after.len())
        };
        pairs.push((key.to_owned(), after[..end].trim_matches(['"', '\'']).to_owned()));
        rest = after[end..].trim_start_matches(separator);
    }
    if name.contains('=') { Err(wrong()) } else { Ok((name, pairs)) }
}

/// The parameters given to a rule. Those that it never asks for are errors.
pub(super) struct Parameters {
    rule: &'static str,
    pairs: Vec<(String, String)>,
    asked: Vec<&'static str>,
}

impl Parameters {
    pub(super) fn new(rule: &'static str, pairs: Vec<(String, String)>) -> Result<Self> {
        let pairs: Vec<_> = pairs.into_iter().map(|(key, value)| (folded(&key), value)).collect();
        let mut seen = std::collections::HashSet::new();
        match pairs.iter().find(|(key, _)| !seen.insert(key.clone())) {
            Some((key, _)) => Err(Error::Rule(format!("{rule} is given {key:?} twice"))),
            None => Ok(Self { rule, pairs, asked: Vec::new() }),
        }
    }

    pub(super) fn read<T>(
        &mut self,
        key: &'static str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        self.asked.push(key);
        let Some((_, text)) = self.pairs.iter().find(|(given, _)| given == key) else { return Ok(None) };
        let wrong = || Error::Rule(format!("{key} of {} must be {expected}, not {text:?}", self.rule));
        parse(text.trim()).map(Some).ok_or_else(wrong)
    }

    pub(super) fn bounded(
        &mut self,
        key: &'static str,
        expected: &str,
        fits: fn(f64) -> bool,
    ) -> Result<Option<f64>> {
        self.read(key, expected, |text| parse_fraction(text).ok().filter(|&value| fits(value)))
    }

    pub(super) fn number(&mut self, key: &'static str) -> Result<Option<f64>> {
        self.read(key, "a number", |text| parse_fraction(text).ok())
    }

    pub(super) fn share(&mut self, key: &'static str, default: f64) -> Result<f64> {
        Ok(self
            .bounded(key, "a number from 0 to 1", |value| (0.0..=1.0).contains(&value))?
            .unwrap_or(default))
    }

    pub(super) fn positive(&mut self, key: &'static str, default: f64) -> Result<f64> {
        Ok(self.bounded(key, "a number above 0", |value| value > 0.0)?.unwrap_or(default))
    }

    pub(super) fn integer(&mut self, key: &'static str) -> Result<Option<i64>> {
        self.read(key, "a whole number", |text| text.parse().ok())
    }

    pub(super) fn boolean(&mut self, key: &'static str) -> Result<Option<bool>> {
        self.read(key, "true or false", |text| folded(text).parse().ok())
    }

    pub(super) fn slot(&mut self, key: &'static str) -> Result<Slot> {
        let slot = self.read(key, "the number of a slot", |text| text.parse().ok())?;
        slot.ok_or_else(|| {
            Error::Rule(format!("{} needs {key}=SLOT, the slot that holds the {key}", self.rule))
        })
    }

    pub(super) fn rows(&mut self, key: &'static str) -> Result<Option<Vec<u64>>> {
        self.read(key, "a list of rows such as [0, 3]", |text| {
            let rows = text.trim_matches(['[', ']']).split(',').map(|row| row.trim().parse().ok());
            Some(rows.collect::<Option<std::collections::BTreeSet<u64>>>()?.into_iter().collect())
        })
    }

    /// Every parameter as `key=value`. An unknown one may also be a misspelling of a key in `beside`.
    pub(super) fn finish(self, beside: &[&str]) -> Result<Vec<String>> {
        match self.pairs.iter().find(|(key, _)| !self.asked.contains(&key.as_str())) {
            Some((key, _)) => Err(Error::Rule(format!(
                "{} has no parameter {key:?}; {}",
                self.rule,
                suggestion(key, self.asked.iter().chain(beside).copied())
            ))),
            None => Ok(self.pairs.iter().map(|(key, value)| format!("{key}={}", value.trim())).collect()),
        }
    }
}
