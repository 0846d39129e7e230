//! msprobe's dumps, which these tests write themselves.

mod comparing;
mod model;
mod programs;
mod reading;
mod writer;
