//! The comparison flags that `diff` and `replay` share.
