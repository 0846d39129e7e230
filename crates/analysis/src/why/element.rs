//! The writes that one element's value comes from.

use argtape_abi::Stage;
use argtape_flow::{AccessIx, Evidence, Flow, Footprints, Seen, locate, payloads};
use argtape_model::Run;
use argtape_numeric::Number;

use crate::Result;

/// An element as a record shows it, if the capture has its bytes.
pub(super) fn value(flow: &Flow, access: AccessIx, stage: Stage, flat: u64) -> Result<Option<Number>> {
    let record = flow.record(access, stage)?;
    let dtype = flow.view(access).dtype();
    let Some(stored) = record.as_ref().and_then(|record| Run::whole(record).ok()) else { return Ok(None) };
    let bytes = payloads::window(&flow.run, stored, flat * dtype.size() as u64, dtype.size() as u64)?;
    Ok(bytes.and_then(|bytes| Number::at(dtype, &bytes, 0)))
}

/// Where an element of a record comes from.
#[derive(Default)]
pub(super) struct Origin {
    /// Its last writer, or the members of a group that wrote or added to it; each with its flat index there.
    pub writers: Vec<(AccessIx, u64)>,
    /// More members can have written it than it is seen to have had values.
    pub is_ambiguous: bool,
    /// Whether the record has another value than they left; `None` if that cannot be told.
    pub is_changed: Option<bool>,
}

/// One element of one record.
struct Element<'a> {
    flow: &'a Flow,
    access: AccessIx,
    stage: Stage,
    flat: u64,
    value: Option<Number>,
}

impl Origin {
    pub fn of(flow: &Flow, access: AccessIx, stage: Stage, flat: u64) -> Result<Self> {
        let element = Element { flow, access, stage, flat, value: value(flow, access, stage, flat)? };
        let mut last =
            if flow.group_of(access).is_some() { Some(access) } else { element.last_before(access) };
        while let Some(write) = last {
            let Some(group) = flow.group_of(write) else {
                let writers = element.placed(&[write]);
                let is_changed = element.differs_from(&writers)?;
                return Ok(Self { writers, is_ambiguous: false, is_changed });
            };
            let members = &flow.groups()[group].members;
            let origin = element.among(members, write)?;
            if !origin.writers.is_empty() {
                return Ok(origin);
            }
            // The group left it alone. Each turn goes back in the order, so the loop ends.
            let first = members.iter().copied().find(|&member| element.place_in(member).is_some());
            last = first.and_then(|first| element.last_before(first));
        }
        Ok(Self::default())
    }
}

impl Element<'_> {
    /// Its flat index in another slot's view.
    fn place_in(&self, write: AccessIx) -> Option<u64> {
        let ours = self.flow.view(self.access);
        let theirs = self.flow.view(write);
        let is_same_payload =
            self.flow.access(self.access).by == Evidence::Content && theirs.bytes() == ours.bytes();
        let byte = if is_same_payload {
            self.flat * ours.dtype().size() as u64
        } else {
            locate(theirs, ours.offset_of(self.flat))?
        };
        Some(byte / theirs.dtype().size() as u64)
    }

    fn placed(&self, writes: &[AccessIx]) -> Vec<(AccessIx, u64)> {
        writes.iter().filter_map(|&write| Some((write, self.place_in(write)?))).collect()
    }

    /// The last write before `access` whose view holds it.
    fn last_before(&self, access: AccessIx) -> Option<AccessIx> {
        let writes = self.flow.writes_before(access);
        writes.into_iter().rfind(|&write| self.place_in(write).is_some())
    }

    /// Whether none of `writes` left this value. Of a group, any member may have been the last.
    fn differs_from(&self, writes: &[(AccessIx, u64)]) -> Result<Option<bool>> {
        let Some(own) = self.value else { return Ok(None) };
        let mut differs = Some(true);
        for &(write, flat) in writes {
            let is_as_wide =
                self.flow.view(write).dtype().size() == self.flow.view(self.access).dtype().size();
            match value(self.flow, write, Stage::After, flat)? {
                Some(left) if is_as_wide && left.bits() == own.bits() => return Ok(Some(false)),
                Some(_) if is_as_wide => {}
                _ => differs = None,
            }
        }
        Ok(differs)
    }

    /// The members whose work on it the record holds. `one` is a member whose view holds it.
    fn among(&self, members: &[AccessIx], one: AccessIx) -> Result<Origin> {
        let flow = self.flow;
        let Some(flat) = self.place_in(one) else { return Ok(Origin::default()) };
        let footprints = Footprints::of(&[(flow, members, flow.view(one))], &[flat])?;
        let samples = &footprints.samples[0];
        let values = samples.values(0).len();
        let is_own_value = |seen: Option<f64>| {
            seen.zip(self.value).is_some_and(|(seen, own)| seen.to_bits() == own.to_f64().to_bits())
        };
        let mut writers = Vec::new();
        for number in footprints.writers(0) {
            let change = samples.at(number, 0);
            let is_yet_to_come = values == 2 && change.is_seen() && is_own_value(change.before);
            let is_there = self.holds_work_of(members[number], is_own_value(change.after));
            if change.is_possible() && is_there && !is_yet_to_come {
                writers.push(members[number]);
            }
        }
        Ok(Origin {
            is_ambiguous: writers.len() > 1 && writers.len() >= values,
            is_changed: self.differs_from(&self.placed(members))?,
            writers: self.placed(&writers),
        })
    }

    /// Whether a member can have written before the record was taken.
    fn holds_work_of(&self, member: AccessIx, left_this_value: bool) -> bool {
        let flow = self.flow;
        let access = flow.access(self.access);
        if flow.access(member).task == access.task {
            return self.stage == Stage::After;
        }
        let is_earlier = flow.step_of(member) < flow.step_of(self.access);
        if matches!(access.seen, Seen::AsRecorded | Seen::Early) {
            return is_earlier;
        }
        // Nothing orders the two, so the events say which came first.
        let own = flow.task_of(self.access);
        let taken = if self.stage == Stage::After { own.completed } else { own.dispatched };
        match flow.task_of(member).dispatched.zip(taken) {
            Some((began, taken)) => began < taken,
            None => is_earlier || left_this_value,
        }
    }
}
