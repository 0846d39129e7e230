//! Cuts the steps into tiles of a tensor's shape, and finds the tile that is most like the tensor.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashSet, FxHasher};

use super::claims::Claims;
use super::patch::{Axis, Fit, Patch};
use super::values::Values;
use crate::Result;
use crate::reference::{Reader, Step};

/// The most tiles that are listed for one shape.
const MOST_TILES: usize = 1 << 16;
/// Claimed tiles are listed too while there are no more than this.
const FEW_TILES: usize = 1 << 12;
/// The values by which tiles are first compared.
const SAMPLE: usize = 48;
/// The tiles that are then compared in full.
const FINALISTS: usize = 6;

/// What the other tasks of a kernel matched.
#[derive(Debug, Default)]
pub(crate) struct Family {
    pub steps: FxHashSet<usize>,
    pub dims: FxHashSet<Vec<usize>>,
    pub is_transposed: bool,
}

/// Why a step is cut into tiles, best reason first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Relation {
    /// Other tasks of the kernel matched it.
    SameStep,
    /// They matched one of its shape, or it has the tensor's size.
    SameShape,
    /// The tensor's shape divides it.
    Divides,
}

#[derive(Debug, Clone)]
pub(crate) struct Tile {
    pub patch: Patch,
    pub relation: Relation,
    /// Some output matches it.
    pub is_claimed: bool,
    /// Some output is within a few percent of it.
    pub is_echoed: bool,
}

/// The tiles that a tensor may be.
#[derive(Debug, Default)]
pub(crate) struct Nearest {
    /// The one that is alike in most values.
    pub alike: Option<(Tile, Fit)>,
    /// Of those that nothing claims, the one that it resembles most.
    pub unclaimed: Option<(Tile, Fit)>,
    /// Some claimed tile is much like it.
    pub is_near_claimed: bool,
}

/// The tiles of one shape, likeliest first.
#[derive(Debug, Default)]
pub(crate) struct Tiles(Vec<Tile>);

/// The places in a step where a tensor of `dims` fits. At the step's edges a matrix may be cut short if `ragged`.
fn cut(
    number: usize,
    step: &Step,
    dims: &[usize],
    ragged: bool,
    transposed: bool,
) -> Box<dyn Iterator<Item = Patch>> {
    let len: usize = dims.iter().product();
    let is_trailing = (0..=step.dims.len()).any(|from| step.dims[from..].iter().product::<usize>() == len);
    let (rows, columns) = match *dims {
        [rows, columns] if transposed => (columns, rows),
        [rows, columns] if !is_trailing => (rows, columns),
        _ => (1, len),
    };
    let (height, width) = match step.dims[..] {
        _ if rows == 1 && is_trailing => (1, len),
        [] => (1, 1),
        [width] if rows > 1 && ragged => (width, 1),
        [width] => (1, width),
        [.., height, width] => (height, width),
    };
    if !(ragged || height.is_multiple_of(rows) && width.is_multiple_of(columns)) {
        return Box::new(std::iter::empty());
    }
    let down = height.div_ceil(rows);
    let across = width.div_ceil(columns);
    let tile = move |tile: usize| {
        let matrix = tile / across / down;
        let top = tile / across % down * rows;
        let left = tile % across * columns;
        let mut axes = [
            Axis { len: rows.min(height - top), own: columns, theirs: width },
            Axis { len: columns.min(width - left), own: 1, theirs: 1 },
        ];
        if transposed && rows > 1 {
            axes = [Axis { own: rows, ..axes[1] }, Axis { own: 1, ..axes[0] }];
        }
        Patch::new(number, 0, (matrix * height + top) * width + left, axes)
    };
    Box::new((0..step.len / (height * width) * down * across).map(tile))
}

impl Tiles {
    /// `budget` is the number of steps and tiles that may still be looked at.
    pub fn of(
        values: &Values,
        family: &Family,
        steps: &[Step],
        [claimed, echoed]: [&Claims; 2],
        budget: &mut usize,
    ) -> Self {
        let relation = |number: usize| {
            let step = &steps[number];
            if family.steps.contains(&number) {
                Some(Relation::SameStep)
            } else if step.is_input || step.dtype.is_float() != values.dtype.is_float() {
                None
            } else if step.len == values.len() || family.dims.contains(&step.dims) {
                Some(Relation::SameShape)
            } else {
                // A few values can be found in any large step.
                (values.len() >= 8 || step.len <= 64).then_some(Relation::Divides)
            }
        };
        if *budget == 0 {
            return Self::default();
        }
        *budget = budget.saturating_sub(steps.len() / 16);
        let mut related: Vec<_> =
            (0..steps.len()).filter_map(|number| Some((relation(number)?, number))).collect();
        related.sort_unstable();

        let mut tiles = Vec::new();
        for (relation, number) in related {
            let step = &steps[number];
            let is_reversed = values.dims.len() == 2 && step.dims.iter().eq(values.dims.iter().rev());
            let transposed = family.is_transposed || is_reversed && step.dims != values.dims;
            for patch in cut(number, step, &values.dims, relation == Relation::SameStep, transposed) {
                if *budget == 0 || tiles.len() == MOST_TILES {
                    break;
                }
                *budget -= 1;
                let is_claimed = claimed.has(&patch);
                if !is_claimed || tiles.len() < FEW_TILES {
                    tiles.push(Tile { is_echoed: echoed.has(&patch), is_claimed, patch, relation });
                }
            }
        }
        tiles.sort_by_key(|tile| (tile.is_claimed, tile.relation));
        Self(tiles)
    }

    /// Looks at no more than `budget` tiles, and takes them from it.
    pub fn nearest(&self, values: &Values, reader: &mut Reader<'_>, budget: &mut usize) -> Result<Nearest> {
        let tiles = &self.0[..self.0.len().min(*budget)];
        *budget -= tiles.len();
        let sample = values.sample(SAMPLE);
        let mut sampled = Vec::new();
        for tile in tiles {
            let mut fit = Fit::new(values.resolution_with(reader.steps[tile.patch.step].dtype));
            // A sample can miss a tile that is cut short.
            if tile.patch.len() < values.len() {
                fit = tile.patch.fit(values, reader)?;
            } else {
                for (at, theirs) in sample.iter().filter_map(|&at| Some((at, tile.patch.locate(at)?))) {
                    fit.add(values, at, reader.get(tile.patch.step, theirs)?);
                }
            }
            sampled.push((tile, fit));
        }

        let is_near = |fit: &Fit| fit.distinctive >= 16 && fit.error() < 0.3 && fit.resembles();
        let is_near_claimed = sampled.iter().any(|(tile, fit)| tile.is_claimed && is_near(fit));
        let closeness = |fit: &Fit| fit.score / fit.distinctive.max(1) as f64;
        let resemblance = |fit: &Fit| fit.likeness() + 8.0 * fit.share() - fit.error().min(1.0);
        let mut best = |measure: &dyn Fn(&Fit) -> f64, allows: &dyn Fn(&Tile, &Fit) -> bool| -> Result<_> {
            sampled.sort_by(|a, b| measure(&b.1).total_cmp(&measure(&a.1)));
            let mut best: Option<(Tile, Fit)> = None;
            for &(tile, _) in sampled.iter().filter(|(tile, fit)| allows(tile, fit)).take(FINALISTS) {
                let fit = tile.patch.fit(values, reader)?;
                if best.as_ref().is_none_or(|(_, known)| measure(&fit) > measure(known)) {
                    best = Some((tile.clone(), fit));
                }
            }
            Ok(best)
        };
        Ok(Nearest {
            is_near_claimed,
            alike: best(&closeness, &|_, fit| {
                fit.share() >= 0.5 && fit.distinctive >= values.distinctive.min(4)
            })?,
            // A function of an output resembles that output's neighbours too, so only a close fit counts there.
            unclaimed: best(&resemblance, &|tile, fit| {
                !tile.is_claimed && (!tile.is_echoed || fit.error() < 0.1)
            })?,
        })
    }

    /// Up to `most` different tiles that nothing accounts for, and whose values are about as large as `size`.
    pub fn unclaimed(
        &self,
        size: f32,
        most: usize,
        reader: &mut Reader<'_>,
        allows: impl Fn(&Tile) -> bool,
    ) -> Result<Vec<Patch>> {
        let mut seen = FxHashSet::default();
        let mut unclaimed = Vec::new();
        for tile in self.0.iter().filter(|tile| !tile.is_claimed && !tile.is_echoed && allows(tile)) {
            let count = tile.patch.len().min(SAMPLE);
            let mut sizes = Vec::new();
            for pick in 0..count {
                let at = tile.patch.their_element(pick * tile.patch.len() / count);
                sizes.push(reader.get(tile.patch.step, at)?.abs());
            }
            let mut hasher = FxHasher::default();
            for size in &sizes {
                size.to_bits().hash(&mut hasher);
            }
            sizes.retain(|size| size.is_normal());
            sizes.sort_unstable_by(f32::total_cmp);
            let varies = sizes.first() != sizes.last() || count == 1;
            if !varies || sizes.is_empty() {
                continue;
            }
            let usual = sizes[sizes.len() / 2];
            if (size == 0.0 || (size / 8.0..size * 8.0).contains(&usual)) && seen.insert(hasher.finish()) {
                unclaimed.push(tile.patch.clone());
            }
            if unclaimed.len() == most {
                break;
            }
        }
        Ok(unclaimed)
    }
}
