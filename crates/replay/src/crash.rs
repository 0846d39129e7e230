//! Rulings on a kernel that died, hung, or touched what is not its own.

use argtape_abi::Slot;
use argtape_format::{TaskState, text};
use argtape_kernel::worker::{Fault, Job, Outcome, Spot, spare_slot, spare_word};

use crate::Result;
use crate::case::slots_text;
use crate::judge::Bench;
use crate::report::{Ruling, Verdict};

/// No process has memory at or past this address, and the processor does not name one in a fault.
const IMPOSSIBLE_ADDRESS: u64 = 1 << 47;

/// The tensor nearest to `spot`, and where the spot is from it.
fn locate(job: &Job, spot: Spot) -> (Option<Slot>, String) {
    let at = i128::from(spot.offset);
    let distance = |first: u64, end: u64| (i128::from(first) - at).max(at + 1 - i128::from(end)).max(0);
    let near = job.tensors.iter().enumerate().filter(|(_, tensor)| tensor.region == spot.region);
    let nearest = near.min_by_key(|(_, it)| (distance(it.span().start, it.span().end), it.result.is_none()));
    let Some((slot, tensor)) = nearest else { return (None, "outside its buffers".into()) };
    let (span, bytes) = (tensor.span(), |count: i128| text::count(count as u64, "byte"));
    let place = match (i128::from(span.start) - at, at - i128::from(span.end)) {
        (before @ 1.., _) => format!("{} before the start of slot {slot}", bytes(before)),
        (_, past @ 0..) => format!("{} past the end of slot {slot}", bytes(past)),
        (inside, _) => format!("between the elements of slot {slot}, {} from its first", bytes(-inside)),
    };
    let inside = job.regions.get(spot.region).is_some_and(|region| (0..region.bytes.into()).contains(&at));
    (Slot::new(slot as u64), format!("{place}, {} its buffer", if inside { "inside" } else { "outside" }))
}

impl Bench<'_> {
    /// The ruling on any outcome but a result.
    pub fn rule_on_mishap(&mut self, outcome: &Outcome) -> Result<Ruling> {
        let (case, job) = (self.case, self.job);
        let mut ruling = match outcome {
            Outcome::Refused(cause) => return Ok(Ruling::lacking(None, cause)),
            Outcome::Strayed { spot, input: Some(input) } => {
                let byte = spot.offset - job.tensors[*input].first as i64;
                let reason = format!(
                    "it writes into the input in slot {input}, {} from its first element",
                    text::count(byte as u64, "byte")
                );
                Ruling::new(Verdict::Differs, Slot::new(*input as u64), reason)
            }
            Outcome::Strayed { spot, .. } => {
                let (slot, place) = locate(job, *spot);
                Ruling::new(Verdict::Differs, slot, format!("it writes outside its outputs' views: {place}"))
            }
            Outcome::Timeout => {
                let seconds = case.options.timeout.as_secs_f64();
                Ruling::new(Verdict::Timeout, None, format!("it did not return within {seconds} s"))
            }
            Outcome::Signal { fault: Some(fault), trial, .. } => {
                if let Some(ruling) = self.device_pointer(fault)? {
                    return Ok(ruling);
                }
                let access = fault.write.map_or("access", |write| if write { "write" } else { "read" });
                let (slot, place) = match (fault.spot, fault.addr) {
                    (Some(spot), _) => locate(job, spot),
                    (None, Some(addr)) => (None, format!("at address {addr:#x}, near none of its buffers")),
                    (None, None) => (None, "at a misaligned or impossible address".into()),
                };
                let ruling =
                    Ruling::new(Verdict::Crashed, slot, format!("{outcome}: a bad {access} {place}"));
                if job.trials.get(*trial).is_some_and(|trial| trial.front) {
                    ruling.and("found by --strict")
                } else {
                    ruling
                }
            }
            _ => Ruling::new(Verdict::Crashed, None, outcome.to_string()),
        };
        let repeated = match (case.task.state, outcome) {
            (TaskState::Faulted { signal: recorded, .. }, Outcome::Signal { signal, .. }) => {
                recorded == *signal
            }
            (TaskState::Faulted { signal: 0, .. }, Outcome::Panicked(_)) => true,
            (TaskState::Dispatched, _) => ruling.verdict != Verdict::Differs,
            _ => false,
        };
        if !case.guessed.is_empty()
            && (!repeated
                || ruling.slot.is_some_and(|slot| case.guessed.contains(slot))
                    && case.task.state == TaskState::Dispatched)
        {
            return Ok(self.lacks_outputs());
        }
        if repeated {
            ruling = ruling.and("the recorded run did not get past this task either");
        } else if let Some(lack) = self.lacks_argument(outcome)? {
            return Ok(lack);
        }
        if !case.guessed.is_empty() {
            ruling = ruling.and(format_args!("the shape of {} is a guess", slots_text(case.guessed)));
        }
        Ok(ruling)
    }

    pub fn lacks_outputs(&self) -> Ruling {
        let guessed = self.case.guessed;
        let reason = format!(
            "the capture lacks {}, since the task never completed; with a guessed shape the failure does not repeat",
            slots_text(guessed)
        );
        Ruling::lacking(guessed.iter().next(), reason)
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
            let bait = spare_word(24);
            let followed = |outcome| matches!(outcome, Outcome::Signal { fault: Some(Fault { addr: Some(addr), .. }), .. } if addr.abs_diff(bait) < 1 << 36);
            if suspect
                && (fault.addr == Some(word) || followed(self.rerun(|job| job.scalars[index] = bait)?.0))
            {
                let slot = self.case.scalar_slot(index);
                let reason = format!(
                    "the scalar in slot {slot} is a device address ({word:#x}), and the capture lacks the memory that it points to"
                );
                return Ok(Some(Ruling::lacking(Some(slot), reason)));
            }
        }
        Ok(None)
    }

    /// Where a last argument could be missing unseen: does it matter what the spare slots hold?
    pub fn lacks_argument(&mut self, outcome: &Outcome) -> Result<Option<Ruling>> {
        if !self.case.may_lack_arguments() || *outcome == Outcome::Timeout {
            return Ok(None);
        }
        let (plain, trapped) = (self.rerun(|_| {})?, self.rerun(|job| job.trap_spare_slots = true)?);
        let slot = match (&plain.0, &trapped.0) {
            (_, Outcome::Signal { fault: Some(Fault { addr: Some(addr), .. }), .. })
                if spare_slot(*addr).is_some() =>
            {
                spare_slot(*addr)
            }
            (Outcome::Panicked(message), _)
                if message.contains(" is not a tensor") || message.ends_with(" is not a scalar") =>
            {
                None
            }
            (Outcome::Returned, _) if plain != trapped && plain == self.rerun(|_| {})? => None,
            (Outcome::Signal { .. }, Outcome::Returned) => None,
            _ => return Ok(None),
        };
        let which = slot.map_or("past the last recorded one".into(), |slot| format!("in slot {slot}"));
        let reason = format!("the kernel reads an argument {which}, which the capture lacks");
        Ok(Some(Ruling::lacking(slot.and_then(|slot| Slot::new(slot as u64)), reason)))
    }
}
