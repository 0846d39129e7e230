//! The only place that knows bincode: little-endian, variable-length integers, always a limit.

use bincode::config::{self, Config};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::chunk::MAX_CHUNK_BYTES;

fn config() -> impl Config {
    config::standard().with_limit::<MAX_CHUNK_BYTES>()
}

/// Appends `value` to `out`.
#[inline]
pub(crate) fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    struct Append<'a>(&'a mut Vec<u8>);

    impl bincode::enc::write::Writer for Append<'_> {
        #[inline]
        fn write(&mut self, bytes: &[u8]) -> Result<(), bincode::error::EncodeError> {
            self.0.extend_from_slice(bytes);
            Ok(())
        }
    }

    let encoded = bincode::serde::encode_into_writer(value, Append(out), config());
    debug_assert!(encoded.is_ok(), "plain data always encodes into memory");
}

pub(crate) fn to_vec(value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::new();
    encode(value, &mut out);
    out
}

/// The value at the start of `bytes`. A later release may have appended fields.
#[inline]
pub(crate) fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Option<T> {
    take(&mut bytes)
}

/// Takes one value off the front of `bytes`.
#[inline]
pub(crate) fn take<T: DeserializeOwned>(bytes: &mut &[u8]) -> Option<T> {
    let (value, used) = bincode::serde::decode_from_slice(bytes, config()).ok()?;
    *bytes = bytes.get(used..)?;
    Some(value)
}
