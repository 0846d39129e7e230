//! Draws where in a tensor the errors are.

use argtape_abi::DType;
use argtape_flow::payloads::{Scratch, intact};
use argtape_model::{PIECE_BYTES, Record, Run, Stored};
use argtape_numeric::Number;
use argtape_render::Heat;
use maud::{Markup, Render, html};

use super::markup::shown;
use crate::Result;

const MAX_SIDE: u64 = 64;
/// From a small error to the largest, then NaN or Inf.
const COLOURS: [&str; 7] = ["#fff3c4", "#fdd779", "#f9ae4a", "#ee7b32", "#d9452b", "#a3161f", "#4b1d8f"];

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct HeatMap {
    pub title: String,
    pub heat: Heat,
}

impl HeatMap {
    pub(crate) fn new(title: String, dtype: DType, shape: &[u64]) -> Self {
        Self { title, heat: Heat::new(dtype, shape, MAX_SIDE) }
    }

    /// The map of a record against another, or of its NaNs and Infs; `None` without whole payloads.
    pub(super) fn of(
        title: String,
        ours: (&Run, &Record),
        theirs: Option<(&Run, &Record)>,
    ) -> Result<Option<Self>> {
        let (Some(tensor), Ok(stored)) = (ours.1.tensor(), Run::whole(ours.1)) else { return Ok(None) };
        let mut other = None;
        if let Some((run, record)) = theirs {
            let is_alike = |it: &&Stored| it.bytes() == stored.bytes() && record.dtype() == ours.1.dtype();
            let Some(stored) = Run::whole(record).ok().filter(is_alike) else { return Ok(None) };
            other = Some((run, stored));
        }
        let shape: Vec<u64> = tensor.view.shape().iter().map(|&len| len.into()).collect();
        let mut map = Self::new(title, tensor.view.dtype(), &shape);
        for index in 0..stored.piece_count() {
            let other = other.map(|(run, other)| Scratch::read(run, other, index)).transpose();
            let Some((a, b)) = intact(Scratch::read(ours.0, stored, index))?.zip(intact(other)?) else {
                return Ok(None);
            };
            map.heat.add(index * PIECE_BYTES as u64, &a, b.as_deref());
        }
        Ok(Some(map))
    }
}

impl Render for HeatMap {
    fn render(&self) -> Markup {
        let (high, wide) = self.heat.size;
        let largest = self.heat.cells.iter().copied().filter(|error| error.is_finite()).fold(0.0, f32::max);
        // Each colour is a factor of four below the next.
        let colour = |error: f32| match error {
            0.0 => None,
            f32::INFINITY => Some(6),
            _ => Some(5usize.saturating_sub(((largest / error).log2() / 2.0) as usize)),
        };
        let height = (198 * high / wide).clamp(16, 198);
        let squares = |level| -> String {
            let cells = (0..).zip(&self.heat.cells).filter(|&(_, &error)| colour(error) == Some(level));
            cells.map(|(at, _)| format!("M{} {}h1v1h-1z", at % wide, at / wide)).collect()
        };
        html! {
            figure {
                svg width="198" height=(height) viewBox={ "0 0 " (wide) " " (high) } preserveAspectRatio="none"
                    role="img" aria-label="heat map" {
                    @for (level, fill) in COLOURS.iter().enumerate() {
                        @let squares = squares(level);
                        @if !squares.is_empty() { path fill=(fill) d=(squares) {} }
                    }
                }
                figcaption {
                    b { (shown(&self.title)) } br;
                    (format!("{} {:?}", self.heat.dtype, self.heat.shape))
                    @if largest > 0.0 { "; darkest: " (format!("{:.3}", Number::from(f64::from(largest)))) }
                    @if self.heat.cells.contains(&f32::INFINITY) { "; violet: NaN or Inf" }
                }
            }
        }
    }
}
