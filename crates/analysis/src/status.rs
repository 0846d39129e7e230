//! What a result amounts to.

use crate::{Agreement, Check, Compared, Diff};

/// A result in one word. The command line exits with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// Exit 0: all that was asked for was judged, and passed.
    NothingFound,
    /// Exit 1: a difference, a fault or damage.
    Found,
    /// Exit 3: nothing was found, but something that was asked for could not be judged.
    Unchecked,
    /// Exit 2: there was nothing to work on, or a reference failed.
    Unable,
}

impl Status {
    /// The command line's exit code.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::NothingFound => 0,
            Self::Found => 1,
            Self::Unable => 2,
            Self::Unchecked => 3,
        }
    }
}

impl Check {
    /// [`Status::Unable`] if the capture holds no task.
    pub fn status(&self) -> Status {
        if !self.findings.is_empty() {
            Status::Found
        } else if self.tasks > 0 {
            Status::NothingFound
        } else {
            Status::Unable
        }
    }
}

impl Diff {
    /// [`Status::Unchecked`] if a result could not be compared, and [`Status::Unable`] if there was nothing to pair.
    pub fn status(&self) -> Status {
        match self.verdict {
            Agreement::Equal => Status::NothingFound,
            Agreement::Unchecked if self.compared == Compared::default() && !self.is_partial => {
                Status::Unable
            }
            Agreement::Unchecked => Status::Unchecked,
            Agreement::Differs | Agreement::Damaged => Status::Found,
        }
    }
}
