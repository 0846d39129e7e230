//! msprobe's dumps, which these tests write themselves.

mod comparing;
mod model;
mod reading;
mod writer;
