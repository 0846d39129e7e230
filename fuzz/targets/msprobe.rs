//! An msprobe dump: `dump.json` and its two sidecars.
#![no_main]

use argtape_fuzz::{put_msprobe, read_capture};

libfuzzer_sys::fuzz_target!(|input: &[u8]| read_capture(&put_msprobe(input)));
