//! The tape: argtape's own file. `docs/reference/tape-format.md` specifies its bytes.
//!
//! A tape is valid at every moment. It only grows, every part has a checksum, and the index at its
//! end is a short cut that [`open`] rebuilds when it is missing or damaged. [`Writer`] has an example.

mod assemble;
mod batch;
mod batch_cache;
mod blocks;
mod chunk;
mod codec;
mod copy;
mod create;
mod disk;
mod entry;
mod framing;
mod gather;
mod index;
mod joins;
mod location;
mod names;
mod original;
mod piece_buffer;
mod read_cache;
mod reader;
mod recent;
mod recipe;
mod retention;
mod scan;
mod sections;
mod sink;
mod store;
mod table;
mod tally;
mod unconfirmed;
mod wire;
mod writer;

pub use chunk::{VERSION, is_tape};
pub use joins::Members;
pub use original::Original;
pub use piece_buffer::{PieceBuffer, PieceBytes};
pub use reader::open;
pub use writer::{Stream, Writer};
