//! Where a task's tensors lie: which share memory, how it is aligned, and what steering changes.

use argtape_abi::steer::{Impossible, Outcome, Point, Request, Site, Steer};
use argtape_abi::{Lanes, View};
use argtape_kernel::worker::{Argument, Region};
use argtape_render::reason::replay::{Ground, Refusal};

use crate::Error;
use crate::case::{Case, Stop};
use crate::operand::Operand;

const DEFAULT_ALIGN: u64 = 64;
/// An address with more zeros than this has them by chance, and keeping them would hold the guard off.
const MAX_RECORDED_ALIGN: u64 = 1024;
const MAX_STEERED_ALIGN: u64 = 1 << 30;
const MAX_REGION_BYTES: u64 = 1 << 42;

/// One tensor's buffer, on a line of addresses that it shares with the others of its group.
#[derive(Debug, Clone, Copy)]
struct Spot {
    group: usize,
    base: i128,
    bytes: u64,
    align: u64,
}

/// A buffer of unknown size ends with its view's last row.
fn buffer_bytes(tensor: &Operand) -> u64 {
    let rows = |view: &View| {
        let steps = view.shape().iter().zip(view.strides());
        let reach = steps.map(|(&len, &stride)| u64::from(len) * u64::from(stride)).max().unwrap_or(0);
        let elements = if view.numel() == 0 { 0 } else { view.start_offset().saturating_add(reach) };
        elements.saturating_mul(view.dtype().size() as u64)
    };
    let recorded = tensor.buffer.and_then(|buffer| buffer.bytes);
    recorded.unwrap_or_else(|| rows(&tensor.view)).max(tensor.view.span().end)
}

fn recorded(case: &Case<'_>) -> Vec<Spot> {
    let mut spots: Vec<Spot> = Vec::new();
    for (index, tensor) in case.tensors.iter().enumerate() {
        let addr = tensor.buffer.map(|buffer| buffer.addr.0);
        let align = addr.map_or(DEFAULT_ALIGN, |addr| 1 << (addr | MAX_RECORDED_ALIGN).trailing_zeros());
        let mut spot = Spot {
            group: index,
            base: addr.unwrap_or(0).into(),
            bytes: buffer_bytes(tensor),
            align: align.max(DEFAULT_ALIGN),
        };
        // A size that is only a guess must not join two buffers that merely lie side by side.
        let certain = |tensor: &Operand| {
            let buffer = tensor.buffer?;
            let base = i128::from(buffer.addr.0);
            Some(base..base + i128::from(buffer.bytes.unwrap_or(0).max(tensor.view.span().end).max(1)))
        };
        for earlier in 0..index {
            let both = certain(tensor).zip(certain(&case.tensors[earlier]));
            if both.is_some_and(|(ours, theirs)| ours.start < theirs.end && theirs.start < ours.end) {
                let from = spot.group;
                let to = spots[earlier].group;
                for member in spots.iter_mut().chain([&mut spot]).filter(|it| it.group == from) {
                    member.group = to;
                }
            }
        }
        spots.push(spot);
    }
    spots
}

/// The regions and the tensors of a job, without payloads yet; and whether steering moved any.
pub(crate) fn place(case: &Case<'_>, lanes: Lanes) -> Result<(Vec<Region>, Vec<Argument>, bool), Stop> {
    for tensor in case.tensors.iter().filter(|tensor| tensor.view.numel() > 0) {
        if tensor.buffer.and_then(|buffer| buffer.bytes).is_some_and(|bytes| bytes < tensor.view.span().end) {
            return Err(Stop::lacking(Some(tensor.slot), Ground::PastItsBuffer(tensor.slot)));
        }
    }
    let mut spots = recorded(case);
    let steered = match case.options.steer.as_deref() {
        Some(steer) => steer_all(steer, case, lanes, &mut spots)?,
        None => false,
    };
    let mut groups: Vec<(usize, i128)> = Vec::new();
    let mut regions = Vec::new();
    let mut arguments = Vec::new();
    for (spot, tensor) in spots.iter().zip(&case.tensors) {
        if !groups.iter().any(|&(group, _)| group == spot.group) {
            let members = || spots.iter().filter(|other| other.group == spot.group);
            let start = members().map(|it| it.base).min().unwrap_or(0);
            let bytes = members().map(|it| it.base + i128::from(it.bytes)).max().unwrap_or(0) - start;
            if bytes > MAX_REGION_BYTES.into() {
                return Err(Stop::lacking(
                    Some(tensor.slot),
                    Ground::NoMemory { slot: tensor.slot, cause: Refusal::TooLarge },
                ));
            }
            let align = members().map(|it| it.align).max().unwrap_or(DEFAULT_ALIGN);
            groups.push((spot.group, start));
            regions.push(Region {
                bytes: bytes as u64,
                align,
                offset: start.rem_euclid(align.into()) as u64,
            });
        }
        let region = groups.iter().position(|&(group, _)| group == spot.group).unwrap_or(0);
        let first = (spot.base - groups[region].1) as u64 + tensor.view.span().start;
        arguments.push(Argument {
            view: tensor.view,
            buffer_bytes: spot.bytes,
            region,
            first,
            input: None,
            kept: None,
            priority: 0,
            result: None,
        });
    }
    Ok((regions, arguments, steered))
}

/// A request's offset is that of the view's first element, and moves all that shares its buffer.
fn steer_all(steer: &dyn Steer, case: &Case<'_>, lanes: Lanes, spots: &mut [Spot]) -> Result<bool, Stop> {
    let first =
        |spots: &[Spot], index: usize| spots[index].base + i128::from(case.tensors[index].view.span().start);
    let mut steered = false;
    let mut aliases = Vec::new();
    for (index, tensor) in case.tensors.iter().enumerate() {
        let spot = spots[index];
        let slot = tensor.slot;
        let impossible = |why| Error::Usage(format!("task {} slot {slot}: {why}", case.task.id));
        let mut site = Site::argument(Point::Placement, case.task.id, lanes, slot);
        let named =
            case.run.meta().buffers.iter().find(|named| Some(named.buffer.identity()) == tensor.identity());
        site.buffer = named.map(|named| named.name.as_str());
        let mut asked = Request::new(spot.bytes, spot.align);
        asked.offset = first(spots, index).rem_euclid(spot.align.into()) as u64;
        let mut request = asked;
        steer.request(&site, &mut request);
        if !request.align.is_power_of_two() || request.align > MAX_STEERED_ALIGN {
            return Err(impossible(Impossible(
                "asked for an alignment that is not a power of two up to 1 GiB",
            ))
            .into());
        }
        if request.alias.is_some_and(|other| other == slot || other.index() >= spots.len()) {
            return Err(impossible(Impossible(
                "asked to alias a slot that is not another tensor of the task",
            ))
            .into());
        }
        let served = if request.bytes.max(request.offset) > MAX_REGION_BYTES {
            Outcome::Refused
        } else {
            Outcome::Granted { addr: request.offset, bytes: request.bytes }
        };
        let mut outcome = served;
        steer.outcome(&site, &request, &mut outcome);
        let Outcome::Granted { addr, bytes } = outcome.check(served).map_err(impossible)? else {
            let cause = if served == outcome { Refusal::TooLarge } else { Refusal::Steered };
            return Err(Stop::lacking(Some(slot), Ground::NoMemory { slot, cause }));
        };
        if bytes < tensor.view.span().end && tensor.view.numel() > 0 {
            return Err(impossible(Impossible("left the buffer too small for its view")).into());
        }
        steered |= request != asked || outcome != served;
        spots[index].bytes = bytes;
        let shift = i128::from(addr) - first(spots, index);
        match request.alias {
            Some(other) => aliases.push((index, other.index(), if addr == asked.offset { 0 } else { addr })),
            None if (addr, request.align) == (asked.offset, asked.align) => {}
            None => spots.iter_mut().filter(|it| it.group == spot.group).for_each(|it| {
                it.base += shift;
                it.align = request.align;
            }),
        }
    }
    for (index, other, past) in aliases {
        spots[index].base += first(spots, other) + i128::from(past) - first(spots, index);
        spots[index].group = spots[other].group;
        spots[index].align = spots[other].align;
    }
    Ok(steered)
}
