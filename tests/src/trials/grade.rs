//! Holds an answer against the right one.

use super::answer::{Answer, Blame, Ending, Listing};
use super::oracle::{Demand, Expected, Naming};

/// How good an answer is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    /// It names only what is at fault, or passes a run in which it has nothing to see.
    Right,
    /// It neither misleads nor names the fault.
    CannotTell,
    /// It misleads.
    Wrong,
}

/// The reason for a grade.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    Right,
    NoVerdict,
    AmongSuspects,
    NotAmongSuspects,
    NobodyNamed,
    WrongRunPassed,
    FalseAlarm,
    InnocentBlamed,
    Panic,
}

impl Outcome {
    pub fn of(answer: &Answer, expected: &Expected) -> Self {
        match (answer.ending, expected.demand) {
            (Ending::Panic, _) => Self::Panic,
            (Ending::NoVerdict, _) => Self::NoVerdict,
            (Ending::Pass, Demand::Finding) => Self::WrongRunPassed,
            (Ending::Pass, _) => Self::Right,
            (Ending::Finding, Demand::Pass) => Self::FalseAlarm,
            (Ending::Finding, _) => Self::of_names(answer, expected),
        }
    }

    fn of_names(answer: &Answer, expected: &Expected) -> Self {
        let is_guilty = |task: &usize| expected.guilty.contains(task);
        let is_just = |blame: &Blame| is_guilty(&blame.task) || blame.other.as_ref().is_some_and(is_guilty);
        let is_suspected = answer.suspects.iter().any(is_guilty);
        let is_named_otherwise = match expected.naming {
            Naming::Cause | Naming::Symptom => false,
            Naming::Suspect => is_suspected,
            Naming::Extra => matches!(&answer.only_in_run[..], [task] if is_guilty(task)),
            Naming::Missing(task) => answer.only_in_good == [task],
        };
        // Where no record of the culprit differs, an answer that names it may also say where the harm shows.
        let is_symptom = |blame: &Blame| match expected.naming {
            Naming::Cause | Naming::Extra => false,
            Naming::Suspect | Naming::Missing(_) => is_named_otherwise && blame.listing != Listing::Cause,
            Naming::Symptom => blame.listing == Listing::OtherFinding,
        };
        if !answer.blames.iter().all(|blame| is_just(blame) || is_symptom(blame)) {
            Self::InnocentBlamed
        } else if is_named_otherwise || answer.blames.iter().any(is_just) {
            Self::Right
        } else if is_suspected {
            Self::AmongSuspects
        } else if answer.suspects.is_empty() {
            Self::NobodyNamed
        } else {
            Self::NotAmongSuspects
        }
    }

    pub fn grade(self) -> Grade {
        match self {
            Self::Right => Grade::Right,
            Self::NoVerdict | Self::AmongSuspects | Self::NotAmongSuspects | Self::NobodyNamed => {
                Grade::CannotTell
            }
            Self::WrongRunPassed | Self::FalseAlarm | Self::InnocentBlamed | Self::Panic => Grade::Wrong,
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Right => "right",
            Self::NoVerdict => "cannot tell: no verdict",
            Self::AmongSuspects => "cannot tell: the fault is among the suspects",
            Self::NotAmongSuspects => "cannot tell: the suspects lack the fault",
            Self::NobodyNamed => "cannot tell: a finding, and no culprit",
            Self::WrongRunPassed => "WRONG: a wrong run passes",
            Self::FalseAlarm => "WRONG: a healthy run fails",
            Self::InnocentBlamed => "WRONG: an innocent task is blamed",
            Self::Panic => "WRONG: a panic",
        }
    }
}

#[cfg(test)]
mod tests {
    use argtape::Status;
    use serde_json::{Value, json};

    use super::*;

    /// The outcome of a finding, when task 3 is at fault.
    fn outcome(naming: Naming, json: Value) -> Outcome {
        let expected = Expected { demand: Demand::Finding, guilty: [3].into(), naming };
        Outcome::of(&Answer::new(Status::Found, &json), &expected)
    }

    #[test]
    fn one_innocent_cause_spoils_a_right_first() {
        let right = json!({"first": {"task": "0x3"}, "causes": [{"task": "0x3"}]});
        let spoiled = json!({"first": {"task": "0x3"}, "causes": [{"task": "0x3"}, {"task": "0x4"}]});
        assert_eq!(outcome(Naming::Cause, right), Outcome::Right);
        assert_eq!(outcome(Naming::Cause, spoiled), Outcome::InnocentBlamed);
    }

    #[test]
    fn a_suspect_is_enough_only_for_a_stray_write() {
        let answer = json!({"suspects": [{"task": "0x2"}, {"task": "0x3"}]});
        assert_eq!(outcome(Naming::Cause, answer.clone()), Outcome::AmongSuspects);
        assert_eq!(outcome(Naming::Suspect, answer), Outcome::Right);
        let reader = json!({"first": {"task": "0x5", "stage": "before"}});
        assert_eq!(outcome(Naming::Suspect, reader), Outcome::InnocentBlamed);
    }

    #[test]
    fn a_pass_is_wrong_only_where_the_fault_shows() {
        let pass = Answer::without_json(Ending::Pass);
        let of = |demand| Outcome::of(&pass, &Expected { demand, guilty: [3].into(), naming: Naming::Cause });
        assert_eq!([of(Demand::Finding), of(Demand::Either)], [Outcome::WrongRunPassed, Outcome::Right]);
    }
}
