//! The one comparator.

mod auto;
mod distribution;
mod mask;
mod norms;
mod repeats;
mod result;
mod scan;
mod span;
mod tally;
mod zones;

use argtape_abi::DType;
use rayon::prelude::*;

pub use self::result::{Comparison, Mismatch};
use self::scan::{Check, Test};
use self::span::{Pair, Span};
pub use self::tally::Tally;
use self::zones::{Zone, Zones};
use crate::element::unpacked;
use crate::rounding::Allowance;
use crate::rules::{Kind, NanPolicy};
use crate::vector::Level;
use crate::{Array, Error, Number, Result, Rule, value_shape};

const CHUNK_BYTES: usize = 1 << 20;

/// Judges one tensor against another of the same dtype and shape.
///
/// Give each piece to [`Comparator::update`] once, in any order and on any thread, merge the
/// [`Tally`]s and call [`Comparator::finish`]. [`Comparator::compare`] does that for bytes in memory.
///
/// ```
/// use argtape_abi::DType;
/// use argtape_numeric::{Comparator, Rule, Tally};
///
/// let comparator = Comparator::new(&Rule::default(), DType::Uint8, &[2, 2], None)?;
/// let mut head = Tally::default();
/// let mut tail = Tally::default();
/// comparator.update(&mut tail, 2, &[3, 9], &[3, 4]);
/// comparator.update(&mut head, 0, &[1, 2], &[1, 2]);
/// let comparison = comparator.finish(head.merge(tail));
/// assert_eq!(comparison.first.unwrap().position, [1, 1]);
/// # Ok::<(), argtape_numeric::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Comparator {
    rule: Rule,
    /// What the bytes are read as.
    dtype: DType,
    /// In values.
    shape: Vec<u64>,
    check: Check,
    /// Under `auto`, for floats.
    allowance: Option<Allowance>,
    zones: Zones,
    level: Level,
}

impl Comparator {
    /// A comparator for tensors of this dtype and shape. [`DType::Unknown`] compares as exact bytes.
    ///
    /// `other` is the tensor in the rule's [`Rule::other_slot`]. It is an error if the rule needs it and
    /// it is missing, or if the rule does not suit the shape: nothing can then be checked.
    pub fn new(rule: &Rule, dtype: DType, shape: &[u64], other: Option<&Array>) -> Result<Self> {
        Array::size_of(dtype, shape)?;
        let rule = if dtype == DType::Unknown && !rule.is_ignore() { Rule::exact() } else { rule.clone() };
        let as_bytes = dtype == DType::Unknown || (dtype == DType::Bool && rule.kind == Kind::Exact);
        let dtype = if as_bytes { DType::Uint8 } else { dtype };
        let shape = value_shape(dtype, shape);
        let (rtol, atol) = rule.tolerances();
        let strict = |test| Check { test, nan: NanPolicy::Fail, same_inf: false };
        let lenient = |test, nan| Check { test, nan, same_inf: true };
        let allowance = match &rule.kind {
            Kind::Auto(rounding) if dtype.is_float() => Some(Allowance::new(dtype, rounding)),
            _ => None,
        };
        let check = match rule.kind {
            Kind::Auto(_) if allowance.is_some() => Check::NOTHING,
            Kind::Allclose { nan, integers } if integers || dtype.is_float() => {
                lenient(Test::Close { rtol, atol }, nan)
            }
            Kind::Auto(_) | Kind::Exact | Kind::Allclose { .. } | Kind::TopK { .. } => {
                lenient(Test::Bits, NanPolicy::SameBits)
            }
            Kind::RatioAllclose { .. } | Kind::MappedPool { .. } => {
                strict(Test::CloseAsFloat32 { rtol, atol })
            }
            Kind::RatioReldiff { diff_thd, .. } => strict(Test::Reldiff { diff_thd }),
            Kind::Ignore | Kind::Cosine { .. } | Kind::Distribution { .. } => Check::NOTHING,
        };
        let zones = Zones::new(&rule, &shape, other)?;
        Ok(Self { rule, dtype, shape, check, allowance, zones, level: Level::best() })
    }

    /// Adds to `tally` the whole elements that start `offset` bytes into both tensors.
    pub fn update(&self, tally: &mut Tally, offset: u64, actual: &[u8], expected: &[u8]) {
        let size = self.dtype.size();
        let len = actual.len().min(expected.len()) / size * size;
        let actual = unpacked(self.dtype, &actual[..len]);
        let expected = unpacked(self.dtype, &expected[..len]);
        let first = (offset / size as u64).saturating_mul(self.dtype.values_per_element() as u64);
        let end = first.saturating_add((actual.len() / size) as u64).min(self.values());
        tally.keep = self.rule.max_show.max(1);
        let mut start = first;
        while start < end {
            let (zone, len) = self.zones.at(start, end - start);
            let bytes = (start - first) as usize * size..(start - first + len) as usize * size;
            let span =
                Span { dtype: self.dtype, start, actual: &actual[bytes.clone()], expected: &expected[bytes] };
            self.add_span(tally, zone, span);
            start += len;
        }
    }

    fn add_span(&self, tally: &mut Tally, zone: Zone, span: Span<'_>) {
        tally.seen += span.len();
        let wrong_before = tally.wrong;
        let check = match zone {
            Zone::Judged => self.check,
            Zone::Free => Check::NOTHING,
            Zone::Zero => Check { test: Test::Zero, ..Check::NOTHING },
            Zone::Equal => {
                Check { test: Test::Close { rtol: 0.0, atol: 0.0 }, nan: NanPolicy::Fail, same_inf: true }
            }
        };
        if matches!(self.rule.kind, Kind::TopK { .. }) {
            let pairs = Number::all(span.dtype, span.actual).zip(Number::all(span.dtype, span.expected));
            tally.indices.extend(pairs.zip(span.start..).map(|((actual, expected), index)| Pair {
                index,
                actual,
                expected,
            }));
        }
        scan::add(self.level, &check, zone == Zone::Judged, span, tally);
        if zone != Zone::Judged {
            tally.wrong_outside += tally.wrong - wrong_before;
            return;
        }
        tally.judged += span.len();
        let row_len = self.shape.last().copied().unwrap_or(1);
        if let Some(allowance) = &self.allowance {
            auto::add(self.level, allowance, row_len, span, tally);
        }
        match self.rule.kind {
            Kind::Cosine { min_cosine, max_rel_l2, .. } => {
                tally.rows.add(span, row_len, min_cosine, max_rel_l2)
            }
            Kind::Distribution { .. } => tally.distribution.get_or_insert_default().add(span),
            _ => {}
        }
    }

    fn values(&self) -> u64 {
        self.shape.iter().product()
    }

    /// The verdict. It fails unless `tally` covers the whole tensor.
    pub fn finish(&self, tally: Tally) -> Comparison {
        Comparison::new(&self.rule, &self.shape, self.zones.failure.as_deref(), tally)
    }

    /// Compares two whole tensors, on rayon when they are large.
    pub fn compare(&self, actual: &[u8], expected: &[u8]) -> Comparison {
        let piece = |(index, (actual, expected)): (usize, (&[u8], &[u8]))| {
            let mut tally = Tally::default();
            self.update(&mut tally, (index * CHUNK_BYTES) as u64, actual, expected);
            tally
        };
        if actual.len() <= CHUNK_BYTES {
            return self.finish(piece((0, (actual, expected))));
        }
        let pieces = actual.par_chunks(CHUNK_BYTES).zip(expected.par_chunks(CHUNK_BYTES));
        self.finish(pieces.enumerate().map(piece).reduce(Tally::default, Tally::merge))
    }

    /// The dtype to [`convert`](crate::convert) both sides to when theirs differ. It holds every value
    /// of both where any dtype can.
    pub fn common_dtype(one: DType, other: DType) -> DType {
        let both = [one, other];
        match both.map(DType::is_float) {
            _ if one == other => one,
            [false, false]
                if both.contains(&DType::Uint64) && !both.iter().any(|side| side.is_signed_integer()) =>
            {
                DType::Uint64
            }
            [false, false] => DType::Int64,
            _ if both.iter().all(|&side| side.size() < 4 || side == DType::Float32) => DType::Float32,
            _ => DType::Float64,
        }
    }
}

/// Compares two arrays of one shape. Different dtypes are first widened to a common one.
///
/// `other` is as for [`Comparator::new`].
pub fn compare(rule: &Rule, actual: &Array, expected: &Array, other: Option<&Array>) -> Result<Comparison> {
    let [ours, theirs] = [actual, expected].map(|array| value_shape(array.dtype(), array.shape()));
    if ours != theirs {
        return Err(Error::Shape(format!("the shape is {ours:?}, expected {theirs:?}")));
    }
    if actual.dtype() != expected.dtype() {
        let dtype = Comparator::common_dtype(actual.dtype(), expected.dtype());
        let rule = rule.clone().between(actual.dtype(), expected.dtype());
        return compare(&rule, &actual.cast(dtype)?, &expected.cast(dtype)?, other);
    }
    Ok(Comparator::new(rule, actual.dtype(), actual.shape(), other)?
        .compare(actual.bytes(), expected.bytes()))
}
