//! `npy` and `raw`: a folder with one file a payload.

use std::fs;
use std::path::{Path, PathBuf};

use argtape_abi::DType;
use argtape_format::{Error, Filter, Record, Run, Task};

use super::sink::{Job, Out, Sink, key, payload_name, shape};
use crate::{Result, tensors};

pub(super) type Npy = Folder<true>;
pub(super) type Raw = Folder<false>;

pub(super) struct Folder<const NPY: bool>(PathBuf);

impl<const NPY: bool> Sink for Folder<NPY> {
    const PAYLOADS_ONLY: bool = true;

    fn create(path: &Path, _: &Run, _: &Filter) -> Result<Self> {
        fs::create_dir_all(path).map_err(Error::io(path))?;
        Ok(Self(path.to_owned()))
    }

    fn task(&mut self, run: &Run, _: &Task, records: Vec<Record>, job: &mut Job<'_>) -> Result<()> {
        for record in &records {
            let Some(stored) = job.whole(run, record) else { continue };
            if NPY && record.dtype() == DType::Unknown {
                job.skip(run, key(record), "its dtype is unknown; --format raw writes its bytes".into());
                continue;
            }
            job.mind_partial(record);
            let name = format!("{}.{}", payload_name(record), if NPY { "npy" } else { "bin" });
            let mut out = Out::create(&self.0.join(name))?;
            if NPY {
                out.bytes(&tensors::npy_header(record.dtype(), &shape(record)))?;
            }
            if job.append(run, record, stored, &mut out)? { out.close()? } else { out.discard()? }
        }
        Ok(job.progress.advance(1)?)
    }

    fn finish(self, _: &Run, _: &mut Job<'_>) -> Result<()> {
        Ok(())
    }
}
