//! One comparison rule and its parameters.

use std::fmt;
use std::str::FromStr;

use argtape_abi::{DType, Slot};
use argtape_spelling::{folded, suggestion};

use super::syntax::{self, Parameters};
use crate::{Error, Result, Rounding};

const DEFAULT_TOLERANCE: f64 = 1e-5;

/// How one tensor is judged against another. It reads and prints as `name(key=value, ...)`.
///
/// The default is `auto`, which tells rounding from a fault and needs no tolerance. `docs/reference/comparing.md` has
/// every rule.
///
/// ```
/// let rule: argtape_numeric::Rule = "ratio_allclose(rtol=1/128)".parse()?;
/// assert_eq!(rule.to_string(), "ratio_allclose(rtol=0.0078125, atol=1e-5)");
/// # Ok::<(), argtape_numeric::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Rule {
    pub(crate) kind: Kind,
    pub(crate) rtol: Option<f64>,
    pub(crate) atol: Option<f64>,
    pub(crate) valid: Option<ValidRows>,
    pub(crate) max_show: usize,
    /// The name, and the parameters as they were given.
    name: &'static str,
    given: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Kind {
    Auto(Rounding),
    Ignore,
    Exact,
    Allclose {
        nan: NanPolicy,
        integers: bool,
    },
    RatioAllclose {
        max_error_ratio: f64,
    },
    RatioReldiff {
        diff_thd: f64,
        pct_thd: f64,
        max_diff_hd: f64,
    },
    TopK {
        scores: Slot,
        dim: i64,
        descending: bool,
    },
    MappedPool {
        mapping: Slot,
        leading_rank_axis: bool,
        max_error_ratio: f64,
    },
    /// `rows` is sorted.
    Cosine {
        min_cosine: f64,
        max_rel_l2: f64,
        rows: Option<Vec<u64>>,
    },
    Distribution {
        always_pass: bool,
    },
}

/// Which NaNs pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NanPolicy {
    SameBits,
    Equal,
    Fail,
    IgnoreExpected,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ValidRows {
    pub(crate) rows: i64,
    pub(crate) axis: i64,
    pub(crate) zero_tail: bool,
}

pub(super) fn tolerance(key: &str, value: f64) -> Result<f64> {
    if value >= 0.0 && value.is_finite() {
        return Ok(value);
    }
    Err(Error::Rule(format!("{key} must be a finite number, zero or more, not {value}")))
}

impl Default for Rule {
    fn default() -> Self {
        Self::plain("auto", Kind::Auto(Rounding::default()))
    }
}

impl Rule {
    fn plain(name: &'static str, kind: Kind) -> Self {
        Self { kind, rtol: None, atol: None, valid: None, max_show: 10, name, given: Vec::new() }
    }

    /// `|actual - expected| <= atol + rtol * |expected|`. Integers must be equal, and equal bits pass, NaN too.
    pub fn allclose(rtol: f64, atol: f64) -> Result<Self> {
        Ok(Self {
            rtol: Some(tolerance("rtol", rtol)?),
            atol: Some(tolerance("atol", atol)?),
            ..Self::close()
        })
    }

    /// `allclose` with no tolerances of its own.
    pub(super) fn close() -> Self {
        Self::plain("allclose", Kind::Allclose { nan: NanPolicy::SameBits, integers: false })
    }

    /// Whether this is `auto`.
    pub fn is_auto(&self) -> bool {
        matches!(self.kind, Kind::Auto(_))
    }

    /// The same rule, for a tensor that was computed as `rounding` says. Only `auto` takes notice.
    #[must_use]
    pub fn given(mut self, rounding: Rounding) -> Self {
        if let Kind::Auto(known) = &mut self.kind {
            *known = rounding;
        }
        self
    }

    /// The same rule, for tensors that had these dtypes before they were widened to a common one.
    #[must_use]
    pub fn between(mut self, one: DType, other: DType) -> Self {
        if let Kind::Auto(known) = &mut self.kind {
            *known = known.between(one, other);
        }
        self
    }

    /// Every bit must be equal.
    pub fn exact() -> Self {
        Self::plain("exact", Kind::Exact)
    }

    /// Anything passes.
    pub fn ignore() -> Self {
        Self::plain("ignore", Kind::Ignore)
    }

    /// Whether anything passes.
    pub fn is_ignore(&self) -> bool {
        self.kind == Kind::Ignore
    }

    /// Whether any difference of bits fails, so that unequal hashes are a verdict.
    pub fn is_exact(&self) -> bool {
        self.kind == Kind::Exact && self.valid.is_none()
    }

    /// Whether a tensor always passes against itself, so that equal hashes are a verdict. Under the
    /// ratio rules, for one, a NaN fails even when both sides have it.
    pub fn passes_equal_bytes(&self) -> bool {
        self.valid.is_none()
            && match self.kind {
                Kind::Auto(_) | Kind::Ignore | Kind::Exact | Kind::TopK { .. } => true,
                Kind::Allclose { nan, .. } => nan != NanPolicy::Fail,
                Kind::Distribution { always_pass } => always_pass,
                _ => false,
            }
    }

    /// The other slot of the task that the rule reads: a top-k's scores, or a pool's list of rows.
    ///
    /// Give [`Comparator::new`](crate::Comparator::new) the actual side's tensor: as it was after the
    /// task if the task writes it, else as it was before.
    pub fn other_slot(&self) -> Option<Slot> {
        match self.kind {
            Kind::TopK { scores: slot, .. } | Kind::MappedPool { mapping: slot, .. } => Some(slot),
            _ => None,
        }
    }

    /// `(rtol, atol)`.
    pub(crate) fn tolerances(&self) -> (f64, f64) {
        (self.rtol.unwrap_or(DEFAULT_TOLERANCE), self.atol.unwrap_or(DEFAULT_TOLERANCE))
    }

    fn has_tolerances(&self) -> bool {
        matches!(self.kind, Kind::Allclose { .. } | Kind::RatioAllclose { .. } | Kind::MappedPool { .. })
    }

    /// `beside` are the keys that may stand among the parameters, for messages.
    pub(super) fn build(name: &str, pairs: Vec<(String, String)>, beside: &[&str]) -> Result<Self> {
        let Some(name) = syntax::rule_name(name) else {
            let names = syntax::NAMES.iter().map(|&(name, _)| name);
            return Err(Error::Rule(format!("unknown rule {name:?}; {}", suggestion(name, names))));
        };
        let mut given = Parameters::new(name, pairs)?;
        let mut rule = Self::plain(name, Self::read_kind(name, &mut given)?);
        if rule.has_tolerances() {
            rule.rtol = given.number("rtol")?.map(|rtol| tolerance("rtol", rtol)).transpose()?;
            rule.atol = given.number("atol")?.map(|atol| tolerance("atol", atol)).transpose()?;
        }
        if !matches!(rule.kind, Kind::Ignore | Kind::TopK { .. } | Kind::MappedPool { .. }) {
            let rows = given.integer("valid_rows")?;
            let axis = given.integer("valid_axis")?.unwrap_or(0);
            let zero_tail = given.boolean("zero_tail")?.unwrap_or(false);
            rule.valid = rows.map(|rows| ValidRows { rows, axis, zero_tail });
        }
        let max_show = given.read("max_show", "a whole number from 0 to 1000", |text| {
            text.parse().ok().filter(|&count: &usize| count <= 1000)
        });
        rule.max_show = max_show?.unwrap_or(rule.max_show);
        rule.given = given.finish(beside)?;
        Ok(rule)
    }

    fn read_kind(name: &str, given: &mut Parameters) -> Result<Kind> {
        Ok(match name {
            "auto" => Kind::Auto(Rounding::default()),
            "ignore" => Kind::Ignore,
            "exact" => Kind::Exact,
            "ratio_allclose" => {
                Kind::RatioAllclose { max_error_ratio: given.share("max_error_ratio", 0.005)? }
            }
            "ratio_reldiff" => Kind::RatioReldiff {
                diff_thd: given.positive("diff_thd", 0.01)?,
                pct_thd: given.share("pct_thd", 0.05)?,
                max_diff_hd: given.positive("max_diff_hd", f64::INFINITY)?,
            },
            "topk_pair_compare" => Kind::TopK {
                scores: given.slot("scores")?,
                dim: given.integer("dim")?.unwrap_or(-1),
                descending: given.boolean("descending")?.unwrap_or(true),
            },
            "mapped_pool_ratio_allclose" => Kind::MappedPool {
                mapping: given.slot("mapping")?,
                leading_rank_axis: given.boolean("leading_rank_axis")?.unwrap_or(false),
                max_error_ratio: given.share("max_error_ratio", 0.005)?,
            },
            "cosine" | "rel_l2" => Kind::Cosine {
                min_cosine: given
                    .bounded("min_cosine", "a number from -1 to 1", |value| value.abs() <= 1.0)?
                    .unwrap_or(if name == "cosine" { 0.99 } else { -1.0 }),
                max_rel_l2: given.bounded("max_rel_l2", "zero or more", |value| value >= 0.0)?.unwrap_or(0.1),
                rows: given.rows("rows")?,
            },
            "error_distribution" => {
                Kind::Distribution { always_pass: given.boolean("always_pass")?.unwrap_or(true) }
            }
            _ => {
                let nan =
                    given.read("nan", "same_bits, equal, fail or ignore_expected", |text| {
                        match folded(text).as_str() {
                            "same_bits" => Some(NanPolicy::SameBits),
                            "equal" => Some(NanPolicy::Equal),
                            "fail" => Some(NanPolicy::Fail),
                            "ignore_expected" => Some(NanPolicy::IgnoreExpected),
                            _ => None,
                        }
                    })?;
                let integers = given.boolean("integers")?.unwrap_or(false);
                Kind::Allclose { nan: nan.unwrap_or(NanPolicy::SameBits), integers }
            }
        })
    }
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, pairs) = syntax::split_rule(text)?;
        Self::build(name, pairs, &[])
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parameters = self.given.clone();
        parameters.retain(|pair| !pair.starts_with("rtol=") && !pair.starts_with("atol="));
        if self.has_tolerances() {
            let (rtol, atol) = self.tolerances();
            parameters.insert(0, format!("rtol={rtol:?}, atol={atol:?}"));
        }
        if parameters.is_empty() {
            return f.write_str(self.name);
        }
        write!(f, "{}({})", self.name, parameters.join(", "))
    }
}

impl serde::Serialize for Rule {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
