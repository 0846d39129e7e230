//! A trace in words.

use std::collections::HashSet;
use std::fmt;

use argtape_model::text::{count, list};

use super::{Producer, RunInput, Why};
use crate::{Evidence, Finding};

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_headline(f)?;
        f.write_str(match self.by {
            Evidence::Address => "\nTraced by address, which is exact.",
            Evidence::Content => {
                "\nTraced by content where there are no addresses: equal bytes need not be the same bytes."
            }
        })?;
        write_findings(f, "Changed on the way", &self.changes)?;
        write_findings(f, "Suspects", &self.suspects)?;
        if !self.producers.is_empty() {
            write_producers(f, &self.producers)?;
            let (inputs, open): (Vec<_>, Vec<_>) =
                self.inputs.iter().partition(|input| input.unrecorded.is_empty());
            let or_views = if self.lacks_views { ", or views that the dump omits" } else { "" };
            write_reads(f, &format!("Inputs of the run{or_views}"), &inputs)?;
            write_reads(f, "Inputs of the run, or outputs that were not recorded", &open)?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\nnote: {note}"))
    }
}

impl Why {
    fn write_headline(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.element, self.value) {
            (Some(element), Some(value)) => write!(f, "Element {element:?} = {value} of slot")?,
            (Some(element), None) => write!(f, "Element {element:?} of slot")?,
            (None, _) => f.write_str("Slot")?,
        }
        let arg = self.arg.as_ref().map(|name| format!(" `{name}`")).unwrap_or_default();
        write!(f, " {}{arg} of {} ({}) ", self.slot, self.site, self.stage)?;
        let nearest =
            self.producers.iter().find(|producer| !producer.unchanged).map(|producer| producer.depth);
        let writers =
            self.producers.iter().filter(|producer| Some(producer.depth) == nearest && !producer.unchanged);
        let is_changed = |change: &Finding| {
            (change.site(), change.slot, change.stage)
                == (Some(&self.site), Some(self.slot), Some(self.stage))
        };
        let writers = list(writers.map(|writer| &writer.site), 3);
        match (&self.overwritten, nearest) {
            (Some(writer), _) => write!(f, "changed after {writer}, wrote it. No task's records show that write."),
            (None, Some(_)) if self.changes.iter().any(is_changed) => {
                write!(f, "is not all as its writers left it: some bytes changed after {writers}, wrote there.")
            }
            (None, Some(_)) => write!(f, "was written by {writers}."),
            (None, None) => match self.inputs.iter().find(|input| !input.unrecorded.is_empty()) {
                Some(input) => write!(
                    f,
                    "has no recorded writer. It may come from {}, whose tensors are not all recorded.",
                    list(&input.unrecorded, 3)
                ),
                None if self.lacks_views => f.write_str(
                    "has no recorded writer: it is an input of the run, or a slice or other view, which the dump omits.",
                ),
                None => f.write_str("has no recorded writer: it is an input of the run."),
            },
        }
    }
}

fn write_producers(f: &mut fmt::Formatter<'_>, producers: &[Producer]) -> fmt::Result {
    const SHOWN: usize = 40;
    write!(f, "\n\n{}, by steps back:", count(producers.len() as u64, "write"))?;
    for producer @ Producer { site, slot, depth, .. } in producers.iter().take(SHOWN) {
        write!(f, "\n{depth:>4}  {site}, {}", site.slot(*slot))?;
        if let Some(element) = &producer.element {
            write!(f, " at {element:?}")?;
        }
        if let Some((task, slot)) = producer.read_by.zip(producer.read_as) {
            write!(f, " -> slot {slot} of {task}")?;
        }
        if let Some(rank) = producer.read_on_rank {
            write!(f, " on rank {rank}")?;
        }
        if let Some(call) = &producer.via {
            write!(f, " (by {call})")?;
        }
        if producer.unchanged {
            f.write_str(" (left unchanged)")?;
        }
        if producer.changed {
            f.write_str(" (changed afterwards)")?;
        }
        if producer.by == Evidence::Content {
            f.write_str(" (by content)")?;
        }
    }
    if producers.len() > SHOWN {
        write!(f, "\n      and {} more; --json lists them", producers.len() - SHOWN)?;
    }
    Ok(())
}

fn write_findings(f: &mut fmt::Formatter<'_>, heading: &str, findings: &[Finding]) -> fmt::Result {
    const SHOWN: usize = 3;
    if findings.is_empty() {
        return Ok(());
    }
    write!(f, "\n\n{heading}:")?;
    for finding in findings.iter().take(SHOWN) {
        write!(f, "\n  {}", finding.message_with_run())?;
    }
    if findings.len() > SHOWN {
        write!(f, "\n  and {} more; --json lists them", findings.len() - SHOWN)?;
    }
    Ok(())
}

fn write_reads(f: &mut fmt::Formatter<'_>, heading: &str, reads: &[&RunInput]) -> fmt::Result {
    if reads.is_empty() {
        return Ok(());
    }
    let mut seen = HashSet::new();
    let names = reads.iter().map(|RunInput { site, slot, buffer, .. }| match buffer {
        Some(name) => format!("{}{name}", site.place),
        None => format!("{}{} of {}", site.place, site.slot(*slot), site.task),
    });
    write!(f, "\n\n{heading}: {}", list(names.filter(|name| seen.insert(name.clone())), 6))
}
