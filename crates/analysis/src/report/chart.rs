//! The largest error of each task along a path, on a logarithmic scale.

use argtape_flow::TaskIx;
use argtape_numeric::Number;

use super::graph::label;
use super::markup::Escaped;
use crate::Site;
use crate::diff::Trace;

const MAX_POINTS: usize = 200;
const LEFT: f64 = 56.0;
const WIDTH: f64 = 1000.0;
const TOP: f64 = 18.0;
const HEIGHT: f64 = 84.0;

pub(super) fn growth(trace: &Trace, path: &[TaskIx]) -> String {
    let all: Vec<(TaskIx, f64)> =
        path.iter().filter_map(|&task| Some((task, trace.errors[task]?.1))).collect();
    let Some(&first) = all.first() else { return String::new() };
    // Of each stretch of a long path, the worst task stands for the rest.
    let stretches = all[1..].chunks(all.len().div_ceil(MAX_POINTS));
    let worst = stretches.filter_map(|stretch| stretch.iter().copied().max_by(|a, b| a.1.total_cmp(&b.1)));
    let points: Vec<(TaskIx, f64)> = std::iter::once(first).chain(worst).collect();
    let powers = || points.iter().map(|point| point.1.log10()).filter(|power| power.is_finite());
    let low = powers().reduce(f64::min).unwrap_or(0.0).floor();
    let high = powers().reduce(f64::max).unwrap_or(0.0).ceil().max(low + 1.0);
    let y = |power: f64| TOP + HEIGHT * (high - power.min(high)) / (high - low);
    let x = |at: usize| LEFT + WIDTH * (at as f64 + 0.5) / points.len() as f64;

    let mut svg = format!(
        r#"<p>The largest absolute error in each task's outputs.</p><svg width="100%" viewBox="0 0 {} {}" role="img" aria-label="error growth">"#,
        LEFT + WIDTH,
        TOP + HEIGHT + 22.0
    );
    for power in (low as i32..=high as i32).step_by((high - low) as usize / 5 + 1) {
        let y = y(power.into());
        svg += &format!(
            r#"<path class="axis" d="M{LEFT} {y:.1}h{WIDTH}"/><text x="8" y="{:.1}">1e{power}</text>"#,
            y + 4.0
        );
    }
    let line: Vec<String> = points
        .iter()
        .enumerate()
        .map(|(at, point)| format!("{:.1},{:.1}", x(at), y(point.1.log10())))
        .collect();
    svg += &format!(r#"<polyline class="path" points="{}"/>"#, line.join(" "));
    for (at, &(task, error)) in points.iter().enumerate() {
        let (x, y, class) = (x(at), y(error.log10()), trace.marks[task].class());
        let error =
            if error.is_finite() { format!("{:.3}", Number::from(error)) } else { "NaN or Inf".into() };
        let site = Escaped(Site::new(&trace.flow.run, trace.flow.order.task(task)));
        svg += &format!(
            r#"<g><circle class="node {class}" cx="{x:.1}" cy="{y:.1}" r="4"><title>{site}: {error}</title></circle></g>"#
        );
        if at % points.len().div_ceil(11) == 0 {
            let text = |y: f64, text: &str| {
                format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="middle">{}</text>"#, Escaped(text))
            };
            svg += &(text(y - 8.0, &error) + &text(TOP + HEIGHT + 18.0, &label(&trace.flow, task)));
        }
    }
    svg + "</svg>"
}
