//! A hazard as a finding.

use std::ops::Range;

use argtape_abi::comm::{Event, Op, Until};
use argtape_model::Meta;
use argtape_render::reason::{Comm, Missing, NearMiss, Party, Wait, WindowBytes};

use super::{Call, Calls, Fault, Hazard};
use crate::{Detail, Finding, Kind, Site};

/// How many calls are searched for a `cacheinvalid` that missed its bytes.
const SEARCHED_CALLS: usize = 4096;

/// What a wait, ended or not, asked for and saw.
pub(crate) fn wait_of(meta: &Meta, event: &Event) -> Wait {
    Wait {
        window: meta.window_name(event.window),
        index: event.offset / size_of::<i32>() as u64,
        until: Until::from_code(event.mode).unwrap_or(Until::Equal),
        wanted: event.value as i32,
        held: (event.value >> 32) as i32,
    }
}

impl Calls<'_> {
    /// The finding, at the task that has to change.
    pub(crate) fn finding(&self, hazard: &Hazard) -> Finding {
        let (own, other) = hazard.fault.parties();
        let own = &self.list[own];
        let other = other.map(|other| &self.list[other]);
        let (rank, window) = hazard.copy;
        let window = self.run(own).meta().window_name(window);
        let place = WindowBytes { window: window.clone(), rank: rank.into(), bytes: hazard.bytes.clone() };
        let (kind, reason) = self.reason(hazard, own, other, place);
        let detail = Detail::Window {
            window,
            window_rank: rank.into(),
            bytes: [hazard.bytes.start, hazard.bytes.end],
            other_rank: self.other_rank(hazard),
            other_task: other.map(|other| self.task(other).id),
            missing: match hazard.missing {
                Missing::Fence => Some("fence"),
                Missing::Cacheinvalid => Some("cacheinvalid"),
                Missing::Nothing => None,
            },
        };
        Finding::new(kind, reason).at(Site::new(self.run(own), self.task(own)), None, None).with(detail)
    }

    /// The rank that reads the bytes, is signalled or also writes, if that is known.
    pub(crate) fn other_rank(&self, hazard: &Hazard) -> Option<u32> {
        match (hazard.fault.parties().1, hazard.fault) {
            (Some(other), _) => Some(self.run(&self.list[other]).rank()),
            (None, Fault::Overtaken { signal, .. }) => Some(self.list[signal].event.peer.into()),
            (None, _) => None,
        }
    }

    fn reason(&self, hazard: &Hazard, own: &Call, other: Option<&Call>, place: WindowBytes) -> (Kind, Comm) {
        let op = own.event.op;
        let missing = hazard.missing;
        let party = other.map(|other| self.party(own, other));
        match hazard.fault {
            Fault::Overtaken { write, signal, .. } => {
                let near_miss = self.near_miss(own, write..signal, missing);
                let signal = &self.list[signal];
                let by = if signal.has_same_task(own) { None } else { Some(self.task(signal).id) };
                let to = signal.event.peer.into();
                let reason = Comm::Overtaken { op, place, to, by, reader: party, missing, near_miss };
                (Kind::SignalBeforeData, reason)
            }
            Fault::OldLine { read, .. } => {
                let near_miss =
                    self.near_miss(own, own.event.origin.min(read as u64) as usize..read, missing);
                (Kind::StaleRead, Comm::OldLine { place, writer: party, near_miss })
            }
            Fault::Unpublished { write, read } => {
                let near_miss = self.near_miss(own, write..read.unwrap_or(self.list.len()), missing);
                (Kind::StaleRead, Comm::Unpublished { op, place, reader: party, missing, near_miss })
            }
            Fault::SharedLine { .. } => {
                let undone = other.map(|write| write.event.op).zip(party);
                (Kind::FalseSharing, Comm::SharedLine { place, undone, missing })
            }
            Fault::OldSignal { write, .. } => {
                let wait = wait_of(self.run(own).meta(), &own.event);
                let sender = self.party(own, &self.list[write]);
                (Kind::StaleSignal, Comm::OldSignal { wait, place, sender })
            }
        }
    }

    fn party(&self, own: &Call, other: &Call) -> Party {
        if !other.has_same_task(own) {
            Party::Task(self.run(other).rank(), self.task(other).id)
        } else if other.event.block != own.event.block {
            Party::Block(other.event.block)
        } else if other.event.lane != own.event.lane {
            Party::Lane
        } else {
            Party::Same
        }
    }

    /// Looks among `between` for a region `cacheinvalid` that seems meant for `call`'s bytes.
    fn near_miss(&self, call: &Call, between: Range<usize>, missing: Missing) -> Option<NearMiss> {
        if missing != Missing::Cacheinvalid {
            return None;
        }
        let between = self.list.get(between)?;
        let names_them = |other: &&Call| {
            (other.run, other.task, other.event.block) == (call.run, call.task, call.event.block)
                && (other.event.op, other.event.window) == (Op::INVALIDATE_LINE, call.event.window)
                && other.event.range().contains(&call.event.offset)
        };
        let meant = between.iter().take(SEARCHED_CALLS).find(names_them)?;
        Some(if meant.event.peer == call.event.peer { NearMiss::FirstLineOnly } else { NearMiss::OtherRank })
    }
}
