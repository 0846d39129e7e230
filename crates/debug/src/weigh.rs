//! Weighs what the passes say.

use std::collections::HashSet;

use argtape_render::{Finding, Kind};

use crate::answer::{Answer, Conclusion};
use crate::flows::{Flows, keys};
use crate::lines::Lines;
use crate::outcome::{Outcome, Pass, PassReport};
use crate::passes::Evidence;
use crate::{Result, causes, suspects};

pub(crate) fn weigh(evidence: &[Evidence], flows: &Flows, lines: &Lines<'_>) -> Result<Answer> {
    let mut faults = causes::merge(evidence, flows)?;
    lines.add(&mut faults, evidence, flows)?;
    let causes = causes::by_task(&faults, flows);
    let at_fault: HashSet<_> = faults.iter().flat_map(|fault| keys(&fault.finding)).collect();
    let (suspects, trusts_references) = suspects::merge(evidence, &at_fault);
    let mut findings: Vec<Finding> = faults.into_iter().map(|fault| fault.finding).collect();
    findings.extend(symptoms(evidence));

    let passes: Vec<PassReport> = evidence.iter().map(|one| one.report.clone()).collect();
    let is_unexplained = findings.first().is_some_and(|first| first.kind == Kind::Suspect);
    let verdict = if causes.is_empty() && (!suspects.is_empty() || is_unexplained) {
        Conclusion::Suspects
    } else if !findings.is_empty() {
        Conclusion::Found
    } else if is_clean(&passes) {
        Conclusion::Clean
    } else {
        Conclusion::Unchecked
    };
    Ok(Answer {
        verdict,
        first: if verdict == Conclusion::Found { findings.first().cloned() } else { None },
        causes,
        findings,
        suspects,
        advice: advice(verdict, evidence, trusts_references),
        passes,
        tasks: flows.0.iter().map(|flow| flow.task_count() as u64).sum(),
        path: None,
    })
}

/// What is wrong and is no task's fault. The task in which it shows stays in the message alone.
fn symptoms(evidence: &[Evidence]) -> Vec<Finding> {
    let mut symptoms: Vec<Finding> = Vec::new();
    let mut seen = HashSet::new();
    for one in evidence {
        for symptom in one.symptoms.iter().filter(|symptom| seen.insert((symptom.place, &symptom.message))) {
            let mut finding = Finding::new(symptom.kind, symptom.message.clone()).in_run(symptom.place);
            finding.evidence = symptom.evidence.clone();
            symptoms.push(finding.because(format_args!("Shown by: {}.", one.pass())));
        }
    }
    symptoms
}

/// `check` alone cannot tell a wrong value from a right one, so it earns no pass. Steps need not hold every result,
/// if goldens or another run vouch for the results.
fn is_clean(passes: &[PassReport]) -> bool {
    let passed = |name| passes.iter().any(|pass| pass.name == name && pass.outcome == Outcome::Passed);
    let is_settled = |pass: &PassReport| match pass.outcome {
        Outcome::Passed | Outcome::NotRun => true,
        Outcome::Unchecked => pass.name == Pass::Steps && passed(Pass::Diff),
        _ => false,
    };
    passes.iter().all(is_settled) && passes.iter().any(|pass| pass.name != Pass::Check && passed(pass.name))
}

fn advice(verdict: Conclusion, evidence: &[Evidence], trusts_references: bool) -> Vec<String> {
    let outcome = |name| evidence.iter().find(|one| one.pass() == name).map(|one| one.report.outcome);
    let ran = |name| outcome(name).is_some_and(|outcome| outcome != Outcome::NotRun);
    let has_operators = outcome(Pass::Operators).is_some();
    let mut advice = Vec::new();
    match verdict {
        Conclusion::Unchecked if has_operators && !ran(Pass::Operators) && !ran(Pass::Diff) => {
            advice.push("The argtape command of the Python package judges each operator by torch, if the capture has the tensors' values. A good run (--against) would also tell.");
        }
        Conclusion::Clean if ran(Pass::Operators) && !ran(Pass::Steps) && !ran(Pass::Diff) => {
            advice.push("Each operator is right for its own arguments. If the model is still off, the code around them is at fault: a good run (--against) would show where.");
        }
        Conclusion::Suspects => {
            let mut goldens =
                evidence.iter().filter(|one| one.pass() == Pass::Diff).flat_map(|one| &one.differences);
            let is_unrelated = goldens
                .any(|(_, it)| it.comparison.wrong >= it.comparison.elements - it.comparison.elements / 20);
            if is_unrelated && matches!(outcome(Pass::Steps), Some(Outcome::NotRun | Outcome::OtherInputs)) {
                advice.push("Nearly every element is wrong, so first make sure that the goldens are of this run's inputs.");
            }
            advice.push(if ran(Pass::Steps) {
                "Steps that follow the suspects' kernels more closely would name the task."
            } else {
                "The reference's intermediate values would name the task: pass them as --steps."
            });
            if !ran(Pass::Reference) && !has_operators {
                advice
                    .push("So would the suspects' maths in Python (--reference), or a good run (--against).");
            }
            if trusts_references {
                advice.push("Tasks that agree with their references are left out, though one could have been handed a wrong argument.");
            }
        }
        Conclusion::Unchecked if !evidence.iter().any(|one| one.pass() != Pass::Check && ran(one.pass())) => {
            advice.push("To judge the values, pass a golden of the result (--against) or a reference's intermediate values (--steps).");
        }
        Conclusion::Clean if !ran(Pass::Steps) && !ran(Pass::Diff) => {
            advice.push("Each task was judged from its own arguments, which may be wrong; a golden of the result (--against) would tell.");
            if !ran(Pass::Reference) {
                advice.push("A faulty kernel also reproduces its own run.");
            }
        }
        _ => {}
    }
    advice.into_iter().map(str::to_owned).collect()
}
