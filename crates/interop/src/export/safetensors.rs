//! `safetensors`: one file with one tensor a payload.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use argtape_abi::DType;
use argtape_model::{Filter, Record, Run, Task};

use super::job::{Job, payload_name, shape};
use super::out::Out;
use super::sink::Sink;
use crate::{Error, Result, tensors};

/// Readers refuse a header of over 100 MB, and no entry of ours is shorter than 80 bytes.
const MAX_TENSORS: usize = 1_250_000;

/// The header lists every tensor, so the records wait here until all are known.
pub(super) struct Safetensors {
    path: PathBuf,
    records: Vec<Record>,
    tasks: u64,
}

impl Safetensors {
    fn header(&self) -> Result<Vec<u8>> {
        let entries = self.records.iter().map(|record| (payload_name(record), record.dtype(), shape(record)));
        Ok(tensors::safetensors_header(entries).map_err(argtape_model::Error::io(&self.path))?)
    }
}

impl Sink for Safetensors {
    const FILE: Option<&'static str> = Some("run.safetensors");
    const PAYLOADS_ONLY: bool = true;

    fn create(path: &Path, _: &Run, _: &Filter) -> Result<Self> {
        Ok(Self { path: path.to_owned(), records: Vec::new(), tasks: 0 })
    }

    fn task(&mut self, run: &Run, _: &Task, records: Vec<Record>, job: &mut Job<'_>) -> Result<()> {
        for record in records {
            match job.whole(run, &record) {
                None => {}
                Some(_) if record.dtype() == DType::Unknown => {
                    job.skip(run, &record, "its dtype is unknown".into())
                }
                Some(_) => self.records.push(record),
            }
        }
        self.tasks += 1;
        if self.records.len() > MAX_TENSORS {
            return Err(Error::Request(format!(
                "a safetensors file cannot list over {MAX_TENSORS} tensors; choose fewer with --task, --func or --slot"
            )));
        }
        Ok(job.progress.advance(0)?)
    }

    fn finish(mut self, run: &Run, job: &mut Job<'_>) -> Result<()> {
        // The widest elements first, so that every tensor is aligned.
        self.records.sort_by_key(|record| Reverse(record.dtype().size()));
        let reserved = self.header()?;
        let mut out = Out::create(&self.path)?;
        out.bytes(&reserved)?;
        job.progress.expect(self.records.len() as u64);
        let mut written = Vec::with_capacity(self.records.len());
        for record in &self.records {
            job.warn_if_partial(record);
            written.push(job.append(run, record, Run::whole(record)?, &mut out)?);
            job.progress.advance(1)?;
        }
        job.progress.advance(self.tasks)?;
        if !written.contains(&false) {
            return out.close();
        }
        // A header without the damaged tensors is shorter, and the format lets spaces follow it.
        let mut written = written.into_iter();
        self.records.retain(|_| written.next() == Some(true));
        let mut header = self.header()?;
        header.resize(reserved.len(), b' ');
        header[..8].copy_from_slice(&reserved[..8]);
        out.close_with_head(&header)
    }
}
