//! `tape`: any run as a tape.

use std::path::Path;

use argtape_abi::Level;
use argtape_format::Writer;
use argtape_model::{Filter, Payload, Record, Run, Task};

use super::job::Job;
use super::sink::Sink;
use crate::Result;

pub(super) struct Tape(Writer);

impl Sink for Tape {
    const FILE: Option<&'static str> = Some("run.tape");

    fn create(path: &Path, run: &Run, filter: &Filter) -> Result<Self> {
        let mut meta = run.meta().clone();
        if let Some((rank, dispatch)) = run.place().rank.zip(run.place().dispatch) {
            meta.rank = Some(rank);
            meta.dispatch = Some(dispatch);
        }
        if filter.picks_records() {
            meta.config = Some(Level::Partial.into());
        }
        if filter.picks_records() || filter.picks_tasks() {
            meta.notes.push("it was exported with filters, and holds only a part of its run".into());
        }
        Ok(Self(Writer::create(path, meta, false)?))
    }

    fn task(&mut self, run: &Run, task: &Task, records: Vec<Record>, job: &mut Job<'_>) -> Result<()> {
        let damage = self.0.copy_task(run, task, &records)?;
        for record in &records {
            if let Some(damage) = damage.iter().find(|damage| damage.record == Some(record.key())) {
                job.skip(run, record, format!("it is damaged: {}", damage.message));
            } else if record.payload().and_then(Payload::cause).is_some() {
                // The copy says what the original says, and keeps a truncated payload's first bytes.
            } else if let Some(stored) = job.whole(run, record) {
                job.exported.payloads += 1;
                job.exported.payload_bytes += stored.bytes();
            }
        }
        Ok(job.progress.advance(1)?)
    }

    fn finish(mut self, run: &Run, _: &mut Job<'_>) -> Result<()> {
        self.0.copy_losses(run);
        self.0.close()?;
        Ok(())
    }
}
