//! Words and numbers as people read and type them.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::Error;

/// The longest name that a capture gives a kernel or a buffer, in characters.
pub const MAX_NAME_CHARS: usize = 1024;

/// Spells out control and text-direction characters, so that a terminal shows them and does not
/// obey them.
pub fn printable(text: &str) -> Cow<'_, str> {
    let hidden = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(hidden) {
        return text.into();
    }
    let shown = |c: char| if hidden(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(shown).collect::<String>().into()
}

/// A name from a file, made [`printable`] and cut to [`MAX_NAME_CHARS`].
pub fn name(text: &str) -> String {
    let end = text.char_indices().nth(MAX_NAME_CHARS).map_or(text.len(), |(at, _)| at);
    printable(&text[..end]).into_owned()
}

/// `word` as one word of a shell command.
pub fn shell_word(word: impl Display) -> String {
    let word = word.to_string();
    // Only a zero byte is refused, and no argument can hold one.
    shlex::try_quote(&word).unwrap_or_default().into_owned()
}

/// `text` with each absolute path cut down to its last part, for what is sent to others.
///
/// ```
/// let note = argtape_model::text::without_folders("1/2 of (/home/me/k.c:3) and ~/x/y");
/// assert_eq!(note, "1/2 of (k.c:3) and y");
/// ```
pub fn without_folders(text: &str) -> String {
    let ends_a_word = |c: char| c.is_whitespace() || "()[]=,;\"'`".contains(c);
    let mut clean = String::with_capacity(text.len());
    for word in text.split_inclusive(ends_a_word) {
        let is_path = word.starts_with(['/', '~']) && word.matches('/').count() > 1;
        clean += if is_path { word.rsplit('/').next().unwrap_or(word) } else { word };
    }
    clean
}

/// `1 task`, `2 tasks`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first `most` items with commas between them, and how many more there are.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// `512 B`, `1.5 MiB`.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

/// The text of a file that a person saved, as UTF-8. The file is UTF-8, or UTF-16 with a byte-order mark.
/// The mark is left out, and a byte that is no character becomes U+FFFD.
pub fn decoder(file: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(file)
}

/// All that [`decoder`] makes of `bytes`. Line ends become `\n`.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    let text = io::read_to_string(decoder(bytes))?;
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}

/// The largest scene, steering file or Python reference.
pub const MAX_FILE_BYTES: u64 = 64 << 20;

/// Reads a file that a person saved, of at most `limit` bytes, as [`decode`] does.
pub fn read(path: &Path, limit: u64) -> crate::Result<String> {
    let too_large =
        || Error::invalid(path, format!("larger than {}, the limit for such a file", size(limit)));
    let file = File::open(path).map_err(Error::io(path))?;
    let known = file.metadata().map_or(0, |found| found.len());
    if known > limit {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(known as usize);
    if file.take(limit.saturating_add(1)).read_to_end(&mut bytes).map_err(Error::io(path))? as u64 > limit {
        return Err(too_large());
    }
    let text = decode(&bytes).map_err(Error::io(path))?;
    if text.contains('\0') {
        return Err(Error::invalid(path, "this is not a text file"));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escape_sequence_is_spelled_out() {
        assert_eq!(printable("a\x1b[2Jé\n"), r"a\u{1b}[2Jé\n");
    }

    #[test]
    fn a_shell_word_stays_one_word() {
        assert_eq!(shell_word("runs/a.tape"), "runs/a.tape");
        let printed = std::process::Command::new("sh")
            .arg("-c")
            .arg(format!("printf %s {}", shell_word("it's $(x)")))
            .output();
        assert_eq!(printed.unwrap().stdout, b"it's $(x)");
    }

    #[test]
    fn a_file_past_its_limit_is_refused_also_when_its_size_is_not_known_ahead() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "four").unwrap();
        assert_eq!(read(file.path(), 4).unwrap(), "four");
        for endless in [file.path(), Path::new("/dev/zero")] {
            assert!(read(endless, 3).unwrap_err().to_string().contains("larger than 3 B"));
        }
    }

    #[test]
    fn saved_text_reads_the_same_in_each_encoding() {
        for bytes in [&b"a\nb"[..], b"\xef\xbb\xbfa\r\nb", b"\xff\xfea\0\r\0\n\0b\0", b"\xfe\xff\0a\0\r\0b"] {
            assert_eq!(decode(bytes).unwrap(), "a\nb");
        }
        assert_eq!(decode(b"# caf\xe9\n\xe9").unwrap(), "# caf\u{fffd}\n\u{fffd}");
    }
}
