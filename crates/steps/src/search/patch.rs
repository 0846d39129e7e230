//! Which elements of a tensor lie where in a step, and how well they fit there.

use super::values::{Mark, Values};
use crate::Result;
use crate::reference::Reader;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Axis {
    pub len: usize,
    /// The stride in the tensor.
    pub own: usize,
    /// The stride in the step.
    pub theirs: usize,
}

/// A box of a tensor's elements, laid over a box of a step's.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Patch {
    pub step: usize,
    pub own_start: usize,
    pub their_start: usize,
    /// Outermost first, as the tensor has them. There is at least one.
    axes: Vec<Axis>,
}

impl Patch {
    /// Axes are merged where they can be, so that equal patches compare equal.
    pub fn new(
        step: usize,
        own_start: usize,
        their_start: usize,
        axes: impl IntoIterator<Item = Axis>,
    ) -> Self {
        let mut merged: Vec<Axis> = Vec::new();
        for axis in axes.into_iter().filter(|axis| axis.len > 1) {
            match merged.last_mut() {
                Some(outer) if outer.own == axis.len * axis.own && outer.theirs == axis.len * axis.theirs => {
                    *outer = Axis { len: outer.len * axis.len, ..axis };
                }
                _ => merged.push(axis),
            }
        }
        if merged.is_empty() {
            merged.push(Axis { len: 1, own: 1, theirs: 1 });
        }
        Self { step, own_start, their_start, axes: merged }
    }

    /// `len` elements in a row on both sides.
    pub fn flat(step: usize, own_start: usize, their_start: usize, len: usize) -> Self {
        Self::new(step, own_start, their_start, [Axis { len, own: 1, theirs: 1 }])
    }

    /// The same box, elsewhere in the step.
    pub fn moved_to(&self, their_start: usize) -> Self {
        Self { their_start, ..self.clone() }
    }

    /// The same box, in another step of the same shape.
    pub fn in_step(&self, step: usize) -> Self {
        Self { step, ..self.clone() }
    }

    pub fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    /// The place of its last element in the step.
    pub fn their_last(&self) -> usize {
        self.their_element(self.len() - 1)
    }

    /// The place in the step of its element with this number.
    pub fn their_element(&self, number: usize) -> usize {
        self.places(&self.axes, number).1
    }

    /// The places in the tensor and in the step of the element with this number, counted over `axes`.
    #[inline]
    fn places(&self, axes: &[Axis], mut number: usize) -> (usize, usize) {
        let mut own = self.own_start;
        let mut theirs = self.their_start;
        for axis in axes.iter().rev() {
            own += number % axis.len * axis.own;
            theirs += number % axis.len * axis.theirs;
            number /= axis.len;
        }
        (own, theirs)
    }

    /// Whether the step has its axes in another order.
    pub fn is_transposed(&self) -> bool {
        !self.axes.is_sorted_by(|outer, inner| outer.theirs >= inner.theirs)
    }

    /// Where the tensor's element `own` lies in the step, if the patch has it.
    pub fn locate(&self, own: usize) -> Option<usize> {
        let mut rest = own.checked_sub(self.own_start)?;
        let mut theirs = self.their_start;
        for axis in &self.axes {
            let coordinate = rest / axis.own;
            if coordinate >= axis.len {
                return None;
            }
            rest %= axis.own;
            theirs += coordinate * axis.theirs;
        }
        (rest == 0).then_some(theirs)
    }

    /// The innermost axis, and where each run along it starts in the tensor and in the step.
    pub fn rows(&self) -> (Axis, impl Iterator<Item = (usize, usize)> + '_) {
        let outer = &self.axes[..self.axes.len() - 1];
        let inner = self.axes[self.axes.len() - 1];
        (inner, (0..self.len() / inner.len).map(move |row| self.places(outer, row)))
    }

    /// Calls `visit` with each element's place in the tensor, and the step's value for it.
    #[inline]
    pub fn for_each(&self, reader: &mut Reader<'_>, mut visit: impl FnMut(usize, f32)) -> Result<()> {
        let (inner, rows) = self.rows();
        for (own, theirs) in rows {
            for at in 0..inner.len {
                visit(own + at * inner.own, reader.get(self.step, theirs + at * inner.theirs)?);
            }
        }
        Ok(())
    }

    pub fn fit(&self, values: &Values, reader: &mut Reader<'_>) -> Result<Fit> {
        let mut fit = Fit::new(values.resolution_with(reader.steps[self.step].dtype));
        self.for_each(reader, |at, theirs| fit.add(values, at, theirs))?;
        Ok(fit)
    }
}

/// The steps' value for each element that some patch has. Where several do, an earlier patch that is alike wins.
pub(crate) fn expected(
    patches: &[Patch],
    values: &Values,
    reader: &mut Reader<'_>,
) -> Result<Vec<Option<f32>>> {
    let mut expected: Vec<Option<f32>> = vec![None; values.len()];
    for patch in patches {
        let resolution = values.resolution_with(reader.steps[patch.step].dtype);
        patch.for_each(reader, |at, theirs| {
            let alike = |other: f32| values.is_alike(at, other, resolution);
            if expected[at].is_none_or(|earlier| !alike(earlier) && alike(theirs)) {
                expected[at] = Some(theirs);
            }
        })?;
    }
    Ok(expected)
}

/// Sums over the distinctive values of a patch.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Fit {
    resolution: f32,
    pub distinctive: usize,
    pub alike: usize,
    /// Each value counts up to 1, the more the nearer it is. Of two steps that are both alike, this picks the nearer.
    pub score: f64,
    /// Over the pairs in which the step's value is a number: their count, and the sums for a correlation.
    pairs: f64,
    own: f64,
    theirs: f64,
    own_squares: f64,
    their_squares: f64,
    products: f64,
    error_squares: f64,
}

impl Fit {
    pub fn new(resolution: f32) -> Self {
        Self { resolution, ..Self::default() }
    }

    #[inline]
    pub fn add(&mut self, values: &Values, at: usize, theirs: f32) {
        let own = values.values[at];
        if values.marks[at] != Mark::Distinctive {
            // These only break a tie.
            self.score += if own == theirs { 1e-3 } else { 0.0 };
            return;
        }
        self.distinctive += 1;
        if !theirs.is_finite() {
            return;
        }
        let apart = (own - theirs).abs() / values.tolerance(own, self.resolution);
        self.alike += usize::from(apart <= 1.0);
        self.score += if apart <= 4.0 { 1.0 / (1.0 + f64::from(apart)) } else { 0.0 };
        let own = f64::from(own);
        let theirs = f64::from(theirs);
        self.pairs += 1.0;
        self.own += own;
        self.theirs += theirs;
        self.own_squares += own * own;
        self.their_squares += theirs * theirs;
        self.products += own * theirs;
        self.error_squares += (own - theirs) * (own - theirs);
    }

    /// The share of its distinctive values that are alike.
    pub fn share(&self) -> f64 {
        self.alike as f64 / self.distinctive.max(1) as f64
    }

    /// The root mean square of the differences, over that of the step's values.
    pub fn error(&self) -> f64 {
        if self.their_squares > 0.0 {
            (self.error_squares / self.their_squares).sqrt()
        } else {
            f64::INFINITY
        }
    }

    /// How far beyond chance the two sides are correlated, in standard deviations. A weak correlation counts as none.
    pub fn likeness(&self) -> f64 {
        let own = self.own_squares - self.own * self.own / self.pairs;
        let theirs = self.their_squares - self.theirs * self.theirs / self.pairs;
        let correlation =
            ((self.products - self.own * self.theirs / self.pairs) / (own * theirs).sqrt()).abs();
        if self.pairs < 4.0 || !correlation.is_finite() || correlation < 0.2 {
            return 0.0;
        }
        correlation.min(0.999_999).atanh() * (self.pairs - 3.0).sqrt()
    }

    /// Whether the two sides have more in common than chance gives among many tiles.
    pub fn resembles(&self) -> bool {
        let is_tiny = self.distinctive < 8;
        self.likeness() >= 6.0 || self.alike >= 8 && self.share() >= 0.4 || is_tiny && self.error() < 0.25
    }
}
