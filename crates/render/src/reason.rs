//! Why something is a finding or a note. Each area has a file, with its reasons and their words.

mod comm;
mod gap;
mod golden;
mod integrity;
mod nan;
mod once;
pub mod operator;
mod parting;
mod race;
pub mod replay;
pub mod sibling;
mod skip;
mod step;

use std::fmt;

pub use self::comm::{Comm, Missing, NearMiss, Party, Wait, WindowBytes};
pub use self::gap::Gap;
pub use self::golden::{Golden, Trail};
pub use self::integrity::{Integrity, Loss};
pub use self::nan::{Fate, Nan, Older};
pub use self::once::Once;
pub use self::parting::{ArgumentDifference, Endpoint, Inputs, Jump, Parting};
pub use self::race::{Doubt, Harm, Race, Use};
use self::replay::Grounds;
pub use self::skip::{Remark, Skip};
pub use self::step::{Aspect, Oddity, Step, StepName, Support};

macro_rules! reasons {
    ($($(#[$doc:meta])* $area:ident,)*) => {
        /// Why something is a finding or a note. It prints as what follows the task's name in a sentence.
        #[derive(Debug, Clone, PartialEq)]
        #[non_exhaustive]
        pub enum Reason {
            $($(#[$doc])* $area($area),)*
            /// A whole sentence that a source gave, such as a warning of its reader.
            Said(String),
        }

        $(impl From<$area> for Reason {
            fn from(reason: $area) -> Self {
                Self::$area(reason)
            }
        })*

        impl fmt::Display for Reason {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$area(reason) => reason.fmt(f),)*
                    Self::Said(sentence) => f.write_str(sentence),
                }
            }
        }
    };
}

reasons! {
    /// Windows, signals and cache lines.
    Comm,
    /// The run did not end, or its capture is not whole.
    Integrity,
    /// Something could not be checked.
    Gap,
    /// A comparison with a golden.
    Golden,
    /// A NaN or an infinity.
    Nan,
    /// A buffer was taken once.
    Once,
    /// Two runs part.
    Parting,
    /// Two tasks touch the same bytes.
    Race,
    /// An output is held against the steps of a reference.
    Step,
    /// A verdict of `replay` or `verify`.
    Grounds,
}

impl From<String> for Reason {
    fn from(sentence: String) -> Self {
        Self::Said(sentence)
    }
}
