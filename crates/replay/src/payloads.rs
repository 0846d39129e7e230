//! Reads records' payloads, or says what they lack.

use argtape_abi::{Slot, Stage};
use argtape_model::{Error, Payload, Record, Run};
use argtape_render::reason::replay::Lack;

use crate::Result;

/// The record of a slot at a stage, unless the task was cut short there.
pub(crate) fn find_record(records: &[Record], slot: Slot, stage: Stage) -> Option<&Record> {
    records.iter().find(|record| (record.slot, record.stage) == (slot, stage) && !record.partial)
}

/// Fills `payload` with the whole payload of `record`.
pub(crate) fn read_into(run: &Run, record: Option<&Record>, payload: &mut [u8]) -> Result<Result<(), Lack>> {
    let stored = match record.and_then(Record::tensor).map_or(&Payload::None, |tensor| &tensor.payload) {
        _ if payload.is_empty() => return Ok(Ok(())),
        Payload::Full(stored) if stored.bytes() == payload.len() as u64 => stored,
        Payload::Full(_) => return Ok(Err(Lack::WrongSize)),
        other => return Ok(Err(Lack::Payload(other.state(), other.cause()))),
    };
    let copied = run.for_each_piece(stored, |at, piece| {
        payload[at as usize..][..piece.len()].copy_from_slice(piece);
        Ok(())
    });
    match copied {
        Err(Error::Damaged { reason, .. }) => Ok(Err(Lack::Damaged(reason.to_string()))),
        other => Ok(Ok(other?)),
    }
}

/// A dump copies an in-out again for each block, while earlier blocks write it. An element's first value is one
/// that is not its last. `payload` comes with the first copy; returns whether no element had two such values.
pub(crate) fn merge_copies(
    run: &Run,
    copies: &[Record],
    after: Option<&Record>,
    payload: &mut [u8],
) -> Result<bool> {
    let [first, others @ ..] = copies else { return Ok(true) };
    if others.is_empty() {
        return Ok(true);
    }
    let Some(tensor) = first.tensor() else { return Ok(true) };
    let size = tensor.view.dtype().size();
    let mut last = vec![0; payload.len()];
    let has_last = read_into(run, after, &mut last)?.is_ok();
    let mut copy = vec![0; payload.len()];
    let mut settled = true;
    for record in others {
        if read_into(run, Some(record), &mut copy)?.is_err() {
            // The copy that is lost may be the only one from before the first block.
            settled = false;
            continue;
        }
        if copy == payload {
            continue;
        }
        for ((first, copy), last) in payload.chunks_mut(size).zip(copy.chunks(size)).zip(last.chunks(size)) {
            if has_last && first == last {
                first.copy_from_slice(copy);
            }
            settled &= first == copy || has_last && copy == last;
        }
    }
    Ok(settled)
}
