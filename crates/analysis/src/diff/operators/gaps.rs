//! Measures how far two runs' tensors are apart, by their bytes or by what was kept of them.

use argtape_abi::DType;
use argtape_flow::payloads::{Scratch, intact};
use argtape_model::{
    Digest, Error, PIECE_BYTES, Payload, Record, Run, Scheme, Statistics, Stored, Tensor, View,
};
use argtape_numeric::{Distance, Meter, Spread, Stats};
use argtape_render::reason::{ArgumentDifference, Skip};

use crate::Result;
use crate::diff::tensors::{is_plain, why_skipped};

/// How two tensors differ.
#[derive(Debug, Clone)]
pub(super) enum Gap {
    Same,
    Measured(Distance),
    /// As far as their statistics show.
    Estimated(Distance),
    /// It differs, and nothing tells by how much.
    Other(ArgumentDifference),
    Unknown(Skip),
    Damaged,
}

impl Gap {
    pub fn distance(&self) -> Option<&Distance> {
        match self {
            Self::Measured(distance) | Self::Estimated(distance) => Some(distance),
            _ => None,
        }
    }

    pub fn spread(&self) -> Spread {
        self.distance().map(|distance| distance.spread).unwrap_or_default()
    }
}

/// Dimensions of length 1 do not count.
pub(super) fn have_one_shape(views: [&View; 2]) -> bool {
    let [a, b] = views.map(|view| view.shape().iter().filter(|&&len| len != 1));
    a.eq(b)
}

/// The tensors have one shape. `keys` are their [content keys](Run::content_key), if they have any. Unless the runs
/// are expected to agree bit for bit, checksums that differ tell nothing.
pub(super) fn measure(
    runs: [&Run; 2],
    records: [&Record; 2],
    tensors: [&Tensor; 2],
    keys: Option<[Digest; 2]>,
    expects_same_bits: bool,
) -> Result<Gap> {
    let dtypes = tensors.map(|tensor| tensor.view.dtype());
    let payloads = tensors.map(|tensor| &tensor.payload);
    let one_dtype = dtypes[0] == dtypes[1];
    let gap = match payloads {
        _ if one_dtype && keys.is_some_and(|[a, b]| a == b && a.scheme() != Scheme::Statistics) => {
            read_through(runs, payloads).map(|()| Gap::Same)
        }
        [Payload::Full(a), Payload::Full(b)] if dtypes.into_iter().all(is_plain) => {
            by_bytes(runs, [a, b], tensors.map(|tensor| &tensor.view))
        }
        [Payload::Full(_) | Payload::Fingerprint(_), Payload::Full(_) | Payload::Fingerprint(_)] => {
            by_fingerprints(runs, records, tensors, expects_same_bits)
        }
        [Payload::Damaged, _] | [_, Payload::Damaged] => Ok(Gap::Damaged),
        _ => Ok(Gap::Unknown(why_skipped(payloads))),
    };
    Ok(intact(gap)?.unwrap_or(Gap::Damaged))
}

/// A checksum that is equal says nothing of a byte that has changed since.
fn read_through(runs: [&Run; 2], payloads: [&Payload; 2]) -> Result<(), Error> {
    for (run, payload) in runs.into_iter().zip(payloads) {
        if let Payload::Full(stored) = payload {
            for index in 0..stored.piece_count() {
                Scratch::read(run, stored, index).map(drop)?;
            }
        }
    }
    Ok(())
}

fn by_bytes(runs: [&Run; 2], stored: [&Stored; 2], views: [&View; 2]) -> Result<Gap, Error> {
    let dtypes = views.map(View::dtype);
    let mut meter = Meter::new(dtypes, views[0].shape().last().map_or(1, |&len| len.into()));
    // Each side's piece in hand, and its number. Holding no more keeps them in the cache.
    let mut held: [Option<(Scratch, u64)>; 2] = [None, None];
    let mut are_equal = dtypes[0] == dtypes[1];
    let mut done = 0;
    while done < views[0].numel() {
        for (side, held) in held.iter_mut().enumerate() {
            let index = done * dtypes[side].size() as u64 / PIECE_BYTES as u64;
            if held.as_ref().is_none_or(|&(_, own)| own != index) {
                *held = None;
                if index >= stored[side].piece_count() {
                    return Ok(Gap::Damaged);
                }
                *held = Some((Scratch::read(runs[side], stored[side], index)?, index));
            }
        }
        let [a, b] = [0, 1].map(|side| {
            let from = (done * dtypes[side].size() as u64 % PIECE_BYTES as u64) as usize;
            held[side].as_ref().and_then(|(piece, _)| piece.get(from..)).unwrap_or_default()
        });
        are_equal = are_equal && a == b;
        done += meter.update([a, b]).max(1) as u64;
    }
    let mut distance = meter.finish();
    if !are_equal && dtypes[0] == dtypes[1] && !dtypes[0].is_float() {
        // Large integers can differ by less than a float shows.
        distance.unlike = distance.unlike.max(1);
    }
    Ok(if are_equal || distance.unlike == 0 && distance.largest == 0.0 {
        Gap::Same
    } else {
        Gap::Measured(distance)
    })
}

fn by_fingerprints(
    runs: [&Run; 2],
    records: [&Record; 2],
    tensors: [&Tensor; 2],
    expects_same_bits: bool,
) -> Result<Gap, Error> {
    let prints = tensors.map(|tensor| match &tensor.payload {
        Payload::Fingerprint(print) => Some(print.digest),
        _ => None,
    });
    let scheme = prints[0].or(prints[1]).map_or(Scheme::Xxh3, Digest::scheme);
    if tensors[0].view.dtype() == tensors[1].view.dtype()
        && scheme != Scheme::Statistics
        && prints.iter().flatten().all(|print| print.scheme() == scheme)
    {
        let digest = |side: usize| match prints[side] {
            Some(digest) => Ok(digest),
            None => digest_by(runs[side], records[side], scheme),
        };
        if digest(0)? == digest(1)? {
            return Ok(Gap::Same);
        }
        if expects_same_bits || !tensors[0].view.dtype().is_float() {
            return Ok(Gap::Other(ArgumentDifference::Fingerprints));
        }
    }
    Ok(match [statistics(runs[0], tensors[0])?, statistics(runs[1], tensors[1])?] {
        [Some(a), Some(b)] => Gap::Estimated(estimate([a, b], &tensors[0].view)),
        _ => Gap::Unknown(Skip::Fingerprints),
    })
}

fn digest_by(run: &Run, record: &Record, scheme: Scheme) -> Result<Digest, Error> {
    if scheme == Scheme::Xxh3 {
        return run.digest(record);
    }
    let key = run.content_key(record)?;
    if key.scheme() == scheme {
        return Ok(key);
    }
    let mut crc = crc32fast::Hasher::new();
    let mut xor = [0u8; 8];
    run.for_each_piece(Run::whole(record)?, |_, piece| {
        if scheme == Scheme::Crc32 {
            crc.update(piece);
        } else {
            for word in piece.chunks(8) {
                xor.iter_mut().zip(word).for_each(|(sum, byte)| *sum ^= byte);
            }
        }
        Ok::<_, Error>(())
    })?;
    let sum = if scheme == Scheme::Crc32 { crc.finalize().into() } else { u64::from_le_bytes(xor) };
    Ok(Digest::foreign(scheme, sum))
}

fn statistics(run: &Run, tensor: &Tensor) -> Result<Option<Statistics>, Error> {
    let of_range = |range: Option<(f64, f64)>, has_nan: bool| {
        let (min, max) = if has_nan { (f64::NAN, f64::NAN) } else { range? };
        Some(Statistics { min, max, mean: None, norm: None })
    };
    match &tensor.payload {
        Payload::Fingerprint(print) => Ok(print.statistics().or(of_range(print.range, print.nan > 0))),
        Payload::Full(stored) if tensor.view.dtype() != DType::Unknown => {
            let mut stats = Stats::without_mean(tensor.view.dtype());
            run.for_each_piece(stored, |_, piece| {
                stats.update(piece);
                Ok::<_, Error>(())
            })?;
            let range = stats.range().map(|(min, max)| {
                let min = if stats.negative_inf() > 0 { f64::NEG_INFINITY } else { min };
                (min, if stats.positive_inf() > 0 { f64::INFINITY } else { max })
            });
            Ok(of_range(range, stats.nan() > 0))
        }
        _ => Ok(None),
    }
}

fn estimate([a, b]: [Statistics; 2], view: &View) -> Distance {
    let mut distance = Distance::default();
    distance.values = view.numel();
    if a.max.is_nan() || b.max.is_nan() {
        if a.max.is_nan() != b.max.is_nan() {
            distance.unlike = 1;
        }
        return distance;
    }
    let is_masked = view.dtype().is_float() && a.min < -6e4 && b.min < -6e4;
    let ends = [[a.min, b.min], [a.max, b.max]].into_iter().filter(|[a, b]| !(is_masked && a.max(*b) < -6e4));
    for [a, b] in ends {
        if a.is_finite() && b.is_finite() {
            distance.size = distance.size.max(a.abs()).max(b.abs());
            distance.largest = distance.largest.max((a - b).abs());
        }
        if a != b && !(view.dtype().is_float() && a.is_finite() && b.is_finite()) {
            distance.unlike += 1;
        }
    }
    let by_ends = if distance.largest > 0.0 { distance.largest / distance.size } else { 0.0 };
    // A norm is taken in the tensor's own dtype, where it can overflow.
    let by_norms = match (a.norm, b.norm) {
        (Some(a), Some(b)) if !is_masked && a.is_finite() && b.is_finite() && a.min(b) > 0.0 => {
            (a - b).abs() / a.max(b)
        }
        _ => 0.0,
    };
    distance.spread = Spread::even(by_norms.max(by_ends));
    distance
}
