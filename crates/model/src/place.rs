//! Which of a capture's runs is meant.

use std::fmt;

/// Which run of its capture something belongs to; empty when the capture has only one.
///
/// It prints as a prefix, `rank 1 dispatch 0: `, and flattens into the JSON keys `rank` and `dispatch`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, serde::Serialize)]
#[non_exhaustive]
pub struct Place {
    /// The rank.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// The dispatch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispatch: Option<u32>,
}

impl Place {
    /// The flags that pick this run, each after a space; nothing for an empty place.
    pub fn flags(&self) -> String {
        match self.rank.zip(self.dispatch) {
            Some((rank, dispatch)) => format!(" --rank {rank} --dispatch {dispatch}"),
            None => String::new(),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rank.zip(self.dispatch) {
            Some((rank, dispatch)) => write!(f, "rank {rank} dispatch {dispatch}: "),
            None => Ok(()),
        }
    }
}
