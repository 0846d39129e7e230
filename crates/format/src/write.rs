//! Writing a tape. Start in `writer`; `copy` and `original` add to its methods.
//!
//! ```text
//! writer ── entries ──────────→ batcher ──→ sink ──→ the file
//!    └───── pieces ──→ store ──────┘
//! ```
//!
//! - `store` writes only the bytes that the file lacks. It looks for a whole piece, and then `blocks` looks for its
//!   parts. Both remember a `location` for each, in `recent` maps of bounded size.
//! - Under `--keep-last`, `retention` tells the store which bytes no kept task uses any more.
//! - `batcher` fills batches and gives each chunk its offset. Pieces wait in a `piece_buffer`.
//! - `sink` is the thread that writes. It gets the file from `create`, and room from `disk`.
//! - `tally` counts for the summary.

mod batcher;
mod blocks;
mod copy;
mod create;
mod disk;
mod location;
mod original;
mod piece_buffer;
mod recent;
mod retention;
mod sink;
mod store;
mod tally;
mod writer;

pub use original::Original;
pub use piece_buffer::{PieceBuffer, PieceBytes};
pub use writer::{Stream, Writer};
