//! Text that stays text in HTML.

use std::fmt::Write;

use argtape_model::text::printable;

pub(super) fn escape(text: &str) -> String {
    let text = text.lines().map(printable).collect::<Vec<_>>().join("\n");
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            // Writing to a string cannot fail.
            '&' | '<' | '>' | '"' | '\'' => _ = write!(escaped, "&#{};", u32::from(c)),
            _ => escaped.push(c),
        }
    }
    escaped
}
