//! Grows seeds into patches, and picks the patches that explain a tensor.

use super::patch::{Axis, Fit, Patch};
use super::probes::WIDTH;
use super::scan::Seed;
use super::values::Values;
use crate::Result;
use crate::reference::Reader;

/// The most rival places that are tried for a tensor.
const RIVALS: usize = 16;
/// The most patches of one tensor.
const PATCHES: usize = 1024;

/// Where a tensor lies among the steps.
#[derive(Debug, Clone, Default)]
pub(crate) struct Placement {
    /// The best first. There are several where the reference computes the tensor in pieces.
    pub patches: Vec<Patch>,
    /// How the first fits.
    pub fit: Fit,
    /// Other places with the same values.
    pub equals: Vec<Patch>,
    /// Other places with values within a few percent.
    pub neighbours: Vec<Patch>,
    /// The tensor's distinctive values that no patch is alike in.
    pub unexplained: usize,
}

impl Placement {
    pub fn of(patch: Patch, fit: Fit, values: &Values) -> Self {
        Self { patches: vec![patch], fit, unexplained: values.distinctive - fit.alike, ..Self::default() }
    }

    /// Every patch, and the places with the same values.
    pub fn places(&self) -> impl Iterator<Item = &Patch> {
        self.patches.iter().chain(&self.equals)
    }

    /// The first patch, and the places with the same values.
    pub fn best_places(&self) -> impl Iterator<Item = &Patch> {
        self.patches.iter().take(1).chain(&self.equals)
    }

    /// Whether one patch has the whole tensor and is mostly right. The rest is then wrong, and not another piece.
    pub fn is_whole(&self, values: &Values) -> bool {
        self.patches.first().is_some_and(|patch| patch.len() == values.len()) && self.fit.share() > 0.55
    }

    /// For each element, whether some patch is alike in it.
    pub fn explained(&self, values: &Values, reader: &mut Reader<'_>) -> Result<Vec<bool>> {
        let mut explained = vec![false; values.len()];
        for patch in &self.patches {
            explain(patch, values, reader, &mut explained)?;
        }
        Ok(explained)
    }
}

/// Marks the distinctive values in which `patch` is alike, and gives those that were not marked before.
fn explain(
    patch: &Patch,
    values: &Values,
    reader: &mut Reader<'_>,
    explained: &mut [bool],
) -> Result<Vec<usize>> {
    let resolution = values.resolution_with(reader.steps[patch.step].dtype);
    let mut new = Vec::new();
    patch.for_each(reader, |at, theirs| {
        if values.is_distinctive_at(at) && !explained[at] && values.is_alike(at, theirs, resolution) {
            explained[at] = true;
            new.push(at);
        }
    })?;
    Ok(new)
}

fn is_beyond_chance(fit: &Fit, values: &Values) -> bool {
    let is_mostly_alike = fit.share() >= 0.5 && fit.alike >= values.distinctive.min(8);
    is_mostly_alike || fit.alike >= 24 && (fit.share() >= 0.1 || fit.alike >= 4 * fit.distinctive.isqrt())
}

/// Improves `known` with `seeds`, which come nearest first.
pub(crate) fn place(
    values: &Values,
    seeds: &[Seed],
    known: Placement,
    reader: &mut Reader<'_>,
) -> Result<Placement> {
    let mut placement = if known.patches.is_empty() { best_of(values, seeds, reader)? } else { known };
    if placement.patches.is_empty() || placement.unexplained < WIDTH || placement.is_whole(values) {
        return Ok(placement);
    }
    let mut explained = placement.explained(values, reader)?;
    let mut failures = 0;
    for seed in seeds {
        let window = (0..WIDTH).map(|at| seed.own + at * seed.own_stride);
        if window.filter(|&at| explained[at]).count() >= WIDTH / 2 {
            continue;
        }
        if let Some((patch, fit)) = Growth::new(values, seed, reader).best()?
            && is_beyond_chance(&fit, values)
        {
            let new = explain(&patch, values, reader, &mut explained)?;
            if 2 * new.len() > fit.alike {
                placement.unexplained -= new.len();
                placement.patches.push(patch);
            } else {
                for at in new {
                    explained[at] = false;
                }
                failures += 1;
            }
        } else {
            failures += 1;
        }
        if failures == RIVALS || placement.patches.len() == PATCHES {
            break;
        }
    }
    Ok(placement)
}

fn best_of(values: &Values, seeds: &[Seed], reader: &mut Reader<'_>) -> Result<Placement> {
    let mut rivals: Vec<(Patch, Fit)> = Vec::new();
    for seed in seeds {
        let has_seed = |(patch, _): &(Patch, Fit)| {
            patch.step == seed.step && patch.locate(seed.own) == Some(seed.theirs)
        };
        if rivals.len() < RIVALS && !rivals.iter().any(has_seed) {
            rivals.extend(Growth::new(values, seed, reader).best()?);
        }
    }
    rivals.retain(|(_, fit)| is_beyond_chance(fit, values));
    // Of equal steps, the one with the user's name for it is the one to show.
    let is_nameless = |patch: &Patch| reader.steps[patch.step].name.variable.is_none();
    rivals.sort_by(|(a, a_fit), (b, b_fit)| {
        b_fit.score.total_cmp(&a_fit.score).then((is_nameless(a), a.step).cmp(&(is_nameless(b), b.step)))
    });
    let mut rivals = rivals.into_iter();
    let Some((patch, best)) = rivals.next() else { return Ok(Placement::default()) };
    let mut placement = Placement::of(patch, best, values);
    for (patch, fit) in rivals.filter(|(_, fit)| fit.share() >= 0.9) {
        if fit.error() <= 2.0 * best.error() + 1e-6 {
            placement.equals.push(patch);
        } else {
            placement.neighbours.push(patch);
        }
    }
    Ok(placement)
}

/// One seed, and the search for the box around it.
struct Growth<'a, 'b> {
    values: &'a Values,
    seed: &'a Seed,
    reader: &'a mut Reader<'b>,
    /// The step's lengths and strides.
    their_axes: Vec<(usize, usize)>,
    their_len: usize,
    resolution: f32,
}

impl<'a, 'b> Growth<'a, 'b> {
    fn new(values: &'a Values, seed: &'a Seed, reader: &'a mut Reader<'b>) -> Self {
        let step = &reader.steps[seed.step];
        let resolution = values.resolution_with(step.dtype);
        Self { values, seed, their_axes: step.axes(), their_len: step.len, resolution, reader }
    }

    fn best(mut self) -> Result<Option<(Patch, Fit)>> {
        let mut best = None;
        let flat = self.flat();
        // A tensor that is a whole step, or one of its equal parts, is that even where it is wrong.
        let is_regular = flat.as_ref().is_some_and(|flat| {
            flat.len() == self.values.len() && flat.their_start.is_multiple_of(flat.len())
        });
        let boxed = self.boxed(&self.values.dims)?;
        let [first, second] = if is_regular { [flat, boxed] } else { [boxed, flat] };
        self.consider(first, &mut best)?;
        self.consider(second, &mut best)?;
        if best.as_ref().is_none_or(|(_, fit)| 4 * fit.alike < 3 * self.values.distinctive)
            && let Some(dims) = self.split_dims()?
        {
            let boxed = self.boxed(&dims)?;
            self.consider(boxed, &mut best)?;
        }
        Ok(best)
    }

    /// Takes `patch` if it is better by more than chance.
    fn consider(&mut self, patch: Option<Patch>, best: &mut Option<(Patch, Fit)>) -> Result<()> {
        let Some(patch) = patch else { return Ok(()) };
        if best.as_ref().is_some_and(|(known, fit)| *known == patch || fit.alike == self.values.distinctive) {
            return Ok(());
        }
        let fit = patch.fit(self.values, self.reader)?;
        let by_chance = |known: &Fit| (fit.distinctive.saturating_sub(known.alike)) as f64 / 16.0 + 1.0;
        if best.as_ref().is_none_or(|(_, known)| fit.score > known.score + by_chance(known)) {
            *best = Some((patch, fit));
        }
        Ok(())
    }

    /// Both sides as one long row.
    fn flat(&self) -> Option<Patch> {
        let Seed { own, theirs, step, .. } = *self.seed;
        if (self.seed.own_stride, self.seed.their_stride) != (1, 1) {
            return None;
        }
        let before = own.min(theirs);
        let len = before + (self.values.len() - own).min(self.their_len - theirs);
        Some(Patch::flat(step, own - before, theirs - before, len))
    }

    /// Whether the tensor's element is alike in the step, `shift` strides from the seed's element number `at`.
    fn is_alike(&mut self, at: isize, shift: isize, axis: Axis) -> Result<bool> {
        let moved = |start: usize, along: usize, across: usize| {
            start.checked_add_signed(at * along as isize + shift * across as isize)
        };
        let Some(own) = moved(self.seed.own, self.seed.own_stride, axis.own) else { return Ok(false) };
        let Some(theirs) = moved(self.seed.theirs, self.seed.their_stride, axis.theirs) else {
            return Ok(false);
        };
        if own >= self.values.len() || !self.values.is_distinctive_at(own) {
            return Ok(false);
        }
        Ok(self.values.is_alike(own, self.reader.get(self.seed.step, theirs)?, self.resolution))
    }

    /// How many values of the seed's window are alike once it is moved along `axis`; 0 if chance explains them.
    fn agreement(&mut self, shift: isize, axis: Axis) -> Result<usize> {
        let mut alike = 0;
        for at in 0..WIDTH as isize {
            alike += usize::from(self.is_alike(at, shift, axis)?);
        }
        Ok(if alike >= 4 { alike } else { 0 })
    }

    /// Takes the tensor to have `dims`, and finds the step's stride for each.
    fn boxed(&mut self, dims: &[usize]) -> Result<Option<Patch>> {
        let own_stride = |axis: usize| dims[axis + 1..].iter().product();
        let mut axes: Vec<Axis> =
            (0..dims.len()).map(|axis| Axis { len: dims[axis], own: own_stride(axis), theirs: 0 }).collect();
        let Some(along) = axes.iter().position(|axis| axis.own == self.seed.own_stride) else {
            return Ok(None);
        };
        axes[along].theirs = self.seed.their_stride;
        for axis in (0..axes.len()).rev().filter(|&axis| axis != along) {
            axes[axis].theirs = self.their_stride(axes[axis], &axes)?;
        }

        let mut own_start = self.seed.own;
        let mut their_start = self.seed.theirs;
        for axis in &mut axes {
            let (before, after) = self.reach(*axis)?;
            let Some(start) = their_start.checked_sub(before * axis.theirs) else { return Ok(None) };
            their_start = start;
            own_start -= before * axis.own;
            axis.len = before + 1 + after;
        }
        let patch = Patch::new(self.seed.step, own_start, their_start, axes);
        Ok((patch.their_last() < self.their_len).then_some(patch))
    }

    /// The stride by which `axis` runs through the step: one of the step's own, or what follows another axis. It is 0
    /// if there is none.
    fn their_stride(&mut self, axis: Axis, all: &[Axis]) -> Result<usize> {
        let coordinate = (self.seed.own / axis.own % axis.len) as isize;
        let last = axis.len as isize - 1;
        let mut shifts = vec![1, -1, 2, -2, -coordinate, last - coordinate, last / 2 - coordinate];
        shifts.retain(|&shift| shift != 0 && (0..=last).contains(&(coordinate + shift)));

        let mut strides: Vec<usize> = self.their_axes.iter().rev().map(|&(_, stride)| stride).collect();
        strides.extend(all.iter().map(|other| other.len * other.theirs));
        strides.retain(|&stride| all.iter().all(|other| other.theirs != stride));
        let mut best = (0, 0);
        for theirs in strides {
            let mut alike = 0;
            for &shift in &shifts {
                alike += self.agreement(shift, Axis { theirs, ..axis })?;
            }
            if alike > best.0 {
                best = (alike, theirs);
            }
        }
        Ok(best.1)
    }

    /// How many places the box has before and after the seed along `axis`. It ends where either side does.
    fn reach(&mut self, axis: Axis) -> Result<(usize, usize)> {
        if axis.theirs == 0 {
            return Ok((0, 0));
        }
        let coordinate = self.seed.own / axis.own % axis.len;
        let own = (coordinate, axis.len - 1 - coordinate);
        let mut reach = own;
        let spans: Vec<_> = self.their_axes.iter().rev().map(|&(len, stride)| len * stride).collect();
        for span in spans.into_iter().filter(|&span| span > axis.theirs) {
            let inside = self.seed.theirs % span;
            reach = (own.0.min(inside / axis.theirs), own.1.min((span - 1 - inside) / axis.theirs));
            // The tensor's axis may run on into the step's next row.
            let window = if axis.own == self.seed.own_stride { WIDTH } else { 1 };
            let goes_back = reach.0 < own.0 && self.agreement(-((reach.0 + window) as isize), axis)? > 0;
            let goes_on = reach.1 < own.1 && self.agreement(reach.1 as isize + 1, axis)? > 0;
            if !goes_back && !goes_on {
                break;
            }
        }
        Ok(reach)
    }

    /// The tensor's lengths, with its rows cut where they stop following the step's. A flat buffer may hold a tile.
    fn split_dims(&mut self) -> Result<Option<Vec<usize>>> {
        if self.seed.own_stride != 1 {
            return Ok(None);
        }
        let Some((&row, outer)) = self.values.dims.split_last() else { return Ok(None) };
        let axis = Axis { len: row, own: 1, theirs: self.seed.their_stride };
        let column = self.seed.own % row;
        let mut piece = None;
        for len in (WIDTH..=(row / 2).min(1 << 14)).filter(|&len| row.is_multiple_of(len)) {
            if column % len + WIDTH > len {
                continue;
            }
            let first = -((column % len) as isize);
            if self.agreement(first, axis)? > 0 && self.agreement(first + (len - WIDTH) as isize, axis)? > 0 {
                piece = Some(len);
            }
        }
        Ok(piece.map(|len| [outer, &[row / len, len]].concat()))
    }
}
