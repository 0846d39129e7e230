//! What a command said, read from its status and from the keys of its JSON that are promised to stay.

use argtape::Status;
use serde_json::Value;

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Pass,
    Finding,
    /// It could not judge, or it gave an error.
    NoVerdict,
    Panic,
}

/// A task that a command blames.
#[derive(Debug, Clone, Copy)]
pub(super) struct Blame {
    pub task: usize,
    /// The other task of a race.
    pub other: Option<usize>,
    /// Where it is said.
    pub listing: Listing,
}

/// Where an answer names a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Listing {
    /// As a cause, a bad task, or `first` with an output.
    Cause,
    /// As `first`, with an input.
    FirstInput,
    /// In a race that `check` finds.
    Race,
    /// In another finding of `check`.
    OtherFinding,
}

/// What a command said.
#[derive(Debug, Clone)]
pub(super) struct Answer {
    pub ending: Ending,
    pub blames: Vec<Blame>,
    pub suspects: Vec<usize>,
    pub only_in_run: Vec<usize>,
    pub only_in_good: Vec<usize>,
}

fn id(value: &Value) -> Option<usize> {
    usize::from_str_radix(value.as_str()?.strip_prefix("0x")?, 16).ok()
}

fn entries(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn ids(list: &Value) -> Vec<usize> {
    entries(list).filter_map(|entry| id(&entry["task"])).collect()
}

fn blame(entry: &Value, listing: Listing) -> Option<Blame> {
    Some(Blame { task: id(&entry["task"])?, other: id(&entry["other_task"]), listing })
}

impl Answer {
    pub fn without_json(ending: Ending) -> Self {
        Self { ending, blames: vec![], suspects: vec![], only_in_run: vec![], only_in_good: vec![] }
    }

    /// Reads the JSON of `diff`, `check` or `replay`.
    pub fn new(status: Status, json: &Value) -> Self {
        let ending = match status {
            Status::NothingFound => Ending::Pass,
            Status::Found => Ending::Finding,
            _ => Ending::NoVerdict,
        };
        let is_bad =
            |task: &&Value| matches!(task["verdict"].as_str(), Some("differs" | "crashed" | "timeout"));
        let causes = entries(&json["causes"])
            .chain(entries(&json["tasks"]).filter(is_bad))
            .chain([&json["first_bad"]]);
        let first = if json["first"]["stage"] == "before" { Listing::FirstInput } else { Listing::Cause };
        let mut blames = Vec::from_iter(blame(&json["first"], first));
        blames.extend(causes.filter_map(|entry| blame(entry, Listing::Cause)));
        for finding in entries(&json["findings"]) {
            let listing = if finding["kind"] == "race" { Listing::Race } else { Listing::OtherFinding };
            blames.extend(blame(finding, listing));
        }
        Self {
            ending,
            blames,
            suspects: ids(&json["suspects"]),
            only_in_run: ids(&json["only_in_a"]),
            only_in_good: ids(&json["only_in_b"]),
        }
    }
}
