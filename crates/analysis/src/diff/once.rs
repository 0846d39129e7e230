//! Tasks whose inputs only look the same, since a buffer was taken once.

use argtape_model::Run;
use argtape_render::Grouping;
use argtape_render::reason::Once;

use super::Diff;
use super::causes::Roots;
use crate::{Kind, Result};

/// Makes suspects of the causes that read such a buffer in either run, if it changed or was not checked again.
pub(super) fn demote(diff: &mut Diff, roots: &mut Roots, runs: [&Run; 2]) -> Result<()> {
    if runs.iter().all(|run| run.meta().unconfirmed.is_empty()) {
        return Ok(());
    }
    let mut suspects = Grouping::default();
    let mut stays = Vec::new();
    for found in &roots.found {
        let mut input = runs[0].unconfirmed_input(found.site.task)?;
        if let (None, Some(twin)) = (input, found.task_in_b) {
            input = runs[1].unconfirmed_input(twin)?;
        }
        let input = input.filter(|_| found.kind == Kind::Kernel);
        if let Some((slot, buffer)) = input {
            suspects
                .add(found.finding().because(Once::Reads { slot, has_changed: buffer.changed.is_some() }));
        }
        stays.push(input.is_none());
    }
    let mut stays = stays.into_iter();
    roots.retain(|_, _| stays.next() == Some(true));
    diff.suspects.extend(suspects.finish());
    Ok(())
}
