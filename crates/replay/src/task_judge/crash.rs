//! Rulings on a kernel that died, hung, or touched what is not its own.

use argtape_abi::Slot;
use argtape_kernel::worker::{Fault, Job, Outcome, Spot, trap_word, trapped_slot};
use argtape_model::TaskState;
use argtape_render::reason::replay::{AccessPlace, Ground};

use crate::Result;
use crate::ruling::{Ruling, Verdict};
use crate::task_judge::TaskJudge;

/// No process has memory at or past this address, and the processor does not name one in a fault.
const IMPOSSIBLE_ADDRESS: u64 = 1 << 47;

/// Where `spot` is from the tensor nearest to it.
fn locate(job: &Job, spot: Spot) -> AccessPlace {
    let at = i128::from(spot.offset);
    let distance = |first: u64, end: u64| (i128::from(first) - at).max(at + 1 - i128::from(end)).max(0);
    let near = job.tensors.iter().enumerate().filter(|(_, tensor)| tensor.region == spot.region);
    let nearest = near.min_by_key(|(_, it)| (distance(it.span().start, it.span().end), it.result.is_none()));
    let Some((slot, span)) = nearest.and_then(|(slot, it)| Some((Slot::new(slot as u64)?, it.span()))) else {
        return AccessPlace::OutsideBuffers;
    };
    let in_buffer = job.regions.get(spot.region).is_some_and(|region| (0..region.bytes.into()).contains(&at));
    match (i128::from(span.start) - at, at - i128::from(span.end)) {
        (before @ 1.., _) => AccessPlace::Before { slot, bytes: before as u64, in_buffer },
        (_, past @ 0..) => AccessPlace::Past { slot, bytes: past as u64, in_buffer },
        (inside, _) => AccessPlace::Between { slot, bytes: -inside as u64 },
    }
}

impl TaskJudge<'_> {
    /// The ruling on any outcome but a result.
    pub fn rule_on_fault(&mut self, outcome: &Outcome) -> Result<Ruling> {
        let case = self.case;
        let job = self.job;
        let mut ruling = match outcome {
            Outcome::Refused(cause) => return Ok(Ruling::lacking(None, Ground::Refused(cause.clone()))),
            Outcome::Strayed { spot, input: Some(input) } => {
                let slot = case.tensors[*input].slot;
                let byte = (spot.offset - job.tensors[*input].first as i64) as u64;
                Ruling::differs(slot, Ground::WritesInput { slot, byte })
            }
            Outcome::Strayed { spot, .. } => {
                let at = locate(job, *spot);
                Ruling::new(Verdict::Differs, at.slot(), Ground::WritesOutside(at))
            }
            Outcome::Timeout => Ruling::new(Verdict::Timeout, None, Ground::TimedOut(case.options.timeout)),
            Outcome::Signal { fault: Some(fault), trial, .. } => {
                if let Some(ruling) = self.device_pointer(fault)? {
                    return Ok(ruling);
                }
                let at = match (fault.spot, fault.addr) {
                    (Some(spot), _) => locate(job, spot),
                    (None, Some(addr)) => AccessPlace::Address(addr),
                    (None, None) => AccessPlace::ImpossibleAddress,
                };
                let ground = Ground::BadAccess { signal: outcome.to_string(), write: fault.write, at };
                let ruling = Ruling::new(Verdict::Crashed, at.slot(), ground);
                if job.trials.get(*trial).is_some_and(|trial| trial.front) {
                    ruling.and(Ground::FoundByStrict)
                } else {
                    ruling
                }
            }
            _ => Ruling::new(Verdict::Crashed, None, Ground::Died(outcome.to_string())),
        };
        let repeated = match (case.task.state, outcome) {
            (TaskState::Faulted { signal: recorded, .. }, Outcome::Signal { signal, .. }) => {
                recorded == *signal
            }
            (TaskState::Faulted { signal: 0, .. }, Outcome::Panicked(_) | Outcome::AskedForMore(_)) => true,
            (TaskState::Dispatched, _) => ruling.verdict != Verdict::Differs,
            _ => false,
        };
        // A task that was only in flight when its run was killed may fail here because of the guess.
        let may_be_the_guess = case.task.state == TaskState::Dispatched
            && ruling.verdict == Verdict::Crashed
            && (case.is_wild_guess || ruling.slot.is_some_and(|slot| case.guessed.contains(slot)));
        if !case.guessed.is_empty() && (!repeated || may_be_the_guess) {
            return Ok(self.lacks_outputs());
        }
        if repeated {
            ruling = ruling.and(Ground::RecordedRunStoppedHere);
        } else if let Some(lack) = self.lacks_argument(outcome)? {
            return Ok(lack);
        }
        if !case.guessed.is_empty() {
            ruling = ruling.and(Ground::GuessedShape(case.guessed));
        }
        Ok(ruling)
    }

    pub fn lacks_outputs(&self) -> Ruling {
        let slots = self.case.guessed;
        Ruling::lacking(slots.iter().next(), Ground::NeverCompleted { slots, was_tried: true })
    }

    /// A fault at an address that a scalar holds: the device had memory there, and no capture has it.
    fn device_pointer(&mut self, fault: &Fault) -> Result<Option<Ruling>> {
        if fault.spot.is_some() || self.case.task.state.is_unfinished() {
            return Ok(None);
        }
        for (index, &word) in self.job.scalars.iter().enumerate() {
            let suspect = match fault.addr {
                Some(addr) => word >= 4096 && addr.abs_diff(word) < word / 2,
                None => word >= IMPOSSIBLE_ADDRESS,
            };
            // If it is a pointer, the fault moves with it.
            let trap = trap_word(24);
            let followed = |outcome| matches!(outcome, Outcome::Signal { fault: Some(Fault { addr: Some(addr), .. }), .. } if addr.abs_diff(trap) < 1 << 36);
            if suspect
                && (fault.addr == Some(word) || followed(self.rerun(|job| job.scalars[index] = trap)?.0))
            {
                let slot = self.case.scalar_slot(index);
                return Ok(Some(Ruling::lacking(Some(slot), Ground::DeviceAddress { slot, address: word })));
            }
        }
        Ok(None)
    }

    /// Where a last argument could be missing unseen: does it matter what the unused slots hold?
    pub fn lacks_argument(&mut self, outcome: &Outcome) -> Result<Option<Ruling>> {
        if !self.case.may_lack_arguments() || *outcome == Outcome::Timeout {
            return Ok(None);
        }
        let plain = self.rerun(|_| {})?;
        let trapped = self.rerun(|job| job.trap_unused_slots = true)?;
        let slot = match (&plain.0, &trapped.0) {
            (_, Outcome::Signal { fault: Some(Fault { addr: Some(addr), .. }), .. })
                if trapped_slot(*addr).is_some() =>
            {
                trapped_slot(*addr)
            }
            (Outcome::AskedForMore(_), _) => None,
            (Outcome::Returned, _) if plain != trapped && plain == self.rerun(|_| {})? => None,
            (Outcome::Signal { .. }, Outcome::Returned) => None,
            _ => return Ok(None),
        };
        Ok(Some(Ruling::lacking(slot.and_then(|slot| Slot::new(slot as u64)), Ground::ReadsUnrecorded(slot))))
    }
}
