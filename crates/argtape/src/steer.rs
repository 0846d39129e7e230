//! Hooks around allocation decisions: rules from a file, or closures.
//!
//! This replays a kernel with its input 4 bytes past an aligned address, which shows that it relies on alignment:
//!
//! ```
//! # let _folder = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests/tapes.rs"));
//! use std::sync::Arc;
//!
//! use argtape::kernel::Kernel;
//! use argtape::replay::{Kernels, Options, Verdict, replay};
//!
//! std::fs::write("rules.toml", "[[rule]]\nat = 'placement'\nslot = 0\noffset = 4")?;
//! let rules = Arc::new(argtape::steer::open("rules.toml")?);
//! let mut options = Options::default();
//! options.steer = Some(rules.clone());
//!
//! let abs = Kernel::from_fn(|args| {
//!     let x = args.tensor::<f32>(0);
//!     assert_eq!(x.addr() % 32, 0);
//!     args.tensor(1).write(x.iter().map(f32::abs));
//! });
//! let report = replay(&argtape::open("good.tape")?, &Kernels::new().with("abs", abs), &options, &Default::default())?;
//! assert_eq!(report.tasks[0].verdict, Verdict::Crashed);
//! assert!(rules.unfired().is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::path::Path;

use argtape_model::text;
pub use argtape_steer::{Error, Hooks, Impossible, Outcome, Point, Request, Rules, Site, Steer};

/// Reads a steering file, TOML or JSON.
pub fn open(path: impl AsRef<Path>) -> crate::Result<Rules> {
    let path = path.as_ref();
    Ok(Rules::parse(&text::read(path, text::MAX_FILE_BYTES)?, path)?)
}
