//! A pickle, inside each of torch's two containers.
#![no_main]

use argtape_fuzz::{legacy_pt, read_tensors, zipped_pt};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    read_tensors(&zipped_pt(input));
    read_tensors(&legacy_pt(input));
});
