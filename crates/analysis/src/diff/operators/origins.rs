//! Where each run got an input from, which tells what kind of mistake made it wrong.

use argtape_abi::Stage;
use argtape_flow::{AccessIx, Flow};
use argtape_model::{Buffer, Record};
use argtape_render::reason::Parting;

use super::alignment::{Alignment, Call};
use super::arguments::{self, Half, matched};
use super::kinds::OperatorKind;
use crate::diff::slots::SIDES;
use crate::{Finding, Result, Site};

/// The most casts and copies that are followed, and the most calls that are searched for a view.
const MOVES: usize = 16;
const NEARBY: usize = 256;
/// The most possible reasons of one kind.
const REASONS: usize = 2;

/// The way of one run's input.
struct InputPath<'a> {
    /// The call that computed its values.
    maker: Option<&'a Call<'a>>,
    /// The buffers that they have been in since.
    buffers: Vec<&'a Buffer>,
}

/// A pair of inputs, and their ways.
pub(super) struct Origins<'a> {
    flows: [&'a Flow; 2],
    alignment: &'a Alignment<'a>,
    steps: [usize; 2],
    ways: [InputPath<'a>; 2],
}

impl<'a> Origins<'a> {
    /// Of the inputs `records` of the calls at `steps`.
    pub fn of(
        flows: [&'a Flow; 2],
        alignment: &'a Alignment<'a>,
        steps: [usize; 2],
        records: &[Record; 2],
    ) -> Self {
        let way = |side: usize| {
            let flow = flows[side];
            let Some(read) = flow.find(records[side].task, records[side].slot) else {
                return InputPath { maker: None, buffers: Vec::new() };
            };
            let mut way = trace(flow, &alignment.calls[side], read);
            // A dump lacks the transposes, so there a result of the same size stands for lineage.
            if way.maker.is_none() && !flow.run.meta().facts.shows_every_move {
                let fits = |write| flow.view(write).numel() == flow.view(read).numel();
                let mut lone = alignment.lone_before(side, steps[side]).filter(|call| !call.task.is_module());
                way.maker = lone.next().filter(|call| flow.writes_of(call.at).any(fits));
            }
            way
        };
        Self { flows, alignment, steps, ways: [0, 1].map(way) }
    }

    fn site(&self, side: usize, call: &Call<'_>) -> Site {
        Site::new(&self.flows[side].run, call.task)
    }

    /// The call that made one run's input, if the other run has no such call, or one that only looks like it.
    pub fn unpaired_producer(&self, side: usize) -> Option<&'a Call<'a>> {
        let is_lone = |call: &&Call<'_>| {
            let Some(theirs) = call.partner else { return true };
            let ours = self.alignment.calls[1 - side][theirs].partner;
            ours.is_some_and(|ours| {
                self.alignment.is_doubtful(if side == 0 { [ours, theirs] } else { [theirs, ours] })
            })
        };
        self.ways[side].maker.filter(is_lone)
    }

    /// Why the input differs. `input` is A's record.
    pub fn reason(&self, input: &Record) -> Parting {
        let position = self.alignment.calls[0][self.steps[0]].task.position(input.slot).cloned();
        let lone = [0, 1].map(|side| self.unpaired_producer(side).map(|call| self.site(side, call)));
        if lone.iter().any(Option::is_some) {
            return Parting::MadeOtherwise(position, lone.into());
        }
        if let [Some(ours), Some(theirs)] = self.ways.each_ref().map(|way| way.maker)
            && ours.partner.is_some_and(|partner| self.alignment.calls[1][partner].at != theirs.at)
        {
            return Parting::OtherTensor(position, [self.site(0, ours), self.site(1, theirs)].into());
        }
        Parting::Input(position)
    }

    /// The views of its bytes that the runs take differently, and the calls just before it that only one run makes.
    pub fn possible_reasons(&self) -> Result<Vec<String>> {
        let mut reasons = Vec::new();
        let mut say = |side, call, why: Parting| {
            reasons.push(Finding::new(why.kind(), why).at(self.site(side, call), None, None).message);
        };
        if (0..2).any(|side| self.unpaired_producer(side).is_some()) {
            return Ok(reasons);
        }
        for view in self.views(0) {
            let Some(partner) = view.partner else { continue };
            let other = self.alignment.calls[1][partner].task;
            let halves = [Half::new(&self.flows[0].run, view.task)?, Half::new(&self.flows[1].run, other)?];
            let pairs =
                matched(&halves, Stage::Before).into_iter().filter(|(ours, _)| ours.tensor().is_none());
            let mut unlike =
                pairs.filter_map(|(ours, theirs)| Some((ours, arguments::unlike([ours, theirs?], 0.0)?)));
            if let Some((record, how)) = unlike.next() {
                say(0, view, Parting::Argument(view.task.position(record.slot).cloned(), how));
            }
        }
        for (side, name) in SIDES.into_iter().enumerate() {
            let views = self.views(side).filter(|view| view.partner.is_none()).take(REASONS);
            for call in views.chain(self.alignment.lone_before(side, self.steps[side]).take(REASONS)) {
                say(side, call, Parting::OnlyIn(name));
            }
        }
        reasons.truncate(2 * REASONS);
        Ok(reasons)
    }

    /// The calls that took a view of the input's bytes on their way, latest first.
    fn views(&self, side: usize) -> impl Iterator<Item = &'a Call<'a>> {
        let flow = self.flows[side];
        let buffers = &self.ways[side].buffers;
        let is_on_the_way = move |read| flow.buffer_of(read).is_some_and(|buffer| buffers.contains(&buffer));
        let makes_none = move |write| flow.buffer_of(write).is_none();
        let earlier = self.alignment.calls[side][..self.steps[side]].iter().rev().take(NEARBY);
        earlier.filter(move |call| {
            call.nature == OperatorKind::Moves
                && flow.reads_of(call.at).any(is_on_the_way)
                && flow.writes_of(call.at).all(makes_none)
        })
    }
}

/// Follows a read back through casts and copies.
fn trace<'a>(flow: &'a Flow, calls: &'a [Call<'a>], mut read: AccessIx) -> InputPath<'a> {
    let mut way = InputPath { maker: None, buffers: Vec::new() };
    for _ in 0..MOVES {
        way.buffers.extend(flow.buffer_of(read));
        let Some(&write) = flow.writes(flow.access(read).past).last() else { break };
        let Ok(step) = calls.binary_search_by_key(&flow.step_of(write), |call| flow.order.step(call.at))
        else {
            break;
        };
        let call = &calls[step];
        if call.nature != OperatorKind::Moves {
            way.maker = Some(call).filter(|call| call.nature.matters());
            break;
        }
        let Some(source) = flow.reads_of(call.at).next() else { break };
        read = source;
    }
    way
}
