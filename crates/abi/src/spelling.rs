//! Words and sizes as people type them, for every crate that reads a scene, a rule or a flag.

use core::fmt;

use crate::ParseError;

/// How much of a word is looked at.
const MAX_CHARS: usize = 64;
/// How many names a suggestion lists.
const MAX_LISTED: usize = 24;

/// A word's first characters, in lower case and with `_` for `-`.
fn folded(word: &str) -> impl Iterator<Item = char> {
    word.trim().chars().take(MAX_CHARS).map(|c| if c == '-' { '_' } else { c.to_ascii_lowercase() })
}

/// The characters to add, drop, change or swap with a neighbour to make one word of the other.
fn slips(given: &str, known: &str) -> usize {
    let mut row: [usize; MAX_CHARS + 1] = core::array::from_fn(|at| at);
    let (mut above, mut given_before) = (row, None);
    for ours in folded(given) {
        let two_above = core::mem::replace(&mut above, row);
        let mut known_before = None;
        row[0] += 1;
        for (at, theirs) in folded(known).enumerate() {
            let swapped = (given_before, known_before) == (Some(theirs), Some(ours));
            let changed = above[at] + usize::from(ours != theirs);
            let matched = if swapped { changed.min(two_above[at - 1] + 1) } else { changed };
            row[at + 1] = matched.min(row[at] + 1).min(above[at + 1] + 1);
            known_before = Some(theirs);
        }
        given_before = Some(ours);
    }
    row[folded(known).count()]
}

/// A clause that names the one of `known` that `given` is most likely a slip for, or else lists them.
pub fn suggestion<'a>(given: &str, known: impl IntoIterator<Item = &'a str> + Clone) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let names = || known.clone().into_iter().filter(|name| !name.is_empty());
        let near = names()
            .map(|name| (slips(given, name), name))
            .filter(|&(slips, name)| slips <= folded(name).count().div_ceil(3));
        if let Some((_, name)) = near.min_by_key(|&(slips, _)| slips) {
            return write!(f, "did you mean {name:?}?");
        }
        for (at, name) in names().take(MAX_LISTED).enumerate() {
            write!(f, "{}{}", if at == 0 { "expected one of " } else { ", " }, name.escape_debug())?;
        }
        match names().count() {
            0 => f.write_str("nothing of that kind has a name"),
            count if count > MAX_LISTED => write!(f, " and {} more", count - MAX_LISTED),
            _ => Ok(()),
        }
    })
}

/// Reads `4096`, `64 KiB`, `1.5GB` or `2g`, in any letter case.
///
/// Every unit is a power of 1024, so `1GB` and `1GiB` are the same size.
pub fn parse_size(text: &str) -> Result<u64, ParseError> {
    size(text.trim()).ok_or(ParseError("a size, such as 4096, 64KiB, 512MB or 1.5GiB"))
}

fn size(text: &str) -> Option<u64> {
    let (mut plain, mut len) = ([0; MAX_CHARS], 0);
    for byte in text.bytes().filter(|&byte| byte != b'_') {
        *plain.get_mut(len)? = byte.to_ascii_lowercase();
        len += 1;
    }
    let plain = str::from_utf8(&plain[..len]).ok()?;
    let (number, unit) = plain.split_at(plain.trim_end_matches(char::is_alphabetic).len());
    let unit: u64 = match unit {
        "" | "b" | "byte" | "bytes" => 1,
        "k" | "kb" | "kib" => 1 << 10,
        "m" | "mb" | "mib" => 1 << 20,
        "g" | "gb" | "gib" => 1 << 30,
        "t" | "tb" | "tib" => 1 << 40,
        _ => return None,
    };
    if let Ok(whole) = number.trim().parse::<u64>() {
        return whole.checked_mul(unit);
    }
    let bytes = number.trim().parse::<f64>().ok()? * unit as f64;
    let is_whole = bytes as u64 as f64 == bytes;
    ((0.0..u64::MAX as f64).contains(&bytes) && (is_whole || unit > 1)).then_some(bytes as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_gets_its_word_and_anything_else_the_list() {
        let said = |given| suggestion(given, ["slot", "", "min_bytes", "task"]).to_string();
        for given in ["slto", "lot", "slots", "slat", " SLOT"] {
            assert_eq!(said(given), "did you mean \"slot\"?");
        }
        assert_eq!(said("Mn-Bytse"), "did you mean \"min_bytes\"?");
        for given in ["remarks", "", &"é".repeat(1000)] {
            assert_eq!(said(given), "expected one of slot, min_bytes, task");
        }
        assert!(suggestion("x", ["\x1b[2J"; 30]).to_string().ends_with(r"\u{1b}[2J and 6 more"));
        assert_eq!([slips("kitten", "sitting"), slips("", "abc"), slips("abcd", "badc")], [3, 3, 2]);
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["1GB", "1GiB", "1 gb", "1g", "1024MiB", "1_073_741_824", "1073741824.0"] {
            assert_eq!(parse_size(text), Ok(1 << 30), "{text}");
        }
        assert_eq!(parse_size("1.5K"), Ok(1536));
        for text in ["", "-1K", "1.5", "1 parsec", "99999999999TB", "nan", "inf", &"0".repeat(65)] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
