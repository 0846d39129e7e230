//! Values, statistics and comparison rules.
