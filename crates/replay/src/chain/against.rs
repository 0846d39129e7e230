//! What a chain is judged by: its own records, another run, or goldens.

mod goldens;

use std::collections::HashMap;

use argtape_analysis::Against;
use argtape_flow::{AccessIx, Flow, GroupIx, Pairing, TaskIx};
use argtape_model::{Capture, Progress, Run};
use argtape_render::reason::replay::Lack;

use self::goldens::Goldens;
use crate::group::Footprints;
use crate::task_judge::Baseline;
use crate::{Error, Options, Report, Result, TaskReport};

/// What one run's chain is judged by, as an [`Against`] asks.
pub(crate) enum ChainJudge<'a> {
    Recorded(&'a Flow),
    Run { ours: &'a Flow, theirs: Box<Flow>, partners: HashMap<TaskIx, TaskIx> },
    Goldens(Box<Goldens<'a>>),
}

/// The write whose settled state a shared slot should come to.
pub(crate) struct Settling<'a> {
    pub flow: &'a Flow,
    pub write: AccessIx,
}

/// The run of `capture` that has the same place as `run`.
fn counterpart<'a>(capture: &'a Capture, run: &Run) -> Result<&'a Run> {
    let same = |other: &&Run| (other.rank(), other.dispatch()) == (run.rank(), run.dispatch());
    let only = match capture.runs() {
        [only] if run.place().rank.is_none() => Some(only),
        _ => None,
    };
    capture.runs().iter().find(same).or(only).ok_or_else(|| {
        let path = capture.path().display();
        Error::Usage(format!("{path} has no rank {} dispatch {}", run.rank(), run.dispatch()))
    })
}

impl<'a> ChainJudge<'a> {
    pub fn new(
        flow: &'a Flow,
        options: &'a Options,
        progress: &Progress,
        report: &mut Report,
    ) -> Result<Self> {
        match &options.against {
            None => Ok(Self::Recorded(flow)),
            Some(Against::Capture(capture)) => {
                let theirs = Box::new(Flow::of(counterpart(capture, &flow.run)?, progress)?);
                let partners = Pairing::of(flow, &theirs, progress)?.pairs().map(Into::into).collect();
                Ok(Self::Run { ours: flow, theirs, partners })
            }
            Some(Against::Goldens { goldens, .. }) => {
                Ok(Self::Goldens(Box::new(Goldens::place(flow, goldens, options, report)?)))
            }
            Some(other) => Err(Error::Usage(format!("a chain cannot be judged by {other:?}"))),
        }
    }

    /// What a task's own outputs are held against.
    pub fn baseline(&self, task: TaskIx) -> Result<Baseline<'_>> {
        Ok(match self {
            Self::Recorded(_) => Baseline::Recorded,
            Self::Goldens(_) => Baseline::None(Lack::NoGolden),
            Self::Run { theirs, partners, .. } => match partners.get(&task) {
                None => Baseline::None(Lack::NoPartner),
                Some(&partner) => {
                    Baseline::Other(&theirs.run, theirs.run.records(theirs.order.task(partner).id)?)
                }
            },
        })
    }

    /// What a member's shared slot is held against.
    pub fn settling(&self, member: AccessIx) -> Result<Settling<'_>, Lack> {
        match self {
            Self::Recorded(flow) => Ok(Settling { flow, write: member }),
            Self::Goldens(_) => Err(Lack::NoGolden),
            Self::Run { ours, theirs, partners } => {
                let access = ours.access(member);
                let partner = partners.get(&access.task).ok_or(Lack::NoPartner)?;
                let kind = |flow: &Flow, write| (flow.view(write).dtype(), flow.view(write).numel());
                let write =
                    theirs.at(*partner, access.slot).filter(|&it| kind(theirs, it) == kind(ours, member));
                Ok(Settling { flow: theirs, write: write.ok_or(Lack::OtherTensor)? })
            }
        }
    }

    /// Offers what the chain has left in a slot, which a golden may be waiting for.
    pub fn offer(&mut self, write: AccessIx, bytes: impl FnOnce() -> Vec<u8>) {
        if let Self::Goldens(goldens) = self {
            goldens.offer(write, bytes);
        }
    }

    /// Offers the footprints of a group of which every member has run.
    pub fn offer_group(&mut self, group: GroupIx, footprints: Footprints<'a>) {
        if let Self::Goldens(goldens) = self {
            goldens.offer_group(group, footprints);
        }
    }

    /// Rules on what can only be judged once the chain has ended.
    pub fn conclude(&self, options: &Options, tasks: &mut [TaskReport], report: &mut Report) -> Result<()> {
        match self {
            Self::Goldens(goldens) => goldens.conclude(options, tasks, report),
            _ => Ok(()),
        }
    }
}
