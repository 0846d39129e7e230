//! Looks for words in a kernel's source. They are ASCII, so the bytes are searched and never decoded.

use std::fs;
use std::path::Path;

use memchr::memmem;

/// The bytes of a source or a header.
#[derive(Default)]
pub(crate) struct SourceText(pub Vec<u8>);

impl SourceText {
    /// A file that cannot be read holds no words.
    pub fn of(file: &Path) -> Self {
        fs::read(file).map(Self).unwrap_or_default()
    }

    pub fn contains(&self, words: &str) -> bool {
        memmem::find(&self.0, words.as_bytes()).is_some()
    }

    /// Whether `word` stands anywhere but in a `//` comment.
    pub fn has_in_code(&self, word: &str) -> bool {
        memmem::find_iter(&self.0, word).any(|at| {
            let line_start = memchr::memrchr(b'\n', &self.0[..at]).unwrap_or(0);
            memmem::find(&self.0[line_start..at], b"//").is_none()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_found_among_any_bytes_but_not_in_a_comment() {
        let calls = |text: &[u8]| SourceText(text.into()).has_in_code("SYNCALL");
        assert!(calls(b"// caf\xe9\nSYNCALL(); // SYNCALL"));
        assert!(!calls(b"f();\ng(); // caf\xe9 SYNCALL\n"));
    }
}
