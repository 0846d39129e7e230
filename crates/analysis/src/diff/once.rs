//! Tasks whose inputs only look the same, since a buffer was taken once.

use std::collections::HashSet;

use argtape_render::Grouping;
use argtape_render::reason::Once;

use super::Diff;
use super::roots::{Root, RunPair};
use crate::{Kind, Result};

/// Makes suspects of the causes that read such a buffer in either run, if it changed or was not checked again.
pub(super) fn demote(diff: &mut Diff, pair: &mut RunPair) -> Result<()> {
    let [ours, theirs] = [&pair.trace.flow.run, &pair.trace.other.run];
    if ours.meta().unconfirmed.is_empty() && theirs.meta().unconfirmed.is_empty() {
        return Ok(());
    }
    let mut suspects = Grouping::default();
    let mut doubted = HashSet::new();
    let is_cause = |root: &Root| root.divergence.kind == Kind::Kernel;
    for root in pair.roots.iter().filter(|root| is_cause(root)) {
        let mut input = ours.unconfirmed_input(root.divergence.site.task)?;
        if let (None, Some(twin)) = (input, root.divergence.task_in_b) {
            input = theirs.unconfirmed_input(twin)?;
        }
        if let Some((slot, buffer)) = input {
            let doubt = Once::Reads { slot, has_changed: buffer.changed.is_some() };
            suspects.add(root.divergence.finding().because(doubt));
            doubted.insert(root.task);
        }
    }
    pair.roots.retain(|root| !(is_cause(root) && doubted.contains(&root.task)));
    diff.suspects.extend(suspects.finish());
    Ok(())
}
