//! How the run's side of a golden compares with it.

use std::sync::Arc;

use argtape_numeric::{Array, Comparator, Comparison, Rule};
use argtape_render::reason::Golden as Reason;

use super::assembly::{Assembly, Source};
use super::matched::GoldenPart;
use crate::Difference;

/// How the run's side of one golden compares with it.
pub struct Judgement {
    /// Of all that could be compared; `None` if nothing could.
    pub comparison: Option<Comparison>,
    /// For each part, how it fared.
    pub parts: Vec<PartJudgement>,
    /// Elements that the run should have written, and did not.
    pub unwritten: u64,
    /// Elements of which the capture does not tell whether they are right.
    pub unseen: u64,
    /// Those of them that pass only if a quantiser on the way took other steps.
    pub stepped: u64,
    /// Some payload could not be read.
    pub met_damage: bool,
    pub(super) assembly: Assembly,
    pub(super) rule: Rule,
}

/// How one part of a golden fared. Elements are flat indices into its slot.
#[derive(Debug, Clone, Default)]
pub struct PartJudgement {
    /// The elements that break the rule, if the golden as a whole does.
    pub wrong: Vec<u64>,
    /// How many of its elements were compared: later parts may cover some.
    pub judged: u64,
    /// Only a fingerprint is there, which is not the golden's.
    pub has_other_fingerprint: bool,
}

impl PartJudgement {
    /// Whether it is to blame for the golden's failing.
    pub fn is_wrong(&self) -> bool {
        !self.wrong.is_empty() || self.has_other_fingerprint
    }
}

impl Judgement {
    /// Why some elements of the golden `name` are [`unseen`](Self::unseen).
    pub fn doubt(&self, name: Arc<str>) -> Reason {
        if self.stepped > 0 { Reason::Stepped(name, self.stepped) } else { Reason::Unseen(name, self.unseen) }
    }

    /// Whether something is known to be wrong.
    pub fn is_wrong(&self) -> bool {
        let fails_rule = self.comparison.as_ref().is_some_and(|comparison| !comparison.passed);
        fails_rule || self.unwritten > 0 || self.parts.iter().any(PartJudgement::is_wrong)
    }

    /// Whether all of the golden was compared, and is right.
    pub fn passed(&self) -> bool {
        !self.is_wrong() && self.unseen == 0 && self.comparison.is_some()
    }

    /// The run's side and the golden, in one dtype and shape. What could not be compared is equal.
    pub fn sides(&self) -> (&[u8], &Array) {
        (&self.assembly.actual, &self.assembly.expected)
    }

    /// The number of the part that holds the value with this flat index.
    pub(crate) fn part_at(&self, index: u64) -> Option<usize> {
        let element = index as usize / self.assembly.expected.dtype().values_per_element();
        match self.assembly.sources.get(element)? {
            Source::Part(number) => Some(*number as usize),
            _ => None,
        }
    }

    /// How the whole differs, if it fails its rule.
    pub fn difference(&self) -> Option<Difference> {
        let comparison = self.comparison.clone().filter(|comparison| !comparison.passed)?;
        let (actual, expected) = self.sides();
        Some(Difference::of(comparison, expected.dtype(), expected.shape(), actual, expected.bytes(), None))
    }

    /// How one part compares, by itself and in its slot's shape; `None` if the rule cannot judge a part.
    pub fn difference_in(&self, part: &GoldenPart) -> Option<Difference> {
        let (whole, golden) = self.sides();
        let actual = self.assembly.share(part, whole)?;
        let expected = self.assembly.share(part, golden.bytes())?;
        let shape: Vec<u64> = part.view.shape().iter().map(|&len| len.into()).collect();
        let comparison =
            Comparator::new(&self.rule, golden.dtype(), &shape, None).ok()?.compare(&actual, &expected);
        if comparison.passed {
            return Some(comparison.into());
        }
        Some(Difference::of(comparison, golden.dtype(), &shape, &actual, &expected, None))
    }
}

impl std::fmt::Debug for Judgement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}, {} unwritten, {} unseen", self.comparison, self.unwritten, self.unseen)
    }
}
