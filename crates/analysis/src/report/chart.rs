//! The largest error of each task along a path, on a logarithmic scale.

use argtape_flow::TaskIx;
use argtape_numeric::Number;
use maud::{Markup, html};

use super::graph::label;
use super::markup::shown;
use crate::Site;
use crate::diff::Trace;

const MAX_POINTS: usize = 200;
const LEFT: f64 = 56.0;
const WIDTH: f64 = 1000.0;
const TOP: f64 = 18.0;
const HEIGHT: f64 = 84.0;

pub(super) fn growth(trace: &Trace, path: &[TaskIx]) -> Markup {
    let all: Vec<(TaskIx, f64)> =
        path.iter().filter_map(|&task| Some((task, trace.errors[task]?.1))).collect();
    let Some(&first) = all.first() else { return Markup::default() };
    // Of each stretch of a long path, the worst task stands for the rest.
    let stretches = all[1..].chunks(all.len().div_ceil(MAX_POINTS));
    let worst = stretches.filter_map(|stretch| stretch.iter().copied().max_by(|a, b| a.1.total_cmp(&b.1)));
    let points: Vec<(TaskIx, f64)> = std::iter::once(first).chain(worst).collect();
    let powers = || points.iter().map(|point| point.1.log10()).filter(|power| power.is_finite());
    let low = powers().reduce(f64::min).unwrap_or(0.0).floor();
    let high = powers().reduce(f64::max).unwrap_or(0.0).ceil().max(low + 1.0);
    let y = |power: f64| TOP + HEIGHT * (high - power.min(high)) / (high - low);
    let x = |at: usize| LEFT + WIDTH * (at as f64 + 0.5) / points.len() as f64;
    let rounded = |place: f64| (place * 10.0).round() / 10.0;
    let place = |at: usize| (rounded(x(at)), rounded(y(points[at].1.log10())));
    let line: Vec<String> = (0..points.len()).map(place).map(|(x, y)| format!("{x},{y}")).collect();
    let spell = |error: f64| {
        if error.is_finite() { format!("{:.3}", Number::from(error)) } else { "NaN or Inf".into() }
    };
    html! {
        p { "The largest absolute error in each task's outputs." }
        svg width="100%" viewBox={ "0 0 " (LEFT + WIDTH) " " (TOP + HEIGHT + 22.0) } role="img" aria-label="error growth" {
            @for power in (low as i32..=high as i32).step_by((high - low) as usize / 5 + 1) {
                @let y = rounded(y(power.into()));
                path.axis d={ "M" (LEFT) " " (y) "h" (WIDTH) } {}
                text x="8" y=(y + 4.0) { "1e" (power) }
            }
            polyline.path points=(line.join(" ")) {}
            @for (at, &(task, error)) in points.iter().enumerate() {
                @let (x, y) = place(at);
                @let site = Site::new(&trace.flow.run, trace.flow.order.task(task));
                g {
                    circle class={ "node " (trace.marks[task].class()) } cx=(x) cy=(y) r="4" {
                        title { (shown(site)) ": " (spell(error)) }
                    }
                }
                @if at % points.len().div_ceil(11) == 0 {
                    text x=(x) y=(y - 8.0) text-anchor="middle" { (spell(error)) }
                    text x=(x) y=(TOP + HEIGHT + 18.0) text-anchor="middle" { (shown(label(&trace.flow, task))) }
                }
            }
        }
    }
}
