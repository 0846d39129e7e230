//! The one kind of finding that every pass returns, and the one place where its reason becomes words.
//!
//! A [`Finding`] is a [`Site`], an argument, a typed [`Reason`] and the evidence. Passes decide by reasons and never
//! by sentences; the terminal, JSON and the HTML page all show the words that are made here.
//!
//! ```
//! use argtape_render::reason::Gap;
//! use argtape_render::{Finding, Kind};
//!
//! let note = Finding::new(Kind::Unchecked, Gap::NoTensors);
//! assert_eq!(note.to_string(), "unchecked: no tensor is recorded, so NaNs and races were not checked");
//! ```

mod call;
mod detail;
mod difference;
mod finding;
mod grouping;
mod json;
mod kernel_line;
mod kind;
pub mod reason;
mod site;

pub use call::Call;
pub use detail::Detail;
pub use difference::{Difference, Heat, Pattern, Side, Window, window_of};
pub use finding::Finding;
pub use grouping::Grouping;
pub use json::{lossy_path, name_alone, without_ids};
pub use kernel_line::{Act, Frame, KernelLine};
pub use kind::Kind;
pub use reason::Reason;
pub use site::{Argument, Site};
