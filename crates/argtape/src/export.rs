//! Write a capture in another format.
