//! What a shared slot held before its group, after it, and around one member.

use argtape_abi::Stage;
use argtape_flow::{AccessIx, Contents, Flow, covers};

use crate::Result;
use crate::elements::distance;
use crate::payloads::{merge_copies, read_into};

/// With this many changed elements for each member, the first record is plainly the furthest from the last.
const ELEMENTS_TO_TELL: usize = 64;
/// A share of a squared distance.
const FAR_NEARER: f64 = 1e-3;

/// Some bytes, after their [`distance`] from others.
type Candidate = ((f64, usize), Vec<u8>);

/// What one member's own records show.
pub(crate) struct OwnRecords {
    pub before: Vec<u8>,
    pub after: Vec<u8>,
    /// `before` is sure to hold none of the member's own work.
    pub is_whole: bool,
}

impl OwnRecords {
    /// A pure output has no record from before, so `start` stands in.
    pub fn of(flow: &Flow, member: AccessIx, start: impl FnOnce() -> Vec<u8>) -> Result<Option<Self>> {
        let Some(after) = flow.recorded(member, Stage::After)? else { return Ok(None) };
        Ok(match recorded_before(flow, member)? {
            Some((before, is_whole)) => Some(Self { before, after, is_whole }),
            None if flow.access(member).role.reads() => None,
            None => Some(Self { before: start(), after, is_whole: true }),
        })
    }
}

fn recorded_before(flow: &Flow, member: AccessIx) -> Result<Option<(Vec<u8>, bool)>> {
    let copies: Vec<_> = flow.copies(member, Stage::Before)?.collect();
    let mut before = vec![0; flow.view(member).bytes() as usize];
    if read_into(&flow.run, copies.first(), &mut before)?.is_err() {
        return Ok(None);
    }
    let is_whole =
        merge_copies(&flow.run, &copies, flow.record(member, Stage::After)?.as_ref(), &mut before)?;
    Ok(Some((before, is_whole)))
}

/// The members of its group that have the view of `write`. With no group, that is the write alone.
pub(crate) fn members_with_view_of(flow: &Flow, write: AccessIx) -> Vec<AccessIx> {
    let mut members = flow.group_of(write).map_or(vec![write], |group| flow.groups()[group].members.clone());
    members.retain(|&member| flow.access(member).view == flow.access(write).view);
    members
}

/// What a view held before any member ran.
pub(crate) struct Start {
    pub contents: Contents,
    /// It is shown, and not only the likeliest of the members' records.
    pub is_sure: bool,
}

impl Start {
    /// `members` have one view. What earlier tasks left counts first; the rest is from the first member's record.
    pub fn of(flow: &Flow, members: &[AccessIx]) -> Result<Self> {
        let mut contents = flow.left_before(members[0])?;
        let whole = 0..contents.bytes.len();
        if covers(&contents.known, whole.clone()) {
            return Ok(Self { contents, is_sure: !flow.has_blind_spots() });
        }
        let Some((first, is_sure)) = first_record(flow, members)? else {
            return Ok(Self { contents, is_sure: !flow.access(members[0]).role.reads() });
        };
        for gap in contents.known.gaps(&whole) {
            contents.bytes[gap.clone()].copy_from_slice(&first[gap]);
        }
        contents.known.insert(whole);
        Ok(Self { contents, is_sure })
    }
}

/// A dispatch is numbered after its records are taken, so those of the first hold no member's work. Without numbers:
/// each member's work takes the bytes further from where they started, so the first record is the furthest from the
/// settled state.
fn first_record(flow: &Flow, members: &[AccessIx]) -> Result<Option<(Vec<u8>, bool)>> {
    let dtype = flow.view(members[0]).dtype();
    let dispatched: Option<Vec<u64>> =
        members.iter().map(|&member| flow.task_of(member).dispatched).collect();
    let earliest =
        dispatched.and_then(|times| times.into_iter().zip(members).min()).map(|(_, &member)| member);
    if let Some(earliest) = earliest
        && let Some(found) = recorded_before(flow, earliest)?
    {
        return Ok(Some(found));
    }
    let settled = flow.settled(members[0])?;

    let mut furthest: Option<Candidate> = None;
    let mut has_all = true;
    for &member in members {
        let Some((before, _)) = recorded_before(flow, member)? else {
            has_all = false;
            continue;
        };
        let apart = settled.as_ref().map_or((0.0, 0), |settled| distance(dtype, &before, settled));
        if furthest.as_ref().is_none_or(|(most, _)| apart > *most) {
            furthest = Some((apart, before));
        }
    }
    let Some(((_, changed), bytes)) = furthest else { return Ok(None) };
    if has_all && changed >= ELEMENTS_TO_TELL * members.len() {
        return Ok(Some((bytes, true)));
    }
    let is_zero = bytes.iter().all(|&byte| byte == 0);
    Ok(Some((bytes, is_zero)))
}

/// What `member`'s view held after its whole group. Where several records may be the last, it is the nearest to `ours`.
///
/// Additions that cancel can hide which record is the last. So if `ours` holds some work of every member, any record
/// counts that is far nearer to it than the likely ones.
pub(crate) fn settled_nearest(
    flow: &Flow,
    member: AccessIx,
    ours: &[u8],
    has_all_work: bool,
) -> Result<Option<Vec<u8>>> {
    let nearest_of = |candidates: &[AccessIx]| -> Result<Option<Candidate>> {
        let mut nearest: Option<Candidate> = None;
        for &last in candidates {
            let Some(settled) = flow.settled_if_last(last)?.filter(|it| it.len() == ours.len()) else {
                continue;
            };
            let apart = distance(flow.view(member).dtype(), ours, &settled);
            if nearest.as_ref().is_none_or(|(least, _)| apart < *least) {
                nearest = Some((apart, settled));
            }
        }
        Ok(nearest)
    };
    let Some((apart, likely)) = nearest_of(&flow.last_writers(member)?)? else { return Ok(None) };
    if flow.group_of(member).is_none() || !has_all_work || apart.0 == 0.0 {
        return Ok(Some(likely));
    }
    let other = nearest_of(&members_with_view_of(flow, member))?
        .filter(|(nearer, _)| nearer.0 < FAR_NEARER * apart.0);
    Ok(Some(other.map_or(likely, |(_, settled)| settled)))
}
