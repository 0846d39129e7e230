//! Hooks around allocation decisions.
