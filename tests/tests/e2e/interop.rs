//! Other tools' files, in and out.

mod dumps;
mod export;
mod killed;
mod later;
mod msprof;
mod ranks;
mod samples;
mod sidecars;
mod timeline;
