//! What follows the fixed fields of a meta or summary chunk: tagged parts, of which a reader takes
//! those that it knows.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use super::codec;

/// Each section's tag and bytes.
#[derive(Default, Serialize)]
pub(crate) struct Sections(Vec<(u64, Vec<u8>)>);

impl Sections {
    pub fn add(&mut self, tag: u64, value: &impl Serialize) {
        self.0.push((tag, codec::to_vec(value)));
    }

    pub fn get<T: DeserializeOwned>(&self, tag: u64) -> Option<T> {
        let (_, bytes) = self.0.iter().find(|(found, _)| *found == tag)?;
        codec::decode(bytes)
    }
}

/// A chunk of version 1 ends where they would start, and so has none.
impl<'de> Deserialize<'de> for Sections {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Vec::deserialize(deserializer).unwrap_or_default()))
    }
}
