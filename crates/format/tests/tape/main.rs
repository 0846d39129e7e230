//! The tape, through the crate's public API.

mod growth;
mod joins;
mod operators;
mod round_trip;
mod samples;
mod sharing;
