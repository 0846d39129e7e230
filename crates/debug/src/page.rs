//! The answer as a page.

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
    let differences = evidence.iter().flat_map(|one| &one.differences);
    page.add_heat_maps(differences.map(|(title, difference)| (title.as_str(), difference)));

    if let Some(flow) = answer.causes.first().and_then(|first| flows.at(first.site.place)) {
        let place = flow.run.place();
        let sites = answer.causes.iter().map(|cause| &cause.site);
        let causes: Vec<_> = sites.filter(|site| site.place == place).map(|site| site.task).collect();
        let follows = flows.downstream(&causes.iter().map(|&task| (place, task)).collect());
        let is_right = |task| evidence.iter().any(|one| one.right.contains(&(place, task)));
        page.add_graph(flow, &causes, |task| follows.contains(&(place, task)), is_right);
    }
    let passes =
        answer.passes.iter().map(|pass| PageEntry { head: pass.to_string(), lines: pass.notes.clone() });
    page.add_list("passes", "Passes", passes);
    page.html()
}
