//! The verdict of a comparison.

use std::fmt;

use serde::{Serialize, Serializer};

use super::repeats::repeats;
use super::span::Pair;
use super::tally::Tally;
use super::zones::axis_of;
use crate::rules::Kind;
use crate::{Deviation, Number, Rule, position};

/// How two tensors compare under a rule. It prints as one line.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The verdict. Some rules pass with a few wrong values, or fail with none.
    pub passed: bool,
    /// The rule.
    pub rule: Rule,
    /// The number of values in the tensor.
    pub elements: u64,
    /// Those whose bits differ, wrong or not.
    pub different: u64,
    /// Those that fail the rule's test. Under a rule on rows, every value of a row that fails.
    pub wrong: u64,
    /// How many may be wrong under the rule.
    pub allowed: u64,
    /// Wrong values with a NaN or an infinity on either side.
    pub non_finite: u64,
    /// The first wrong value. Under a rule on rows, the worst of the first row that fails.
    pub first: Option<Mismatch>,
    /// The first few wrong values: ten, or the rule's `max_show`.
    pub mismatches: Vec<Mismatch>,
    /// The finite pair with the largest [`Mismatch::abs`], wrong or not; `None` if all are equal.
    pub max_abs: Option<Mismatch>,
    /// The same for [`Mismatch::rel`], leaving out pairs whose expected value is zero.
    pub max_rel: Option<Mismatch>,
    /// The same for [`Mismatch::ulp`].
    pub max_ulp: Option<Mismatch>,
    /// Under `auto`, how far apart the values are that do not stand out.
    #[serde(skip)]
    pub deviation: Deviation,
    /// Why it failed, where the count of wrong values does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What else the rule measures, by name, such as `cosine` and `rel_l2`.
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "metrics")]
    pub metrics: Vec<(String, f64)>,
}

/// The two values at one place. It prints as `[3, 5] is 0.25, expected 0.5`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Mismatch {
    /// The flat index.
    pub index: u64,
    /// The coordinates.
    pub position: Vec<u64>,
    /// The value that is judged.
    pub actual: Number,
    /// The value that it is judged by.
    pub expected: Number,
    /// `|actual - expected|`.
    #[serde(serialize_with = "number")]
    pub abs: f64,
    /// `|actual - expected| / |expected|`.
    #[serde(serialize_with = "number")]
    pub rel: f64,
    /// The distance in steps of the dtype; `None` unless both are finite.
    pub ulp: Option<u64>,
}

fn number<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    Number::from(*value).serialize(serializer)
}

fn metrics<S: Serializer>(metrics: &[(String, f64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(metrics.iter().map(|(name, value)| (name, Number::from(*value))))
}

impl Mismatch {
    fn new(shape: &[u64], Pair { index, actual, expected }: Pair) -> Self {
        let a = actual.to_f64();
        let e = expected.to_f64();
        let steps = actual.ordinal().abs_diff(expected.ordinal()) as u64;
        let abs = if actual.dtype().is_float() { (a - e).abs() } else { steps as f64 };
        let rel = if abs == 0.0 { 0.0 } else { abs / e.abs() };
        let ulp = (a.is_finite() && e.is_finite()).then_some(steps);
        Self { index, position: position(shape, index), actual, expected, abs, rel, ulp }
    }
}

impl Comparison {
    /// `failure` is why the rule fails whatever the values are.
    pub(super) fn new(rule: &Rule, shape: &[u64], failure: Option<&str>, mut tally: Tally) -> Self {
        let elements: u64 = shape.iter().product();
        let budget = |share: f64| (share * tally.judged as f64).round_ties_even() as u64;
        let mut allowed = 0;
        let mut reason = None;
        let mut metrics = Vec::new();
        match rule.kind {
            Kind::RatioAllclose { max_error_ratio } | Kind::MappedPool { max_error_ratio, .. } => {
                allowed = budget(max_error_ratio);
            }
            Kind::RatioReldiff { pct_thd, max_diff_hd, .. } => {
                allowed = budget(pct_thd);
                let worst = tally.worst_score;
                metrics.push(("max_reldiff".into(), worst.into()));
                if f64::from(worst) >= max_diff_hd {
                    reason = Some(format!("a relative difference of {worst} reaches max_diff_hd"));
                }
            }
            Kind::TopK { dim, .. } if tally.wrong == 0 => reason = judge_repeats(&mut tally, shape, dim),
            Kind::Cosine { .. } => (reason, metrics) = judge_rows(&mut tally),
            Kind::Distribution { always_pass } => {
                let distribution = tally.distribution.take().unwrap_or_default();
                metrics = distribution.metrics();
                if !always_pass && let Some(pair) = distribution.first_non_finite {
                    tally.wrong += distribution.non_finite;
                    tally.non_finite += distribution.non_finite;
                    tally.list(pair);
                }
            }
            _ => {}
        }
        if tally.seen != elements {
            reason = Some(format!("{} of {elements} elements were compared", tally.seen));
        } else if let Some(failure) = failure {
            reason = Some(failure.to_owned());
        } else if tally.wrong_outside > 0 {
            reason = Some(match rule.kind {
                Kind::MappedPool { .. } => {
                    format!("rows that the mapping does not list differ in {} places", tally.wrong_outside)
                }
                _ => format!("the tail past valid_rows is not zero in {} places", tally.wrong_outside),
            });
        } else if allowed > 0 && tally.non_finite > 0 {
            reason = Some("the rule allows no NaN or Inf".to_owned());
        }

        let describe = |pair| Mismatch::new(shape, pair);
        let [max_abs, max_rel, max_ulp] = tally.peaks.map(|peak| peak.map(|(_, pair)| describe(pair)));
        Self {
            passed: reason.is_none() && tally.wrong <= allowed,
            rule: rule.clone(),
            elements,
            different: tally.different,
            wrong: tally.wrong,
            allowed,
            non_finite: tally.non_finite,
            first: tally.first.first().copied().map(describe),
            mismatches: tally.first.iter().take(rule.max_show).copied().map(describe).collect(),
            max_abs,
            max_rel,
            max_ulp,
            deviation: tally.deviation,
            reason,
            metrics,
        }
    }

    /// Whether it passed with every bit equal.
    pub fn is_exact(&self) -> bool {
        self.passed && self.different == 0
    }
}

fn judge_repeats(tally: &mut Tally, shape: &[u64], dim: i64) -> Option<String> {
    let axis = axis_of(shape, "dim", dim).ok()?;
    let repeats = repeats(std::mem::take(&mut tally.indices), shape, axis);
    tally.wrong += repeats.len() as u64;
    for pair in repeats {
        tally.list(pair);
    }
    Some(format!("the index {} is repeated in its row", tally.first.first()?.actual))
}

fn judge_rows(tally: &mut Tally) -> (Option<String>, Vec<(String, f64)>) {
    tally.rows.close();
    tally.wrong += tally.rows.failed_values;
    let metrics = match tally.rows.extremes {
        Some((cosine, rel_l2)) => vec![("cosine".into(), cosine), ("rel_l2".into(), rel_l2)],
        None => Vec::new(),
    };
    let Some((index, row)) = tally.rows.first_failed else { return (None, metrics) };
    tally.list(row.worst.1);
    let [cosine, rel_l2] = [row.norms.cosine(), row.norms.rel_l2()].map(Number::from);
    let failed = tally.rows.failed;
    let rows = tally.rows.judged;
    let reason = format!(
        "{failed} of {rows} rows fail, first row {index} with cosine {cosine:.6} and rel_l2 {rel_l2:.6}"
    );
    (Some(reason), metrics)
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe(f, "expected")
    }
}

impl Mismatch {
    fn describe(&self, f: &mut fmt::Formatter<'_>, other: &str) -> fmt::Result {
        let Self { actual, expected, .. } = self;
        match self.position.as_slice() {
            [] => write!(f, "the value is {actual}, {other} {expected}")?,
            position => write!(f, "{position:?} is {actual}, {other} {expected}")?,
        }
        if actual != expected && actual.to_f64().is_nan() && expected.to_f64().is_nan() {
            write!(f, " (bits {:#x} and {:#x})", actual.bits(), expected.bits())?;
        }
        Ok(())
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe(f, "expected")
    }
}

impl Comparison {
    /// Its line, with another word for "expected", which is kept for a side that is trusted.
    pub fn text_with(&self, other: &str) -> String {
        fmt::from_fn(|f| self.describe(f, other)).to_string()
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>, other: &str) -> fmt::Result {
        let Self { elements, different, wrong, allowed, .. } = self;
        match &self.reason {
            Some(reason) => f.write_str(reason)?,
            None if *wrong > 0 => write!(f, "{wrong} of {elements} elements wrong")?,
            None if *different > 0 && self.rule.is_auto() => {
                write!(f, "{different} of {elements} elements differ, by rounding only")?
            }
            None if *different > 0 => {
                write!(f, "{different} of {elements} elements differ, within {}", self.rule)?
            }
            None => f.write_str("equal, bit for bit")?,
        }
        if *allowed > 0 && *wrong > 0 && self.reason.is_none() {
            write!(f, " ({allowed} allowed)")?;
        }
        if let Some(first) = &self.first {
            f.write_str("; first: ")?;
            first.describe(f, other)?;
        }
        if let Some(peak) = &self.max_abs {
            write!(f, "; largest error {:.3} at {:?}", Number::from(peak.abs), peak.position)?;
        }
        if matches!(self.rule.kind, Kind::Distribution { .. }) {
            for (name, value) in &self.metrics {
                write!(f, "; {name} {:.6}", Number::from(*value))?;
            }
        }
        Ok(())
    }
}
