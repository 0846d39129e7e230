//! Several chips in one process.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::Builder;

use argtape_abi::comm::MAX_RANKS;
use argtape_host::tape_path;

use crate::comm::{Fabric, Halt, Link};
use crate::config::check_rank_count;
use crate::round::Round;
use crate::{Error, Orchestrator, Result, RunReport, Simulator};

/// A rank's tape in a folder, or by a pattern with `{rank}`.
fn rank_tape(output: &Path, rank: u32) -> PathBuf {
    tape_path(output, Some(rank), Some(u32::MAX))
}

impl Simulator {
    /// As [`Simulator::run`], on `ranks` chips that share their windows. Each calls `orchestration` on a
    /// thread of its own; [`Orchestrator::rank`] tells which it is.
    ///
    /// The config's tape is a folder, which gets a `rank<r>.tape` for each. When one rank stops, all do.
    /// The report adds up the ranks, and lists each in [`RunReport::ranks`].
    pub fn run_ranks<T: Send>(
        &self,
        ranks: u32,
        orchestration: impl Fn(&mut Orchestrator<'_>) -> Result<T> + Sync,
    ) -> Result<(RunReport, Option<Vec<T>>)> {
        check_rank_count(ranks)?;
        let chips: Vec<Self> = (0..ranks).map(|rank| self.as_rank(rank, ranks)).collect();
        let surplus = self.config.tape.as_deref().map(|folder| self.claim(folder, &chips)).transpose()?;
        let mut reports = chips.iter().map(Self::begin).collect::<Result<Vec<_>>>()?;
        for tape in surplus.unwrap_or_default() {
            fs::remove_file(&tape).map_err(argtape_model::Error::io(&tape))?;
        }
        let mut values = None;
        let mut culprit = None;
        for number in 0..self.config.rounds.get() {
            drop(values);
            let fabric = Fabric::new(ranks, self.config.tape_of(number).is_some());
            let results = run_round(&chips, &fabric, number, &mut reports, &orchestration);
            fabric.close();
            if let Some(&Halt::Rank(rank)) = fabric.halt.get() {
                culprit = Some(rank);
            }
            values = results?.into_iter().collect();
            if reports.iter().any(|report| report.stop.is_some()) {
                values = None;
                break;
            }
        }
        Ok((RunReport::of_ranks(reports, self.config.tape.as_deref(), culprit), values))
    }

    fn as_rank(&self, rank: u32, ranks: u32) -> Self {
        let mut chip = self.clone();
        chip.config.rank = Some(rank);
        chip.config.ranks = Some(ranks);
        chip.config.tape = self.config.tape.as_deref().map(|folder| rank_tape(folder, rank));
        chip
    }

    /// Refuses a folder that holds a capture, before any rank writes. With `force`, returns the tapes
    /// of that capture that no rank will replace.
    fn claim(&self, folder: &Path, chips: &[Self]) -> Result<Vec<PathBuf>> {
        if folder.exists() && !folder.is_dir() {
            let why = "with --ranks, -o names a folder, and this is a file";
            return Err(argtape_model::Error::invalid(folder, why).into());
        }
        let own = chips.iter().filter_map(|chip| chip.config.tape.clone()).filter(|tape| tape.exists());
        let surplus: Vec<PathBuf> = (chips.len() as u32..MAX_RANKS)
            .map(|rank| rank_tape(folder, rank))
            .filter(|tape| tape.is_file() && argtape_format::open(tape).is_ok())
            .collect();
        let taken: Vec<PathBuf> = own.chain(surplus.iter().cloned()).collect();
        taken.iter().try_for_each(|tape| self.config.inputs.check_output(tape))?;
        match taken.into_iter().next() {
            Some(taken) if !self.config.force => Err(argtape_model::Error::Exists(taken).into()),
            _ => Ok(surplus),
        }
    }
}

fn run_round<T: Send>(
    chips: &[Simulator],
    fabric: &Arc<Fabric>,
    number: u32,
    reports: &mut [RunReport],
    orchestration: &(impl Fn(&mut Orchestrator<'_>) -> Result<T> + Sync),
) -> Result<Vec<Option<T>>> {
    let results: Vec<Result<Option<T>>> = std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for ((rank, chip), report) in (0..).zip(chips).zip(reports) {
            let link = Link::new(fabric, rank, &chip.config);
            let stop = move || fabric.stop(rank.into());
            let run = move || {
                let result =
                    Round::start(chip, number, link).and_then(|round| round.run(report, orchestration));
                result.inspect_err(|_| stop())
            };
            let thread = Builder::new().name(format!("argtape-rank-{rank}")).spawn_scoped(scope, run);
            threads.push(thread.inspect_err(|_| stop()));
        }
        let join = |thread: std::io::Result<std::thread::ScopedJoinHandle<'_, _>>| {
            thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(join).collect()
    });
    let in_rank = |(rank, result): (usize, Result<Option<T>>)| {
        result.map_err(|error| match error {
            Error::Invalid(why) if chips.len() > 1 => Error::Invalid(format!("rank {rank}: {why}")),
            other => other,
        })
    };
    results.into_iter().enumerate().map(in_rank).collect()
}
