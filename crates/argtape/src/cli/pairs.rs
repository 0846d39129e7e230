//! Flags whose value is `KEY=VALUE`.

use std::fmt::Display;
use std::str::FromStr;

/// Reads a key and a value, neither empty. `form` shows them in the error.
pub(super) fn pair<K: FromStr<Err: Display>, V: From<String>>(
    form: &'static str,
) -> impl Fn(&str) -> Result<(K, V), String> + Clone {
    move |text| {
        let parts =
            text.split_once('=').filter(|(key, value)| !key.trim().is_empty() && !value.trim().is_empty());
        let (key, value) = parts.ok_or_else(|| format!("expected {form}"))?;
        Ok((key.trim().parse().map_err(|error: K::Err| error.to_string())?, value.trim().to_owned().into()))
    }
}

/// The form of `--kernel`.
pub(super) const KERNEL: &str = "ID=PATH, such as 1=softmax.c";
/// The form of `--set-arg`.
pub(super) const ARGUMENT: &str = "SLOT=VALUE, such as 4=0.5 or 0=@x.npy";
