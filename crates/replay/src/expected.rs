//! What an output should hold, and how a result compares with it.

use argtape_analysis::Difference;
use argtape_format::{Digest, Fingerprint, Payload, Record, Run};
use argtape_numeric::{Array, Rule, Stats, compare};

use crate::Result;
use crate::case::{Operand, read_into};
use crate::report::{Basis, Ruling, Verdict};

#[derive(Debug, Clone)]
pub(crate) enum Expected {
    /// The result has these very bytes, as their hash shows.
    Same,
    Values(Array),
    Fingerprint(Fingerprint),
    /// Why there is nothing to compare to.
    Nothing(String),
}

impl Expected {
    /// What `record` holds. With the `result` given, a payload that has its hash is not read.
    pub fn of(run: &Run, record: Option<&Record>, output: &Operand, result: Option<&[u8]>) -> Result<Self> {
        let tensor = record.and_then(Record::tensor);
        if tensor.is_some_and(|it| {
            (it.view.dtype(), it.view.numel()) != (output.view.dtype(), output.view.numel())
        }) {
            return Ok(Self::Nothing("the record to judge it by has another dtype or size".into()));
        }
        let payload = tensor.map(|tensor| &tensor.payload);
        if payload
            .and_then(Payload::digest)
            .zip(result)
            .is_some_and(|(digest, result)| digest == Digest::of(result))
        {
            return Ok(Self::Same);
        }
        let mut bytes = match payload {
            Some(Payload::Fingerprint(fingerprint)) => return Ok(Self::Fingerprint(*fingerprint)),
            _ => vec![0; output.view.bytes() as usize],
        };
        Ok(match read_into(run, record, &mut bytes)? {
            Ok(()) if result == Some(&bytes) => Self::Same,
            Ok(()) => Self::Values(output.array(bytes)?),
            Err(why) => Self::Nothing(why),
        })
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        if let Self::Values(array) = self { Some(array.bytes()) } else { None }
    }

    /// `other` is the tensor in the rule's other slot.
    pub fn rule_on(&self, output: &Operand, rule: &Rule, actual: &Array, other: Option<&Array>) -> Ruling {
        self.rule_on_as(Basis::Trusted, output, rule, actual, other)
    }

    /// As [`Expected::rule_on`], in words that suit `basis`.
    pub fn rule_on_as(
        &self,
        basis: Basis,
        output: &Operand,
        rule: &Rule,
        actual: &Array,
        other: Option<&Array>,
    ) -> Ruling {
        let slot = output.slot;
        let unchecked = |why: &dyn std::fmt::Display| {
            Ruling::new(Verdict::Unchecked, Some(slot), format!("slot {slot} could not be compared: {why}"))
        };
        let expected = match self {
            Self::Nothing(why) => return unchecked(why),
            Self::Fingerprint(print) if print.digest != Digest::of(actual.bytes()) => {
                return match contradiction(print, rule, actual) {
                    Some(how) => Ruling::new(
                        Verdict::Differs,
                        Some(slot),
                        format!("slot {slot} does not fit its fingerprint: {how}"),
                    ),
                    None => unchecked(
                        &"its hash differs from its fingerprint's, which cannot tell by how much; --exact makes that a finding",
                    ),
                };
            }
            Self::Same | Self::Fingerprint(_) => actual,
            Self::Values(expected) => expected,
        };
        let comparison = match compare(rule, actual, expected, other) {
            Ok(comparison) if comparison.is_exact() => return Ruling::EXACT,
            Ok(comparison) => comparison,
            Err(error) => return unchecked(&error),
        };
        let verdict = if comparison.passed { Verdict::Close } else { Verdict::Differs };
        let mut ruling =
            Ruling::new(verdict, Some(slot), format!("slot {slot}: {}", comparison.text_with(basis.word())));
        if !comparison.passed {
            // Patterns are looked for in bytes, so only between tensors of one dtype.
            let [ours, theirs] = [actual, expected]
                .map(|it| if actual.dtype() == expected.dtype() { it.bytes() } else { &[] });
            ruling.difference =
                Some(Difference::of(comparison, actual.dtype(), actual.shape(), ours, theirs, None).into());
        }
        ruling
    }
}

/// How a result whose hash is not the fingerprint's is certain to break the rule.
fn contradiction(print: &Fingerprint, rule: &Rule, actual: &Array) -> Option<String> {
    let stats = Stats::of(actual.dtype(), actual.bytes());
    if rule.is_exact() || !actual.dtype().is_float() && rule.is_auto() {
        return Some("the hash differs".into());
    }
    if !rule.passes_equal_bytes() || rule.other_slot().is_some() {
        return None;
    }
    if (stats.nan(), stats.inf()) != (print.nan, print.inf) {
        return Some(format!(
            "it has {} NaN and {} Inf, not {} and {}",
            stats.nan(),
            stats.inf(),
            print.nan,
            print.inf
        ));
    }
    let (ours, theirs) = stats.range().zip(print.range)?;
    let [low, high] = [ours, theirs].map(|(min, max)| Array::from_f64(actual.dtype(), &[2], [min, max]).ok());
    let apart = !compare(rule, &low?, &high?, None).ok()?.passed;
    apart.then(|| format!("it ranges from {} to {}, not from {} to {}", ours.0, ours.1, theirs.0, theirs.1))
}

/// Copies the elements that `pick` takes from `from`.
pub(crate) fn patch(bytes: &mut [u8], from: &[u8], size: usize, pick: impl Fn(usize) -> bool) {
    for (_, (to, from)) in
        bytes.chunks_mut(size).zip(from.chunks(size)).enumerate().filter(|&(at, _)| pick(at))
    {
        to.copy_from_slice(from);
    }
}
