//! Whether a member's records of an element hold its own work and nothing else.

use std::collections::HashSet;

use argtape_flow::Change;

/// An element's value before a member and after it, as bits.
type Step = (u64, u64);

fn step(change: &Change) -> Option<Step> {
    Some((change.before?.to_bits(), change.after?.to_bits()))
}

/// Whether each of the `others` is seen to have ended before `own` began, or to have begun after it had ended: the
/// values lead from its record to `own`'s, or from `own`'s to its, through other records.
pub(super) fn is_isolated(own: &Change, others: &[Change]) -> bool {
    let steps: Option<Vec<Step>> = others.iter().map(step).collect();
    let (Some((before, after)), Some(mut left)) = (step(own), steps) else { return false };
    if left.iter().any(|other| other.0 == before || other.1 == after) {
        return false;
    }
    let mut earlier = HashSet::from([before]);
    let mut later = HashSet::from([after]);
    loop {
        let count = left.len();
        left.retain(|&(from, to)| {
            if earlier.contains(&to) {
                earlier.insert(from);
            } else if later.contains(&from) {
                later.insert(to);
            } else {
                return true;
            }
            false
        });
        if left.len() == count {
            return left.is_empty();
        }
        // Members are listed roughly in order, so the earlier ones are found quickest from the far end.
        left.reverse();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn isolated(own: (f64, f64), others: &[(f64, f64)]) -> bool {
        let change = |&(before, after): &(f64, f64)| Change {
            in_view: true,
            before: Some(before),
            after: Some(after),
        };
        is_isolated(&change(&own), &others.iter().map(change).collect::<Vec<_>>())
    }

    #[test]
    fn a_member_is_isolated_only_if_no_other_ran_meanwhile() {
        assert!(isolated((3.0, 7.0), &[(0.0, 1.0), (15.0, 31.0), (1.0, 3.0), (7.0, 15.0)]));
        assert!(isolated((3.0, 7.0), &[(0.0, 3.0), (0.0, 3.0)]));
        assert!(!isolated((0.0, 3.0), &[(1.0, 3.0)]));
        assert!(!isolated((0.0, 7.0), &[(1.0, 3.0), (7.0, 15.0)]));
    }
}
