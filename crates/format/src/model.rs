//! The read model.

pub(crate) mod capture;
pub(crate) mod coverage;
pub(crate) mod facts;
pub(crate) mod filter;
pub(crate) mod memory;
pub(crate) mod meta;
pub(crate) mod names;
pub(crate) mod payload;
pub(crate) mod record;
pub(crate) mod source;
pub(crate) mod summary;
pub(crate) mod task;
