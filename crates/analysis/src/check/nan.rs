//! Where NaNs come from, and whether they last.

mod elements;
mod fates;

use std::collections::HashSet;

use argtape_abi::{Role, Slot, Stage};
use argtape_flow::{Access, AccessIx, Fold, Seen, Set, TaskIx};
use argtape_numeric::{position, value_shape};
use argtape_render::reason::{Fate, Gap, Nan, Older};

use self::elements::{Shared, first_new, spoils, writers_of_nans};
use super::findings::Findings;
use super::scan::{INF, NAN, NEGATIVE_INF, REPEATED, SEEN};
use super::subject::Subject;
use crate::accesses::finding_at;
use crate::{Detail, Finding, Kind, Result, Site};

// Where the NaNs in some bytes come from, as bits.
/// An [`Origin`].
const TRACED: u8 = 1;
/// Bytes with no producer, which a task passed on without using them: often uninitialised.
const JUNK: u8 = 2;
/// The bytes were not captured.
const UNSEEN: u8 = 4;

/// Where an infinity was born. A positive one goes before a negative one, which is often a mask.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct InfBirth {
    negative: bool,
    step: u32,
}

fn likelier(a: Option<InfBirth>, b: Option<InfBirth>) -> Option<InfBirth> {
    a.into_iter().chain(b).min()
}

/// The first task to put some NaNs into an output.
struct Origin {
    write: AccessIx,
    /// The input in which it was handed them; `None` if it made them.
    given: Option<Given>,
    inf: Option<InfBirth>,
    older: Option<Older>,
}

/// An input with NaNs that no earlier task is seen to have made.
#[derive(Clone, Copy)]
struct Given {
    read: AccessIx,
    /// They may come from an output that was not captured.
    from_unseen: bool,
}

/// What one task reads.
#[derive(Default)]
struct Inputs {
    /// For each slot, where its NaNs come from; outputs too, for what they held.
    held: Vec<(AccessIx, u8)>,
    /// The same for all that it reads.
    sources: u8,
    given: Vec<Given>,
    inf: Option<InfBirth>,
    /// The scan's bits for the infinities that it reads.
    infs: u8,
}

struct Tracer<'a> {
    subject: &'a Subject<'a>,
    /// For each write.
    sources: Vec<u8>,
    infs: Vec<Option<InfBirth>>,
    source_of: Fold<'a, u8>,
    inf_of: Fold<'a, Option<InfBirth>>,
    origins: Vec<Origin>,
    first_inf: Option<AccessIx>,
    shared: Shared,
}

/// `nan-origin`. Returns for each task its first output that holds a NaN which some task made.
pub(super) fn origins(subject: &Subject<'_>, findings: &mut Findings<'_>) -> Result<Vec<Option<Slot>>> {
    let Subject { flow, scan, .. } = subject;
    let floats = || flow.in_order().filter(|&access| flow.view(access).dtype().is_float());
    let is_unseen =
        |&write: &AccessIx| flow.access(write).role.writes() && !scan.image(write, Stage::After).has(SEEN);
    if let unseen @ 1.. = floats().filter(is_unseen).count() {
        findings.note(Kind::Unchecked, Gap::OutputsUnseen(unseen as u64));
    }
    if flow.access_count() == 0 && flow.task_count() > 0 {
        findings.note(Kind::Unchecked, Gap::NoTensors);
    }
    let has =
        |access, bits| [Stage::Before, Stage::After].iter().any(|&stage| scan.image(access, stage).has(bits));
    let mut carriers = vec![None; flow.task_count()];
    if !floats().any(|access| has(access, NAN | INF)) {
        return Ok(carriers);
    }

    let mut tracer = Tracer {
        subject,
        sources: vec![0; flow.access_count()],
        infs: vec![None; flow.access_count()],
        source_of: Fold::new(&flow.sets, 0, |a, b| a | b),
        inf_of: Fold::new(&flow.sets, None, likelier),
        origins: Vec::new(),
        first_inf: None,
        shared: writers_of_nans(subject)?,
    };
    for &task in flow.order.sequence() {
        let inputs = tracer.inputs(task);
        tracer.outputs(task, &inputs)?;
    }
    let carries = |write: AccessIx| tracer.sources[write] & TRACED != 0;
    for write in flow.in_order().filter(|&write| carries(write) && scan.image(write, Stage::After).has(NAN)) {
        carriers[flow.access(write).task].get_or_insert(flow.access(write).slot);
    }
    let ends = fates::Ends::of(subject, carries)?;
    for origin in &tracer.origins {
        let fate = ends.fate(subject, flow.access(origin.write).task);
        let is_fault = !matches!(fate, Fate::Dies | Fate::MayReach(_));
        findings.add(is_fault, describe(subject, origin, fate)?);
    }
    if tracer.origins.is_empty()
        && let Some(write) = tracer.first_inf
    {
        let reason = Nan::FirstInf(flow.access(write).slot);
        findings.add(false, finding_at(flow, write, Some(Stage::After), Kind::Info, reason));
    }
    Ok(carriers)
}

impl Tracer<'_> {
    /// Whether a NaN with no producer can be one that has an origin already, and came by an unrecorded slice or cast.
    fn may_have_moved_unseen(&self) -> bool {
        !self.subject.run.meta().facts.shows_every_move && !self.origins.is_empty()
    }

    /// A module has the NaNs of the tasks inside it, and a backward call uses tensors that its forward call saved.
    fn repeats_others(&self, task: TaskIx) -> bool {
        let task = self.subject.flow.order.task(task);
        task.is_module() || task.is_backward()
    }

    fn inputs(&mut self, task: TaskIx) -> Inputs {
        let Subject { flow, scan, .. } = self.subject;
        let mut inputs = Inputs { infs: scan.scalars[task], ..Inputs::default() };
        for read in flow.of_task(task).filter(|&access| flow.view(access).dtype().is_float()) {
            let access = flow.access(read);
            let image = scan.image(read, Stage::Before);
            let upstream = self.source_of.sum(access.past, &|write| self.sources[write]);
            let has_unwritten = flow.sets.has_unwritten(access.past);
            // A later block's copy can hold what an earlier block of this task wrote.
            let holds_own = image.has(REPEATED) && access.role == Role::Inout && !has_unwritten;
            let is_shown =
                image.has(SEEN) && (access.seen == Seen::AsRecorded || has_unwritten && upstream == 0);
            let sources = if !is_shown {
                if has_unwritten { upstream | UNSEEN } else { upstream }
            } else if !image.has(NAN) {
                0
            } else if upstream & TRACED != 0 || holds_own {
                upstream & !UNSEEN
            } else if self.may_have_moved_unseen() {
                TRACED
            } else {
                if access.role.reads() {
                    inputs.given.push(Given { read, from_unseen: upstream & UNSEEN != 0 });
                }
                JUNK
            };
            inputs.held.push((read, sources));
            if access.role.reads() {
                inputs.sources |= sources;
                if image.has(INF | NEGATIVE_INF) || !is_shown {
                    inputs.inf =
                        likelier(inputs.inf, self.inf_of.sum(access.past, &|write| self.infs[write]));
                }
                if access.role != Role::Inout || access.past != Set::UNWRITTEN {
                    inputs.infs |= [INF, NEGATIVE_INF].into_iter().filter(|&bit| image.has(bit)).sum::<u8>();
                }
            }
        }
        inputs
    }

    fn outputs(&mut self, task: TaskIx, inputs: &Inputs) -> Result<()> {
        let Subject { flow, scan, .. } = self.subject;
        let passed_on = inputs.sources & TRACED;
        let origins = self.origins.len();
        for &(write, old) in inputs.held.iter().filter(|(access, _)| flow.access(*access).role.writes()) {
            let image = scan.image(write, Stage::After);
            let in_group = flow.group_of(write).is_some();
            self.sources[write] = if !image.has(SEEN) {
                passed_on | UNSEEN
            } else if !image.has(NAN) || in_group && !self.shared.contains_key(&write) {
                if in_group { old & JUNK } else { 0 }
            } else if passed_on != 0 && old & !UNSEEN == 0
                || self.origins.len() > origins
                || self.may_have_moved_unseen() && self.repeats_others(task)
            {
                TRACED
            } else {
                self.trace(write, old, inputs)?
            };
            self.trace_inf(write, inputs);
        }
        // An argmax over NaNs gives an integer like any other.
        if passed_on == 0
            && self.origins.len() == origins
            && let Some(write) = fates::integers_of(flow, task)
        {
            let is_input = |given: &&Given| flow.access(given.read).role == Role::Input;
            if let Some(&given) =
                inputs.given.iter().filter(is_input).find(|it| fates::is_used_whole(flow, it.read))
            {
                self.origins.push(Origin { write, given: Some(given), inf: None, older: None });
                self.sources[write] = TRACED;
            }
        }
        Ok(())
    }

    /// Where the NaNs in an output come from. Notes the task as their origin if it is.
    fn trace(&mut self, write: AccessIx, old: u8, inputs: &Inputs) -> Result<u8> {
        let Subject { flow, scan, .. } = self.subject;
        let task = flow.access(write).task;
        let held_nans = old & !UNSEEN != 0 && scan.image(write, Stage::Before).has(NAN);
        let has_new =
            !held_nans || flow.group_of(write).is_some() || first_new(self.subject, write)?.is_some();
        let mut given = None;
        for &input in &inputs.given {
            let is_own = input.read == write;
            if (has_new || is_own) && spoils(self.subject, input.read, write, has_new)? {
                given = given.or(Some(input));
            }
        }
        if !has_new && given.is_none() {
            return Ok(old);
        }
        let siblings = self.shared.get(&write).map_or(&[][..], Vec::as_slice);
        let has_carrying_sibling = siblings.iter().any(|&other| self.reads_traced(flow.access(other).task));
        if inputs.sources & TRACED != 0 || has_carrying_sibling || scan.scalars[task] & NAN != 0 && !has_new {
            return Ok(TRACED);
        }
        let older = if inputs.sources & UNSEEN != 0 || flow.hides_tensors(task) {
            Some(Older::InputsUnseen)
        } else if !siblings.is_empty() {
            Some(Older::Siblings)
        } else {
            (!inputs.given.is_empty()).then_some(Older::UnusedBytes)
        };
        self.origins.push(Origin { write, given, inf: inputs.inf, older });
        Ok(TRACED)
    }

    /// Whether a task, which may come later, is handed a NaN that is known to have an origin.
    fn reads_traced(&self, task: TaskIx) -> bool {
        let flow = self.subject.flow;
        let mut found = false;
        let mut seen = HashSet::new();
        for read in flow.reads_of(task).filter(|&read| self.subject.scan.image(read, Stage::Before).has(NAN))
        {
            let mut visit = |write: AccessIx| found |= self.sources[write] & TRACED != 0;
            flow.sets.walk(flow.access(read).past, &mut |set| seen.insert(set), &mut visit);
        }
        found
    }

    fn trace_inf(&mut self, write: AccessIx, inputs: &Inputs) {
        let Subject { flow, scan, .. } = self.subject;
        let image = scan.image(write, Stage::After);
        let is_unchanged =
            image.digest().is_some() && image.digest() == scan.image(write, Stage::Before).digest();
        let is_new = |bit: u8, from: u8| image.has(bit) && inputs.infs & from == 0 && !is_unchanged;
        let step = flow.step_of(write);
        self.infs[write] = if is_new(INF, INF) && inputs.inf.is_none_or(|inf| inf.negative) {
            self.first_inf.get_or_insert(write);
            Some(InfBirth { negative: false, step })
        } else if is_new(NEGATIVE_INF, INF | NEGATIVE_INF) && inputs.inf.is_none() {
            Some(InfBirth { negative: true, step })
        } else if image.has(INF | NEGATIVE_INF) || !image.has(SEEN) {
            inputs.inf
        } else {
            None
        };
    }
}

fn describe(subject: &Subject<'_>, origin: &Origin, fate: Fate) -> Result<Finding> {
    let flow = subject.flow;
    let reaches = match &fate {
        Fate::IsResult => Some(flow.task_of(origin.write).id),
        Fate::Reaches(end) | Fate::BecomesInteger(end) => Some(end.site.task),
        _ => None,
    };
    let mut detail = Detail::Nan { inf_task: None, position: None, reaches };
    if let Some(Given { read, from_unseen }) = origin.given {
        let Access { slot, role, .. } = flow.access(read);
        let reason = if from_unseen {
            Nan::FromUnseen { slot, fate }
        } else {
            let buffer = flow.buffer_name(read).map(str::to_owned);
            Nan::Given { slot, buffer, is_inout: role.writes(), fate }
        };
        return Ok(finding_at(flow, read, Some(Stage::Before), Kind::NanInput, reason).with(detail));
    }
    let Access { task, slot, .. } = flow.access(origin.write);
    let (kind, reason) = if subject.scan.scalars[task] & NAN != 0 {
        (Kind::NanInput, Nan::FromScalar { slot, fate })
    } else {
        let view = flow.view(origin.write);
        let shape: Vec<u64> = view.shape().iter().map(|&len| len.into()).collect();
        let first = first_new(subject, origin.write)?.flatten();
        let position = first.map(|at| position(&value_shape(view.dtype(), &shape), at));
        let inf = origin.inf.map(|inf| flow.order.task(flow.order.sequence()[inf.step as usize]));
        detail = Detail::Nan { inf_task: inf.map(|inf| inf.id), position: position.clone(), reaches };
        let inf = inf.map(|inf| Site::new(subject.run, inf));
        (Kind::NanOrigin, Nan::Made { slot, position, inf, fate, older: origin.older })
    };
    Ok(finding_at(flow, origin.write, Some(Stage::After), kind, reason).with(detail))
}
