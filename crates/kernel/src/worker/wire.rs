//! The messages between a worker and its server: a 32-bit length, then bincode.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io::{self, Read};
use std::path::PathBuf;
use std::ptr;

use bincode::config::{self, Config};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Job, Outcome, Shared};
use crate::Kernel;

const MAX_MESSAGE_BYTES: usize = 1 << 28;

/// A library to load.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Source {
    name: OsString,
    pub path: OsString,
}

impl Source {
    pub fn name(&self) -> PathBuf {
        self.name.clone().into()
    }
}

/// Indexes, by lane, into the kernels that a server has been told of.
type Lanes = [Option<usize>; 3];

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Batch<'a> {
    pub shared_bytes: usize,
    pub load: Vec<Source>,
    pub jobs: Vec<(Lanes, Cow<'a, Job>)>,
}

impl<'a> Batch<'a> {
    /// Adds the jobs' kernels to `known`.
    pub fn new(jobs: &[&'a Job], known: &mut Vec<Kernel>, shared: &Shared) -> Self {
        let mut load = Vec::new();
        let mut index_of = |kernel: &Kernel| {
            known.iter().position(|seen| ptr::eq(seen.build(), kernel.build())).unwrap_or_else(|| {
                if let Some(library) = kernel.library() {
                    load.push(Source {
                        name: library.name.clone().into(),
                        path: library.path.clone().into(),
                    });
                }
                known.push(kernel.clone());
                known.len() - 1
            })
        };
        let mut lanes = |job: &Job| job.kernels.each_ref().map(|kernel| kernel.as_ref().map(&mut index_of));
        let jobs = jobs.iter().map(|&job| (lanes(job), Cow::Borrowed(job))).collect();
        Self { shared_bytes: shared.capacity(), load, jobs }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Event {
    /// This library of the batch does not load.
    Refused(usize, String),
    /// This job did not end as [`Outcome::Returned`].
    Ended(usize, Outcome),
    Done,
}

fn format() -> impl Config {
    config::standard().with_limit::<MAX_MESSAGE_BYTES>()
}

pub(super) fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![0; 4];
    bincode::serde::encode_into_std_write(message, &mut bytes, format()).expect("plain data, into memory");
    let len = (bytes.len() - 4) as u32;
    bytes[..4].copy_from_slice(&len.to_le_bytes());
    bytes
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    bincode::serde::decode_from_slice(bytes, format()).map(|(message, _)| message).map_err(io::Error::other)
}

/// Waits for a whole message.
pub(super) fn read<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let mut len = [0; 4];
    from.read_exact(&mut len)?;
    let mut bytes = vec![0; (u32::from_le_bytes(len) as usize).min(MAX_MESSAGE_BYTES)];
    from.read_exact(&mut bytes)?;
    decode(&bytes)
}

/// Removes the first message from `received`, if all of it is there.
pub(super) fn take<T: DeserializeOwned>(received: &mut Vec<u8>) -> io::Result<Option<T>> {
    let Some((len, rest)) = received.split_first_chunk() else { return Ok(None) };
    let Some(bytes) = rest.get(..u32::from_le_bytes(*len) as usize) else { return Ok(None) };
    let message = decode(bytes)?;
    let len = bytes.len();
    received.drain(..4 + len);
    Ok(Some(message))
}

pub(super) mod view {
    use argtape_abi::{DType, MAX_DIMS, View};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(view: &View, to: S) -> Result<S::Ok, S::Error> {
        (view.dtype().code(), view.shape().len(), view.padded(), view.start_offset()).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<View, D::Error> {
        let (dtype, ndim, (shape, strides), start) =
            <(_, usize, ([u32; MAX_DIMS], [u32; MAX_DIMS]), _)>::deserialize(from)?;
        let ndim = ndim.min(MAX_DIMS);
        View::new(DType::from_code(dtype), &shape[..ndim], &strides[..ndim], start).map_err(D::Error::custom)
    }
}
