//! What a capture holds of a tensor's bytes.

use std::fmt;
use std::sync::Arc;

use crate::{Digest, PIECE_BYTES, Scheme};

/// A tensor's bytes, gathered in logical order, or the reason that they are not there.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Payload {
    /// Every byte. A checksum can still fail when they are read.
    Full(Stored),
    /// A hash and statistics only.
    Fingerprint(Fingerprint),
    /// Not selected.
    None,
    /// Recorded, then dropped by `--keep-last`.
    Evicted,
    /// Only the first bytes.
    Truncated(Stored, Cause),
    /// Selected, but it never reached the file.
    Lost(Cause),
    /// The file should hold it and does not.
    Damaged,
}

impl Payload {
    /// The kind of payload, without its details.
    pub fn state(&self) -> PayloadState {
        match self {
            Self::Full(_) => PayloadState::Full,
            Self::Fingerprint(_) => PayloadState::Fingerprint,
            Self::None => PayloadState::None,
            Self::Evicted => PayloadState::Evicted,
            Self::Truncated(..) => PayloadState::Truncated,
            Self::Lost(_) => PayloadState::Lost,
            Self::Damaged => PayloadState::Damaged,
        }
    }

    /// The bytes in the file, whether all or only the first.
    pub fn stored(&self) -> Option<&Stored> {
        match self {
            Self::Full(stored) | Self::Truncated(stored, _) => Some(stored),
            _ => None,
        }
    }

    /// The whole payload's digest, if it is known without reading the payload.
    pub fn digest(&self) -> Option<Digest> {
        match self {
            Self::Full(stored) => stored.digest,
            Self::Fingerprint(fingerprint) => Some(fingerprint.digest),
            _ => None,
        }
    }

    /// Why bytes that were selected are missing.
    pub fn cause(&self) -> Option<Cause> {
        match self {
            Self::Truncated(_, cause) | Self::Lost(cause) => Some(*cause),
            _ => None,
        }
    }
}

/// The variants of [`Payload`], as the command line names them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PayloadState {
    /// See [`Payload::Full`].
    Full,
    /// See [`Payload::Fingerprint`].
    Fingerprint,
    /// See [`Payload::None`].
    None,
    /// See [`Payload::Evicted`].
    Evicted,
    /// See [`Payload::Truncated`].
    Truncated,
    /// See [`Payload::Lost`].
    Lost,
    /// See [`Payload::Damaged`].
    Damaged,
}

impl PayloadState {
    /// Every state, in the order of the discriminants.
    pub const ALL: &[Self] = &[
        Self::Full,
        Self::Fingerprint,
        Self::None,
        Self::Evicted,
        Self::Truncated,
        Self::Lost,
        Self::Damaged,
    ];

    /// The state as a clause about the payload.
    pub fn explain(self) -> &'static str {
        match self {
            Self::Full => "it was captured",
            Self::Fingerprint => "only its fingerprint was kept",
            Self::None => "it was not captured",
            Self::Evicted => "it was evicted by --keep-last",
            Self::Truncated => "it is truncated",
            Self::Lost => "it was lost while recording",
            Self::Damaged => "it is damaged",
        }
    }
}

impl fmt::Display for PayloadState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Why selected bytes did not reach the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Cause {
    /// The recorder had no space for them in time.
    NoSpace,
    /// A steering hook refused the space.
    Injected,
    /// Shared memory was overwritten before the host read it.
    Overwritten,
    /// The recording ended first.
    CutShort,
    /// The view reaches past its buffer, so the device did not read it.
    OutOfBounds,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoSpace => "the recorder had no space in time",
            Self::Injected => "a steering hook refused the space (injected)",
            Self::Overwritten => "shared memory was overwritten before the host read it",
            Self::CutShort => "the recording ended first",
            Self::OutOfBounds => "the view reaches past its buffer",
        })
    }
}

/// What is kept of a payload in place of its bytes.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Fingerprint {
    /// The payload's hash.
    pub digest: Digest,
    /// The smallest and the largest finite value; `None` when there is none. Unless it
    /// [is counted](Fingerprint::is_counted), infinities are not left out.
    pub range: Option<(f64, f64)>,
    /// The number of NaNs. Unless it [is counted](Fingerprint::is_counted), at least this many, as for `inf`.
    pub nan: u64,
    /// The number of infinities, of either sign.
    pub inf: u64,
    /// The bits of the mean and the norm in [`Fingerprint::statistics`], as `f32` so that a record does not grow.
    moments: [u32; 2],
}

/// What a tool that counts nothing notes of a tensor. One NaN makes all of them NaN.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Statistics {
    /// The smallest value, infinite or not.
    pub min: f64,
    /// The largest.
    pub max: f64,
    /// The mean.
    pub mean: Option<f64>,
    /// The root of the sum of squares.
    pub norm: Option<f64>,
}

impl Statistics {
    /// The digest that stands for them.
    pub fn digest(&self) -> Digest {
        let values = [Some(self.min), Some(self.max), self.mean, self.norm].into_iter().flatten();
        let bytes: Vec<u8> = values.flat_map(f64::to_le_bytes).collect();
        Digest::foreign(Scheme::Statistics, Digest::of(&bytes).0 as u64)
    }
}

impl Fingerprint {
    /// A fingerprint from its parts.
    pub fn new(digest: Digest, range: Option<(f64, f64)>, nan: u64, inf: u64) -> Self {
        Self { digest, range, nan, inf, moments: [f32::NAN.to_bits(); 2] }
    }

    /// The fingerprint that another tool's digest and statistics make.
    pub fn foreign(digest: Digest, statistics: Option<Statistics>) -> Self {
        let Some(Statistics { min, max, mean, norm }) = statistics else {
            return Self::new(digest, None, 0, 0);
        };
        let has_nan = min.is_nan() || max.is_nan();
        let has_inf = min.is_infinite() || max.is_infinite();
        let moments = [mean, norm].map(|moment| moment.map_or(f32::NAN, |moment| moment as f32).to_bits());
        Self {
            digest,
            range: (!has_nan).then_some((min, max)),
            nan: has_nan.into(),
            inf: has_inf.into(),
            moments,
        }
    }

    /// What another tool noted of the values, if it made this fingerprint.
    pub fn statistics(&self) -> Option<Statistics> {
        if self.is_counted() {
            return None;
        }
        let (min, max) = match self.range {
            Some(range) => range,
            None if self.nan > 0 => (f64::NAN, f64::NAN),
            None => return None,
        };
        let moments = self.moments.map(f32::from_bits);
        let [mean, norm] = moments.map(|moment| (!moment.is_nan()).then_some(moment.into()));
        Some(Statistics { min, max, mean, norm })
    }

    /// Whether `nan` and `inf` are exact.
    pub fn is_counted(&self) -> bool {
        self.digest.scheme() == Scheme::Xxh3
    }

    /// Whether a NaN among the values would show.
    pub fn shows_nans(&self) -> bool {
        self.is_counted() || self.statistics().is_some()
    }
}

/// A piece's offset, and its digest if the source keeps one.
type Piece = (u64, Option<Digest>);

/// Where a source keeps a payload's bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stored {
    bytes: u64,
    offset: u64,
    digest: Option<Digest>,
    /// Each piece's offset and digest, when they do not simply follow `offset`.
    pieces: Option<Arc<[Piece]>>,
}

impl Stored {
    /// `bytes` bytes in a row from `offset`, with no checksum.
    pub fn at(offset: u64, bytes: u64) -> Self {
        Self { bytes, offset, digest: None, pieces: None }
    }

    /// `bytes` bytes in these pieces, each an offset and perhaps a digest.
    pub fn in_pieces(bytes: u64, pieces: &[Piece]) -> Self {
        match *pieces {
            [(offset, digest)] => Self { bytes, offset, digest, pieces: None },
            _ => {
                let digests: Option<Vec<Digest>> = pieces.iter().map(|&(_, digest)| digest).collect();
                Self { bytes, offset: 0, digest: digests.map(Digest::of_pieces), pieces: Some(pieces.into()) }
            }
        }
    }

    /// The number of bytes.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The number of pieces.
    pub fn piece_count(&self) -> u64 {
        self.bytes.div_ceil(PIECE_BYTES as u64)
    }

    /// The size of piece `index`; 0 past the last.
    pub fn piece_len(&self, index: u64) -> usize {
        let start = index.saturating_mul(PIECE_BYTES as u64);
        self.bytes.saturating_sub(start).min(PIECE_BYTES as u64) as usize
    }

    /// Where piece `index` starts in the source, and its digest if the source keeps one.
    pub fn piece(&self, index: u64) -> Option<(u64, Option<Digest>)> {
        match &self.pieces {
            _ if index >= self.piece_count() => None,
            Some(pieces) => pieces.get(index as usize).copied(),
            None => Some((self.offset.checked_add(index * PIECE_BYTES as u64)?, self.digest)),
        }
    }
}
