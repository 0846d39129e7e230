//! Run every check that what you have allows, and get one answer.
//!
//! The example uses the [two tapes](crate#the-examples-tapes) of the other modules.
//!
//! ```
//! # let _folder = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests/tapes.rs"));
//! use argtape::debug::{Options, Conclusion, debug};
//! use argtape::{Progress, TaskId};
//!
//! let mut options = Options::default();
//! options.against = Some(argtape::analysis::open_against("good.tape")?);
//! let answer = debug(&argtape::open("bug.tape")?, &options, None, &Progress::default())?;
//! assert_eq!((answer.verdict, answer.causes[0].site.task), (Conclusion::Found, TaskId(0)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use argtape_debug::{
    Answer, Cause, Conclusion, Error, Options, Outcome, Pass, PassReport, debug, debug_operators,
};
pub use argtape_steps::Steps;
