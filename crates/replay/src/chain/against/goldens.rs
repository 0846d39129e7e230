//! Holds what a chain leaves against goldens. They are placed and judged as in `diff`.

use std::collections::HashMap;

use argtape_abi::{Stage, TaskId};
use argtape_analysis::{Golden, GoldenJudge, GoldenMatch, GoldenPart, Judgement};
use argtape_flow::{AccessIx, Flow, GroupIx};
use argtape_render::reason::Golden as Reason;
use argtape_render::reason::replay::{Basis, Ground};
use argtape_render::{Finding, Kind};

use crate::group::Footprints;
use crate::ruling::{Ruling, Verdict};
use crate::{Error, Options, Report, Result, TaskReport};

pub(crate) struct Goldens<'a> {
    flow: &'a Flow,
    all: &'a [Golden],
    placed: Vec<(&'a Golden, GoldenMatch)>,
    /// What the chain left in each slot that is part of a golden.
    kept: HashMap<AccessIx, Option<Vec<u8>>>,
    /// The footprints of the groups that write such slots.
    groups: HashMap<GroupIx, Footprints<'a>>,
}

impl<'a> Goldens<'a> {
    pub fn place(flow: &'a Flow, all: &'a [Golden], options: &Options, report: &mut Report) -> Result<Self> {
        let lacks_addresses = flow.in_order().all(|access| flow.access(access).buffer.is_none());
        let mut placed = Vec::new();
        for (golden, found) in all.iter().zip(GoldenMatch::find(flow, all, &options.mappings)?) {
            match found {
                Some(found) if found.stage == Stage::After => placed.push((golden, found)),
                None if golden.stage == Stage::After => {
                    let reason = Reason::Unplaced { golden: format!("{golden:?}"), lacks_addresses };
                    report.notes.push(format!("{}{reason}", flow.run.place()));
                    report.lacks_goldens = true;
                }
                _ => {}
            }
        }
        if placed.is_empty() {
            let path = flow.run.path().display();
            return Err(Error::Usage(format!(
                "no golden fits an output of {path}; place one with --map NAME=TASK:SLOT"
            )));
        }
        let kept =
            placed.iter().flat_map(|(_, found)| &found.parts).map(|part| (part.access, None)).collect();
        Ok(Self { flow, all, placed, kept, groups: HashMap::new() })
    }

    /// Keeps an output that a golden is waiting for.
    pub fn offer(&mut self, write: AccessIx, bytes: impl FnOnce() -> Vec<u8>) {
        if let Some(kept) = self.kept.get_mut(&write) {
            *kept = Some(bytes());
        }
    }

    /// Keeps a group's footprints, if a golden is waiting for its result.
    pub fn offer_group(&mut self, group: GroupIx, footprints: Footprints<'a>) {
        if footprints.members.iter().any(|member| self.kept.contains_key(member)) {
            self.groups.insert(group, footprints);
        }
    }

    /// Judges each golden as a whole, and gives the verdict to the tasks that wrote its parts.
    pub fn conclude(&self, options: &Options, tasks: &mut [TaskReport], report: &mut Report) -> Result<()> {
        let flow = self.flow;
        let place = flow.run.place();
        let judge = GoldenJudge::new(flow, &options.rules, self.all);
        let is_asked =
            |part: &GoldenPart| options.filter.allows_task(flow.task_of(part.access), flow.run.meta());
        let mut rulings = HashMap::<TaskId, Ruling>::new();
        for (golden, found) in &self.placed {
            if judge.rule(found).is_ignore() || !(found.parts.is_empty() || found.parts.iter().any(is_asked))
            {
                continue;
            }
            let judgement = judge.judge_bytes(golden, found, |part| self.kept[&part.access].clone())?;
            // A buffer that one run of several leaves alone is another run's business.
            if judgement.unwritten > 0 && !(found.parts.is_empty() && place.rank.is_some()) {
                let reason = Reason::Unwritten(golden.name.as_str().into(), judgement.unwritten);
                report.findings.push(Finding::new(Kind::Unwritten, reason).in_run(place));
            }
            if judgement.unseen > 0 && found.parts.iter().all(is_asked) {
                report.notes.push(format!("{place}{}", judgement.doubt(golden.name.as_str().into())));
                report.lacks_goldens = true;
            }
            if judgement.unwritten + judgement.unseen == 0
                && let Some(comparison) = &judgement.comparison
            {
                report.notes.push(format!("{place}the golden {}: {comparison}", golden.name));
            }
            for (write, ruling) in self.rule_on_parts(found, &judgement) {
                let ruling = self.explained(write, ruling, golden);
                let task = flow.task_of(write).id;
                let earlier = rulings.remove(&task).unwrap_or(Ruling::EXACT);
                rulings.insert(task, earlier.or_worse(ruling));
            }
        }
        for task in tasks.iter_mut().filter(|task| task.has_no_golden()) {
            if let Some(ruling) = rulings.remove(&task.task) {
                task.set(ruling);
            }
        }
        Ok(())
    }

    fn rule_on_parts(&self, found: &GoldenMatch, judgement: &Judgement) -> Vec<(AccessIx, Ruling)> {
        let fails = judgement.comparison.as_ref().is_some_and(|comparison| !comparison.passed);
        // A rule on the whole, such as a cosine, can fail with no wrong element.
        let fails_as_a_whole =
            fails && judgement.unwritten == 0 && !judgement.parts.iter().any(|part| part.is_wrong());
        let mut rulings = Vec::new();
        for (part, judged) in found.parts.iter().zip(&judgement.parts).filter(|(_, judged)| judged.judged > 0)
        {
            let is_wrong = judged.is_wrong() || fails_as_a_whole;
            let mut own = judgement.difference_in(part).filter(|own| own.comparison.passed != is_wrong);
            if own.is_none() && is_wrong {
                own = judgement.difference();
            }
            let ruling = match own {
                Some(own) if own.comparison.is_exact() => Ruling::EXACT,
                Some(own) => {
                    let comparison = Box::new(own.comparison.clone());
                    let ground = Ground::Compared { slot: part.slot, comparison, basis: Basis::Trusted };
                    if is_wrong {
                        Ruling { difference: Some(Box::new(own)), ..Ruling::differs(part.slot, ground) }
                    } else {
                        Ruling::new(Verdict::Close, Some(part.slot), ground)
                    }
                }
                None if judgement.comparison.as_ref().is_some_and(|whole| whole.is_exact()) => Ruling::EXACT,
                None => Ruling::new(Verdict::Close, Some(part.slot), Ground::PartIsClose),
            };
            match self.flow.group_of(part.access).and_then(|group| self.groups.get(&group)) {
                Some(footprints) => {
                    rulings.extend(self.rule_on_members(footprints, part.access, &judged.wrong, &ruling))
                }
                None => rulings.push((part.access, ruling)),
            }
        }
        rulings
    }

    /// Gives the ruling on a shared slot, of which `wrong` are the wrong elements, to those that can be behind it.
    fn rule_on_members(
        &self,
        footprints: &Footprints<'_>,
        last: AccessIx,
        wrong: &[u64],
        whole: &Ruling,
    ) -> Vec<(AccessIx, Ruling)> {
        let place = footprints.place(last);
        let cells: Vec<usize> = wrong.iter().map(|&at| place.cell(at as usize)).collect();
        let has_holes = cells.is_empty() || cells.iter().any(|&cell| footprints.writer_count(cell) == 0);
        let members = footprints.members.len();
        let rule_on = |member: AccessIx| {
            let slot = self.flow.access(member).slot;
            if whole.verdict.is_good() {
                return whole.clone();
            }
            let touches = cells.iter().any(|&cell| footprints.touches(member, cell));
            let has_own_part = footprints.has_own_part(member);
            if touches && has_own_part {
                Ruling { slot: Some(slot), ..whole.clone().and(Ground::OwnPart { members }) }
            } else if has_holes || !has_own_part {
                Ruling::suspect(slot, members, whole.clone())
            } else {
                Ruling::new(Verdict::Close, Some(slot), Ground::PartIsClose)
            }
        };
        place.members.iter().map(|&member| (member, rule_on(member))).collect()
    }

    fn explained(&self, write: AccessIx, ruling: Ruling, golden: &Golden) -> Ruling {
        let flow = self.flow;
        if ruling.verdict == Verdict::Exact {
            return ruling;
        }
        let ruling = ruling.and(Ground::AgainstGolden(golden.name.clone()));
        let has_writer = |read: AccessIx| !flow.sets.list(flow.access(read).past).is_empty();
        if ruling.verdict.is_bad() && flow.reads_of(flow.access(write).task).any(has_writer) {
            return ruling.and(Ground::MayBeInherited);
        }
        ruling
    }
}
