//! List records and look at their values.
