//! Follows what matches through the graph: forwards to the inputs that are known to be right, and backwards to the
//! outputs that later matches clear.

use argtape_abi::{DType, Role};
use argtape_flow::TaskIx;

use crate::graph::{Graph, Node};
use crate::matching::{Distance, Found, Matches, State};
use crate::outputs::Outputs;

/// How well some values are known to be right.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trust {
    Unknown,
    Close,
    Matched,
}

/// What became of some values in the tasks that read them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Fate {
    /// The first outputs with steps that were made from them all match.
    pub is_cleared: bool,
    /// They lead to an output that is wrong, with no match on the way.
    pub leads_to_wrong: bool,
    /// The reference has a step for each output of the tasks that read them.
    pub is_followed: bool,
    /// The largest error that those first outputs show; `None` if some have no step.
    pub shown: Option<Distance>,
}

impl Fate {
    fn merge(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        let (Some(one), Some(other)) = (one, other) else { return one.or(other) };
        Some(Self {
            is_cleared: one.is_cleared && other.is_cleared,
            leads_to_wrong: one.leads_to_wrong || other.leads_to_wrong,
            is_followed: one.is_followed && other.is_followed,
            shown: one.shown.zip(other.shown).map(|(one, other)| one.max(other)),
        })
    }
}

pub(crate) struct Trace<'a> {
    pub outputs: &'a Outputs,
    pub graph: &'a Graph,
    pub matches: &'a Matches,
    /// The outputs of `matches`.
    pub found: &'a [Found],
    /// For each node, the least trust in what it was made from.
    pub inputs: Vec<Trust>,
    /// For each node; `None` if nothing that tells anything was made from it.
    pub fates: Vec<Option<Fate>>,
    /// For each output, whether it is what the run is for, and not a leftover.
    pub is_result: Vec<bool>,
}

impl<'a> Trace<'a> {
    pub fn of(outputs: &'a Outputs, graph: &'a Graph, matches: &'a Matches) -> Self {
        let inputs = vec![Trust::Matched; graph.len()];
        let fates = vec![None; graph.len()];
        let mut trace =
            Self { outputs, graph, matches, found: &matches.outputs, inputs, fates, is_result: Vec::new() };
        trace.is_result = trace.results();

        let mut passed_on = vec![Trust::Matched; graph.len()];
        for (number, node) in graph.in_order() {
            let inputs =
                graph.sources(number).map(|source| passed_on[source]).min().unwrap_or(Trust::Matched);
            trace.inputs[number] = inputs;
            passed_on[number] = if let Node::Output(output) = node { trace.trust_in(output) } else { inputs };
        }

        let mut handed_back = vec![None; graph.len()];
        for (number, node) in graph.in_order().rev() {
            let fate = graph.users(number).map(|user| handed_back[user]).fold(None, Fate::merge);
            trace.fates[number] = fate;
            handed_back[number] =
                if let Node::Output(output) = node { trace.fate_before(output) } else { fate };
        }
        trace
    }

    /// A kernel's slot holds results if no task reads it, and one of its tasks writes nothing that is read.
    fn results(&self) -> Vec<bool> {
        let mut leads_on = vec![false; self.graph.len()];
        let mut is_read = vec![false; self.found.len()];
        for (number, node) in self.graph.in_order().rev() {
            let is_used = self.graph.users(number).any(|user| leads_on[user]);
            leads_on[number] = is_used;
            if let Node::Output(output) = node {
                is_read[output] = is_used;
                leads_on[number] |= self.found[output].state != State::Unchanged;
            }
        }
        let mut is_result = vec![false; self.found.len()];
        let is_work = |output: &usize| !matches!(self.found[*output].state, State::Unchanged | State::Fill);
        let is_last =
            |output: usize| !self.outputs.of_first_task(output).any(|own| is_work(&own) && is_read[own]);
        for class in &self.outputs.siblings {
            let written = || class.iter().copied().filter(is_work);
            let is_never_read = !written().any(|output| is_read[output]);
            let has_last = written().any(is_last);
            for output in written().filter(|&output| !is_read[output]) {
                let is_alone = self.outputs.beside(output).iter().filter(|other| is_work(other)).count() == 1;
                is_result[output] = is_never_read && has_last || is_alone;
            }
        }
        // A task whose every slot is read in some other task still ends the run with one of them.
        for output in 0..self.found.len() {
            let own = || self.outputs.of_first_task(output);
            if !own().any(|other| is_read[other] || is_result[other]) {
                for other in own().filter(is_work) {
                    is_result[other] = true;
                }
            }
        }
        is_result
    }

    /// Bytes that are computed from integers alone are bookkeeping, for which no reference has a step.
    pub fn is_bookkeeping(&self, output: usize) -> bool {
        let flow = self.outputs.flow(output);
        let mut reads = self.outputs.reads(output);
        let is_scratch = self.outputs.access(output).role == Role::Inout;
        self.outputs.view(output).dtype() == DType::Uint8
            && (is_scratch || reads.all(|read| !flow.view(read).dtype().is_float()))
    }

    fn trust_in(&self, output: usize) -> Trust {
        let found = &self.found[output];
        let inputs = self.inputs[output];
        match found.state {
            // An in-out that was matched only where it changed still holds earlier work.
            State::Matches
                if found.distinctive < found.len / 2 && self.outputs.access(output).role.reads() =>
            {
                if found.whole_patch().is_some() && found.measures.stale == 0 {
                    Trust::Matched
                } else {
                    inputs
                }
            }
            State::Matches if found.is_distinctive() => Trust::Matched,
            State::Matches | State::Ignored | State::Unchanged => inputs,
            State::Close => inputs.min(Trust::Close),
            State::Fill => Trust::Matched,
            State::Blank if self.is_beside_a_match(output) && found.unclaimed.beside_siblings == 0 => inputs,
            _ if self.is_bookkeeping(output) => inputs,
            State::NotCaptured | State::Blank | State::NoStep | State::Differs => Trust::Unknown,
        }
    }

    pub fn is_beside_a_match(&self, output: usize) -> bool {
        self.outputs.beside(output).into_iter().any(|other| self.found[other].state.is_match())
    }

    /// Whether later matches show an unmatched output to be right. One that fits a step closely is cleared only if
    /// its error would have shown in them.
    pub fn is_cleared(&self, output: usize) -> bool {
        let is_cleared = self.fates[output].is_some_and(|fate| fate.is_cleared);
        is_cleared && (!self.found[output].fits() || self.would_show(output, 4.0))
    }

    /// Whether the output is this many times further from its step than what was made from it.
    pub fn would_show(&self, output: usize, times: f32) -> bool {
        let shown = self.fates[output].and_then(|fate| fate.shown);
        shown.is_some_and(|shown| self.error_of(output).exceeds(shown.times(times)))
    }

    /// How wrong the output is, if it is wrong.
    fn error_of(&self, output: usize) -> Distance {
        let found = &self.found[output];
        match found.state {
            State::Differs if found.measures.deviation.peak.is_finite() => found.measures.excess,
            State::Differs => Distance { absolute: f32::INFINITY, relative: f32::INFINITY },
            _ => Distance { absolute: found.size, relative: 1.0 },
        }
    }

    /// Whether a result has no match, though the reference has something that it should be.
    pub fn is_missing(&self, output: usize) -> bool {
        let found = &self.found[output];
        let siblings_match =
            || self.outputs.siblings_of(output).iter().take(1024).any(|&it| self.found[it].state.is_match());
        self.is_result[output]
            && matches!(found.state, State::NoStep | State::Blank)
            && !self.is_beside_a_found_result(output)
            && (found.unclaimed.anywhere > 0 || found.unclaimed.beside_siblings > 0 && siblings_match())
    }

    pub fn is_beside_a_found_result(&self, output: usize) -> bool {
        let is_found = |other: usize| self.is_result[other] && self.found[other].state.is_match();
        self.outputs.beside(output).into_iter().any(is_found)
    }

    /// Whether the output is seen to be wrong, whoever is at fault.
    pub fn is_wrong(&self, output: usize) -> bool {
        let found = &self.found[output];
        if found.state != State::Differs || self.is_result[output] {
            return found.state == State::Differs || self.is_missing(output);
        }
        let Some(fate) = self.fates[output] else {
            // A leftover that nothing reads may be any variant of a step, so it has to be that step all but exactly.
            return found.measures.exact_share >= 0.75
                || found.measures.factor.is_some_and(|it| (0.8..1.25).contains(&it));
        };
        found.fits()
            && !self.is_cleared(output)
            && (fate.leads_to_wrong || self.inputs[output] == Trust::Matched)
    }

    /// What the output says of the values that it was made from.
    fn fate_before(&self, output: usize) -> Option<Fate> {
        let found = &self.found[output];
        let later = self.fates[output];
        let shown = found.measures.excess.max(found.measures.distance.times(0.375));
        let shown = if found.measures.deviation.peak.is_finite() { Some(shown) } else { None };
        let leads_to_wrong = later.is_some_and(|fate| fate.leads_to_wrong);
        let own = Fate { is_cleared: false, leads_to_wrong, is_followed: true, shown };
        let is_distinctive = found.is_distinctive() || later.is_none() && found.distinctive > 0;
        match found.state {
            State::Matches if found.is_doubtful_match() && leads_to_wrong => Some(own),
            State::Matches if is_distinctive => Some(Fate { is_cleared: true, leads_to_wrong: false, ..own }),
            State::Close if is_distinctive => Some(own),
            State::Matches | State::Close | State::Unchanged | State::Ignored => later,
            State::Fill => None,
            _ if self.is_wrong(output) => {
                let shown = if found.state == State::Differs { shown } else { None };
                Some(Fate { leads_to_wrong: true, shown, ..own })
            }
            State::Differs if later.is_some() && !self.is_cleared(output) => Some(own),
            _ if self.is_bookkeeping(output) && later.is_none() => None,
            _ => {
                let is_followed = found.state == State::Blank || found.unclaimed.of_its_shape > 0;
                let unfound = Fate { is_cleared: false, leads_to_wrong: false, is_followed, shown: None };
                match later {
                    Some(later) if later.is_cleared => Some(Fate { is_followed, ..later }),
                    Some(later) => Some(Fate { is_followed, shown: None, ..later }),
                    None if self.is_result[output] && !self.is_beside_a_found_result(output) => {
                        (self.outputs.access(output).role == Role::Output).then_some(unfound)
                    }
                    None => None,
                }
            }
        }
    }

    /// Whether all that the task wrote matches or is cleared.
    pub fn is_healthy(&self, run: usize, task: TaskIx) -> bool {
        self.fates[self.graph.task(run, task)].is_some_and(|fate| !fate.leads_to_wrong)
    }

    /// For each node, whether it is one of the outputs `from` or was made from one.
    pub fn downstream_of(&self, from: &[usize]) -> Vec<bool> {
        let mut reached = vec![false; self.graph.len()];
        for &output in from {
            reached[output] = true;
        }
        for (number, _) in self.graph.in_order() {
            reached[number] = reached[number] || self.graph.sources(number).any(|source| reached[source]);
        }
        reached
    }
}
