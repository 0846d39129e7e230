//! The links, flags and checks that the docs name in passing exist.

use std::collections::HashSet;

use argtape_tests::sandbox;

use super::pages::{Page, pages, root};

/// Flags that `argtape --help` does not list.
const UNLISTED_FLAGS: &[&str] = &[
    // simpler's.
    "--enable-dep-gen",
    "--enable-chip-swimlane",
    // Of `run_collect.sh`, `cargo xtask python` and the Python package's command.
    "--build-only",
    "--release",
    "--reference",
    // Of `cargo xtask capi` and `trials`.
    "--write",
    "--case",
    "--keep",
    // Of the pytest plug-in.
    "--argtape-dir",
    "--argtape-timeout",
    "--argtape-args",
];

fn anchors(page: &Page) -> Vec<String> {
    let kept = |c: &char| c.is_alphanumeric() || "-_".contains(*c);
    let anchor = |heading: &str| {
        heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-").chars().filter(kept).collect()
    };
    page.prose().lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let pages = pages();
    for page in &pages {
        let path = root().join(&page.name);
        let prose = page.prose().split('`').step_by(2).collect::<String>();
        let targets = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|target| !target.starts_with("http")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let file = file.canonicalize().unwrap_or_else(|_| panic!("{}: {target}", page.name));
            let linked = pages.iter().find(|other| root().join(&other.name).canonicalize().unwrap() == file);
            let has_heading = linked.is_some_and(|linked| anchors(linked).contains(&anchor.into()));
            assert!(anchor.is_empty() || has_heading, "{}: {target}", page.name);
        }
    }
}

#[test]
fn every_flag_and_check_that_is_named_exists() {
    let flags = |text: &str| -> Vec<String> {
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '-');
        words.filter(|word| word.starts_with("--") && !word.ends_with('-')).map(Into::into).collect()
    };
    let sandbox = sandbox!();
    let help = sandbox.run("--help", 0).stdout;
    let listed =
        help.lines().skip_while(|&line| line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands = Vec::from_iter(names.filter(|name| !["", "help"].contains(name)));
    let known =
        commands.iter().flat_map(|command| flags(&sandbox.run(&format!("{command} --help"), 0).stdout));
    let known: HashSet<String> = known.chain(UNLISTED_FLAGS.iter().map(|&flag| flag.into())).collect();

    for page in pages() {
        for code in page.prose().split('`').skip(1).step_by(2) {
            let exists = match Vec::from_iter(code.split_whitespace())[..] {
                ["cargo", "xtask", check, ..] => {
                    check == "NAME" || root().join(format!("xtask/src/{check}.rs")).exists()
                }
                ["argtape", command, ..] | [command, ..]
                    if commands.contains(&command) || command.starts_with("--") =>
                {
                    flags(code).iter().all(|flag| known.contains(flag))
                }
                ["argtape", _, ..] => false,
                _ => true,
            };
            assert!(exists, "{}: {code}", page.name);
        }
    }
}
