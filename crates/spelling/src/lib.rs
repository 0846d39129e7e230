//! Words, sizes and files as people type them.
//!
//! A TOML or JSON file becomes a tree of [`Node`]s, and serde reads that into the caller's types. A key may have any
//! letter case and `-` for `_`, a number may stand in quotes or end in `.0`, and one value may stand for a list of
//! one. A mistake comes back with its line and the nearest known word.
//!
//! ```
//! #[derive(Debug, serde::Deserialize)]
//! struct Buffer {
//!     shape: Vec<u32>,
//! }
//!
//! let file = argtape_spelling::parse("Shape = '8'", "b.toml".as_ref())?;
//! assert_eq!(file.read::<Buffer>()?.shape, [8]);
//!
//! let fault = argtape_spelling::parse("\nshap = [8]", "b.toml".as_ref())?.read::<Buffer>().unwrap_err();
//! assert_eq!(fault.to_string(), "line 2: unknown key \"shap\"; did you mean \"shape\"?");
//! # Ok::<(), argtape_spelling::Fault>(())
//! ```

mod document;
mod fault;
mod node;
mod values;
mod words;

pub use document::{Document, parse};
pub use fault::Fault;
pub use node::Node;
pub use values::{Parsed, Size, parse_fraction, parse_size};
pub use words::{folded, nearest, suggestion};
