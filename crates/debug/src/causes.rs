//! Makes one list of the causes that the passes name.

use std::collections::{HashMap, HashSet};

use argtape_abi::TaskId;
use argtape_flow::Flow;
use argtape_model::text::{count, list};
use argtape_render::{Finding, Kind};

use crate::Result;
use crate::answer::Cause;
use crate::condition::condition;
use crate::flows::{Flows, Key, keys};
use crate::outcome::Pass;
use crate::passes::Evidence;

/// One fault, with the passes that show it.
pub(crate) struct Fault {
    pub finding: Finding,
    pub passes: Vec<Pass>,
}

/// The faults, earliest first. Findings that share a task are one.
pub(crate) fn merge(evidence: &[Evidence], flows: &Flows) -> Result<Vec<Fault>> {
    let of_values = evidence.iter().filter(|one| one.pass() != Pass::Check);
    let after_causes = flows.downstream(&of_values.flat_map(|one| &one.causes).flat_map(keys).collect());
    let victims: HashSet<Key> = evidence
        .iter()
        .flat_map(|one| &one.symptoms)
        .filter(|it| it.kind == Kind::Race)
        .flat_map(keys)
        .collect();
    let agreeing = |pass| evidence.iter().filter(move |one| one.pass() == pass).flat_map(|one| &one.agreeing);
    let right_kernels: HashSet<Key> =
        agreeing(Pass::Reference).chain(agreeing(Pass::Operators)).copied().collect();

    let mut named: Vec<(Pass, &Finding)> = Vec::new();
    for one in evidence {
        let is_innocent = |finding: &&Finding| match (one.pass(), finding.kind) {
            // A NaN is born where wrong values first meet, which may be long after the fault.
            (Pass::Check, Kind::NanOrigin) => keys(finding).all(|key| after_causes.contains(&key)),
            // These passes take a task's input to be what its writer left.
            (Pass::Diff | Pass::Steps, _) => keys(finding).all(|key| victims.contains(&key)),
            _ => false,
        };
        named.extend(
            one.causes.iter().filter(|finding| !is_innocent(finding)).map(|finding| (one.pass(), finding)),
        );
    }
    named.sort_by_cached_key(|&(pass, finding)| {
        let step = keys(finding).next().and_then(|key| flows.step(key));
        // A wrong argument or a race explains a wrong output, and a wrong output explains a NaN.
        let depth = match finding.kind {
            Kind::Kernel => 1,
            Kind::NanOrigin => 2,
            _ => 0,
        };
        // Between ranks nothing gives an order, so each pass's own order stands.
        (flows.0.len() == 1).then_some((step, depth, pass))
    });

    let mut faults: Vec<Fault> = Vec::new();
    let mut owners: HashMap<Key, usize> = HashMap::new();
    for (pass, finding) in named {
        let owner = keys(finding).find_map(|key| owners.get(&key).copied()).unwrap_or(faults.len());
        if owner == faults.len() {
            faults.push(Fault { finding: Finding::clone(finding), passes: Vec::new() });
            faults[owner].finding.tasks.clear();
        }
        let fault = &mut faults[owner];
        for key in keys(finding) {
            owners.entry(key).or_insert_with(|| {
                fault.finding.tasks.push(key.1);
                owner
            });
        }
        if !fault.passes.contains(&pass) {
            fault.passes.push(pass);
        }
    }

    let healthy: HashSet<Key> =
        evidence.iter().flat_map(|one| one.right.iter()).chain(&right_kernels).copied().collect();
    for (number, fault) in faults.iter_mut().enumerate() {
        let finding = &mut fault.finding;
        let place = finding.place;
        finding.tasks.sort_by_cached_key(|&task| flows.step((place, task)));
        finding.count = finding.tasks.len() as u64;
        if let Some(site) = finding.site().cloned() {
            *finding = finding.clone().at(site, finding.slot, finding.stage);
        }
        if finding.kind == Kind::Kernel
            && !fault.passes.contains(&Pass::Replay)
            && keys(finding).all(|key| right_kernels.contains(&key))
        {
            finding.kind = Kind::Argument;
            finding.evidence.push("It agrees with its reference, so it was handed a wrong argument.".into());
        }
        if number < MAX_EXPLAINED
            && let Some(flow) = flows.at(place)
        {
            // A replay that tells the faulty tasks apart vouches for those with which it agrees.
            let replayed: HashSet<&Key> =
                agreeing(Pass::Replay).filter(|_| fault.passes.contains(&Pass::Replay)).collect();
            let is_healthy = |task| {
                let key = (place, task);
                !owners.contains_key(&key) && (healthy.contains(&key) || replayed.contains(&key))
            };
            finding.evidence.extend(siblings(flow, finding, is_healthy)?);
        }
        finding.evidence.push(format!("Shown by: {}.", list(&fault.passes, 5)));
        if finding.count == 1 {
            finding.tasks.clear();
        }
    }
    Ok(faults)
}

/// The most faults whose tasks are held against their siblings.
const MAX_EXPLAINED: usize = 16;

/// How many of its kernel's tasks have a fault, and what sets those apart.
fn siblings(flow: &Flow, finding: &Finding, is_healthy: impl Fn(TaskId) -> bool) -> Result<Option<String>> {
    let faulty: Vec<_> = finding.tasks.iter().filter_map(|&task| flow.order.position(task)).collect();
    let Some((&first, site)) = faulty.first().zip(finding.site()) else { return Ok(None) };
    let kernel = |task| (flow.order.task(task).kernels, flow.order.task(task).operator());
    let mut all = flow.order.sequence().to_vec();
    all.retain(|&task| kernel(task) == kernel(first));
    let name = site.name();
    let total = all.len() as u64;
    if total == finding.count {
        return Ok((total > 1).then(|| format!("All {total} tasks of {name} have this fault.")));
    }
    all.retain(|&task| is_healthy(flow.order.task(task).id));
    let verb = if finding.count == 1 { "has" } else { "have" };
    let share = format!("{} of the {} of {name} {verb} this fault", finding.count, count(total, "task"));
    Ok(Some(match condition(flow, &faulty, &all)? {
        Some(condition) => format!("{share}: only those whose {condition}."),
        None => format!("{share}."),
    }))
}

/// One entry for each task of each fault.
pub(crate) fn by_task(faults: &[Fault], flows: &Flows) -> Vec<Cause> {
    let mut causes = Vec::new();
    for Fault { finding, passes } in faults {
        for site in keys(finding).filter_map(|key| flows.site(key)) {
            let message = match finding.task.filter(|&first| first != site.task) {
                Some(first) => format!("{}, has the same fault as task {first}", site.in_its_run()),
                None => finding.message.clone(),
            };
            causes.push(Cause {
                line: finding.line.clone().filter(|_| finding.task == Some(site.task)),
                arg: site.arg(finding.slot),
                site,
                slot: finding.slot,
                kind: finding.kind,
                message,
                passes: passes.clone(),
            });
        }
    }
    if flows.0.len() == 1 {
        causes.sort_by_cached_key(|cause| flows.step((cause.site.place, cause.site.task)));
    }
    causes
}
