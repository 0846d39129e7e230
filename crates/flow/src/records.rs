//! The records of an access. One that is damaged or partial counts as absent.

use argtape_abi::{Slot, Stage};
use argtape_model::{Digest, Record, Run, Stored};

use crate::flow::Flow;
use crate::payloads::{self, intact, readable};
use crate::{AccessIx, Result, TaskIx};

impl Flow {
    /// The access's record at a stage, if it is a result and tells something of the bytes.
    pub fn record(&self, access: AccessIx, stage: Stage) -> Result<Option<Record>> {
        Ok(self.copies(access, stage)?.next())
    }

    /// Where the whole payload of that record is, if the capture has it.
    pub fn stored(&self, access: AccessIx, stage: Stage) -> Result<Option<Stored>> {
        Ok(self.copies(access, stage)?.find_map(|record| Run::whole(&record).ok().cloned()))
    }

    /// Every such record: a dump repeats those from before dispatch once for each block.
    pub fn copies(&self, access: AccessIx, stage: Stage) -> Result<impl Iterator<Item = Record> + use<>> {
        let slot = self.access(access).slot;
        let records = self.run.records(self.order.id(self.access(access).task))?;
        Ok(records
            .into_iter()
            .filter(move |record| (record.slot, record.stage) == (slot, stage) && readable(record)))
    }

    /// The task's integer scalars, by slot. They often say which part of a shared tensor is its own.
    pub fn integers(&self, task: TaskIx) -> Result<Vec<(Slot, u64)>> {
        let records = self.run.records(self.order.id(task))?;
        let integer = |record: &Record| {
            let scalar = record.scalar().filter(|scalar| record.copy == 0 && !scalar.dtype().is_float())?;
            Some((record.slot, scalar.bits()))
        };
        Ok(records.iter().filter_map(integer).collect())
    }

    /// The whole payload of an access's record, if it is there and intact.
    pub fn recorded(&self, access: AccessIx, stage: Stage) -> Result<Option<Vec<u8>>> {
        let Some(record) = self.record(access, stage)? else { return Ok(None) };
        Ok(intact(self.run.read(&record))?.filter(|bytes| bytes.len() as u64 == self.view(access).bytes()))
    }

    /// The digest of an access's payload at a stage, if its bytes or its fingerprint are there and intact.
    pub fn digest(&self, access: AccessIx, stage: Stage) -> Result<Option<Digest>> {
        let Some(record) = self.record(access, stage)? else { return Ok(None) };
        payloads::digest(&self.run, &record)
    }
}
