//! Which comparison rule holds for which kernel and slot.

mod file;
mod rule;
mod syntax;

use std::fmt;

use argtape_abi::{FuncId, Slot};

pub use rule::Rule;
pub(crate) use rule::{Kind, NanPolicy, ValidRows};

use crate::{Error, Result};

/// A rule for everything, and others for single kernels and slots.
///
/// The most specific entry holds: kernel and slot, then one of them, then the overall one. Among
/// equals `ignore` holds, then a kernel's over a slot's, then the later.
///
/// ```
/// use argtape_abi::{FuncId, Slot};
/// use argtape_numeric::Rules;
///
/// let mut rules = Rules::default();
/// rules.add("softmax:2=ratio_allclose(atol=1e-4, rtol=1/128)")?;
/// rules.ignore("3:0")?;
/// assert!(rules.rule_for([(FuncId::new(3).unwrap(), None)], Slot::default()).is_ignore());
/// # Ok::<(), argtape_numeric::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Rules {
    rtol: Option<f64>,
    atol: Option<f64>,
    entries: Vec<(Target, Rule)>,
}

#[derive(Debug, Clone, PartialEq, Default)]
struct Target {
    /// A func id or a name.
    kernel: Option<String>,
    argument: Argument,
}

#[derive(Debug, Clone, PartialEq, Default)]
enum Argument {
    #[default]
    Any,
    Slot(Slot),
    Named(String),
}

impl Target {
    /// Reads `KERNEL:SLOT` or `KERNEL`, where `*` is any.
    fn parse(text: &str) -> Result<Self> {
        let split = text.rsplit_once(':').filter(|(kernel, _)| !kernel.ends_with(':'));
        let (kernel, argument) = split.unwrap_or((text, "*"));
        let wrong = |why: &dyn fmt::Display| Error::Rule(format!("{text:?} is not FUNC:SLOT: {why}"));
        let argument = match argument.trim() {
            "*" => Argument::Any,
            name if name.starts_with(|first: char| first.is_alphabetic() || first == '_') => {
                Argument::Named(name.into())
            }
            number => Argument::Slot(number.parse().map_err(|error| wrong(&error))?),
        };
        match kernel.trim() {
            "" => Err(wrong(&"the kernel is missing; write * for any")),
            "*" => Ok(Self { kernel: None, argument }),
            kernel => Ok(Self { kernel: Some(kernel.into()), argument }),
        }
    }
}

impl From<Rule> for Rules {
    fn from(rule: Rule) -> Self {
        Self { entries: vec![(Target::default(), rule)], ..Self::default() }
    }
}

impl Rules {
    /// Sets the tolerances of every rule that has none of its own. `None` leaves one as it is.
    ///
    /// With a tolerance set, what no entry covers is judged by `allclose` in place of `auto`.
    pub fn set_tolerance(&mut self, rtol: Option<f64>, atol: Option<f64>) -> Result<()> {
        self.rtol = rtol.map(|rtol| rule::tolerance("rtol", rtol)).transpose()?.or(self.rtol);
        self.atol = atol.map(|atol| rule::tolerance("atol", atol)).transpose()?.or(self.atol);
        Ok(())
    }

    /// Adds `RULE` for everything, `FUNC=RULE` for a kernel or `FUNC:SLOT=RULE` for one of its slots.
    pub fn add(&mut self, text: &str) -> Result<()> {
        let (target, rule) = syntax::split_target(text);
        self.insert(target.unwrap_or("*"), rule.parse()?)
    }

    /// Adds a rule for `FUNC:SLOT` or `FUNC`. Each is a number or a name, and `*` is any.
    pub fn insert(&mut self, target: &str, rule: Rule) -> Result<()> {
        self.entries.push((Target::parse(target)?, rule));
        Ok(())
    }

    /// Leaves `FUNC:SLOT` out of every comparison.
    pub fn ignore(&mut self, target: &str) -> Result<()> {
        // A bare number could be meant as a slot, and would hide a whole kernel.
        if !target.replace("::", "").contains(':') {
            return Err(Error::Rule(format!(
                "{target:?} is not FUNC:SLOT; write * for any kernel or any slot"
            )));
        }
        self.insert(target, Rule::ignore())
    }

    /// The rule for `slot` of a task that runs these kernels, each an id and perhaps a name, and whose arguments
    /// have no names.
    pub fn rule_for<'a>(
        &self,
        kernels: impl IntoIterator<Item = (FuncId, Option<&'a str>)>,
        slot: Slot,
    ) -> Rule {
        let kernels: Vec<_> = kernels.into_iter().collect();
        let runs = |wanted: &str| match wanted.parse::<FuncId>() {
            Ok(wanted) => kernels.iter().any(|&(id, _)| id == wanted),
            Err(_) => {
                kernels.iter().filter_map(|&(_, name)| name).any(|name| name.eq_ignore_ascii_case(wanted))
            }
        };
        self.rule_where(runs, slot, |_| false)
    }

    /// For each entry, the kernel and the name of an argument that it gives, as they were written.
    pub fn names(&self) -> impl Iterator<Item = (Option<&str>, Option<&str>)> {
        self.entries.iter().map(|(target, _)| match &target.argument {
            Argument::Named(name) => (target.kernel.as_deref(), Some(name.as_str())),
            Argument::Any | Argument::Slot(_) => (target.kernel.as_deref(), None),
        })
    }

    /// The rule for `slot` of a task. Of [`Rules::names`], `runs` tells whether the task runs a kernel, and
    /// `is_named` whether the slot has a name.
    pub fn rule_where(
        &self,
        runs: impl Fn(&str) -> bool,
        slot: Slot,
        is_named: impl Fn(&str) -> bool,
    ) -> Rule {
        let is_the_slot = |argument: &Argument| match argument {
            Argument::Any => true,
            Argument::Slot(wanted) => *wanted == slot,
            Argument::Named(name) => is_named(name),
        };
        let holds =
            |target: &Target| target.kernel.as_deref().is_none_or(&runs) && is_the_slot(&target.argument);
        let entries = self.entries.iter().filter(|(target, _)| holds(target));
        let best = entries.max_by_key(|(target, rule)| {
            let kernel = target.kernel.is_some();
            let slot = target.argument != Argument::Any;
            (u8::from(kernel) + u8::from(slot), rule.is_ignore(), kernel)
        });
        let mut rule = match best {
            Some((_, rule)) => rule.clone(),
            None if self.rtol.or(self.atol).is_some() => Rule::close(),
            None => Rule::default(),
        };
        rule.rtol = rule.rtol.or(self.rtol);
        rule.atol = rule.atol.or(self.atol);
        rule
    }
}
