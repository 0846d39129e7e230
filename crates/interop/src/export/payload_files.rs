//! `npy` and `raw`: a folder with one file a payload.

use std::fs;
use std::path::{Path, PathBuf};

use argtape_abi::DType;
use argtape_model::{Error, Filter, Record, Run, Task};

use super::job::{Job, payload_name, shape};
use super::out::Out;
use super::sink::Sink;
use crate::Result;
use crate::tensors::NpyWriter;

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
                job.skip(run, record, "its dtype is unknown; --format raw writes its bytes".into());
                continue;
            }
            job.warn_if_partial(record);
            let name = format!("{}.{}", payload_name(record), if NPY { "npy" } else { "bin" });
            let path = self.0.join(name);
            let mut out = Out::create(&path)?;
            let damage = if NPY {
                let mut npy =
                    NpyWriter::new(&mut out, record.dtype(), &shape(record)).map_err(Error::io(&path))?;
                let damage =
                    job.copy_pieces(run, stored, |piece| Ok(npy.write(piece).map_err(Error::io(&path))?))?;
                if damage.is_none() {
                    npy.finish().map_err(Error::io(&path))?;
                }
                damage
            } else {
                job.copy_pieces(run, stored, |piece| out.bytes(piece))?
            };
            match damage {
                Some(damage) => {
                    out.discard()?;
                    job.skip(run, record, damage);
                }
                None => out.close()?,
            }
        }
        Ok(job.progress.advance(1)?)
    }

    fn finish(self, _: &Run, _: &mut Job<'_>) -> Result<()> {
        Ok(())
    }
}
