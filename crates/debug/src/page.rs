//! The answer as a page.

use std::collections::HashSet;
use std::path::Path;

use argtape_analysis::{Page, PageEntry};
use argtape_render::Finding;

use crate::answer::Answer;
use crate::flows::Flows;
use crate::passes::Evidence;

pub(crate) fn html(answer: &Answer, evidence: &[Evidence], flows: &Flows, paths: &[&Path]) -> String {
    let entry =
        |finding: &Finding| PageEntry { head: finding.message_with_run(), lines: finding.evidence.clone() };
    let mut page = Page::new(&answer.headline(), answer.status(), paths);
    page.add_list("findings", "What is wrong", answer.findings.iter().map(entry));
    page.add_list("suspects", "Suspects, likeliest first", answer.suspects.iter().map(entry));
    let advice = answer.advice.iter().map(|advice| PageEntry { head: advice.clone(), lines: Vec::new() });
    page.add_list("advice", "What would decide", advice);
    page.add_heat_maps(
        evidence
            .iter()
            .flat_map(|one| &one.differences)
            .map(|(title, difference)| (title.as_str(), difference)),
    );

    if let Some(flow) = answer.causes.first().and_then(|first| flows.at(first.site.place)) {
        let place = flow.run.place();
        let causes: Vec<_> = answer
            .causes
            .iter()
            .filter(|cause| cause.site.place == place)
            .map(|cause| cause.site.task)
            .collect();
        let follows = flows.downstream(&causes.iter().map(|&task| (place, task)).collect());
        let is_right = |task| evidence.iter().any(|one| one.right.contains(&(place, task)));
        let right: HashSet<_> =
            flow.order.tasks().map(|task| task.id).filter(|&task| is_right(task)).collect();
        page.add_graph(flow, &causes, |task| follows.contains(&(place, task)), |task| right.contains(&task));
    }
    let passes =
        answer.passes.iter().map(|pass| PageEntry { head: pass.to_string(), lines: pass.notes.clone() });
    page.add_list("passes", "Passes", passes);
    page.html()
}
