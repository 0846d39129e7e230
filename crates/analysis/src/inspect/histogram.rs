//! How a tensor's finite values are spread.

use argtape_abi::DType;
use argtape_numeric::{Number, decoded};
use serde::Serialize;

const BAR_WIDTH: u128 = 40;

/// Counts of finite values in bins of equal width, from the least value to the greatest.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Histogram {
    /// One more than there are bins. A bin holds its lower edge, and the last also its upper one.
    /// Integers get bins of a whole width, so their last edge lies past the greatest value.
    pub edges: Vec<Number>,
    /// The values in each bin.
    pub counts: Vec<u64>,
    /// For integers, the least and the greatest value and a bin's width.
    #[serde(skip)]
    whole: Option<(i128, i128, i128)>,
}

impl Histogram {
    /// `bins` is at least 1. Fewer are made when the values cannot fill them.
    pub(super) fn new(least: Number, greatest: Number, bins: usize) -> Self {
        if let Some((low, high)) = least.to_integer().zip(greatest.to_integer()) {
            let width = (high - low) / bins as i128 + 1;
            let bins = (high - low) / width + 1;
            let edges = (0..=bins).map(|bin| low + bin * width).map(|edge| {
                let dtype = if edge < 0 { DType::Int64 } else { DType::Uint64 };
                let exact =
                    if edge <= u64::MAX.into() { Number::from_bits(dtype, edge as u64) } else { None };
                exact.unwrap_or(Number::from(edge as f64))
            });
            return Self {
                edges: edges.collect(),
                counts: vec![0; bins as usize],
                whole: Some((low, high, width)),
            };
        }
        let low = least.to_f64();
        let high = greatest.to_f64();
        let bins = if low == high { 1 } else { bins };
        // Halved, since the distance between two doubles can overflow.
        let half_width = (high / 2.0 - low / 2.0) / bins as f64;
        let inner = (1..bins).map(|bin| ((low / 2.0 + half_width * bin as f64) * 2.0).clamp(low, high));
        let edges = [low].into_iter().chain(inner).chain([high]).map(Number::from).collect();
        Self { edges, counts: vec![0; bins], whole: None }
    }

    pub(super) fn add(&mut self, dtype: DType, bytes: &[u8]) {
        let last = self.counts.len() - 1;
        if let Some((low, _, width)) = self.whole {
            for value in Number::all(dtype, bytes).filter_map(Number::to_integer) {
                self.counts[(((value - low) / width) as usize).min(last)] += 1;
            }
            return;
        }
        let inner: Vec<f64> = self.edges[1..=last].iter().map(|edge| edge.to_f64()).collect();
        let values = decoded(dtype, bytes);
        for value in values.into_iter().filter(|value| value.is_finite()) {
            self.counts[inner.partition_point(|&edge| edge <= value)] += 1;
        }
    }

    /// One line a bin.
    pub(super) fn lines(&self) -> Vec<String> {
        // As many digits as tell the edges apart.
        let distinct = |&digits: &usize| {
            self.edges.windows(2).all(|pair| {
                pair[0] == pair[1] || format!("{:.digits$}", pair[0]) != format!("{:.digits$}", pair[1])
            })
        };
        let digits = (4..17).find(distinct).unwrap_or(17);
        let bounds = (0..).zip(self.edges.windows(2)).map(|(bin, edges)| match self.whole {
            Some((low, high, width)) => {
                [low + bin * width, high.min(low + (bin + 1) * width - 1)].map(|at| at.to_string())
            }
            None => [edges[0], edges[1]].map(|edge| format!("{edge:.digits$}")),
        });
        let bounds: Vec<[String; 2]> = bounds.collect();
        let width = bounds.iter().flatten().map(String::len).max().unwrap_or(0);
        let most = self.counts.iter().copied().max().unwrap_or(0).max(1);
        let single = bounds.iter().all(|[low, high]| low == high);
        let count_width = most.to_string().len();
        let line = |([low, high], &count): (&[String; 2], &u64)| {
            let bar = "#".repeat((u128::from(count) * BAR_WIDTH).div_ceil(most.into()) as usize);
            let upper = if single { String::new() } else { format!(" .. {high:>width$}") };
            format!("  {low:>width$}{upper}  {count:>count_width$} {bar}").trim_end().to_owned()
        };
        bounds.iter().zip(&self.counts).map(line).collect()
    }
}
