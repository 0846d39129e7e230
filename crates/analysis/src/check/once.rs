//! Buffers that were taken once as read-only, and changed.

use argtape_flow::AccessIx;
use argtape_model::Unconfirmed;
use argtape_render::reason::Once;

use super::findings::Findings;
use super::subject::Subject;
use crate::strays::{self, MAX_SEARCHES};
use crate::{Finding, Kind};

pub(super) fn changes(subject: &Subject<'_>, findings: &mut Findings<'_>) {
    let flow = subject.flow;
    let meta = subject.run.meta();
    let mut unchecked = 0;
    let mut searches = 0;
    for Unconfirmed { buffer, changed, .. } in &meta.unconfirmed {
        let Some(bytes) = changed.clone() else {
            unchecked += 1;
            continue;
        };
        let address = buffer.addr.0.saturating_add(bytes.start);
        let named = meta.buffers.iter().find(|named| named.buffer.identity() == buffer.identity());
        let name = named.map_or_else(|| buffer.addr.to_string(), |named| format!("{:?}", named.name));
        findings.fault(Finding::new(Kind::Race, Once::Changed { buffer: name, bytes }));

        searches += 1;
        let is_of_it =
            |&access: &AccessIx| flow.buffer_of(access).is_some_and(|it| it.identity() == buffer.identity());
        if searches <= MAX_SEARCHES
            && let Some(victim) = flow.in_order().rfind(is_of_it)
        {
            let nearest = flow.writes_next_to(address).into_iter();
            findings.suspects.extend(nearest.map(|neighbour| strays::suspect(flow, victim, neighbour)));
        }
    }
    if unchecked > 0 {
        findings.note(Kind::Unchecked, Once::NotChecked(unchecked));
    }
}
