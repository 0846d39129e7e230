//! What built the kernels of two runs. A bad compiler release looks just like a bad kernel.

use std::collections::BTreeSet;
use std::fmt;

use argtape_abi::FuncId;
use argtape_model::{Build, Meta};
use serde::Serialize;

/// One way in which two runs' kernels or toolchains differ.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BuildDifference {
    /// The kernel; `None` for a pin.
    pub func: Option<FuncId>,
    /// The kernel's name.
    pub kernel: Option<String>,
    /// `hash`, `compiler`, `compiler version`, `flags`, or the name of a pin.
    pub what: String,
    /// The value in the first run.
    pub a: Option<String>,
    /// The value in the second.
    pub b: Option<String>,
    /// The values are a command or its flags, which can hold paths and secrets.
    #[serde(skip)]
    private: bool,
}

impl BuildDifference {
    /// All differences between two runs. What only one of them tells of a kernel is none.
    pub(crate) fn between(a: &Meta, b: &Meta) -> Vec<Self> {
        let shared = a.kernels.iter().filter_map(|(&func, ours)| Some((func, ours, b.kernels.get(&func)?)));
        let mut differences: Vec<Self> = shared
            .flat_map(|(func, ours, theirs)| {
                Self::of_kernel(func, ours.name.as_deref(), &ours.build, &theirs.build)
            })
            .collect();
        for name in a.pins.keys().chain(b.pins.keys()).collect::<BTreeSet<_>>() {
            let a = a.pins.get(name).cloned();
            let b = b.pins.get(name).cloned();
            if a != b {
                differences.push(Self { func: None, kernel: None, what: name.clone(), a, b, private: false });
            }
        }
        differences
    }

    /// In words that can be sent to others.
    pub(crate) fn for_others(&self) -> String {
        if self.private { self.subject() } else { self.to_string() }
    }

    fn subject(&self) -> String {
        match (self.func, &self.kernel) {
            (Some(func), Some(name)) => format!("{name} (func {func}) differs in its {}", self.what),
            (Some(func), None) => format!("func {func} differs in its {}", self.what),
            (None, _) => format!("the pin {} differs", self.what),
        }
    }

    /// The differences between two builds of one kernel.
    pub fn of_kernel(func: FuncId, name: Option<&str>, a: &Build, b: &Build) -> Vec<Self> {
        let parts = [
            ("hash", &a.hash, &b.hash, false),
            ("compiler", &a.compiler, &b.compiler, true),
            ("compiler version", &a.version, &b.version, false),
            ("flags", &a.flags, &b.flags, true),
        ];
        let differing = parts.into_iter().filter(|(_, a, b, _)| a.is_some() && b.is_some() && a != b);
        let kernel = name.map(str::to_owned);
        differing
            .map(|(what, a, b, private)| Self {
                private,
                func: Some(func),
                kernel: kernel.clone(),
                what: what.into(),
                a: a.clone(),
                b: b.clone(),
            })
            .collect()
    }
}

impl fmt::Display for BuildDifference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown =
            |value: &Option<String>| value.as_ref().map_or("none".into(), |value| format!("\"{value}\""));
        write!(f, "{}: {} against {}", self.subject(), shown(&self.a), shown(&self.b))
    }
}
