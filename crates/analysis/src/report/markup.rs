//! The parts that every page is made of.

use std::fmt::Display;
use std::path::Path;

use argtape_model::text::printable;
use maud::{DOCTYPE, Markup, PreEscaped, Render, html};

/// The most heat maps on a page.
pub(super) const MAX_MAPS: usize = 48;
/// The most entries in each list.
const MAX_ENTRIES: usize = 100;
/// The most characters of one text, which bounds the page's size.
const MAX_CHARS: usize = 600;

/// Text from a capture, cut if it is long, with its control characters spelled out.
pub(super) fn shown(text: impl Display) -> String {
    let text = text.to_string();
    let start: String = text.chars().take(MAX_CHARS).collect();
    let end = if start.len() < text.len() { "…" } else { "" };
    start.lines().map(printable).collect::<Vec<_>>().join("\n") + end
}

pub(super) fn items(entries: impl ExactSizeIterator<Item = impl Render>) -> Markup {
    let count = entries.len();
    html! {
        @if count > 0 {
            ul {
                @for entry in entries.take(MAX_ENTRIES) { li { (entry) } "\n" }
                @if count > MAX_ENTRIES { li { "and " (count - MAX_ENTRIES) " more" } }
            }
        }
    }
}

pub(super) fn figures(maps: &[impl Render]) -> Markup {
    html! {
        @for map in maps.iter().take(MAX_MAPS) { (map) "\n" }
        @if maps.len() >= MAX_MAPS { p { "A page draws the first " (MAX_MAPS) " tensors." } }
    }
}

/// The whole page about the capture at `path`.
pub(super) fn document(path: &Path, parts: &[Markup]) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "argtape: " (shown(path.display())) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { main { @for part in parts { (part) } } }
        }
        "\n"
    };
    page.into_string()
}
