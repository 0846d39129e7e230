//! The parts that every page is made of.

use std::fmt::{self, Display};
use std::path::Path;

use super::escape::escape;

/// The most heat maps on a page.
pub(super) const MAX_MAPS: usize = 48;
/// The most entries in each list.
const MAX_ENTRIES: usize = 100;

/// Text that stays text in HTML. A long one is cut, which bounds the page's size.
pub(super) struct Escaped<T>(pub T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST: usize = 600;
        let text = self.0.to_string();
        f.write_str(&escape(&text.chars().take(MOST).collect::<String>()))?;
        f.write_str(if text.chars().nth(MOST).is_some() { "…" } else { "" })
    }
}

pub(super) fn section(id: &str, title: &str, html: &str) -> String {
    if html.is_empty() {
        String::new()
    } else {
        format!("<section id=\"{id}\"><h2>{title}</h2>\n{html}\n</section>\n")
    }
}

pub(super) fn items(entries: impl ExactSizeIterator<Item = String>) -> String {
    let more = entries.len().saturating_sub(MAX_ENTRIES);
    let mut html: String = entries.take(MAX_ENTRIES).map(|entry| format!("<li>{entry}</li>\n")).collect();
    html.extend((more > 0).then(|| format!("<li>and {more} more</li>")));
    if html.is_empty() { html } else { format!("<ul>{html}</ul>") }
}

pub(super) fn figures(maps: &[impl Display]) -> String {
    let mut figures: String = maps.iter().take(MAX_MAPS).map(ToString::to_string).collect();
    if maps.len() >= MAX_MAPS {
        figures += &format!("<p>A page draws the first {MAX_MAPS} tensors.</p>");
    }
    figures
}

/// The whole page about the capture at `path`.
pub(super) fn document(path: &Path, body: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>argtape: {}</title>\n<style>\n{}</style></head>\n<body><main>\n{body}</main></body></html>\n",
        Escaped(path.display()),
        include_str!("page.css"),
    )
}
