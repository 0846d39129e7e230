//! Tapes of every released format version still open.
