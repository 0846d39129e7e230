//! The key by which findings are grouped.

use std::hash::{DefaultHasher, Hash, Hasher};

/// What reasons have in common when they are one fault in several tasks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Fault(u64);

impl Fault {
    /// The variant of `reason`, with whatever else tells two faults of that variant apart.
    pub(super) fn of<T: 'static>(reason: &T, more: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (std::any::TypeId::of::<T>(), std::mem::discriminant(reason), more).hash(&mut hasher);
        Self(hasher.finish())
    }
}
