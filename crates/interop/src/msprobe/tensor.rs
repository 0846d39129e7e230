//! What `dump.json` says of one tensor.

use argtape_abi::DType;
use argtape_model::{Digest, Fingerprint, Scheme, Statistics, View};

use super::node::Node;

pub(super) fn is_tensor(node: &Node) -> bool {
    node.get("dtype").and_then(Node::text).is_some() && node.get("shape").and_then(Node::list).is_some()
}

pub(super) struct Described<'a> {
    pub(super) view: View,
    pub(super) statistics: Option<Statistics>,
    /// Of the modes `md5` and `xor`.
    pub(super) checksum: Option<Digest>,
    /// The name of its file, if it was saved.
    pub(super) file: Option<&'a str>,
}

impl<'a> Described<'a> {
    /// `None` if its shape is none that a view can have.
    pub(super) fn of(node: &'a Node) -> Option<Self> {
        let dtype = node.get("dtype")?.text()?.parse().unwrap_or(DType::Unknown);
        let shape = node.get("shape")?.list()?.iter().map(|len| u32::try_from(len.int()?).ok());
        let view = View::contiguous(dtype, &shape.collect::<Option<Vec<u32>>>()?).ok()?;
        let number = |key| node.get(key).and_then(Node::number);
        let range = number("Min").zip(number("Max"));
        let mut statistics =
            range.map(|(min, max)| Statistics { min, max, mean: number("Mean"), norm: number("Norm") });
        let checksum = match node.get("md5") {
            Some(Node::Text(hex)) if hex.len() == 8 && node.get("Max").is_some() => {
                u32::from_str_radix(hex, 16).ok().map(|crc| Digest::foreign(Scheme::Crc32, crc.into()))
            }
            // The XOR of a tensor with no dimensions is its value.
            Some(value) if view.shape().is_empty() => {
                statistics = statistics.or(value.number().map(|min| Statistics {
                    min,
                    max: min,
                    mean: None,
                    norm: None,
                }));
                None
            }
            Some(Node::Int(word)) => Some(Digest::foreign(Scheme::Xor, *word as u64)),
            _ => None,
        };
        Some(Self { view, statistics, checksum, file: node.get("data_name").and_then(Node::text) })
    }

    pub(super) fn fingerprint(&self) -> Option<Fingerprint> {
        let digest = self.checksum.or(self.statistics.map(|statistics| statistics.digest()))?;
        Some(Fingerprint::foreign(digest, self.statistics))
    }

    /// On a CPU, msprobe takes a CRC on another thread, which an in-place operator can overtake. Then its input has
    /// the CRC of its result, with statistics of its own.
    pub(super) fn has_checksum_of(&self, result: &Self) -> bool {
        let digest = |tensor: &Self| tensor.statistics.map(|statistics| statistics.digest());
        self.checksum.is_some() && self.checksum == result.checksum && digest(self) != digest(result)
    }
}
