//! A tensor of the run, with what each of its values can prove.

use argtape_abi::DType;
use argtape_flow::spread;
use argtape_numeric::Deviation;

/// The most values from which the usual size is taken.
const SAMPLE: usize = 128;
/// How far apart two values may be and still count as alike in a search, relative to their spread.
const ALIKE: f32 = 0.04;

/// What one value can prove.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mark {
    /// The task left it as it was.
    Unchanged,
    /// A zero, a fill or no number: it could be anywhere.
    Plain,
    /// Finding it means something.
    Distinctive,
}

#[derive(Debug, Clone)]
pub(crate) struct Values {
    pub dtype: DType,
    /// The lengths, without those of 1.
    pub dims: Vec<usize>,
    pub values: Vec<f32>,
    pub marks: Vec<Mark>,
    /// The number of values that are [`Mark::Distinctive`].
    pub distinctive: usize,
    /// The median size of the distinctive values.
    pub size: f32,
    median: f32,
    /// Their median distance from `median`.
    spread: f32,
}

/// The gap between 1 and the next value of a float type; 0 for an integer.
pub(crate) fn resolution(dtype: DType) -> f32 {
    2.0 * Deviation::of_rounding_to(dtype).peak
}

/// The upper of the middle two, and 0 if there is none.
pub(crate) fn median(values: &mut [f32]) -> f32 {
    if values.is_empty() { 0.0 } else { *values.select_nth_unstable_by(values.len() / 2, f32::total_cmp).1 }
}

/// The value that fills much of `sample`, if one does.
fn fill_of(sample: &mut [f32]) -> Option<f32> {
    sample.sort_unstable_by(f32::total_cmp);
    let longest = sample.chunk_by(|a, b| a == b).max_by_key(|run| run.len())?;
    let fills =
        longest.len() > 1 && longest.len() == sample.len() || longest.len() >= 4.max(sample.len() / 4);
    fills.then_some(longest[0])
}

impl Values {
    /// `changed` says whether the task changed the value at an index.
    pub fn new(dtype: DType, shape: &[u64], values: Vec<f32>, changed: impl Fn(usize) -> bool) -> Self {
        let mark = |(at, value): (usize, &f32)| {
            if !changed(at) {
                Mark::Unchanged
            } else if value.is_normal() {
                Mark::Distinctive
            } else {
                Mark::Plain
            }
        };
        let marks = values.iter().enumerate().map(mark).collect();
        let dims = shape.iter().map(|&len| len as usize).filter(|&len| len != 1).collect();
        let mut new =
            Self { dtype, dims, values, marks, distinctive: 0, size: 0.0, median: 0.0, spread: 0.0 };
        new.distinctive = new.count(Mark::Distinctive);

        let mut sample = new.sample_values();
        if let Some(fill) = fill_of(&mut sample) {
            for (mark, &value) in new.marks.iter_mut().zip(&new.values) {
                if value == fill && *mark == Mark::Distinctive {
                    *mark = Mark::Plain;
                }
            }
            new.distinctive = new.count(Mark::Distinctive);
            sample = new.sample_values();
        }
        new.median = median(&mut sample);
        new.size = median(&mut sample.iter().map(|value| value.abs()).collect::<Vec<_>>());
        new.spread = median(&mut sample.iter().map(|value| (value - new.median).abs()).collect::<Vec<_>>());
        // A few values do not show how they vary.
        if new.distinctive < 8 {
            new.spread = new.spread.max(new.size);
        }
        new
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn count(&self, mark: Mark) -> usize {
        self.marks.iter().filter(|&&own| own == mark).count()
    }

    pub fn is_distinctive_at(&self, at: usize) -> bool {
        self.marks[at] == Mark::Distinctive
    }

    /// The places of at most `most` distinctive values, evenly spread.
    pub fn sample(&self, most: usize) -> Vec<usize> {
        let picks = spread(self.distinctive as u64, most).map(|pick| pick as usize);
        if self.distinctive == self.len() {
            return picks.collect();
        }
        let distinctive: Vec<u32> =
            (0..self.len()).filter(|&at| self.is_distinctive_at(at)).map(|at| at as u32).collect();
        picks.map(|pick| distinctive[pick] as usize).collect()
    }

    fn sample_values(&self) -> Vec<f32> {
        self.sample(SAMPLE).into_iter().map(|at| self.values[at]).collect()
    }

    /// How far from `value` a step's may be and still be alike. `resolution` is that of the coarser dtype.
    #[inline]
    pub fn tolerance(&self, value: f32, resolution: f32) -> f32 {
        ALIKE * (value - self.median).abs().max(self.spread) + resolution * value.abs() + f32::MIN_POSITIVE
    }

    #[inline]
    pub fn is_alike(&self, at: usize, theirs: f32, resolution: f32) -> bool {
        (self.values[at] - theirs).abs() <= self.tolerance(self.values[at], resolution)
    }

    /// The resolution of the coarser of this tensor's dtype and `other`.
    pub fn resolution_with(&self, other: DType) -> f32 {
        resolution(self.dtype).max(resolution(other))
    }
}
