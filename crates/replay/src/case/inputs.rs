//! The bytes that a task's tensors held before it ran.

use argtape_format::{self as format, Payload, Record, Run};
use rangemap::RangeSet;

use super::{Case, Operand};
use crate::Result;
use argtape_flow::covers;

impl Case<'_> {
    /// Fills `payload` with the tensor's bytes before the task, or says why it cannot.
    pub fn read_input(&mut self, index: usize, payload: &mut [u8]) -> Result<Result<(), String>> {
        let tensor = &self.tensors[index];
        if let Some(given) = &tensor.given {
            payload.copy_from_slice(given.bytes());
            return Ok(Ok(()));
        }
        let read = read_into(self.run, tensor.before.first(), payload)?;
        if read.is_ok()
            && tensor.role.writes()
            && tensor.before.len() > 1
            && !self.settle_copies(tensor, payload)?
        {
            let reason = format!(
                "the capture lacks slot {} as it was before the task: its {} copies were taken while blocks ran",
                tensor.slot,
                tensor.before.len()
            );
            self.doubt = Some((tensor.slot, reason));
        }
        Ok(read)
    }

    /// A dump copies an in-out again for each block, while earlier blocks write it. An element's first
    /// value is one that is not its last; where there are two such, only earlier tasks can tell.
    fn settle_copies(&self, tensor: &Operand, payload: &mut [u8]) -> Result<bool> {
        let (mut last, mut copy) = (vec![0; payload.len()], vec![0; payload.len()]);
        let has_last = read_into(self.run, tensor.after.as_ref(), &mut last)?.is_ok();
        let size = tensor.view.dtype().size();
        let mut settled = true;
        for record in &tensor.before[1..] {
            if read_into(self.run, Some(record), &mut copy)?.is_err() || copy == payload {
                continue;
            }
            for ((first, copy), last) in
                payload.chunks_mut(size).zip(copy.chunks(size)).zip(last.chunks(size))
            {
                if has_last && first == last {
                    first.copy_from_slice(copy);
                }
                settled &= first == copy || has_last && copy == last;
            }
        }
        let mut filled = RangeSet::new();
        if let Some(buffer) = tensor.identity().filter(|_| !settled) {
            self.history.before(self.task.id, buffer, &tensor.view, payload, &mut filled);
        }
        Ok(settled || covers(&filled, 0..payload.len()))
    }
}

/// Fills `payload` with the whole payload of `record`, or says why it cannot.
pub(crate) fn read_into(
    run: &Run,
    record: Option<&Record>,
    payload: &mut [u8],
) -> Result<Result<(), String>> {
    let stored = match record.and_then(Record::tensor).map_or(&Payload::None, |tensor| &tensor.payload) {
        _ if payload.is_empty() => return Ok(Ok(())),
        Payload::Full(stored) if stored.bytes() == payload.len() as u64 => stored,
        Payload::Full(_) => return Ok(Err("its size is not that of the view".into())),
        other => {
            let cause = other.cause().map(|cause| format!(" ({cause})")).unwrap_or_default();
            return Ok(Err(format!("{}{cause}", other.state().explain())));
        }
    };
    let copied = run.for_each_piece(stored, |at, piece| {
        payload[at as usize..][..piece.len()].copy_from_slice(piece);
        Ok(())
    });
    match copied {
        Err(format::Error::Damaged { reason, .. }) => Ok(Err(format!("it is damaged ({reason})"))),
        other => Ok(Ok(other?)),
    }
}
