//! Where each run got an input from, which tells what kind of mistake made it wrong.

use argtape_abi::Stage;
use argtape_flow::{AccessIx, Flow};
use argtape_model::{Buffer, Record};
use argtape_render::reason::Parting;

use super::alignment::{Alignment, Call};
use super::arguments::{self, matched};
use super::kinds::OperatorKind;
use crate::Result;
use crate::diff::divergence::{SIDES, finding};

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
    alignment: &'a Alignment<'a>,
    steps: [usize; 2],
    ways: [InputPath<'a>; 2],
}

impl<'a> Origins<'a> {
    /// Of the inputs `records` of A's call at `step` and of its partner, if it has one.
    pub fn of(alignment: &'a Alignment<'a>, step: usize, records: &[Record; 2]) -> Option<Self> {
        let steps = [step, alignment.calls[0][step].partner?];
        let way = |side: usize| {
            let flow = alignment.calls[side][steps[side]].flow;
            let Some(read) = flow.find(records[side].task, records[side].slot) else {
                return InputPath { maker: None, buffers: Vec::new() };
            };
            let mut way = trace(flow, &alignment.calls[side], read);
            // A dump lacks the transposes, so there a result of the same size stands for lineage.
            if way.maker.is_none() && !flow.facts().shows_every_move {
                let fits = |write| flow.view(write).numel() == flow.view(read).numel();
                let mut lone = alignment.lone_before(side, steps[side]).filter(|call| !call.task.is_module());
                way.maker = lone.next().filter(|call| flow.writes_of(call.at).any(fits));
            }
            way
        };
        Some(Self { alignment, steps, ways: [0, 1].map(way) })
    }

    /// The call that made one run's input, if the other run has no such call, or one that only looks like it.
    pub fn unpaired_producer(&self, side: usize) -> Option<&'a Call<'a>> {
        self.ways[side].maker.filter(|call| call.partner.is_none() || self.alignment.is_doubtful(side, call))
    }

    /// A's call that made its input, if that call's partner made B's.
    pub fn common_producer(&self) -> Option<&'a Call<'a>> {
        let [ours, theirs] = [self.ways[0].maker?, self.ways[1].maker?];
        (self.alignment.partner(ours)?.at == theirs.at).then_some(ours)
    }

    /// Why the input differs. `input` is A's record.
    pub fn reason(&self, input: &Record) -> Parting {
        let position = self.alignment.calls[0][self.steps[0]].task.position(input.slot).cloned();
        let lone = [0, 1].map(|side| self.unpaired_producer(side).map(Call::site));
        if lone.iter().any(Option::is_some) {
            return Parting::MadeOtherwise(position, lone.into());
        }
        if let [Some(ours), Some(theirs)] = self.ways.each_ref().map(|way| way.maker)
            && self.alignment.partner(ours).is_some_and(|partner| partner.at != theirs.at)
        {
            return Parting::OtherTensor(position, [ours.site(), theirs.site()].into());
        }
        Parting::Input(position)
    }

    /// The views of its bytes that the runs take differently, and the calls just before it that only one run makes.
    pub fn possible_reasons(&self) -> Result<Vec<String>> {
        let mut reasons = Vec::new();
        let mut say = |call: &Call<'_>, why| reasons.push(finding(call.site(), None, why).message);
        if (0..2).any(|side| self.unpaired_producer(side).is_some()) {
            return Ok(reasons);
        }
        for view in self.views(0) {
            let Some(in_runs) = self.alignment.in_runs(view)? else { continue };
            let pairs =
                matched(&in_runs, Stage::Before).into_iter().filter(|(ours, _)| ours.tensor().is_none());
            let mut unlike =
                pairs.filter_map(|(ours, theirs)| Some((ours, arguments::unlike([ours, theirs?], 0.0)?)));
            if let Some((record, how)) = unlike.next() {
                say(view, Parting::Argument(view.task.position(record.slot).cloned(), how));
            }
        }
        for (side, name) in SIDES.into_iter().enumerate() {
            let views = self.views(side).filter(|view| view.partner.is_none()).take(REASONS);
            for call in views.chain(self.alignment.lone_before(side, self.steps[side]).take(REASONS)) {
                say(call, Parting::OnlyIn(name));
            }
        }
        reasons.truncate(2 * REASONS);
        Ok(reasons)
    }

    /// The calls that took a view of the input's bytes on their way, latest first.
    fn views(&self, side: usize) -> impl Iterator<Item = &'a Call<'a>> {
        let flow = self.alignment.calls[side][self.steps[side]].flow;
        let buffers = &self.ways[side].buffers;
        let is_on_the_way = move |read| flow.buffer_of(read).is_some_and(|buffer| buffers.contains(&buffer));
        let makes_none = move |write| flow.buffer_of(write).is_none();
        let earlier = self.alignment.calls[side][..self.steps[side]].iter().rev().take(NEARBY);
        earlier.filter(move |call| {
            call.kind == OperatorKind::Moves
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
        let Some(&write) = flow.writes_before(read).last() else { break };
        let Ok(step) = calls.binary_search_by_key(&flow.step_of(write), |call| flow.order.step(call.at))
        else {
            break;
        };
        let call = &calls[step];
        if call.kind != OperatorKind::Moves {
            if call.kind.matters() {
                way.maker = Some(call);
            }
            break;
        }
        let Some(source) = flow.reads_of(call.at).next() else { break };
        read = source;
    }
    way
}
