//! Run recorded tasks again and judge them.
