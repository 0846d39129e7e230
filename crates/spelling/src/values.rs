//! Values that people spell in more than one way.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::{Deserialize, Deserializer, Error};

use crate::Fault;

/// A whole number, also as `4.0` or `1E3`: some JSON writers spell every number as a float.
pub(crate) fn whole(text: &str) -> Option<u64> {
    let text = text.trim();
    if let Ok(number) = text.parse() {
        return Some(number);
    }
    let float: f64 = text.parse().ok()?;
    (float.fract() == 0.0 && (0.0..(1u64 << 53) as f64).contains(&float)).then_some(float as u64)
}

/// A field that is read as its flag is, through [`FromStr`].
#[derive(Debug, Clone, Copy)]
pub struct Parsed<T>(pub T);

impl<T> Parsed<T> {
    /// The value.
    pub fn value(self) -> T {
        self.0
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = <&str>::deserialize(deserializer)?;
        let as_whole = || whole(text)?.to_string().parse().ok();
        let value = text.parse().or_else(|why| as_whole().ok_or(why));
        value.map(Self).map_err(|why| Error::custom(Fault::of_value(text, why)))
    }
}

/// Reads a number such as `1e-3` or `1_000`, or a fraction such as `1/128`.
pub fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    let read = |text: &str| {
        text.trim().replace('_', "").parse::<f64>().map_err(|_| "expected a number such as 1e-3 or 1/128")
    };
    match text.split_once('/') {
        Some((above, below)) => Ok(read(above)? / read(below)?),
        None => read(text),
    }
}

/// Reads `4096`, `64 KiB`, `1.5GB` or `2g`, in any letter case.
///
/// Every unit is a power of 1024, so `1GB` and `1GiB` are the same size.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_ascii_lowercase().replace("bytes", "b").replace("byte", "b");
    // The library would round `1.5` bytes, where a unit was surely forgotten.
    let is_fraction = text.trim_end_matches('b').trim().parse().is_ok_and(|bytes: f64| bytes.fract() != 0.0);
    match parse_size::Config::new().with_binary().parse_size(&text) {
        Ok(size) if !is_fraction => Ok(size),
        _ => Err("expected a size, such as 4096, 64KiB, 512MB or 1.5GiB"),
    }
}

/// A field that holds a number of bytes, as [`parse_size()`] reads it.
#[derive(Debug, Clone, Copy)]
pub struct Size(u64);

impl Size {
    /// The number.
    pub fn bytes(self) -> u64 {
        self.0
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = <&str>::deserialize(deserializer)?;
        parse_size(text).map(Self).map_err(|why| Error::custom(Fault::of_value(text, why)))
    }
}

#[test]
fn sizes_are_read_as_people_type_them() {
    for text in ["1GB", "1GiB", "1 gb", "1g", "1024MiB", "1_073_741_824", "1073741824.0", "1073741824 Bytes"]
    {
        assert_eq!(parse_size(text), Ok(1 << 30), "{text}");
    }
    assert_eq!(parse_size("1.5K"), Ok(1536));
    for text in ["", "-1K", "1.5", "1 parsec", "99999999999TB", "nan", "inf"] {
        assert!(parse_size(text).is_err(), "{text}");
    }
}
