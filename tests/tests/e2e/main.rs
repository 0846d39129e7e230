//! End-to-end tests, one module a topic, linked as one program.

mod analysis;
mod debug;
mod docs;
mod folders;
mod inspect;
mod interop;
mod layer;
mod msprobe;
mod names;
mod ranks;
mod recording;
mod replay;
mod trials;
