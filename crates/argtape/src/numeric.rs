//! Values, statistics and comparison rules.

use std::io::Read;
use std::path::Path;

use argtape_format::text;
pub use argtape_numeric::{
    Array, Comparator, Comparison, Error, Mismatch, Number, Rule, Rules, Stats, Tally, compare, parse_scalar,
};

/// The largest rules file, in bytes.
const MAX_RULES_BYTES: u64 = 1 << 20;

/// Reads a TOML file of comparison rules.
pub fn load_rules(path: impl AsRef<Path>) -> crate::Result<Rules> {
    use argtape_format::Error;
    let path = path.as_ref();
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).map_err(Error::io(path))?;
    file.take(MAX_RULES_BYTES + 1).read_to_end(&mut bytes).map_err(Error::io(path))?;
    if bytes.len() as u64 > MAX_RULES_BYTES {
        return Err(
            Error::invalid(path, format!("a rules file is at most {}", text::size(MAX_RULES_BYTES))).into()
        );
    }
    let text = text::decode(&bytes).map_err(|why| Error::invalid(path, why))?;
    Ok(Rules::from_toml(&text).map_err(|why| Error::invalid(path, why))?)
}
