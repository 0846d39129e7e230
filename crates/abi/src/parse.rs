//! Reading names and numbers as people type them.

/// Text that does not spell a value of the type asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("expected {0}")]
pub struct ParseError(pub(crate) &'static str);

pub(crate) fn hex_or_decimal(text: &str) -> Option<u64> {
    let text = text.trim();
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.parse().ok(),
    }
}

/// The value that `text` names, in any letter case.
pub(crate) fn one_of<T: Copy>(text: &str, names: &[(&str, T)]) -> Option<T> {
    let found = names.iter().find(|(name, _)| text.trim().eq_ignore_ascii_case(name));
    found.map(|&(_, value)| value)
}
