//! Copying tasks from any run into a tape.

use argtape_model::{Damage, Digest, Error, Payload, Record, Result, Run, Task, TaskState, Value};

use super::writer::Writer;

impl Writer {
    /// Copies what `run` says of its own losses, damage and completeness, so that a whole copy hides none.
    /// Call it after the tasks, since reading them can find more damage.
    pub fn copy_losses(&mut self, run: &Run) {
        let summary = run.summary();
        self.set_losses(summary.lost.records, summary.lost.events, summary.waited);
        for damage in summary.damage.iter().chain(&run.damage_seen()) {
            if damage.record.is_none() {
                self.damage(&damage.message);
            }
        }
        if !summary.complete {
            self.mark_incomplete();
        }
    }

    /// Copies `task` and `records`, reading their payloads from `run` piece by piece.
    ///
    /// The records need not be all that the run has, and a payload may have been replaced by one
    /// without bytes. A payload that cannot be read is written as damaged, and returned.
    pub fn copy_task(&mut self, run: &Run, task: &Task, records: &[Record]) -> Result<Vec<Damage>> {
        let mut damage = Vec::new();
        for record in records {
            match self.copy_record(run, record) {
                Err(Error::Damaged { reason, .. }) => damage.push(Damage::to_record(record, reason)),
                other => other?,
            }
        }
        if let Some(timing) = &task.timing {
            self.timed(task.id, timing.scheduler, timing.dispatch, timing.finish, timing.recording);
            timing.spans.iter().for_each(|&span| self.ran(task.id, span));
        }
        if task.communicates {
            self.communicated(task.id, &run.comm_events(task.id)?);
        }
        self.submitted(task);
        if task.dispatched.is_some() || task.state == TaskState::Dispatched {
            self.dispatched(task.id, task.dispatched);
        }
        match task.state {
            TaskState::Completed => self.completed(task.id, task.completed),
            TaskState::Faulted { signal, addr } => self.faulted(task.id, signal, addr),
            _ => {}
        }
        Ok(damage)
    }

    fn copy_record(&mut self, run: &Run, record: &Record) -> Result<()> {
        let payload = record.payload().unwrap_or(&Payload::None);
        let Some(stored) = payload.stored() else {
            self.record(record);
            return Ok(());
        };
        if matches!(payload, Payload::Full(_)) && stored.piece_count() <= 1 {
            return match run.read(record) {
                Ok(bytes) => {
                    self.record_whole(record, &bytes[..], Digest::of(&bytes));
                    Ok(())
                }
                Err(error) => {
                    let mut damaged = record.clone();
                    if let Value::Tensor(tensor) = &mut damaged.value {
                        tensor.payload = Payload::Damaged;
                    }
                    self.record(&damaged);
                    Err(error)
                }
            };
        }
        let mut stream = self.begin(record);
        let copied = run.for_each_piece(stored, |_, piece| {
            self.piece(&mut stream, piece);
            Ok(())
        });
        self.end(stream, if copied.is_ok() { payload } else { &Payload::Damaged });
        copied
    }
}
