//! Records as `ls` and `show` print them.
