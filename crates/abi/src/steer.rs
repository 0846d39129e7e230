//! Hooks around allocation decisions, for turning a rare failure into a small test.
//!
//! Whoever allocates calls [`Steer::request`], serves the request, calls [`Steer::outcome`], checks
//! the result with [`Outcome::check`], and then goes on as it would without hooks.

use crate::{Lanes, Slot, TaskId};

/// Where a decision is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Point {
    /// The collector's space for a payload.
    Arena,
    /// A buffer of the simulated device.
    Alloc,
    /// A tensor's memory in replay.
    Placement,
}

/// What a decision is about. What does not apply at a point is `None`, or empty.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Site<'a> {
    /// The kind of decision.
    pub point: Point,
    /// The task.
    pub task: Option<TaskId>,
    /// The task's kernels.
    pub lanes: Lanes,
    /// The argument.
    pub slot: Option<Slot>,
    /// The buffer's name.
    pub buffer: Option<&'a str>,
}

impl<'a> Site<'a> {
    /// A decision about one argument of a task.
    pub const fn argument(point: Point, task: TaskId, lanes: Lanes, slot: Slot) -> Self {
        Self { point, task: Some(task), lanes, slot: Some(slot), buffer: None }
    }

    /// A decision about a device buffer.
    pub const fn buffer(name: Option<&'a str>) -> Self {
        Self { point: Point::Alloc, task: None, lanes: Lanes([None; 3]), slot: None, buffer: name }
    }
}

/// What is asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The size.
    pub bytes: u64,
    /// The alignment, a power of two.
    pub align: u64,
    /// Bytes past an aligned address.
    pub offset: u64,
    /// Place the memory on that of this slot of the same task.
    pub alias: Option<Slot>,
}

impl Request {
    /// A plain request.
    pub const fn new(bytes: u64, align: u64) -> Self {
        Self { bytes, align, offset: 0, alias: None }
    }
}

/// What a request got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Memory. `addr` counts from wherever the allocator does.
    Granted {
        /// The first byte.
        addr: u64,
        /// The size.
        bytes: u64,
    },
    /// Nothing.
    Refused,
}

/// A hook asked for, or answered with, something that cannot be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a steering hook {0}")]
pub struct Impossible(pub &'static str);

impl Outcome {
    /// Accepts a hook's answer if it refuses, or grants a part of what was really `served`.
    pub fn check(self, served: Self) -> Result<Self, Impossible> {
        match (self, served) {
            (Self::Refused, _) => Ok(self),
            (_, Self::Refused) => Err(Impossible("granted memory that the allocator had refused")),
            (Self::Granted { addr, bytes }, Self::Granted { addr: base, bytes: size }) => {
                let inside = addr >= base && (addr - base).saturating_add(bytes) <= size;
                if inside { Ok(self) } else { Err(Impossible("granted memory outside what was allocated")) }
            }
        }
    }
}

/// The two hooks. Each does nothing unless overridden.
pub trait Steer: Send + Sync {
    /// Changes a request before it is served.
    fn request(&self, _site: &Site<'_>, _request: &mut Request) {}

    /// Changes the result afterwards. `request` is as [`Steer::request`] left it.
    fn outcome(&self, _site: &Site<'_>, _request: &Request, _outcome: &mut Outcome) {}
}

#[cfg(test)]
mod tests {
    use super::Outcome::*;

    #[test]
    fn a_hook_can_shrink_or_refuse_a_grant_but_not_leave_it() {
        let served = Granted { addr: 64, bytes: 64 };
        assert!(Refused.check(served).is_ok());
        assert!(Granted { addr: 96, bytes: 32 }.check(served).is_ok());
        assert!(Granted { addr: 96, bytes: 33 }.check(served).is_err());
        assert!(Granted { addr: 0, bytes: 8 }.check(served).is_err());
        assert!(served.check(Refused).is_err());
    }
}
