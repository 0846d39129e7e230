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
    let (mut faults, owners) = by_shared_tasks(&named(evidence, flows));
    let agreeing = |pass| evidence.iter().filter(move |one| one.pass() == pass).flat_map(|one| &one.agreeing);
    let right_kernels: HashSet<&Key> = agreeing(Pass::Reference).chain(agreeing(Pass::Operators)).collect();
    let replayed: HashSet<&Key> = agreeing(Pass::Replay).collect();
    let is_right =
        |key: &Key| right_kernels.contains(key) || evidence.iter().any(|one| one.right.contains(key));

    for (number, Fault { finding, passes }) in faults.iter_mut().enumerate() {
        let place = finding.place;
        let is_shown_by_replay = passes.contains(&Pass::Replay);
        finding.tasks.sort_by_cached_key(|&task| flows.step((place, task)));
        finding.count = finding.tasks.len() as u64;
        if let Some(site) = finding.site().cloned() {
            // This words it again, for its new count.
            *finding = finding.clone().at(site, finding.slot, finding.stage);
        }
        if finding.kind == Kind::Kernel
            && !is_shown_by_replay
            && keys(finding).all(|key| right_kernels.contains(&key))
        {
            finding.kind = Kind::Argument;
            finding.evidence.push("It agrees with its reference, so it was handed a wrong argument.".into());
        }
        if number < MAX_EXPLAINED
            && let Some(flow) = flows.at(place)
        {
            // A replay that tells the faulty tasks apart vouches for those with which it agrees.
            let is_healthy = |task| {
                let key = (place, task);
                !owners.contains_key(&key)
                    && (is_right(&key) || is_shown_by_replay && replayed.contains(&key))
            };
            finding.evidence.extend(siblings(flow, finding, is_healthy)?);
        }
        finding.evidence.push(format!("Shown by: {}.", list(&*passes, 5)));
        if finding.count == 1 {
            finding.tasks.clear();
        }
    }
    Ok(faults)
}

/// Each pass's causes, but for those that another pass shows to be innocent; earliest first.
fn named<'a>(evidence: &'a [Evidence], flows: &Flows) -> Vec<(Pass, &'a Finding)> {
    let of_values = evidence.iter().filter(|one| one.pass() != Pass::Check);
    let after_causes = flows.downstream(&of_values.flat_map(|one| &one.causes).flat_map(keys).collect());
    let races = evidence.iter().flat_map(|one| &one.symptoms).filter(|it| it.kind == Kind::Race);
    let victims: HashSet<Key> = races.flat_map(keys).collect();

    let mut named: Vec<(Pass, &Finding)> =
        evidence.iter().flat_map(|one| one.causes.iter().map(|cause| (one.pass(), cause))).collect();
    named.retain(|&(pass, finding)| match (pass, finding.kind) {
        // A NaN is born where wrong values first meet, which may be long after the fault.
        (Pass::Check, Kind::NanOrigin) => !keys(finding).all(|key| after_causes.contains(&key)),
        // These passes take a task's input to be what its writer left.
        (Pass::Diff | Pass::Steps, _) => !keys(finding).all(|key| victims.contains(&key)),
        _ => true,
    });
    // Between ranks nothing gives an order, so each pass's own order stands.
    if flows.0.len() == 1 {
        named.sort_by_cached_key(|&(pass, finding)| {
            // A wrong argument or a race explains a wrong output, and a wrong output explains a NaN.
            let depth = match finding.kind {
                Kind::Kernel => 1,
                Kind::NanOrigin => 2,
                _ => 0,
            };
            (keys(finding).next().and_then(|key| flows.step(key)), depth, pass)
        });
    }
    named
}

/// Makes one fault of findings that share a task. Each task comes with the position of its fault.
fn by_shared_tasks(named: &[(Pass, &Finding)]) -> (Vec<Fault>, HashMap<Key, usize>) {
    let mut faults: Vec<Fault> = Vec::new();
    let mut owners: HashMap<Key, usize> = HashMap::new();
    for &(pass, finding) in named {
        let owner = keys(finding).find_map(|key| owners.get(&key).copied()).unwrap_or(faults.len());
        if owner == faults.len() {
            faults.push(Fault { finding: finding.clone(), passes: Vec::new() });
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
    (faults, owners)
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
            let is_first = finding.task == Some(site.task);
            causes.push(Cause {
                line: if is_first { finding.line.clone() } else { None },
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
