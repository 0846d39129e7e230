//! Part of a tensor, written as in numpy.

use std::fmt;
use std::str::FromStr;

/// numpy's basic indexing: `3`, `-1, 0:8`, `::2`, `..., 0`. Brackets around it are optional.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Slice {
    parts: Vec<Part>,
    text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Part {
    Index(i64),
    Range(Option<i64>, Option<i64>, i64),
    Ellipsis,
}

const WHOLE: Part = Part::Range(None, None, 1);

/// The values that a slice picks, as steps through the row-major tensor.
#[derive(Debug, Clone)]
pub(super) struct Selection {
    pub(super) first: u64,
    /// Each dimension's length and step.
    pub(super) axes: Vec<(u64, i64)>,
}

impl Selection {
    pub(super) fn shape(&self) -> Vec<u64> {
        self.axes.iter().map(|&(len, _)| len).collect()
    }

    pub(super) fn count(&self) -> u64 {
        self.axes.iter().fold(1, |count, &(len, _)| len.saturating_mul(count))
    }

    /// The same values in ascending order, as the start and length of each run.
    pub(super) fn runs(&self) -> impl Iterator<Item = (u64, u64)> {
        let mut axes = if self.count() == 0 { vec![(0, 0)] } else { self.axes.clone() };
        let back: u64 = axes
            .iter()
            .filter(|(_, step)| *step < 0)
            .map(|(len, step)| (len - 1) * step.unsigned_abs())
            .sum();
        let mut run = 1;
        while let Some((len, _)) = axes.pop_if(|(len, step)| *len == 1 || step.unsigned_abs() == run) {
            run *= len;
        }
        (0..self.count() / run).map(move |mut index| {
            let mut start = self.first - back;
            for &(len, step) in axes.iter().rev() {
                start += index % len * step.unsigned_abs();
                index /= len;
            }
            (start, run)
        })
    }
}

impl Slice {
    /// Whether it is the empty slice, which picks everything.
    pub(super) fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub(super) fn select(&self, shape: &[u64]) -> Result<Selection, String> {
        let given = self.parts.iter().filter(|&&part| part != Part::Ellipsis).count();
        let unindexed = shape.len().checked_sub(given);
        let unindexed = unindexed
            .ok_or_else(|| format!("the slice {self} has too many indices for the shape {shape:?}"))?;
        let parts = self.parts.iter().flat_map(|&part| match part {
            Part::Ellipsis => vec![WHOLE; unindexed],
            part => vec![part],
        });
        let mut selection = Selection { first: 0, axes: Vec::new() };
        for (axis, part) in parts.chain(std::iter::repeat(WHOLE)).take(shape.len()).enumerate() {
            let len = shape[axis] as i64;
            let stride = if shape.contains(&0) { 0 } else { shape[axis + 1..].iter().product() };
            let from_start = |index: i64| if index < 0 { index + len } else { index };
            let start = match part {
                Part::Index(index) if (0..len).contains(&from_start(index)) => from_start(index),
                Part::Range(start, stop, step) => {
                    let (low, high) = if step > 0 { (0, len) } else { (-1, len - 1) };
                    let (first, last) = if step > 0 { (low, high) } else { (high, low) };
                    let bound =
                        |given: Option<i64>, or| given.map_or(or, |index| from_start(index).clamp(low, high));
                    let start = bound(start, first);
                    let stop = bound(stop, last);
                    let count =
                        (((stop - start) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs());
                    selection.axes.push((count, if count > 1 { step * stride as i64 } else { 0 }));
                    if count == 0 { 0 } else { start }
                }
                _ => {
                    return Err(format!(
                        "the slice {self} is out of range on axis {axis} of the shape {shape:?}"
                    ));
                }
            };
            selection.first += start as u64 * stride;
        }
        Ok(selection)
    }
}

impl FromStr for Slice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let text = text.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(text).trim();
        let wrong = |why: &str| format!("{why}; write a slice as in numpy, such as 0:4,-1 or ...,::2");
        let number = |text: &str| match text.trim() {
            "" => Ok(None),
            text => text.parse::<i64>().map(Some).map_err(|_| wrong(&format!("{text:?} is not an index"))),
        };
        let part = |part: &str| match *part.split(':').collect::<Vec<_>>() {
            [dots] if dots.trim() == "..." => Ok(Part::Ellipsis),
            [index] => number(index)?.map(Part::Index).ok_or_else(|| wrong("an index is missing")),
            [start, stop] => Ok(Part::Range(number(start)?, number(stop)?, 1)),
            [start, stop, step] => match number(step)?.unwrap_or(1) {
                0 => Err(wrong("a step cannot be zero")),
                step => Ok(Part::Range(number(start)?, number(stop)?, step)),
            },
            _ => Err(wrong("a range has too many colons")),
        };
        let parts = text.split_terminator(',').map(part).collect::<Result<Vec<_>, _>>()?;
        if parts.iter().filter(|&&part| part == Part::Ellipsis).count() > 1 {
            return Err(wrong("there can be only one ..."));
        }
        Ok(Self { parts, text: text.split_whitespace().collect::<String>().replace(',', ", ") })
    }
}

impl fmt::Display for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", self.text)
    }
}
