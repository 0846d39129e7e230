//! Positions in a run's index. Each kind is a type of its own, and indexes a slice as it is.

use std::ops::{Index, IndexMut, Range};

macro_rules! indices {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) u32);

        impl $name {
            /// The one at this position.
            #[inline]
            pub fn new(position: usize) -> Self {
                Self(position as u32)
            }

            /// The position.
            #[inline]
            pub fn position(self) -> usize {
                self.0 as usize
            }

            /// Those at these positions.
            pub fn range(
                positions: Range<usize>,
            ) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator + Clone {
                positions.map(Self::new)
            }
        }

        indices!(@index $name, [T]);
        indices!(@index $name, Vec<T>);
    )*};
    (@index $name:ident, $list:ty) => {
        impl<T> Index<$name> for $list {
            type Output = T;

            #[inline]
            fn index(&self, at: $name) -> &T {
                &self[at.position()]
            }
        }

        impl<T> IndexMut<$name> for $list {
            #[inline]
            fn index_mut(&mut self, at: $name) -> &mut T {
                &mut self[at.position()]
            }
        }
    };
}

indices! {
    /// A task's position in its run's table.
    TaskIx;
    /// The position of one tensor slot of one task, among all those of its run.
    AccessIx;
    /// A group's position among those of its run.
    GroupIx;
}
