//! A page is made to be sent, so it does not say where its sender keeps things.

use std::path::Path;

use argtape_model::text::without_folders;
use maud::Render;

use super::markup::shown;

/// `html` with only the last part of each of `paths`, and of any absolute path, in its text.
pub(super) fn without_paths(html: &str, paths: &[&Path]) -> String {
    let escape = |text: &str| shown(text).render().into_string();
    let mut names: Vec<(String, String)> = Vec::new();
    for path in paths.iter().filter(|path| path.components().count() > 1) {
        let name = path.file_name().map_or("capture".into(), |name| name.to_string_lossy());
        names.push((escape(path.to_string_lossy().trim_end_matches('/')), escape(&name)));
    }
    names.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
    let mut clean = String::with_capacity(html.len());
    // All text is escaped, so each `<` opens a tag.
    for part in html.split_inclusive('>') {
        let (text, tag) = part.split_at(part.find('<').unwrap_or(part.len()));
        if text.contains('/') {
            let text = names.iter().fold(text.to_owned(), |text, (path, name)| text.replace(path, name));
            clean += &without_folders(&text);
        } else {
            clean += text;
        }
        clean += tag;
    }
    clean
}
