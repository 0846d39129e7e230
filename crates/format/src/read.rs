//! Reading a tape. Start in `reader`, which answers each question of the model.
//!
//! - Opening reads only the summary. Where that is missing or damaged, `scan` walks all chunks.
//! - One task's batches are found through the index. For all tasks, one pass builds the `table`. Either way
//!   `batch_cache` keeps the batches that were checked, and `assemble` turns their entries into tasks and records.
//! - A payload's pieces are plain bytes or recipes. `gather` reads those that are views of a buffer taken once.

mod assemble;
mod batch_cache;
mod gather;
mod reader;
mod scan;
mod table;

pub use reader::open;
