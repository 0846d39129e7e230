//! argtape's device-side collector: no_std, no allocator, no lock.
