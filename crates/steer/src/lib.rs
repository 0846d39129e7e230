//! Rule files and closures that steer argtape's allocation decisions.
//!
//! [`Rules`] and [`Hooks`] both implement [`Steer`], which the collector, the simulator's allocator
//! and replay call before and after each decision.
//!
//! ```
//! use argtape_steer::{Outcome, Request, Rules, Site, Steer};
//!
//! let rules = Rules::parse("[[rule]]\nat = 'alloc'\nbuffer = 'kv'\nfail = true", "rules.toml")?;
//! assert_eq!(rules.unfired().len(), 1);
//!
//! let mut outcome = Outcome::Granted { addr: 0, bytes: 64 };
//! rules.outcome(&Site::buffer(Some("kv")), &Request::new(64, 64), &mut outcome);
//! assert_eq!((outcome, rules.unfired().len()), (Outcome::Refused, 0));
//! # Ok::<(), argtape_steer::Error>(())
//! ```

mod hooks;
mod rule;
mod rules;

use std::path::PathBuf;

pub use argtape_abi::steer::{Impossible, Outcome, Point, Request, Site, Steer};
pub use hooks::Hooks;
pub use rules::Rules;

/// A steering file is not valid.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not a list of rules.
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    Invalid {
        /// The file.
        path: PathBuf,
        /// The place in it, and what is wrong there.
        reason: String,
    },
}
