//! What an output should hold, and how a result compares with it.

use argtape_abi::Slot;
use argtape_model::{Digest, Fingerprint, Payload, Record, Run};
use argtape_numeric::{Array, Rule, Stats, compare};
use argtape_render::Difference;
use argtape_render::reason::replay::{Basis, FingerprintMismatch, Ground, Lack};

use crate::Result;
use crate::operand::Operand;
use crate::payloads::read_into;
use crate::ruling::{Ruling, Verdict};

#[derive(Debug, Clone)]
pub(crate) enum Expected {
    /// The result has these very bytes, as their hash shows.
    Same,
    Values(Array),
    Fingerprint(Fingerprint),
    /// Why there is nothing to compare to.
    Nothing(Lack),
}

impl Expected {
    /// What `record` holds. With the `result` given, a payload that has its hash is not read.
    pub fn of(run: &Run, record: Option<&Record>, output: &Operand, result: Option<&[u8]>) -> Result<Self> {
        let tensor = record.and_then(Record::tensor);
        if tensor.is_some_and(|it| {
            (it.view.dtype(), it.view.numel()) != (output.view.dtype(), output.view.numel())
        }) {
            return Ok(Self::Nothing(Lack::OtherTensor));
        }
        let payload = tensor.map(|tensor| &tensor.payload);
        if let Some(result) = result
            && let Some(digest) = payload.and_then(Payload::digest)
            && digest == Digest::of(result)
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

    /// See [`compare_values`].
    pub fn rule_on(
        &self,
        basis: Basis,
        slot: Slot,
        rule: &Rule,
        actual: &Array,
        other: Option<&Array>,
    ) -> Ruling {
        let expected = match self {
            Self::Nothing(lack) => return Ruling::not_compared(slot, lack.clone()),
            Self::Fingerprint(print) if print.digest != Digest::of(actual.bytes()) => {
                return match contradiction(print, rule, actual) {
                    Some(how) => Ruling::differs(slot, Ground::BreaksFingerprint { slot, how }),
                    None => Ruling::not_compared(slot, Lack::OnlyHash),
                };
            }
            Self::Same | Self::Fingerprint(_) => actual,
            Self::Values(expected) => expected,
        };
        compare_values(basis, slot, rule, [actual, expected], other)
    }
}

/// The ruling on `slot`, in words that suit `basis`. `other` is the tensor in the rule's other slot.
pub(crate) fn compare_values(
    basis: Basis,
    slot: Slot,
    rule: &Rule,
    [actual, expected]: [&Array; 2],
    other: Option<&Array>,
) -> Ruling {
    let comparison = match compare(rule, actual, expected, other) {
        Ok(comparison) if comparison.is_exact() => return Ruling::EXACT,
        Ok(comparison) => comparison,
        Err(error) => return Ruling::not_compared(slot, Lack::Rule(error.to_string())),
    };
    let verdict = if comparison.passed { Verdict::Close } else { Verdict::Differs };
    let ground = Ground::Compared { slot, comparison: Box::new(comparison.clone()), basis };
    let mut ruling = Ruling { deviation: comparison.deviation, ..Ruling::new(verdict, Some(slot), ground) };
    if !comparison.passed {
        // Patterns are looked for in bytes, so only between tensors of one dtype.
        let [ours, theirs] =
            [actual, expected].map(|it| if actual.dtype() == expected.dtype() { it.bytes() } else { &[] });
        ruling.difference =
            Some(Difference::of(comparison, actual.dtype(), actual.shape(), ours, theirs, None).into());
    }
    ruling
}

/// How a result whose hash is not the fingerprint's is certain to break the rule.
fn contradiction(print: &Fingerprint, rule: &Rule, actual: &Array) -> Option<FingerprintMismatch> {
    let stats = Stats::of(actual.dtype(), actual.bytes());
    if rule.is_exact() || !actual.dtype().is_float() && rule.is_auto() {
        return Some(FingerprintMismatch::Hash);
    }
    if !rule.passes_equal_bytes() || rule.other_slot().is_some() {
        return None;
    }
    if (stats.nan(), stats.inf()) != (print.nan, print.inf) {
        return Some(FingerprintMismatch::NonFinite([(stats.nan(), stats.inf()), (print.nan, print.inf)]));
    }
    let (ours, theirs) = stats.range().zip(print.range)?;
    let [low, high] = [ours, theirs].map(|(min, max)| Array::from_f64(actual.dtype(), &[2], [min, max]).ok());
    let apart = !compare(rule, &low?, &high?, None).ok()?.passed;
    apart.then_some(FingerprintMismatch::Range([ours, theirs]))
}
