//! The tape's bytes, which reading and writing share.
//!
//! | File | Holds |
//! |---|---|
//! | `chunk` | The file's header and the frame around each chunk. Small reads go through `read_cache` |
//! | `codec` | How any value becomes bytes |
//! | `meta`, `summary`, `index` | The bodies of those chunks. The first two end in `sections` |
//! | `framing`, `entry` | A batch, and the entries in it |
//! | `names`, `joins`, `unconfirmed` | What takes several entries to say |
//! | `recipe` | A piece that is made from other bytes of the file |

pub(crate) mod chunk;
pub(crate) mod codec;
pub(crate) mod entry;
pub(crate) mod framing;
pub(crate) mod index;
pub(crate) mod joins;
pub(crate) mod meta;
pub(crate) mod names;
mod read_cache;
pub(crate) mod recipe;
mod sections;
pub(crate) mod summary;
pub(crate) mod unconfirmed;
